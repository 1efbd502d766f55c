"""Score any system's output, given as a table, against a table of references."""

from collections.abc import Mapping, Sequence

from repsnet.data.rows import BadRowError, IngestLog
from repsnet.data.schema import Kind, Study
from repsnet.evaluation.constant_baseline import CONSTANT
from repsnet.evaluation.controls import SHUFFLED, with_constants, with_shuffled
from repsnet.evaluation.results import Scores
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.scoring import ScoredRun
from repsnet.evaluation.summary import summarise
from repsnet.evaluation.tables import TEXTS, KeyedRow, read_lines, read_predictions, refuse_faults
from repsnet.evaluation.verdict import under_the_constant
from repsnet.findings.labeller import Labeller, labeller_for
from repsnet.findings.selection import NO_VOCABULARY, choose_vocabulary
from repsnet.metrics.mesh import MESH_COLUMN
from repsnet.storage import files

_OPTIONAL = ("patient_id", "study_id", "question", "kind", "answer_type", MESH_COLUMN)
_KINDS: Mapping[str, Kind] = {"closed": "closed", "open": "open"}
_DESCRIPTIONS = {
    CONSTANT: "The same text for every row: for each score, the best on these very references.",
    SHUFFLED: "The same predictions, each matched with another patient's reference.",
}


def score(predictions: files.Uri, references: files.Uri, vocabulary: str | None = "auto") -> Scores:
    """Score predictions. Both tables have `id` and `text`, and the same ids, each once."""
    log = IngestLog()
    rows = matched_rows(predictions, references, log)
    labeller, notes = choose_labeller(vocabulary, [row.reference for row in rows if row.is_text])
    rows = with_shuffled(with_constants(rows, labeller))
    scores = summarise(ScoredRun.of(rows, labeller), _DESCRIPTIONS)
    first = under_the_constant(scores.control_tests)
    scores.warnings = list(dict.fromkeys([*first, *log.notes, *scores.warnings, *notes]))
    return scores


def choose_labeller(setting: str | None, texts: Sequence[str]) -> tuple[Labeller | None, list[str]]:
    """The labeller for a vocabulary setting, or else the note that no vocabulary fits."""
    if vocabulary := choose_vocabulary(setting, texts):
        return labeller_for(vocabulary), []
    return None, [NO_VOCABULARY] if setting == "auto" and texts else []


def matched_rows(
    predictions: files.Uri, references: files.Uri, log: IngestLog
) -> list[EvaluationRow]:
    """Each prediction with its reference, and with no controls yet."""
    predicted = read_predictions(predictions, log)
    actual = read_lines(references, TEXTS, _OPTIONAL, log)
    for rows, others, cause in (
        (actual, predicted, "no prediction"),
        (predicted, actual, "no reference"),
    ):
        for key, row in rows.items():
            if key not in others:
                log.fault(row.where, BadRowError(cause, f'id "{key}" has {cause}'))
    for row in actual.values():
        if "text" not in row.cells:
            log.fault(row.where, BadRowError("the reference is blank"))
        if row.cells.get("kind", "open").lower() not in _KINDS:
            log.fault(row.where, BadRowError('"kind" is neither closed nor open'))
    refuse_faults(log)
    # In order of id, so that the order of the files changes nothing.
    return [_row(key, predicted[key], actual[key]) for key in sorted(actual)]


def _row(key: str, prediction: KeyedRow, reference: KeyedRow) -> EvaluationRow:
    cells = reference.cells
    study = Study(cells.get("study_id", key), (), cells.get("patient_id"))
    return EvaluationRow(
        id=key,
        text=prediction.cells.get("text", ""),
        reference=cells["text"],
        kind=_KINDS.get(cells.get("kind", "").lower()),
        owner=study.owner,
        study_id=study.id,
        question=cells.get("question", ""),
        answer_type=cells.get("answer_type", "").lower() or None,
        metadata={MESH_COLUMN: cells[MESH_COLUMN]} if MESH_COLUMN in cells else {},
    )
