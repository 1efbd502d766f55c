from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from repsnet.clinical.errors import ConflictError
from repsnet.clinical.schemas import User
from repsnet.errors import RepsNetError
from repsnet.exports.reviewed import ReviewedSection
from repsnet.exports.signed import final_content
from repsnet.inference.planning import chosen_findings
from repsnet.inference.replies import Answer
from repsnet.models.task import ReportField

from .desk import (
    ANN,
    BOB,
    FLAGGED,
    UNCHECKED,
    amend,
    arrive,
    reviewed,
    set_clock,
    sighting,
    sign,
    task,
)

FRESH = {"version": 0, "revision": 1}


def test_of_readers_who_save_or_sign_at_once_only_one_succeeds(worklist):
    study = arrive(worklist)

    def attempt(number):
        user, report = User(id=str(number), name="", roles={"reader"}), reviewed(f"No. {number}.")
        with suppress(ConflictError):
            if number % 2:
                worklist.save(study, user, report, **FRESH)
            else:
                worklist.sign(study, user, report, task(), **FRESH)
            return report.sections[-1].text

    with ThreadPoolExecutor(6) as pool:
        [winner] = filter(None, pool.map(attempt, range(6)))
    assert worklist.open(study, ANN).work.sections[-1].text == winner


def test_a_change_that_is_sent_twice_is_made_once(worklist):
    study, report = arrive(worklist), reviewed("Mine.")
    assert [worklist.save(study, ANN, report, **FRESH) for _ in "12"] == [1, 1]
    for user, other in ((BOB, report), (ANN, reviewed("From another tab."))):
        with pytest.raises(ConflictError, match="Ann Roe has changed"):
            worklist.save(study, user, other, **FRESH)
    assert [worklist.sign(study, ANN, report, task(), version=1, revision=1) for _ in "12"] == [
        2,
        2,
    ]
    assert [worklist.amend(study, ANN, "More.", version=2, revision=1) for _ in "12"] == [3, 3]
    opened = worklist.open(study, ANN)
    assert (len(opened.signed.addenda), len(opened.deliveries)) == (1, 4)


def test_an_unchecked_sentence_is_confirmed_or_removed_before_signing(worklist):
    study = arrive(worklist)
    for text in (None, f"{UNCHECKED} Mine."):
        with pytest.raises(RepsNetError, match="1 sentence that the model cannot vouch for"):
            sign(worklist, study, reviewed(text, confirmed=False))
    with pytest.raises(RepsNetError, match="Only a reader"):
        sign(worklist, study, user=User(id="key", name="A machine"))
    assert worklist.status().unsent == 0
    assert sign(worklist, study, reviewed(FLAGGED, confirmed=False)).text == FLAGGED
    assert UNCHECKED in sign(worklist, arrive(worklist, 2), reviewed(confirmed=[UNCHECKED])).text


def test_a_signed_report_only_gains_addenda(worklist):
    study = arrive(worklist)
    with pytest.raises(ConflictError, match="not signed yet"):
        amend(worklist, study, "Early.")
    signed = sign(worklist, study)
    with pytest.raises(ConflictError, match="add an addendum"):
        worklist.save(study, ANN, reviewed("Other."), version=1, revision=1)
    with pytest.raises(ConflictError, match="add an addendum"):
        sign(worklist, study, reviewed("Other."))
    amended = amend(worklist, study, "A rib is broken.")
    assert amended.model_copy(update={"addenda": []}) == signed
    assert [it.signer for it in amended.signatures] == ["Ann Roe", "Bob Poe"]
    assert [it.report for it in worklist.signed_studies()] == [amended]


@pytest.mark.parametrize(
    ("changes", "findings", "added", "removed"),
    [
        ({}, {"Pleural Effusion": "possible"}, [], []),
        ({"text": "Large pneumothorax."}, {}, ["Pneumothorax"], ["Pleural Effusion"]),
        (
            {"text": "See above.", "effusion": "no", "pneumothorax": "yes"},
            {"Pleural Effusion": "absent", "Pneumothorax": "present"},
            ["Pneumothorax"],
            ["Pleural Effusion"],
        ),
    ],
)
def test_a_signed_finding_is_the_readers_or_stands_in_the_text(changes, findings, added, removed):
    content = final_content(reviewed(**changes), task())
    assert {it.name: it.status for it in content.findings} == findings
    assert (content.added, content.removed) == (added, removed)


def test_a_choice_among_findings_is_flagged_and_signed_with_its_code():
    question, counts = "What is the main finding?", {"pneumothorax": 3, "nodule": 2, "none": 1}
    field = ReportField(question=question, kind="closed", answers=counts)
    chooser = task().replaced(fields=[field], answers=list(counts), answer_counts=counts)
    others = [{"answer": "nodule", "confidence": 0.3}, {"answer": "none", "confidence": 0.1}]
    said = {"answer": "pneumothorax", "confidence": 0.6, "alternatives": others}
    answer = Answer(question=question, kind="closed", **said)
    assert [(it.name, it.status, it.probability) for it in chosen_findings(chooser, [answer])] == [
        ("Pneumothorax", "possible", 0.6),
        ("Lung Lesion", "absent", 0.3),
    ]
    for text, coded in {"Possible pneumothorax.": [("36118008", "possible")], "Clear.": []}.items():
        report = reviewed(text)
        report.sections[:2] = [ReviewedSection(title="Finding", answer=answer)]
        assert [
            (it.code.value, it.status) for it in final_content(report, chooser).findings
        ] == coded


def test_beside_a_text_only_the_readers_closed_answers_are_signed():
    report, guess = reviewed(), Answer(question="Side?", answer="left", confidence=1, kind="closed")
    report.sections += [
        ReviewedSection(title="Guessed", answer=guess),
        ReviewedSection(title="Confirmed", answer=guess, confirmed=True),
    ]
    assert [it.title for it in final_content(report, task()).sections] == ["Findings", "Confirmed"]
    del report.sections[:3]
    assert [it.title for it in final_content(report, task()).sections] == ["Guessed", "Confirmed"]


def test_an_empty_report_is_not_signed():
    with pytest.raises(RepsNetError, match="it is empty"):
        final_content(reviewed(" "), task())


def test_a_late_image_keeps_the_readers_work_and_must_be_seen_before_signing(worklist):
    study = arrive(worklist)
    arrive(worklist, instances=2)
    assert not worklist.entry(study).late  # nobody had begun
    worklist.save(study, ANN, reviewed("Mine."), version=0, revision=2)
    arrive(worklist, instances=3, effusion=0.8)
    worklist.save(study, ANN, reviewed("Mine, still."), version=1, revision=2)
    with pytest.raises(ConflictError, match="images or details have changed"):
        worklist.sign(study, ANN, reviewed("Mine, still."), task(), version=2, revision=2)
    opened = worklist.open(study, ANN)
    assert opened.entry.late and opened.work.sections[-1].text == "Mine, still."
    assert opened.draft.sections[0].answer.finding.probability == 0.8
    assert len(worklist.pictures(study, ANN, opened.revision)) == 3
    sign(worklist, study, opened.work)
    assert worklist.page().items == []


def test_a_late_image_brings_a_signed_study_back_to_the_list(worklist):
    signed = sign(worklist, study := arrive(worklist))
    arrive(worklist, instances=2)
    [entry] = worklist.page().items
    assert (entry.state, entry.late, worklist.open(study, ANN).signed) == ("signed", True, signed)
    worklist.dismiss(study, BOB, version=1, revision=2)
    assert worklist.page().items == [] and worklist.entry(study).state == "signed"


@pytest.mark.parametrize("tags", [{"PatientID": "OTHER"}, {"PatientBirthDate": "1960-01-02"}])
def test_nothing_is_signed_for_a_patient_whom_the_reader_has_not_seen(worklist, tags):
    study = arrive(worklist)
    worklist.intake.sighted([sighting(1, **tags)], 20)
    with pytest.raises(ConflictError, match="details have changed"):
        worklist.sign(study, ANN, reviewed(), task(), **FRESH)
    assert sign(worklist, study).tags.items() >= tags.items()
    worklist.intake.sighted([sighting(1, PatientID="A THIRD")], 20)
    assert worklist.entry(study).late
    with pytest.raises(ConflictError, match="under another patient"):
        amend(worklist, study, "More.")


def test_the_audit_trail_says_who_did_what_and_nothing_quotes_other_patients(worklist):
    study = arrive(worklist)
    assert "ANOTHER PATIENT" not in worklist.open(study, ANN).model_dump_json()
    worklist.pictures(study, ANN, 1), worklist.pictures(study, BOB, 1)
    for version, minutes in enumerate((0, 1, 6)):
        set_clock(worklist, minutes=minutes)
        worklist.save(study, ANN, reviewed(f"Secret {version}."), version=version, revision=1)
    worklist.sign(study, BOB, reviewed("Secret."), task(), version=3, revision=1)
    worklist.exported(study, ANN, "fhir")
    first = worklist.audit.page(study, limit=3)
    events = [*first.items, *worklist.audit.page(study, first.next).items][::-1]
    assert [f"{it.user_id} {it.action}" for it in events] == [
        *("ann opened", "bob opened", "ann changed", "ann changed", "bob signed", "ann exported")
    ]
    assert {it.study_uid for it in events} == {"1.2.1"} and "Secret" not in repr(events)
    assert "ANOTHER PATIENT" not in worklist.open(study, ANN).model_dump_json()


def test_an_addendum_waits_for_its_report_and_a_dead_senders_is_taken_over(worklist):
    sign(worklist, study := arrive(worklist))
    amend(worklist, study, "More.")
    outbox = worklist.outbox
    dead = outbox.claim("ris")
    assert outbox.document(dead).addenda == [] and outbox.claim("ris") is None
    set_clock(worklist, seconds=30)
    outbox.failed(again := outbox.claim("ris"), "It is away.", refused=False)
    outbox.sent(dead)  # too late to count
    assert again.row.identifier == dead.row.identifier and outbox.claim("ris") is None
    assert [it.error for it in outbox.unsent().items] == ["", "It is away.", "", ""]
    outbox.retry(study, ANN)
    outbox.sent(outbox.claim("ris"))
    assert len(outbox.document(outbox.claim("ris")).addenda) == 1
    assert worklist.status().unsent == worklist.entry(study).unsent == 3
