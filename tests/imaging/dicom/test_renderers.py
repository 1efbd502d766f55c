"""Against DCMTK and GDCM, which parse, compress and draw with code of their own."""

import io

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_frames, decode_image

pytestmark = pytest.mark.slow

ROWS, COLUMNS = np.mgrid[:48, :64]
GREY = (2048 + 2000 * np.sin(ROWS / 9) * np.cos(COLUMNS / 7)).astype("<u2")
COLOUR = np.dstack([ROWS * 5, COLUMNS * 4, 255 - ROWS * 3]).astype(np.uint8)
PICTURES = {
    "unsigned": (GREY, {"BitsStored": 12, "WindowCenter": 2048, "WindowWidth": 4096}),
    "signed": (GREY.astype("<i2") - 2048, {"WindowCenter": 0, "WindowWidth": 4096}),
    "colour": (COLOUR, {}),
    "frames": (np.stack([GREY, 4095 - GREY]), {"BitsStored": 12}),
}
LOSSLESS = [
    *("dcmcjpeg +e1", "dcmcjpls", "dcmcrle", "gdcmconv --j2k"),
    *("dcmconv +ti", "dcmconv +tb", "dcmconv +td", "dcmconv -F +ti", "dcmconv -F +te"),
]


@pytest.mark.parametrize("command", LOSSLESS)
def test_a_lossless_copy_looks_like_its_original(dicom, convert, command):
    for kind, (values, tags) in PICTURES.items():
        plain = dicom(values, **tags)
        copy = convert(command, plain)
        assert decode_frames(copy, kind) == decode_frames(plain, kind), kind
        with pytest.raises(RepsNetError, match="cut short"):
            decode_frames(copy[: len(copy) * 9 // 10], kind)


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("dcmcjpeg +eb", "colour"),
        ("dcmcjpeg +eb +cr", "colour"),
        ("dcmcjpeg +ee +bt", "unsigned"),
        ("dcmcjpls +en", "unsigned"),
    ],
)
def test_a_lossy_copy_is_close_to_its_original(dicom, convert, command, kind):
    values, tags = PICTURES[kind]
    plain = dicom(values, **tags)
    ours, theirs = (
        np.asarray(decode_image(data, kind), int) for data in (plain, convert(command, plain))
    )
    assert np.abs(ours - theirs).mean() < 2


def drawn_by_dcmtk(convert, data):
    """The three frames that stand for a file, or all of them."""
    header = dcmread(io.BytesIO(data))
    if "2000" in header.file_meta.TransferSyntaxUID.name:  # DCMTK has no JPEG 2000
        data = convert("gdcmconv --raw", data)
    window = (
        "+Wi 1"
        if "WindowCenter" in header
        else "+Wm"
        if "ModalityLUTSequence" not in header
        else ""
    )
    program = "dcml2pnm" if "JPEG-LS" in header.file_meta.TransferSyntaxUID.name else "dcmj2pnm"
    count = int(header.get("NumberOfFrames", 1))
    for frame in sorted({int((at + 0.5) * count / min(count, 3)) for at in range(min(count, 3))}):
        yield Image.open(io.BytesIO(convert(f"{program} -q -O +F {frame + 1} {window}", data)))


def test_every_real_file_looks_as_dcmtk_draws_it(real_data, convert):
    files = sorted(set((real_data / "dicom").glob("*.dcm")) - {real_data / "dicom" / "rtplan.dcm"})
    assert len(files) == 14
    for file in files:
        data = file.read_bytes()
        frames = zip(decode_frames(data, file.name, 3), drawn_by_dcmtk(convert, data), strict=True)
        for ours, theirs in frames:
            difference = np.abs(np.asarray(ours, int) - np.asarray(theirs.convert(ours.mode)))
            assert difference.max() <= 1, file.name


def test_a_radiotherapy_plan_is_refused_as_having_no_image(real_data):
    with pytest.raises(RepsNetError, match=r"rtplan\.dcm: .*RT Plan.* has no image"):
        decode_image((real_data / "dicom" / "rtplan.dcm").read_bytes(), "rtplan.dcm")
