import unicodedata
from pathlib import Path

import pytest
from pydicom.sr.codedict import codes

from repsnet.errors import RepsNetError
from repsnet.findings import phrases
from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import FindingsVocabulary, dump_vocabulary, load_vocabulary

GERMAN = Path(__file__).with_name("german.yaml")
CHINESE = """
findings:
  - {name: 结节}
  - {name: 钙化}
  - {name: 无回声区}
attributes:
  side: {left: [左叶], right: [右叶]}
denials: {before: [未见, 无], after: [消失]}
terminators: [\uff0c]
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
        return load_vocabulary(tmp_path / "mine.yaml")

    return load


def test_a_minimal_file_labels_and_words_its_findings(load):
    vocabulary = load("findings:\n- name: Polyp\n  synonyms: [polyps]\n- Ulcer\ndenials: [no]")
    assert (vocabulary.name, vocabulary.core) == ("mine", ("Polyp", "Ulcer"))
    assert vocabulary.finding_of("  polyp") == "Polyp"
    labeller = labeller_for(vocabulary)
    assert labeller.label("Two polyps. No ulcer.") == {"Polyp": "positive", "Ulcer": "negative"}
    assert (labeller.statement("Ulcer"), labeller.denial("Ulcer")) == ("Ulcer.", "No Ulcer.")
    assert labeller.label(labeller.statement("Polyp", hedged=True)) == {"Polyp": "uncertain"}


def test_without_denial_cues_there_is_no_denial(load):
    assert labeller_for(load("findings: [Polyp]")).denial("Polyp") is None


def test_plain_phrases_match_as_written_and_as_whole_words(load):
    labeller = labeller_for(load("findings: [{name: A, synonyms: ['HER2 (3+)', 'c*t', 'ileus']}]"))
    assert labeller.present("her2  (3+) here") == labeller.present("c*t") == {"A"}
    assert not labeller.present("HER2 33, ccct, subileus")


def test_a_name_gives_way_to_a_longer_one_and_keeps_its_own_words(load):
    text = "findings: [obstruction, small bowel obstruction]\nattributes: {size: {small: []}}"
    labeller = labeller_for(load(text))
    assert labeller.attributes("Small bowel obstruction.") == {"small bowel obstruction": {}}
    assert labeller.attributes("Small obstruction.") == {"obstruction": {"size": "small"}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Kein Pneumothorax", {"Pneumothorax": "negative"}),
        ("Pneumothorax nicht nachweisbar.", {"Pneumothorax": "negative"}),
        ("Keine Infiltrate, aber Ergüsse.", {"Infiltrat": "negative", "Pleuraerguss": "positive"}),
        ("Keine Ergu\u0308sse.", {"Pleuraerguss": "negative"}),
        ("V.a. Pneumonie.", {"Infiltrat": "uncertain"}),
        ("Pneumonie nicht auszuschließen.", {"Infiltrat": "uncertain"}),
        ("Das Herz ist vergrößert.", {"Kardiomegalie": "positive"}),
        ("Herz normal groß.", {"Kardiomegalie": "negative"}),
    ],
)
def test_a_german_vocabulary_reads_german_in_either_case(text, expected):
    labeller = labeller_for(load_vocabulary(GERMAN))
    assert labeller.label(text) == labeller.label(text.upper()) == expected


def test_a_file_with_decomposed_accents_is_the_same_vocabulary(load):
    assert load(unicodedata.normalize("NFD", GERMAN.read_text("utf-8"))) == load_vocabulary(GERMAN)


def test_a_german_vocabulary_writes_german():
    labeller = labeller_for(load_vocabulary(GERMAN))
    attributes = {"Seite": "links", "Größe": "klein"}
    assert labeller.statement("Pleuraerguss", attributes) == "Kleiner Pleuraerguss links."
    assert labeller.statement("Infiltrat", hedged=True) == "Verdacht auf Infiltrat."
    assert labeller.denial("Pneumothorax") == "Kein Pneumothorax."
    assert labeller.without_comparison("Unverändert großer Erguss.") == "Großer Erguss."
    assert labeller.denied("Lunge frei.") == {"Infiltrat"}
    assert not labeller.denied("Nicht Lunge frei.")


def test_chinese_needs_no_spaces_and_may_be_wrapped_anywhere(load):
    labeller = labeller_for(load(CHINESE))
    text = "右叶未见钙化\uff0c左叶可见5mm结节。"
    for at in range(len(text)):
        wrapped = f"{text[:at]}\n{text[at:]}"
        assert labeller.label(wrapped) == {"钙化": "negative", "结节": "positive"}
        assert labeller.attributes(wrapped) == {"结节": {"side": "left"}}
    assert labeller.label("结节已消失") == {"结节": "negative"}
    assert labeller.present("无回声区伴钙化") == {"无回声区", "钙化"}
    assert labeller.statement("结节", {"side": "right"}) == "右叶结节。"
    assert labeller.denial("结节") == "未见结节。"


@pytest.mark.parametrize("source", ["chest", GERMAN])
def test_a_vocabulary_round_trips_through_yaml_and_json(source, load):
    vocabulary = load_vocabulary(source)
    assert load(dump_vocabulary(vocabulary)) == vocabulary
    assert FindingsVocabulary.model_validate_json(vocabulary.model_dump_json()) == vocabulary


def test_chest_has_chexperts_findings_first_and_codes_from_snomed():
    chest = load_vocabulary("chest")
    assert chest.core == chest.names[:13] != chest.names
    assert len(chest.group("five")) == 5
    assert chest.finding_of("is the heart enlarged") == "Cardiomegaly"
    known = [codes.SCT.PulmonaryEdema, codes.SCT.Pneumothorax, codes.SCT.PleuralEffusion]
    ours = [finding.code for finding in chest.findings if finding.code]
    assert [(one.value, one.meaning) for one in ours] == [(one.value, one.meaning) for one in known]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "findings: [{name: A, synonyms: ['/a(/']}]",
            'finding "A", synonyms, entry 1: not a valid',
        ),
        ("findings: [A]\ndenials: [no, '/x*/']", "denials, before, entry 2: .* matches empty"),
        ("findings: [A]\ncomparisons: ['/{old}/']", "comparisons, entry 1: {old} is not defined"),
        ("findings: [A]\ncomparisons: ['/a{99999999}/']", "too large"),
        ("findings: [{name: A, synonym: [b]}]", "findings, entry 1, synonym: no such key"),
        ("findings: [{synonyms: [b]}]", "entry 1, name: this key is required"),
        ("findings: [A, a]", "the same name"),
        ("findings: [{name: A, attributes: [side]}]", 'attributes: "side" is not defined'),
        ("findings: [{name: A, phrase: '{side} a'}]", 'phrase: "side" is not defined'),
        (
            "findings: [A]\nnormal_statements: [{rules_out: [B]}]",
            '"B" is not defined. Use one of: A',
        ),
        ("findings: [A]\nversion: 2\nnovelty: 1", "version: this RepsNet reads version 1"),
        ("findings: []", "findings: list should have at least 1 item"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_field(load, text, message):
    with pytest.raises(RepsNetError, match=rf"mine\.yaml.*{message}"):
        load(text)


def test_an_unknown_vocabulary_is_refused_with_the_shipped_names():
    with pytest.raises(RepsNetError, match="use one of: chest"):
        load_vocabulary("chets")


def test_a_pattern_that_backtracks_without_end_is_stopped(load, monkeypatch):
    monkeypatch.setattr(phrases, "TIMEOUT_S", 0.05)
    labeller = labeller_for(load("findings: [{name: B, synonyms: ['/(a|aa)+$/']}]"))
    with pytest.raises(RepsNetError, match='"mine", finding "B", synonyms: a pattern takes too'):
        labeller.label("a" * 80 + "!")
