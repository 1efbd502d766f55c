import subprocess
import sys

import pytest

from repsnet.data.phantoms import SIDE_QUESTION
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.errors import RepsNetError
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.inference.templates import load_template, parse_template, shipped_templates


def test_the_chest_template_asks_exactly_what_a_chest_model_learns():
    asked = {one.question: one.kind for one in shipped_templates()["chest-xray"].questions}
    core = [one.question for one in load_vocabulary("chest").findings if "core" in one.groups]
    assert asked == {FINDINGS_QUESTION: "open"} | dict.fromkeys(core, "closed")


def test_the_chest_template_is_offered_only_to_a_model_that_learned_it(model, composer):
    assert list(shipped_templates(composer.card.task)) == ["chest-xray"]
    assert not shipped_templates(model.card.task)


def test_templates_need_no_pytorch():
    code = "import sys, repsnet.inference.templates; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_file_is_filled_in_under_its_titles_and_kinds(model, pictures, tmp_path):
    entries = f"- {SIDE_QUESTION}\n- {{title: 2024, question: '{SIDE_QUESTION}', kind: open}}\n"
    (tmp_path / "mine.yaml").write_text(entries)
    report = model.report(pictures[0], tmp_path / "mine.yaml")
    assert (report.template, report.model) == ("mine", model.fingerprint)
    sections = [(section.title, section.answer.kind) for section in report.sections]
    assert sections == [(SIDE_QUESTION, "closed"), ("2024", "open")]


def test_the_default_is_the_models_own_report(model, pictures):
    report = model.report(pictures[0])
    assert (report.template, report.sections[-1].title) == ("model", "Findings")
    assert [section.answer for section in report.sections] == model.answer(pictures[0]).answers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", '"questions": input should be a valid list'),
        ("questions: []", "at least 1"),
        ("- Why?\n- {title: Heart}", 'entry 2, "question": field required'),
        ("- {qestion: Why}", 'entry 1, "qestion": no such key'),
        ("- {question: Why, kind: long}", "entry 1, \"kind\": .*'closed' or 'open'"),
        ("- {question: ' '}", 'entry 1, "question"'),
        ("questions:\n\t- Why?", "line 2 has a tab"),
    ],
)
def test_a_mistake_names_its_entry(text, message):
    with pytest.raises(RepsNetError, match=f'template "mine".*{message}'):
        parse_template(text, "mine")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(RepsNetError, match="model, chest-xray"):
        load_template("chest")
