"""What one training step of `report-small` costs with its decoder, and a MIMIC-CXR estimate."""

import itertools
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import torch
from copies import write_copies
from PIL import Image
from runs import dataset, parser, table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.distributed import DistContext
from repsnet.models.batch import Batch
from repsnet.models.gpu_path import gpu_path_forced
from repsnet.models.interface import Model
from repsnet.settings.load import load_settings
from repsnet.training.distributed import BUCKET_MB, reduction_order
from repsnet.training.recipe import build_components
from repsnet.training.trainer import Phase, Trainer

STUDIES, BATCH = 48, 16
FILM = (2544, 3056)  # a full-size chest radiograph
ARMS = {"frozen encoder": [], "fine-tuned encoder": ["model.vision.frozen=false"]}

MIMIC_IMAGES = 377_110
# Assumed, not measured: a node has 8 GPUs, with 8 cores like this one for each.
GPU_FLOPS, LAUNCH_SECONDS, CORES_A_GPU = 100e12, 20e-6, 8
WITHIN_NODE, BETWEEN_NODES, FROM_STORE = 100e9, 12.5e9, 3e9  # bytes a second for a node
HOP_SECONDS = 25e-6  # of a small message from one worker's host to the next
EXCHANGES = 4  # of counts, contrastive classes, unused parameters and whether to save


@dataclass(frozen=True)
class GpuStep:
    """The code that a GPU would run, counted on the processor."""

    flops: float
    operations: int
    buckets: list[tuple[int, int]]  # as DDP sends them: the operations until it is ready, and bytes


@dataclass(frozen=True)
class Step:
    images: float
    read_bytes: float
    read_seconds: float  # of processor time, on all threads
    seconds: float
    first_operations: int  # with those that make the optimiser's state
    operations: int
    on_gpu: GpuStep


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += not func.is_view
        return func(*args, **(kwargs or {}))


def film(picture: Image.Image, copy: int) -> Image.Image:
    """Enlarged, with grain, so that it is as costly to store and decode as a real one."""
    pixels = np.asarray(picture.convert("L").resize(FILM, Image.Resampling.BICUBIC))
    grain = np.random.default_rng(copy).normal(0, 1.5, pixels.shape)
    return Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))


def cost(work: Callable[[], object]) -> tuple[float, int]:
    """Processor seconds, and bytes read."""
    counters = psutil.Process().io_counters
    seconds, read = time.process_time(), counters().read_chars
    work()
    return time.process_time() - seconds, counters().read_chars - read


def measure(data: Dataset, overrides: list[str]) -> Step:
    fixed = [f"train.batch_size={BATCH}", "train.precision=fp32", "model.findings.probe=false"]
    fixed += ["model.writer=decoder", "model.vision.layers=null", "model.findings.group=core"]
    settings = load_settings("report-small", [f"data={data.uri}", *fixed, *overrides])
    dist = DistContext(torch.device("cpu"))
    components = build_components(settings, data, ["train"], dist)
    phase = Phase("", "select", components.model, components.loader, components.memory, 1, 1)
    trainer = Trainer(components.parallel, phase)
    trainer.start_epoch()
    batch = components.loader.sampler.global_batch(0)
    batches = components.loader.read(batch)

    trainer.backward(batches)  # fills the text encoder's cache
    with Operations() as first:
        trainer._step(batches, 0)
    with Operations() as later:
        trainer._step(batches, 0)
    reads = []
    for _ in range(3):
        components.model.image_features.kept.clear()  # it holds few of a large dataset's images
        reads.append(cost(lambda: components.loader.read(batch)))
    return Step(
        len(batches[0].images.images),
        statistics.median(read for _, read in reads),
        statistics.median(seconds for seconds, _ in reads),
        statistics.median(cost(lambda: trainer._step(batches, 0))[0] for _ in range(3)),
        first.count,
        later.count,
        as_on_a_gpu(trainer, components.model, batches),
    )


@gpu_path_forced()
def as_on_a_gpu(trainer: Trainer, model: Model, batches: list[Batch]) -> GpuStep:
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as flops:
        trainer.backward(batches)  # the counter does not see into the processor's fused attention
    order, ready = reduction_order(model), {}
    for parameter in order:
        parameter.register_post_accumulate_grad_hook(lambda one: ready.update({one: ops.count}))
    trainer._dtype = torch.bfloat16  # its casts are operations too
    with Operations() as ops:
        trainer._step(batches, 0)
    buckets = [(0, 0)]
    for parameter in reversed(order):  # DDP fills them from the one that it sends last
        if buckets[0][1] >= BUCKET_MB * 2**20:
            buckets.insert(0, (0, 0))
        buckets[0] = max(buckets[0][0], ready.get(parameter, 0)), buckets[0][1] + parameter.nbytes
    return GpuStep(flops.get_total_flops(), ops.count, buckets)


def estimate(step: Step, gpus: int) -> list[str]:
    """Each GPU takes the measured batch. Reading overlaps the step, and so does summing."""
    link, own = WITHIN_NODE if gpus <= 8 else BETWEEN_NODES, step.on_gpu
    compute, summed = max(own.flops / GPU_FLOPS, own.operations * LAUNCH_SECONDS), 0.0
    for ready, size in own.buckets:  # each leaves once it is ready and the one before has arrived
        start = max(summed, compute * ready / own.operations)
        summed = start + 2 * size * (gpus - 1) / gpus / link
    exchanging = EXCHANGES * 2 * (gpus - 1) * HOP_SECONDS  # each goes round the ring twice
    limits = {
        "the GPUs": max(compute, summed) + exchanging,
        "decoding": step.read_seconds / CORES_A_GPU,
        "the store": 8 * step.read_bytes / FROM_STORE,
    }
    steps, slowest = math.ceil(MIMIC_IMAGES / step.images / gpus), max(limits, key=limits.get)
    seconds = limits[slowest]
    parts = compute, max(0, summed - compute), exchanging, seconds
    times = [f"{1000 * part:.0f}" for part in parts]
    return [f"{BATCH * gpus:,}", f"{steps:,}", *times, f"{steps * seconds:.0f}", slowest]


def main() -> None:
    arguments = parser(__doc__).parse_args()
    torch.set_num_threads(1)
    original = Dataset(dataset(arguments.source, arguments.work / "data" / "iu-xray"))
    cases = itertools.chain(
        original.cases("train", stop=STUDIES), original.cases("validation", stop=2)
    )
    source = write_copies(original, cases, arguments.work / "iu-xray-films", 1, film, 95)
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch:
        os.environ["REPSNET_CACHE"] = str(Path(scratch, "cache").resolve())
        seconds, _ = cost(lambda: ingest(str(source), f"{scratch}/data"))
        data = Dataset(f"{scratch}/data")
        steps = {name: measure(data, overrides) for name, overrides in ARMS.items()}
    rows = {
        "images": lambda step: f"{step.images}",
        "MB read": lambda step: f"{step.read_bytes / 1e6:.1f}",
        "processor seconds to read and decode": lambda step: f"{step.read_seconds:.2f}",
        "processor seconds to compute": lambda step: f"{step.seconds:.1f}",
        "tensor operations, first step": lambda step: f"{step.first_operations:,}",
        "tensor operations, later steps": lambda step: f"{step.operations:,}",
        "as on a GPU: tensor operations": lambda step: f"{step.on_gpu.operations:,}",
        "as on a GPU: GFLOP": lambda step: f"{step.on_gpu.flops / 1e9:,.0f}",
        "MB of gradients": lambda step: f"{sum(size for _, size in step.on_gpu.buckets) / 1e6:.0f}",
    }
    table(["a step", *steps], ([name, *map(cell, steps.values())] for name, cell in rows.items()))
    times = "ms computing", "ms summing after", "ms exchanging", "ms a step", "seconds an epoch"
    table(
        ["estimate", "GPUs", "batch", "steps", *times, "limited by"],
        ([name, str(n), *estimate(step, n)] for name, step in steps.items() for n in (8, 64)),
    )
    frozen, tuned = steps.values()
    each = seconds / data.summary.images
    print(f"ingest: {each:.2f} s an image, {each * MIMIC_IMAGES / 3600:.0f} core-hours in all")
    print(f"pictures: {tuned.read_bytes / tuned.images * MIMIC_IMAGES / 1e9:.0f} GB")
    print(f"features: {frozen.read_bytes / frozen.images * MIMIC_IMAGES / 1e9:.0f} GB")
    print(
        f"decoding once: {tuned.read_seconds / tuned.images * MIMIC_IMAGES / 3600:.0f} core-hours"
    )


if __name__ == "__main__":
    main()
