"""The join of reports to a folder's DICOM studies, with the ids of both pseudonymised."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from pydicom.datadict import dictionary_VR, keyword_dict

from repsnet.data.headers import check_one_patient
from repsnet.data.ids import IdHasher
from repsnet.data.options import IngestOptions
from repsnet.data.patients import patient_key, same_patient
from repsnet.data.readers.columns import simplified
from repsnet.data.readers.files import TABLE_SUFFIXES
from repsnet.data.readers.records import Record
from repsnet.data.readers.source import Source
from repsnet.data.rows import BadRowError, IngestLog, SourceImage, SourceRow, counted
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.dicom.parsing import NoImageError, UnreadableError
from repsnet.imaging.dicom.series import Instance, choose
from repsnet.imaging.dicom.study import header_of
from repsnet.progress import Progress

_KEYWORDS = {
    keyword.lower(): keyword
    for keyword, tag in keyword_dict.items()
    if keyword and not re.search(r"\b(SQ|O.|UN|NONE)\b", dictionary_VR(tag))  # nested, or bytes
}
_NO_STUDY = "no DICOM study has its accession number or study UID"
_ONLY_PAGES = "its DICOM study has only pages such as dose screens, and no image of the patient"


def tag_keyword(name: str) -> str | None:
    """DICOM's spelling of a tag that holds text or numbers."""
    return _KEYWORDS.get(simplified(name))


def known_tag(name: str) -> str:
    if keyword := tag_keyword(name):
        return keyword
    close = get_close_matches(simplified(name), _KEYWORDS, n=1)
    advice = f'Did you mean "{_KEYWORDS[close[0]]}"?' if close else "Name one such as StudyDate."
    raise RepsNetError(f"--tag {name}: no DICOM tag of text or numbers has this keyword. {advice}")


class DicomStudies:
    """The headers of a folder's images, grouped into studies by their tags."""

    def __init__(
        self, source: Source, tags: Sequence[str], shown: Callable[[str], str], log: IngestLog
    ) -> None:
        self.files: dict[str, list[Instance]] = defaultdict(list)  # by UID, or else by accession
        self.names: dict[str, str] = {}  # what messages call a file
        self.paged: set[str] = set()  # the UIDs and accession numbers that pages have
        others: Counter[str] = Counter()
        progress = Progress("reading DICOM headers", len(source.names))
        for name in source.names:
            progress.advance()
            if name.lower().endswith(TABLE_SUFFIXES):
                continue
            try:
                instance = header_of(source.file(name), "DICOM", tags)
            except NoImageError:
                others["DICOM, but no scan"] += 1
            except StorageUnavailableError:
                raise
            except UnreadableError as error:
                log.fault(shown(name), BadRowError(error.cause))
            except RepsNetError:  # its message may hold the path
                log.fault(shown(name), BadRowError("the file cannot be read"))
            else:
                if instance is None:
                    others["not DICOM"] += 1
                elif instance.page:
                    others[instance.page] += 1
                    self.paged.update(map(unpadded, {instance.study, instance.accession} - {""}))
                elif key := instance.study or instance.accession:
                    self.files[key].append(instance)
                    self.names[instance.file] = name
                else:
                    log.fault(shown(name), BadRowError("no study UID or accession number"))
        for kind, count in others.items():
            log.note(f"{counted(count, 'file')} passed over: {kind}.")
        self._accessions = self._index(lambda number: number)
        self._unpadded = self._index(unpadded)
        ids = {file.patient for files in self.files.values() for file in files} - {""}
        self.patients = set(map(patient_key, ids))

    def _index(self, spelling: Callable[[str], str]) -> Mapping[str, Mapping[str, set[str]]]:
        index: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for key, files in self.files.items():
            for file in files:
                if file.accession:
                    index[spelling(file.accession)][file.accession].add(key)
        return index

    def find(self, value: str) -> set[str]:
        """The study with this UID, or those with this accession number: an order may have two."""
        if value in self.files and self.files[value][0].study:
            return {value}
        found = self._accessions.get(value) or self._unpadded.get(unpadded(value)) or {}
        if len(found) > 1:
            raise BadRowError("its accession number fits several that differ in zeros or in case")
        return {key for keys in found.values() for key in keys}


def unpadded(number: str) -> str:
    """An accession number without leading zeros, which spreadsheets drop."""
    return number.lstrip("0").upper()


class DicomJoin:
    """Gives rows their studies. `keys` are the metadata columns that name a study."""

    def __init__(
        self, source: Source, options: IngestOptions, log: IngestLog, keys: Sequence[str]
    ) -> None:
        self._options, self._log, self._keys = options, log, keys
        self._kept = list(map(known_tag, options.tags))
        self._asked = {name: tag for name in options.cohort_columns if (tag := tag_keyword(name))}
        self._hasher = IdHasher(options)
        log.id_key = self._hasher.fingerprint
        tags = [*self._kept, *self._asked.values()]
        self._studies = DicomStudies(source, tags, self._shown, log)
        if not self._studies.files and not log.faults:
            raise RepsNetError(f"{source.uri}: the folder has no DICOM image. Check the path.")
        self._reported: set[str] = set()

    def _shown(self, path: str) -> str:
        """A path for messages. It is hashed if --skip-bad will list it in the dataset."""
        return self._hasher.hashed("file", path) if self._options.skip_bad else path

    def with_study(self, row: SourceRow) -> SourceRow:
        cells = Record(row.where, row.metadata)
        values = [value for key in self._keys if (value := cells.identifier(key))]
        matches = [found for value in values if (found := self._studies.find(value))]
        keep = set(map(simplified, self._options.keep))
        hidden = [key for key in self._keys if simplified(key) not in keep]
        row = replace(
            row,
            study_id=None,
            answers=tuple(replace(answer, id=None) for answer in row.answers),
            metadata={key: text for key, text in row.metadata.items() if key not in hidden},
        )
        if not matches:  # no fault yet: the row may be outside the cohort
            cause = (
                _NO_STUDY if self._studies.paged.isdisjoint(map(unpadded, values)) else _ONLY_PAGES
            )
            fault = BadRowError(cause if values else "no accession number or study UID")
            facts = dict.fromkeys(self._asked, "") | dict(row.facts)
            return replace(row, patient_id=None, facts=facts, faults=(*row.faults, fault))
        keys = sorted(set.intersection(*matches))
        if not keys:
            raise BadRowError("its accession number and its study UID name different studies")
        self._reported.update(keys)
        files = [file for key in keys for file in self._studies.files[key]]
        patient = self._patient(row.patient_id, files)
        chosen = choose(files, self._options.max_images)
        tags = {tag: text for file in reversed(chosen) for tag, text in file.tags.items()}
        modality = "+".join(sorted({file.modality for file in chosen if file.modality}))
        stored = {"modality": modality} | {tag: tags.get(tag, "") for tag in self._kept}
        return replace(
            row,
            study_id=self._study_id(keys[0], files),
            images=tuple(
                SourceImage(self._shown(self._studies.names[file.file]), file.file, file.view)
                for file in chosen
            ),
            patient_id=patient and self._hasher.hashed("patient", patient),
            metadata={key: text for key, text in stored.items() if text} | dict(row.metadata),
            facts={name: tags.get(tag, "") for name, tag in self._asked.items()} | dict(row.facts),
        )

    def _study_id(self, key: str, files: Sequence[Instance]) -> str:
        name = self._hasher.hashed("study", key)
        for accession in {file.accession for file in files} - {""}:
            self._hasher.remember(name, "accession", accession)
        return name

    def _patient(self, given: str | None, files: Sequence[Instance]) -> str | None:
        """The patient's id. The table's wins if it differs: the tags may have been anonymised."""
        check_one_patient(files)
        own = min((file.patient for file in files if file.patient), default=None)
        if given is None or (own and same_patient(own, given)):
            return own
        if own and patient_key(given) in self._studies.patients:
            raise BadRowError("its DICOM files belong to another patient")
        return given

    def finish(self) -> None:
        for key, files in self._studies.files.items():
            if key not in self._reported:
                self._log.leave_out(self._study_id(key, files), "a DICOM study with no report")
        self._hasher.save_map()
