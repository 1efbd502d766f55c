"""Studies so plain that a `debug` model learns them in a second: each finding is a bright band."""

import csv

import numpy as np
import pytest
from PIL import Image

import repsnet

REPORTS = (
    "The lungs are clear. No pleural effusion or pneumothorax is seen.",
    "There is a pleural effusion. No pneumothorax is seen.",
    "There is a pneumothorax. No pleural effusion is seen.",
)
PLANNED = [
    *("images.size=32", "model.findings.derive=true", "model.writer=composer"),
    *("train.epochs=1", "train.select=bleu_4", "decoding.max_tokens=4"),
]


def write_bands(folder, splits, *, patient="P{}", hidden=()):
    """A table of the studies that `splits` numbers. The `hidden` findings are not drawn."""
    folder.mkdir(parents=True)
    with (folder / "table.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["study_id", "patient_id", "split", "image", "findings"])
        for split, numbers in splits.items():
            for number in numbers:
                finding, name = (0, 1, 0, 1, 0, 2)[number % 6], f"{number}.png"
                pixels = np.random.default_rng(number).integers(0, 40, (32, 32), np.uint8)
                if finding and finding not in hidden:
                    pixels[:16, :] += 200 if finding == 1 else 0
                    pixels[:, :8] = 255 if finding == 2 else pixels[:, :8]
                Image.fromarray(pixels).save(folder / name)
                writer.writerow(
                    [f"S{number}", patient.format(number), split, name, REPORTS[finding]]
                )
    return folder / "table.csv"


SPLITS = {"train": range(90), "validation": range(90, 135), "test": range(135, 144)}


@pytest.fixture(scope="package")
def bands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bands")
    return repsnet.ingest(write_bands(folder / "source", SPLITS), folder / "dataset").uri


def trained(dataset, folder, *overrides):
    return repsnet.train("debug", dataset, folder, [*PLANNED, *overrides], local=True)


@pytest.fixture(scope="package")
def good(bands, tmp_path_factory):
    return trained(bands, tmp_path_factory.mktemp("good"))


@pytest.fixture(scope="package")
def half_blind(tmp_path_factory):
    """It beats its controls, but its training images never showed a pneumothorax."""
    folder = tmp_path_factory.mktemp("half")
    table = write_bands(folder / "source", SPLITS, hidden=[2])
    return trained(repsnet.ingest(table, folder / "dataset").uri, folder / "run")
