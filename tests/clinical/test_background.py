"""The loops, in this process, with a real model between Orthanc and hl7apy's receiver."""

import io
import itertools
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta

import pydicom
import pytest
from starlette.testclient import TestClient

import repsnet
from repsnet.clinical.polling import Poller
from repsnet.clinical.schemas import Query
from repsnet.clinical.watching import recent_weeks
from repsnet.clinical.worklist import Worklist
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.exports.reviewed import ReviewedReport
from repsnet.inference.replies import UNFAMILIAR
from repsnet.pacs import Pacs, PacsRefusedError
from repsnet.serving.routes import build_app
from repsnet.serving.worklist import background, drafting
from repsnet.serving.worklist.config import WorklistConfig

from .desk import ANN, amend, reviewed, sign
from .waiting import until

pytestmark = pytest.mark.slow


def altered(path, **tags):
    """Another image of a file's study."""
    dataset = pydicom.dcmread(path)
    dataset.SOPInstanceUID = pydicom.uid.generate_uid()
    dataset.update(tags)
    dataset.save_as(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def predictor(debug_run):
    loaded = repsnet.load(debug_run)
    loaded.card.modalities = ["DX"]
    return loaded


@pytest.fixture
def store(tmp_path):
    with closing(Worklist(tmp_path / "list.db", ["pacs", "ris"])) as opened:
        yield opened


@pytest.fixture
def serving(predictor, store, monkeypatch):
    monkeypatch.setattr(background, "_IDLE", 0.05)
    monkeypatch.setattr(background, "_PAUSES", dict.fromkeys(background._PAUSES, (0.2, 1)))
    monkeypatch.setattr(drafting, "_WAIT", 0.2)

    @contextmanager
    def serve(**settings):
        config = WorklistConfig(database=store.database.name, quiet_seconds=0, **settings)
        with TestClient(build_app(predictor, worklist=config), "http://127.0.0.1") as client:
            yield client

    return serve


@pytest.fixture
def phantom(tmp_path):
    seeds = itertools.count()

    def write(days_old=0):
        last, seed = datetime.now() - timedelta(days=days_old), next(seeds)
        return write_dicom_phantoms(tmp_path / str(seed), 1, seed, size=64, last=last)[0]

    return write


def listed(store, study, *states):
    """Its row, once it is in one of these states."""

    def row():
        entries = store.page(Query(show="all")).items
        own = (it for it in entries if it.tags.get("StudyInstanceUID") == study.uid)
        return next((it for it in own if it.state in states), None)

    return until(row)


def test_a_study_goes_from_the_pacs_to_a_signed_report_and_back(
    serving, store, orthanc, ris, phantom
):
    study = phantom()
    orthanc.send(*study.files)
    with serving(pacs=orthanc.url, ris=ris.address) as client:
        opened = store.open(uid := listed(store, study, "drafted").id, ANN)
        posted = [("image", ("a.dcm", file.read_bytes())) for file in study.files]
        direct = client.post("/v1/report", files=posted).json()
        drafted = [section.answer.answer for section in opened.draft.sections]
        assert drafted == [section["answer"]["answer"] for section in direct["sections"]]
        assert store.page(Query(finding=store.findings()[0])).items[0].probability > 0
        assert client.post(f"/v1/studies/{uid}/similar", json={}).json()["cases"]

        ris.stop()
        work = opened.draft.model_dump()
        work["sections"] = [section | {"confirmed": True} for section in work["sections"]]
        sign(store, uid, ReviewedReport.model_validate(work))
        signed = amend(store, uid, "More.")
        until(lambda: any("does not answer" in it.error for it in store.outbox.unsent().items))
        ris.start()
        until(lambda: not store.status().unsent)
        sent = [message.msh.msh_10.value for message in ris.messages]
        assert sent == [signature.control_id for signature in signed.signatures]
        stored = orthanc.files(Modality="SR", StudyInstanceUID=study.uid)
        uids = {pydicom.dcmread(io.BytesIO(file)).SOPInstanceUID for file in stored}
        assert uids == {signature.uid for signature in signed.signatures}
        assert len(orthanc.rest.get("/studies").json()) == 1

        until(lambda: "SR" in store.entry(uid).modalities)
        orthanc.send(*(other := phantom()).files)
        listed(store, other, "drafted")
        assert store.open(uid, ANN).revision == 1  # our own SRs are no late images
        orthanc.send(altered(study.files[0]))
        until(lambda: store.entry(uid).late)
        late = store.open(uid, ANN)
        assert late.signed == signed and late.images.pictures == opened.images.pictures + 1


def test_every_new_study_is_listed_whatever_its_date_kind_or_the_outage(
    serving, store, orthanc, phantom, caplog
):
    history, first, imported, scan, damaged = map(phantom, (30, 0, 400, 0, 0))
    orthanc.send(*history.files, *first.files)
    with serving(pacs=orthanc.url):
        listed(store, first, "drafted")
        until(lambda: "1 studies in the PACS are over 7 days old" in caplog.text)
    orthanc.send(*imported.files, altered(scan.files[0], Modality="CT"))
    orthanc.send(altered(damaged.files[0], PixelData=b"\0\0"))
    orthanc.stop()
    store.intake.redraft(1, ANN)
    with serving(pacs=orthanc.url):
        until(lambda: "does not answer" in store.status().pacs_error)
        orthanc.start()
        listed(store, imported, "drafted")
        entry = listed(store, scan, "undrafted")
        assert entry.note == "The model is for radiography, not CT."
        assert store.pictures(entry.id, ANN, 1)
        unreadable = listed(store, damaged, "undrafted")
        assert "image 1" in unreadable.note
        sign(store, unreadable.id, reviewed("Not readable."))
        until(lambda: orthanc.files(Modality="SR", StudyInstanceUID=damaged.uid))
        assert len(store.page(Query(show="all")).items) == 4
        assert listed(store, first, "drafted").note == ""
    with serving(pacs=orthanc.url, pacs_days=60):
        listed(store, history, "drafted")
    private = [value for it in (first, scan, damaged) for value in (it.uid, it.patient_id)]
    assert [value for value in private if value in caplog.text] == []


def test_a_pacs_that_refuses_takes_no_draft_away_and_holds_no_study_back(
    serving, store, orthanc, phantom, monkeypatch
):
    def refuse(*_):
        refusals.append(None)
        raise PacsRefusedError("It refused.", 404)

    refusals, posted, unsendable = [], phantom(), phantom()
    uid = store.intake.post([(file.read_bytes(), "") for file in posted.files], ANN)
    monkeypatch.setattr(drafting, "_WAIT", 0.01)
    with serving(pacs=orthanc.url):
        listed(store, posted, "drafted")
        with monkeypatch.context() as patch:
            patch.setattr(Pacs, "instances", refuse)
            orthanc.send(*posted.files)
            until(lambda: len(refusals) > 6)
        monkeypatch.setattr(Pacs, "retrieve", refuse)
        orthanc.send(*unsendable.files)
        assert listed(store, unsendable, "undrafted").note == "It refused."
        opened = store.open(uid, ANN)
        assert opened.draft and (opened.entry.source, opened.revision) == ("pacs", 1)


@pytest.mark.parametrize(("status", "counts"), [(404, True), (403, False)])
def test_a_study_whose_instances_the_pacs_will_not_list_can_be_dismissed(
    status, counts, serving, store, orthanc, phantom, monkeypatch
):
    def instances(pacs, uid):
        if uid == refused.uid:
            raise PacsRefusedError("It refused.", status)
        return usual(pacs, uid)

    usual, refused, other = Pacs.instances, phantom(), phantom()
    orthanc.send(*refused.files, *other.files)
    monkeypatch.setattr(Pacs, "instances", instances)
    if not counts:  # then polling asks for the instances too
        sighting = Poller.sighting
        monkeypatch.setattr(
            Poller, "sighting", lambda it, study: sighting(it, replace(study, instances=None))
        )
    monkeypatch.setattr(drafting, "_WAIT", 0.01)
    with serving(pacs=orthanc.url) as client:
        entry = listed(store, refused, "undrafted")
        assert entry.note == "It refused."
        seen = {"version": 0, "revision": store.open(entry.id, ANN).revision}
        client.post(f"/v1/studies/{entry.id}/dismiss", json=seen).raise_for_status()
        assert listed(store, refused, "dismissed") and listed(store, other, "drafted")


@pytest.mark.parametrize(("known", "state"), [([], "undrafted"), (["DX"], "drafted")])
def test_a_model_that_knows_no_modality_drafts_no_unfamiliar_study(
    known, state, predictor, serving, store, phantom, monkeypatch
):
    monkeypatch.setattr(predictor.card, "modalities", known)
    usual, odd = phantom(), phantom()
    stripes = pydicom.dcmread(odd.files[0]).pixel_array
    stripes[:], stripes[::2] = stripes.max(), stripes.min()
    with serving():
        store.intake.post([(usual.files[0].read_bytes(), "")], ANN)
        store.intake.post([(altered(odd.files[0], PixelData=stripes.tobytes()), "")], ANN)
        assert not listed(store, usual, "drafted").unfamiliar
        entry = listed(store, odd, "drafted", "undrafted")
        assert (entry.state, entry.unfamiliar, UNFAMILIAR in entry.note) == (state, True, not known)
        opened = store.open(entry.id, ANN)
        assert (bool(opened.draft), opened.images.pictures) == (bool(known), 1)
        store.intake.post([(altered(odd.files[0], PixelData=stripes.tobytes()), "")], ANN)
        until(lambda: store.open(entry.id, ANN).revision == 2)  # and it is not counted again
    [week] = recent_weeks(store.database, 1)
    assert (week.model, week.drafted, week.unfamiliar_share) == (predictor.fingerprint, 2, 0.5)


def test_a_posted_study_is_drafted_and_one_that_keeps_failing_is_listed(
    serving, store, phantom, monkeypatch
):
    def crash(*_):
        raise MemoryError

    with serving():
        good, bad = phantom(), phantom()
        store.intake.post([(good.files[0].read_bytes(), "a.dcm")], ANN)
        assert store.open(listed(store, good, "drafted").id, ANN).draft
        monkeypatch.setattr(background.claims, "LEASE", 0.1)
        monkeypatch.setattr(drafting, "described", crash)
        store.intake.post([(bad.files[0].read_bytes(), "a.dcm")], ANN)
        assert "failed 5 times" in listed(store, bad, "undrafted").note
