"""Comparisons of tables of chest reports, whose findings the chest vocabulary reads."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest

import repsnet
from repsnet.cli.sweep_views import comparison_lines
from repsnet.comparison.results import read_comparison
from repsnet.errors import RepsNetError
from repsnet.evaluation.controls import with_constants, with_shuffled
from repsnet.evaluation.results import ORIGIN
from repsnet.evaluation.rows import KIND, PREDICTIONS, EvaluationRow, to_parquet
from repsnet.storage.artefact import write_artefact

PARTS = ("ribs", "hila", "clavicles", "shoulders", "soft tissues")
FINDINGS = ("pleural effusion", "pneumothorax", "lung nodule")
REPORTS = [
    f"The {part} are normal. There is a {stated}. There is no {denied}."
    for part in PARTS
    for stated in FINDINGS
    for denied in FINDINGS
    if stated != denied
]
FAITHFUL = [text.replace("normal", "unremarkable") for text in REPORTS]
FLIPPED = [text.replace(" a ", " @ ").replace(" no ", " a ").replace("@", "no") for text in REPORTS]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, rows, header=("id", "text")):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def compared(systems, seeds=1, **options):
    inputs = [
        f"{name}={table(f'{name}{seed}.csv', enumerate(texts))}"
        for name, texts in systems.items()
        for seed in range(seeds)
    ]
    references = table("references.csv", enumerate(REPORTS))
    return repsnet.compare(inputs, references=references, **options)


def test_reports_with_every_denial_reversed_do_not_lead():
    result = compared({"flipped": FLIPPED, "faithful": FAITHFUL}, seeds=2)
    assert (result.metric, result.vocabulary, result.leader) == ("rouge_l", "chest", 2)
    assert result.recommendation.startswith("Choose system 2 (faithful). It beats")
    assert next(comparison_lines(result)).startswith("Choose system 2")
    for page in (result.markdown, result.report):
        text = Path(page).read_text()
        assert text.index(result.recommendation) < text.index("Ranking by")


def test_good_wording_with_wrong_findings_is_not_recommended():
    terse = [text.partition(". ")[2].partition(". ")[0] for text in REPORTS]
    result = compared({"flipped": FLIPPED, "terse": terse}, vocabulary="chest")
    assert result.leader == 1
    assert "but in findings F1 it is worse than a constant" in result.recommendation
    assert "Consider system 2 (terse) instead" in result.recommendation
    assert "that of system 2 (terse): 1.000 against 0.000" in result.recommendation
    unread = compared({"flipped": FLIPPED, "terse": terse}, vocabulary=None)
    assert "finding" not in Path(unread.markdown).read_text().lower()


def test_one_seed_or_a_tie_is_said_in_the_recommendation():
    systems = {"right": REPORTS, "faithful": FAITHFUL}
    assert compared(systems).recommendation.startswith("Train three seeds")
    tied = compared(systems, metric="findings_f1_micro")
    assert "not detectably better than system 2 (faithful)" in tied.recommendation


def test_fewer_word_edits_lead():
    result = compared({"flipped": FLIPPED, "faithful": FAITHFUL}, seeds=2, metric="word_edits")
    [diff] = result.effects[0].gaps
    assert (result.leader, diff.first, diff.value, diff.verdict) == (2, "faithful", -1, "better")
    assert {diff.verdict for diff in result.system(2).over_controls} == {"better"}
    assert "in test word edits, faithful beats flipped by 1.000" in result.verdicts[1]


def test_score_and_compare_give_one_interval_and_one_test_for_one_figure():
    drafts = [*FAITHFUL[:20], *FLIPPED[20:25], *REPORTS[:5]]
    [system] = compared({"ours": drafts}).systems
    scores = repsnet.score("ours0.csv", "references.csv")
    for metric, value in scores.metrics.items():
        found = system.score("test", metric)
        assert (found.value, *found.interval) == pytest.approx((value, *scores.intervals[metric]))
        for name, control in scores.controls.items():
            assert found.controls[name].interval == pytest.approx(control.intervals[metric])
    for diff in system.over_controls:
        tested = scores.controls[diff.second].differences["rouge_l"]
        assert (diff.p_value, *diff.interval) == pytest.approx((tested.p_value, *tested.interval))


def outside(name, values, header=("id", "RadGraph *F1*")):
    return table(f"{name}-scores.csv", reversed(list(enumerate(values))), header)


def test_scores_from_outside_get_intervals_and_paired_tests_and_can_rank():
    values = [at % 10 / 10 for at in range(30)]
    tables = [outside("a", values), outside("b", [one + 0.05 for one in values])]
    scores = [f"faithful={tables[0]}"] * 2 + [f"flipped{seed}.csv={tables[1]}" for seed in (0, 1)]
    systems, metric = {"faithful": FAITHFUL, "flipped": FLIPPED}, "RadGraph *F1*"
    result = compared(systems, seeds=2, scores=scores, metric=metric)
    first, second = (system.score("test", metric) for system in result.systems)
    assert (result.leader, first.value, second.value) == (
        2,
        pytest.approx(0.45),
        pytest.approx(0.5),
    )
    assert first.interval[0] < second.interval[0] < first.interval[1]
    assert result.effects[0].gaps[0].verdict == "better"
    assert r"Ranking by RadGraph \*F1\*" in Path(result.markdown).read_text()
    beside = compared(systems, seeds=2, scores=scores)
    assert (beside.leader, beside.effects[-1].metric) == (1, metric)


@pytest.mark.parametrize(
    ("name", "values", "header", "message"),
    [
        ("b", [1] * 29, ("id", "f1"), 'id "29" of the test split has no scores'),
        ("b", [1] * 31, ("id", "f1"), 'row 2: id "30" is not among the texts'),
        ("b", [1] * 29 + [""], ("id", "f1"), 'row 2: "f1" is not a number'),
        ("b", [1] * 29 + ["inf"], ("id", "f1"), 'row 2: "f1" is not a number'),
        ("b", [1] * 30, ("id", "other"), "the same columns"),
        ("b", [1] * 30, ("id", "cider"), "Rename that column"),
        ("b", [1] * 30, ("key", "f1"), 'no "id" column'),
        ("c", [1] * 30, ("id", "f1"), "no input has that name"),
        ("a", [1] * 30, ("id", "f1"), "one table for each"),
        (None, [], (), "b0.csv has no table"),
    ],
)
def test_scores_from_outside_must_be_complete(name, values, header, message):
    scores = [f"a={outside('a', [1] * 30, ('id', 'f1'))}"]
    if name:
        scores.append(f"{name}={outside('b', values, header)}")
    with pytest.raises(RepsNetError, match=message):
        compared({"a": FAITHFUL, "b": FLIPPED}, scores=scores)


def test_an_evaluation_of_format_1_gets_the_constants_that_it_lacks(trial):
    made = trial({}, 0, 1, size=2)
    origin = json.loads(next(Path(made.test).rglob(ORIGIN)).read_text())
    del origin["vocabulary"]
    pairs = enumerate(zip(FAITHFUL, REPORTS, strict=True))
    rows = [EvaluationRow(str(at), *pair, "open", str(at), str(at)) for at, pair in pairs]
    rows = [
        replace(row, controls={k: v for k, v in row.controls.items() if "template" not in k})
        for row in with_shuffled(with_constants(rows, None))
    ]
    with write_artefact("old", KIND, 1) as folder:
        (folder / PREDICTIONS).write_bytes(to_parquet(rows))
        (folder / ORIGIN).write_text(json.dumps(origin))
    result = repsnet.compare("old")
    [system] = result.systems
    assert system.score("test", "findings_f1_all").controls["constant"].value == pytest.approx(
        1 / 3
    )
    assert any("chosen on these references" in warning for warning in result.warnings)


def test_a_comparison_of_format_1_opens():
    result = compared({"a": FAITHFUL})
    newer = {"recommendation", "vocabulary", "normalised", "outside"}
    with write_artefact("old", "comparison", 1) as folder:
        (folder / "comparison.json").write_text(result.model_dump_json(exclude=newer))
        for name in ("report.html", "report.md"):
            (folder / name).write_text("")
    old = read_comparison("old")
    assert (old.systems, old.normalised, old.vocabulary) == (result.systems, True, "chest")
    assert next(comparison_lines(old)).startswith("Predictions:")
