"""Four GPU presets on one card: agreement with the CPU, speed beside transformers, and memory.

They run at their real size, with random weights and made-up studies. It needs no Ray or network.
"""

import argparse
import gc
import math
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import transformers
from architectures import SHALLOW, TINY, offline
from plain_loop import PlainLoop
from runs import table
from torch.utils.flop_counter import FlopCounterMode

from repsnet.data.dataset import Dataset
from repsnet.devices import assigned_device, half_dtype, why_no_gpu
from repsnet.errors import RepsNetError
from repsnet.models.activation_checkpointing import checkpoint_blocks
from repsnet.models.batch import Batch, Sample
from repsnet.models.interface import Conditioning
from repsnet.settings.load import flatten, from_flat
from repsnet.settings.schema import DecodingConfig, Settings
from repsnet.training.memory_estimate import GIB, MemoryEstimator
from repsnet.training.optim import make_optimiser
from repsnet.training.rehearsal import Rehearsal
from repsnet.training.stand_in import write_stand_in

PRESETS = ("repsnet-report", "cvt2distilgpt2", "report-base", "vlm-base")
TINY_SETTINGS = ("train.batch_size=4", "images.size=56", "text.max_answer_tokens=8")
TINY_REPSNET = ("model.width=16", "model.vision.grid=2", "model.decoder.image_grid=2")
LEAST_COSINE = 0.9  # between the gradients: below it, more than rounding is at work
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Bench:
    device: torch.device
    dtype: torch.dtype
    tiny: bool
    texts: int  # written at once
    tokens: int  # of each
    seconds: float  # that a timing takes at least

    def wait(self) -> None:
        torch.get_device_module(self.device).synchronize()

    def timed(self, work: Callable[[], object]) -> float:
        """Seconds a call, of at least two. The caller warms it up."""
        self.wait()
        start, calls = time.perf_counter(), 0
        while calls < 2 or time.perf_counter() - start < self.seconds:
            work()
            calls += 1
        self.wait()
        return (time.perf_counter() - start) / calls

    def peak_flops(self) -> float:
        """What a large matrix product reaches. A data sheet's figure is a little higher."""
        side = 64 if self.tiny else 8192
        matrix = torch.randn(side, side, device=self.device, dtype=self.dtype)

        def product() -> None:
            torch.mm(matrix, matrix)
            self.wait()

        product()
        return 2 * side**3 / self.timed(product)

    def clear(self) -> None:
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def writing_rate(self, write: Callable[[DecodingConfig], list[int]], how: DecodingConfig):
        """Studies a second. `write` returns the texts' lengths."""
        exact = how.model_copy(update={"min_tokens": self.tokens, "max_tokens": self.tokens})
        if (lengths := write(exact)) != [self.tokens] * self.texts:
            raise SystemExit(f"error: {self.tokens} tokens were asked for, and {lengths} written.")
        return self.texts / self.timed(partial(write, exact))


@contextmanager
def stand_in(preset: str, bench: Bench, changes=None) -> Iterator[tuple[Settings, Dataset]]:
    overrides = [f"train.gpu={bench.device.type == 'cuda'}"]
    if bench.tiny:
        overrides += [*TINY_SETTINGS, *TINY_REPSNET * (preset != "vlm-base")]
    with tempfile.TemporaryDirectory() as folder:
        settings = offline(preset, Path(folder), overrides, TINY if bench.tiny else changes)
        yield write_stand_in(settings, Path(folder))


@torch.no_grad()
def rehearsal_on(device: torch.device, settings: Settings, data: Dataset) -> Rehearsal:
    rehearsal = Rehearsal(settings, data)
    torch.manual_seed(0)
    for name, weight in rehearsal.model.to(device).named_parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5 if weight.ndim == 4 else 0.02)
        else:
            weight.fill_(0 if name.endswith("bias") else 1)
    if settings.train.gradient_checkpointing:
        checkpoint_blocks(rehearsal.model)
    return rehearsal


def noise_batch(rehearsal: Rehearsal, samples: list[Sample]) -> Batch:
    batch = rehearsal.batch(samples)
    images, random = batch.images.images, np.random.default_rng(0)
    noise = random.integers(256, size=images.shape, dtype=np.uint8)
    images[...] = noise if images.dtype == np.uint8 else noise / 128 - 1
    return batch


def agreement(preset: str, bench: Bench) -> tuple[float, float]:
    """From one study's pixels, against fp32 on the CPU: the loss's error, the gradients' cosine."""
    same = {"train.cache_features": False, "model.prior.source": "own", "model.prior.dropout": 0}
    with stand_in(preset, bench, SHALLOW) as (settings, data):
        flat = flatten(settings.model_dump()) | same
        ours = rehearsal_on(bench.device, from_flat(flat), data)
        exact = Rehearsal(from_flat(flat | {"model.vlm.weights": "fp32"}), data)
    exact.model.load_state_dict(ours.model.state_dict())
    losses, gradients = [], []
    for rehearsal, dtype in ((ours, bench.dtype), (exact, torch.float32)):
        batch = noise_batch(rehearsal, rehearsal.heaviest(settings.train)[:1])
        losses.append(float(rehearsal.backward([batch], dtype).sum()))
        gradients.append([w.grad.cpu() for w in rehearsal.model.parameters() if w.grad is not None])

    def product(left: list[torch.Tensor], right: list[torch.Tensor]) -> float:
        return sum(float((a * b).sum()) for a, b in zip(left, right, strict=True))

    lengths = math.sqrt(math.prod(product(one, one) for one in gradients))
    return abs(losses[0] / losses[1] - 1), product(*gradients) / lengths


def convolution_backward_flops(output, image, weight, *arguments, out_shape) -> int:
    """PyTorch's own formula overlooks groups, of which ResNeXt has 32."""
    wanted = arguments[-1][:2]
    return 2 * math.prod(output) * math.prod(weight[1:]) * sum(wanted)


@dataclass
class Speed:
    training: float  # studies a second
    writing: float


def repsnet_speed(rehearsal: Rehearsal, bench: Bench) -> tuple[Speed, float, int]:
    """With the FLOP of a study's training, and the most bytes that training's tensors held."""
    model, train = rehearsal.model, rehearsal.model.settings.train
    batches = [noise_batch(rehearsal, rehearsal.heaviest(train))] * train.accumulation
    optimiser, trained = make_optimiser(model), [w for w in model.parameters() if w.requires_grad]

    def step() -> None:
        optimiser.zero_grad()
        rehearsal.backward(batches, bench.dtype)
        if train.clip:
            torch.nn.utils.clip_grad_norm_(trained, train.clip, foreach=True)
        optimiser.step()

    model.train()
    formulas = {torch.ops.aten.convolution_backward: convolution_backward_flops}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        step()
    bench.clear()
    step()
    training = train.batch_size / bench.timed(step)
    held = torch.cuda.max_memory_allocated() if bench.device.type == "cuda" else 0

    samples, prior = list(islice(rehearsal.samples, bench.texts)), model.settings.model.prior
    given = [
        Conditioning(one.findings, None, [one.examples[-1].answer] * prior.neighbours)
        for one in samples
    ]
    generator = cache(model.eval().generator)  # a server makes its own once

    @torch.no_grad()
    def write(decoding: DecodingConfig) -> list[int]:
        texts = generator(decoding)(rehearsal.encode(samples), given, {})
        return [len(text.tokens) for text in texts]

    writing = bench.writing_rate(write, model.settings.decoding)
    return Speed(training, writing), counter.get_total_flops() / train.batch_size, held


def plain_speed(settings: Settings, regions: int, channels: int, bench: Bench) -> Speed:
    """Where it runs out of memory it takes smaller micro-batches, as its user would."""
    with bench.device:
        plain = PlainLoop(settings, regions, channels)
    studies, passes = settings.train.batch_size, settings.train.accumulation
    images = plain.images(studies)
    while True:
        try:
            plain.step(images, passes, bench.dtype)
            training = studies / bench.timed(partial(plain.step, images, passes, bench.dtype))
            break
        except torch.OutOfMemoryError:
            if passes >= studies:
                raise
            passes *= 2
        bench.clear()
    plain.optimiser.zero_grad()
    plain.decoder.to(bench.dtype)
    write = partial(plain.write, images[: bench.texts], dtype=bench.dtype)
    return Speed(training, bench.writing_rate(write, settings.decoding))


def measure(preset: str, bench: Bench, peak_flops: float) -> tuple[dict[str, str], bool]:
    """The preset's column, and whether the device agrees with the CPU."""
    error, cosine = agreement(preset, bench)
    bench.clear()
    with stand_in(preset, bench) as (settings, data):
        estimate = MemoryEstimator(settings, data).estimate
        rehearsal = rehearsal_on(bench.device, settings, data)
        ours, flops, held = repsnet_speed(rehearsal, bench)
        tokens = rehearsal.model.vision.regions, rehearsal.model.vision.channels
        del rehearsal
        bench.clear()
        plain = plain_speed(settings, *tokens, bench)
    bench.clear()
    column = {"the loss, off the CPU's by": f"{error:.2%}"}
    column["the gradients' cosine to the CPU's"] = f"{cosine:.4f}"
    for task, rate in vars(ours).items():
        column[f"{task}, studies a second"] = f"{rate:.1f}"
        column[f"{task}, transformers"] = f"{getattr(plain, task):.1f}"
        column[f"{task}, times as fast"] = f"{rate / getattr(plain, task):.2f}"
    column["training, share of the peak FLOPS"] = f"{ours.training * flops / peak_flops:.0%}"
    column["GiB of tensors, measured"] = f"{held / GIB:.1f}" if held else "no GPU"
    column["GiB of tensors, estimated"] = f"{estimate.tensors / GIB:.1f}"
    return column, cosine >= LEAST_COSINE


def main(arguments: list[str] | None = None) -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("--preset", action="append", choices=PRESETS, help="only this one")
    command.add_argument("--tiny", action="store_true", help="check this script, on a CPU too")
    given, start = command.parse_args(arguments), time.monotonic()
    transformers.logging.set_verbosity_error()
    warnings.filterwarnings("ignore", "Passing `no_repeat_ngram_size` with `inputs_embeds`")
    try:
        device = assigned_device()
    except RepsNetError as error:
        raise SystemExit(f"error: {error}") from error
    if device == CPU and not given.tiny:
        raise SystemExit(f"error: {why_no_gpu()}, or pass --tiny to check this script on a CPU.")
    dtype = torch.bfloat16 if device == CPU else half_dtype(device)
    sizes = (2, 3, 0.0) if given.tiny else (16, 64, 3.0)
    bench = Bench(device, dtype, given.tiny, *sizes)
    name, peak = "CPU" if device == CPU else torch.cuda.get_device_name(device), bench.peak_flops()
    print(f"{name}, PyTorch {torch.__version__}, {dtype}: {peak / 1e12:.0f} TFLOPS at its peak")
    columns, differing = {}, []
    for preset in given.preset or PRESETS:
        print(f"{preset} starts after {time.monotonic() - start:.0f} s", flush=True)
        columns[preset], agrees = measure(preset, bench, peak)
        differing += [preset] * (not agrees)
    rows = next(iter(columns.values()))
    table(["", *columns], ([row, *(one[row] for one in columns.values())] for row in rows))
    print(
        f"{time.monotonic() - start:.0f} s in all"
        + ", at a size that measures nothing" * bench.tiny
    )
    if differing:
        raise SystemExit(f"error: the gradients of {', '.join(differing)} differ from the CPU's.")


if __name__ == "__main__":
    main()
