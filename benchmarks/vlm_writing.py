"""Seconds for vlm-small to write a report from a study's pixels, beside transformers in fp32.

Both read the same prompt and write 60 tokens greedily. The model is untrained, which changes
nothing of its speed. The peer has no adapters, as if they had been merged in.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial

import torch
from PIL import Image
from runs import table
from timing import medians, peak_memory

from repsnet.data.phantoms import draw_phantoms
from repsnet.models.interface import Conditioning
from repsnet.models.task import Task
from repsnet.models.vlm.base import fetch_base
from repsnet.models.vlm.model import Vlm
from repsnet.settings.load import load_settings
from repsnet.settings.schema import DecodingConfig

TOKENS = 60
QUESTION = "Describe the findings."

Writer = Callable[[], list[int]]


def ours(model: Vlm, images: list[Image.Image]) -> Writer:
    generate = model.generator(DecodingConfig(min_tokens=TOKENS, max_tokens=TOKENS))

    @torch.no_grad()
    def write() -> list[int]:
        encoded = model.encode(model.image_features.of_images(images), [None], [[QUESTION]])
        return generate(encoded, [Conditioning({}, None, [])], {})[0].tokens

    return write


def with_transformers(model: Vlm, images: list[Image.Image]) -> Writer:
    stock = fetch_base(model.settings.model.vlm, None).model

    def write() -> list[int]:
        inputs = model.chat.process(images, QUESTION)
        written = stock.generate(
            **inputs, do_sample=False, min_new_tokens=TOKENS, max_new_tokens=TOKENS
        )
        return written[0, inputs["input_ids"].shape[1] :].tolist()

    return write


def checked(write: Writer) -> None:
    if (length := len(write())) != TOKENS:
        raise SystemExit(f"error: {TOKENS} tokens were asked for, and {length} were written.")


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("--json", action="store_true", help="only the seconds")
    command.add_argument("--images", type=int, default=2, help="in the study")
    command.add_argument("--repeats", type=int, default=3)
    arguments = command.parse_args()
    settings = load_settings("vlm-small")
    task = Task(answers=[], answer_counts={}, fields=[], kinds={}, uses_context=False)
    model = Vlm.create(settings, task, []).requires_grad_(False)
    phantoms = draw_phantoms(arguments.images, 0, settings.images.size)
    images = [one.images[0].convert("RGB") for one in phantoms]
    writers = {"repsnet": ours(model, images), "transformers": with_transformers(model, images)}
    first = {}
    for name, write in writers.items():
        start = time.perf_counter()
        first[name] = peak_memory(write, every=0.2), time.perf_counter() - start
    work = {name: partial(checked, write) for name, write in writers.items()}
    seconds = medians(work, arguments.repeats)
    if arguments.json:
        print(json.dumps(seconds))
        return
    print(f"images: {len(images)}; new tokens: {TOKENS}; threads: {torch.get_num_threads()}.\n")
    rows = [
        [name, f"{seconds[name]:.2f}", f"{took:.2f}", f"{peak / 2**20:.0f}"]
        for name, (peak, took) in first.items()
    ]
    rows.append(["times as fast", f"{seconds['transformers'] / seconds['repsnet']:.1f}", "", ""])
    table(["", "seconds", "the first report", "its peak MiB beyond the fp32 weights"], rows)


if __name__ == "__main__":
    main()
