import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.text.sections import is_placeholder, split_sections

THREE = {"indication": "Fever", "findings": "Left base opacity", "impression": "Infection"}


@pytest.mark.parametrize(
    "layout",
    [
        "INDICATION: {}.\n\nPORTABLE CHEST, ONE VIEW: {}.\n\nIMPRESSION: {}.",
        "INDICATION: {}.\nCT HEAD WITHOUT CONTRAST\n{}.\nIMPRESSION: {}.",
        "HISTORY: {}.\nREPORT: {}.\nCONCLUSION: {}.",
        "HISTROY: {}\nFNIDINGS: {}\nIMPRESION: {}",
        "Indication: {}. Findngs: {}. Conclusoin: {}.",
        "Indication: {} FINDIGNS: {} IMPRESSOIN: {}",
        "CLINICAL\nHISTORY: {}.\nFINDINGS AND\n IMPRESSION: {}.\nOPINION: {}",
        "REASON FOR\nEXAM: {}.\nCT FINDINGS: {}.\nFINAL IMPRESSION: {}.",
        "HISTORY:{}.FINDINGS:{}.IMPRESSION:{}.",
        "HISTORY:{}FINDINGS:{}IMPRESSION:{}",
        "History: {} Findings: {} Impression: {}",
        "history: {} findings: {} impression: {}",
        "HISTORY: {}\nfindings: {}\nconclusion: {}",
        "HISTORY - {}.\nFINDINGS - {}.\nIMPRESSION - {}.",
        "HISTORY; {}.\nFINDINGS; {}.\nIMPRESSION. {}.",
        "HISTORY {}.\nFINDINGS {}.\nIMPRESSION {}.",
        "History\n{}\nFindings\n--------\n{}\nImpression\n{}",
        "1. History: {}.\n2. Findings: {}.\n3. Impression: {}.",
        "[History] {}\n[Findings] {}\n[Impression] {}",
        "**History:** {}. **Findings:** {}. **Impression:** {}.",
        "History\uff1a{}\r\nFindings\uff1a{}\r\nImpression\uff1a{}",
        "  FINAL REPORT\n HISTORY:  {}.\n \n {}.\n \n IMPRESSION:  {}.",
        "HISTORY: {}.\n\nCOMPARISON: None.\n\n{}.\n\nIMPRESSION: {}.",
        "HISTORY: {}.\nFINDINGS:\nComparison: May.\n{}.\nIMPRESSION: {}.",
        "HISTORY: {}.\nREFERRING DOCTOR: Roe\nFINDINGS: {}.\nIMPRESSION: {}.\nSigned by: Doe",
        "CHEST X-RAY: 2 May\nHISTORY: {}.\nCHEST, TWO VIEWS:\nFINDINGS: {}.\nIMPRESSION: {}.",
    ],
)
def test_each_text_lands_in_its_own_section(layout):
    found = split_sections(layout.format(*THREE.values()))
    assert {name: found.texts.get(name, "").rstrip(".") for name in THREE} == THREE
    assert not found.unplaced


@pytest.mark.parametrize(
    "text",
    [
        "LUNGS: Clear.\nHEART: Large.\n\nBONES: Intact.",
        "There are no acute\nfindings.\nThe heart is large.",
        "Larger than on the previous\nstudy: now 2 cm.",
        "A nodule, given the\nhistory\nof smoking.",
        "NO CHANGE FROM THE PRIOR STUDY: SMALL EFFUSION.",
        "SEE THE FOLLOWING FINDINGS: EFFUSION.",
        "A nodule. Comparison: larger. No effusion.",
        "1. Nodule.\n2. Recommendation: CT.\n3. Effusion.",
        "A nodule.\nContusion: none.\nCompression: none.",
        "A nodule, so in summary: abnormal.",
    ],
)
def test_words_that_only_look_like_headings_cut_nothing(text):
    found = split_sections(f"HISTORY: Fever.\nFINDINGS: {text}\nIMPRESSION: {text}")
    assert found.texts == {"indication": "Fever.", "findings": text, "impression": text}


@pytest.mark.parametrize(
    "history",
    [
        "Fever.\n\nSmoker.",
        "Fever. Rule out: pneumonia.",
        "Fever. Family history: none.",
        "Pain in the\nleft chest: two days.",
        "Abnormal findings: crackles.",
        "PAIN IN THE\nCHEST",
        "Fell at 10:30.",
    ],
)
def test_an_indication_keeps_all_of_its_own_text(history):
    found = split_sections(f"HISTORY: {history}\nFINDINGS: Clear.")
    assert found.texts == {"indication": history, "findings": "Clear."}


def test_a_heading_is_found_straight_after_a_word_in_capitals():
    found = split_sections("History: Known COPD Findings: Clear.")
    assert found.texts == {"indication": "Known COPD", "findings": "Clear."}


def test_a_wrapped_line_in_capitals_is_not_taken_for_a_title():
    text = "TWO VIEWS OF THE\nCHEST SHOW A MASS."
    assert split_sections(f"HISTORY: FEVER.\n\n{text}").texts["findings"] == text


def test_parts_of_the_body_keep_their_labels_and_survive_an_interruption():
    found = split_sections("HISTORY: Fever.\nLUNGS: Clear.\nHEART: Large.\nIMPRESSION: Ill.")
    assert found.texts["findings"] == "LUNGS: Clear.\nHEART: Large."
    found = split_sections("FINDINGS: Clear.\nCOMPARISON: May.\nHEART: Large.")
    assert found.texts == {"findings": "Clear.\nHEART: Large.", "comparison": "May."}


@pytest.mark.parametrize(
    ("report", "label"),
    [
        ("HISTORY: Fever.\nBEFUND: Opacity.\nIMPRESSION: Ill.", "BEFUND"),
        ("History: Fever. Befund: Opacity. Impression: Ill.", "Befund"),
        ("HISTORY: Fever.\nOpacity.\nIMPRESSION: Ill.", ""),
        ("Opacity.\nIMPRESSION: Ill.\nHISTORY: Fever.", ""),
    ],
)
def test_text_that_could_be_either_is_in_neither_until_it_is_named(report, label):
    found = split_sections(report)
    assert (found.texts, found.unplaced) == (
        {"indication": "Fever.", "impression": "Ill."},
        [label],
    )
    named = split_sections(report, own={label: "findings"})
    assert (named.texts, named.unplaced) == (found.texts | {"findings": "Opacity."}, [])


def test_headings_can_be_named_in_a_script_without_spaces():
    own = {"病史": "indication", "所见": "findings", "印象": "impression"}
    found = split_sections("病史\uff1a发热所见\uff1a左肺阴影。印象\uff1a感染。", own=own)
    assert found.texts == {"indication": "发热", "findings": "左肺阴影。", "impression": "感染。"}


HEADINGS = ["HISTORY:", "Findings:", "findings", "IMPRESION:", "CHEST:", "Befund:", "TECHNIQUE:"]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from([*HEADINGS, "", ""]), st.sampled_from(["\n", "\n\n"]))))
def test_no_sentence_is_repeated_and_none_is_lost_without_a_word(parts):
    report = "".join(f"{heading} Mass {n}0 mm.{gap}" for n, (heading, gap) in enumerate(parts))
    found = split_sections(report)
    kept = re.findall(r"Mass \d+", " ".join(found.texts.values()))
    assert len(set(kept)) == len(kept)
    assert (len(kept) < len(parts)) == bool(found.unplaced)


def test_a_placeholder_says_nothing_and_a_short_report_does():
    assert all(
        map(is_placeholder, ["None.", "nan.", "N/A", "<NA>", "--", "___", "XXXX.", "(null)"])
    )
    assert not any(map(is_placeholder, ["Normal.", "None seen.", "No.", "0", "+", "Nanoparticles"]))
