"""A finding's change since the earlier study: how it is read, cleaned, worded and checked."""

import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.errors import RepsNetError
from repsnet.findings.check import Checker, Plan, Statement
from repsnet.findings.cleaning import Cleaner, common_words
from repsnet.findings.labeller import labeller_for
from repsnet.findings.phrasebook import Phrasebook, change_sentences, learn_phrasebook
from repsnet.findings.vocabulary import load_vocabulary

CHEST = labeller_for(load_vocabulary("chest"))
HEART, EFFUSION, AIR, TUBE = "Cardiomegaly", "Pleural Effusion", "Pneumothorax", "Support Devices"
STILL_THERE = ["new", "worse", "better", "unchanged"]
NORMAL = "The heart is normal in size. No pleural effusion or pneumothorax."
COMPARING = [
    "The pleural effusion has increased in size.",
    "The left pneumothorax has resolved.",
    "The pneumothorax is no longer seen.",
    "There is a new pneumothorax. The heart is stable.",
    "Stable cardiomegaly with a new pleural effusion.",
    "The loculated pleural effusion is unchanged.",
    "There is a pleural effusion. There is a pneumothorax. The pleural effusion is smaller.",
]
REPORTS = [(f"{at} {n}", text) for at, text in enumerate([NORMAL, *COMPARING]) for n in range(4)]
REPORTS += [(f"normal {n}", NORMAL) for n in range(30)]
COMMON = common_words(REPORTS)
BOOK = learn_phrasebook([(p, Cleaner(CHEST, COMMON).clean(t)) for p, t in REPORTS], CHEST, COMMON)
CHECKER = Checker(CHEST, BOOK.model_copy(update={"changes": change_sentences(REPORTS, CHEST)}))
GERMAN = """
findings: [Erguss]
denials: {before: [kein], after: [nicht mehr nachweisbar]}
hedges: [fraglicher]
changes: {new: [neuer], worse: [zunehmender], resolved: [nicht mehr nachweisbar]}
"""


def plan_with(changes):
    gone = frozenset(name for name, change in changes.items() if change == "resolved")
    present = {name: Statement(change=one) for name, one in changes.items() if name not in gone}
    return Plan(present, gone, gone)


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("There is a new small left effusion.", {EFFUSION: "new"}),
        ("Interval placement of a chest tube.", {TUBE: "new"}),
        ("The effusion is slightly larger.", {EFFUSION: "worse"}),
        ("Left effusion, decreased since the prior study.", {EFFUSION: "better"}),
        ("The effusion has nearly resolved.", {EFFUSION: "better"}),
        ("The effusion has not improved.", {EFFUSION: "unchanged"}),
        ("No significant change in the effusion.", {EFFUSION: "unchanged"}),
        ("The heart is enlarged but stable.", {HEART: "unchanged"}),
        ("Effusion, unchanged, and a new pneumothorax.", {EFFUSION: "unchanged", AIR: "new"}),
        (
            "The tube has been removed and the effusion is worse.",
            {TUBE: "resolved", EFFUSION: "worse"},
        ),
        ("The pneumothorax is no longer seen.", {AIR: "resolved"}),
        ("The effusion is no larger.", {EFFUSION: "unchanged"}),
        ("The effusion is not significantly smaller than before.", {EFFUSION: "unchanged"}),
        ("The effusion is not improving.", {EFFUSION: "unchanged"}),
        ("New effusion. Follow up to ensure resolution of the effusion.", {EFFUSION: "new"}),
        ("The effusion is not new.", {}),
        ("The left effusion is no larger than the right.", {}),
        ("No new effusion.", {}),
        ("The effusion has not resolved.", {}),
        ("The mediastinum is stable. There is an effusion.", {}),
        ("Effusions, left worse than right.", {}),
        ("The left effusion is larger than the right.", {}),
        ("The left effusion is worse. The right effusion has improved.", {}),
        ("The left effusion has resolved. There is a right effusion.", {}),
    ],
)
def test_a_change_is_read_for_the_finding_that_it_describes(text, changes):
    assert CHEST.changes(text) == changes
    assert {name for name in changes if changes[name] == "resolved"} <= CHEST.denied(text)
    assert CHEST.compares(text) or not changes


def test_every_change_of_every_finding_reads_back_as_it_was_worded():
    for name in CHEST.vocabulary.names:
        assert CHEST.changes(CHEST.resolution(name)) == {name: "resolved"}
        for change in STILL_THERE:
            text = CHEST.statement(name, {"side": "left"}, hedged=change == "new", change=change)
            assert CHEST.changes(text) == {name: change} and CHEST.present(text) == {name}


def test_another_language_needs_only_its_own_cues(tmp_path):
    (tmp_path / "de.yaml").write_text(GERMAN)
    checker = Checker(labeller_for(load_vocabulary(tmp_path / "de.yaml")), Phrasebook())
    texts = {
        change: checker.revise("", plan_with({"Erguss": change}), earlier=True).text
        for change in ("worse", "resolved", "better")
    }
    assert texts == {
        "worse": "Zunehmender Erguss.",
        "resolved": "Erguss nicht mehr nachweisbar.",
        "better": "Erguss.",  # it has no word for this
    }
    assert checker.cleaner.clean("Neuer Erguss.") == "Erguss."


def test_a_word_for_resolved_that_denies_nothing_is_refused(tmp_path):
    (tmp_path / "de.yaml").write_text(GERMAN.replace("resolved: [", "resolved: [verschwunden, "))
    with pytest.raises(RepsNetError, match=r'changes, resolved: "verschwunden" .* "denials"'):
        load_vocabulary(tmp_path / "de.yaml")


@pytest.mark.parametrize("text", COMPARING)
def test_cleaning_keeps_a_comparison_only_beside_the_earlier_study(text):
    copied = pickle.loads(pickle.dumps(Cleaner(CHEST, COMMON, earlier=True)))
    alone = Cleaner(CHEST, COMMON).clean(text)
    assert copied.clean(text) == text
    assert not CHEST.compares(alone) and CHEST.present(alone) == CHEST.present(text)


@pytest.mark.parametrize(
    "text",
    [
        "The pleural effusion has increased since 12/03/2019.",
        "The pneumothorax seen by Dr. Okafor on 12/03/2019 has resolved.",
    ],
)
def test_a_change_outlasts_the_date_and_the_name_beside_it(text):
    cleaned = Cleaner(CHEST, COMMON, earlier=True).clean(text)
    assert CHEST.changes(cleaned) == CHEST.changes(text) != {}
    assert "2019" not in cleaned and "Okafor" not in cleaned


@pytest.mark.parametrize(
    ("changes", "opening"),
    [
        ({EFFUSION: "worse"}, "The pleural effusion has increased in size."),
        ({AIR: "resolved"}, "The pneumothorax is no longer seen."),  # nothing has said "left"
        ({EFFUSION: "unchanged"}, "Pleural effusion, unchanged from the prior study."),
        ({EFFUSION: "resolved"}, "Interval resolution of the pleural effusion."),
    ],
)
def test_a_planned_change_leads_in_the_teams_words_where_they_add_nothing(changes, opening):
    checked = CHECKER.revise(NORMAL, plan_with(changes), earlier=True)
    assert checked.text.startswith(f"{opening} The heart is normal")
    assert checked.sentences[0].findings == [*changes]


def test_a_writers_own_comparison_stands_only_as_planned():
    text = "Stable cardiomegaly with a new pleural effusion. The pneumothorax is no longer seen."
    right = {HEART: "unchanged", EFFUSION: "new", AIR: "resolved"}
    assert CHECKER.revise(text, plan_with(right), earlier=True).text == text
    for unplanned in ("The heart is stable.", "No new pneumothorax.", "Persistent cardiomegaly."):
        assert not CHEST.compares(
            CHECKER.revise(unplanned, plan_with({HEART: None}), earlier=True).text
        )


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.sampled_from([NORMAL, *COMPARING]), max_size=4).map(" ".join),
    st.dictionaries(
        st.sampled_from([HEART, EFFUSION, AIR]), st.sampled_from([*STILL_THERE, "resolved", None])
    ),
)
def test_any_text_comes_to_state_the_planned_changes_and_none_without_an_earlier_study(
    text, changes
):
    plan = plan_with(changes)
    compared = CHECKER.revise(text, plan, earlier=True).text
    assert CHEST.changes(compared) == plan.changes
    assert CHEST.present(compared) == plan.present.keys()
    assert compared.startswith(CHECKER.revise(text, plan, earlier=True, partial=True).text)
    assert CHECKER.revise(compared, plan, earlier=True).text == compared
    for own in (plan, None):
        assert not CHEST.compares(CHECKER.revise(text, own).text)


def test_a_device_is_removed_and_does_not_resolve():
    draft = CHECKER.revise(NORMAL, plan_with({TUBE: "resolved"}), earlier=True).text
    assert draft == f"The support device has been removed. {NORMAL}"


def test_the_lungs_are_not_called_well_expanded_beside_a_pneumothorax():
    normal = "The lungs are clear and well expanded."
    assert normal not in CHECKER.revise(normal, plan_with({AIR: None})).text
    assert normal in CHECKER.revise(normal, plan_with({HEART: None})).text
    assert AIR not in CHEST.denied(normal)
