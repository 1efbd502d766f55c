"""Mapping a function over a job's blocks, on a pool of Ray Data actors."""

import logging
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Generic, TypeVar

import pyarrow as pa

from repsnet.errors import RepsNetError
from repsnet.orchestration import capacity
from repsnet.ray_internals import kv_get, kv_set

P = TypeVar("P")
R = TypeVar("R")

_MAX_ATTEMPTS = 4  # Ray Data would never stop if a block itself kills its worker.


class _Actor(Generic[P, R]):
    """The `map_batches` callable. It returns a RepsNetError, which Ray would wrap if raised."""

    def __init__(self, make_worker: Callable[[], Callable[[P], R]]) -> None:
        self._make_worker = make_worker
        self._worker: Callable[[P], R] | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        results = [self._run(row["key"], pickle.loads(row["block"])) for row in batch.to_pylist()]
        return pa.table({"result": pa.array(map(_serialise, results), pa.large_binary())})

    def _run(self, key: str, block: P) -> R | RepsNetError:
        try:
            with _count_attempt(key):
                if self._worker is None:
                    self._worker = self._make_worker()
                return self._worker(block)
        except RepsNetError as error:
            return error


@contextmanager
def _count_attempt(key: str) -> Iterator[None]:
    """Count an attempt in the head's store. Only a worker's death leaves the count there."""
    tries = int(kv_get(key) or 0)
    try:
        if tries >= _MAX_ATTEMPTS:
            raise RepsNetError(
                f"a worker died {tries} times on the same part of this job, most likely for lack "
                "of memory. Give the nodes more memory for each CPU, and run the job again."
            )
        kv_set(key, str(tries + 1))
        yield
    finally:
        kv_set(key, None)


def _serialise(value: object) -> bytes:
    from ray import cloudpickle

    return bytes(cloudpickle.dumps(value))  # type: ignore[no-untyped-call]


def map_blocks(
    make_worker: Callable[[], Callable[[P], R]],
    blocks: Sequence[P],
    *,
    cpus: float = 1,
    gpus: float = 0,
) -> Iterator[R]:
    """Yield each block's result, in order. Call it inside `ray_session`.

    Each actor calls `make_worker` once. A block whose actor or node is lost runs again, so what
    it writes must be safe to write twice.
    """
    if not blocks:
        return
    import ray.data
    from ray import exceptions

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # failures arrive as exceptions
    bundle = {"CPU": cpus, "GPU": gpus}
    capacity.require_resources([bundle], "a worker of this job")
    rows = [
        {"key": f"repsnet-block-{uuid.uuid4()}", "block": _serialise(block)} for block in blocks
    ]
    queue = ray.data.from_items(rows, override_num_blocks=len(blocks))
    queue.context.execution_options.preserve_order = True
    queue.context.enable_progress_bars = False
    at_once = min(len(blocks), max(1, capacity.room_for(bundle)))
    most = len(blocks) if capacity.can_grow() else at_once
    results = queue.map_batches(
        _Actor,
        fn_constructor_args=(make_worker,),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=at_once, max_size=most),
        num_cpus=cpus,
        num_gpus=gpus,
    )
    batches = iter(results.iter_batches(batch_size=None, batch_format="pyarrow"))
    try:
        with closing(batches):  # type: ignore[type-var]  # which frees the actors
            for batch in batches:
                for serialised in batch["result"]:
                    result = pickle.loads(serialised.as_py())
                    if isinstance(result, RepsNetError):
                        raise result
                    yield result
    except exceptions.RayActorError as error:
        raise RepsNetError(
            "a worker of this job could not start. Check the nodes with `repsnet doctor`."
        ) from error
