"""Jobs on data, which need no model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from repsnet.api.arguments import Uri, fspath, several
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from datetime import date

    from repsnet.comparison.results import Comparison
    from repsnet.data.summary import DatasetSummary
    from repsnet.evaluation.results import Evaluation, Scores
    from repsnet.inference.describe import ModelSummary
    from repsnet.inference.predictions import Predictions
    from repsnet.models.encoders.snapshots import BackboneSnapshot
    from repsnet.retrieval.io import IndexSummary
    from repsnet.sweeps.results import SweepResult


def ingest(
    source: Uri | Sequence[Uri],
    dataset: Uri,
    *,
    format: str | None = None,
    encoding: str | None = None,
    columns: Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
    fields: Sequence[str] = (),
    sections: Sequence[str] = (),
    headings: bool = False,
    heading_names: Mapping[str, str] | None = None,
    max_images: int | None = None,
    reports: Uri | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    modalities: Sequence[str] = (),
    pacs: str | None = None,
    tags: Sequence[str] = (),
    id_key: Uri | None = None,
    id_map: Uri | None = None,
    where: Sequence[str] = (),
    dates: str | None = None,
    resplit: bool = False,
    validation_fraction: float | None = None,
    test_fraction: float | None = None,
    validation_where: Sequence[str] = (),
    test_where: Sequence[str] = (),
    train_only: Uri | Sequence[Uri] = (),
    append: bool = False,
    own_flags: bool = False,
    replace: bool = False,
    skip_bad: bool = False,
    left_out: Uri | None = None,
    overwrite: bool = False,
    address: str | None = None,
) -> DatasetSummary:
    """Turn tables, collections, a PACS's studies or signed reports into a dataset, or add them.

    `heading_names` gives the section of further headings, as in `{"Befund": "findings"}`.
    """
    from pydantic import ValidationError

    from repsnet.data.ingest import IngestOptions, Sources, sources_of
    from repsnet.orchestration import ingest as job

    paths = {"reports": reports, "id_key": id_key, "id_map": id_map, "left_out": left_out}
    lists = {"keep": keep, "fields": fields, "sections": sections, "tags": tags, "where": where}
    lists |= {"validation_where": validation_where, "test_where": test_where}
    lists |= {"modalities": modalities}
    given = {
        **{name: fspath(uri) for name, uri in paths.items()},
        **{name: several(texts) for name, texts in lists.items()},
        "format": format,
        "encoding": encoding,
        "columns": columns,
        "headings": headings or bool(heading_names),
        "heading_names": heading_names,
        "max_images": max_images,
        "since": since,
        "until": until,
        "dates": dates,
        "resplit": resplit,
        "validation_fraction": validation_fraction,
        "test_fraction": test_fraction,
        "train_only": sources_of(train_only),
        "append": append,
        "own_flags": own_flags,
        "replace": replace,
        "skip_bad": skip_bad,
    }
    try:
        options = IngestOptions.model_validate(
            {name: value for name, value in given.items() if value is not None}
        )
    except ValidationError as error:
        first = error.errors()[0]
        option = str(first["loc"][0]).replace("_", "-")
        raise RepsNetError(f"--{option} {first['input']}: {first['msg']}.") from error
    sources: Sources = source
    named = [source] if isinstance(source, str | os.PathLike) else source
    if format == "worklist" or (not format and named and all(map(_is_database, named))):
        from repsnet.clinical.training_source import signed_reports

        sources = [signed_reports(database, pacs) for database in named]
    elif pacs:
        raise RepsNetError(
            "--pacs says where a worklist's images are, and the source is none. To read a "
            "PACS itself, give its URL as the source, with --format dicomweb."
        )
    return job.ingest(sources, dataset, options, address=address, overwrite=overwrite)


def _is_database(source: Uri) -> bool:
    from repsnet.storage import files

    if "://" in (uri := os.fspath(source)):
        return uri.startswith("postgres")
    return files.exists(uri) and files.read_range(uri, 0, 15) == b"SQLite format 3"


def inspect(
    uri: Uri,
) -> (
    DatasetSummary
    | ModelSummary
    | IndexSummary
    | Evaluation
    | Predictions
    | BackboneSnapshot
    | Comparison
    | SweepResult
):
    """Describe a dataset (with its audit), or anything else that repsnet wrote."""
    from repsnet.storage import artefact, files

    uri = files.absolute(uri)
    match artefact.kind_of(uri):
        case "dataset":
            from repsnet.data.audit import inspect_dataset

            return inspect_dataset(uri)
        case "evaluation":
            from repsnet.evaluation.evaluate import read_evaluation

            return read_evaluation(uri)
        case "predictions":
            from repsnet.inference.predictions import describe_predictions

            return describe_predictions(uri)
        case "backbone":
            from repsnet.models.encoders.snapshots import describe_snapshot

            return describe_snapshot(uri)
        case "comparison":
            from repsnet.comparison.results import read_comparison

            return read_comparison(uri)
        case None:
            from repsnet.inference.metadata import model_uri
            from repsnet.sweeps.state import is_sweep, read_sweep

            if is_sweep(uri):
                return read_sweep(uri)
            if model_uri(uri) == uri:
                artefact.find_artefact(uri)  # raises, saying what is there instead
    from repsnet.inference.describe import describe

    return describe(uri)


def score(predictions: Uri, references: Uri, *, vocabulary: Uri | None = "auto") -> Scores:
    """Score any system's texts: two tables with `id` and `text` columns."""
    from repsnet.evaluation import score as job

    return job.score(os.fspath(predictions), os.fspath(references), fspath(vocabulary))
