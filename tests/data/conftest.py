import csv
from itertools import count

import pytest
from PIL import Image

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest


@pytest.fixture
def source(tmp_path):
    """A folder with 0.png to 59.png, each one flat grey of that value."""
    folder = tmp_path / "source"
    folder.mkdir()
    for shade in range(60):
        Image.new("L", (4, 4), shade).save(folder / f"{shade}.png")
    return folder


@pytest.fixture
def table(source):
    """Writes a CSV file beside the images from a header line and rows."""

    def write(header, *rows, name="table.csv"):
        with (source / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header.split(","), *rows])
        return source / name

    return write


@pytest.fixture
def ingested(tmp_path):
    """Ingests a source into a new folder and opens the result."""
    numbers = count()

    def run(path, **options):
        target = tmp_path / f"dataset-{next(numbers)}"
        ingest(path, target, IngestOptions(**options))
        return Dataset(target)

    return run


@pytest.fixture
def examples():
    return lambda dataset: [example for case in dataset.cases() for example in case.examples]


@pytest.fixture
def shades():
    """Each study's images, by their grey value."""
    return lambda dataset: [
        [dataset.image(image.sha256).getpixel((0, 0)) for image in case.study.all_images]
        for case in dataset.cases()
    ]
