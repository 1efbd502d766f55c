"""A training step as a GPU takes it: its gradients, its launches, and when its losses are read."""

from pathlib import Path

import pytest
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModel

from repsnet.data.dataset import Dataset
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.models.encoders import text
from repsnet.models.encoders.backbones import Backbone, fetch_spec
from repsnet.settings.load import load_settings
from repsnet.settings.schema import TextEncoderConfig
from repsnet.training import distributed
from repsnet.training.data import SampleIndex
from repsnet.training.recipe import build_components
from repsnet.training.trainer import Phase, Trainer

from .pretend import pretend_gpus
from .pretend_ranks import on_two_gpus

pytestmark = pytest.mark.slow

CPU, GPU = DistContext(torch.device("cpu")), DistContext(torch.device("cuda", 0))
NO_DROPOUT = ("model.dropout=0", "model.decoder.dropout=0")


@pytest.fixture
def started(ten_studies):
    """Makes a trainer at the start of an epoch, and a function that reads a step's studies."""

    def make(dist, preset, *overrides):
        overrides = [f"data={ten_studies}", "model.findings.probe=false", *overrides]
        settings = load_settings(preset, overrides)
        own = build_components(settings, Dataset(ten_studies), ["train"], dist)
        phase = Phase("test", "select", own.model, own.loader, own.memory, 1, 1)
        trainer, sizes = Trainer(own.parallel, phase), own.loader.samples.cases.sizes
        trainer.start_epoch()
        return trainer, lambda studies: own.loader.read(
            [SampleIndex(n % len(sizes), range(sizes[n % len(sizes)]), n) for n in range(studies)]
        )

    return make


@pytest.mark.parametrize("conditioning", ["prefix", "cross-attention"])
def test_a_gpus_one_pass_gives_the_gradients_of_the_cpus_several(started, conditioning):
    def gradients(dist):
        own = f"model.decoder.conditioning={conditioning}", "model.text.frozen=false"
        trainer, read = started(dist, "debug", *NO_DROPOUT, *own)
        trainer._model.text.eval()  # no dropout
        losses, named = trainer.backward(read(14)), trainer._model.named_parameters()
        return losses.cpu(), {name: one.grad.cpu() for name, one in named if one.grad is not None}

    with pretend_gpus():
        on_a_gpu = gradients(GPU)
    torch.testing.assert_close(on_a_gpu, gradients(CPU), atol=1e-5, rtol=0)


class Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += not func.is_view
        return func(*args, **(kwargs or {}))


def test_a_step_launches_no_more_operations_for_more_studies(started):
    counts = []
    with pretend_gpus():
        trainer, read = started(GPU, "debug", "model.findings.lead=true", "model.prior.dropout=0")
        for batches in map(read, (7, 28)):
            trainer.backward(batches)  # fills the text encoder's cache
            with Launches() as launches:
                trainer.backward(batches)
            counts.append(launches.count)
    assert counts[1] <= counts[0] + 10  # padding comes and goes


def test_a_loss_that_is_read_late_names_its_step_and_is_never_saved(started, monkeypatch, tmp_path):
    def update(trainer, update=Trainer._update):
        update(trainer)
        if trainer._steps_done == 1:
            trainer._model.norm.weight.data.fill_(torch.nan)
        if trainer._steps_done == 4:
            trainer._next_save = 0

    monkeypatch.setattr(Trainer, "_update", update)
    with pretend_gpus():
        trainer, _ = started(GPU, "debug", "train.batch_size=1", "train.checkpoint_seconds=3600")
        with pytest.raises(RepsNetError, match='epoch 1, step 3: the "closed" loss is nan'):
            trainer.run(str(tmp_path / "checkpoints"), lambda epochs: None)
    assert trainer._steps_done == 5 and not Path(tmp_path, "checkpoints").exists()


@pytest.mark.parametrize(("preset", "early"), [("debug", "decoder."), ("vlm-debug", "language.")])
def test_gradients_leave_while_the_backward_pass_goes_on(started, monkeypatch, preset, early):
    monkeypatch.setattr(distributed, "BUCKET_MB", 0.001)

    def backward(dist, gpus):
        trainer, read = started(dist, preset)
        ddp, ready, at_each_send = trainer._parallel._root, [], []
        for name, one in trainer._model.named_parameters():
            if one.requires_grad:
                one.register_post_accumulate_grad_hook(lambda _, name=name: ready.append(name))

        def send(state, bucket):
            at_each_send.append(len(ready))
            return allreduce_hook(None, bucket)

        ddp.register_comm_hook(None, send)
        trainer.backward(read(1))  # which leaves the first rank with no study
        users = ddp.reducer._get_local_used_map().tolist()
        return at_each_send[0], sum(name.startswith(early) for name in ready), set(users)

    idle, (at_first_send, of_the_language_model, users) = on_two_gpus(backward)
    assert at_first_send < of_the_language_model / 2
    assert idle[2] == users == {2}  # so DDP has no need to read from the GPU who used what


@pytest.mark.parametrize("architecture", text._FULL_ATTENTION)
def test_a_text_encoder_masks_padding_without_a_wait(architecture):
    spec, texts = fetch_spec("text", "random:bert", ["a b c"]), ["a b c a", "b"]
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 99}
    network = AutoModel.from_config(AutoConfig.for_model(architecture, **sizes)).eval()
    encoder = text.TextEncoder(Backbone(network, spec), TextEncoderConfig(), "fp32")
    alone = [encoder.unpadded([one], 8)[0] for one in texts]
    with pretend_gpus() as gpus:
        encoder.to("cuda")
        gpus.waits.clear()
        padded = encoder.unpadded(texts, 9)  # another limit, so nothing is cached
        assert not gpus.waits
    torch.testing.assert_close(padded, alone)
