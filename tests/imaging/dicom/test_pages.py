import numpy as np
import pytest
from PIL import Image, ImageDraw
from pydicom import uid

from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_frames

ROWS, COLUMNS = np.mgrid[:256, :256]
BODY = np.where(np.hypot(ROWS - 170, COLUMNS - 128) < 60, 60 + COLUMNS // 2, 0).astype(np.uint8)
SAVED = {"Modality": "CT", "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}
ACQUIRED = {"SOPClassUID": uid.CTImageStorage, "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"]}


def lettered(values, lines):
    picture = Image.fromarray(values).copy()
    for line in range(lines):
        ImageDraw.Draw(picture).text((8, 8 + 18 * line), f"Series {line} Helical DLP 412.7", 255)
    return np.asarray(picture)


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        (SAVED | {"SeriesDescription": "Dose Report"}, "a dose or protocol page"),
        ({"SeriesDescription": "Patientenprotokoll"}, "a dose or protocol page"),
        (ACQUIRED | {"ImageType": ["DERIVED", "SECONDARY", "OTHER", "CT_SOM5 PROT"]}, "a dose"),
        (ACQUIRED | {"ImageType": ["DERIVED", "SECONDARY", "DOSE_INFO"]}, "a dose"),
        ({"ConversionType": "SD"}, "a document"),
        ({"Modality": "DOC"}, "a document"),
        ({"SeriesDescription": "Scanned_Documents"}, "a document"),
        ({"Modality": "SEG"}, "a segmentation"),
    ],
)
def test_a_page_is_known_by_its_tags(dicom, tags, kind):
    with pytest.raises(RepsNetError, match=f"is {kind}.*not an image of the patient"):
        decode_frames(dicom(BODY, **tags), "scan")


@pytest.mark.parametrize("paper", [False, True], ids=["screen", "paper"])
def test_a_page_without_telling_tags_is_known_by_its_pixels(dicom, paper, evenly):
    values = lettered(0 * BODY, 9)
    grain = np.random.default_rng(0).integers(0, 12, values.shape, np.uint8)
    page = (
        dicom(255 - np.maximum(values, grain), Modality="OT") if paper else dicom(values, **SAVED)
    )
    with pytest.raises(RepsNetError, match="is a page of text"):
        decode_frames(page, "scan")
    (picture,) = evenly([(page, "page"), (dicom(BODY), "slice")])
    assert np.array_equal(picture, BODY)


@pytest.mark.parametrize(
    "tags",
    [
        SAVED | {"BurnedInAnnotation": "YES", "SeriesDescription": "3D Saved State"},
        {"SeriesDescription": "Low Dose Chest", "ConversionType": "DF"},
        ACQUIRED | {"SeriesDescription": "Patient protocol, arterial"},
        {"Modality": "US", "BurnedInAnnotation": "YES"},
    ],
)
def test_anatomy_stays_whatever_is_written_on_it(dicom, tags):
    values = lettered(BODY, 4)
    assert np.array_equal(decode_frames(dicom(values, **tags), "scan")[0], values)
