"""Connections to the worklist's database, SQLite or PostgreSQL, and its migration."""

import hmac
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, Engine, Table, event, exc, select, text
from sqlalchemy.dialects import postgresql, sqlite

from repsnet.clinical import tables
from repsnet.clinical.errors import DatabaseUnavailableError
from repsnet.errors import RepsNetError
from repsnet.storage.postgres import NO_DRIVER, PostgresUrl

_VERSION_TABLE = "repsnet_version"  # not Alembic's default, which Optuna has in the same database
_LOCK = 0x7265_7073  # PostgreSQL's advisory lock for migrations
_PATIENCE = 10  # seconds to wait for a lock or a connection
_UNAVAILABLE = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
_OPTIONS: dict[str, Any] = {"hide_parameters": True, "pool_timeout": _PATIENCE}
_migrating = threading.Lock()  # Alembic keeps its context in a global


def is_postgres(database: str) -> bool:
    """Whether it is meant as a URL, and not as a file."""
    return "://" in database


class Database:
    """Safe to share between threads. Its errors never quote a row."""

    def __init__(self, database: str | os.PathLike[str], *, create: bool = True) -> None:
        """Opens it and brings it up to date. Without `create`, it must be a worklist already."""
        where = os.fspath(database)
        self._postgres = PostgresUrl(where, "--worklist") if is_postgres(where) else None
        self.name = self._postgres.name if self._postgres else where
        self.engine = (
            _postgres_engine(self._postgres) if self._postgres else _sqlite_engine(where, create)
        )
        try:
            self._migrate(create)
            with self.reading() as connection:
                key = select(tables.keys.c.value).where(tables.keys.c.name == "digests")
                self._key = connection.execute(key).scalar_one().encode()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.engine.dispose()

    def now(self) -> datetime:
        return datetime.now(UTC)

    def digest(self, identifier: str) -> str:
        """A hash of an id, under a key of this database's own."""
        return hmac.new(self._key, identifier.encode(), "sha256").hexdigest()[:32]

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one state of the database."""
        level = {"isolation_level": "REPEATABLE READ"} if self._postgres else {}
        with self._connection(**level) as connection, connection.begin():
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is on the disk once it ends. Lock a row before you decide by it."""
        with self._connection(writing=True) as connection, connection.begin():
            yield connection

    def insert_new(self, table: Table) -> sqlalchemy.Insert:
        """An INSERT that passes over rows whose key is taken."""
        if self._postgres:
            return postgresql.insert(table).on_conflict_do_nothing()
        return sqlite.insert(table).on_conflict_do_nothing()

    def scrub(self) -> None:
        """Rid the database's files of deleted rows."""
        level = {"isolation_level": "AUTOCOMMIT"} if self._postgres else {}
        with self._connection(**level, outside=True) as connection:
            if self._postgres:
                for table in tables.metadata.sorted_tables:
                    connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {table.name}")
                return
            connection.exec_driver_sql("VACUUM")  # moved index entries leave copies behind
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise DatabaseUnavailableError(
                    f"{self.name}: another program is reading it, so its log still holds deleted "
                    "rows. Close that program, and try again."
                )

    @contextmanager
    def _connection(self, **options: Any) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection.execution_options(**options)
        except _UNAVAILABLE as error:
            cause = (
                self._postgres.cause(error) if self._postgres else getattr(error, "orig", "busy")
            )
            raise DatabaseUnavailableError(
                f"The worklist's database ({self.name}) cannot be used: {cause}. Check it, and "
                "try again."
            ) from None
        except exc.SQLAlchemyError as error:  # its message can quote a row
            original = getattr(error, "orig", error)
            cause = getattr(original, "sqlite_errorname", type(original).__name__)
            raise RepsNetError(
                f"The worklist's database ({self.name}) refused a statement: {cause}. Check that "
                "it is a worklist, is not damaged, and may be written."
            ) from None

    def _migrate(self, create: bool) -> None:
        with self.reading() as connection:
            found = self._revision(connection, create)
        if not self._postgres:
            self._use_write_ahead_log()
        if found == tables.REVISION:
            return
        from alembic import command, config  # slow to import

        settings = config.Config()
        settings.set_main_option("script_location", "repsnet.clinical:migrations")
        with _migrating, self.writing() as connection:
            if self._postgres:
                connection.execute(select(sqlalchemy.func.pg_advisory_xact_lock(_LOCK)))
            self._revision(connection, create)  # another replica may have been first
            settings.attributes.update(connection=connection, version_table=_VERSION_TABLE)
            command.upgrade(settings, "head")

    def _use_write_ahead_log(self) -> None:
        """With it, nobody who reads waits for a writer. The file keeps the setting."""
        for _ in range(20):  # of two that switch a new file at once, one fails without waiting
            with suppress(DatabaseUnavailableError), self._connection(outside=True) as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            time.sleep(0.05)

    def _revision(self, connection: Connection, create: bool) -> str | None:
        names = sqlalchemy.inspect(connection).get_table_names()
        if _VERSION_TABLE not in names:
            if not create or set(names) & set(tables.metadata.tables if self._postgres else names):
                remedy = "Name a new one" if create else "Name the one that `serve --worklist` has"
                raise RepsNetError(f"{self.name}: this database is not a worklist. {remedy}.")
            return None
        found: str = connection.scalar(text(f"SELECT version_num FROM {_VERSION_TABLE}"))
        if found > tables.REVISION:
            raise RepsNetError(
                f"{self.name}: the worklist has schema {found}, and this repsnet knows none after "
                f"{tables.REVISION}. Upgrade repsnet."
            )
        return found


def _postgres_engine(postgres: PostgresUrl) -> Engine:
    try:
        return sqlalchemy.create_engine(
            postgres.url, connect_args=postgres.connect_args, pool_pre_ping=True, **_OPTIONS
        )
    except ImportError:
        raise RepsNetError(NO_DRIVER) from None


def _sqlite_engine(file: str, create: bool) -> Engine:
    path = Path(file).expanduser().absolute()
    try:
        if create and not path.exists():  # closing a file drops this process's locks on it
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)  # SQLite gives its log the same mode
        if not path.is_file():
            raise RepsNetError(f"{file}: not a file. Name a SQLite file or a PostgreSQL URL.")
    except OSError as error:
        raise RepsNetError(f"{file}: {error.strerror}. Name a file that you may write.") from None
    engine = sqlalchemy.create_engine(
        "sqlite://", creator=lambda: _connect(path), poolclass=sqlalchemy.QueuePool, **_OPTIONS
    )

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        options = connection.get_execution_options()
        if not options.get("outside"):  # a writer locks first, or it could not wait for another
            connection.exec_driver_sql("BEGIN IMMEDIATE" if options.get("writing") else "BEGIN")

    return engine


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode=rw"  # a file that has gone is not replaced by an empty one
    connection = sqlite3.connect(
        uri, _PATIENCE, isolation_level=None, check_same_thread=False, uri=True
    )
    for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
    return connection
