"""An ingress replica's metrics on its node's metrics port, where Ray prefixes them with `ray_`.

Serve's port leads to any one replica, so counters scraped there would jump between replicas.
Ray's port is a node's own, and shows all of its replicas apart.
"""

import threading
import time

from ray import serve
from ray.util.metrics import Gauge

from repsnet.progress import warn
from repsnet.serving.metrics import Metrics

_PERIOD_S = 4.0  # Ray reports every 10 s, and forgets a gauge that was not set in between


def export_through_ray(metrics: Metrics) -> None:
    """For the life of this replica. Call it inside one."""
    replica = serve.get_replica_context().replica_id.unique_id
    threading.Thread(target=_export, args=(metrics, replica), daemon=True).start()


def _export(metrics: Metrics, replica: str) -> None:
    """Every sample is a gauge: Ray's counters cannot show zero, and outlive their replica."""
    gauges: dict[str, Gauge] = {}
    complaint = ""
    while True:
        try:
            for family in metrics.collect():
                for name, labels, value, *_ in family.samples:
                    if name.endswith("_created"):
                        continue
                    tags = labels | {"replica": replica}
                    if name not in gauges:
                        gauges[name] = Gauge(name, family.documentation, tuple(tags))
                    gauges[name].set(value, tags)
        except Exception as error:  # noqa: BLE001  # a collector may work again next time
            if complaint != (complaint := type(error).__name__):
                warn(f"some metrics could not be collected ({complaint}).")
        time.sleep(_PERIOD_S)
