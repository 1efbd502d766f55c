import csv
import html
import io
import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from repsnet.comparison.compare import compare_experiment
from repsnet.comparison.experiment import Experiment, Trial
from repsnet.comparison.results import read_comparison
from repsnet.errors import RepsNetError
from repsnet.evaluation.rows import KIND, PREDICTIONS, VERSION, from_parquet
from repsnet.metrics.normalisation import common_scores
from repsnet.metrics.text import text_scores
from repsnet.storage import files
from repsnet.storage.artefact import open_artefact
from repsnet.text.formatting import format_text


@pytest.fixture
def compared(tmp_path):
    return lambda trials, **fields: compare_experiment(
        Experiment(**{"title": "Study", **fields}, trials=trials), tmp_path / "out", overwrite=True
    )


def rows_of(evaluation):
    return from_parquet(open_artefact(evaluation, KIND, VERSION).read(PREDICTIONS))


def sheet(comparison, name):
    [uri] = [uri for uri in comparison.tables if uri.endswith(f"/{name}.csv")]
    return list(csv.DictReader(io.StringIO(files.read_bytes(uri).decode(), newline="")))


def verdicts(comparison):
    return {(e.choice, e.metric): [diff.verdict for diff in e.gaps] for e in comparison.effects}


def test_the_choice_that_matters_is_told_from_the_one_that_does_not(trial, compared):
    trials = [
        trial({"encoder": encoder, "decoder": decoder}, seed, skill)
        for encoder, skill in (("weak", 0.3), ("strong", 0.7))
        for decoder in ("a", "b")
        for seed in range(3)
    ]
    result = compared(trials)
    assert verdicts(result) == {
        ("encoder", "accuracy"): ["better"],
        ("decoder", "accuracy"): ["no detectable difference"],
    }
    [diff] = result.effects[0].gaps
    scores = [system.score("test", "accuracy").value for system in result.systems]
    assert (diff.first, diff.second, diff.split, diff.matched) == ("strong", "weak", "test", 2)
    assert diff.value == pytest.approx((sum(scores[2:]) - sum(scores[:2])) / 2)
    assert diff.interval[0] < 0.4 * 7 / 8 < diff.interval[1]  # a guess is right one time in eight
    assert "encoder: in test accuracy, strong beats weak by" in result.verdicts[1]
    assert "decoder: no detectable difference" in result.verdicts[2]
    rivals = [system.to_leader.verdict for system in result.systems if system.to_leader]
    assert rivals == ["worse", "worse", "no detectable difference"]
    assert read_comparison(result.output) == result
    tested = [row for row in sheet(result, "tests") if row["family"] == "choices"]
    assert float(tested[0]["corrected_p_value"]) == pytest.approx(2 * diff.p_value)


def test_one_seed_never_proves_a_difference(trial, compared):
    result = compared([trial({"encoder": "a"}, 0, 0.1), trial({"encoder": "b"}, 0, 0.9)])
    assert verdicts(result) == {("encoder", "accuracy"): ["needs more seeds"]}
    assert any("One seed only" in warning for warning in result.warnings)


def test_a_system_that_guesses_does_not_beat_its_controls(trial, compared):
    result = compared([trial({"eyes": "shut"}, 0, 0), trial({"eyes": "open"}, 0, 0.6)])
    blind, seeing = ({g.second: g.verdict for g in s.over_controls} for s in result.systems)
    assert blind == dict.fromkeys(["constant", "shuffled"], "no detectable difference")
    assert seeing == dict.fromkeys(["constant", "shuffled"], "better")
    assert "Not detectably better than every control: 1 of 2" in result.warnings[0]
    alone = compared([trial({"eyes": "shut"}, 0, 0)]).recommendation
    assert alone.startswith("Do not adopt system 1 (shut) on this evidence: in accuracy it is not")


def test_each_reference_mode_scores_what_its_label_says(trial, compared):
    trials = [
        trial({"formatting": how}, 0, 0.5, kind="open", formatting=how, size=30)
        for how in ("none", "stemmed")
    ]
    result = compared(trials)
    for one, system in zip(trials, result.systems, strict=True):
        rows = rows_of(one.validation)
        texts, written = [row.text for row in rows], [row.reference for row in rows]
        taught = text_scores(texts, [format_text(text, one.formatting) for text in written])
        for metric, value in common_scores(texts, written, one.formatting).items():
            assert system.score("validation", metric).value == pytest.approx(value)
            assert system.score("validation", metric, "own").value == pytest.approx(taught[metric])
        for control, beside in system.score("validation", "clef_bleu").controls.items():
            expected = text_scores([row.controls[control] for row in rows], written)
            assert beside.value == pytest.approx(expected["clef_bleu"])
    assert list(verdicts(result)) == [("formatting", "rouge_l"), ("formatting", "clef_bleu")]
    constant = result.systems[0].score("test", "clef_bleu").controls["constant"].value
    assert f"constant text for every image scores {constant:.3f}" in result.verdicts[3]
    page = Path(result.markdown).read_text()
    assert (
        page.index("on the common footing") < page.index("own footing") < page.index("Strategy 5")
    )


def test_formatting_alone_changes_no_score_on_normalised_references(trial, compared):
    trials = [
        trial({"formatting": how}, 0, 1, kind="open", formatting=how, size=10)
        for how in ("none", "no-punctuation", "stemmed")
    ]
    result = compared(trials)
    assert [system.score("test", "rouge_l").value for system in result.systems] == [1, 1, 1]
    assert verdicts(result)["formatting", "rouge_l"] == ["no detectable difference"] * 3
    assert any('without "no" and "not": 1 of 3' in warning for warning in result.warnings)


def test_similarity_has_candidates_in_rows_and_a_second_seed_on_the_diagonal(trial, compared):
    trials = [
        trial({"model": name}, seed, 0.5, kind="open", size=20)
        for name, seed in (("a", 0), ("b", 0), ("a", 1))
    ]
    a, b, again = ([row.text for row in rows_of(one.validation)] for one in trials)
    matrices = compared(trials).similarity.matrices
    assert list(matrices) == ["bleu_4", "rouge_l", "cider"]
    for metric, (first, second) in matrices.items():
        assert first == pytest.approx([text_scores(a, again)[metric], text_scores(a, b)[metric]])
        assert second == [pytest.approx(text_scores(b, a)[metric]), None]
    assert matrices["cider"][0][1] != matrices["cider"][1][0]


def test_the_leader_is_chosen_on_validation_data_even_if_test_data_disagrees(trial, compared):
    skills = [{"validation": rank / 4, "test": 1 - rank / 4} for rank in range(5)]
    result = compared([trial({"model": f"m{at}"}, 0, one) for at, one in enumerate(skills)])
    [agreement] = result.agreements
    assert (result.leader, agreement.winner, agreement.winner_on_test) == (5, 5, 5)
    assert (agreement.kendall, agreement.spearman) == pytest.approx((-1, -1))
    assert "orders in accuracy oppose" in result.verdicts[-1]
    assert result.recommendation.startswith("Do not adopt system 5 (m4)")


def test_a_conditional_choice_is_compared_only_where_it_applies(trial, compared):
    points = [{"prior": "off"}, {"prior": "on", "count": "1"}, {"prior": "on", "count": "3"}]
    result = compared(
        [trial(point, 0, skill) for point, skill in zip(points, (0, 0.4, 1), strict=True)]
    )
    off, one, three = (system.score("test", "accuracy").value for system in result.systems)
    diffs = {effect.choice: effect.gaps[0].value for effect in result.effects}
    assert diffs == pytest.approx({"prior": (one + three) / 2 - off, "count": three - one})


def test_a_search_is_judged_on_validation_data_and_lists_every_trial(trial, compared):
    points = [{"rate": f"{10**-at:g}", "width": str(32 + at)} for at in range(8)]
    trials = [trial(point, 0, 0.5, size=20, splits=["validation"]) for point in points[:7]]
    trials += [
        trial(points[7], 0, 0.4, size=20),
        Trial(name="cut", choices=points[0], state="pruned", last_value=0.125),
        Trial(name="broken", choices=points[1], state="failed", cause="out of memory"),
    ]
    result = compared(trials, adaptive=True, best=trials[7].name)
    assert verdicts(result) == {("rate", "accuracy"): [], ("width", "accuracy"): []}
    assert (result.leader, result.agreements) == (8, [])
    diffs = [system.to_leader for system in result.systems[:7]]
    assert {diff.split for diff in diffs} == {"validation"}
    least = min(diffs, key=lambda diff: diff.p_value)
    assert least.corrected == pytest.approx(min(1, 28 * least.p_value))  # all pairs of eight
    listed = [(row["state"], row["validation"], row["cause"]) for row in sheet(result, "trials")]
    assert listed[8:] == [("pruned", "0.125", ""), ("failed", "", "out of memory")]
    assert "Score against rate" in Path(result.report).read_text()


def test_one_patient_gives_scores_but_no_test(trial, compared):
    result = compared([trial({"model": name}, 0, 1, size=2) for name in "ab"])
    assert result.systems[0].score("test", "accuracy").interval is None
    assert verdicts(result) == {("model", "accuracy"): ["cannot be tested"]}


def test_users_text_stays_text_in_every_file(trial, compared):
    name = "=1+1 | <b>x</b> *y* [z](u) `c` &amp; _w_ https://example.org\nnext"
    result = compared([trial({name: value}, 0, 0.5, size=8) for value in (name, "b")], title=name)
    assert sheet(result, "scores")[0][f"choice.{name}"] == f"'{name}"
    assert "<b>x" not in Path(result.report).read_text()
    drawn = MarkdownIt().enable("table").render(Path(result.markdown).read_text())
    assert f"<td>1. {html.escape(name.replace(chr(10), ' '))}</td>" in drawn
    assert not any(tag in drawn for tag in ("<b>", "<em>", "<a ", "<code>"))
    stored = json.loads(Path(result.report).with_name("comparison.json").read_text())
    assert stored["title"] == name


def test_what_cannot_be_compared_is_refused_and_writes_nothing(trial, compared, tmp_path):
    small, large = trial({"a": "b"}, 0, 1, size=4), trial({"a": "c"}, 0, 1, size=6)
    with pytest.raises(RepsNetError, match="scored different validation examples"):
        compared([small, large])
    with pytest.raises(RepsNetError, match=r"rouge_l is undefined .* accuracy"):
        compared([small], metric="rouge_l")
    with pytest.raises(RepsNetError, match="no finished trial"):
        compared([Trial(name="0", choices={}, state="failed")])
    assert not (tmp_path / "out" / "manifest.json").exists()
