from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import text

import repsnet
from repsnet.clinical import erasure
from repsnet.clinical.database import is_postgres
from repsnet.clinical.errors import NotFoundError
from repsnet.clinical.schemas import Query
from repsnet.clinical.worklist import Worklist
from repsnet.data.phantoms import write_phantoms

from .desk import ANN, amend, arrive, reviewed, set_clock, sighting, sign


def deliver(worklist):
    for destination in ("pacs", "ris"):
        while claim := worklist.outbox.claim(destination):
            worklist.outbox.sent(claim)


def test_a_removed_patient_is_in_none_of_the_databases_files(worklist, database, request, tmp_path):
    def stored():
        folder = tmp_path
        if is_postgres(database):
            with worklist.database.writing() as connection:
                connection.execute(text("ANALYZE; CHECKPOINT"))
                own = "SELECT oid FROM pg_database WHERE datname = current_database()"
                folder = request.getfixturevalue("running_postgres").folder / "data" / "base"
                folder /= str(connection.scalar(text(own)))
        return b"".join(path.read_bytes() for path in folder.iterdir()).lower()

    hers = {"PatientID": "00777123", "PatientName": "Quixley^Zed"}
    arrive(worklist, 1)
    sign(worklist, signed := arrive(worklist, 424242, **hers), reviewed("Zebra lung."))
    amend(worklist, signed, "Okapi rib.")
    worklist.save(arrive(worklist, 3, **hers), ANN, reviewed("Tapir hip."), version=0, revision=1)
    worklist.intake.post([(b"walrus pixels", "")], ANN, "Narwhal pain", hers)
    traces = b"777123 quixley 1.2.424242 zebra okapi tapir walrus narwhal".split()
    before = stored()
    assert [trace for trace in traces if trace not in before] == []
    assert dict(worklist.remove_patient("777123", ANN)) == {"studies": 3, "reports": 1, "unsent": 4}
    after = stored()
    assert [trace for trace in traces if trace in after] == []
    worklist.intake.sighted([sighting(424242, 5, **hers)], 0)  # the PACS still has it
    assert [entry.id for entry in worklist.page(Query(show="all")).items] == [1]
    assert worklist.audit.page(signed).items[0].action == "removed"
    assert worklist.remove_patient("777123", ANN).studies == 0
    with pytest.raises(NotFoundError):
        worklist.remove_patient("unknown", ANN)


@pytest.mark.slow
def test_one_command_removes_a_patient_from_the_worklist_and_by_her_hash_from_the_model(tmp_path):
    table, key, model = write_phantoms(tmp_path, 14, size=32), tmp_path / "key", tmp_path / "run"
    key.write_text("k" * 32)
    header, *rows = table.read_text().splitlines()
    owned = (f"{row.partition(',')[0]},{row}" for row in rows)  # each study is one patient's
    table.write_text("\n".join([f"patient_id,{header}", *owned]))
    patient = "phantom-0-00000"
    repsnet.ingest(table, tmp_path / "data", id_key=key)
    repsnet.train("debug", tmp_path / "data", model, ["train.epochs=1"], local=True)
    with closing(Worklist(tmp_path / "list.db")) as worklist:
        arrive(worklist, 1, PatientID=patient), arrive(worklist, 2), arrive(worklist, 3)
        remove = partial(repsnet.index, model, worklist=tmp_path / "list.db", id_key=key)
        with pytest.raises(repsnet.RepsNetError, match="id 2: neither"):
            remove(remove_patients=[patient, "nobody"])
        assert len(worklist.page().items) == 3
        assert remove(remove_patients=["P2"]).removed == 0
        later = tmp_path / "later.csv"
        later.write_text(f"patient_id,{header}\nP2,{rows[0]}")
        repsnet.ingest(later, tmp_path / "later", id_key=key)
        assert repsnet.index(model, tmp_path / "later").barred == 1
        assert remove(remove_patients=[patient]).removed > 0
        assert [entry.id for entry in worklist.page().items] == [3]


def test_a_report_signed_under_her_id_goes_though_its_study_is_now_anothers(worklist):
    sign(worklist, arrive(worklist))
    arrive(worklist, PatientID="OTHER")
    assert worklist.remove_patient("P1", ANN).reports == 1
    assert worklist.entry(arrive(worklist, PatientID="OTHER")).state == "drafted"


def test_retention_erases_only_what_is_closed_and_delivered(worklist):
    old, amended, late, dismissed, unsent, unread = (arrive(worklist, n) for n in range(1, 7))
    for study in (old, amended, late):
        sign(worklist, study)
    arrive(worklist, 3, instances=2)
    worklist.dismiss(dismissed, ANN, version=0, revision=1)
    set_clock(worklist, days=2)
    amend(worklist, amended, "More.")
    deliver(worklist)
    set_clock(worklist)
    sign(worklist, unsent)
    set_clock(worklist, days=31)
    assert erasure.expire(worklist.database, worklist.audit, 30) == 2
    worklist.intake.sighted([sighting(1)], 0)
    left = {entry.id for entry in worklist.page(Query(show="all")).items}
    assert left == {amended, late, unsent, unread}
    assert worklist.audit.page(old).items[0].study_uid == "1.2.1"
    worklist.remove_patient("P1", ANN)
    assert {event.study_uid for event in worklist.audit.page(old).items} == {None}
