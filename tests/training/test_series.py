"""Series and clips through both families, from phantoms to replies."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantom_series import write_series_phantoms
from repsnet.data.schema import Study, StudyImage
from repsnet.distributed import DistContext
from repsnet.imaging.model_input import model_input
from repsnet.imaging.opening import open_study
from repsnet.imaging.sampling import uniform_sample
from repsnet.inference.metadata import load_model, open_model
from repsnet.models.families import family_of
from repsnet.models.image_features import ImageFeatures
from repsnet.orchestration.features import cache_features
from repsnet.retrieval.entries import entries_of
from repsnet.settings.load import load_settings
from repsnet.training.memory_estimate import MemoryEstimator
from repsnet.training.recipe import build_components
from repsnet.training.rehearsal import Rehearsal
from repsnet.training.run import train_local

SLICES, LENGTH, MARKED = 24, 40, "Is there a mark?"


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    ingest(str(write_series_phantoms(folder, 5, size=32, slices=SLICES)), str(folder / "data"))
    return folder


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """TIFF stacks of noise. Every other one has a white square, which a random encoder can see."""
    folder, random, rows = tmp_path_factory.mktemp("marked"), np.random.default_rng(0), []
    for number in range(40):
        stack = random.integers(40, 90, (LENGTH, 32, 32), dtype=np.uint8)
        at, side = int(random.integers(LENGTH)), ("right", "left")[number // 2 % 2]
        if number % 2:
            stack[at, 8:24, (slice(0, 12), slice(20, 32))[side == "left"]] = 255
        first, *rest = map(Image.fromarray, stack)
        first.save(folder / f"{number}.tif", save_all=True, append_images=rest)
        split = "train" if number < 28 else "validation" if number < 36 else "test"
        report = f"There is a nodule in the {side} lung." if number % 2 else "The lungs are clear."
        study = number, split, f"{number}.tif", at
        rows += [(*study, MARKED, ("no", "yes")[number % 2], "closed")]
        rows += [(*study, "What are the findings?", f"{report} The heart is normal.", "open")]
    header = "study_id", "split", "image", "metadata.at", "question", "answer", "kind"
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    ingest(str(folder / "table.csv"), str(folder / "data"))
    return folder


def settings_for(preset, folder, *overrides):
    return load_settings(preset, [f"data={folder / 'data'}", "train.epochs=1", *overrides])


def built(preset, folder, *overrides):
    settings = settings_for(preset, folder, *overrides)
    dist = DistContext(torch.device("cpu"))
    return build_components(settings, Dataset(settings.data), ["train"], dist)


def trained(preset, folder, output, *overrides):
    train_local(settings_for(preset, folder, f"output={output}", *overrides))
    return output


@pytest.fixture(scope="module", params=["debug", pytest.param("vlm-debug", marks=pytest.mark.slow)])
def run(request, marked, tmp_path_factory):
    composed = "model.findings.derive=true", "model.findings.group=core", "model.writer=composer"
    return trained(request.param, marked, tmp_path_factory.mktemp("series") / "run", *composed)


def test_a_finding_on_one_slice_of_forty_is_drafted_with_its_side_and_its_slice(run, marked):
    predictor = repsnet.Predictor.load(run)
    for case in Dataset(marked / "data").cases("test"):
        reply = predictor.answer(marked / f"{case.study.id}.tif")
        answers = {one.question: one for one in reply.answers}
        own, report = (answers[example.question] for example in case.examples)
        derived, has_mark = answers["Is there a lung nodule or mass?"], int(case.study.id) % 2
        assert reply.series[0].read == list(range(LENGTH))
        assert own.answer == derived.answer == ("no", "yes")[has_mark]
        for answer in (own, derived):
            named = [one.index for one in answer.slices]
            assert named == [int(case.study.metadata["at"])] * has_mark
        for side in ("left", "right"):
            assert (side in report.answer) == (side in case.examples[1].answer)


def test_one_slice_alone_is_judged_by_what_it_shows(run, marked):
    predictor, study = (
        repsnet.Predictor.load(run),
        [*Dataset(marked / "data").cases("test")][1].study,
    )
    at, answers = int(study.metadata["at"]), []
    with Image.open(marked / f"{study.id}.tif") as stack:
        for page in (at, (at + 1) % LENGTH):
            stack.seek(page)
            answers += predictor.answer(stack.copy(), "Is there a lung nodule or mass?").answers
    assert answers[0].finding.probability > 0.8 > 0.2 > answers[1].finding.probability
    assert not answers[0].slices


def test_a_file_a_dataset_and_a_pool_passed_on_as_bytes_give_the_same_tokens(run, marked):
    features, data = (
        load_model(*open_model(str(run / "model"))).image_features,
        Dataset(marked / "data"),
    )
    study = [case.study for case in data.cases("test")][1]
    read = model_input(open_study([marked / f"{study.id}.tif"]), features.sampling)
    squares, state = [one.image for one in read], None
    for start in range(0, LENGTH, 8):
        pool = features.pool(read, state)
        pool.add(squares[start : start + 8])
        state = pool.to_bytes()
    pools = features.pool(read), features.pool(read, state)
    for start in range(0, LENGTH, 8):
        pools[0].add(squares[start : start + 8])
    [whole], [folded] = (features.of_pools([one]) for one in pools)
    stored = features.of_studies(data, [study])
    assert folded.layouts == whole.layouts and torch.equal(folded.tokens, whole.tokens)
    assert stored.layouts[0].roles == whole.layouts[0].roles and stored.counts[0] <= 16
    assert stored.layouts[0].evidence == pytest.approx(whole.layouts[0].evidence, abs=0.05)
    torch.testing.assert_close(stored.tokens, whole.tokens, atol=5e-3, rtol=5e-3)


def test_a_trained_model_can_tell_which_slice_is_which(run, marked):
    model, data = load_model(*open_model(str(run / "model"))).eval(), Dataset(marked / "data")
    images = model.image_features.of_studies(data, [next(data.cases("test")).study])
    reordered = replace(images.layouts[0], roles=images.layouts[0].roles[::-1])
    with torch.no_grad():
        first, second = (
            model.classify(model.encode(one, [None], [[MARKED]])).fused
            for one in (images, replace(images, layouts=[reordered]))
        )
    assert not torch.equal(first, second)


def test_a_training_study_is_scored_without_its_own_answers(marked):
    parts = built("debug", marked)
    features, data = parts.model.image_features, parts.data.dataset
    studies = [next(data.cases(split)).study for split in ("train", "validation")]
    during = features.of_studies(data, studies).layouts
    features.scanner.score_with(parts.model.slice_scorer)
    after = features.of_studies(data, studies).layouts
    assert during[0].evidence != after[0].evidence and during[1] == after[1]


@pytest.mark.slow
def test_a_learning_encoder_leaves_the_choice_of_slices_to_a_frozen_copy(marked, tmp_path):
    tuned = "model.vision.frozen=false", "train.backbone_learning_rate=0.01"
    run = trained("debug", marked, tmp_path / "run", *tuned, "train.loader_workers=1")
    model = load_model(*open_model(str(run / "model")))
    start = family_of(model.settings).image_encoder(model.settings).fingerprint()
    assert model.scout.fingerprint() == start != model.vision.fingerprint()
    study = [case.study for case in Dataset(marked / "data").cases("test")][1]
    [answer] = repsnet.predict(run, marked / f"{study.id}.tif", [MARKED]).answers
    assert (answer.answer, answer.slices[0].index) == ("yes", int(study.metadata["at"]))


def test_the_cache_keeps_windows_apart_and_a_few_tokens_of_each_slice(volumes, tmp_path):
    cache = f"train.feature_cache={tmp_path}"
    parts = built("debug", volumes, cache, "model.vision.grid=14")
    study, model = parts.data.samples[0].study, parts.model
    scanner = model.image_features.scanner
    assert not scanner.unscanned([study]) + model.image_features.missing([study])
    assert scanner.spots(None, study).shape[:2] == (SLICES, 16)
    settings = load_settings(model.settings, {"images.windows": ["brain"]})
    other = ImageFeatures(model.vision, settings, scorer=model.slice_scorer)
    assert other.scanner.unscanned([study]) == [study]
    assert len(ImageFeatures(model.vision, settings).missing([study])) == 16


def test_statistics_are_fitted_to_all_seen_slices_without_holding_them_all(marked):
    parts = built("debug", marked)
    model, studies = parts.model, [one.study for one in parts.data.samples]
    images = model.image_features.of_studies(parts.data.dataset, studies)
    regions = images.tokens[images.mask][:, 1:].flatten(0, 1)
    spread = regions.std(dim=0, correction=0)
    torch.testing.assert_close(model.standardiser.region_mean, regions.mean(dim=0))
    torch.testing.assert_close(model.standardiser.region_std, spread.clamp(0.1 * spread.mean()))
    held = [len(one) for one in parts.data.sampled_tokens(model.image_features, 256)]
    assert max(held) <= 8 * 16 < sum(held) == sum(images.counts)


def test_a_series_is_known_again_by_the_sixteen_slices_that_a_release_stored_of_it(volumes):
    case = next(Dataset(volumes / "data").cases())
    stored = tuple(
        StudyImage(one.picture) for one in uniform_sample(case.study.series[0].slices, 16)
    )
    released = replace(case, study=Study("another id", stored))
    assert entries_of([case])[0].images == entries_of([released])[0].images


@pytest.mark.long
def test_ray_data_scans_what_two_workers_then_fit_as_one_does(marked, on_two_workers, tmp_path):
    shared = settings_for("debug", marked, f"train.feature_cache={tmp_path}")
    cache_features(shared, fewest=1)
    scans = {*tmp_path.rglob("*-16.safetensors")}

    def fitted(group):
        data = Dataset(shared.data)
        features = build_components(shared, data, ["train"], group).model.image_features
        return features.of_studies(data, [case.study for case in data.cases(stop=4)]).layouts

    first, second = on_two_workers(fitted)
    assert len(scans) == 36 and {*tmp_path.rglob("*-16.safetensors")} == scans
    assert first == second and any(one.key_slices for one in first)
    alone = fitted(DistContext(torch.device("cpu")))
    assert [one.roles for one in alone] == [one.roles for one in first]


@pytest.mark.slow
def test_the_memory_estimate_counts_the_slices_that_are_seen(volumes):
    settings = settings_for("debug", volumes)
    rehearsal = Rehearsal(settings, Dataset(settings.data))
    assert len(rehearsal.batch(rehearsal.heaviest(settings.train)).images.images) == 3 * 16
    assert MemoryEstimator.of(settings).estimate.activations > 0


def test_a_model_of_still_images_reads_sixteen_slices_as_shown_and_says_which(debug_run, volumes):
    predictor = repsnet.Predictor.load(debug_run)
    sampling = predictor.card.settings.images
    assert (sampling.pooling, sampling.windows) == ("even", ())
    reply = predictor.answer(volumes / "series" / "volume-0-00000")
    assert (reply.series[0].length, len(reply.series[0].read)) == (SLICES, 16)
    assert not any(answer.slices for answer in reply.answers)
