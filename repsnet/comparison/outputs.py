"""The rows that trials answered: from evaluations, or from other systems' tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from repsnet.comparison.experiment import Trial
from repsnet.data.dataset import Dataset
from repsnet.data.rows import BadRowError, IngestLog
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.evaluation.constant_baseline import TEMPLATE, vocabulary_constants
from repsnet.evaluation.controls import (
    COMPOSED,
    OTHER_EARLIER,
    RETRIEVAL,
    SHUFFLED,
    BlindAnswers,
    with_constants,
    with_shuffled,
)
from repsnet.evaluation.earlier import with_earlier_controls
from repsnet.evaluation.results import ORIGIN, ModelOrigin
from repsnet.evaluation.rows import (
    KIND,
    PREDICTIONS,
    VERSION,
    EvaluationRow,
    from_parquet,
    identity,
)
from repsnet.evaluation.score import choose_labeller, matched_rows
from repsnet.evaluation.scoring import Statistics
from repsnet.evaluation.tables import plain_id, read_predictions, refuse_faults
from repsnet.findings.labeller import Labeller, labeller_for
from repsnet.storage.artefact import open_artefact

HELD_OUT: tuple[Split, ...] = ("validation", "test")
_OF_THE_MODEL = (RETRIEVAL, SHUFFLED, OTHER_EARLIER, COMPOSED)


def read_origin(evaluation: str) -> ModelOrigin:
    return ModelOrigin.model_validate_json(open_artefact(evaluation, KIND, VERSION).read(ORIGIN))


class Outputs:
    """Every system's rows, held to the examples and vocabulary of the first that is read."""

    def __init__(self, vocabulary: str | None = "auto") -> None:
        self.origins: dict[str, ModelOrigin] = {}
        self.external: dict[tuple[str, Split], Statistics] = {}
        self.labeller: Labeller | None = None
        self.synthetic = False
        self.notes: list[str] = []
        self._setting, self._is_chosen = vocabulary, False
        self._first: dict[Split, tuple[str, list[EvaluationRow]]] = {}
        self._tables: dict[tuple[str, Split], list[EvaluationRow]] = {}
        self._late: dict[Split, list[EvaluationRow]] = {}

    @property
    def has_late_constants(self) -> bool:
        """Whether a constant baseline was chosen on the references, for lack of a stored one."""
        return bool(self._late)

    def open(self, trials: Sequence[Trial]) -> None:
        """Read where the trials' evaluations came from. For `auto`, their vocabulary is taken."""
        for uri in filter(None, (getattr(trial, split) for trial in trials for split in HELD_OUT)):
            origin = self.origins[uri] = read_origin(uri)
            self.synthetic |= origin.synthetic
        stored = [origin.vocabulary for origin in self.origins.values() if origin.vocabulary]
        if stored and self._setting == "auto":
            self.labeller, self._is_chosen = labeller_for(stored[0]), True

    def rows(self, uri: str, split: Split) -> list[EvaluationRow]:
        rows = self._tables.get((uri, split))
        if rows is None:
            rows = from_parquet(open_artefact(uri, KIND, VERSION).read(PREDICTIONS))
        first, expected = self._first.get(split, (uri, rows))
        if identity(rows) != identity(expected):
            raise RepsNetError(
                f"{uri} and {first} scored different {split} examples. Compare systems on one "
                "dataset; --dataset evaluates runs on the one that you name."
            )
        if uri in self.origins:
            rows = self._with_missing_constants(rows, self.origins[uri], split)
        self._first.setdefault(split, (uri, rows))
        return rows

    def expect(self, dataset: Dataset) -> None:
        """Take references from the dataset, for the splits that no evaluation has brought."""
        self.synthetic |= dataset.synthetic
        if splits := [s for s in HELD_OUT if dataset.splits.get(s) and s not in self._first]:
            dataset.require("train")  # for the controls
            examples = (row for case in dataset.cases(*splits) for row in case.examples)
            self._choose(row.answer for row in examples if row.kind == "open")
            training = (row for case in dataset.cases("train") for row in case.examples)
            blind = BlindAnswers(training, self.labeller)
            for split in splits:
                self._first[split] = dataset.uri, _unanswered(dataset, split, blind, self.labeller)

    def add_table(self, uri: str, references: str | None) -> list[Split]:
        """Read a table of predictions, and say which splits it answers."""
        log = IngestLog()
        answered: dict[Split, list[EvaluationRow]]
        if references:
            rows = matched_rows(uri, references, log)
            self._choose(row.reference for row in rows if row.is_text)
            answered = {"test": with_shuffled(with_constants(rows, self.labeller))}
            log.note("The constants were chosen on these references, which flatters them.")
        else:
            answered = self._match(uri, log)
        self._tables |= {(uri, split): rows for split, rows in answered.items()}
        self.notes += log.notes
        return list(answered)

    def _choose(self, references: Iterable[str]) -> None:
        if not self._is_chosen:
            self.labeller, notes = choose_labeller(self._setting, list(references))
            self.notes += notes
            self._is_chosen = True

    def _with_missing_constants(
        self, rows: list[EvaluationRow], origin: ModelOrigin, split: Split
    ) -> list[EvaluationRow]:
        self._choose(row.reference for row in rows if row.is_text)
        fits = not self.labeller or self.labeller.vocabulary == origin.vocabulary
        if (fits and TEMPLATE in rows[0].controls) or not any(row.is_text for row in rows):
            return rows
        if split not in self._late:
            self._late[split] = with_constants(rows, self.labeller, vocabulary_constants)
        return [
            replace(
                row,
                controls={**row.controls, **late.controls}
                if row.is_text
                else {**late.controls, **row.controls},
            )
            for row, late in zip(rows, self._late[split], strict=True)
        ]

    def _match(self, uri: str, log: IngestLog) -> dict[Split, list[EvaluationRow]]:
        records = read_predictions(uri, log)
        if not self._first:
            raise RepsNetError(
                f"{uri}: nothing here has the references for this table. Add --dataset, "
                "--references, or a run that was evaluated on the same examples."
            )
        unknown, touched = dict(records), {}
        for split, (_, rows) in self._first.items():
            ids = [plain_id(row.id) for row in rows]
            if any(key in records for key in ids):
                touched[split] = rows
                for key in ids:
                    if unknown.pop(key, None) is None:
                        detail = f'id "{key}" of the {split} split has no prediction'
                        log.fault(uri, BadRowError("no prediction", detail))
        for key, record in unknown.items():
            detail = f'id "{key}" is not in the {" or ".join(self._first)} split'
            log.fault(record.where, BadRowError("no reference", detail))
        refuse_faults(log)
        texts = {key: record.cells.get("text", "") for key, record in records.items()}
        return {split: _answered(rows, texts) for split, rows in touched.items()}


def _answered(rows: Sequence[EvaluationRow], texts: Mapping[str, str]) -> list[EvaluationRow]:
    """The same rows with another system's text, and without what belonged to the first's model."""
    return with_shuffled(
        [
            replace(
                row,
                text=texts[plain_id(row.id)],
                seen=False,
                compared=False,
                controls={k: v for k, v in row.controls.items() if k not in _OF_THE_MODEL},
            )
            for row in rows
        ]
    )


def _unanswered(
    dataset: Dataset, split: Split, blind: BlindAnswers, labeller: Labeller | None
) -> list[EvaluationRow]:
    cases = list(dataset.cases(split))
    rows = [
        EvaluationRow.of(case, example, blind.outputs(example.question, example.kind))
        for case in cases
        for example in case.examples
    ]
    return with_earlier_controls(rows, cases, labeller)
