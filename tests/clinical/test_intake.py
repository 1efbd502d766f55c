from concurrent.futures import ThreadPoolExecutor

import pytest

from repsnet.clinical.errors import ConflictError
from repsnet.clinical.schemas import Draft, Images
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.errors import RepsNetError

from .desk import ANN, arrive, drafted, set_clock, sighting, sign


def test_a_study_is_drafted_once_it_has_been_quiet(worklist):
    intake = worklist.intake
    for seconds, instances in ((0, 1), (15, 2), (30, 2)):
        set_clock(worklist, seconds=seconds)
        intake.sighted([sighting(1, instances)], 20)
        assert intake.claim(pacs=True) is None
    set_clock(worklist, seconds=36)
    claim = intake.claim(pacs=True)
    intake.sighted([sighting(1, 3)], 20)  # while the model works on two images
    intake.finish(claim, Draft(Images(), report=drafted()))
    assert [entry.state for entry in worklist.page().items] == ["arriving"]


def test_replicas_list_and_claim_each_study_once(worklist):
    def replica(_):
        worklist.intake.sighted([sighting(number) for number in range(12)], 0)
        return [claim.row.uid for claim in iter(lambda: worklist.intake.claim(pacs=True), None)]

    with ThreadPoolExecutor(3) as pool:
        claimed = [uid for uids in pool.map(replica, range(3)) for uid in uids]
    assert sorted(claimed) == sorted(f"1.2.{number}" for number in range(12))


def test_posting_again_adds_only_new_images(worklist, tmp_path):
    [study] = write_dicom_phantoms(tmp_path, 1, size=32)
    first = study.files[0].read_bytes()
    uid = worklist.intake.post([(first, "a.dcm")], ANN)
    worklist.intake.finish(worklist.intake.claim(pacs=False), Draft(Images()))
    assert worklist.intake.post([(first, "b.dcm")], ANN) == uid
    assert worklist.intake.claim(pacs=False) is None and len([*worklist.files(uid)]) == 1
    with pytest.raises(RepsNetError, match="the files have another"):
        worklist.intake.post([(first, "a.dcm")], ANN, tags={"PatientID": "other"})
    other = first.replace(study.patient_id.encode(), b"X" * len(study.patient_id))
    with pytest.raises(ConflictError, match="another PatientID"):
        worklist.intake.post([(other, "a.dcm")], ANN)
    ids = {worklist.intake.post([(b"png", "")], ANN, tags={"PatientID": it}) for it in "aba"}
    assert len(ids) == 2


def test_the_pacs_takes_over_a_posted_study_unless_it_is_another_patients(worklist, tmp_path):
    hers, clashing = phantoms = write_dicom_phantoms(tmp_path, 2, size=32)
    for phantom in phantoms:
        worklist.intake.post([(phantom.files[0].read_bytes(), "")], ANN)
        worklist.intake.finish(worklist.intake.claim(pacs=False), Draft(Images()))
    sign(worklist, 1)
    tags = {"StudyInstanceUID": hers.uid, "PatientID": hers.patient_id}
    worklist.intake.sighted([sighting(1, modality="SR", **tags)], 0)
    assert (worklist.entry(1).source, worklist.entry(1).late) == ("posted", False)
    arrive(worklist, instances=3, **tags)
    arrive(worklist, 9, StudyInstanceUID=clashing.uid)
    assert [(it.source, it.tags["PatientID"], it.late) for it in worklist.page().items] == [
        ("pacs", hers.patient_id, True),
        ("posted", clashing.patient_id, False),
        ("pacs", "P9", False),
    ]
    sign(worklist, 2)
    assert [it.destination for it in worklist.open(2, ANN).deliveries] == ["ris"]


def test_posted_images_that_share_a_uid_are_refused_rather_than_lost(worklist, tmp_path):
    [study] = write_dicom_phantoms(tmp_path, 1, size=32)
    first = study.files[0].read_bytes()
    with pytest.raises(RepsNetError, match="a and b differ, but have one SOPInstanceUID"):
        worklist.intake.post([(first, "a"), (first[:-2] + b"ab", "b")], ANN)
    assert worklist.intake.post([(first, "a"), (first, "its copy")], ANN)
