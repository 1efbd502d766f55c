"""What a dataset of format 2 holds, as today's format would have it."""

from typing import Any

from repsnet.data.summary import DatasetSummary


def upgraded_summary(summary: DatasetSummary, version: int) -> DatasetSummary:
    if version < 3 and summary.id_key:
        return summary.model_copy(update={"hashes_as_written": True})
    return summary


def upgraded_study(row: dict[str, Any], version: int) -> dict[str, Any]:
    """It has no time, and the slices that it kept of a series are stills."""
    return row | {"series": [], "even": None, "time": None} if version < 3 else row
