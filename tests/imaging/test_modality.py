"""A DICOM file's modality is checked against training's, on every path."""

import csv
import pickle

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import repsnet
from repsnet.data.batches import in_folder
from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantoms import SIDE_QUESTION, write_phantoms
from repsnet.errors import RepsNetError
from repsnet.imaging.decode import decode_image
from repsnet.imaging.modality import modality_of, named_modalities
from repsnet.imaging.resize import resize
from repsnet.inference.warnings import other_modality
from repsnet.orchestration import predict
from repsnet.serving.routes import build_app
from repsnet.settings.load import load_settings
from repsnet.training.run import train_local

RAMP = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (64, 1))
WARNING = "This study has radiography images, but the model was trained on CT and MR."


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on PNG files that a column calls CT or MRI. Its test images are called X-rays."""
    folder = tmp_path_factory.mktemp("modality")
    table = write_phantoms(folder / "source", 20, size=64, reports=False)
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    numbers = {image: n for n, image in enumerate(dict.fromkeys(row["image"] for row in rows))}
    for row in rows:
        number = numbers[row["image"]]
        row["split"] = "test" if number < 2 else "validation" if number < 6 else "train"
        row["modality"] = "X-ray" if number < 2 else ("CT", "MRI")[number % 2]
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    ingest(table, folder / "dataset")
    places = [f"data={folder / 'dataset'}", f"output={folder / 'run'}"]
    train_local(load_settings("debug", [*places, "train.epochs=1"]))
    return folder


@pytest.fixture(scope="module")
def model(run):
    return repsnet.load(run / "run")


@pytest.fixture
def file(dicom, tmp_path):
    def write(name, **tags):
        (tmp_path / name).write_bytes(dicom(RAMP, **tags))
        return tmp_path / name

    return write


def warned(warnings):
    return any(warning.startswith(WARNING) for warning in warnings)


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        *[("CT", ["CT"]), ("MR - T2 weighted", ["MR"]), ("XR - Plain Film", ["DX"])],
        *[
            ("cr", ["DX"]),
            ("Chest X-Ray", ["DX"]),
            ("PET/CT", ["CT", "PT"]),
            ("CT+MR", ["CT", "MR"]),
        ],
        *[("CT angiography", ["CT"]), ("Ultrasound", ["US"]), ("yes", []), ("fracture", [])],
    ],
)
def test_modalities_are_read_as_people_write_them(text, codes):
    assert named_modalities(text) == codes


@pytest.mark.parametrize(("tag", "code"), [("CT", "CT"), ("CR", "DX"), ("OT", None), ("", None)])
def test_an_image_keeps_its_modality_when_it_is_resized_and_sent(dicom, tag, code):
    picture = decode_image(dicom(RAMP, Modality=tag), "a.dcm")
    assert modality_of(pickle.loads(pickle.dumps(resize(picture, 8)))) == code


def test_python_warns_of_another_modality_only(model, file):
    film = file("film", Modality="CR")
    for ask in (model.answer, model.report, model.similar):
        assert warned(ask(film).warnings)
    assert warned(model.answer([Image.fromarray(RAMP), film]).warnings)
    for usual in (file("ct", Modality="CT"), file("other", Modality="OT"), Image.fromarray(RAMP)):
        assert not any("This study has" in one for one in model.answer(usual).warnings)


def test_inspect_lists_the_modalities_of_the_train_split(run):
    assert repsnet.inspect(run / "run" / "model").modalities == ["CT", "MR"]


def test_each_route_warns(model, file):
    image = {"image": file("film", Modality="DX").read_bytes()}
    with TestClient(build_app(model), base_url="http://localhost") as client:
        for route in ("answer", "report", "similar"):
            assert warned(client.post(f"/v1/{route}", files=image).json()["warnings"])


def test_a_model_that_knows_no_modalities_warns_of_none(model):
    stored = model.card.model_dump(exclude={"modalities"})
    assert other_modality(type(model.card).model_validate(stored), ["DX"]) == []


def test_a_folder_passes_over_a_page_and_names_studies_of_another_modality(model, file, capsys):
    page = file("page", Modality="CT", SeriesDescription="Dose Report")
    file("film", Modality="CR"), file("slice", Modality="MR")
    studies = sorted(in_folder(str(page.parent)), key=lambda study: study.id)
    parts = [predict._study_rows([SIDE_QUESTION], False, model, [study]) for study in studies]
    answered = predict._rows(parts, [], may_be_empty=False)
    assert [row[0] for rows in answered for row in rows] == ["film", "slice"]
    said = " ".join(capsys.readouterr().err.split())
    assert f"film: {WARNING}" in said and "page: passed over: a dose or protocol page." in said
    with pytest.raises(RepsNetError, match="none of its files is an image"):
        list(predict._rows(parts[1:2], [], may_be_empty=False))


@pytest.mark.parametrize(("split", "count"), [("test", 2), ("validation", 0)])
def test_a_split_names_its_studies_of_another_modality(model, run, split, count):
    part = predict._split_rows(Dataset(run / "dataset"), split, model, [0, 1])
    assert part.rows and [warned([text]) for _, text in part.warnings] == [True] * count
