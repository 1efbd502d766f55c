"""Training and prediction under CUDA's placement rules, on two ranks with pretend GPUs."""

import csv
from collections import Counter
from unittest import mock

import pytest

import repsnet.models.repsnet.model
import repsnet.models.vlm.model  # noqa: F401 (imported once here, and not by every rank)
from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantoms import write_phantoms
from repsnet.inference.predictor import Predictor
from repsnet.settings.load import load_settings
from repsnet.training.recipe import train_model
from repsnet.training.trainer import Trainer

from .pretend_ranks import on_two_gpus

SPLITS = ["train"] * 7 + ["validation"] * 2 + ["test"]
STEPS = 3  # of three studies, three and one, so that a rank has none in the last
BRIEF = [
    *("train.gpu=true", "train.epochs=1", "train.batch_size=3", "train.precision=auto"),
    *("model.prior.dropout=0", "decoding.min_tokens=1", "decoding.max_tokens=3"),
]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Ten phantoms with closed fields, a report and a context."""
    folder = tmp_path_factory.mktemp("studies")
    table = write_phantoms(folder / "source", len(SPLITS), size=64)
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    splits = dict(zip(dict.fromkeys(row["image"] for row in rows), SPLITS, strict=True))
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], "context"])
        writer.writeheader()
        writer.writerows(row | {"split": splits[row["image"]], "context": "cough"} for row in rows)
    ingest(str(table), str(folder / "dataset"))
    return str(folder / "dataset")


@pytest.fixture
def job(studies, tmp_path):
    """Makes a rank's task: a whole run, then an answer. It gives the waits between validations."""

    def make(preset, *overrides):
        paths = [f"data={studies}", f"output={tmp_path}", f"train.feature_cache={tmp_path}/cache"]
        settings = load_settings(preset, [*BRIEF, *paths, *overrides])

        def task(dist, gpus):
            waits, start_epoch, validate = Counter(), Trainer.start_epoch, Trainer._validate

            def started(trainer):
                start_epoch(trainer)
                gpus.waits.clear()

            def validating(trainer):
                waits.update(gpus.waits)
                return validate(trainer)

            with mock.patch.multiple(Trainer, start_epoch=started, _validate=validating):
                train_model(settings, dist)
            dist.barrier()
            predictor, data = Predictor.load(f"{tmp_path}/model"), Dataset(studies)
            assert predictor._model.device == dist.device
            images = [data.image(one.sha256) for one in next(data.cases("test")).study.images]
            reply = predictor.answer(images, context="cough", heatmaps=dist.is_main)
            assert {answer.kind for answer in reply.answers} == {"closed", "open"}
            return waits

        return task

    return make


@pytest.mark.parametrize("preset", ["debug", "vlm-debug"])
def test_a_family_trains_and_answers_on_two_cards(job, preset):
    print(*(f"{n} {k}" for w in on_two_gpus(job(preset))[1:] for k, n in w.items()), sep="\n")
