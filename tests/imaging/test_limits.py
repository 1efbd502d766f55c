"""What would exhaust a machine is refused from its header. benchmarks/refusals.py times it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pydicom import uid

from repsnet.errors import RepsNetError
from repsnet.imaging import limits
from repsnet.imaging.decode import decode_frames
from repsnet.imaging.opening import open_study

SMALL = np.zeros((4, 4), np.uint8)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"NumberOfFrames": 1_000_000}, "over 10,000 frames"),
        ({"Rows": 60_000, "Columns": 60_000}, "over 64,000,000 pixels"),
    ],
)
def test_a_dicom_files_claims_are_checked_first(dicom, tags, message):
    with pytest.raises(RepsNetError, match=message):
        decode_frames(dicom(SMALL, **tags), "scan")


def test_a_deflated_file_is_measured_before_it_is_inflated(dicom, monkeypatch):
    data = dicom(np.zeros((1500, 1000), np.uint8), uid.DeflatedExplicitVRLittleEndian)
    assert decode_frames(data, "scan")
    monkeypatch.setattr(limits, "MAX_INFLATED_BYTES", 2**20)
    with pytest.raises(RepsNetError, match="inflates to over 1 MiB"):
        decode_frames(data, "scan")


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    with (tmp_path / "huge.tif").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(RepsNetError, match="larger than 1,024 MiB"):
        open_study([tmp_path / "huge.tif"])


@pytest.mark.slow
def test_a_large_mammogram_is_within_the_limits(dicom):
    values = np.zeros((5928, 4728), np.uint16)
    values[0, 0] = 4095
    (picture,) = decode_frames(dicom(values, BitsStored=12), "scan")
    assert (picture.size, picture.getextrema()) == ((4728, 5928), (0, 255))


@pytest.mark.slow
def test_hostile_files_are_refused_under_a_memory_cap():
    script = Path(__file__).parents[2] / "benchmarks" / "refusals.py"
    result = subprocess.run([sys.executable, script, "--together"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "60,000 x 60,000 PNG" in result.stdout
    assert "| truncated MP4 of ten minutes |" in result.stdout
