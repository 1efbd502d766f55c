import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid

from repsnet.data import batches
from repsnet.data.batches import in_folder
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.data.phantom_series import write_volume
from repsnet.errors import RepsNetError
from repsnet.pacs import PacsInstance
from repsnet.storage import files


@pytest.fixture
def studies(tmp_path):
    written = write_dicom_phantoms(tmp_path, 12, size=32)
    (tmp_path / "reports.csv").unlink()
    return written


def test_dicom_files_are_grouped_by_study_and_other_images_are_not(studies, tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "photo.png")
    found = {study.id: len(study.read().stills) for study in in_folder(str(tmp_path))}
    assert found == {study.uid: len(study.files) for study in studies} | {"photo": 1}
    assert 2 in found.values()


def test_studies_of_one_file_each_go_by_its_name(studies, tmp_path):
    (folder := tmp_path / "flat").mkdir()
    for name, study in zip("ab", studies, strict=False):
        shutil.copy(study.files[0], folder / f"{name}.dcm")
    assert [study.id for study in in_folder(str(folder))] == ["a", "b"]


def test_two_patients_under_one_study_uid_are_refused(studies, tmp_path):
    other = dcmread(studies[1].files[0])
    other.StudyInstanceUID = studies[0].uid
    other.save_as(studies[1].files[0])
    with pytest.raises(RepsNetError, match="different patients"):
        in_folder(str(tmp_path))


def test_only_so_much_of_a_study_from_a_pacs_stays_in_memory(tmp_path, monkeypatch):
    write_volume(tmp_path, [np.full((8, 8), value) for value in range(5)])
    names, fetched = files.list_files(tmp_path), []
    pacs = SimpleNamespace(
        instances=lambda _: [PacsInstance("", "", it, uid.CTImageStorage, "CT") for it in names],
        retrieve=lambda it: fetched.append(it.uid) or (tmp_path / it.uid).read_bytes(),
    )
    monkeypatch.setattr(batches, "Pacs", lambda _: pacs)
    monkeypatch.setattr(batches, "find_studies", lambda *_: [SimpleNamespace(uid="1")])
    monkeypatch.setattr(batches, "_KEPT_BYTES", (tmp_path / names[0]).stat().st_size + 100)
    [series] = batches.in_pacs("", None)[0].read().series
    assert [frame.hounsfield[0, 0] for frame in series.read(range(5))] == [0, 1, 2, 3, 4]
    assert fetched == names + names[2:]


@pytest.mark.slow
def test_dicom_headers_are_read_from_s3(studies, bucket):
    files.copy(studies[0].files[0], f"{bucket}/scans/a.dcm")
    (study,) = in_folder(f"{bucket}/scans")
    assert (study.id, study.read().stills[0].image.size) == ("a", (32, 32))
