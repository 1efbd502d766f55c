"""The first tables."""

import secrets
from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_SIGNED = ("reports", "addenda")
_REFUSAL = "'a signed report never changes'"


def upgrade() -> None:
    _create_tables()
    if op.get_bind().dialect.name == "sqlite":
        for table in _SIGNED:
            op.execute(
                f"CREATE TRIGGER {table}_final BEFORE UPDATE ON {table} "
                f"BEGIN SELECT RAISE(ABORT, {_REFUSAL}); END"
            )
    else:
        op.execute(
            "CREATE FUNCTION repsnet_final() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ BEGIN RAISE EXCEPTION {_REFUSAL}; END $$"
        )
        for table in _SIGNED:
            op.execute(
                f"CREATE TRIGGER {table}_final BEFORE UPDATE ON {table} "
                "FOR EACH ROW EXECUTE FUNCTION repsnet_final()"
            )
        _keep_no_samples()
    keys = sa.table("keys", sa.column("name"), sa.column("value"))
    op.bulk_insert(
        keys, [{"name": it, "value": secrets.token_hex()} for it in ("digests", "cookies")]
    )
    columns = (*map(sa.column, ("id", "error", "attempts")), sa.column("due", sa.DateTime()))
    overdue = {"error": "", "attempts": 0, "due": datetime(2000, 1, 1)}
    chores = [overdue | {"id": name} for name in ("poll", "sweep", "expire")]
    op.bulk_insert(sa.table("chores", *columns), chores)


def _keep_no_samples() -> None:
    """PostgreSQL's statistics hold sample values, which would outlive a patient's removal."""
    private = {
        "studies": ("uid", "patient_key", "search", "context", "note"),
        "drafts": ("report",),
        "pictures": ("png",),
        "earlier": ("uid", "document"),
        "files": ("name", "content"),
        "edits": ("report",),
        "reports": ("document", "reviewed"),
        "addenda": ("document",),
        "audit": ("study_uid",),
    }
    for table, columns in private.items():
        for column in columns:
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STATISTICS 0")


def _create_tables() -> None:
    op.create_table(
        "audit",
        sa.Column("id", _ID, nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("user_name", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("study_id", _ID),
        sa.Column("study_uid", sa.Text()),
        sa.Column("patient", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("audit_patient", "audit", ["patient"])
    op.create_index("audit_study", "audit", ["study_id", "id"])
    op.create_table(
        "chores",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("succeeded", sa.DateTime()),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("due", sa.DateTime()),
        sa.Column("claim", sa.Text()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "keys",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "passed_over",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("erased", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("expires", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "studies",
        sa.Column("id", _ID, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("patient_key", sa.Text(), nullable=False),
        sa.Column("search", sa.Text(), nullable=False),
        sa.Column("modalities", sa.Text(), nullable=False),
        sa.Column("context", sa.Text(), nullable=False),
        sa.Column("arrived", sa.DateTime(), nullable=False),
        sa.Column("marker", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("seen", sa.Integer()),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("editor_id", sa.Text()),
        sa.Column("editor", sa.Text()),
        sa.Column("closed", sa.DateTime()),
        sa.Column("drafted", sa.DateTime()),
        sa.Column("unfamiliar", sa.Boolean(), nullable=False),
        sa.Column("flags", sa.JSON(), nullable=False),
        sa.Column("due", sa.DateTime()),
        sa.Column("claim", sa.Text()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uid"),
        sqlite_autoincrement=True,
    )
    op.create_index("studies_closed", "studies", ["closed"])
    op.create_index("studies_due", "studies", ["due"])
    op.create_index("studies_open", "studies", ["is_open", "id"])
    op.create_index("studies_patient", "studies", ["patient_key"])
    op.create_index("studies_state", "studies", ["state", "id"])
    op.create_table(
        "tallies",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("week", sa.Date(), nullable=False),
        sa.Column("measure", sa.Text(), nullable=False),
        sa.Column("finding", sa.Text(), nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("model", "week", "measure", "finding"),
    )
    op.create_table(
        "addenda",
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("study_id", "number"),
    )
    op.create_table(
        "drafts",
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("images", sa.JSON(), nullable=False),
        sa.Column("report", sa.Text()),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("study_id"),
    )
    op.create_table(
        "edits",
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("report", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("study_id"),
    )
    op.create_table(
        "files",
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("study_id", "name"),
    )
    op.create_table(
        "outbox",
        sa.Column("id", _ID, nullable=False),
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("identifier", sa.Text(), nullable=False),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.Column("sent", sa.DateTime()),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("due", sa.DateTime()),
        sa.Column("claim", sa.Text()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("outbox_document", "outbox", ["study_id", "number", "destination"], unique=True)
    op.create_index("outbox_due", "outbox", ["due"])
    op.create_table(
        "pictures",
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("earlier", sa.Boolean(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("png", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("study_id", "earlier", "number"),
    )
    op.create_table(
        "earlier",
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("study_id"),
    )
    op.create_index("earlier_uid", "earlier", ["uid"])
    op.create_table(
        "reports",
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("signed", sa.DateTime(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.Column("reviewed", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("study_id"),
    )
    op.create_table(
        "scores",
        sa.Column("study_id", _ID, nullable=False),
        sa.Column("finding", sa.Text(), nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("rank", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("study_id", "finding"),
    )
    op.create_index("scores_order", "scores", ["finding", "is_open", "rank", "study_id"])
