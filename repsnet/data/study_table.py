"""A study as a row of `studies.parquet`."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import pyarrow as pa

from repsnet.data.schema import SPLITS, Case, EarlierStudy, Study, StudyImage, StudySeries
from repsnet.imaging.study import Place, SlicePosition

_TEXT = pa.string()
_IMAGE = pa.struct(
    [
        ("sha256", _TEXT),
        ("view", _TEXT),
        ("modalities", pa.list_(_TEXT)),
        ("spacing", pa.list_(pa.float64())),
        ("hounsfield", pa.bool_()),
        ("shown", _TEXT),
        ("original", _TEXT),
        ("blank", pa.bool_()),
        ("body_part", _TEXT),
        ("side", _TEXT),
    ]
)
_SERIES = pa.struct(
    [
        ("axis", _TEXT),
        ("slices", pa.list_(_IMAGE)),
        ("positions", pa.list_(pa.struct([("index", pa.int32()), ("offset", pa.float64())]))),
        ("length", pa.int32()),
    ]
)
_STUDY = [
    ("study_id", _TEXT),
    ("images", pa.list_(_IMAGE)),
    ("patient_id", _TEXT),
    ("context", _TEXT),
    ("metadata", pa.map_(_TEXT, _TEXT)),
    ("series", pa.list_(_SERIES)),
    ("even", pa.list_(pa.struct([("series", pa.int32()), ("at", pa.int32())]))),
    ("time", pa.timestamp("ms")),
]
# The earlier study is repeated in full, so that reading forwards needs no other row.
STUDY_SCHEMA = pa.schema(
    [*_STUDY, ("splits", pa.list_(_TEXT)), ("earlier", pa.struct([*_STUDY, ("report", _TEXT)]))]
)
_image_row = attrgetter(*(field.name for field in _IMAGE))


def study_row(case: Case) -> dict[str, object]:
    splits, earlier = {example.split for example in case.examples}, case.study.earlier
    return _fields(case.study) | {
        "splits": [split for split in SPLITS if split in splits],
        "earlier": earlier and _fields(earlier.study) | {"report": earlier.report},
    }


def study_of(row: Mapping[str, Any]) -> Study:
    earlier, even = row.get("earlier"), row["even"]
    return Study(
        row["study_id"],
        tuple(map(_image, row["images"])),
        row["patient_id"],
        row["context"],
        dict(row["metadata"]),
        series=tuple(map(_series, row["series"])),
        time=row["time"],
        earlier=earlier and EarlierStudy(study_of(earlier), earlier["report"]),
        even=even and tuple(Place(**place) for place in even),
    )


def _fields(study: Study) -> dict[str, object]:
    return {
        "study_id": study.id,
        "images": list(map(_image_row, study.images)),
        "patient_id": study.patient_id,
        "context": study.context,
        "metadata": sorted(study.metadata.items()),
        "series": list(map(_series_row, study.series)),
        "even": study.even,
        "time": study.time,
    }


def _series_row(series: StudySeries) -> tuple[object, ...]:
    positions = [(position.index, position.offset) for position in series.positions]
    return series.axis, list(map(_image_row, series.slices)), positions, series.length


def _series(row: Mapping[str, Any]) -> StudySeries:
    positions = tuple(SlicePosition(**position) for position in row["positions"])
    return StudySeries(row["axis"], tuple(map(_image, row["slices"])), positions, row["length"])


def _image(row: Mapping[str, Any]) -> StudyImage:
    lists = {name: tuple(value) for name, value in row.items() if isinstance(value, list)}
    return StudyImage(**{**row, **lists})
