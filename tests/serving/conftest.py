import io
import json

import pytest
from pydicom import Dataset as Dicom
from pydicom import uid
from pydicom.dataset import FileMetaDataset

import repsnet


@pytest.fixture(scope="session")
def predictor(debug_run):
    return repsnet.load(debug_run)


@pytest.fixture(scope="session")
def pictures(phantom_dataset):
    """Each of another study."""
    from repsnet.data.dataset import Dataset

    data = Dataset(phantom_dataset)
    return [data.image(case.study.images[0].sha256) for case in data.cases("train")][:8]


@pytest.fixture(scope="session")
def uploads():
    """Makes httpx's `files` of pictures."""

    def png(picture):
        picture.save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    return lambda pictures: [("image", ("scan.png", png(picture))) for picture in pictures]


@pytest.fixture(scope="session")
def dicom():
    """Makes a DICOM file of grey pixels (frames, rows, columns)."""

    def make(pixels, **tags):
        dataset, file = Dicom(), io.BytesIO()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
        dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
        dataset.update(tags)
        dataset.save_as(file, enforce_file_format=True)
        return file.getvalue()

    return make


@pytest.fixture(scope="session")
def events():
    """Reads a response's server-sent events as (name, data)."""

    def read(response):
        blocks = [block.split("\n") for block in response.text.split("\n\n") if block]
        return [(name.removeprefix("event: "), json.loads(data[5:])) for name, data in blocks]

    return read
