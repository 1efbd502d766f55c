import io
import os
import shutil
import subprocess

import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from repsnet.imaging.opening import open_study


@pytest.fixture(scope="session")
def dicom():
    """Makes a file of stored values, (frames,) rows, columns (, 3), and any further tags."""

    def make(values, syntax=uid.ExplicitVRLittleEndian, **tags):
        colour = values.shape[-1] == 3
        *frames, rows, columns = values.shape[:-1] if colour else values.shape
        bits = tags.get("BitsStored", 8 * values.itemsize)
        usual = {
            "SOPClassUID": uid.SecondaryCaptureImageStorage,
            "SOPInstanceUID": "1.2.3",
            "Rows": rows,
            "Columns": columns,
            "SamplesPerPixel": 3 if colour else 1,
            "PhotometricInterpretation": "RGB" if colour else "MONOCHROME2",
            "BitsAllocated": 8 * values.itemsize,
            "BitsStored": bits,
            "HighBit": bits - 1,
            "PixelRepresentation": int(values.dtype.kind == "i"),
            "FloatPixelData" if values.dtype.kind == "f" else "PixelData": values.tobytes(),
            **({"PlanarConfiguration": 0} if colour else {}),
            **({"NumberOfFrames": frames[0]} if frames else {}),
        }
        dataset, buffer = Dataset(), io.BytesIO()
        dataset.update(usual | tags)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(buffer, enforce_file_format=True)
        return buffer.getvalue()

    return make


@pytest.fixture(scope="session")
def evenly():
    """The images that a model with `images.pooling=even` gets of a study, at full size."""

    def read(given):
        study = open_study(given)
        return [
            (study.stills[at] if number is None else next(study.series[number].read([at]))).image
            for number, at in study.even
        ]

    return read


def installed(name):
    program = shutil.which(name)
    if program is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{name} is missing: install Debian's dcmtk, libgdcm-tools and ffmpeg")
    return program


@pytest.fixture(scope="session")
def ffmpeg():
    """Runs the program, and returns what it wrote to its standard output."""
    start = [installed("ffmpeg"), "-v", "error", "-nostdin", "-y"]

    def run(*arguments):
        return subprocess.run([*start, *arguments], check=True, stdout=subprocess.PIPE).stdout

    return run


@pytest.fixture
def convert(tmp_path):
    """Runs a program of DCMTK or GDCM on a file's content, and returns what it wrote."""

    def run(command, data):
        name, *options = command.split()
        program = installed(name)
        (tmp_path / "in.dcm").write_bytes(data)
        subprocess.run([program, *options, "in.dcm", "out.dcm"], cwd=tmp_path, check=True)
        return (tmp_path / "out.dcm").read_bytes()

    return run
