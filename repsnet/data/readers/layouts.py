"""The layouts that ingest knows. A source that is none of them is read as tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from repsnet.data.options import IngestOptions
from repsnet.data.readers.captions import is_imageclef, is_roco, read_captions
from repsnet.data.readers.dicom import is_dicom_folder, read_dicom
from repsnet.data.readers.iu_xray import is_iu_xray, read_iu_xray
from repsnet.data.readers.mimic_cxr import is_mimic_cxr, read_mimic_cxr
from repsnet.data.readers.slake import is_slake, read_slake
from repsnet.data.readers.source import Source
from repsnet.data.readers.vqa_med import is_vqa_med, read_vqa_med
from repsnet.data.readers.vqa_rad import is_vqa_rad, read_vqa_rad
from repsnet.data.rows import IngestLog, SourceRow


@dataclass(frozen=True)
class Layout:
    detect: Callable[[Source], bool]
    read: Callable[[Source, IngestOptions, IngestLog], Iterator[SourceRow]]


# In the order of detection.
LAYOUTS: dict[str, Layout] = {
    "iu-xray": Layout(is_iu_xray, read_iu_xray),
    "vqa-rad": Layout(is_vqa_rad, read_vqa_rad),
    "slake": Layout(is_slake, read_slake),
    "vqa-med": Layout(is_vqa_med, read_vqa_med),
    "roco": Layout(is_roco, read_captions),
    "imageclef": Layout(is_imageclef, read_captions),
    "mimic-cxr": Layout(is_mimic_cxr, read_mimic_cxr),
    "dicom": Layout(is_dicom_folder, read_dicom),
}
