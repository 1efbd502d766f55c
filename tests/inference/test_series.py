"""A series from the caller's files to the reply, the overlays, the index and an evaluation."""

import pickle
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

import repsnet
from repsnet.cli.views import view
from repsnet.data.batches import BatchStudy
from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantom_series import write_clip
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.errors import RepsNetError
from repsnet.evaluation.rows import from_parquet
from repsnet.imaging.opening import open_study
from repsnet.inference.metadata import load_model, open_model
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.predictor import Predictor, StudyInput
from repsnet.inference.replies import UNFAMILIAR
from repsnet.inference.rewriting import rewrite
from repsnet.inference.study_parts import parts_of
from repsnet.inference.warnings import image_points
from repsnet.orchestration.predict import _study_rows
from repsnet.settings.load import load_settings
from repsnet.storage.files import read_bytes
from repsnet.training.run import train_local

pytestmark = pytest.mark.slow

NODULE = "Lung Lesion"


def volume(seed, length, nodule=None):
    """Dim noise, with a bright square on the slice `nodule`."""
    slices = np.random.default_rng(seed).integers(40, 60, (length, 32, 32), np.uint8)
    if nodule is not None:
        slices[nodule, 8:20, 8:20] = 250
    return slices


def as_tiff(path, slices):
    first, *others = map(Image.fromarray, slices)
    first.save(path, save_all=True, append_images=others)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A dataset of volumes whose nodule lies on slice number % 20, and a run on it."""
    folder, rows = tmp_path_factory.mktemp("volumes"), ["study_id,split,image,report"]
    for number in range(48):
        nodule = number % 20 if number % 2 else None
        as_tiff(folder / f"{number}.tif", volume(number, 20, nodule))
        split = "train" if number < 28 else "validation" if number < 40 else "test"
        text = "The lungs are clear." if nodule is None else "There is a lung nodule."
        rows.append(f"{number},{split},{number}.tif,{text} The heart is normal.")
    (folder / "table.csv").write_text("\n".join(rows))
    ingest(str(folder / "table.csv"), str(folder / "dataset"))
    settings = ["images.size=32", "train.epochs=1", "train.select=bleu_4", "model.writer=composer"]
    settings += ["model.findings.derive=true", "model.findings.vocabulary=chest"]
    train_local(
        load_settings("debug", [f"data={folder}/dataset", f"output={folder}/run", *settings])
    )
    return folder


@pytest.fixture(scope="module")
def reader(folder):
    return Predictor.load(folder / "run")


@pytest.fixture(scope="module")
def long(folder):
    return as_tiff(folder / "long.tif", volume(99, 75, nodule=41))


def nodule_of(answers):
    return next(one for one in answers if one.finding and one.finding.name == NODULE)


def test_a_reply_names_the_slices_that_it_read_and_the_one_with_the_finding(reader, long):
    reply = reader.answer(long)
    assert [(one.axis, one.read) for one in reply.series] == [("space", [*range(75)])]
    [text] = (one for one in reply.answers if one.kind == "open")
    stated, *others = text.sentences
    assert nodule_of(reply.answers).slices[0].index == stated.slices[0].index == 41
    assert not any(one.slices for one in others)
    printed = "\n".join(view(reply))
    assert "all 75 slices of the series" in printed and "seen on:   slice 42" in printed
    assert not any(word in " ".join(reply.warnings) for word in (UNFAMILIAR, "cannot see"))


def test_a_model_that_samples_says_which_slices_it_read(model, long):
    reply = model.answer(long, heatmaps=True)
    [series] = reply.series
    assert len(series.read) == 16 and "16 of the 75 slices" in " ".join(reply.warnings)
    assert ", ".join(str(index + 1) for index in series.read[:3]) in "\n".join(view(reply))
    maps = reply.answers[0].heatmaps
    assert [(one.image, one.series, one.index) for one in maps] == [
        (at, 0, index) for at, index in enumerate(series.read)
    ]
    stills = [Image.fromarray(one) for one in volume(99, 75, nodule=41)[series.read]]
    assert [one.confidence for one in reply.answers] == pytest.approx(
        [one.confidence for one in model.answer(stills).answers], abs=1e-3
    )


def test_a_folder_a_zip_and_a_clip_are_each_a_study(folder, tmp_path):
    slices = volume(7, 24, nodule=5)
    (tmp_path / "slices").mkdir()
    for at, pixels in enumerate(slices):
        Image.fromarray(pixels).save(tmp_path / "slices" / f"{at}.png")
    write_clip(tmp_path / "clip.mp4", slices, 32)
    zipped = shutil.make_archive(str(tmp_path / "study"), "zip", tmp_path / "slices")
    for study, axis in (
        (tmp_path / "slices", "space"),
        (zipped, "space"),
        (tmp_path / "clip.mp4", "time"),
    ):
        reply = repsnet.predict(folder / "run", study)
        assert [(one.axis, one.length) for one in reply.series] == [(axis, 24)]
        assert nodule_of(reply.answers).slices[0].index == 5


def test_an_overlay_is_drawn_on_its_own_slice(folder, reader, long, tmp_path):
    question = nodule_of(reader.answer(long).answers).question
    repsnet.predict(folder / "run", long, [question], overlays=tmp_path)
    blue = {file.name: np.asarray(Image.open(file))[..., 2].max() for file in tmp_path.iterdir()}
    assert [name for name in blue if blue[name] > 70] == ["answer-1-series-1-slice-42.png"]
    with pytest.raises(RepsNetError, match="already holds overlays"):
        repsnet.predict(folder / "run", long, overlays=tmp_path)


def test_parts_sent_one_at_a_time_give_the_reply_of_the_whole(reader, long):
    *first, last = parts_of(open_study([long]), reader.card.settings.images)
    pool = None
    for part in pickle.loads(pickle.dumps(first)):
        *pauses, pool = reader.pool_in_steps(replace(part, pool=pool))
        assert pauses == [None] * 4
    study = StudyInput(replace(last, pool=pool))
    *_, reply = reader.answer_in_steps(study, [slice(0, 3), slice(3, None)])
    whole = reader.answer(long)
    assert len(first) == 2 and reply.series == whole.series
    assert [(one.answer, one.slices) for one in reply.answers] == [
        (one.answer, one.slices) for one in whole.answers
    ]
    *_, similar = reader.similar_in_steps(study, 2)
    assert similar == reader.similar(long, count=2) and similar.series == whole.series


def test_a_series_is_unfamiliar_as_a_whole(reader, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (20, 32, 32), np.uint8)
    warnings = reader.answer(as_tiff(tmp_path / "noise.tif", noise)).warnings
    assert [one.split(".")[0] for one in warnings if UNFAMILIAR in one] == [
        f"The series is {UNFAMILIAR}"
    ]


def test_a_rewrite_keeps_the_slices_of_a_finding_that_stands(reader, long):
    draft = reader.report(long)
    for given, expected in (("possible", [41]), ("no", [])):
        report = rewrite(reader.card.task, draft, {NODULE: given}, {})
        answers = [section.answer for section in report.sections]
        stated = [key.index for one in answers for it in one.sentences for key in it.slices[:1]]
        assert stated == [key.index for key in nodule_of(answers).slices[:1]] == expected
        assert report.series == draft.series


def test_a_series_that_breaks_off_fails_alone(reader, long):
    def broken(indices):
        raise RepsNetError("clip: it is cut short.")

    whole = open_study([long])
    cut = replace(whole, series=[replace(whole.series[0], read=broken)])
    error, reply = reader.answer_all([StudyInput(cut), StudyInput([long])])
    assert "cut short" in str(error) and nodule_of(reply.answers).slices[0].index == 41
    studies = [BatchStudy(name, lambda one=one: one) for name, one in (("a", cut), ("b", whole))]
    rows = partial(_study_rows, [FINDINGS_QUESTION], predictor=reader, studies=studies)
    block = rows(passes_over=True)
    assert block.unanswered == [("a", "clip: it is cut short")]
    assert [(row[1], row[-1].split()[0]) for row in block.rows] == [("b", "0:41")]
    with pytest.raises(RepsNetError, match="cut short"):
        rows(passes_over=False)


def test_an_evaluation_shuffles_series_and_shows_their_key_slices(folder, tmp_path):
    scores = repsnet.evaluate(folder / "run", folder / "dataset", output=tmp_path)
    assert scores.metrics["findings_f1_micro"] == 1
    assert scores.controls["shuffled"].metrics["findings_f1_micro"] < 1
    captions = {row.study_id: row.captions for row in from_parquet(read_bytes(scores.predictions))}
    assert captions["43"] == ["key slice 4 of 20"] and captions["44"] == ["slice 11 of 20"]
    assert b"key slice 4 of 20" in read_bytes(scores.report)


def test_removing_a_study_takes_its_answer_and_slices_and_no_others(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    artefact, card = open_model(run)
    network, before = load_model(artefact, card), ReferenceStats.load(artefact, card.task).images
    data = Dataset(folder / "dataset")
    studies = [case.study for case in data.cases() if case.study.id == "3"]
    own = before.distances(image_points(network, network.image_features.of_studies(data, studies)))
    assert repsnet.index(run, remove_studies="3").removed == 1
    after = ReferenceStats.load(open_model(run)[0], card.task).images
    gone = (before.points != after.points).any(axis=1)
    assert gone.any() and gone.tolist() == (own.min(axis=0) < 0.1).tolist()
