"""What a frame measures: whether its values are Hounsfield units, and how wide its pixels are."""

from pydicom import Dataset

from repsnet.imaging.dicom.parsing import frame_tags, number, numbers, text

MEASURE_TAGS = (
    *("RescaleSlope", "RescaleIntercept", "RescaleType", "PhotometricInterpretation"),
    *("PixelSpacing", "ImagerPixelSpacing"),
)


def is_localiser(dataset: Dataset) -> bool:
    return "LOCALIZER" in text(dataset, "ImageType").upper()


def is_hounsfield(dataset: Dataset, index: int) -> bool:
    """Not so for a CT's localiser, a capture of the screen, or a map of another quantity."""
    if text(dataset, "Modality") != "CT" or is_localiser(dataset):
        return False
    scale = frame_tags(dataset, index, "PixelValueTransformationSequence")
    unit = text(scale, "RescaleType").upper()
    # A capture's identity rescale is "unspecified" too, but so are some scanners' slices.
    acquired = text(dataset, "SOPClassUID").startswith("1.2.840.10008.5.1.4.1.1.2")
    unnamed = unit == "" or (
        unit == "US" and (acquired or number(scale, "RescaleIntercept", 0) < 0)
    )
    return (
        (unnamed or unit.startswith(("HU", "HOUN")))
        and bool(numbers(scale, "RescaleSlope") and numbers(scale, "RescaleIntercept"))
        and number(dataset, "BitsAllocated", 0) > 8
        and text(dataset, "PhotometricInterpretation").upper().startswith("MONOCHROME")
    )


def pixel_spacing(dataset: Dataset, index: int) -> tuple[float, float] | None:
    """Millimetres between rows and between columns: in the patient, or else on the detector."""
    own = numbers(frame_tags(dataset, index, "PixelMeasuresSequence"), "PixelSpacing")
    found = own or numbers(dataset, "ImagerPixelSpacing")
    return (found[0], found[1]) if len(found) == 2 and min(found) > 0 else None
