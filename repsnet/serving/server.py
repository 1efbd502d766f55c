"""Runs the Serve application for the length of a block, on loopback unless told otherwise."""

import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pydantic import BaseModel

from repsnet.errors import RepsNetError
from repsnet.orchestration.capacity import can_grow
from repsnet.orchestration.cluster import ray_session
from repsnet.orchestration.processes import environment
from repsnet.progress import say
from repsnet.serving.application import QUIET, ServeConfig, offer_of
from repsnet.serving.auth import KEY_VARIABLE, LOOPBACK, is_loopback, required_key
from repsnet.serving.limits import QUEUE
from repsnet.serving.worklist.config import NO_SQLITE, WorklistConfig, client_secret

_NICENESS = "RAY_worker_niceness"


class Server(BaseModel):
    url: str
    model: str  # the fingerprint of the model that it started with


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@contextmanager
def running_server(
    model: str,
    port: int,
    overrides: Sequence[str] = (),
    *,
    host: str = LOOPBACK,
    templates: Sequence[str] = (),
    evidence: bool = True,
    replicas: int | None = None,
    queue: int | None = None,
    ingress_replicas: int = 1,
    worklist: WorklistConfig | None = None,
) -> Iterator[Server]:
    """Serve until the block ends, and roll out any model that replaces `model`.

    However the block ends, the requests in flight are finished first.
    """
    counts = {"replicas": replicas, "queue": queue, "ingress-replicas": ingress_replicas}
    for name, count in counts.items():
        if count is not None and count < 1:
            raise RepsNetError(f"--{name} is {count}. Give 1 or more, or leave it out.")
    host = _address(host)
    keyed = bool((os.environ.get(KEY_VARIABLE) or not is_loopback(host)) and required_key())
    worklist = worklist and worklist.checked(loopback=is_loopback(host), keyed=keyed)
    port = _free_port(host, port)
    arguments = ServeConfig(
        model=model,
        overrides=list(overrides),
        templates=list(templates),
        evidence=evidence,
        queue=queue or QUEUE,
        ingress_replicas=ingress_replicas,
        worklist=worklist,
    )
    offer_of(arguments)  # a mistake should not wait for Ray
    if worklist:
        _try_out(worklist)
    say("Starting Ray Serve")
    # Ray gives its workers the lowest priority, and any other job on the machine then starves them.
    priority = {_NICENESS: os.environ.get(_NICENESS, "0")}
    with environment(priority), ray_session():
        from ray import serve
        from ray.exceptions import RayError

        from repsnet.serving.rollout import Rollouts, release_at, room_for_replicas

        logging.getLogger("ray.serve").addFilter(_is_error)  # Serve resets a level, but not this
        if serve.status().proxies:
            raise RepsNetError(
                "Ray Serve is already running on this cluster, and its port cannot be changed. "
                "Shut it down, or unset RAY_ADDRESS to serve from this machine."
            )
        if worklist and worklist.is_sqlite and _may_have_several_nodes():
            raise RepsNetError(NO_SQLITE)
        arguments.replicas = replicas or room_for_replicas()
        release, rollouts = release_at(arguments), Rollouts(keyed)
        follower = threading.Thread(target=rollouts.follow, args=(arguments, release), daemon=True)
        serving = False
        try:
            serve.start(http_options={"host": host, "port": port}, logging_config=QUIET)
            rollouts.start(release)
            serving = True
            follower.start()
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            yield Server(url=url, model=release.offer.info.model)
        finally:
            rollouts.stopped.set()
            try:
                if follower.is_alive():
                    follower.join(timeout=10)
                if serving:
                    with suppress(RayError, RepsNetError, TimeoutError):  # nothing left to finish
                        rollouts.drain()
            finally:
                serve.shutdown()  # type: ignore[no-untyped-call]


def _try_out(worklist: WorklistConfig) -> None:
    from repsnet.serving.worklist.store import open_store

    if worklist.provider:
        client_secret()
    open_store(worklist).close()


def _may_have_several_nodes() -> bool:
    import ray

    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return can_grow() or sum(node["Alive"] for node in nodes) > 1


def _address(host: str) -> str:
    try:
        return str(ipaddress.ip_address(LOOPBACK if host == "localhost" else host))
    except ValueError:
        raise RepsNetError(
            f'--host "{host}" is not an IP address. Give one of this machine, or 0.0.0.0 for all.'
        ) from None


def _free_port(host: str, port: int) -> int:
    if not 0 <= port <= 65535:
        raise RepsNetError(f"port {port} does not exist. Give one from 1 to 65535, or 0 for any.")
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
            return int(probe.getsockname()[1])
    except OSError as error:
        raise RepsNetError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error
