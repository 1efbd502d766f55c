"""Optuna's storage: a SQLite file that travels with the sweep, and PostgreSQL beside it."""

import os
import sqlite3
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.exceptions import DuplicatedStudyError, ExperimentalWarning, StorageInternalError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial
from sqlalchemy.exc import SQLAlchemyError

from repsnet.errors import RepsNetError
from repsnet.progress import say, warn
from repsnet.storage.postgres import NO_DRIVER, PostgresUrl

VARIABLE = "REPSNET_STUDY_STORAGE"

_DATABASE_ERRORS = (SQLAlchemyError, StorageInternalError)
_SECONDS_BETWEEN_TRIES = 30


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def name_metric(study: optuna.Study, names: list[str]) -> None:
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        study.set_metric_names(names)


def open_sqlite(path: Path) -> RDBStorage:
    """Optuna storage that keeps no connection, so the file can be replaced between queries."""

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, check_same_thread=False)
        connection.execute("PRAGMA synchronous = OFF")  # this is scratch: the output has the copy
        return connection

    return RDBStorage("sqlite://", {"creator": connect, "poolclass": sqlalchemy.NullPool})


def is_valid_study(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as connection:
            has_study = connection.execute("SELECT 1 FROM studies").fetchone()
            [verdict] = connection.execute("PRAGMA quick_check").fetchone()
            return bool(has_study) and verdict == "ok"
    except sqlite3.DatabaseError:
        return False


class PostgresStorage(PostgresUrl):
    """A PostgreSQL database as Optuna's storage."""

    def __init__(self, text: str) -> None:
        super().__init__(text, f"--storage or {VARIABLE}")

    def open(self) -> RDBStorage:
        options = {"connect_args": self.connect_args, "pool_pre_ping": True}
        try:
            return RDBStorage(str(self.url), options)
        except ImportError:
            raise RepsNetError(NO_DRIVER) from None
        except (*_DATABASE_ERRORS, RuntimeError) as error:
            raise RepsNetError(
                f"cannot use {self.name}: {self.cause(error)}. Check --storage or {VARIABLE}."
            ) from None

    def cause(self, error: BaseException) -> str:
        inner = error.__cause__ if isinstance(error, StorageInternalError) else None
        return super().cause(inner or error)


def chosen_postgres(storage: str | None) -> PostgresStorage | None:
    """The database that `--storage` names, or else the environment."""
    text = storage or os.environ.get(VARIABLE)
    postgres = PostgresStorage(text) if text else None
    if storage and postgres and postgres.has_password:
        warn(f"`ps` and Ray's list of jobs show a password in --storage. Set {VARIABLE} instead.")
    return postgres


class PostgresSync:
    """Keeps a study in PostgreSQL equal to the sweep's own. An outage only delays it."""

    def __init__(self, postgres: PostgresStorage) -> None:
        self._postgres, self._storage = postgres, postgres.open()
        self._study: int | None = None
        self._finished = 0  # every trial below this number is there, and will not change
        self._failed_at: float | None = None

    def update(self, study: optuna.Study, *, last: bool = False) -> None:
        waiting = self._failed_at and time.monotonic() - self._failed_at < _SECONDS_BETWEEN_TRIES
        if waiting and not last:
            return
        try:
            self._copy(study)
        except (*_DATABASE_ERRORS, KeyError) as error:  # KeyError: someone deleted the study there
            if last or not self._failed_at:
                then = "Run it again to catch up" if last else "It is tried again as the sweep goes"
                cause = self._postgres.cause(error)
                warn(f"{self._postgres.name} is behind the sweep: {cause}. {then}.")
            self._study, self._finished, self._failed_at = None, 0, time.monotonic()
        else:
            if self._failed_at:
                say(f"{self._postgres.name} has caught up")
            self._failed_at = None

    def close(self) -> None:
        self._storage.engine.dispose()

    def _copy(self, study: optuna.Study) -> None:
        storage = self._storage
        if self._study is None:
            try:
                self._study = storage.create_new_study(study.directions, study.study_name)
            except DuplicatedStudyError:
                self._study = storage.get_study_id_from_name(study.study_name)
            there = optuna.load_study(study_name=study.study_name, storage=storage)
            name_metric(there, study.metric_names or [])
        for key, value in study.user_attrs.items():
            storage.set_study_user_attr(self._study, key, value)
        for trial in study.get_trials(deepcopy=False)[self._finished :]:
            self._copy_trial(self._study, trial)
            if trial.number == self._finished and trial.state.is_finished():
                self._finished += 1

    def _copy_trial(self, study: int, trial: FrozenTrial) -> None:
        storage = self._storage
        try:
            key = storage.get_trial_id_from_study_id_trial_number(study, trial.number)
        except KeyError:
            storage.create_new_trial(study, trial)
            return
        there = storage.get_trial(key)
        if there.state.is_finished():
            return
        for step, value in trial.intermediate_values.items() - there.intermediate_values.items():
            storage.set_trial_intermediate_value(key, step, value)
        for name, attribute in trial.user_attrs.items():
            if there.user_attrs.get(name) != attribute:
                storage.set_trial_user_attr(key, name, attribute)
        if trial.state.is_finished():
            storage.set_trial_state_values(key, trial.state, trial.values)
