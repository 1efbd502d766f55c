"""Training and prediction under CUDA's placement rules, on two ranks with pretend GPUs."""

from collections import Counter
from importlib import import_module
from unittest import mock

import pytest
import torch

from repsnet.data.dataset import Dataset
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.inference.predictor import Predictor
from repsnet.models.repsnet import losses
from repsnet.models.transfer import upload
from repsnet.settings.load import load_settings
from repsnet.training.recipe import train_model
from repsnet.training.trainer import Trainer

from .pretend import PlacementError, pretend_gpus
from .pretend_ranks import on_two_gpus

STEPS = 3  # of three studies, three and one, so that a rank has none in the last
BRIEF = [
    *("train.gpu=true", "train.epochs=1", "train.batch_size=3", "train.precision=auto"),
    *("train.checkpoint_seconds=3600", "model.prior.dropout=0", "model.findings.probe=false"),
    *("decoding.min_tokens=1", "decoding.max_tokens=3"),
]
READING_LOSSES = "tolist in repsnet.training.trainer._read_losses"  # once, at the epoch's end
RETRIEVING = "a copy to the host in repsnet.models.interface.retrieve_for"
TUNED = ("model.vision.frozen=false", "model.text.frozen=false")
VARIANTS = {
    "fine-tuned": ("debug", *TUNED, "train.gradient_checkpointing=true", "train.average_epochs=1"),
    "captioner": (
        *("debug", "model.decoder.conditioning=cross-attention", "model.fusion=none"),
        *("model.decoder.backbone=random:bert", "model.vision.backbone=random:resnet"),
    ),
    "planned": ("debug", "model.findings.derive=true", "model.findings.lead=true"),
    "fp16": ("debug", "train.precision=fp16", "train.accumulation=2"),
    "probed": ("debug", "model.findings.probe=true"),
    "sharded": ("debug", "train.sharding=fsdp"),
    "vlm": ("vlm-debug", "model.findings.derive=true"),
    "sharded vlm": ("vlm-debug", "train.sharding=fsdp"),
}


@pytest.fixture(scope="module", autouse=True)
def imported():
    """Once in this process, or else every forked rank would take seconds for it."""
    for name in ("bert", "gpt2", "idefics3", "llama", "vit"):
        import_module(f"transformers.models.{name}.modeling_{name}")
    for name in ("repsnet.models.repsnet.model", "repsnet.models.vlm.model"):
        import_module(name)
    load_vocabulary("chest")


@pytest.fixture
def job(ten_studies, tmp_path):
    """Makes a rank's task: a whole run, then an answer. It gives the waits between validations."""

    def make(preset, *overrides):
        paths = [f"data={ten_studies}", f"output={tmp_path}"]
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
            predictor, data = Predictor.load(f"{tmp_path}/model"), Dataset(ten_studies)
            assert predictor._model.device == dist.device
            images = [data.image(one.sha256) for one in next(data.cases("test")).study.images]
            reply = predictor.answer(images, context="cough", heatmaps=dist.is_main)
            assert {answer.kind for answer in reply.answers} == {"closed", "open"}
            return waits

        return task

    return make


def only(retrievals=0):
    """The waits of both ranks' epochs. The first rank has nothing to retrieve for in one step."""
    counts = (STEPS - 1) * retrievals, STEPS * retrievals
    return [Counter({READING_LOSSES: 1, RETRIEVING: count}) for count in counts]


@pytest.mark.parametrize("preset", ["debug", "vlm-debug"])
def test_a_family_trains_and_answers_on_two_cards_and_a_step_waits_only_to_retrieve(job, preset):
    assert on_two_gpus(job(preset)) == only(retrievals=1)


@pytest.mark.long
@pytest.mark.parametrize("name", VARIANTS)
def test_without_retrieval_no_step_waits_for_its_card(job, name):
    preset, *overrides = VARIANTS[name]
    assert on_two_gpus(job(preset, "model.prior.neighbours=0", *overrides)) == only()


@pytest.mark.long
def test_self_critical_training_and_a_refit_run_on_two_cards(job):
    for waits in on_two_gpus(job("debug", "train.scst.epochs=1", "train.refit=true")):
        assert waits[READING_LOSSES] >= 1 + STEPS  # it samples text, so each loss is read at once


def test_labels_that_are_left_on_the_host_fail_the_check(job, monkeypatch):
    monkeypatch.setattr(losses, "upload", lambda values, *_: torch.tensor(values))
    with pytest.raises(PlacementError, match="cross_entropy of tensors on"):
        on_two_gpus(job("debug"))


@pytest.mark.parametrize(
    ("collective", "complaint"),
    [
        (lambda dist: dist.gather([torch.ones(1, device=dist.device)]), "its sender's card"),
        (lambda dist: dist.sum(torch.ones(1, device="cuda:0")), "not on this rank's card"),
        (lambda dist: dist.sum(torch.ones(4, device=dist.device)[::2]), "not contiguous"),
        (lambda dist: dist.sum(torch.ones(1 + dist.rank, device=dist.device)), "differ"),
        (lambda dist: len(torch.ones(1, device="cuda:0")), r"rank 1 used the cards \[0\]"),
    ],
)
def test_what_nccl_would_refuse_fails_the_check(collective, complaint):
    with pytest.raises(PlacementError, match=complaint):
        on_two_gpus(lambda dist, gpus: collective(dist))


def test_under_nccl_alone_an_exchange_of_objects_waits():
    def exchange(dist, gpus):
        dist.barrier()
        return gpus.waits.total()

    assert on_two_gpus(exchange) == [0, 0] and on_two_gpus(exchange, "nccl") == [1, 1]


@pytest.mark.parametrize(
    "misplaced",
    [
        lambda x: x + torch.ones(3),
        lambda x: x + x.to("cuda:1"),
        lambda x: torch.cat([x.cpu(), x]),
        lambda x: torch.nn.Linear(3, 1)(x),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x[1:].numpy(),
    ],
)
def test_what_cuda_would_refuse_fails_the_check(misplaced):
    with pretend_gpus(2), pytest.raises(PlacementError):
        misplaced(torch.ones(3, device="cuda"))


@pytest.mark.parametrize(
    "waiting",
    [
        *(torch.Tensor.tolist, torch.Tensor.cpu, torch.nonzero, torch.unique, torch.where),
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x[: x.argmax()],
        lambda x: x.new_tensor([1]),
        lambda x: torch.ones(3).to(x.device),
        lambda x: torch.ones(3).to(x.device, non_blocking=True),
    ],
)
def test_each_kind_of_wait_is_counted(waiting):
    with pretend_gpus() as gpus:
        on_the_card = upload([1.0, 2.0, 3.0], torch.device("cuda")) * torch.tensor(2)
        assert not gpus.waits
        waiting(on_the_card)
    assert gpus.waits.total() == 1
