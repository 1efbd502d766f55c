import csv
import json
import random
from pathlib import Path
from typing import get_args

import pytest

import repsnet
from repsnet.findings.labeller import labeller_for
from repsnet.findings.suggest.cues import Role, languages
from repsnet.findings.vocabulary import load_vocabulary

# Each line of a report is its normal wording, or now and then one of the abnormal ones.
COLONOSCOPY = [
    ("The colonoscope was advanced to the cecum.",),
    ("Bowel preparation good.",),
    (
        "No polyps were seen.",
        "A 4 mm sessile polyp was found in the sigmoid colon. It was removed with a cold snare.",
        "There is a small polyp in the left colon.",
    ),
    ("The mucosa is normal.", "Erythema of the rectum, suspicious for colitis."),
    ("", "Diverticulosis in the sigmoid colon."),
]
GERMAN = [
    ("Herz normal groß.", "Kardiomegalie."),
    ("Kein Pleuraerguss.", "Pleuraerguss rechts.", "Es zeigen sich Pleuraergüsse beidseits."),
    ("Lunge frei.", "Verdacht auf ein Infiltrat im linken Oberlappen."),
    ("Kein Pneumothorax.",),
]
CHINESE = [
    (
        "肝脏大小正常。",
        "肝脏实质回声不均匀。",
        "肝内回声欠均匀。",
    ),
    ("肝内未见囊肿。", "右叶可见一囊肿。", "左叶可见多个无回声囊肿。"),
    ("胆囊壁光滑\uff0c未见结石。", "胆囊未见息肉\uff0c腔内可见多发结石。"),
]
FRENCH = [
    ("Pas d'épanchement pleural.", "Présence d'un épanchement pleural gauche."),
    ("Absence de nodule.", "Il existe un nodule du lobe supérieur."),
]
JAPANESE = [("心陰影は正常です。", "心拡大を認めます。"), ("胸水は認めません。", "右胸水あり。")]
THAI = [
    ("หัวใจขนาดปกติ", "หัวใจโต"),
    ("ปอดปกติ", "พบน้ำในช่องปอดขวา", "มีน้ำในช่องปอดซ้าย", "สงสัยน้ำในช่องปอดทั้งสองข้าง"),
]


def reports(lines, count=60):
    draw = random.Random(0)
    return [
        " ".join(
            draw.choice(line[1:] or line) if draw.random() < 0.3 else line[0] for line in lines
        )
        for _ in range(count)
    ]


@pytest.fixture
def draft(tmp_path):
    """Gives the suggestion, and a labeller of the file that it wrote."""

    def run(texts, patients=None, **options):
        with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
            ids = range(len(texts))
            rows = zip(ids, patients or ids, texts, strict=True)
            csv.writer(file).writerows([("id", "patient_id", "text"), *rows])
        out = tmp_path / "ours.yaml"
        suggestion = repsnet.suggest_findings(tmp_path / "t.csv", out, overwrite=True, **options)
        return suggestion, labeller_for(load_vocabulary(out))

    return run


@pytest.mark.parametrize(
    ("lines", "language", "expected"),
    [
        (COLONOSCOPY, "english", {"polyp", "colitis", "erythema", "diverticulosis"}),
        (GERMAN, "german", {"Kardiomegalie", "Pleuraerguss", "Infiltrat", "Pneumothorax"}),
        (FRENCH, "french", {"épanchement pleural", "nodule"}),
        (JAPANESE, "japanese", {"心拡大", "胸水"}),
    ],
)
def test_findings_are_suggested_and_anatomy_and_routine_wording_are_not(
    draft, lines, language, expected
):
    suggestion, labeller = draft(reports(lines))
    assert suggestion.language == language
    assert set(labeller.vocabulary.names) == expected


def test_the_draft_reads_denials_hedges_plurals_and_sides_at_once(draft):
    _, labeller = draft(reports(GERMAN))
    text = "Kein Pneumothorax. Verdacht auf Infiltrat. Pleuraergüsse rechts."
    assert labeller.label(text) == {
        "Pneumothorax": "negative",
        "Infiltrat": "uncertain",
        "Pleuraerguss": "positive",
    }
    assert labeller.attributes(text)["Pleuraerguss"] == {"side": "right"}
    assert labeller.statement("Pleuraerguss", {"side": "right"}) == "Pleuraerguss rechts."
    assert labeller.vocabulary.attributes_of("Kardiomegalie") == ()
    assert labeller.vocabulary.denials.before == ["kein"]  # the only one that they use


def test_chinese_terms_are_cut_whole_and_a_denial_ends_at_the_comma(draft):
    _, labeller = draft(reports(CHINESE))
    assert labeller.label("未见息肉\uff0c可见结石。") == {"息肉": "negative", "结石": "positive"}
    assert labeller.label("左叶可见无回声囊肿。") == {"囊肿": "positive"}
    assert len(labeller.present("回声不均匀。") | labeller.present("回声欠均匀。")) == 1
    assert len(labeller.vocabulary.names) == 4


def test_a_kind_of_a_finding_does_not_hide_it(draft):
    texts = reports(COLONOSCOPY)
    suggestion, _ = draft(texts)
    polyp = next(one for one in suggestion.findings if one.name == "polyp")
    assert polyp.kinds == ["sessile polyp"]
    assert polyp.absent == sum("No polyps" in text for text in texts)
    assert polyp.present == len(texts) - polyp.absent
    written = Path(suggestion.output).read_text(encoding="utf-8")
    assert f"# present in {polyp.present} reports, absent in {polyp.absent}\n" in written
    assert "#   No polyps were seen.\n- name: polyp\n" in written


def test_a_language_without_cue_lists_gets_its_recurring_phrases_and_a_warning(draft):
    suggestion, labeller = draft(reports(THAI))
    assert suggestion.language is None
    assert set(labeller.vocabulary.names[:2]) == {"หัวใจโต", "น้ำในช่องปอด"}
    assert "`denials`" in suggestion.warnings[0]


@pytest.mark.parametrize("every", [60, 4])
@pytest.mark.parametrize(
    "planted",
    [
        "There is a polyp in Mrs. Quillon Vartanyan, MRN 84417702, seen on 03/04/2019.",
        "There is a polyp, discussed with Quillon Vartanyan.",
        "Quillon Vartanyan.",
    ],
)
def test_no_name_date_or_number_reaches_the_draft_or_the_labels(draft, tmp_path, planted, every):
    texts = [
        f"{t} {planted}" if at % every == 0 else t for at, t in enumerate(reports(COLONOSCOPY))
    ]
    suggestion, _ = draft(texts)
    labels = repsnet.label_findings(suggestion.output, tmp_path / "t.csv")
    shown = Path(suggestion.output).read_text() + suggestion.model_dump_json()
    shown = (shown + labels.model_dump_json()).lower()
    assert "no polyps were seen" in shown
    assert not [one for one in ("quillon", "vartanyan", "84417702", "03/04") if one in shown]


def test_one_patients_many_reports_make_no_finding(draft):
    texts = [*reports(COLONOSCOPY), *["There is a stricture."] * 5]
    assert "stricture" in draft(texts)[1].vocabulary.names
    assert "stricture" not in draft(texts, [*range(60), *["p"] * 5])[1].vocabulary.names


def test_the_likeliest_findings_are_kept(draft):
    assert draft(reports(COLONOSCOPY), max_findings=1)[1].vocabulary.names == ("polyp",)


def test_too_few_reports_are_refused_and_nothing_is_written(draft, tmp_path):
    with pytest.raises(repsnet.RepsNetError, match="3 patients"):
        draft(["There is a polyp.", "No polyp."])
    assert not (tmp_path / "ours.yaml").exists()


@pytest.mark.parametrize("language", languages(), ids=lambda language: language.name)
def test_every_cue_list_has_a_known_role_and_no_stray_comma(language):
    assert set(language.cues) <= set(get_args(Role))
    assert not [cue for cues in language.cues.values() for cue in cues if "," in cue or not cue]


@pytest.mark.slow
def test_real_thyroid_reports_and_captions_lead_with_findings(draft, real_data):
    parts = json.loads((real_data / "ultrasound-reports-zh/new_Thyroid2.json").read_bytes())
    names = draft([row["finding"] for row in parts["train"]])[1].vocabulary.names
    assert {"结节", "点状强回声", "网格状改变"} <= set(names[:10])
    with (real_data / "medpix/captions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    _, labeller = draft([row["caption"] for row in rows], [row["patient_id"] for row in rows])
    assert {"mass", "edema", "calcification", "infarct"} <= set(labeller.vocabulary.names[:10])
