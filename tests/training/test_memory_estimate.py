"""The estimate against memory that a real step takes, and its remedies against the estimate."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from repsnet.data.dataset import Dataset
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.settings.load import load_settings
from repsnet.storage import files
from repsnet.training import memory_estimate
from repsnet.training.memory_estimate import MemoryEstimator
from repsnet.training.recipe import build_components
from repsnet.training.rehearsal import Rehearsal
from repsnet.training.stand_in import IMAGES, write_stand_in
from repsnet.training.trainer import Phase, Trainer

pytestmark = pytest.mark.slow

TUNED = ["model.vision.frozen=false", "images.size=128"]
CHECKPOINTED = "train.gradient_checkpointing=true"


def measured_bytes(settings, dataset):
    """The weights, and the most that PyTorch's allocator held in the trainer's first two steps."""
    parts = build_components(settings, dataset, ["train"], DistContext(torch.device("cpu")))
    model, sampler = parts.model, parts.loader.sampler
    trainer = Trainer(parts.parallel, Phase("", "select", model, parts.loader, parts.memory, 1, 1))
    trainer.start_epoch()
    batches = parts.loader.read(sampler.global_batch(0))
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        for _ in range(2):
            trainer._step(batches, 0)
    events = (one for one in profiled.profiler.kineto_results.events() if one.name() == "[memory]")
    sizes = [one.nbytes() for one in sorted(events, key=lambda one: one.start_ns())]
    weights = sum(one.nbytes for one in (*model.parameters(), *model.buffers()))
    return weights + int(torch.tensor(sizes).cumsum(0).max())


@pytest.mark.parametrize(
    "arguments",
    [
        ["debug", *TUNED, "model.vision.backbone=random:cvt", CHECKPOINTED],
        ["vlm-debug"],
        pytest.param(["caption-small"], marks=pytest.mark.long),
        pytest.param(["vqa-small", "model.vision.frozen=false"], marks=pytest.mark.long),
        pytest.param(["vqa-small", *TUNED, CHECKPOINTED], marks=pytest.mark.long),
        pytest.param(["vlm-small", CHECKPOINTED], marks=pytest.mark.long),
    ],
    ids=" ".join,
)
def test_the_estimate_is_near_what_a_cpu_allocates(arguments, tmp_path):
    preset, *overrides = arguments
    settings = load_settings(preset, [*overrides, "train.batch_size=8", "train.accumulation=2"])
    settings, dataset = write_stand_in(settings, tmp_path)
    estimate = MemoryEstimator(settings, dataset).estimate.model_copy(update={"validation": 0})
    measured = measured_bytes(settings, dataset)
    print(f"{estimate.tensors / 2**20:.0f} MiB estimated, {measured / 2**20:.0f} measured")
    scratch = 2**20  # that a kernel takes and gives back, which no dry run sees
    assert 0.97 * measured - scratch < estimate.tensors < 1.12 * measured


def test_the_heaviest_batch_is_the_busiest_workers(debug_settings, tmp_path):
    settings = debug_settings("train.batch_size=14", "train.accumulation=2", "train.workers=3")
    heaviest = Rehearsal(*write_stand_in(settings, tmp_path)).heaviest(settings.train)
    assert [len(one.study.images) for one in heaviest] == [IMAGES] * 3

    rehearsal = Rehearsal(settings, Dataset(settings.data))
    counts = [len(one.study.images) for one in rehearsal.samples]
    [largest] = rehearsal.heaviest(debug_settings("train.batch_size=1").train)
    assert len(largest.study.images) == max(counts) > min(counts)


def test_each_remedy_fits_when_it_is_followed(debug_settings, monkeypatch, tmp_path):
    def estimator(*overrides):
        own = ["model.vision.backbone=random:resnext", "train.gpu=true", "train.batch_size=32"]
        return MemoryEstimator.of(debug_settings(*TUNED, *own, *overrides))

    monkeypatch.setattr(memory_estimate, "_FIXED_OVERHEAD", 0)
    monkeypatch.setenv("REPSNET_CACHE", str(tmp_path))
    first = estimator()
    first.require_fit(capacity := first.estimate.peak, "the card")
    for remedy in ([CHECKPOINTED], [CHECKPOINTED, "train.accumulation=2"]):
        with pytest.raises(RepsNetError, match=f"the card has .* Set {' '.join(remedy)}, which"):
            first.require_fit(capacity - 1, "the card")
        capacity, before = estimator(*remedy).estimate.peak, capacity
        assert capacity < before
    with pytest.raises(RepsNetError, match="Use a smaller backbone"):
        first.require_fit(1, "the card")
    assert files.is_empty(str(tmp_path))
