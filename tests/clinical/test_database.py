import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import insert, text, update

from repsnet.clinical import tables
from repsnet.clinical.database import Database
from repsnet.clinical.errors import DatabaseUnavailableError
from repsnet.clinical.worklist import Worklist
from repsnet.errors import RepsNetError

from .desk import ANN, amend, arrive, sign

_OPEN_ON_A_SIGNAL = """
import sys, alembic.command
from repsnet.clinical.database import Database
print(flush=True), sys.stdin.readline()
print(Database(sys.argv[1]).digest("id"))
"""


def test_the_migrations_make_the_tables_that_the_code_describes(worklist):
    with worklist.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "repsnet_version"})
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


@pytest.mark.slow
def test_replicas_that_start_together_migrate_once(database):
    command, pipes = [sys.executable, "-c", _OPEN_ON_A_SIGNAL, database], subprocess.PIPE
    replicas = [subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True) for _ in range(3)]
    for replica in replicas:
        replica.stdout.readline()
    for replica in replicas:
        print(file=replica.stdin, flush=True)
    digests = {replica.communicate()[0] for replica in replicas}
    assert [replica.returncode for replica in replicas] == [0, 0, 0] and len(digests) == 1


def test_a_newer_schema_is_refused_by_name(worklist, database):
    with worklist.database.writing() as connection:
        connection.execute(text("UPDATE repsnet_version SET version_num = '9999'"))
    with pytest.raises(RepsNetError, match=r"schema 9999.*Upgrade repsnet"):
        Worklist(database)


def test_a_sqlite_worklist_is_closed_to_other_users(tmp_path):
    with closing(Worklist(tmp_path / "a #?% b" / "list.db")) as worklist:
        arrive(worklist)
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*/*")}
    assert modes == dict.fromkeys(("list.db", "list.db-wal", "list.db-shm"), 0o600)


def test_what_is_no_worklist_is_refused_and_keeps_its_content(tmp_path):
    (tmp_path / "notes.txt").write_text("notes " * 100)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE trials (id)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for where in (*before, tmp_path, tmp_path / "notes.txt" / "x", "sqlite:///x.db"):
        with pytest.raises(RepsNetError):
            Database(where)
    with pytest.raises(RepsNetError, match="not a file"):
        Database(tmp_path / "missing.db", create=False)
    assert [path for path in tmp_path.iterdir() if path.read_bytes() != before.get(path)] == []


def test_an_absent_server_is_named_without_the_password():
    with pytest.raises(DatabaseUnavailableError, match=r"127\.0\.0\.1:9") as error:
        Database("postgresql://me:s3cret@127.0.0.1:9/list")
    assert "s3cret" not in str(error.value)


def test_the_database_itself_keeps_signed_rows_as_they_are_and_quotes_none(worklist):
    sign(worklist, study := arrive(worklist))
    signed = amend(worklist, study, "More.")
    for statement in (
        update(tables.reports).values(document="Jane Doe"),
        update(tables.addenda).values(document="Jane Doe"),
        insert(tables.edits).values(study_id=99, report="Jane Doe"),
    ):
        with pytest.raises(RepsNetError) as error, worklist.database.writing() as connection:
            connection.execute(statement)
        assert "Jane" not in str(error.value) and error.value.__suppress_context__
    assert worklist.open(study, ANN).signed == signed


def test_a_session_holds_for_every_replica_until_it_ends_or_expires(worklist, database):
    with closing(Worklist(database)) as other:
        token = worklist.sessions.start(ANN, datetime.now(UTC) + timedelta(hours=1))
        expired = worklist.sessions.start(ANN, datetime.now(UTC))
        assert [other.sessions.user(it) for it in (token, expired, "")] == [ANN, None, None]
        other.sessions.end(token)
        assert worklist.sessions.user(token) is None
