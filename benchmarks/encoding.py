"""Images a second through a frozen encoder, beside transformers, ONNX Runtime and OpenVINO."""

import argparse
import json
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from runs import table
from timing import medians, peak_memory
from torch import Tensor

from repsnet.imaging.resize import channels_first, resize
from repsnet.models.families import family_of
from repsnet.models.precision import encoding_images, image_dtype
from repsnet.settings.load import load_settings

Encode = Callable[[Tensor], Tensor]


class Stock(torch.nn.Module):
    """transformers' own model, from 8-bit pixels to its last hidden state."""

    def __init__(self, vision: torch.nn.Module) -> None:
        super().__init__()
        self.vision = vision

    def forward(self, pixels: Tensor) -> Tensor:
        normalised = (pixels / 255 - self.vision.mean) / self.vision.std
        return self.vision.backbone(pixel_values=normalised).last_hidden_state


def runtimes(stock: Stock, pixels: Tensor, folder: str) -> dict[str, Encode]:
    import onnxruntime
    import openvino

    path, threads = f"{folder}/encoder.onnx", torch.get_num_threads()
    torch.onnx.export(stock, (pixels,), path, input_names=["pixels"], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it slows the next
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    peers = {"ONNX Runtime": lambda x: torch.tensor(session.run(None, {"pixels": x.numpy()})[0])}
    core = openvino.Core()
    for kind in ("f32", "bf16"):
        if kind == "f32" or "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            hints = {"INFERENCE_PRECISION_HINT": kind, "INFERENCE_NUM_THREADS": threads}
            compiled = core.compile_model(path, "CPU", hints)
            peers[f"OpenVINO, {kind}"] = lambda x, run=compiled: torch.tensor(run(x.numpy())[0])
    return peers


def error(tokens: Tensor, exact: Tensor) -> float:
    """The root mean square, as a share of how much the images differ from one another."""
    return float((tokens - exact).square().mean().sqrt() / exact.var(dim=0).mean().sqrt())


@torch.no_grad()
def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("images", type=Path, help="a folder of JPEG files")
    options.add_argument("--repeats", type=int, default=7)
    options.add_argument("--json", action="store_true")
    arguments = options.parse_args()
    files = sorted(arguments.images.glob("*.jpg"))[:8]
    pixels = torch.tensor(np.stack([channels_first(resize(Image.open(f), 224)) for f in files]))
    settings = load_settings("vqa-small", ["model.vision.grid=16"])  # so nothing is pooled
    vision, cpu = family_of(settings).image_encoder(settings).eval(), torch.device("cpu")

    def ours(dtype: torch.dtype) -> Encode:
        return encoding_images(dtype, cpu)(vision)

    stock = Stock(vision).eval()
    work = {
        "repsnet": ours(image_dtype(settings, cpu)),
        "repsnet, fp32": ours(torch.float32),
        "transformers, fp32": stock,
    }
    with tempfile.TemporaryDirectory() as folder:
        if all(map(find_spec, ("onnxruntime", "onnxscript", "openvino"))):
            work |= runtimes(stock, pixels, folder)
        calls = {name: lambda run=run: run(pixels) for name, run in work.items()}
        peaks = {name: peak_memory(call) for name, call in calls.items()}
        seconds, exact = medians(calls, arguments.repeats), stock(pixels)
        rows = {
            name: {
                "images a second": len(pixels) / seconds[name],
                "times transformers": seconds["transformers, fp32"] / seconds[name],
                "error, %": 100 * error(call(), exact),
                "peak MiB, first pass": peaks[name] / 2**20,
            }
            for name, call in calls.items()
        }
    if arguments.json:
        print(json.dumps(rows, indent=1))
    else:
        cells = ([name, *(f"{one:.1f}" for one in row.values())] for name, row in rows.items())
        table(["", *rows["repsnet"]], cells)


if __name__ == "__main__":
    main()
