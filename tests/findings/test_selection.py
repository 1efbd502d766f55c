import csv
import shutil
from pathlib import Path

import pytest

from repsnet.findings import vocabulary
from repsnet.findings.labeller import labeller_for
from repsnet.findings.selection import choose_vocabulary

CHEST = ["The lungs are clear. No pneumothorax.", "MILD CARDIOMEGALY.", "Old rib fracture, left."]
COLON = "A sessile polyp in the sigmoid colon. No mass."


@pytest.mark.parametrize("texts", [CHEST, CHEST[:1], [*CHEST, "A catheter.", "", " "]])
def test_auto_takes_chest_for_english_chest_reports_however_few(texts):
    assert choose_vocabulary("auto", iter(texts)).name == "chest"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "yes",
        COLON,
        "No intracranial hemorrhage, mass or edema. The skull shows no fracture.",
        "Small joint effusion in the left knee. No fracture.",
        "The lung bases are clear, with no pleural effusion. Liver, spleen and kidneys are normal.",
        "Normal left ventricle and ejection fraction. Mild mitral regurgitation. Normal heart.",
        "Kein Pneumothorax. Mediastinum normal. Pleura frei.",
        "Pas de pneumothorax ni de consolidation. Épanchement pleural droit.",
        "No hay derrame pleural ni neumotórax. Mediastino normal.",
        "Er is geen pneumothorax of consolidatie. Het mediastinum is normaal.",
        "两肺未见实变。",
    ],
)
def test_auto_takes_nothing_for_another_anatomy_or_language(text):
    assert choose_vocabulary("auto", [text] * 3) is None


def test_auto_samples_the_whole_of_a_sorted_table():
    assert choose_vocabulary("auto", CHEST * 400 + [COLON] * 3000) is None


def test_any_other_setting_is_taken_whatever_the_text():
    assert choose_vocabulary("chest", [COLON]).name == "chest"
    assert choose_vocabulary(str(Path(__file__).with_name("german.yaml")), []).name == "thorax-de"
    assert choose_vocabulary(None, CHEST) is choose_vocabulary("null", CHEST) is None


def test_a_yaml_file_beside_the_shipped_ones_is_a_shipped_vocabulary(tmp_path, monkeypatch):
    folder = shutil.copytree(vocabulary._SHIPPED, tmp_path / "vocabularies")
    monkeypatch.setattr(vocabulary, "_SHIPPED", folder)
    assert choose_vocabulary("auto", [COLON]) is None

    (folder / "test-colon.yaml").write_text(
        "findings: [polyp, mass]\ndenials: [no]\nfit: {language: [the, in], anatomy: [colon]}"
    )
    colon = choose_vocabulary("auto", [COLON])
    assert colon.name in vocabulary.shipped_names()
    assert choose_vocabulary("test-colon", []) == colon
    assert labeller_for(colon).label(COLON) == {"polyp": "positive", "mass": "negative"}
    assert choose_vocabulary("auto", CHEST).name == "chest"


@pytest.mark.slow
def test_auto_takes_chest_for_iu_xray_and_not_for_medpix(real_data):
    def column(path, name):
        with (real_data / path).open(encoding="utf-8", newline="") as file:
            return [row[name] for row in csv.DictReader(file)]

    assert choose_vocabulary("auto", column("iu-xray/indiana_reports.csv", "findings"))
    assert not choose_vocabulary("auto", column("medpix/captions.csv", "caption"))
