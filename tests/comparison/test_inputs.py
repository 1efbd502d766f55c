import csv
import json
import shutil
from pathlib import Path

import pytest

import repsnet
from repsnet.cli.main import main
from repsnet.comparison.compare import compare
from repsnet.comparison.experiment import Experiment
from repsnet.comparison.inputs import ComparedSource
from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.evaluation.evaluate import read_evaluation
from repsnet.evaluation.rows import KIND, PREDICTIONS, VERSION, from_parquet
from repsnet.storage import files
from repsnet.storage.artefact import open_artefact

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, pairs):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *pairs])
    return name


def answers(evaluation):
    rows = from_parquet(open_artefact(evaluation, KIND, VERSION).read(PREDICTIONS))
    return [(row.id, row.reference) for row in rows]


def folders(trials):
    return [uri for trial in trials for uri in (trial.validation, trial.test)]


def test_runs_are_grouped_by_the_settings_that_differ(trial):
    trials = [
        trial({"same": "x", "size": size, "grid": grid, "rate": rate}, seed, 0.5, size=8)
        for size, grid in (("64", "4"), ("96", "6"))
        for rate in ("0.1", "0.2")
        for seed in (0, 1)
    ]
    result = repsnet.compare(folders(trials))
    assert [effect.choice for effect in result.effects] == ["size + grid", "rate"]
    assert result.systems[0].choices == {"size + grid": "64 + 4", "rate": "0.1"}
    assert [system.seeds for system in result.systems] == [2] * 4


def test_a_table_is_scored_on_the_runs_references_whatever_its_order(trial):
    ours = trial({}, 0, 0.2)
    perfect = table("theirs.csv", reversed(answers(ours.test)))
    result = repsnet.compare([perfect, *folders([ours])])
    first, second = result.systems
    assert (first.name, second.name, result.leader) == ("made-up", "theirs.csv", 1)
    score = second.score("test", "accuracy")
    assert score.value == 1 > 0.3 > score.controls["shuffled"].value
    assert score.controls["constant"] == first.score("test", "accuracy").controls["constant"]
    assert result.effects[0].gaps[0].split == "test"


def test_tables_with_one_name_are_repeats_and_the_command_prints_the_verdict(capsys):
    texts = [(number, f"lesion {number} of lobe {number % 3}") for number in range(30)]
    arguments = ["compare", "--references", table("references.csv", texts)]
    for seed in range(3):
        for name, kept in (("old", 8 + seed), ("new", 26 + seed)):
            rows = [(key, text if key < kept else "normal") for key, text in texts]
            arguments.append(f"{name}={table(f'{name}{seed}.csv', rows)}")
    printed = []
    for extra in ([], ["--json"]):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, *extra])
        printed.append(capsys.readouterr().out)
    assert "system: in test ROUGE-L, new beats old by 0.600" in printed[0]
    assert [system["seeds"] for system in json.loads(printed[1])["systems"]] == [3, 3]
    assert len(list(Path("repsnet-comparisons").iterdir())) == 1


def test_two_sweeps_with_the_same_choices_are_not_taken_for_repeats(trial):
    sweeps = {
        ComparedSource(uri, None): Experiment(
            title="grid", trials=[trial({"model": name}, 0, 0.5, size=8) for name in "ab"]
        )
        for uri in ("first", "second")
    }
    result = compare(list(sweeps), sweeps)
    assert [system.seeds for system in result.systems] == [1] * 4
    pairs = [(diff.first, diff.second, diff.matched) for e in result.effects for diff in e.gaps]
    assert pairs == [("grid (2)", "grid (1)", 2), ("b", "a", 2)]


def test_every_row_of_a_table_must_match(trial):
    ours = trial({}, 0, 0.2, size=4)
    rows = answers(ours.test)
    for pairs, message in (
        (rows[1:], 'id "test-0" of the test split has no prediction'),
        ([*rows, ("stray", "x")], r'row 6: id "stray" is not in the test split'),
        ([*rows, rows[0]], 'id "test-0" is also in'),
    ):
        with pytest.raises(RepsNetError, match=message):
            repsnet.compare([ours.test, table("theirs.csv", pairs)])


def test_mistakes_are_named(trial):
    ours = trial({}, 0, 0.2, size=4)
    theirs = table("theirs.csv", answers(ours.test))
    shutil.copytree(ours.test, "copy")
    repsnet.compare(ours.test, output="taken")
    for inputs, options, message in (
        ([], {}, "nothing to compare"),
        (["typo"], {}, "typo does not exist"),
        (["taken"], {}, "is of kind 'comparison'"),
        ([theirs], {}, "Add --dataset, --references"),
        ([ours.test, theirs], {"references": theirs}, "for tables of predictions alone"),
        ([f"a={theirs}", f"b={theirs}"], {"references": theirs}, "named twice"),
        ([ours.test, "copy"], {}, "pass for a second seed"),
        ([ours.test], {"metric": "loss"}, "--metric loss"),
        ([ours.test], {"output": "taken"}, "--overwrite"),
    ):
        with pytest.raises(RepsNetError, match=message):
            repsnet.compare(inputs, **options)


def test_inputs_and_output_can_be_on_s3(trial, bucket):
    ours = trial({}, 0, 0.2, root=bucket, size=8)
    files.copy(table("theirs.csv", answers(ours.test)), f"{bucket}/theirs.csv")
    inputs = [*folders([ours]), f"theirs={bucket}/theirs.csv"]
    result = repsnet.compare(inputs, output=f"{bucket}/out")
    assert [system.name for system in result.systems] == ["made-up", "theirs"]
    assert result.report.startswith(f"{bucket}/out/")
    assert b"Ranking by accuracy" in files.read_bytes(result.report)


def test_a_real_run_is_evaluated_once_and_agrees_with_evaluate(debug_run, phantom_dataset):
    run = shutil.copytree(debug_run, "run", ignore=shutil.ignore_patterns("evaluations"))
    cases = Dataset(phantom_dataset).cases("validation", "test")
    perfect = table("perfect.csv", ((e.id, e.answer) for case in cases for e in case.examples))
    ours, theirs = repsnet.compare([run, perfect]).systems
    [folder] = Path(run, "evaluations").glob("test-*")
    evaluation, written = read_evaluation(folder), (folder / "manifest.json").read_bytes()
    for metric, mode in (("accuracy", "common"), ("clef_bleu", "common"), ("bleu_4", "own")):
        score = ours.score("test", metric, mode)
        assert score.value == pytest.approx(evaluation.metrics[metric])
        shuffled = evaluation.controls["shuffled"].metrics[metric]
        assert score.controls["shuffled"].value == pytest.approx(shuffled)
    repsnet.compare(run)
    assert (folder / "manifest.json").read_bytes() == written
    with pytest.raises(RepsNetError, match="Name it with --dataset"):
        repsnet.compare("run/model")
    [alone] = repsnet.compare(perfect, dataset=phantom_dataset).systems
    for split in ("validation", "test"):
        assert alone.score(split, "accuracy") == theirs.score(split, "accuracy")
