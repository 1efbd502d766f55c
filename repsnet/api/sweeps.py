"""Hyperparameter sweeps, and the comparison of systems."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from repsnet.api.arguments import Uri, fspath, several, with_paths
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from repsnet.comparison.results import Comparison
    from repsnet.settings.load import Overrides
    from repsnet.sweeps.results import Dashboard, SweepResult

DASHBOARD_PORT = 8080


def sweep(
    preset: Uri | Mapping[str, object],
    data: Uri | None = None,
    output: Uri | None = None,
    overrides: Overrides = (),
    *,
    dry_run: bool = False,
    local: bool = False,
    retry_failed: bool = False,
    overwrite: bool = False,
    address: str | None = None,
    storage: str | None = None,
) -> SweepResult:
    """Run a shipped sweep or a sweep file, export the winner and compare the trials. It resumes."""
    from repsnet.sweeps.config import load_sweep

    config = load_sweep(preset, with_paths(overrides, data=data, output=output))
    from repsnet.orchestration import sweep as job

    return job.sweep(
        config,
        dry_run=dry_run,
        local=local,
        retry_failed=retry_failed,
        overwrite=overwrite,
        address=address,
        storage=storage,
    )


def dashboard(
    sweep: Uri | None = None,
    port: int = DASHBOARD_PORT,
    *,
    host: str = "127.0.0.1",
    storage: str | None = None,
) -> AbstractContextManager[Dashboard]:
    """Show a sweep in optuna-dashboard for the length of a `with` block. Port 0 takes any."""
    from repsnet.sweeps.dashboard import running_dashboard

    return running_dashboard(fspath(sweep), storage, host, port)


def compare(
    inputs: Sequence[Uri] | Uri,
    *,
    dataset: Uri | None = None,
    references: Uri | None = None,
    metric: str | None = None,
    vocabulary: Uri | None = "auto",
    scores: Sequence[str] | str = (),
    output: Uri | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Compare sweeps, runs, evaluations and tables of predictions, each as `URI` or `NAME=URI`.

    `scores` are tables of per-row scores from another tool, each as `NAME=TABLE`.
    """
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    if not inputs:
        raise RepsNetError("there is nothing to compare. Name a sweep, runs or tables.")
    from repsnet.comparison import compare as job
    from repsnet.comparison.inputs import ComparedSource
    from repsnet.sweeps.state import is_sweep, read_experiment

    sources = [ComparedSource.parse(os.fspath(one)) for one in inputs]
    return job.compare(
        sources,
        {source: read_experiment(source.uri) for source in sources if is_sweep(source.uri)},
        dataset=fspath(dataset),
        references=fspath(references),
        metric=metric,
        vocabulary=fspath(vocabulary),
        scores=several(scores),
        output=output,
        overwrite=overwrite,
    )
