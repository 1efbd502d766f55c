"""The Serve application: an ingress, replicas of the model, and the shards of its index."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field

from repsnet.errors import RepsNetError
from repsnet.inference.metadata import find_index, open_model
from repsnet.inference.templates import load_template
from repsnet.retrieval.io import StoredIndex
from repsnet.serving.engine import BATCH
from repsnet.serving.info import ServerInfo
from repsnet.serving.limits import QUEUE, TEXT_QUEUE, UPLOADS
from repsnet.serving.middleware import RETRY_AFTER
from repsnet.serving.worklist.config import NO_SQLITE, WorklistConfig
from repsnet.settings.load import override_decoding

if TYPE_CHECKING:
    from ray.serve import Application
    from ray.serve.handle import DeploymentHandle

QUIET = {"log_level": "ERROR", "enable_access_log": False}  # a URL can hold anything

_EVERY_DEPLOYMENT: dict[str, Any] = {
    "logging_config": {"enable_access_log": False},
    "max_surge_percent": 100,  # an old replica goes only once its replacement is up
    "graceful_shutdown_wait_loop_s": 0.5,
    "graceful_shutdown_timeout_s": 600.0,
    "health_check_period_s": 2.0,
    "max_constructor_retry_count": 3,
}
_LIGHT = {"num_cpus": 0.01}  # with none, it could land on a head node, which is not for work
# Left alone, glibc keeps freed blocks of up to 32 MB for each thread, and decoding leaves many.
# It may keep those of one slice: mapping them afresh makes a series three times as slow.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**22), "MALLOC_TRIM_THRESHOLD_": str(2**24)}
_RETURNS_MEMORY = {"runtime_env": {"env_vars": _MALLOC}}
_BEYOND_THE_QUEUE = 64  # room in the ingress for probes, and for requests that it will refuse


class ServeConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    overrides: list[str] = []
    templates: list[str] = []  # the operator's own, as files
    evidence: bool = True  # whether replies may quote retrieved reports
    queue: int = Field(default=QUEUE, ge=1)
    replicas: int = Field(default=4, ge=1)  # of the model, at most
    ingress_replicas: int = Field(default=1, ge=1)
    worklist: WorklistConfig | None = None


def build(arguments: ServeConfig) -> "Application":
    """The import path of a Serve config. Its proxy may face a network, so a key is required."""
    if worklist := arguments.worklist:
        if worklist.is_sqlite:
            raise RepsNetError(NO_SQLITE)
        worklist.checked(loopback=False, keyed=True)
    return bind_ingress(bind_model(arguments), offer_of(arguments), keyed=True)


def offer_of(arguments: ServeConfig) -> ServerInfo:
    """Finds the mistakes that it can now, which would otherwise be a replica that keeps failing."""
    artefact, card = open_model(arguments.model)
    override_decoding(card.settings, arguments.overrides)
    if index := find_index(artefact.uri, card):
        StoredIndex(index).for_model(artefact.fingerprint)
    templates = [load_template(source) for source in arguments.templates]
    return ServerInfo.of(
        artefact.fingerprint,
        card,
        templates,
        arguments.evidence,
        arguments.queue,
        bool(index),
        arguments.worklist,
        arguments.ingress_replicas,
    )


def bind_model(
    arguments: ServeConfig, threads: int | None = None, cpus: float = 0.9, gpus: float = 0
) -> "Application":
    """The model and its shards. Under a whole CPU, a replica leaves room for them beside it."""
    from ray import serve

    from repsnet.serving.deployments import ModelDeployment
    from repsnet.serving.shards import bind_shards

    uri = open_model(arguments.model)[0].uri
    deployment = serve.deployment(
        name="model",
        max_ongoing_requests=arguments.queue,  # waiting outside, a small job could not go first
        autoscaling_config={
            "min_replicas": 1,
            "max_replicas": arguments.replicas,
            "target_ongoing_requests": BATCH // 2,
            "upscale_delay_s": 10,
        },
        ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
        **_EVERY_DEPLOYMENT,
    )(ModelDeployment)
    shards = bind_shards(uri, ray_actor_options=_LIGHT, **_EVERY_DEPLOYMENT)
    return deployment.bind(uri, arguments.overrides, shards, threads)


def bind_ingress(
    model: "Application | DeploymentHandle[Any]", offer: ServerInfo, *, keyed: bool
) -> "Application":
    from ray import serve

    from repsnet.serving.deployments import Ingress

    deployment = serve.deployment(
        name="ingress",
        num_replicas=offer.ingress_replicas,
        max_ongoing_requests=offer.queue + TEXT_QUEUE + UPLOADS + _BEYOND_THE_QUEUE,
        max_queued_requests=_BEYOND_THE_QUEUE,
        backpressure_config={"retry_after_s": RETRY_AFTER},
        ray_actor_options=_LIGHT | _RETURNS_MEMORY,
        **_EVERY_DEPLOYMENT,
    )(Ingress)
    return deployment.bind(model, offer, keyed)
