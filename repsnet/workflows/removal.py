"""Removes patients from a worklist and from a model at once, by their ids in the worklist."""

from collections.abc import Sequence
from contextlib import closing

from repsnet.clinical import erasure
from repsnet.clinical.schemas import User
from repsnet.clinical.worklist import Worklist
from repsnet.data.ids import IdHasher
from repsnet.data.options import IngestOptions
from repsnet.errors import RepsNetError
from repsnet.inference.index_ops import IndexChange, change_index
from repsnet.inference.metadata import index_uri, open_model
from repsnet.progress import say, warn
from repsnet.retrieval.collection import Collection
from repsnet.retrieval.io import StoredIndex

_COMMAND = User(id="command", name="repsnet index")


def remove_patients(
    model: str, patients: Sequence[str], database: str, id_key: str | None
) -> IndexChange:
    """The index may know a patient by her id, or by its hash under `id_key`, or not at all."""
    index = index_uri(open_model(model)[0].uri)
    collection, hasher = StoredIndex(index).collection(), IdHasher(IngestOptions(id_key=id_key))
    indexed = {
        patient: [it for it in (patient, hasher.name("patient", patient)) if _has(collection, it)]
        for patient in patients
    }
    with closing(Worklist(database, create=False)) as worklist:
        listed = [it for it in indexed if erasure.has_patient(worklist.database, it)]
        for number, patient in enumerate(patients, 1):
            if not indexed[patient] and patient not in listed:
                raise RepsNetError(
                    f"--remove-patient, id {number}: neither the worklist nor the index has this "
                    "patient, so nothing was removed. Give the PatientID that the list shows."
                )
        for patient in listed:
            erased = worklist.remove_patient(patient, _COMMAND)
            say(
                f"erased from the worklist: studies {erased.studies:,}, signed reports "
                f"{erased.reports:,}, unsent documents {erased.unsent:,}"
            )
    for place, count in (("worklist", len(listed)), ("index", sum(map(bool, indexed.values())))):
        if count < len(indexed):
            remedy = " If ingest had another key, pass it as --id-key." * (place == "index")
            warn(f"the {place} had no record of {len(indexed) - count} of these patients.{remedy}")
    # Also those that it lacks: a dataset may have them, and the next model would then quote them.
    ids = [name for patient in patients for name in (patient, hasher.name("patient", patient))]
    return change_index(model, remove_patients=ids, unknown_ids=True)


def _has(collection: Collection, patient: str) -> bool:
    try:
        collection.without([patient], [])
    except RepsNetError:
        return False
    return True
