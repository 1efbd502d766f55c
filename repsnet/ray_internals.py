"""Every use of a name that Ray keeps private. Read it against each new minor version of Ray.

pyproject.toml pins that version. Ray is imported on first use, since it reads its environment
variables at import.
"""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_LOOPBACK = "127.0.0.1"
_AUTOSCALER_TIMEOUT_S = 30.0  # it looks every 5 s


def init_local(temp_dir: str, logging_level: int, gpus: int | None) -> None:
    """`ray.init` for a new, quiet Ray whose sockets and logs lie in `temp_dir`."""
    import ray

    ray.init(
        "local",
        num_gpus=gpus,
        include_dashboard=False,
        logging_level=logging_level,
        log_to_driver=False,
        _temp_dir=temp_dir,
    )


def reset_driver(*, embedded: bool) -> None:
    """Set what Ray caches for the life of a process, and may have read before this session."""
    from ray import _raylet
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = not embedded and sys.platform == "linux"
    _raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]
    show_notices(not embedded)


def show_notices(shown: bool) -> None:
    """Switch the notices of retries and the like, which Ray prints even without log_to_driver."""
    from ray._private import worker

    worker._worker_logs_enabled = shown


def kv_get(key: str) -> bytes | None:
    """Read from the head node's key-value store, which outlives any worker."""
    from ray.experimental.internal_kv import _internal_kv_get

    return _internal_kv_get(key)


def kv_set(key: str, value: str | None) -> None:
    """Write to that store. None deletes the key."""
    from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_put

    if value is None:
        _internal_kv_del(key)
    else:
        _internal_kv_put(key, value)


def node_types() -> list[tuple[Mapping[str, float], int]]:
    """Each node type's resources and greatest count (-1: any), if the platform publishes them."""
    from ray._private.state import state

    config = state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    return [(dict(group.resources), group.max_count) for group in groups if group.max_count]


def draining_nodes() -> set[str]:
    """The ids of the nodes that are being stopped. They are alive, but take no new work."""
    from ray._private.state import state

    return set(state.get_draining_nodes())


def has_autoscaled_nodes() -> bool:
    """Whether KubeRay or a VM launcher started the nodes: they name each node's type."""
    nodes = _cluster_status().cluster_resource_state.node_states
    return any(node.ray_node_type_name for node in nodes)


def autoscaler_refuses(bundles: Sequence[Mapping[str, float]]) -> bool:
    """Whether the autoscaler, which alone knows its limits, finds the bundles infeasible."""
    from ray.autoscaler.sdk import request_resources
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    def requests(status: Any) -> list[Any]:
        constraints = status.cluster_resource_state.cluster_resource_constraints
        return [request for constraint in constraints for request in constraint.resource_requests]

    # Version 1 gives no verdict. A cluster has one such request, and another job's must stay.
    if not is_autoscaler_v2() or requests(_cluster_status()):
        return False
    request_resources(bundles=[{k: v for k, v in bundle.items() if v} for bundle in bundles])
    ours, deadline = _cluster_status(), time.monotonic() + _AUTOSCALER_TIMEOUT_S
    try:
        while time.monotonic() < deadline and requests(now := _cluster_status()) == requests(ours):
            seen = now.autoscaling_state.last_seen_cluster_resource_state_version
            if seen > ours.cluster_resource_state.cluster_resource_state_version:
                return bool(now.autoscaling_state.infeasible_cluster_resource_constraints)
            time.sleep(0.5)
        return False
    finally:
        if requests(_cluster_status()) == requests(ours):
            request_resources(bundles=[])


def _cluster_status() -> Any:
    from ray._private.worker import global_worker
    from ray.core.generated import autoscaler_pb2

    reply = global_worker.gcs_client.get_cluster_status(timeout_s=30)  # type: ignore[attr-defined]
    return autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]


def has_dashboard() -> bool:
    from ray._private.worker import get_dashboard_url

    return bool(get_dashboard_url())  # type: ignore[no-untyped-call]


def is_startup_timeout(error: object) -> bool:
    """Whether Ray Train gave up waiting for room for its workers."""
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(error, WorkerGroupStartupTimeoutError)


def is_lost_worker(error: object) -> bool:
    """Whether a Ray Train worker died, as opposed to raising."""
    from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

    return isinstance(error, WorkerHealthCheckFailedError)


def delete_application(name: str) -> None:
    """Delete a Serve application, without waiting for its replicas to drain."""
    from ray import serve

    serve.delete(name, _blocking=False)


def keep_replica_on_loopback() -> None:
    """Bind a Serve replica's gRPC port to loopback on one machine. Serve has no setting for it."""
    import ray
    from ray.serve._private import replica

    node = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    if node == _LOOPBACK:  # on a real cluster, other nodes need the port
        bind: Callable[[object, str], int] = replica.add_port_to_grpc_server  # type: ignore[attr-defined]
        replica.add_port_to_grpc_server = (  # type: ignore[attr-defined]
            lambda server, address: bind(server, address.replace("[::]", _LOOPBACK))
        )
