"""The score and the controls for studies that have an earlier one."""

from dataclasses import replace

import pytest

from repsnet.data.schema import Case, EarlierStudy, Example, Study, StudyImage
from repsnet.evaluation.controls import DESCRIPTIONS, with_constants
from repsnet.evaluation.earlier import with_earlier_controls, with_other_earlier
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.scoring import ScoredRun
from repsnet.evaluation.summary import summarise
from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary

WORSE, NEW, NORMAL = "The effusion has worsened.", "There is a new effusion.", "No effusion."
BEFORE = "There is an effusion."
# A reference, its draft, and whether the study has an earlier one.
STUDIES = [
    (WORSE, "Worsening effusion.", True),
    (WORSE, NEW, True),
    (WORSE, BEFORE, True),
    (NORMAL, "The effusion has resolved.", True),
    (NORMAL, NORMAL, True),
    (NORMAL, WORSE, False),
    (NORMAL, NORMAL, False),
]


@pytest.fixture
def cases():
    def case(number, reference, has_earlier):
        study = Study(f"{number}", (StudyImage(f"{number}"),), f"patient {number}")
        earlier = EarlierStudy(replace(study, id=f"before {number}"), BEFORE)
        example = Example(
            id=f"{number}",
            study_id=study.id,
            split="test",
            question="Findings?",
            answer=reference,
            kind="open",
        )
        return Case(replace(study, earlier=earlier if has_earlier else None), (example,))

    return [case(at, reference, has) for at, (reference, _, has) in enumerate(STUDIES)]


def test_every_pair_counts_beside_the_best_constant_and_a_copy(cases):
    labeller = labeller_for(load_vocabulary("chest"))
    rows = [
        replace(EvaluationRow.of(case, case.examples[0], {}), text=draft, compared=has_earlier)
        for case, (_, draft, has_earlier) in zip(cases, STUDIES, strict=True)
    ]
    rows = with_earlier_controls(with_constants(rows, labeller), cases, labeller)
    scores = summarise(ScoredRun.of(rows, labeller), DESCRIPTIONS)
    constant, copy = scores.controls["constant"], scores.controls["earlier_report"]
    accuracies = [one.metrics["change_accuracy"] for one in (scores, constant, copy)]
    assert accuracies == pytest.approx([2 / 5, 3 / 5, 2 / 5])
    assert [row.controls["earlier_report"] for row in rows] == [BEFORE] * 5 + [WORSE] * 2
    assert (scores.drafts.pairs, scores.compares_with_earlier_study) == (5, 1)
    assert any("Changes are not named detectably better" in one for one in scores.warnings)


def test_each_pair_gets_another_patients_earlier_study_and_keeps_its_own_images(cases):
    swapped = with_other_earlier(cases)
    assert list(swapped) == [0, 1, 2, 3, 4]
    for at, case in swapped.items():
        assert case.study.images == cases[at].study.images
        assert case.study.earlier.study.owner != case.study.owner
    assert not with_other_earlier(cases[4:])
