"""Series, clips and earlier studies: sent to the server, and taken from Orthanc by the worklist."""

import base64
import io
import json
import os
import shutil
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import psutil
import pydicom
import pytest
from PIL import Image
from starlette.testclient import TestClient

import repsnet
from repsnet.clinical import intake
from repsnet.clinical.schemas import Query
from repsnet.clinical.worklist import Worklist
from repsnet.data.dataset import Dataset
from repsnet.data.dicom_phantoms import write_dicom_follow_ups
from repsnet.data.phantom_series import write_series_phantoms
from repsnet.exports.sr import as_verified_sr
from repsnet.imaging.opening import open_study
from repsnet.inference.inputs import StudyInput
from repsnet.inference.study_parts import parts_of
from repsnet.pacs import Pacs, PacsUnavailableError
from repsnet.serving.client import ask
from repsnet.serving.engine import LocalBackend
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import Job, ModelInputs, Sampling
from repsnet.serving.routes import app_for, build_app
from repsnet.serving.worklist import background
from repsnet.serving.worklist.config import WorklistConfig

from .desk import ANN, arrive, reviewed, sign
from .waiting import until

pytestmark = pytest.mark.slow

URL, SLICES, OLD_REPORT = "http://127.0.0.1", 120, "Small left pleural effusion."


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volume")
    write_series_phantoms(folder, 1, seed=5, size=64, slices=SLICES)
    return next((folder / "series").iterdir())


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    write_series_phantoms(folder, 1, kind="clip", size=64, slices=70)
    return next((folder / "series").iterdir())


@pytest.fixture(scope="module")
def zipped(volume):
    return Path(shutil.make_archive(str(volume.parent.parent / "volume"), "zip", volume))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return write_dicom_follow_ups(tmp_path_factory.mktemp("pair"), 1, seed=3, size=64)


@pytest.fixture(scope="module")
def client(whole_model):
    return TestClient(build_app(whole_model), URL)


@pytest.fixture
def store(tmp_path):
    with closing(Worklist(tmp_path / "list.db")) as opened:
        yield opened


@pytest.fixture
def desk(whole_model, store, orthanc, monkeypatch):
    """A worklist in this process, which lists only what the PACS has of the last day."""
    monkeypatch.setattr(background, "_IDLE", 0.05)
    monkeypatch.setattr(background, "_PAUSES", dict.fromkeys(background._PAUSES, (0.2, 1)))
    config = WorklistConfig(
        database=store.database.name, pacs=orthanc.url, quiet_seconds=0, pacs_days=0
    )
    return TestClient(build_app(whole_model, worklist=config), URL)


def parts(files, field="image"):
    return [(field, (Path(file).name, Path(file).read_bytes())) for file in files]


def lines(response):
    return [json.loads(line) for line in response.raise_for_status().text.splitlines()]


def hounsfield(line):
    values = np.frombuffer(zlib.decompress(base64.b64decode(line["hounsfield"])), "<i2")
    return values.reshape(line["height"], line["width"])


def picture(line):
    return Image.open(io.BytesIO(base64.b64decode(line["picture"])))


def stored_values(volume):
    """The slices from the feet up, as pydicom reads them."""
    slices = sorted(
        map(pydicom.dcmread, volume.iterdir()), key=lambda it: it.ImagePositionPatient[2]
    )
    return np.array([it.pixel_array.astype(int) - 1024 for it in slices])


def copy_of(files, name, **tags):
    """The files as another study, whose UIDs `name` decides."""
    copies = []
    for dataset in map(pydicom.dcmread, files):
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            setattr(
                dataset,
                keyword,
                pydicom.uid.generate_uid(entropy_srcs=[name, dataset.get(keyword)]),
            )
        dataset.update({"AccessionNumber": name} | tags)
        dataset.save_as(file := io.BytesIO())
        copies.append(file.getvalue())
    return copies


def day(ago):
    return f"{datetime.now() - timedelta(days=ago):%Y%m%d}"


def drafted(store, accession):
    def entry():
        return next(iter(store.page(Query(show="drafted", search=accession)).items), None)

    return store.open(until(entry).id, ANN)


def answers(report):
    return [section.answer.model_dump(exclude={"evidence"}) for section in report.sections]


def test_a_series_as_files_or_a_zip_and_a_clip_get_the_reply_of_predict(
    client, whole_model, volume, zipped, clip, nearly
):
    shuffled = sorted(volume.iterdir(), key=lambda file: file.name[::-1])
    for source, files, length in (
        (volume, shuffled, SLICES),
        (volume, [zipped], SLICES),
        (clip, [clip], 70),
    ):
        reply = client.post("/v1/answer", files=parts(files), data={"heatmaps": True}).json()
        assert reply == nearly(whole_model.answer(source, heatmaps=True).model_dump(mode="json"))
        assert reply["series"][0]["read"] == list(range(length))
    similar = client.post("/v1/similar", files=parts([zipped])).json()
    assert similar == nearly(whole_model.similar(volume).model_dump(mode="json"))


def test_the_page_gets_every_slice_with_its_values_and_every_frame(client, volume, zipped, clip):
    shown = client.post("/v1/pictures", files=parts([zipped])).json()
    [series] = shown["series"]
    assert (shown["pictures"], series["length"], series["hounsfield"]) == ([], SLICES, True)
    slices = lines(client.post("/v1/slices", files=parts([zipped])))
    assert [it["index"] for it in slices] == [it["index"] for it in series["positions"]]
    assert np.array_equal(list(map(hounsfield, slices)), stored_values(volume))
    frames = lines(client.post("/v1/slices", files=parts([clip])))
    assert [picture(it).size for it in frames] == [(64, 64)] * 70


def test_a_damaged_slice_or_clip_is_named_and_never_passed_over(client, volume, clip):
    files = parts(sorted(volume.iterdir()))
    name, damaged = files[100][1][0], pydicom.dcmread(sorted(volume.iterdir())[100])
    damaged.file_meta.TransferSyntaxUID = pydicom.uid.RLELossless  # so its header is sound
    damaged.PixelData = pydicom.encaps.encapsulate([bytes(100)])
    damaged.save_as(content := io.BytesIO())
    files[100] = ("image", (name, content.getvalue()))
    refused = client.post("/v1/report", files=files)
    assert (refused.status_code, refused.json()["detail"][: len(name)]) == (422, name)
    assert name in lines(client.post("/v1/slices", files=files))[-1]["detail"]
    cut = client.post("/v1/answer", files={"image": ("cut.mp4", clip.read_bytes()[:3000])})
    assert (cut.status_code, "cut short" in cut.text) == (422, True)


def test_an_earlier_study_is_read_as_predict_does_and_a_wrong_one_is_refused(
    client, whole_model, pair, volume, tmp_path
):
    old, new = (study.files for study in pair)
    sent = parts(new) + parts(old, "earlier")
    reply = client.post("/v1/answer", files=sent, data={"earlier_report": OLD_REPORT}).json()
    expected = whole_model.answer(new, earlier=old, earlier_report=OLD_REPORT)
    assert reply["compared"] and reply == expected.model_dump(mode="json")
    as_file = [*sent, ("earlier_report", ("report.txt", OLD_REPORT.encode("utf-16")))]
    assert client.post("/v1/answer", files=as_file).json() == reply
    assert client.post("/v1/pictures", files=sent).json()["earlier"]["pictures"]
    blank = [*parts(new), ("earlier", ("", b""))]
    assert not client.post("/v1/report", files=blank).json()["compared"]
    others = [("earlier", ("a.dcm", it)) for it in copy_of(old, "B", PatientID="OTHER")]
    for wrong in (parts(old) + parts(new, "earlier"), parts(new) + others):
        for route in ("report", "pictures"):
            assert client.post(f"/v1/{route}", files=wrong).json()["detail"][:8] == "earlier:"
    for at, content in enumerate(copy_of(sorted(volume.iterdir())[:50], "BEFORE")):
        (tmp_path / f"{at}.dcm").write_bytes(content)
    sent = parts(volume.iterdir()) + parts(tmp_path.iterdir(), "earlier")
    expected = whole_model.answer(volume, earlier=tmp_path).model_dump(mode="json")
    assert client.post("/v1/answer", files=sent).json() == expected


@pytest.mark.parametrize("settles", [True, False])
def test_no_pool_of_one_model_reaches_another_in_a_roll_out(
    whole_model, whole_run, volume, zipped, settles
):
    newer = repsnet.load(whole_run)
    newer.fingerprint, seen = "newer", []
    replicas = [LocalBackend(whole_model), LocalBackend(newer)]

    class RollingOut:
        async def run(self, job):
            seen.append(job.pools)
            return await replicas[len(seen) > 2 if settles else len(seen) // 2 % 2].run(job)

    offer = ServerInfo.of(whole_model.fingerprint, whole_model.card)
    response = TestClient(app_for(RollingOut(), offer, None), URL).post(
        "/v1/answer", files=parts([zipped])
    )
    if settles:
        assert response.json() == newer.answer(volume).model_dump(mode="json")
        assert seen == [True] * 6 + [False]  # the third part is refused, and it starts again
    else:
        assert (response.status_code, "was replaced" in response.text) == (503, True)


def test_a_series_stays_in_the_pacs_and_its_slices_come_from_there(
    desk, store, orthanc, whole_model, volume, tmp_path
):
    files = sorted(volume.iterdir())
    orthanc.send(*copy_of(files, "TODAY", StudyDate=day(0)))
    orthanc.send(*copy_of(files[40:80], "BEFORE", StudyDate=day(30)))
    with desk:
        opened = drafted(store, "TODAY")
        assert opened.draft.compared and opened.draft.series[0].read == list(range(SLICES))
        assert len(opened.images.references) == SLICES
        path, seen = f"/v1/studies/{opened.entry.id}", {"revision": opened.revision}
        shown = desk.get(f"{path}/pictures", params=seen).json()
        assert [it["series"][0]["length"] for it in (shown, shown["earlier"])] == [SLICES, 40]
        for earlier, first in ((False, 10), (True, 50)):
            block = seen | {"start": 10, "count": 5, "earlier": earlier}
            slices = lines(desk.get(f"{path}/slices", params=block))
            assert np.array_equal(list(map(hounsfield, slices)), stored_values(volume)[first:][:5])
        cases = desk.post(f"{path}/similar", json={}).json()["cases"]
        assert cases == whole_model.similar(volume).model_dump(mode="json")["cases"]
        assert desk.get(f"{path}/slices", params={"revision": 9}).status_code == 409
        assert desk.get(f"{path}/slices", params=seen | {"series": 1}).status_code == 404
        orthanc.stop()
        assert desk.get(f"{path}/slices", params=seen).status_code == 503
    with store.database.reading() as connection:
        assert not connection.exec_driver_sql(
            "SELECT 1 FROM pictures UNION SELECT 1 FROM files"
        ).all()


def test_a_clip_comes_from_the_pacs_frame_by_frame(desk, store, orthanc, pair):
    loop = pydicom.dcmread(pair[1].files[0])
    shades = np.arange(40, dtype=np.uint8)[:, None, None] * np.full((32, 32), 6, np.uint8)
    loop.set_pixel_data(shades, "MONOCHROME2", 8)
    loop.SOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
    loop.Modality, loop.FrameTime = "US", 40
    loop.save_as(file := io.BytesIO(), enforce_file_format=True)
    orthanc.send(file.getvalue())
    with desk:
        opened = drafted(store, loop.AccessionNumber)
        frames = lines(desk.get(f"/v1/studies/{opened.entry.id}/slices?revision=1&start=30"))
    assert [(it.axis, len(it.read)) for it in opened.draft.series] == [("time", 40)]
    assert [picture(it).getpixel((9, 9)) for it in frames] == pytest.approx(
        shades[30:, 0, 0], abs=1
    )


def test_a_small_request_waits_for_one_step_of_a_series(whole_model, volume, pair, monkeypatch):
    def job(files, **options):
        part = next(parts_of(open_study(files), sampling.images))
        return Job(
            StudyInput((), ["Is it normal?"]), inputs=[ModelInputs(sampling, part)], **options
        )

    def steps(part):
        waiting = backend.submit(small)
        for step in usual(part):
            yield step
            answered.append(waiting.done())

    sampling, usual, answered = Sampling.of(whole_model.card), whole_model.pool_in_steps, []
    backend, small = LocalBackend(whole_model), job(pair[1].files[:1])
    monkeypatch.setattr(whole_model, "pool_in_steps", steps)
    assert isinstance(backend.submit(job([volume], pools=True)).result(60).result, bytes)
    assert len(answered) >= 3 and all(answered)


def test_a_posted_zip_or_clip_is_drafted_shown_and_learned_from_whole(
    desk, store, whole_model, volume, zipped, clip, tmp_path, monkeypatch
):
    with desk:
        for file, length in ((zipped, SLICES), (clip, 70)):
            study = desk.post("/v1/studies", files=parts([file])).json()["id"]
            draft = until(lambda study=study: store.open(study, ANN).draft)
            assert answers(draft) == answers(whole_model.report(file, heatmaps=True))
            slices = desk.get(f"/v1/studies/{study}/slices", params={"revision": 1, "start": 60})
            assert [it["index"] for it in lines(slices)] == list(range(60, length))
            sign(store, study, reviewed("No nodule."))
        monkeypatch.setattr(intake, "MAX_POSTED_BYTES", zipped.stat().st_size + 1)
        assert "to the PACS" in desk.post("/v1/studies", files=parts([zipped])).json()["detail"]
    assert learned(store, tmp_path, None, lambda it: len(it.series[0].slices)) == [70, SLICES]


def learned(store, folder, pacs, measure):
    """Of each study that ingest makes of the signed reports."""
    repsnet.ingest(store.database.name, folder / "data", pacs=pacs)
    data = Dataset(str(folder / "data"))
    return sorted(
        measure(case.study)
        for split in ("train", "validation", "test")
        for case in data.cases(split)
    )


def test_the_latest_comparable_study_of_the_patient_is_the_earlier_one(
    desk, store, orthanc, whole_model, pair, tmp_path
):
    old, new = pair
    today = {"StudyDate": day(0), "StudyTime": "120000"}
    unfit = {
        "LATER": today | {"StudyTime": "120001"},
        "UNTIMED": today | {"StudyTime": ""},
        "CT": {"Modality": "CT"},
        "KNEE": {"BodyPartExamined": "KNEE"},
        "ISSUER": {"IssuerOfPatientID": "ELSEWHERE"},
        "CASE": {"PatientID": old.patient_id.lower()},
    }
    for name, tags in unfit.items():
        orthanc.send(*copy_of(old.files, name, **{"StudyDate": day(2)} | tags))
    orthanc.send(*old.files, *copy_of(old.files, "OLDER", StudyDate="20000101"))
    orthanc.send(*copy_of(new.files, "TODAY", **today))
    with closing(Worklist(tmp_path / "elsewhere.db")) as elsewhere:
        tags = {"StudyInstanceUID": old.uid, "PatientID": old.patient_id}
        tags |= {"AccessionNumber": old.accession, "StudyDate": f"{old.acquired:%Y-%m-%d}"}
        signed = sign(elsewhere, arrive(elsewhere, **tags), reviewed(OLD_REPORT))
        orthanc.send(as_verified_sr(signed))
    with desk:
        opened = drafted(store, "TODAY")
        path = f"/v1/studies/{opened.entry.id}/pictures?revision={opened.revision}"
        shown = desk.get(path).json()["earlier"]
    assert shown["dicom"]["AccessionNumber"] == old.accession and len(shown["pictures"]) == len(
        old.files
    )
    assert (shown["report"], shown["report_source"]) == (OLD_REPORT, "pacs")
    expected = whole_model.report(
        new.files, heatmaps=True, earlier=old.files, earlier_report=OLD_REPORT
    )
    assert opened.draft.compared and answers(opened.draft) == answers(expected)
    trail = store.audit.page(opened.entry.id).items
    assert [it.study_uid for it in trail if it.action == "compared"] == [old.uid]


def test_an_earlier_study_that_comes_late_or_is_signed_here_is_followed_and_learned_from(
    desk, store, orthanc, pair, tmp_path
):
    old, new = pair
    orthanc.send(*copy_of(new.files, "TODAY", StudyDate=day(0), StudyTime="120000"))
    with desk:
        today = drafted(store, "TODAY")
        assert not today.draft.compared and not today.images.earlier_note
        orthanc.send(*copy_of(old.files, "MORNING", StudyDate=day(0), StudyTime="080000"))
        assert until(lambda: store.earlier(today.entry.id)).report is None
        assert store.open(today.entry.id, ANN).revision > today.revision
        sign(store, drafted(store, "MORNING").entry.id, reviewed(OLD_REPORT))
        until(lambda: store.earlier(today.entry.id).report == OLD_REPORT)
        sign(store, today.entry.id, reviewed("The effusion has resolved."))
    links = learned(
        store, tmp_path, orthanc.url, lambda it: it.earlier.report if it.earlier else ""
    )
    assert links == ["", OLD_REPORT]


def test_a_posted_study_is_the_earlier_one_although_the_pacs_has_only_its_report(
    desk, store, orthanc, pair
):
    old, new = pair
    with desk:
        posted = desk.post("/v1/studies", files=parts(old.files)).json()["id"]
        until(lambda: store.open(posted, ANN).draft)
        orthanc.send(as_verified_sr(sign(store, posted, reviewed(OLD_REPORT))), *new.files)
        found = store.earlier(drafted(store, new.accession).entry.id)
    assert found and (found.posted, found.report) == (posted, OLD_REPORT)


@pytest.mark.parametrize("fault", ["search", "damage", "name"])
def test_an_earlier_study_that_cannot_be_read_gives_a_draft_that_says_so(
    desk, store, orthanc, whole_model, pair, monkeypatch, fault
):
    def fail(*_):
        raise PacsUnavailableError("It failed.")

    old, new = pair
    tags = {"search": {}, "damage": {"PixelData": b"\0\0"}, "name": {"PatientName": "Other^One"}}
    orthanc.send(*copy_of(old.files, "BEFORE", **tags[fault]), *new.files)
    orthanc.send(*copy_of(old.files, "OLDER", StudyDate="20000101"))
    if fault == "search":
        monkeypatch.setattr(Pacs, "studies_of", fail)
    with desk:
        opened = drafted(store, new.accession)
    assert "makes no comparison" in opened.images.earlier_note
    assert opened.images.earlier_note in opened.draft.warnings
    assert not (opened.draft.compared or store.earlier(opened.entry.id))
    assert answers(opened.draft) == answers(whole_model.report(new.files, heatmaps=True))


@pytest.mark.long
def test_ray_serve_reads_whole_studies_and_outlives_a_replica_in_mid_series(
    ray_cluster, whole_run, store, orthanc, volume, zipped, clip, pair, tmp_path
):
    def replica(role):
        own = psutil.Process().children(recursive=True)
        [found] = [
            it
            for it in own
            if it.name().startswith("ray::ServeRep") and f":{role}" in "".join(it.cmdline())
        ]
        return found

    def texts(reply):
        return reply.series, [
            (it.answer, round(it.confidence, 3), it.slices) for it in reply.answers
        ]

    model, (old, new) = repsnet.load(whole_run), pair
    many = tmp_path / "many"
    write_series_phantoms(many, 1, size=32, slices=1500)
    [many] = (many / "series").iterdir()
    orthanc.send(
        *copy_of(old.files, "BEFORE", Modality="CT"), *copy_of(new.files, "TODAY", Modality="CT")
    )
    config = WorklistConfig(database=store.database.name, pacs=orthanc.url, quiet_seconds=0)
    with (
        repsnet.serve(whole_run, 0, replicas=1, worklist=config) as server,
        ThreadPoolExecutor() as pool,
    ):
        for source in (volume, zipped, clip):
            assert texts(ask(server.url, [source])) == texts(model.answer(source))
        compared = ask(server.url, new.files, earlier=old.files, earlier_report=OLD_REPORT)
        expected = model.answer(new.files, earlier=old.files, earlier_report=OLD_REPORT)
        assert compared.compared and texts(compared) == texts(expected)
        assert drafted(store, "TODAY").draft.compared
        assert not any("libtorch" in it.path for it in replica("ingress").memory_maps())

        victim = replica("model")
        idle, long = victim.cpu_times().user, pool.submit(ask, server.url, [many])
        until(lambda: victim.cpu_times().user > idle + 0.3)
        assert not long.done()
        os.kill(victim.pid, signal.SIGKILL)
        assert texts(long.result()) == texts(model.answer(many))
