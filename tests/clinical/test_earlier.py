"""The rules that choose an earlier study, and what becomes of the copy that a later one keeps."""

import pytest

from repsnet.clinical import earlier, erasure
from repsnet.clinical.errors import NotFoundError
from repsnet.clinical.schemas import Draft, Earlier, Images

from .desk import ANN, amend, arrive, drafted, reviewed, set_clock, sighting, sign


@pytest.mark.parametrize(
    ("tags", "taken"),
    [
        ({"StudyDate": "2024-01-30", "StudyTime": ""}, True),
        ({"StudyTime": "10:14:59.9"}, True),
        ({"StudyTime": "0959", "modality": "DX"}, True),
        ({"StudyTime": "101500"}, False),
        ({"StudyTime": "10"}, False),
        ({"StudyTime": ""}, False),
        ({"StudyDate": ""}, False),
        ({"StudyTime": "09", "modality": "CT"}, False),
        ({"StudyTime": "09", "PatientID": "0P1"}, False),
        ({"StudyTime": "09", "AccessionNumber": "A1"}, False),
        ({"StudyDate": "2024-01-30", "AccessionNumber": "A1"}, True),
    ],
)
def test_only_what_is_surely_hers_and_surely_before_is_a_candidate(tags, taken):
    assert (
        bool(earlier.candidates(sighting(1), [sighting(2, **{"PatientID": "P1"} | tags)])) == taken
    )


@pytest.mark.parametrize("patient", ["", "ANONYMOUS"])
def test_studies_without_a_real_id_are_nobodys_earlier_ones(patient):
    other = sighting(2, PatientID=patient, StudyDate="2020-01-01")
    assert not earlier.candidates(sighting(1, PatientID=patient), [other])


def compare(worklist, study, uid="1.2.1"):
    worklist.intake.redraft(study, ANN)
    kept = Earlier(uid=uid, tags={}, images=Images(), report="Zebra lung.")
    draft = Draft(Images(marker="1"), [], drafted(), earlier=kept, earlier_pictures=[b"old film"])
    worklist.intake.finish(worklist.intake.claim(pacs=True), draft)
    return worklist.open(study, ANN).revision


@pytest.fixture
def follow_up(worklist):
    """An earlier study, and a later one that was compared with it."""
    before, today = arrive(worklist, 1), arrive(worklist, 2, PatientID="P1", StudyDate="2024-06-01")
    assert worklist.pictures(today, ANN, compare(worklist, today), earlier=True) == [b"old film"]
    return before, today


def test_a_signed_study_keeps_the_earlier_one_that_its_signer_saw(worklist, follow_up):
    before, today = follow_up
    sign(worklist, today)
    sign(worklist, before, reviewed("Clear."))
    amend(worklist, before, "A rib is broken.")
    assert earlier.signed_text(worklist.database, "1.2.1", "P1") == "Clear.\n\nA rib is broken."
    assert earlier.signed_text(worklist.database, "1.2.1", "P2") is None
    assert worklist.intake.claim(pacs=True) is None
    compare(worklist, today, "1.2.9")
    assert (worklist.earlier(today).uid, worklist.entry(today).late) == ("1.2.1", False)


def test_a_study_that_is_now_another_patients_loses_its_earlier_one_at_once(worklist, follow_up):
    worklist.intake.sighted([sighting(2, PatientID="OTHER")], 60)
    with pytest.raises(NotFoundError):
        worklist.pictures(follow_up[1], ANN, worklist.open(follow_up[1], ANN).revision, True)


@pytest.mark.parametrize("state", ["editing", "signed"])
@pytest.mark.parametrize("correction", [{"PatientID": "OTHER"}, {"StudyDate": "2024-07-01"}])
def test_an_earlier_study_that_the_pacs_corrects_is_withdrawn_although_it_is_not_listed(
    worklist, state, correction
):
    today = arrive(worklist, 2, PatientID="P1", StudyDate="2024-06-01")
    worklist.intake.pass_over(["1.2.1"])
    seen = {"version": 0, "revision": compare(worklist, today)}
    if state == "signed":
        sign(worklist, today)
    else:
        worklist.save(today, ANN, reviewed(), **seen)
    worklist.intake.sighted([sighting(1)], 0, recent=False)
    assert worklist.earlier(today) and not worklist.entry(today).late
    for _ in range(2):
        worklist.intake.sighted([sighting(1, **correction)], 0, recent=False)
    opened = worklist.open(today, ANN)
    assert worklist.earlier(today) is None and "Do not rely" in opened.images.earlier_note
    assert (opened.revision, opened.entry.late) == (seen["revision"] + 1, True)
    assert [entry.id for entry in worklist.page().items] == [today]
    assert bool(worklist.intake.claim(pacs=True)) == (state == "editing")


def test_a_study_whose_date_is_corrected_looks_for_its_earlier_one_again(worklist, follow_up):
    worklist.intake.sighted([sighting(2, PatientID="P1", StudyDate="2020-06-01")], 0)
    assert not worklist.intake.is_current(worklist.intake.claim(pacs=True), "1")


def test_saved_work_says_when_it_was_done_beside_another_earlier_study(worklist, follow_up):
    today = follow_up[1]
    worklist.save(today, ANN, reviewed(), version=0, revision=2)
    compare(worklist, today)
    assert not worklist.open(today, ANN).other_earlier
    revision = compare(worklist, today, "1.2.9")
    assert worklist.open(today, ANN).other_earlier
    worklist.save(today, ANN, reviewed(), version=1, revision=revision)
    assert not worklist.open(today, ANN).other_earlier


def test_a_removal_finds_her_study_where_it_was_taken_for_anothers_earlier_one(worklist, follow_up):
    sign(worklist, today := follow_up[1])
    arrive(worklist, 1, PatientID="HERS")
    worklist.remove_patient("HERS", ANN)
    assert worklist.earlier(today) is None
    assert "1.2.1" not in {event.study_uid for event in worklist.audit.page().items}


@pytest.mark.parametrize("by", ["removal", "retention"])
def test_the_copy_goes_with_the_later_study(worklist, follow_up, by):
    worklist.dismiss(follow_up[1], ANN, version=0, revision=2)
    set_clock(worklist, days=2)
    if by == "removal":
        worklist.remove_patient("P1", ANN)
    else:
        erasure.expire(worklist.database, worklist.audit, 1)
    with worklist.database.reading() as connection:
        left = "SELECT 1 FROM earlier UNION SELECT 1 FROM pictures WHERE earlier"
        assert not connection.exec_driver_sql(left).all()
