"""The join of reports to DICOM studies, with the ids of both pseudonymised."""

import re
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

from pydicom.datadict import dictionary_VR, keyword_dict

from repsnet.data.headers import check_one_patient
from repsnet.data.ids import IdHasher
from repsnet.data.options import IngestOptions
from repsnet.data.patients import patient_key, same_patient
from repsnet.data.readers.columns import simplified
from repsnet.data.readers.reports import Report, has_addendum, report_rows, standing
from repsnet.data.readers.sr import read_sr
from repsnet.data.rows import BadRowError, IngestLog, SourceImage, SourceRow, counted
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.dicom.parsing import NoImageError, UnreadableError
from repsnet.imaging.dicom.series import Instance, choose
from repsnet.imaging.dicom.study import read_header
from repsnet.imaging.sources import Source, source_of

Examined = Instance | Report | BadRowError | str  # text says what else a file is

_KEYWORDS = {
    keyword.lower(): keyword
    for keyword, tag in keyword_dict.items()
    if keyword and not re.search(r"\b(SQ|O.|UN|NONE)\b", dictionary_VR(tag))  # nested, or bytes
}
_NO_STUDY = "no DICOM study has its accession number or study UID"
_ONLY_PAGES = "its DICOM study has only pages such as dose screens, and no image of the patient"
_NOT_FOUND = "its study is not among those that the search found"
_OTHER_PATIENT = "its DICOM files belong to another patient"


def tag_keyword(name: str) -> str | None:
    """DICOM's spelling of a tag that holds text or numbers."""
    return _KEYWORDS.get(simplified(name))


def known_tag(name: str) -> str:
    if keyword := tag_keyword(name):
        return keyword
    close = get_close_matches(simplified(name), _KEYWORDS, n=1)
    advice = f'Did you mean "{_KEYWORDS[close[0]]}"?' if close else "Name one such as StudyDate."
    raise RepsNetError(f"--tag {name}: no DICOM tag of text or numbers has this keyword. {advice}")


def examine(file: str | Source, tags: Sequence[str], reports: bool = False) -> Examined:
    """An image's header, or with `reports` an SR's text."""
    source = source_of(file)
    try:
        try:
            with source.open() as stream:
                return read_header(stream, source.name, "DICOM", tags) or "not DICOM"
        except NoImageError:
            return (read_sr(source.read()) if reports else None) or "DICOM, but no scan"
    except StorageUnavailableError:
        raise
    except UnreadableError as error:
        return BadRowError(error.cause)
    except RepsNetError:  # its message may hold the path
        return BadRowError("the file cannot be read")


def unpadded(number: str) -> str:
    """An accession number without leading zeros, which spreadsheets drop."""
    return number.lstrip("0").upper()


class WantedTags:
    """The tags that are kept as metadata, and those that conditions ask about."""

    def __init__(self, options: IngestOptions) -> None:
        self._kept = list(map(known_tag, options.tags))
        self._asked = {name: tag for name in options.cohort_columns if (tag := tag_keyword(name))}
        self.keywords = [*self._kept, *self._asked.values()]

    def added_to(self, row: SourceRow, files: Sequence[Instance]) -> SourceRow:
        tags = {tag: text for file in reversed(files) for tag, text in file.tags.items()}
        modality = "+".join(sorted({file.modality for file in files if file.modality}))
        stored = {"modality": modality} | {tag: tags.get(tag, "") for tag in self._kept}
        return replace(
            row,
            metadata={key: text for key, text in stored.items() if text} | dict(row.metadata),
            facts={name: tags.get(tag, "") for name, tag in self._asked.items()} | dict(row.facts),
        )


class DicomStudies:
    """The headers of images, grouped into studies by their tags."""

    def __init__(self) -> None:
        self.files: dict[str, list[Instance]] = defaultdict(list)  # by UID, or else by accession
        self.patients: set[str] = set()
        # By the number without its zeros, and then as it is written.
        self._accessions: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))

    def add(self, file: Instance) -> None:
        key = file.study or file.accession
        self.files[key].append(file)
        if file.accession:
            self._accessions[unpadded(file.accession)][file.accession].add(key)
        if file.patient:
            self.patients.add(patient_key(file.patient))

    def find(self, value: str) -> set[str]:
        """The study with this UID, or those with this accession number: an order may have two."""
        if value in self.files and self.files[value][0].study:
            return {value}
        found = self._accessions.get(unpadded(value), {})
        if value not in found and len(found) > 1:
            raise BadRowError("its accession number fits several that differ in zeros or in case")
        return set(found.get(value) or next(iter(found.values()), ()))

    def has_patient(self, keys: Iterable[str], ids: Sequence[str]) -> bool:
        """Whether nothing says that these studies are of another patient than the ids'."""
        own = {file.patient for key in keys for file in self.files[key]}
        return not ids or any(same_patient(one, other) for one in own for other in ids)


class DicomJoin:
    """Takes in the files of a folder or a PACS, and then gives rows their studies."""

    def __init__(self, options: IngestOptions, log: IngestLog) -> None:
        self._options, self._log = options, log
        self.tags, self.studies = WantedTags(options), DicomStudies()
        self.reports: list[Report] = []  # of the SRs among the files
        self._hasher = IdHasher(options)
        log.id_key = self._hasher.fingerprint
        self._names: dict[str, str] = {}  # what messages call a file
        self._members: dict[str, Source] = {}  # the files that lie in a zip
        self._paged: set[str] = set()  # the UIDs and accession numbers that pages have
        self._others: Counter[str] = Counter()
        self._unfetched: dict[str, tuple[str, BadRowError | None]] = {}  # accession and fault
        self._unsent: dict[str, tuple[str, BadRowError]] = {}  # by UID and by accession
        self._reported: set[str] = set()

    def add(self, name: str, found: Examined, member: Source | None = None) -> None:
        match found:
            case BadRowError():
                self._log.fault(self._shown(name), found)
            case str():
                self._others[found] += 1
            case Report():
                report = replace(found, where=self.place(found.keys[0], ", an SR", "study"))
                insort(self.reports, report, key=lambda one: one.where)  # whatever the files' order
            case Instance(page=str(page)):
                self._others[page] += 1
                self._paged.update(map(unpadded, {found.study, found.accession} - {""}))
            case Instance(study="", accession=""):
                self._log.fault(self._shown(name), BadRowError("no study UID or accession number"))
            case _:
                self.studies.add(found)
                self._names[found.file] = name
                if member:
                    self._members[found.file] = member

    def add_unfetched(self, uid: str, accession: str, patient: str, fault: str = "") -> None:
        """A study of a PACS that was not fetched: for a fault, or else for lack of a report."""
        error = BadRowError(fault) if fault else None
        self._unfetched[uid] = accession, error
        if patient:
            self.studies.patients.add(patient_key(patient))
        if error:
            self._unsent |= {unpadded(key): (uid, error) for key in (uid, accession) if key}

    def place(self, name: str, part: str, kind: str = "file") -> str:
        """A part of a file or a study, by a hash. Only a fault that stops ingest has the name."""
        where = self._hasher.hashed(kind, name) + part
        if not self._options.skip_bad:
            self._log.fault_names[where] = name + part
        return where

    def _shown(self, path: str) -> str:
        """A path for messages. It is hashed if --skip-bad will list it in the dataset."""
        return self._hasher.hashed("file", path) if self._options.skip_bad else path

    def rows_of(self, reports: Sequence[Report]) -> Iterator[SourceRow]:
        """A row for each study's standing report, unless that has an addendum."""
        versions: dict[frozenset[str], list[Report]] = defaultdict(list)
        for report in reports:
            try:
                key = self._key_of(report)
            except BadRowError as error:
                self._log.fault(report.where, error)
                continue
            group = frozenset(self.studies.find(key) if key else report.keys or [report.where])
            versions[group].append(replace(report, keys=(key,)) if key else report)
        chosen = []
        for group, own in versions.items():
            last = standing(own, self._log)
            if last and has_addendum(last.parts, self._options.heading_names):
                self._reported.update(group)
                ids = (self._hasher.name("study", key) for key in group)
                self._log.leave_out_amended(last.where, ids)
            elif last:
                chosen.append(last)
        for report, row in zip(chosen, report_rows(chosen, self._options, self._log), strict=True):
            yield from self.with_study(row, report.keys)

    def _key_of(self, report: Report) -> str | None:
        """The first that names a study of its patient: an order's number may be anyone's too."""
        found = [(key, keys) for key in report.keys if (keys := self.studies.find(key))]
        for key, keys in found:
            if self.studies.has_patient(keys, report.patients):
                return key
        if found and self._unsent.keys().isdisjoint(map(unpadded, report.keys)):
            raise BadRowError(_OTHER_PATIENT)
        return None

    def with_study(self, row: SourceRow, values: Sequence[str]) -> Iterator[SourceRow]:
        """The row with the study that these UIDs or accession numbers name, unless it is logged."""
        try:
            matches = [found for value in values if (found := self.studies.find(value))]
            unsent = [self._unsent[key] for key in map(unpadded, values) if key in self._unsent]
            if matches and not unsent:
                yield self._joined(row, sorted(set.intersection(*matches)))
                return
        except BadRowError as error:
            self._log.fault(row.where, error)
            return
        if unsent:
            self._reported.update(uid for uid, _ in unsent)
            fault = unsent[0][1]
        elif not self._paged.isdisjoint(map(unpadded, values)):
            fault = BadRowError(_ONLY_PAGES)
        elif values and self._options.is_narrowed:
            self._log.leave_out(row.where, _NOT_FOUND)
            return
        else:
            fault = BadRowError(_NO_STUDY if values else "no accession number or study UID")
        # It is not logged yet: the row may be outside the cohort.
        yield replace(self.tags.added_to(row, []), patient_id=None, faults=(*row.faults, fault))

    def _joined(self, row: SourceRow, keys: Sequence[str]) -> SourceRow:
        if not keys:
            raise BadRowError("its accession number and its study UID name different studies")
        self._reported.update(keys)
        files = [file for key in keys for file in self.studies.files[key]]
        patient = self._patient(row.patient_id, files)
        chosen = choose(files, len(files))
        return replace(
            self.tags.added_to(row, chosen),
            study_id=self._study_id(keys[0], {file.accession for file in files}),
            images=tuple(map(self._image, chosen)),
            patient_id=patient and self._hasher.hashed("patient", patient),
        )

    def _image(self, file: Instance) -> SourceImage:
        name = self._shown(self._names[file.file])
        return SourceImage(name, file.file, file.view, member=self._members.get(file.file))

    def _study_id(self, key: str, accessions: set[str]) -> str:
        name = self._hasher.hashed("study", key)
        for accession in accessions - {""}:
            self._hasher.remember(name, "accession", accession)
        return name

    def _patient(self, given: str | None, files: Sequence[Instance]) -> str | None:
        """The patient's id. The table's wins if it differs: the tags may have been anonymised."""
        check_one_patient(files)
        own = min((file.patient for file in files if file.patient), default=None)
        if given is None or (own and same_patient(own, given)):
            return own
        if own and patient_key(given) in self.studies.patients:
            raise BadRowError(_OTHER_PATIENT)
        return given

    def finish(self) -> None:
        """Log the studies that no row has named."""
        studies: dict[str, tuple[set[str], BadRowError | None]] = {
            key: ({file.accession for file in files}, None)
            for key, files in self.studies.files.items()
        }
        studies |= {uid: ({number}, fault) for uid, (number, fault) in self._unfetched.items()}
        for key in sorted(studies.keys() - self._reported):
            accessions, fault = studies[key]
            if fault:
                self._log.fault(self.place(key, "", "study"), fault)
            else:
                self._log.leave_out(self._study_id(key, accessions), "a DICOM study with no report")
        for kind, count in self._others.items():
            self._log.note(f"{counted(count, 'file')} passed over: {kind}.")
        self._hasher.save_map()
