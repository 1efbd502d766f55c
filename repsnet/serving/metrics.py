"""What one ingress replica has seen, for Prometheus."""

from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from repsnet.inference.replies import Reply, Similar
from repsnet.serving.info import ServerInfo
from repsnet.serving.jobs import JobResult


class Metrics:
    def __init__(self, server: ServerInfo) -> None:
        self._registry = registry = CollectorRegistry()
        Info("repsnet_model", "The model being served.", registry=registry).info(
            {"fingerprint": server.info.model}
        )
        Gauge("repsnet_queue_limit", "Any more get a 503.", registry=registry).set(server.queue)
        self.queue = Gauge("repsnet_queue", "Requests waiting or at work.", registry=registry)
        self.uploads = Gauge("repsnet_uploads", "Requests still arriving.", registry=registry)
        self._requests = Counter(
            "repsnet_requests", "Requests to /v1/.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "repsnet_request_seconds",
            "Time to the end of a successful reply, waiting included.",
            ["route"],
            buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
            registry=registry,
        )
        self._batches = Histogram(
            "repsnet_batch_size",
            "For each request, the size of the batch that it was in.",
            buckets=(1, 2, 4, 8),
            registry=registry,
        )
        self._answers = Counter(
            "repsnet_answers", "Answers given.", ["kind", "abstained"], registry=registry
        )
        self._degraded = Counter(
            "repsnet_degraded", "Replies made without a part of the index.", registry=registry
        )

    def register(self, collector: Collector) -> None:
        """Add metrics. They leave for Ray's port and Prometheus, so no label may name a person."""
        self._registry.register(collector)

    def collect(self) -> Iterable[Metric]:
        return self._registry.collect()

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:  # quick refusals would hide a slow model
            self._seconds.labels(route).observe(seconds)

    def count_outcome(self, outcome: JobResult) -> None:
        self._batches.observe(outcome.batch)
        if isinstance(outcome.result, Reply | Similar):
            self._degraded.inc(outcome.result.degraded)
        if isinstance(outcome.result, Reply):
            for answer in outcome.result.answers:
                for abstained in (False, True):  # both, so that a share of none is 0
                    counter = self._answers.labels(answer.kind, str(abstained).lower())
                    counter.inc(answer.abstained == abstained)

    def text(self, replicas: Mapping[str, int]) -> bytes:
        now = CollectorRegistry()
        now.register(self._registry)
        running = Gauge(
            "repsnet_replicas", "Replicas that are running.", ["deployment"], registry=now
        )
        for deployment, count in replicas.items():
            running.labels(deployment).set(count)
        return generate_latest(now)
