"""Reading and changing one study's rows, inside a caller's transaction."""

import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, Row, select, update

from repsnet.clinical.errors import NotFoundError
from repsnet.clinical.tables import addenda, reports, scores, studies
from repsnet.data.patients import patient_key
from repsnet.errors import RepsNetError
from repsnet.exports.content import one_line
from repsnet.exports.signed import Addendum, SignedReport

CLOSED = ("signed", "dismissed")

_SEARCHED = ("PatientName", "PatientID", "AccessionNumber", "StudyDescription", "StudyDate")
_IDS = range(2**63)


def study_row(connection: Connection, study_id: int, *, lock: bool = False) -> Row[Any]:
    query = select(studies).where(studies.c.id == (study_id if study_id in _IDS else 0))
    if found := connection.execute(query.with_for_update() if lock else query).first():
        return found
    raise NotFoundError("The worklist has no such study, or no longer. Go back to the list.")


def is_late(study: Row[Any]) -> bool:
    return study.seen is not None and bool(study.seen < study.revision)


def change(connection: Connection, study: Row[Any], **values: object) -> None:
    """Update a locked study, and with it whether it needs a reader."""
    changed = update(studies).where(studies.c.id == study.id).values(values)
    now = connection.execute(changed.returning(studies)).one()
    is_open = now.state not in CLOSED or is_late(now)
    if is_open != study.is_open:
        connection.execute(update(studies).where(studies.c.id == study.id).values(is_open=is_open))
        own = update(scores).where(scores.c.study_id == study.id)
        connection.execute(own.values(is_open=is_open))


def signed_report(connection: Connection, study_id: int) -> SignedReport | None:
    document = connection.scalar(select(reports.c.document).where(reports.c.study_id == study_id))
    if document is None:
        return None
    report = SignedReport.model_validate_json(document)
    later = select(addenda.c.document).where(addenda.c.study_id == study_id)
    texts = connection.scalars(later.order_by(addenda.c.number))
    report.addenda = [Addendum.model_validate_json(text) for text in texts]
    return report


def identity_columns(tags: Mapping[str, str], modalities: Iterable[str]) -> dict[str, object]:
    clean = {keyword: text for keyword, value in tags.items() if (text := one_line(value))}
    return {
        "tags": clean,
        "patient_key": patient_key(clean["PatientID"]) if "PatientID" in clean else "",
        "search": folded(" ".join(clean.get(keyword, "") for keyword in _SEARCHED)),
        "modalities": f" {one_line(' '.join(sorted(set(modalities)))).upper()} ",
    }


def folded(text: str) -> str:
    """Without case, accents or the separators of a name: "Müller^Zoë" is "muller zoe"."""
    letters = unicodedata.normalize("NFKD", one_line(text).casefold())
    return "".join(" " if it in "^," else it for it in letters if not unicodedata.combining(it))


def position(after: str) -> tuple[float | None, int]:
    """The rank, if it has one, and the id of a page's last row, from "ID" or "RANK:ID"."""
    rank, _, last = after.rpartition(":")
    try:
        if int(last) in _IDS and math.isfinite(float(rank or 0)):
            return float(rank) if rank else None, int(last)
    except ValueError:
        pass
    raise RepsNetError("after: not a place in the list. Send the `next` of the page before.")
