"""The text says what the closed answers say, the model's and the reader's."""

import numpy as np
import pytest

from repsnet import api
from repsnet.data.phantoms import FINDING_QUESTION, SIDE_QUESTION, read_report
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.errors import RepsNetError
from repsnet.inference.abstention import FINDING, CalibrationSet
from repsnet.inference.describe import describe
from repsnet.inference.inputs import parse_given
from repsnet.inference.predictor import Predictor
from repsnet.inference.rewriting import rewrite
from repsnet.inference.skill import skills
from repsnet.settings.schema import DecodingConfig

EFFUSION, HEART = "Pleural Effusion", "Cardiomegaly"


def flagged(answers):
    findings = (answer.finding for answer in answers if answer.finding)
    return {one.name for one in findings if one.status in ("present", "possible")}


def test_a_draft_states_the_flagged_findings_and_denies_none_of_them(composer, pictures):
    labeller, replies = composer.card.task.labeller, [composer.answer(one) for one in pictures]
    assert any(flagged(reply.answers) for reply in replies)
    for reply in replies:
        text = reply.answers[-1].answer
        assert labeller.present(text) == flagged(reply.answers)
        assert not labeller.denied(text) & flagged(reply.answers)
        assert not any("contradicts" in warning for warning in reply.warnings)


def test_a_finding_never_seen_in_training_is_not_assessed(composer, pictures):
    *closed, text = composer.answer(pictures[0]).answers
    [heart] = [answer for answer in closed if answer.finding.name == HEART]
    assert (heart.answer, heart.abstained, heart.alternatives) == ("not assessed", True, [])
    assert heart.finding.probability is None and heart.finding.skill.positives == 0
    assert {one.basis for one in text.sentences if HEART in one.findings} == {"unchecked"}


def test_skill_is_measured_on_all_training_and_validation_patients(composer):
    skill = describe(composer.uri).findings[EFFUSION]
    assert (skill.studies, skill.positives) == (120, 24) and skill.detects


def test_the_threshold_can_change_on_a_trained_model(composer_run, pictures):
    eager, wary = (
        Predictor.load(composer_run, [f"decoding.finding_threshold={n}"]) for n in (0, 1)
    )
    assert all(EFFUSION in flagged(eager.answer(one).answers) for one in pictures[:3])
    assert {answer.answer for answer in wary.answer(pictures[0]).answers[:-1]} == {"not assessed"}


def test_a_finding_that_ranks_no_better_than_chance_is_not_detected(composer):
    task, random = composer.card.task, np.random.default_rng(0)
    present = random.random(600) < 0.2
    seen, guessed = 0.1 + 0.3 * present + 0.1 * random.random(600), 0.4 * random.random(600)
    chance, field = np.r_[seen, guessed].astype(np.float32), np.repeat([0, 1], 600)
    outcomes = CalibrationSet(np.full(1200, FINDING), chance, np.r_[present, present], field)
    found = skills(outcomes, task, DecodingConfig(finding_threshold=0.25))
    assert (found[0].detects, found[0].sensitivity, found[0].precision) == (True, 1, 1)
    assert found[1].sensitivity > 0.2 and not found[1].detects


def test_a_finding_can_be_asked_about_in_other_words(composer, pictures):
    own, other = composer.answer(
        pictures[0], ["Is there a pleural effusion?", "Any effusion?"]
    ).answers
    assert other.finding == own.finding and other.question == "Any effusion?"
    assert composer.answer(pictures[0], "Any left effusion?").answers[0].finding is None


def test_given_findings_are_stated_even_if_the_model_cannot_assess_them(composer, pictures):
    given = dict.fromkeys(composer.card.task.vocabulary.names, "no")
    given |= {HEART: "yes", EFFUSION: "possible, right, large"}
    [text] = composer.answer(pictures[0], FINDINGS_QUESTION, given=given).answers
    labeller = composer.card.task.labeller
    assert labeller.attributes(text.answer) == {
        HEART: {},
        EFFUSION: {"side": "right", "size": "large"},
    }
    assert [labeller.label(text.answer)[name] for name in (HEART, EFFUSION)] == [
        "positive",
        "uncertain",
    ]
    assert len(text.sentences) < 8  # it does not list all that is absent


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_decoders_text_follows_given_choices(debug_run, pictures, side):
    given = [f"{FINDING_QUESTION}=effusion", f"{SIDE_QUESTION} = {side.upper()}"]
    reply = api.predict(debug_run, pictures[0], given=given)
    assert read_report(reply.answers[-1].answer) == ("effusion", side)
    assert [answer.given for answer in reply.answers] == [True, True, False, False]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["Cardiomegaly"], "QUESTION=ANSWER"),
        (["Cardiomegali=yes"], 'Did you mean "Cardiomegaly"'),
        ([f"{FINDINGS_QUESTION}=Normal."], "no closed field"),
        (["Cardiomegaly=perhaps"], "yes; possible; no"),
        (["Cardiomegaly=yes, left"], "yes, mild"),
        (["Cardiomegaly=yes", "Is the heart enlarged?=no"], "twice"),
    ],
)
def test_a_bad_given_answer_is_named(composer, pictures, pairs, message):
    with pytest.raises(RepsNetError, match=message):
        composer.answer(pictures[0], given=parse_given(pairs))


def test_a_rewrite_follows_the_reader_and_keeps_their_sentences(composer, pictures):
    task, draft = composer.card.task, composer.report(pictures[0])
    at, own = len(draft.sections) - 1, "A nipple shadow, as Dr. Vane noted."
    text = f"{draft.sections[at].answer.answer} {own}"
    changed = rewrite(task, draft, {HEART: "yes"}, {at: text}).sections[at].answer
    assert HEART in task.labeller.present(changed.answer) - task.labeller.denied(changed.answer)
    readers = [changed.answer[s.start : s.end] for s in changed.sentences if s.basis == "reader"]
    assert readers == [own]
    back = rewrite(task, draft, {HEART: "no"}, {at: changed.answer}).sections[at].answer.answer
    assert own in back and HEART in task.labeller.denied(back) - task.labeller.present(back)


def test_a_rewrite_keeps_the_findings_that_its_template_does_not_show(composer, pictures, tmp_path):
    (tmp_path / "text.yaml").write_text(f"- {FINDINGS_QUESTION}")
    draft = composer.report(pictures[0], tmp_path / "text.yaml", given={EFFUSION: "yes"})
    text = rewrite(composer.card.task, draft, {HEART: "yes"}, {}).sections[0].answer.answer
    assert {HEART, EFFUSION} <= composer.card.task.labeller.present(text)


def test_a_composed_finding_has_the_heatmap_of_its_closed_answer(composer, pictures):
    questions = ["Is there a pleural effusion?", FINDINGS_QUESTION]
    reply = composer.answer(pictures[:2], questions, heatmaps=True, given={EFFUSION: "yes"})
    closed, text = reply.answers
    [sentence] = [one for one in text.sentences if one.findings == [EFFUSION]]
    assert sentence.heatmaps == closed.heatmaps
    assert np.max([one.rows for one in closed.heatmaps]) == 1
