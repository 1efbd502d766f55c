"""Serving a model, and changing its index."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from repsnet.api.arguments import Uri, decoding_overrides, existing_model, several
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from repsnet.inference.index_ops import IndexChange
    from repsnet.serving.server import Server
    from repsnet.serving.worklist.config import WorklistConfig
    from repsnet.settings.load import Overrides

DEFAULT_PORT = 8000


def serve(
    model: Uri,
    port: int = DEFAULT_PORT,
    *,
    host: str = "127.0.0.1",
    overrides: Overrides = (),
    templates: Sequence[Uri] = (),
    evidence: bool = True,
    replicas: int | None = None,
    queue: int | None = None,
    ingress_replicas: int = 1,
    worklist: Uri | WorklistConfig | None = None,
) -> AbstractContextManager[Server]:
    """Serve for the length of a `with` block. Port 0 takes any free port.

    When another model appears at `model`, it is rolled out. A `host` other than loopback needs
    REPSNET_API_KEY. Without `evidence`, no reply quotes a retrieved report. A `worklist` is a
    SQLite file or a PostgreSQL URL, or that with its other settings.
    """
    uri = existing_model(model)
    files = [templates] if isinstance(templates, str | os.PathLike) else templates
    from repsnet.serving.server import running_server
    from repsnet.serving.worklist.config import WorklistConfig

    if isinstance(worklist, str | os.PathLike):
        worklist = WorklistConfig(database=os.fspath(worklist))
    return running_server(
        uri,
        port,
        decoding_overrides(overrides),
        host=host,
        templates=[os.fspath(file) for file in files],
        evidence=evidence,
        replicas=replicas,
        queue=queue,
        ingress_replicas=ingress_replicas,
        worklist=worklist,
    )


def index(
    model: Uri,
    dataset: Uri | None = None,
    *,
    all_splits: bool = False,
    remove_patients: Sequence[str] = (),
    remove_studies: Sequence[str] = (),
    shards: int | None = None,
    overwrite: bool = False,
    address: str | None = None,
    worklist: Uri | None = None,
    id_key: Uri | None = None,
) -> IndexChange:
    """Add a dataset's answers to a model's evidence, remove patients from it, or reshard it.

    With `overwrite` the dataset replaces what is there. Given a cluster, it embeds on Ray.
    Patients are also erased from a `worklist`; the index may have their ids hashed under `id_key`.
    """
    uri = existing_model(model)
    if worklist is not None:
        if not remove_patients or dataset or all_splits or remove_studies or shards or overwrite:
            raise RepsNetError("--worklist goes with --remove-patient. Do the rest separately.")
        from repsnet.workflows.removal import remove_patients as remove

        key = None if id_key is None else os.fspath(id_key)
        return remove(uri, several(remove_patients), os.fspath(worklist), key)
    if id_key is not None:
        raise RepsNetError("--id-key goes with --worklist. Without that, give the hashed id.")
    from repsnet.inference.index_ops import change_index
    from repsnet.orchestration.cluster import on_cluster
    from repsnet.orchestration.index import embed_on_ray

    on_ray = partial(change_index, embed=partial(embed_on_ray, address=address))
    return (on_ray if on_cluster(address) else change_index)(
        uri,
        dataset,
        all_splits=all_splits,
        remove_patients=several(remove_patients),
        remove_studies=several(remove_studies),
        shards=shards,
        overwrite=overwrite,
    )
