"""The worklist's tables as they are today. A change here needs a file in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

REVISION = "0001"  # of the last migration

metadata = MetaData()


class UtcTime(TypeDecorator[datetime]):
    """Stored without a zone, which SQLite lacks."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


_Id = BigInteger().with_variant(Integer, "sqlite")


def _required(name: str, kind: Any, default: object = None) -> Column[Any]:
    return Column(name, kind, nullable=False, default=default)


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def _study(key: bool = True) -> Column[int]:
    erased_with_it = ForeignKey("studies.id", ondelete="CASCADE")
    return Column("study_id", _Id, erased_with_it, primary_key=key, nullable=False)


def _work() -> list[Column[Any]]:
    """The columns that `claims.py` shares work by."""
    return [Column("due", UtcTime), Column("claim", Text), _required("attempts", Integer, 0)]


studies = Table(
    "studies",
    metadata,
    _key("id", _Id),  # in the order of arrival, and never used again
    Column("uid", Text, nullable=False, unique=True),  # without DICOM, a digest of the files
    _required("source", Text),
    _required("tags", JSON),  # the patient and the study, by DICOM keyword
    _required("patient_key", Text),
    _required("search", Text),
    _required("modalities", Text),  # such as " CR DX "
    _required("context", Text, ""),
    _required("arrived", UtcTime),
    _required("marker", Text, ""),  # changes when the PACS's entry does
    _required("state", Text),
    _required("is_open", Boolean, True),  # whether it needs a reader
    _required("note", Text, ""),
    _required("revision", Integer, 0),  # of its images and its patient's details
    Column("seen", Integer),  # the revision that a reader last worked on
    _required("version", Integer, 0),  # of the reader's work
    Column("editor_id", Text),
    Column("editor", Text),
    Column("closed", UtcTime),  # last signed or dismissed
    Column("drafted", UtcTime),
    _required("unfamiliar", Boolean, False),
    _required("flags", JSON, []),  # the draft's positive findings
    *_work(),
    Index("studies_open", "is_open", "id"),
    Index("studies_state", "state", "id"),
    Index("studies_patient", "patient_key"),
    Index("studies_due", "due"),
    Index("studies_closed", "closed"),
    sqlite_autoincrement=True,
)

drafts = Table(
    "drafts",
    metadata,
    _study(),
    _required("images", JSON),  # `schemas.Images`
    Column("report", Text),
)

pictures = Table(  # still images: a series stays where it is
    "pictures",
    metadata,
    _study(),
    _key("earlier", Boolean),  # of the earlier study
    _key("number", Integer),
    _required("png", LargeBinary),
)

earlier = Table(  # the patient's earlier study, as it was when this one was drafted
    "earlier",
    metadata,
    _study(),
    _required("uid", Text),
    _required("document", Text),  # `schemas.Earlier`
    Index("earlier_uid", "uid"),
)

files = Table(  # of posted studies
    "files",
    metadata,
    _study(),
    _key("name", Text),  # its SOP instance UID, or else its SHA-256
    _required("number", Integer),
    _required("content", LargeBinary),
)

scores = Table(
    "scores",
    metadata,
    _study(),
    _key("finding", Text),
    _required("is_open", Boolean),  # the study's, so that one index gives a sorted page
    _required("rank", Double),  # minus the probability: a page is then one ascending range
    Index("scores_order", "finding", "is_open", "rank", "study_id"),
)

edits = Table("edits", metadata, _study(), _required("report", Text))

reports = Table(  # a trigger refuses every update
    "reports",
    metadata,
    _study(),
    _required("signed", UtcTime),
    _required("document", Text),  # `SignedReport`
    _required("reviewed", Text),  # the `ReviewedReport` that it was made from
)

addenda = Table(  # a trigger refuses every update
    "addenda",
    metadata,
    _study(),
    _key("number", Integer),  # from 1
    _required("document", Text),  # `Addendum`
)

outbox = Table(
    "outbox",
    metadata,
    _key("id", _Id),
    _study(key=False),
    _required("number", Integer),  # 0 for the report, and then its addenda
    _required("destination", Text),
    _required("identifier", Text),
    _required("created", UtcTime),
    Column("sent", UtcTime),
    _required("error", Text, ""),
    *_work(),
    Index("outbox_document", "study_id", "number", "destination", unique=True),
    Index("outbox_due", "due"),
    sqlite_autoincrement=True,
)

audit = Table(  # outlives its studies
    "audit",
    metadata,
    _key("id", _Id),
    _required("at", UtcTime),
    _required("user_id", Text),
    _required("user_name", Text),
    _required("action", Text),
    _required("detail", Text),
    Column("study_id", _Id),
    Column("study_uid", Text),
    Column("patient", Text),  # a keyed hash, by which a removal finds the row
    Index("audit_study", "study_id", "id"),
    Index("audit_patient", "patient"),
    sqlite_autoincrement=True,
)

tallies = Table(  # counts that name no study, and so outlive them
    "tallies",
    metadata,
    _key("model", Text),
    _key("week", Date),
    _key("measure", Text),
    _key("finding", Text),
    _required("value", BigInteger),
)

passed_over = Table(  # studies of the PACS that polling must not list
    "passed_over",
    metadata,
    _key("digest", Text),  # a keyed hash of the UID
    _required("erased", Boolean),  # else it is older than the worklist
)

chores = Table(  # periodic work that one replica does for all
    "chores",
    metadata,
    _key("id", Text),
    Column("succeeded", UtcTime),
    _required("error", Text, ""),
    *_work(),
)

sessions = Table(
    "sessions",
    metadata,
    _key("digest", Text),  # of the token
    _required("account", Text),  # `schemas.User`
    _required("expires", UtcTime),
)

keys = Table("keys", metadata, _key("name", Text), _required("value", Text))
