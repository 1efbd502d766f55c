import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.evaluation.controls import derangement
from repsnet.evaluation.evaluate import evaluate, read_evaluation
from repsnet.evaluation.rows import from_parquet
from repsnet.evaluation.score import score
from repsnet.inference.predictor import Predictor
from repsnet.settings.load import load_settings
from repsnet.text.answers import is_correct, normalise_answer
from repsnet.training.run import train_local

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def evaluation(debug_run, phantom_dataset, tmp_path_factory):
    output = tmp_path_factory.mktemp("evaluation")
    return evaluate(debug_run, phantom_dataset, by=["side"], output=output)


@pytest.fixture(scope="module")
def rows(evaluation):
    return from_parquet(Path(evaluation.predictions).read_bytes())


def test_every_example_is_scored_once_by_its_kind(evaluation, rows, phantom_dataset):
    examples = [one for case in Dataset(phantom_dataset).cases("test") for one in case.examples]
    assert [(row.id, row.reference) for row in rows] == [(one.id, one.answer) for one in examples]
    right = [is_correct(row.text, row.reference) for row in rows if row.kind == "closed"]
    assert evaluation.metrics["accuracy"] == pytest.approx(sum(right) / len(right))
    for column in ("side", "question"):
        assert sum(group.examples for group in evaluation.groups[column]) == len(examples)


def test_every_score_has_an_interval_and_five_controls(evaluation):
    blind = ["constant", "nearest_question"]
    assert list(evaluation.controls) == [*blind, "retrieval", "shuffled", "composed"]
    assert evaluation.intervals.keys() == evaluation.metrics.keys()
    for control in evaluation.controls.values():
        for name in ("accuracy", "bleu_4", "clef_bleu", "findings_f1_micro"):
            gap = evaluation.metrics[name] - control.metrics[name]
            assert control.differences[name].value == pytest.approx(gap)


def test_the_shuffled_control_is_the_model_on_another_patients_images(
    rows, debug_run, phantom_dataset
):
    dataset, predictor = Dataset(phantom_dataset), Predictor.load(debug_run)
    cases = list(dataset.cases("test"))
    expected = []
    for case, donor in zip(cases, derangement([case.study.owner for case in cases]), strict=True):
        images = [dataset.image(image.sha256) for image in cases[donor].study.images]
        questions = [example.question for example in case.examples]
        expected += predictor.answer(images, questions, context=case.study.context).answers
    assert [row.controls["shuffled"] for row in rows] == [answer.answer for answer in expected]


def test_seen_accuracy_keeps_answers_that_reach_the_minimum_count(
    debug_run, phantom_dataset, tmp_path, monkeypatch
):
    predictor = Predictor.load(debug_run)
    counts = predictor.card.task.answer_counts
    minimum = max(counts.values())
    text = predictor.card.settings.text.model_copy(update={"min_answer_count": minimum})
    settings = predictor.card.settings.model_copy(update={"text": text})
    predictor.card = predictor.card.model_copy(update={"settings": settings})
    monkeypatch.setattr(Predictor, "load", lambda *_, **__: predictor)
    result = evaluate(debug_run, phantom_dataset, output=tmp_path)
    closed = [r for r in from_parquet(Path(result.predictions).read_bytes()) if r.kind == "closed"]
    kept = [row for row in closed if counts.get(normalise_answer(row.reference)) == minimum]
    assert 0 < result.seen_examples == len(kept) < len(closed)
    right = sum(is_correct(row.text, row.reference) for row in kept)
    assert result.metrics["accuracy_seen"] == pytest.approx(right / len(kept))


def test_evaluate_score_and_compare_give_the_same_scores_and_intervals(evaluation, rows, tmp_path):
    references = [
        {
            "id": r.id,
            "text": r.reference,
            "kind": r.kind,
            "patient_id": r.owner,
            "study_id": r.study_id,
        }
        for r in rows
    ]
    pq.write_table(pa.Table.from_pylist(references), tmp_path / "references.parquet")
    scores = score(evaluation.output, tmp_path / "references.parquet")
    comparison = repsnet.compare(evaluation.output, output=tmp_path / "comparison")
    assert evaluation.vocabulary == scores.vocabulary == comparison.vocabulary == "chest"
    for name, value in scores.metrics.items():
        expected = pytest.approx((evaluation.metrics[name], *evaluation.intervals[name]))
        compared = comparison.system(1).score("test", name)
        assert (value, *scores.intervals[name]) == expected
        assert (compared.value, *compared.interval) == expected
        for control, beside in compared.controls.items():
            assert beside.interval == pytest.approx(
                evaluation.controls[control].intervals.get(name)
            )


def test_the_radeval_export_pairs_whole_texts(evaluation, rows):
    export = json.loads(Path(evaluation.radeval).read_text())
    pairs = list(zip(export["hypotheses"], export["references"], strict=True))
    assert pairs == [(row.text, row.reference) for row in rows if row.kind == "open"]


def test_asking_again_replaces_the_result_beside_the_model(debug_run, phantom_dataset, tmp_path):
    run = shutil.copytree(debug_run, tmp_path / "run")
    first, second = (evaluate(model, phantom_dataset) for model in (run, run / "model"))
    assert [Path(second.output)] == list((run / "evaluations").iterdir())
    assert (first.metrics, first.intervals) == (second.metrics, second.intervals)
    assert read_evaluation(second.output) == second


def test_a_chosen_folder_is_replaced_only_on_request(debug_run, phantom_dataset, store):
    evaluate(debug_run, phantom_dataset, split="validation", output=store)
    with pytest.raises(RepsNetError, match="--overwrite"):
        evaluate(debug_run, phantom_dataset, output=store)
    assert read_evaluation(store).split == "validation"
    assert evaluate(debug_run, phantom_dataset, output=store, overwrite=True).split == "test"


def test_scoring_the_training_split_warns_and_cannot_be_pooled_with_the_test_split(
    evaluation, debug_run, phantom_dataset, tmp_path
):
    trained_on = evaluate(debug_run, phantom_dataset, split="train", output=tmp_path)
    assert "was trained on the train split" in " ".join(trained_on.warnings[:2])
    assert "was trained on" not in " ".join(evaluation.warnings)


def test_a_refitted_model_is_warned_about_on_the_validation_split(phantom_dataset, tmp_path):
    changes = [f"data={phantom_dataset}", f"output={tmp_path}", "train.refit=true"]
    train_local(load_settings("debug", [*changes, "train.epochs=1"]))
    warnings = evaluate(tmp_path, phantom_dataset, split="validation").warnings
    assert "was trained on the validation split" in " ".join(warnings[:2])


def test_an_unknown_column_is_refused_with_the_known_ones(debug_run, phantom_dataset):
    with pytest.raises(RepsNetError, match=r"--by site: .* side"):
        evaluate(debug_run, phantom_dataset, by=["site"])
