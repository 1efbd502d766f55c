"""Running something once on every node. Call these inside `ray_session`."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from repsnet.errors import RepsNetError
from repsnet.orchestration.capacity import can_grow
from repsnet.progress import warn
from repsnet.ray_internals import draining_nodes
from repsnet.storage import files
from repsnet.storage.manifest import MANIFEST

if TYPE_CHECKING:
    from ray import ObjectRef

R = TypeVar("R")

_TIMEOUT_S = 120


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: float


def live_nodes() -> list[Node]:
    """The nodes that take work."""
    import ray

    draining = draining_nodes()
    found = [
        Node(
            node["NodeID"],
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})",
            node["Resources"].get("CPU", 0),
            node["Resources"].get("GPU", 0),
        )
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"] and node["NodeID"] not in draining
    ]
    return sorted(found, key=lambda node: node.name)


def start_on(node: Node, task: Callable[[], R]) -> "ObjectRef[R]":
    """Start a task on a node, in a process of its own. It takes no CPU, so a busy node runs it."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there = NodeAffinitySchedulingStrategy(node.id, soft=False)
    remote = ray.remote(num_cpus=0, max_retries=0, max_calls=1, scheduling_strategy=there)  # type: ignore[call-overload]
    return remote(lambda: task()).remote()  # type: ignore[no-any-return]


def require_shared(*inputs: str | None, output: str | None = None) -> None:
    """Fail if a node that takes work cannot see one of these local paths. S3 URIs always pass."""
    import ray

    read = [files.absolute(uri) for uri in inputs if uri and not files.is_remote(uri)]
    written = files.absolute(output) if output and not files.is_remote(output) else None
    if not read and not written:
        return
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in live_nodes() if node.id != here and (node.cpus or node.gpus)]
    if not others:
        if can_grow():
            warn(f"{written or read[0]} is a local path. Nodes that start later must see it too.")
        return
    markers = {path: _marker_of(path) for path in read if os.path.lexists(path)}
    if written is None:
        return _require_seen(markers, others)
    # That a folder exists there proves nothing: every node has a /tmp.
    folder = next(path for path in (Path(written), *Path(written).parents) if path.is_dir())
    marker = str(folder / f".{secrets.token_hex(8)}.partial")
    files.write_bytes(marker, b"")
    try:
        _require_seen(markers | {written: marker}, others)
    finally:
        files.remove(marker)


def _marker_of(path: str) -> str:
    """A file that the same folder must hold on any other node."""
    manifest = files.join(path, MANIFEST)
    return manifest if files.exists(manifest) else path


def _require_seen(markers: dict[str, str], nodes: Sequence[Node]) -> None:
    import ray

    def unseen() -> list[str]:
        return [path for path, marker_file in markers.items() if not Path(marker_file).exists()]

    for node, task in [(node, start_on(node, unseen)) for node in nodes]:
        try:
            missing = ray.get(task, timeout=_TIMEOUT_S)
        except ray.exceptions.RayError:
            continue  # a node that has just been lost takes no work either
        if missing:
            raise RepsNetError(
                f"{missing[0]} is a local path that node {node.name} cannot see. On a cluster, "
                "use an s3:// URI, or a disk that every node mounts at the same path."
            )
