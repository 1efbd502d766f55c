import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.findings.check import Checker, Plan, Statement
from repsnet.findings.cleaning import common_words
from repsnet.findings.labeller import labeller_for
from repsnet.findings.phrasebook import Phrasebook, learn_phrasebook, normal_reports
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.text.sentences import split_sentences

CHEST = labeller_for(load_vocabulary("chest"))
HEART, EFFUSION, AIR = "Cardiomegaly", "Pleural Effusion", "Pneumothorax"
NORMAL = "The heart is normal in size. The lungs are clear. No pleural effusion or pneumothorax."
SHARED = [
    NORMAL,
    "The heart is enlarged. No pneumothorax.",
    "There is mild cardiomegaly. There is a small left pleural effusion.",
    "There is a rib fracture. The trachea is midline.",
    "There is a sternal fracture. There is a skull fracture.",
]
REPORTS = [(f"{at} {copy}", text) for at, text in enumerate(SHARED) for copy in range(4)]
REPORTS += [(f"normal {copy}", NORMAL) for copy in range(20)]
CHECKER = Checker(CHEST, learn_phrasebook(REPORTS, CHEST, common_words(REPORTS)))


def revised(text, *names, **plan):
    plan.setdefault("present", {name: Statement() for name in names})
    return CHECKER.revise(text, Plan(**plan)).text


def test_a_text_that_follows_the_plan_is_left_as_it_is():
    assert revised(NORMAL) == NORMAL
    assert revised("The heart is enlarged.\nNo pneumothorax.", HEART).count("\n") == 1


def test_a_planned_finding_leads_in_the_teams_words_and_its_denial_goes():
    assert revised(NORMAL, HEART) == (
        "The heart is enlarged. The lungs are clear. No pleural effusion or pneumothorax."
    )


def test_the_rest_of_a_denied_list_is_still_denied():
    text = revised(NORMAL, EFFUSION)
    assert CHEST.present(text) == {EFFUSION} and text.endswith("No pneumothorax.")


def test_clear_lungs_do_not_stand_beside_an_opacity():
    assert "clear" not in revised(NORMAL, "Lung Opacity")


def test_a_finding_that_was_not_planned_is_left_out():
    assert revised("There is mild cardiomegaly. The lungs are clear.") == "The lungs are clear."


@pytest.mark.parametrize("attributes", [{}, {"side": "right"}, {"side": "left", "size": "small"}])
def test_a_side_or_size_is_given_only_as_predicted(attributes):
    planned = {EFFUSION: Statement(attributes=attributes)}
    for text in ("There is a small left pleural effusion.", "A 3 cm effusion at the base."):
        result = revised(text, present=planned)
        assert CHEST.attributes(result) == {EFFUSION: attributes}
        assert CHEST.details(result) == set(attributes.items())


def test_a_stock_sentence_adds_nothing_that_was_not_planned():
    assert revised("", "Fracture") == "There is a fracture."


def test_an_unsure_finding_is_hedged():
    text = revised("The heart is enlarged.", present={HEART: Statement(hedged=True)})
    assert CHEST.label(text) == {HEART: "uncertain"}


def test_each_sentence_has_its_basis():
    plan = Plan({HEART: Statement()}, absent=frozenset({EFFUSION, "Edema"}))
    text = "No pleural effusion. No pneumothorax. The trachea is midline. My own words."
    checked = CHECKER.revise(text, plan, kept=["My own words."])
    assert [(checked.text[one.start : one.end], one.basis) for one in checked.sentences] == [
        ("The heart is enlarged.", "finding"),
        ("No pleural effusion.", "excluded"),
        ("No pneumothorax.", "unchecked"),
        ("The trachea is midline.", "unchecked"),
        ("My own words.", "reader"),
    ]


def test_a_finding_that_the_reader_has_worded_is_not_stated_again():
    own = "Heart grossly enlarged, as in Dr. Vane's note."
    checked = CHECKER.revise(f"The lungs are clear. {own}", Plan({HEART: Statement()}), kept=[own])
    assert checked.text == f"The lungs are clear. {own}"


def test_without_a_plan_a_text_still_cannot_contradict_or_repeat_itself():
    text = "The heart is enlarged. The heart is normal in size. No pneumothorax. No pneumothorax."
    assert CHECKER.revise(text, None).text == "The heart is enlarged. No pneumothorax."


def test_without_a_vocabulary_placeholders_and_identifiers_still_go():
    checker = Checker(None, Phrasebook(common_words=["kein", "erguss", "Erguss"]))
    text = "Kein Erguss. XXXX. Befund vom 03.04.2021. Kein Erguss."
    assert checker.revise(text, None).text == "Kein Erguss."


def test_normal_reports_hold_no_finding_and_no_sentence_of_one_patient():
    reports = [*REPORTS, ("one", "The lungs are clear. A coin lies in the pocket.")]
    assert normal_reports(reports, CHEST) == [NORMAL]


_SENTENCES = [one for text in SHARED for one in split_sentences(text)]
_SENTENCES += [
    "The XXXX are intact.",
    "Stable cardiomegaly.",
    "No acute abnormality.",
    "Clear lungs",
]
_STATEMENTS = st.builds(
    Statement, st.booleans(), st.sampled_from([{}, {"side": "left"}, {"severity": "mild"}])
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from(_SENTENCES), max_size=6),
    st.dictionaries(st.sampled_from(CHEST.vocabulary.names), _STATEMENTS, max_size=4),
)
def test_any_text_comes_to_say_just_the_plan_and_can_be_streamed(sentences, present):
    text, plan = " ".join(sentences), Plan(present)
    result = CHECKER.revise(text, plan).text
    assert CHEST.present(result) == present.keys() and not CHEST.denied(result) & present.keys()
    assert not CHEST.compares(result) and not CHEST.has_placeholder(result)
    assert len(set(split_sentences(result))) == len(split_sentences(result))
    for count in range(len(sentences)):
        assert result.startswith(
            CHECKER.revise(" ".join(sentences[:count]), plan, partial=True).text
        )
