"""The Indiana University chest X-rays (Demner-Fushman et al. 2016), in its three layouts.

Each layout gives records with the CSV file's columns, so that all three make the same studies.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from repsnet.data.options import IngestOptions
from repsnet.data.readers import common
from repsnet.data.readers.archives import archived_reports, parse_xml, read_report
from repsnet.data.readers.columns import SPLIT_NAMES, question_for, simplified
from repsnet.data.readers.common import CollectionImages, image_id
from repsnet.data.readers.records import Record
from repsnet.data.readers.source import Source
from repsnet.data.rows import BadRowError, IngestLog, QAPair, SourceImage, SourceRow, counted
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError

_REPORTS, _VIEWS, _SPLITS = "indiana_reports.csv", "indiana_projections.csv", "annotation.json"
_SECTIONS = ("findings", "impression", "comparison")
_XML_SECTIONS = ("comparison", "indication", "findings", "impression")


def is_iu_xray(source: Source) -> bool:
    has_tables = not {_REPORTS, _VIEWS}.isdisjoint(source.names)
    return has_tables or bool(_xml_files(source)) or _has_annotation(source)


def _has_annotation(source: Source) -> bool:
    """Whether it has R2Gen's IU X-Ray file. Its MIMIC-CXR file of that name is a plain table."""
    ids = re.compile(r'"id"\s*:\s*"CXR\d+_')
    return _SPLITS in source.names and bool(ids.search(common.opening(source, _SPLITS)))


def read_iu_xray(source: Source, options: IngestOptions, log: IngestLog) -> Iterator[SourceRow]:
    common.refuse_columns(options, "IU X-Ray", sections=True)
    sections = list(dict.fromkeys(name.lower() for name in options.sections)) or ["findings"]
    folder = common.around(source)
    has_tables = not {_REPORTS, _VIEWS}.isdisjoint(source.names)
    xml = [] if has_tables else _xml_files(source)
    offered = _SECTIONS if has_tables or xml else _SECTIONS[:1]
    if unknown := [name for name in sections if name not in offered]:
        raise RepsNetError(
            f'{source.uri}: this IU X-Ray has no section "{unknown[0]}". '
            f"Choose from: {', '.join(offered)}."
        )
    for name in (_REPORTS, _VIEWS) if has_tables else () if xml else (_SPLITS,):
        if name not in folder.names:
            raise common.missing(source, name, "IU X-Ray")
    annotated = [] if options.resplit and offered[1:] else _annotation(folder, options, log)
    splits = None if options.resplit or not annotated else {_uid(r): s for r, s in annotated}
    views = _views(folder, options, log)
    if has_tables:
        columns = ["uid", "MeSH", "indication", *sections]
        records = common.records(folder, _REPORTS, columns, options, log)
    else:
        records = _xml_records(source, xml, log) if xml else (r for r, _ in annotated)
    studies = _RowBuilder(folder, sections, splits, views)
    yield from common.rows_of(records, studies.row, options, log)
    for uid in sorted((splits or {}).keys() - studies.seen):
        log.fault(f"{_SPLITS}, CXR{uid}", BadRowError("no such report"))
    for uid in sorted(views.keys() - studies.seen) if has_tables else ():
        log.fault(f"{_VIEWS}, uid {uid}", BadRowError("no such report"))
    if studies.absent:
        log.note(f"Studies were read without {counted(studies.absent, 'image')} not found.")
    if studies.partial:
        log.note(f"{counted(studies.partial, 'report')} with only some of the sections.")


class _RowBuilder:
    def __init__(
        self,
        folder: Source,
        sections: Sequence[str],
        splits: Mapping[str, Split] | None,
        views: Mapping[str, Mapping[str, str]],
    ) -> None:
        self._folder, self._sections, self._splits, self._views = folder, sections, splits, views
        self._images = CollectionImages(folder, _plain)
        self._originals: dict[str, list[str]] = defaultdict(list)  # by the report's number
        for name in sorted(self._images.by_id):
            if "_IM-" in name:
                self._originals[name.partition("_")[0]].append(name)
        self.seen: set[str] = set()
        self.partial = self.absent = 0

    def row(self, record: Record) -> SourceRow | str:
        uid = _uid(record)
        if not uid or uid in self.seen:
            raise BadRowError('"uid" is not a whole number, or is repeated')
        self.seen.add(uid)
        answers = tuple(
            QAPair(question_for(section), text, "open", f"CXR{uid}:{section}")
            for section in self._sections
            if (text := record.text(section))
        )
        if not answers:
            return f"no {' or '.join(self._sections)}"
        if self._splits is not None and uid not in self._splits:
            return f"not in the splits of {_SPLITS}"
        found = self._study_images(record, uid)
        if not found and "images" in record.cells:
            return "no image was published"
        if not found:
            raise BadRowError(f"no image in {_VIEWS}")
        if "images" in record.cells and (present := [pair for pair in found if pair[1]]):
            self.absent += len(found) - len(present)  # the copy on Kaggle lacks a few of Open-i's
            found = present
        self.partial += len(answers) < len(self._sections)
        split = self._splits[uid] if self._splits else None
        metadata = {"mesh": mesh} if (mesh := record.text("MeSH")) else {}
        context = record.text("indication")
        row = SourceRow(
            record.where, f"CXR{uid}", (), answers, split, context=context, metadata=metadata
        )
        return common.with_images(row, found)

    def _study_images(self, record: Record, uid: str) -> list[tuple[str, SourceImage | None]]:
        listed = self._views.get(uid, {})
        names = str(record.cells.get("images") or "").split() or list(listed)
        if any("/" in name for name in names):  # R2Gen's own copies: CXR1_1_IM-0001/0.png
            copies = [(name, self._folder.find_image(name, _SPLITS)) for name in names]
            if any(image for _, image in copies) or uid not in self._originals:
                return copies
            names = self._originals[uid]
        views = {_plain(name): view for name, view in listed.items()}
        names.sort(key=lambda name: views.get(_plain(name)) != "frontal")
        return [(name, self._images.find(name, view=views.get(_plain(name)))) for name in names]


def _plain(name: str) -> str:
    """What "CXR1_1_IM-0001-3001.png" and "1_IM-0001-3001.dcm.jpg" have in common."""
    return re.sub(r"^(?:CXR)?(\d+)_(?:\d+_)?(?=IM-)", r"\1_", image_id(name))


def _uid(record: Record) -> str:
    """The report's number, however a spreadsheet wrote it; "" if it is none."""
    try:
        number = float(record.text("uid") or "")
    except (ValueError, BadRowError):
        return ""
    return str(int(number)) if number.is_integer() else ""


def _views(folder: Source, options: IngestOptions, log: IngestLog) -> dict[str, dict[str, str]]:
    if _VIEWS not in folder.names:
        return {}
    views: dict[str, dict[str, str]] = defaultdict(dict)
    columns = ("uid", "filename", "projection")
    for record in common.records(folder, _VIEWS, columns, options, log):
        uid, name = _uid(record), str(record.cells["filename"] or "").strip()
        view = simplified(str(record.cells["projection"]))
        if uid and name and view in ("frontal", "lateral"):
            views[uid][name] = view
        else:
            cause = 'needs a whole "uid", a "filename" and a "projection" of Frontal or Lateral'
            log.fault(record.where, BadRowError(cause))
    return views


def _annotation(
    folder: Source, options: IngestOptions, log: IngestLog
) -> list[tuple[Record, Split]]:
    if _SPLITS not in folder.names:
        log.note(f"No {_SPLITS}: scores will not be comparable with those on R2Gen's split.")
        return []
    annotated, splits = [], dict[str, Split]()
    for table in common.tables(folder, _SPLITS, frozenset(), options, log):
        split = SPLIT_NAMES.get((table.part or "").lower())
        for record in table.records:
            found = re.match(r"CXR(\d+)", str(record.cells.get("id")))
            if split is None or found is None or splits.setdefault(found[1], split) != split:
                raise RepsNetError(
                    f'{record.where}: expected ids like "CXR1_IM-0001", each under one of '
                    '"train", "val" and "test". Use R2Gen\'s file, or pass --resplit.'
                )
            paths = record.cells.get("image_path") or [f"{record.cells['id']}/0.png"]
            images = " ".join(map(str, paths if isinstance(paths, list) else [paths]))
            cells = {"uid": found[1], "findings": record.cells.get("report"), "images": images}
            annotated.append((Record(record.where, cells), split))
    return annotated


def _xml_files(source: Source) -> list[str]:
    """The unpacked reports, or else their archive."""
    names = common.named(source, r"\d+\.xml")
    if common.any_opens(source, names, lambda start: "<eCitation" in start):
        return names
    return common.named(source, r"NLMCXR_reports\.(tgz|tar\.gz|zip)")[:1]


def _xml_records(source: Source, names: Sequence[str], log: IngestLog) -> Iterator[Record]:
    """Open-i's reports, an XML file each, as records."""
    reports: dict[str, str | bytes] = {name: source.file(name) for name in names}
    if not names[0].lower().endswith(".xml"):
        members = archived_reports(source.file(names[0]), names[0], ".xml")
        reports = {f"{names[0]}, {member}": data for member, data in members}
    for where in sorted(reports, key=lambda where: (len(where), where)):  # 2.xml before 10.xml
        report = reports[where]
        try:
            yield _record(where, read_report(report) if isinstance(report, str) else report)
        except BadRowError as error:
            log.fault(where, error)


def _record(where: str, data: bytes) -> Record:
    root = parse_xml(data)
    uid = root.find("uId")
    if uid is None:
        raise BadRowError("not an Open-i report: it has no uId")
    texts = {
        section.get("Label", "").lower(): "".join(section.itertext())
        for section in root.iter("AbstractText")
    }
    cells = {
        "uid": uid.get("id", "").removeprefix("CXR"),
        "MeSH": ";".join(code.text or "" for code in root.iterfind("MeSH/major")),
        "images": " ".join(image.get("id", "") for image in root.iter("parentImage")),
    }
    return Record(where, {**cells, **{name: texts.get(name) for name in _XML_SECTIONS}})
