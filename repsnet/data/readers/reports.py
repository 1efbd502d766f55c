"""Reports that come as documents, which may be preliminary, corrected, withdrawn or added to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from repsnet.data.options import IngestOptions
from repsnet.data.readers.answers import ADDENDUM, is_amended, note_unplaced, read_answers
from repsnet.data.readers.columns import Columns
from repsnet.data.readers.records import Record, cell_text
from repsnet.data.rows import BadRowError, IngestLog, SourceRow
from repsnet.text.headings import find_headings
from repsnet.text.sections import section_name, split_sections

Status = Literal["preliminary", "final", "corrected", "withdrawn"]
Part = tuple[str | None, str]  # a section's name, if the document gives it, and its text

UNDATED = datetime.min.replace(tzinfo=UTC)
_CODES = {  # LOINC's, and DICOM's older ones
    "findings": "59776-5 18782-3 121070 121071",
    "impression": "19005-8 55110-1 121072 121073 121076 121077",
    "indication": "11329-0 55752-0 18785-6 121060 121109",
    ADDENDUM: "55107-7 121078",
    "comparison": "18834-2 55114-3 121066 121068",
    "technique": "55111-9 121064 121065",
    "recommendation": "18783-1 121074 121075",
}
_SECTIONS = {code: section for section, codes in _CODES.items() for code in codes.split()}
_NOT_FINAL = "the report is preliminary, or not verified"
_REPLACED = "a later version of the report replaces it"
_WITHDRAWN = "the report was withdrawn"
_MERGED = "an addendum to an earlier report"


@dataclass(frozen=True)
class Report:
    """One version of a study's report."""

    where: str
    keys: tuple[str, ...]  # what may be its study's UID or accession number, the likeliest first
    patients: tuple[str, ...]  # one patient's ids
    status: Status
    issued: datetime
    parts: tuple[Part, ...]
    drafted_by: str | None = None  # the model whose draft it began as

    @property
    def is_final(self) -> bool:
        return self.status in ("final", "corrected")


def section_of(code: str, meaning: str) -> str | None:
    """The section that a coded concept names."""
    name = _SECTIONS.get(code) or section_name(meaning)
    return name if name in _CODES else None


def has_addendum(parts: Sequence[Part], own: Mapping[str, str] | None = None) -> bool:
    """`own` are the user's headings."""
    return is_amended(split_sections(_text(parts, own or {}), own=own))


def standing(versions: Sequence[Report], log: IngestLog) -> Report | None:
    """The report that a study's versions leave, with its addenda. The others are logged."""
    current: Report | None = None
    for report in sorted(versions, key=_age):
        if report.status == "preliminary":
            log.leave_out(report.where, _NOT_FINAL)
        elif report.status == "withdrawn":
            for gone in filter(None, (current, report)):
                log.leave_out(gone.where, _WITHDRAWN)
            current = None
        elif current is None:
            current = report
        elif _is_only_addendum(report):
            new = tuple(part for part in report.parts if part not in current.parts)
            current = replace(current, parts=current.parts + new, status="corrected")
            log.leave_out(report.where, _MERGED)
        elif (current.status, report.status) == ("corrected", "final") and any(
            one.parts == report.parts and one.issued <= current.issued for one in versions
        ):  # the first version, sent once more
            log.leave_out(report.where, _REPLACED)
        else:
            log.leave_out(current.where, _REPLACED)
            current = report
    return current


def report_rows(
    reports: Sequence[Report], options: IngestOptions, log: IngestLog
) -> Iterator[SourceRow]:
    """A row for each report, divided at its headings, and as yet without its study."""
    headings = options.sections or ("findings", "impression")
    columns = Columns({"answer": "report"}, (), (), (), {}, (), headings, options.heading_names)
    unplaced: list[str] = []
    for report in reports:
        metadata = {"drafted_by": report.drafted_by} if report.drafted_by else {}
        row = SourceRow(report.where, None, (), (), metadata=metadata)
        try:
            text = cell_text(_text(report.parts, options.heading_names), "report") or ""
            read = read_answers(Record(row.where, {"report": text}), columns, unplaced)
        except BadRowError as error:
            yield replace(row, faults=(error,))
        else:
            yield replace(row, answers=read.answers, context=read.indication)
    note_unplaced(unplaced, log)


def _age(report: Report) -> tuple[datetime, bool, bool]:
    return report.issued, report.status != "final", has_addendum(report.parts)


def _is_only_addendum(report: Report) -> bool:
    """Whether it opens as an addendum, and does not go on to repeat the report."""
    sections = split_sections(_text(report.parts, {})).texts
    names = [name for name in sections if name in ("findings", "impression", ADDENDUM)]
    return names[:1] == [ADDENDUM] and "findings" not in names


def _text(parts: Sequence[Part], own: Mapping[str, str]) -> str:
    return "\n\n".join(_headed(section, text, own) for section, text in parts)


def _headed(section: str | None, text: str, own: Mapping[str, str]) -> str:
    """The text under its heading. A report with no label at all is its findings."""
    if section in (None, "findings"):
        found = {heading.name for heading in find_headings(text, own)} - {ADDENDUM, "signature"}
        if "findings" in found or (found and not section):
            return text
    return f"{(section or 'findings').upper()}:\n{text}"
