"""MIMIC-CXR and MIMIC-CXR-JPG (Johnson et al. 2019): folders by patient and study, and tables."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from repsnet.data.options import IngestOptions
from repsnet.data.readers import common
from repsnet.data.readers.answers import note_unplaced
from repsnet.data.readers.archives import archived_reports, read_report
from repsnet.data.readers.columns import SPLIT_NAMES, question_for, simplified
from repsnet.data.readers.common import image_id
from repsnet.data.readers.records import Record, cell_text
from repsnet.data.readers.source import Source
from repsnet.data.rows import (
    BadRowError,
    IngestLog,
    QAPair,
    SourceImage,
    SourceRow,
    TimeCell,
    counted,
)
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.text.sections import Sections, section_name, split_sections

_IMAGE = re.compile(r"(?:^|/)p(\d{8})/s(\d{8})/[^/]+\.(?:jpe?g|png|dcm)$", re.IGNORECASE)
_REPORT = re.compile(r"(?:^|/)p(\d{8})/s(\d{8})\.txt$", re.IGNORECASE)
_ARCHIVE = r"mimic-cxr-reports\.(zip|tar\.gz)"
_TABLE = r"mimic-cxr-[\d.]+-({})\.csv(\.gz)?"
_FRONTAL = ("pa", "ap")


@dataclass(slots=True)
class _MimicStudy:
    patient: str = ""
    report: str | bytes | None = None  # a file's URI, or its content
    files: dict[str, str] = field(default_factory=dict)  # by dicom_id
    views: dict[str, str | None] = field(default_factory=dict)
    splits: set[Split | None] = field(default_factory=set)
    cells: dict[str, str] = field(default_factory=dict)
    time: TimeCell | None = None


def is_mimic_cxr(source: Source) -> bool:
    """Whether it has MIMIC-CXR's reports or tables. Other collections reuse its images."""
    if source.is_file:
        return False
    own_files = common.named(source, f"{_ARCHIVE}|{_TABLE.format('split|metadata')}")
    return bool(own_files) or any(map(_REPORT.search, source.names))


def read_mimic_cxr(source: Source, options: IngestOptions, log: IngestLog) -> Iterator[SourceRow]:
    common.refuse_columns(options, "MIMIC-CXR", sections=True)
    studies = _studies(source)
    split_files = common.named(source, _TABLE.format("split"))
    divided = bool(split_files) and not options.resplit
    if divided:
        for study, record in _by_study(source, split_files[0], "split", studies, options, log):
            study.splits.add(SPLIT_NAMES.get(simplified(str(record.cells["split"]))))
    elif not options.resplit:
        log.note("No mimic-cxr-2.0.0-split.csv: the splits are not the published ones.")
    columns = _add_tables(source, studies, options, log)
    records = (
        Record(f"p{study.patient}/s{number}", {"study_id": number, **columns, **study.cells})
        for number, study in sorted(studies.items())
    )
    sections = list(dict.fromkeys(map(section_name, options.sections))) or ["findings"]
    unplaced: list[str] = []
    split = partial(_sections, sections, options.heading_names, unplaced)
    yield from common.rows_of(
        records, partial(_row, source, studies, sections, split, divided), options, log
    )
    note_unplaced(unplaced, log)
    absent = sum(len(s.views.keys() - s.files.keys()) for s in studies.values() if s.files)
    if absent:
        log.note(f"The studies were read without {counted(absent, 'image')} not downloaded.")


def _studies(source: Source) -> dict[str, _MimicStudy]:
    studies: dict[str, _MimicStudy] = defaultdict(_MimicStudy)
    for name in source.names:
        if found := _IMAGE.search(name):
            files, key = studies[found[2]].files, image_id(name)
            if key not in files or files[key].endswith(".dcm"):  # most results use the JPEG copy
                files[key] = name
        elif found := _REPORT.search(name):
            studies[found[2]].report = source.file(name)
        if found:
            studies[found[2]].patient = found[1]
    if not any(study.files for study in studies.values()):
        raise common.missing(source, "image under files/p10/p10000032/", "MIMIC-CXR")
    if not all(study.report for study in studies.values()):
        for name in common.named(source, _ARCHIVE)[:1]:
            for member, data in archived_reports(source.file(name), name, ".txt"):
                if found := _REPORT.search(member):
                    study = studies[found[2]]
                    study.patient, study.report = found[1], study.report or data
    if all(study.report is None for study in studies.values()):
        raise RepsNetError(
            f"{source.uri}: there are no reports. MIMIC-CXR-JPG comes without them: put "
            "MIMIC-CXR's mimic-cxr-reports.zip in the folder."
        )
    return dict(studies)


def _by_study(
    source: Source,
    name: str,
    column: str,
    studies: Mapping[str, _MimicStudy],
    options: IngestOptions,
    log: IngestLog,
) -> Iterator[tuple[_MimicStudy, Record]]:
    for record in common.records(source, name, ("study_id", column), options, log):
        number = str(record.cells["study_id"]).strip().removeprefix("s").removesuffix(".0")
        if number in studies:
            yield studies[number], record


def _add_tables(
    source: Source, studies: Mapping[str, _MimicStudy], options: IngestOptions, log: IngestLog
) -> dict[str, None]:
    """Adds views, times, and the columns that the user asks about. Returns those that exist."""
    wanted, columns = (*options.keep, *options.cohort_columns), set[str]()
    for kind, column in (("metadata", "dicom_id"), ("chexpert", "subject_id")):
        if kind == "chexpert" and not wanted:
            break
        for name in common.named(source, _TABLE.format(kind))[:1]:
            for study, record in _by_study(source, name, column, studies, options, log):
                try:
                    facts = record.facts(wanted)
                    if kind == "metadata":
                        view = record.facts(["ViewPosition"]).get("ViewPosition", "")
                        study.views[record.required(column)] = view.lower() or None
                        study.time = study.time or _time(record)
                except BadRowError as error:
                    log.fault(record.where, error)
                else:
                    columns.update(facts)
                    study.cells = {key: text for key, text in facts.items() if text} | study.cells
    return dict.fromkeys(columns)


def _time(record: Record) -> TimeCell | None:
    """StudyTime is stored as a number, so 00:05:30 is 530.0."""
    cells = record.facts(["StudyDate", "StudyTime"])
    day, clock = (cells.get(name, "").partition(".")[0] for name in ("StudyDate", "StudyTime"))
    return TimeCell("StudyDate", day, clock.zfill(6)) if day else None


def _row(
    source: Source,
    studies: Mapping[str, _MimicStudy],
    sections: Sequence[str],
    split: Callable[[str | bytes | None, str], Sections],
    divided: bool,
    record: Record,
) -> SourceRow | str:
    number = record.required("study_id")
    study, name = studies[number], f"s{number}"
    if not study.files:
        return "its images were not downloaded"
    if divided and not study.splits:
        return "not in the split file"
    if None in study.splits or len(study.splits) > 1:
        raise BadRowError("the split file does not give it one of train, validate and test")
    found = split(study.report, record.where)
    texts = found.texts
    answers = tuple(
        QAPair(question_for(section), texts[section], "open", f"{name}:{section}")
        for section in sections
        if section in texts
    )
    if not answers:
        return f"no {' or '.join(sections)}"
    images = [
        SourceImage(file, source.file(file), study.views.get(key))
        for key, file in sorted(study.files.items())
    ]
    images.sort(key=lambda image: image.view not in _FRONTAL)
    row = SourceRow(record.where, name, tuple(images), answers, next(iter(study.splits), None))
    context = found.context(sections)
    return replace(row, patient_id=f"p{study.patient}", context=context, time=study.time)


def _sections(
    wanted: Sequence[str],
    own: Mapping[str, str],
    unplaced: list[str],
    report: str | bytes | None,
    where: str,
) -> Sections:
    if report is None:
        raise BadRowError("no report")
    try:
        text = (read_report(report) if isinstance(report, str) else report).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadRowError("the report is not UTF-8") from None
    sections = split_sections(cell_text(text, "report") or "", wanted, own)
    unplaced += [where] if sections.unplaced else []
    # The reports' lines are wrapped at a fixed width.
    return Sections({name: " ".join(body.split()) for name, body in sections.texts.items()})
