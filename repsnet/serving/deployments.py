"""The classes that Serve runs: the ingress, and a replica of the model."""

import gc
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from repsnet.inference.metadata import open_model
from repsnet.ray_internals import keep_replica_on_loopback
from repsnet.serving.admission import Admission
from repsnet.serving.auth import required_key
from repsnet.serving.engine import LocalBackend
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import Job, JobResult, TextDelta
from repsnet.serving.metrics_export import export_through_ray
from repsnet.serving.remote import PATIENCE, RemoteModel
from repsnet.serving.routes import app_for
from repsnet.serving.shards import RemoteShards


@serve.ingress()
class Ingress:
    def __init__(self, model: DeploymentHandle[Any], server: ServerInfo, keyed: bool) -> None:
        # From the node's environment: arguments and a runtime environment show in the dashboard.
        self._key = required_key() if keyed else None
        self._model, self._server, self._admission = model, server, Admission()
        keep_replica_on_loopback()
        self._store = None
        if server.worklist:
            from repsnet.serving.worklist.store import open_store

            self._store = open_store(server.worklist, patience=PATIENCE)

    def __serve_build_asgi_app__(self) -> FastAPI:
        model = RemoteModel(self._model)
        app = app_for(model, self._server, self._key, self._admission, self._store)
        export_through_ray(app.state.metrics)
        return app

    async def drain(self) -> int:
        return self._admission.drain()


class ModelDeployment:
    def __init__(
        self,
        uri: str,
        overrides: Sequence[str],
        shards: Sequence[DeploymentHandle[Any]],
        threads: int | None,
    ) -> None:
        keep_replica_on_loopback()
        with _kept_for_good():
            import torch

            from repsnet.inference.predictor import Predictor

            if threads:
                torch.set_num_threads(threads)
            searcher = RemoteShards(shards, open_model(uri)[0].fingerprint) if shards else None
            self._worker = LocalBackend(Predictor.load(uri, overrides, searcher=searcher))

    async def run(self, job: Job) -> JobResult:
        return await self._worker.run(job)

    async def stream(self, job: Job) -> AsyncIterator[TextDelta | JobResult]:
        async for item in self._worker.stream(job):
            yield item


@contextmanager
def _kept_for_good() -> Iterator[None]:
    """Loading makes a million objects. The collector would stall requests to look through them."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
