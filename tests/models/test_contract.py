"""What every family and preset must do: train, resume, save, load and answer, on any workers."""

import csv
import itertools
import math
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.distributed.tensor import DTensor

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantoms import write_phantoms
from repsnet.distributed import DistContext
from repsnet.inference.metadata import load_model, open_model
from repsnet.inference.predictor import Predictor
from repsnet.models.families import FAMILIES
from repsnet.models.vlm import debug_base
from repsnet.progress import redirected
from repsnet.settings.load import load_settings, preset_names
from repsnet.storage.artefact import find_artefact
from repsnet.storage.files import copy, list_files
from repsnet.training.data import SampleIndex
from repsnet.training.recipe import build_components, train_model
from repsnet.training.run import train_local
from repsnet.training.trainer import Phase, Trainer

pytestmark = pytest.mark.slow

ALONE = DistContext(torch.device("cpu"))
ONE_EPOCH = ["train.epochs=1", "train.refit=false", "train.gpu=false", "train.batch_size=1"]
SHORT = ["decoding.min_tokens=2", "decoding.max_tokens=4"]
# Presets whose backbones CI can download. The others are tested with random weights only.
DOWNLOADABLE = [
    "vqa-small",
    "report-small",
    "caption-small",
    "phantom",
    pytest.param("vit2bert", marks=pytest.mark.long),
    pytest.param("vit2distilgpt2", marks=pytest.mark.long),
]
# Each family's preset, with nothing that depends on which worker gets a study.
DETERMINISTIC = {
    "repsnet": (
        *("debug", "model.dropout=0", "model.decoder.dropout=0", "model.findings.probe=false"),
        *("model.vision.backbone=random:resnet", "model.vision.frozen=false"),
        *("model.vision.freeze_batch_norm=true", "images.augment.rotation=10"),
    ),
    "vlm": ("vlm-debug",),
}


def phantoms(folder, splits, reports=True):
    """A dataset with a study for each of these splits."""
    table = write_phantoms(folder / "source", len(splits), size=64, reports=reports)
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    split_of = dict(zip(dict.fromkeys(row["image"] for row in rows), splits, strict=True))
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"split": split_of[row["image"]]} for row in rows)
    ingest(str(table), str(folder / "dataset"))
    return str(folder / "dataset")


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """By whether they have reports. Two studies train, so that an epoch can be broken off."""
    splits = ["train", "train", "validation", "test"]
    return {one: phantoms(tmp_path_factory.mktemp("four"), splits, one) for one in (True, False)}


def debug_size(model):
    """The same architectures, tiny and random."""
    if model.family == "vlm":
        return ["images.size=64", "model.vlm.backbone=random:idefics3"]
    architectures = ("resnext", "cvt", "vit", "dino", "gpt2")
    overrides = ["images.size=64", "model.width=16", "model.vision.grid=4"]
    overrides += ["model.vision.joined=[1]"] * bool(model.vision.joined)
    for role in ("vision", "text", "decoder"):
        if backbone := getattr(model, role).backbone:
            kind = next((name for name in architectures if name in backbone), "bert")
            overrides.append(f"model.{role}.backbone=random:{kind.replace('dino', 'dinov2')}")
    return overrides


def settings_for(name, overrides, datasets, run):
    model = load_settings(name, ["warm_start=null"]).model
    data = datasets[bool(model.family == "vlm" or model.decoder.backbone)]
    return load_settings(name, [*ONE_EPOCH, *SHORT, f"data={data}", f"output={run}", *overrides])


def check_answers(settings):
    """Load the run's model, and have it answer a study that it has not seen."""
    model, data = Predictor.load(settings.output), Dataset(settings.data)
    assert all(math.isfinite(loss) for loss in model.card.history[0].losses.values())
    case = next(data.cases("test"))
    reply = model.answer([data.image(image.sha256) for image in case.study.images])
    assert {row.question for row in case.examples} <= {a.question for a in reply.answers}
    assert all(0 < a.confidence <= 1 or a.answer == "not assessed" for a in reply.answers)
    assert {row.kind for row in case.examples} <= {answer.kind for answer in reply.answers}
    return model


def weights(run):
    return load_model(*open_model(run)).state_dict()


def test_the_tests_know_every_family():
    assert set(DETERMINISTIC) == set(FAMILIES)


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_trains_resumes_and_answers_at_debug_size(
    name, datasets, request, tmp_path, monkeypatch, capsys
):
    overrides = debug_size(load_settings(name, ["warm_start=null"]).model)
    if warm := name.endswith("-warm"):
        overrides.append(f"warm_start={request.getfixturevalue('debug_run')}")
    overrides.append("train.checkpoint_seconds=0")
    settings = settings_for(name, overrides, datasets, tmp_path / "resumed")
    unbroken, update, steps = tmp_path / "unbroken", Trainer._update, itertools.count()

    def copy_after_a_step(trainer):
        """The run's files, as a kill in its second step would leave them."""
        if next(steps) == 1:
            shutil.copytree(unbroken, settings.output, ignore=shutil.ignore_patterns("*lease*"))
        update(trainer)

    monkeypatch.setattr(Trainer, "_update", copy_after_a_step)
    train_local(settings.model_copy(update={"output": str(unbroken)}))
    train_local(settings)
    assert "resuming at epoch 1, step 2" in capsys.readouterr().err
    torch.testing.assert_close(weights(settings.output), weights(str(unbroken)), atol=0, rtol=0)
    warm_start = check_answers(settings).card.warm_start
    assert bool(warm_start and warm_start.loaded) == warm


@pytest.mark.parametrize("name", DOWNLOADABLE)
def test_a_preset_trains_and_answers_at_full_size(name, datasets, tmp_path):
    settings = settings_for(name, ["train.batch_size=64"], datasets, tmp_path / "run")
    train_local(settings)
    check_answers(settings)


def test_a_new_family_takes_one_file_and_one_row(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(FAMILIES, "linear", "example_family:Linear")
    data = phantoms(tmp_path, ["train"] * 20 + ["validation"] * 4 + ["test"], reports=False)
    own = ["model.family=linear", "train.epochs=5", "train.learning_rate=0.1"]
    settings = load_settings("debug", [f"data={data}", f"output={tmp_path / 'run'}", *own])
    train_local(settings)
    history = check_answers(settings).card.history
    assert history[-1].losses["closed"] < 0.7 * history[0].losses["closed"]


@pytest.mark.parametrize("sharding", ["none", "fsdp"], ids=["DDP", "FSDP2"])
@pytest.mark.parametrize("family", DETERMINISTIC)
def test_two_workers_give_the_unclipped_gradients_of_one(
    family, sharding, phantom_dataset, on_two_workers
):
    preset, *overrides = DETERMINISTIC[family]
    overrides += [f"data={phantom_dataset}", f"train.sharding={sharding}", "train.accumulation=2"]
    settings = load_settings(preset, overrides)

    def steps(dist):
        own = build_components(settings, Dataset(settings.data), ["train"], dist)
        model, cases, found = own.model, own.loader.samples.cases, {}
        trainer = Trainer(
            own.parallel, Phase("test", "select", model, own.loader, own.memory, 1, 1)
        )
        trainer.start_epoch()
        closed = [n for n, row in enumerate(cases[0].examples) if row.kind == "closed"]
        for share, indices in {
            "uneven": [SampleIndex(n, range(cases.sizes[n]), n) for n in range(7)],
            "one idle": [SampleIndex(0, range(cases.sizes[0]), 0)],
            "no text": [SampleIndex(0, closed, 0)],
        }.items():
            batches = own.loader.read(indices)
            losses = trainer.backward(batches)
            gradients = {
                name: p.grad.full_tensor() if isinstance(p.grad, DTensor) else p.grad.clone()
                for name, p in model.named_parameters()
                if p.grad is not None
            }
            found[share] = losses, gradients, trainer._keys
            found[f"{share} studies"] = sum(len(batch.samples) for batch in batches)
        held = [p.to_local() if isinstance(p, DTensor) else p for p in model.parameters()]
        return found, sum(one.numel() for one in held)

    (alone, size), workers = steps(ALONE), on_two_workers(steps)
    assert [found["uneven studies"] for found, _ in workers] == [3, 4]
    assert [found["one idle studies"] for found, _ in workers] == [0, 1]
    assert alone["uneven"][0].min() > 0.01
    assert max(gradient.abs().max() for gradient in alone["uneven"][1].values()) > 1e-3
    for found, held in workers:
        assert held / size == pytest.approx(0.5 if sharding == "fsdp" else 1, abs=0.05)
        for share in ("uneven", "one idle", "no text"):
            torch.testing.assert_close(found[share], alone[share], atol=1e-5, rtol=0)


def test_a_frozen_bf16_base_is_sharded_beside_its_fp32_adapters(datasets, on_two_workers, tmp_path):
    own = ["model.vlm.tuned_blocks=1", "model.vlm.image_adapter=false"]
    own += ["train.sharding=fsdp", "train.precision=bf16"]
    settings = settings_for("vlm-debug", own, datasets, tmp_path)

    def train(dist):
        base = debug_base.model().bfloat16()
        decoder = base.get_decoder()
        with mock.patch.object(debug_base, "model", lambda: base):
            train_model(settings, dist)
        return {one.dtype for one in decoder.parameters()}

    assert on_two_workers(train) == [{torch.bfloat16, torch.float32}] * 2
    learned = [one.any() for name, one in weights(f"{tmp_path}/model").items() if "lora_B" in name]
    assert learned and all(learned)


@pytest.mark.parametrize("family", DETERMINISTIC)
def test_a_sharded_run_resumes_on_two_workers_or_one(family, on_two_workers, bucket, tmp_path):
    """Three validation studies, so that one worker writes more texts than the other."""
    data = phantoms(tmp_path, ["train"] * 6 + ["validation"] * 3 + ["test"])
    preset, *overrides = DETERMINISTIC[family]
    overrides += [f"data={data}", "train.sharding=fsdp", "train.checkpoint_seconds=0", *SHORT]
    overrides += [
        "train.batch_size=3",
        "train.average_epochs=1",
        "train.gradient_checkpointing=true",
    ]
    unbroken, resumed, alone = str(tmp_path / "unbroken"), f"{bucket}/run", str(tmp_path / "alone")

    def training(run):
        settings = load_settings(preset, [*overrides, f"output={run}"])

        def train(dist):
            said = []
            with redirected(said.append):
                train_model(settings, dist)
            return " ".join(update.text for update in said)

        return train

    on_two_workers(training(unbroken))
    # The older of the two checkpoints that are kept is from the middle of the last epoch.
    step = "checkpoints/training/step-000000003"
    assert len(find_artefact(f"{unbroken}/{step}").names("shard-")) == 2
    for run in (resumed, alone):
        for name in list_files(f"{unbroken}/{step}"):
            copy(f"{unbroken}/{step}/{name}", f"{run}/{step}/{name}")
    assert "resuming at epoch 2, step 2" in on_two_workers(training(resumed))[0]
    assert "resuming at epoch 2, step 2" in training(alone)(ALONE)
    wanted = weights(f"{unbroken}/model")
    torch.testing.assert_close(weights(f"{resumed}/model"), wanted, atol=0, rtol=0)
    torch.testing.assert_close(weights(f"{alone}/model"), wanted, atol=1e-3, rtol=0)
    histories = [open_model(f"{run}/model")[1].history for run in (unbroken, alone)]
    assert histories[0][-1].losses == pytest.approx(histories[1][-1].losses, abs=1e-4)
    assert histories[0][-1].validation == pytest.approx(histories[1][-1].validation)
