"""Scores for each row from another tool, such as RadEval's CheXbert and RadGraph."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from repsnet.comparison.experiment import Trial
from repsnet.comparison.inputs import SYSTEM
from repsnet.comparison.outputs import HELD_OUT, Outputs
from repsnet.data.rows import BadRowError, IngestLog, counted
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.evaluation.html import TITLES
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.scoring import Statistics
from repsnet.evaluation.tables import KeyedRow, plain_id, read_lines, refuse_faults
from repsnet.metrics.statistic import direction, mean
from repsnet.storage import files

_MOST_COLUMNS = 50
_LARGEST = 1e12  # of a score, so that the squares of its sums stay finite

_Scores = dict[str, float]  # of one row, by column


def add_external_scores(
    given: Sequence[str], trials: Sequence[Trial], outputs: Outputs
) -> list[str]:
    """Read each `NAME=TABLE` into `outputs`, and return the names of the scores."""
    if not given:
        return []
    columns: dict[str, list[str]] = {}
    tables = _tables_by_trial(given, trials)
    for trial, table in zip(trials, tables, strict=True):
        uris = {split: uri for split in HELD_OUT if (uri := getattr(trial, split))}
        rows = {split: outputs.rows(uri, split) for split, uri in uris.items()}
        for split, statistics in _read(table, rows, outputs).items():
            outputs.external[uris[split], split] = statistics
            columns[table] = list(statistics)
        if set(columns[table]) != set(columns[tables[0]]):
            raise RepsNetError(
                f"{table} has the scores {', '.join(columns[table])}, and {tables[0]} has "
                f"{', '.join(columns[tables[0]])}. Give every table the same columns."
            )
    return columns[tables[0]]


def _tables_by_trial(given: Sequence[str], trials: Sequence[Trial]) -> list[str]:
    """Each trial's table. A name that repeats share takes a table for each, in their order."""
    by_name = defaultdict(list)
    for text in given:
        name, _, table = text.partition("=")
        if not name or not table:
            raise RepsNetError(f"--scores {text}: whose are they? Write it as NAME=TABLE.")
        by_name[name].append(table)
    tables: dict[int, str] = {}
    for name, uris in by_name.items():
        named = [at for at, trial in enumerate(trials) if _has_name(trial, name)]
        if not named:
            known = ", ".join(dict.fromkeys(trial.name for trial in trials))
            raise RepsNetError(f"--scores {name}=…: no input has that name. Use one of: {known}.")
        if len(named) != len(uris) or any(at in tables for at in named):
            raise RepsNetError(
                f"--scores {name}=…: that names {counted(len(named), 'run')}. Give one table for "
                "each, in their order."
            )
        tables.update(zip(named, uris, strict=True))
    if lacking := [trial.name for at, trial in enumerate(trials) if at not in tables]:
        raise RepsNetError(
            f"--scores: {lacking[0]} has no table. Add --scores {lacking[0]}=TABLE, or leave it "
            "out of the comparison."
        )
    return [tables[at] for at in range(len(trials))]


def _has_name(trial: Trial, name: str) -> bool:
    """Whether the name is the trial's, its system's, or that of the input that it came from."""
    if name in (trial.name, trial.choices.get(SYSTEM)):
        return True
    prefix = f"{files.absolute(name)}/"
    return any(f"{uri}/".startswith(prefix) for uri in (trial.validation, trial.test) if uri)


def _read(
    table: str, splits: Mapping[Split, Sequence[EvaluationRow]], outputs: Outputs
) -> dict[Split, Statistics]:
    """A table's scores by split. It must cover every open example of one split, or of both."""
    log = IngestLog()
    records = read_lines(table, ("id",), None, log)
    names = _names(table, records)
    scores = {key: _numbers(record, names, log) for key, record in records.items()}
    covered: dict[Split, dict[int, _Scores]] = {}
    for split, rows in splits.items():
        scored = [at for at, row in enumerate(rows) if row.is_text] or range(len(rows))
        ids = {at: plain_id(rows[at].id) for at in scored}
        if any(key in scores for key in ids.values()):
            for key in (key for key in ids.values() if key not in scores):
                detail = f'id "{key}" of the {split} split has no scores'
                log.fault(table, BadRowError("no scores", detail))
            covered[split] = {at: scores.pop(key, {}) for at, key in ids.items()}
    for key in scores:
        detail = f'id "{key}" is not among the texts of the {" or ".join(splits)} split'
        log.fault(records[key].where, BadRowError("an unknown id", detail))
    refuse_faults(log, "one row, with a number in every other column")
    outputs.notes += log.notes
    return {split: _statistics(one, names, len(splits[split])) for split, one in covered.items()}


def _names(table: str, records: Mapping[str, KeyedRow]) -> list[str]:
    names = list(dict.fromkeys(n for record in records.values() for n in record.cells if n != "id"))
    if records and not 0 < len(names) <= _MOST_COLUMNS:
        raise RepsNetError(
            f"{table} has {counted(len(names), 'column')} of scores. Give it from 1 to "
            f'{_MOST_COLUMNS}, beside "id".'
        )
    if ours := [name for name in names if name in TITLES or direction(name) < 0]:
        raise RepsNetError(f'{table}: repsnet has its own "{ours[0]}". Rename that column.')
    return names


def _numbers(record: KeyedRow, names: Sequence[str], log: IngestLog) -> _Scores:
    scores = {}
    for name in names:
        try:
            scores[name] = float(record.cells.get(name, ""))
        except ValueError:
            scores[name] = math.nan
        if not abs(scores[name]) < _LARGEST:
            log.fault(record.where, BadRowError(f'"{name}" is not a number such as 0.75'))
    return scores


def _statistics(scores: Mapping[int, _Scores], names: Sequence[str], rows: int) -> Statistics:
    """Each column's mean. Its range is unknown, so 0 and 1 bound it if no value passes them."""
    found = {}
    for name in names:
        column = [one[name] for one in scores.values()]
        bounds = (0 if min(column) >= 0 else -math.inf, 1 if max(column) <= 1 else math.inf)
        found[name] = mean(column, bounds=bounds).spread(list(scores), rows)
    return found
