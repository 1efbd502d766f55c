"""What commit 759dc44 stored opens whole. `make_fixture.py` wrote the archive with its code."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.phantom_series import write_volume
from repsnet.evaluation.evaluate import read_evaluation
from repsnet.inference.metadata import open_model
from repsnet.inference.ood import ReferenceStats
from repsnet.settings.load import load_settings
from repsnet.storage.artefact import find_artefact
from repsnet.training.run import read_start, resumed_settings

SMALL = ["train.weight_decay=0", "model.width=8", "model.classifier_width=8"]


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("759dc44.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def closed_answers(model, data):
    predictor = repsnet.load(model)
    return [
        one
        for case in data.cases("test")
        for one in predictor.answer(
            [data.image(image.sha256) for image in case.study.images], context=case.study.context
        ).answers
        if one.kind == "closed"
    ]


def test_every_file_of_every_artefact_opens(old):
    kinds = set()
    for manifest in old.rglob("manifest.json"):
        artefact = find_artefact(manifest.parent)
        artefact.local_folder()
        if artefact.kind != "checkpoint":
            repsnet.inspect(manifest.parent)
        kinds.add(artefact.kind)
    assert kinds == {"dataset", "run", "model", "index", "checkpoint", "evaluation"}
    data = Dataset(old / "dataset")
    cases = list(data.cases())
    assert len(cases) == 21 and sum(len(one.examples) for one in cases) == sum(data.splits.values())
    assert all(data.image(one.sha256).size == (32, 32) for c in cases for one in c.study.images)


def test_a_dataset_takes_times_a_series_and_a_copy_of_an_old_image_when_appended_to(old):
    data, before = Dataset(old / "dataset"), list(Dataset(old / "dataset").cases())
    assert not any(one.study.series or one.study.time or one.study.earlier for one in before)
    first, held_out = (next(data.cases(split)) for split in ("train", "test"))
    data.image(first.study.images[0].sha256).save(old / "first.png")
    data.image(held_out.study.images[0].sha256).save(old / "copy.jpg", quality=95)
    write_volume(old / "ct", slices := np.arange(3 * 64).reshape(3, 8, 8))
    asked = first.examples[-1]
    (old / "more.csv").write_text(
        "study_id,patient_id,study_date,split,image,question,answer\n"
        f'{first.study.id},P,2024-01-01,train,first.png,{asked.question},"{asked.answer}"\n'
        f"ct,P,2024-02-01,train,ct,{asked.question},A volume.\n"
        f"copy,Q,2024-02-01,train,copy.jpg,{asked.question},A copy.\n"
    )
    summary = repsnet.ingest(old / "more.csv", old / "dataset", append=True)
    assert [row.cause for row in summary.left_out] == ["its patient or an image of it is in test"]
    *kept, added = (data := Dataset(old / "dataset")).cases()
    assert [one.examples for one in kept] == [one.examples for one in before]
    assert all(data.study_images(one.study).stills for one in kept)
    earlier = added.study.earlier
    assert (earlier.study.id, earlier.report) == (first.study.id, asked.answer)
    assert np.array_equal(data.frame(added.study.all_images[0].sha256).hounsfield, slices[0])


@pytest.mark.parametrize("model", ["derived", "sweep/trials/0000"])
def test_a_model_gives_the_closed_answers_that_it_gave(old, model):
    then = json.loads((old / "answers.json").read_text())[model]
    now = closed_answers(old / model, Dataset(old / "dataset"))
    assert [[one.question, one.answer] for one in now] == [row[:2] for row in then]
    assert [one.confidence for one in now] == pytest.approx([row[2] for row in then], abs=1e-3)


def test_an_index_keeps_its_removal_and_takes_another(old, capsys):
    run, data = old / "derived", Dataset(old / "dataset")
    before = closed_answers(run, data)
    change = repsnet.index(run, data.uri)
    assert (change.shards, change.added) == (2, 0) and change.barred
    held_out = next(data.cases("test")).study.id
    assert repsnet.index(run, remove_studies=held_out).removed == 0
    assert "does not record whose features" in capsys.readouterr().err
    model, card = open_model(run)
    assert ReferenceStats.load(model, card.task).images is None
    assert [one.answer for one in closed_answers(run, data)] == [one.answer for one in before]
    assert repsnet.index(run, data.uri, all_splits=True).barred > change.barred


def test_an_evaluation_is_read_and_compared_with_one_of_today(old):
    then = read_evaluation(old / "evaluation")
    assert then.model == open_model(old / "derived")[0].fingerprint
    now = repsnet.evaluate(old / "sweep/trials/0000", old / "dataset", output=old / "now")
    assert now.examples == then.examples
    assert Path(repsnet.compare([then.output, now.output], output=old / "both").report).exists()


@pytest.mark.slow
def test_an_unfinished_run_resumes_from_its_checkpoint(old):
    [state] = old.glob("unfinished/checkpoints/*/*/*/state.json")
    [first] = json.loads(state.read_text())["history"]
    run = repsnet.train("debug", old / "dataset", old / "unfinished", SMALL, local=True).run
    history = open_model(run)[1].history
    assert len(history) == 2 and history[0].model_dump() == first
    assert sum(history[1].losses.values()) < sum(first["losses"].values())
    assert closed_answers(run, Dataset(old / "dataset"))


def test_a_run_of_any_preset_would_resume_with_that_preset_as_it_is_today(old):
    data = Dataset(old / "dataset")
    for name, settings in json.loads((old / "presets.json").read_text()).items():
        started = {"version": 1, "id": "1", "dataset": data.fingerprint, "settings": settings}
        (old / "started.json").write_text(json.dumps(started))
        resumed = resumed_settings(
            name, read_start(old), load_settings(name, ["warm_start=model"]), data
        )
        assert resumed.decoding.min_tokens == settings["decoding"]["min_tokens"]


@pytest.mark.slow
def test_an_unfinished_sweep_resumes_without_repeating_a_trial(old):
    first = open_model(old / "sweep/trials/0000")[0].fingerprint
    result = repsnet.sweep(old / "grid.yaml", old / "dataset", old / "sweep", SMALL, local=True)
    assert [trial.state for trial in result.trials] == ["complete"] * 2
    assert open_model(result.trials[0].folder)[0].fingerprint == first
    assert closed_answers(result.best.model, Dataset(old / "dataset"))
