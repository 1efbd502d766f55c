"""Pseudonymised patient ids from DICOM tags, for studies whose table names no patient."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from repsnet.data.ids import IdHasher
from repsnet.data.options import IngestOptions
from repsnet.data.patients import is_anonymous, patient_key
from repsnet.data.rows import IngestLog, counted
from repsnet.data.schema import Case
from repsnet.data.sharing import pictures_of
from repsnet.data.studies import DecodedRow
from repsnet.errors import RepsNetError


class TaggedPatients:
    """The patients of all sources of one ingest. Each keeps one id, from tags or from a table."""

    def __init__(self, options: IngestOptions, key: str | None) -> None:
        self._options = options
        self.key = key  # as `DatasetOrigin.tag_key`

    def name(
        self, decoded: Sequence[DecodedRow], earlier: Mapping[str, Case], log: IngestLog
    ) -> None:
        held = {case.study.patient_id for case in earlier.values() if case.study.patient_id}
        tags = _informative_tags(decoded, log, first=not held)
        if not (tags or self.key):
            return
        patients = stated_patients(decoded, earlier)
        stated: dict[str, dict[str, str]] = defaultdict(dict)  # by tag, then by key
        for study, tag in tags.items():
            if study in patients:
                stated[tag][patient_key(patients[study])] = patients[study]
        # An id that the table gives to several patients is an anonymiser's.
        tags = {study: tag for study, tag in tags.items() if len(stated[tag]) < 2}
        written = {patient_key(one): one for one in sorted({*held, *patients.values()})}
        for study, tag in tags.items():
            if study not in patients:
                known = next(iter(stated[tag].values()), None) or written.get(patient_key(tag))
                patients[study] = known or self._hasher.hashed("patient", tag)

        hashes: dict[str, str] = {}  # of the table's patients who came by their tags before
        if self.key:
            for study, patient in patients.items():
                names = (
                    self._hasher.name("patient", one) for one in (patient, tags.get(study)) if one
                )
                if patient not in held and (found := held.intersection(names)):
                    hashes[patient_key(patient)] = min(found)
            self._hasher.save_map()
        for row in decoded:
            if own := row.study.patient_id or patients.get(row.study.id):
                row.study = replace(row.study, patient_id=hashes.get(patient_key(own), own))
        unknown = [n for n, case in earlier.items() if not (case.study.patient_id or n in patients)]
        if tags and unknown:
            studies = counted(len(unknown), "earlier study", "earlier studies")
            log.note(
                f"No patient is known for {studies}, so a new study of theirs may be in another "
                "split. If they are DICOM files, ingest all sources again."
            )

    @cached_property
    def _hasher(self) -> IdHasher:
        """The hasher, made when first needed, so that other tables need no key."""
        hasher = IdHasher(self._options)
        if self.key not in (None, hasher.fingerprint):
            raise RepsNetError(
                "the dataset's patient ids are hashed under another key, so its patients would not "
                "be recognised. Pass the --id-key that it was made with: by default, the file "
                "~/.config/repsnet/id-key of whoever made it."
            )
        self.key = hasher.fingerprint
        return hasher


def _informative_tags(
    decoded: Sequence[DecodedRow], log: IngestLog, *, first: bool
) -> dict[str, str]:
    """Each study's PatientID, in one spelling, unless it is an anonymiser's constant."""
    tags = {row.study.id: row.patient_tag for row in decoded if row.patient_tag}
    spelling = {patient_key(tag): tag for tag in sorted(tags.values())}
    is_alike = len(spelling) == 1 and len(tags) > 1
    uninformative = {
        study for study, tag in tags.items() if (is_alike and first) or is_anonymous(tag)
    }
    if any(row.study.id in uninformative and not row.study.patient_id for row in decoded):
        studies = counted(len(uninformative), "study", "studies")
        log.note(
            f"All {studies} have the same patient id in their DICOM files, so it was not used."
            if is_alike
            else f'In {studies}, a DICOM patient id such as "ANON" counted as blank.'
        )
    return {
        study: spelling[patient_key(tag)]
        for study, tag in tags.items()
        if study not in uninformative
    }


def stated_patients(decoded: Sequence[DecodedRow], earlier: Mapping[str, Case]) -> dict[str, str]:
    """By study: the patient that a row gives, or else that the dataset has for it."""
    patients: dict[str, str] = {}
    for study in (row.study for row in decoded):
        if study.patient_id:
            patients[study.id] = study.patient_id
            continue
        old = earlier[study.id].study if study.id in earlier else None
        if old and old.patient_id and not pictures_of([old]).isdisjoint(pictures_of([study])):
            patients.setdefault(study.id, old.patient_id)
    return patients
