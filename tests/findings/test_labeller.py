import copy
import csv
import itertools
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.metrics.mesh import coded_findings

CHEST = load_vocabulary("chest")
chest = labeller_for(CHEST)
EFFUSION, HEART, AIR, DEVICE = "Pleural Effusion", "Cardiomegaly", "Pneumothorax", "Support Devices"

READINGS = [
    ("No effusion, edema or pneumothorax", set()),
    ("No effusion,\nedema, or\npneumothorax.", set()),
    ("NO EFFUSION OR LARGE PNEUMOTHORAX", set()),
    ("NO SIGN OF LOBAR\nCONSOLIDATION.", set()),
    ("No consolidation, large effusion, or pneumothorax is seen.", set()),
    ("No consolidation, small nodules, or effusion.", set()),
    ("No pneumothorax, new consolidation or effusion.", set()),
    ("No evidence of: effusion, pneumothorax.", set()),
    ("No opacity consistent with pneumonia.", set()),
    ("No effusion, moderate atelectasis.", {"Atelectasis"}),
    ("No edema, tiny right pneumothorax.", {AIR}),
    ("No edema, left effusion.", {EFFUSION}),
    ("No pneumothorax. Small effusion", {EFFUSION}),
    ("No pneumothorax.Small effusion", {EFFUSION}),
    ("No pneumothorax Small left effusion", {EFFUSION}),
    ("No pneumothorax is seen right basilar atelectasis", {"Atelectasis"}),
    ("No pneumothorax\nEffusion on the left", {EFFUSION}),
    ("No pneumothorax\nCardiomegaly", {HEART}),
    ("- No pneumothorax\n- Effusion", {EFFUSION}),
    ("1. No pneumothorax 2. Effusion", {EFFUSION}),
    ("No pneumothorax but a small effusion.", {EFFUSION}),
    ("No pneumothorax and there is an effusion.", {EFFUSION}),
    ("Effusion without pneumothorax.", {EFFUSION}),
    ("No 1.5 cm nodule.", set()),
    ("Pneumothorax: none. Effusion: small.", {EFFUSION}),
    ("Pneumothorax: none\nPleural effusion: small", {EFFUSION}),
    ("Lungs: no consolidation\nPleura: effusion", {EFFUSION}),
    ("Pneumothorax? No. Effusion.", {EFFUSION}),
    ("A pneumothorax is not seen.", set()),
    ("The effusion has resolved; the chest tube was removed.", set()),
    ("The right pneumothorax and left effusion have resolved.", set()),
    ("The effusion has partially resolved.", {EFFUSION}),
    ("Near-complete resolution of the effusion.", {EFFUSION}),
    ("Atelectasis with resolved effusion.", {"Atelectasis"}),
    ("Removal of the tube with development of a pneumothorax.", {AIR}),
    ("Removal of the pacer and insertion of a stent.", {DEVICE}),
    ("Removal of the endotracheal tube and the right jugular catheter.", set()),
    ("Resolution of the pneumonia and new left effusion.", {EFFUSION}),
    ("No effusion secondary to the clavicle fracture.", {"Fracture"}),
    ("No pneumothorax after chest tube removal.", set()),
    ("No pneumothorax with a drain in place.", {DEVICE}),
    ("No significant change in the left effusion.", {EFFUSION}),
    ("The heart is mildly enlarged.", {HEART}),
    ("Enlargement of the cardiac silhouette", {HEART}),
    ("The heart is not enlarged.", set()),
    ("Non-enlarged heart.", set()),
    ("Normal heart size, widened mediastinum.", {"Enlarged Cardiomediastinum"}),
    ("The heart is normal and the aorta is enlarged.", set()),
    ("The heart is obscured by a large effusion.", {EFFUSION}),
    ("Small pericardial effusion. Soft tissue edema. Subcutaneous emphysema.", set()),
    ("If a fracture is a concern, image the ribs.", set()),
    ("Port-a-cath. Apical pleural thickening.", {DEVICE, "Pleural Other"}),
    ("A nodular opacity.", {"Lung Lesion", "Lung Opacity"}),
    ("The aorta is tortuous and calcified.", {"Tortuous Aorta", "Aortic Calcification"}),
    ("Lung volumes are slightly low.", {"Low Lung Volumes"}),
    ("The left hemidiaphragm is not elevated.", set()),
]


@pytest.mark.parametrize(("text", "expected"), READINGS)
def test_reads_what_is_present(text, expected):
    assert chest.present(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Possible pneumonia.",
        "This may represent pneumonia",
        "Pneumonia cannot be excluded.",
        "Pneumonia is not entirely excluded.",
        "Cannot rule out pneumonia.",
        "Pneumonia vs. artifact.",
        "Pneumonia (?).",
    ],
)
def test_a_hedged_finding_is_uncertain_and_counts_as_present(text):
    assert chest.label(text) == {"Pneumonia": "uncertain"}
    assert chest.present(text) == {"Pneumonia"}


def test_positive_outranks_uncertain_which_outranks_negative():
    assert chest.label("Left effusion. Possible right effusion. No effusion.") == {
        EFFUSION: "positive"
    }
    assert chest.label("Possible right effusion. No left effusion.") == {EFFUSION: "uncertain"}


def test_spans_point_into_the_original_text():
    text = "İ. Groß: no \ufb01brosis, but the HEART is\n large.  Old  ground-\nglass"
    found = [(text[one.start : one.end], one.certainty) for one in chest.mentions(text)]
    assert found == [
        ("\ufb01brosis", "negative"),
        ("HEART is\n large", "positive"),
        ("ground-\nglass", "positive"),
    ]


def _wrapped(text, width, **options):
    return textwrap.fill(text, width, break_long_words=False, **options)


def _reading(text):
    return chest.label(text), chest.denied(text), chest.attributes(text)


reports = st.lists(st.sampled_from([text for text, _ in READINGS]), min_size=1, max_size=4)


@settings(derandomize=True, deadline=None)
@given(reports, st.sampled_from([" ", ". ", "--"]), st.integers(1, 90), st.sampled_from(["", "  "]))
def test_wrapping_and_capitals_change_nothing(parts, joint, width, indent):
    text = joint.join(parts)
    wrapped = _wrapped(text, width + len(indent), subsequent_indent=indent)
    for form in (wrapped, wrapped.upper(), wrapped.lower(), wrapped.replace("\n", "\r\n")):
        assert _reading(form) == _reading(text)


@settings(derandomize=True, deadline=None)
@given(reports, st.sampled_from([". ", ".", "\n\n"]))
def test_a_sentence_is_read_the_same_beside_any_other(parts, joint):
    assert chest.present(joint.join(parts)) == set().union(*map(chest.present, parts))


@pytest.mark.parametrize(
    ("text", "ruled_out", "left_open"),
    [
        ("The lungs are clear.", ["Lung Opacity", "Atelectasis", "Edema"], [HEART, "Granuloma"]),
        ("Clear lungs.", ["Consolidation"], ["Low Lung Volumes"]),
        ("The lungs are well-expanded and clear.", ["Low Lung Volumes", "Edema"], ["Emphysema"]),
        ("Lungs are normally inflated.", ["Low Lung Volumes", "Hyperinflation"], ["Edema"]),
        ("The lungs are not well expanded.", [], ["Low Lung Volumes"]),
        ("Normal heart size and mediastinal contours.", [HEART, "Tortuous Aorta"], ["Edema"]),
        ("The heart and the mediastinum are normal.", [HEART, "Enlarged Cardiomediastinum"], []),
        ("Cardiomediastinal silhouette is normal.", [HEART, "Tortuous Aorta"], []),
        ("Heart size and pulmonary vascularity appear within normal limits.", [HEART, "Edema"], []),
        ("The heart is stable, the mediastinum is normal.", ["Tortuous Aorta"], [HEART]),
        ("Bony structures are intact.", ["Fracture", "Degenerative Changes", "Scoliosis"], []),
        ("No acute bony abnormality.", ["Fracture"], ["Degenerative Changes", "Edema"]),
        ("Osseous structures are without acute abnormality.", ["Fracture"], ["Edema"]),
        ("No effusion or focal airspace disease.", ["Pneumonia", "Atelectasis", EFFUSION], [AIR]),
        ("Focal airspace disease.", [], ["Pneumonia"]),
        ("No acute cardiopulmonary abnormality.", [AIR, EFFUSION, "Pneumonia"], [HEART]),
        ("Normal chest.", [HEART, "Scoliosis", AIR], [DEVICE]),
        ("The lungs are otherwise clear.", [], CHEST.names),
        ("The right lung is clear.", [], CHEST.names),
        ("Clear lungs with minimal atelectasis.", ["Edema"], ["Atelectasis"]),
        ("Atelectasis. The lungs are clear.", ["Atelectasis"], []),
    ],
)
def test_a_normal_statement_rules_findings_out(text, ruled_out, left_open):
    assert chest.denied(text) >= set(ruled_out)
    assert not chest.denied(text) & set(left_open)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tiny left effusion.", {EFFUSION: {"size": "small", "side": "left"}}),
        ("Effusion, large.", {EFFUSION: {"size": "large"}}),
        ("Left and right effusions.", {EFFUSION: {"side": "bilateral"}}),
        ("Small left effusion. Large right effusion.", {EFFUSION: {"side": "bilateral"}}),
        ("Left effusion. No right effusion.", {EFFUSION: {"side": "left"}}),
        ("Effusion without large pneumothorax.", {EFFUSION: {}}),
        ("The heart is moderately enlarged.", {HEART: {"severity": "moderate"}}),
        ("Opacity left lung base.", {"Lung Opacity": {"side": "left"}}),
        ("Effusion and right rib deformity.", {EFFUSION: {}}),
        (
            "Pneumothorax on the right with a small effusion.",
            {AIR: {"side": "right"}, EFFUSION: {"size": "small"}},
        ),
    ],
)
def test_an_attribute_goes_to_the_finding_that_it_describes(text, expected):
    assert chest.attributes(text) == expected


def test_details_are_every_side_size_place_and_measurement():
    assert chest.details("A 1.5 CM nodule in the left upper lobe, no large effusion.") == {
        ("measurement", "1.5 cm"),
        ("side", "left"),
        ("location", "upper lobe"),
        ("size", "large"),
    }
    assert chest.details("Moderate cardiomegaly.") == {("severity", "moderate")}


@pytest.mark.parametrize("finding", CHEST.names)
def test_every_statement_and_denial_reads_back_as_itself(finding):
    names = CHEST.attributes_of(finding)
    for values in itertools.product(*([None, *CHEST.attributes[name]] for name in names)):
        attributes = {name: value for name, value in zip(names, values, strict=True) if value}
        for hedged, certainty in ((False, "positive"), (True, "uncertain")):
            sentence = chest.statement(finding, attributes, hedged=hedged)
            assert chest.label(sentence) == {finding: certainty}
            assert chest.attributes(sentence) == {finding: attributes}
            assert chest.details(sentence) == set(attributes.items())
            assert not (chest.denied(sentence) or chest.compares(sentence))
    denial = chest.denial(finding)
    assert (chest.denied(denial), chest.present(denial)) == ({finding}, set())


def test_statements_are_radiology_english():
    left = {"side": "left", "size": "small"}
    assert chest.statement(EFFUSION, left) == "There is a small left pleural effusion."
    assert chest.statement(HEART, left) == "There is cardiomegaly."
    assert (
        chest.statement(EFFUSION, {"side": "bilateral"}, hedged=True)
        == "Possible bilateral pleural effusions."
    )


@pytest.mark.parametrize(
    ("sentence", "rewritten"),
    [
        ("Stable mild cardiomegaly.", "Mild cardiomegaly."),
        ("A small effusion, unchanged from the prior study.", "A small effusion."),
        ("There is an unchanged nodule.", "There is a nodule."),
        ("There is a stable opacity.", "There is an opacity."),
        ("The nodule in the left apex is stable.", "The nodule in the left apex is present."),
        ("Rib fractures are again\nseen.", "Rib fractures are seen."),
        ("The lungs remain clear.", "The lungs are clear."),
        ("Compared to the prior exam, the heart is enlarged.", "The heart is enlarged."),
        ("There has been interval development of mild edema.", "Mild edema."),
    ],
)
def test_a_comparison_is_rewritten_away(sentence, rewritten):
    assert chest.compares(sentence)
    assert chest.without_comparison(sentence) == rewritten
    assert not chest.compares(rewritten)


@pytest.mark.parametrize(
    "sentence", ["The mediastinum is stable.", "The effusion has resolved.", "No new opacity."]
)
def test_a_sentence_that_is_only_a_comparison_still_compares(sentence):
    assert chest.compares(chest.without_comparison(sentence))


def test_notices_what_no_image_can_show():
    assert not chest.compares("Prior granulomatous disease. Degenerative changes.")
    assert chest.unsupported("Discussed with Dr. Lee.") and chest.unsupported("CT is recommended.")
    assert not chest.unsupported("Small left effusion.")
    assert chest.has_placeholder("The xxxx are intact.") and chest.has_placeholder("Since ___.")
    assert not chest.has_placeholder("A 2 x 3 cm mass.")


def test_equal_vocabularies_share_a_labeller_and_so_does_its_copy():
    assert labeller_for(CHEST.model_copy(deep=True)) is chest
    assert copy.deepcopy(chest) is chest


def test_mesh_codes_map_by_heading_and_qualifier():
    codes = "Cardiac Shadow/enlarged/mild; Thickening/pleura/apex;Fractures, Bone/ribs;Mass/breast"
    assert coded_findings(codes) == {HEART, "Pleural Other", "Fracture"}
    codes = "Lung/hypoinflation;Calcinosis/aorta;Calcinosis/lung"
    assert coded_findings(codes) == {"Low Lung Volumes", "Aortic Calcification"}
    assert coded_findings("normal;Heart/obscured;Thickening/bronchi") == set()


@pytest.mark.slow
def test_agrees_with_the_mesh_codes_of_held_out_reports(real_data):
    script = Path(__file__).parents[2] / "benchmarks/labeller.py"
    command = [sys.executable, script, real_data / "iu-xray"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(table.split("findings_f1_micro: ")[1].split()[0]) > 0.88


@pytest.mark.slow
def test_real_reports_read_the_same_wrapped_and_in_capitals(real_data):
    with (real_data / "iu-xray/indiana_reports.csv").open(encoding="utf-8", newline="") as file:
        texts = [row[name] for row in csv.DictReader(file) for name in ("findings", "impression")]
    for at, text in enumerate(texts):
        assert _reading(_wrapped(text, 1 + at % 80).upper()) == _reading(text)
