"""The `evaluate` job: score a model and its controls on one split, and write the report."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.evaluation.answering import AnswerCases, answer_locally, answer_split
from repsnet.evaluation.binary_metrics import yes_no_scores
from repsnet.evaluation.controls import DESCRIPTIONS, BlindAnswers
from repsnet.evaluation.leakage import SeenInTraining, check_leakage
from repsnet.evaluation.report import render_report
from repsnet.evaluation.results import ORIGIN, Evaluation, ModelOrigin
from repsnet.evaluation.rows import (
    KIND,
    PREDICTIONS,
    RADEVAL,
    REPORT,
    SCORES,
    VERSION,
    EvaluationRow,
    to_parquet,
)
from repsnet.evaluation.scoring import ScoredRun, confident_answers
from repsnet.evaluation.summary import groups, summarise
from repsnet.evaluation.verdict import under_the_constant
from repsnet.findings.labeller import Labeller, labeller_for
from repsnet.findings.selection import NO_VOCABULARY, choose_vocabulary
from repsnet.inference.metadata import RUN_STARTED, ModelMetadata, open_model, predates_index
from repsnet.inference.predictor import Predictor
from repsnet.metrics.confidence import coverage, reliability
from repsnet.progress import say
from repsnet.settings.load import flatten, override_decoding
from repsnet.storage import files
from repsnet.storage.artefact import kind_of, open_artefact, write_artefact
from repsnet.storage.holds import holding

_EXAMPLE_COLUMNS = ("category", "answer_type", "question")
_NO_VALUE = "(none)"
_SELECTED_ON_SPLIT = (
    "The model was chosen and calibrated on this split. Report the test split's scores."
)
_WRITTEN_ANSWERS = (
    "This model has no list of answers, so closed questions are judged on the text that it wrote: "
    'its opening "Yes," or "No,", or else all of it. Its confidence is not calibrated. Import it '
    "with --data to score the dataset's answers by their likelihood."
)


def evaluate(
    model: files.Uri,
    dataset: files.Uri,
    *,
    split: str = "test",
    by: Sequence[str] = (),
    output: files.Uri | None = None,
    overwrite: bool = False,
    overrides: Sequence[str] = (),
    answer: AnswerCases | None = None,
) -> Evaluation:
    """Evaluate a model. Without `output`, the result replaces the earlier one beside the model.

    With `answer`, other processes run the model, so this one reads no weights.
    """
    data = Dataset(files.absolute(dataset))
    chosen = data.require(split)
    columns = (*_EXAMPLE_COLUMNS, *data.metadata_columns)
    for column in by:
        if column not in columns:
            raise RepsNetError(
                f"--by {column}: {data.uri} has no such column. Choose from {', '.join(columns)}, "
                "or ingest again with --keep."
            )
    predictor = Predictor.load(files.absolute(model), overrides, lazy=answer is not None)
    if output is None:
        output = _default_output(predictor.uri, predictor.fingerprint, data, chosen, overrides)
        overwrite = True
    sources = {"model": predictor.fingerprint, "dataset": data.fingerprint}
    with write_artefact(output, KIND, VERSION, overwrite=overwrite, sources=sources) as folder:
        leakage, ask = check_leakage(predictor, data, chosen), answer or answer_locally
        labeller = _labeller(predictor.card, data, chosen)
        evaluation, rows = _measure(predictor, leakage, data, chosen, by, overrides, ask, labeller)
        _write(folder, evaluation, rows)
        origin = _origin(predictor, leakage, data, evaluation)
        origin.vocabulary = labeller.vocabulary if labeller else None
        (folder / ORIGIN).write_text(origin.model_dump_json(indent=1), encoding="utf-8")
        page = render_report(evaluation, rows, predictor.card, data.image, labeller, leakage.leaks)
        (folder / REPORT).write_text(page, encoding="utf-8")
    return read_evaluation(output)


def evaluated(model: files.Uri, dataset: files.Uri | None = None) -> list[str]:
    """The model's validation and test evaluations, made now unless they lie beside it."""
    stored, _ = open_model(model)
    data = Dataset(files.absolute(dataset or _trained_on(model)))
    outputs = []
    for split in ("validation", "test"):
        if data.splits.get(split):
            outputs.append(_default_output(stored.uri, stored.fingerprint, data, split, ()))
            if kind_of(outputs[-1]) != KIND or predates_index(outputs[-1], stored.uri):
                say(f"evaluating {model} on the {split} split")
                with holding(data.uri) as held:
                    outputs[-1] = evaluate(model, held, split=split).output
    if not outputs:
        raise RepsNetError(f"{data.uri} has no validation or test split. Name another --dataset.")
    return outputs


def _trained_on(run: files.Uri) -> str:
    """The URI of a run's dataset. A model alone does not record it."""
    started = files.read_tagged(files.join(run, RUN_STARTED))
    with suppress(ValueError, LookupError, TypeError):
        if started and kind_of(uri := json.loads(started[0])["settings"]["data"]) == "dataset":
            return str(uri)
    raise RepsNetError(f"{run}: its dataset is not known, or has moved. Name it with --dataset.")


def read_evaluation(uri: files.Uri) -> Evaluation:
    """What `evaluate` returned when it wrote this folder."""
    stored = open_artefact(uri, KIND, VERSION)
    evaluation = Evaluation.model_validate_json(stored.read(SCORES))
    if stored.version == 1 and (evaluation.findings or evaluation.coded_findings):
        evaluation.vocabulary = "chest"  # that format read every text as a chest report
    evaluation.output = stored.uri
    evaluation.report, evaluation.predictions = map(stored.file_uri, (REPORT, PREDICTIONS))
    evaluation.radeval = stored.file_uri(RADEVAL) if stored.names(RADEVAL) else None
    return evaluation


def _default_output(
    model: str, fingerprint: str, data: Dataset, split: Split, overrides: Sequence[str]
) -> str:
    parent = model.rpartition("/")[0]
    home = parent if model.endswith("/model") and kind_of(parent) == "run" else model
    identity = json.dumps([data.fingerprint, fingerprint, *overrides])
    digest = hashlib.sha256(identity.encode()).hexdigest()[:10]
    return files.join(home, "evaluations", f"{split}-{digest}")


def _labeller(metadata: ModelMetadata, data: Dataset, split: Split) -> Labeller | None:
    """The model's labeller, or None if a vocabulary that `auto` chose does not fit this split.

    For a model that has seen no data, `auto` chooses by this split.
    """
    vocabulary, has_data = metadata.task.vocabulary, metadata.task.has_data
    if (vocabulary or not has_data) and metadata.settings.model.findings.vocabulary == "auto":
        texts = (
            row.answer for one in data.cases(split) for row in one.examples if row.kind == "open"
        )
        fitting = choose_vocabulary("auto", texts)
        if vocabulary is None or fitting is None:
            vocabulary = fitting
        elif fitting.name != vocabulary.name:
            return None
    return labeller_for(vocabulary) if vocabulary else None


def _measure(
    predictor: Predictor,
    leakage: SeenInTraining,
    data: Dataset,
    split: Split,
    by: Sequence[str],
    overrides: Sequence[str],
    answer: AnswerCases,
    labeller: Labeller | None,
) -> tuple[Evaluation, list[EvaluationRow]]:
    metadata, blind = predictor.card, BlindAnswers(leakage.training, labeller)
    cases = list(data.cases(split))  # text only: images are read as they are needed
    outputs = answer_split(predictor, data, cases, blind, answer, labeller)
    rows = outputs.rows
    say(f"scoring {len(rows):,} examples and the controls")
    run = ScoredRun.of(rows, labeller)
    scores = summarise(run, DESCRIPTIONS)
    leaks = leakage.leaks
    if split == "validation" and metadata.dataset == data.fingerprint and not leaks:
        leaks = [_SELECTED_ON_SPLIT]
    warnings = [*under_the_constant(scores.control_tests), *leaks, *leakage.warnings]
    warnings += [*scores.warnings, *data.warnings, *metadata.warnings]
    if not metadata.history:
        warnings += metadata.failed_controls[:1]  # that it was never trained
    if not metadata.task.has_data and not all(row.is_text for row in rows):
        warnings.append(_WRITTEN_ANSWERS)
    none_fits = not labeller and metadata.settings.model.findings.vocabulary == "auto"
    if scores.drafts and none_fits and not any(NO_VOCABULARY in text for text in warnings):
        warnings.append(NO_VOCABULARY)
    scores.warnings = list(dict.fromkeys(warnings))
    _, confidences, correct = confident_answers(rows)
    columns = dict.fromkeys([*by, *_default_groupings(rows, blind)])
    evaluation = Evaluation(
        **dict(scores),
        name=metadata.settings.name,
        model=predictor.fingerprint,
        dataset=data.fingerprint,
        split=split,
        overrides=list(overrides),
        synthetic=data.synthetic or metadata.synthetic,
        seen_examples=sum(row.seen for row in rows),
        min_answer_count=metadata.settings.text.min_answer_count,
        groups={column: groups(run, [_value(row, column) for row in rows]) for column in columns},
        yes_no=yes_no_scores(outputs.binary, outputs.shuffled_binary),
        reliability=reliability(confidences, correct),
        coverage=coverage(confidences, correct),
    )
    return evaluation, rows


def _default_groupings(rows: Sequence[EvaluationRow], blind: BlindAnswers) -> Iterator[str]:
    questions = {row.question for row in rows}
    if len(questions) > 1 and 2 * sum(map(blind.is_field, questions)) >= len(questions):
        yield "question"
        if len({(row.question, row.category) for row in rows}) == len(questions):
            return  # the categories only name the questions
    if len({row.category for row in rows}) > 1:
        yield "category"


def _value(row: EvaluationRow, column: str) -> str:
    value = getattr(row, column) if column in _EXAMPLE_COLUMNS else None
    return value or row.metadata.get(column) or _NO_VALUE


def _origin(
    predictor: Predictor, leakage: SeenInTraining, data: Dataset, evaluation: Evaluation
) -> ModelOrigin:
    metadata = predictor.card
    decoding = override_decoding(metadata.settings, evaluation.overrides)
    settings = flatten(metadata.settings.model_copy(update={"decoding": decoding}).model_dump())
    return ModelOrigin(
        name=evaluation.name,
        model=evaluation.model,
        trained_on=metadata.dataset if metadata.history else "nothing",
        split=evaluation.split,
        settings={
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in settings.items()
        },
        seed=metadata.settings.seed,
        formatting=metadata.settings.text.formatting,
        seconds=sum(epoch.seconds for epoch in metadata.history),
        epochs=len(metadata.history),
        synthetic=evaluation.synthetic,
        leaks=leakage.leaks,
        dataset_warnings=list(data.warnings),
    )


def _write(folder: Path, evaluation: Evaluation, rows: Sequence[EvaluationRow]) -> None:
    (folder / PREDICTIONS).write_bytes(to_parquet(rows))
    locations = {"output", "report", "predictions", "radeval"}  # a copied folder would outdate them
    document = evaluation.model_dump_json(indent=1, exclude=locations)
    (folder / SCORES).write_text(document, encoding="utf-8")
    if texts := [row for row in rows if row.is_text]:
        export = {
            "ids": [row.id for row in texts],
            "references": [row.reference for row in texts],
            "hypotheses": [row.text for row in texts],
        }
        (folder / RADEVAL).write_text(json.dumps(export, indent=1), encoding="utf-8")
