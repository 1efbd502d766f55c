"""k8s/monitoring, with the real promtool, and the real Prometheus on a server with a worklist."""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml
from PIL import Image

import repsnet
from repsnet.clinical.tables import chores
from repsnet.clinical.worklist import Worklist

from .desk import arrive, sign

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "k8s" / "monitoring"
RULES = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["spec"]
ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"]}
PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
TARGET = {"job": "repsnet", "namespace": "lab", "pod": "one", "ray_io_cluster": "model"}

MODEL = 'serve_deployment_replica_healthy{deployment="model"}'
ERRORS = 'repsnet_requests_total{status="503",replica="b"}'
WITHIN_30_S = 'repsnet_request_seconds_bucket{route="/v1/report",le="30.0"}'
UNFAMILIAR = 'repsnet_worklist_unfamiliar_ratio{model="m",weeks_ago="0"}'
DRAFTED = 'repsnet_worklist_drafted{model="m",weeks_ago="0"}'
# A sample a minute. Each is close to its alert's threshold.
HEALTHY = {
    "serve_application_status{}": "6x70",
    MODEL: "1x60 0 0 1x8",
    'repsnet_requests_total{status="200",replica="a"}': "0+100x60 0+100x9",  # it restarts
    'repsnet_requests_total{status="422",replica="a"}': "0+20x70",
    ERRORS: "0+5x70",
    WITHIN_30_S: "0+96x70",
    WITHIN_30_S.replace("30.0", "60.0"): "0+100x70",
    WITHIN_30_S.replace("30.0", "+Inf"): "0+100x70",
    "repsnet_degraded_total{}": "0x65 3x4",
    "repsnet_worklist_database_up{}": "1x69 0",
    "repsnet_worklist_oldest_unsent_seconds{}": "890x70",
    "repsnet_worklist_pacs_silent_seconds{}": "590x70",
    UNFAMILIAR: "0.24x70",
    DRAFTED: "20x70",
    "node_mem_used{}": "89x70",
    "node_mem_total{}": "100x70",
}
# What changes, the alert that must then fire alone, and its labels.
TROUBLES = [
    ({}, None, {}),
    ({UNFAMILIAR: "1x70", DRAFTED: "19x70"}, None, {}),
    ({MODEL: "1x50 0x19"}, "RepsnetNoModel", {}),
    ({MODEL: "1x50", "serve_application_status{}": "6x50"}, "RepsnetNoModel", {}),
    ({ERRORS: "0+8x70"}, "RepsnetRequestsFail", {}),
    ({WITHIN_30_S: "0+94x70"}, "RepsnetSlow", {"route": "/v1/report"}),
    ({"repsnet_degraded_total{}": "0+1x70"}, "RepsnetIndexDegraded", {}),
    ({"repsnet_worklist_database_up{}": "1x65 0x4"}, "RepsnetDatabaseDown", {}),
    ({"repsnet_worklist_oldest_unsent_seconds{}": "910x70"}, "RepsnetReportsUnsent", {}),
    ({"repsnet_worklist_pacs_silent_seconds{}": "610x70"}, "RepsnetPacsSilent", {}),
    ({UNFAMILIAR: "0.26x70"}, "RepsnetUnfamiliarImages", {"model": "m"}),
    ({"node_mem_used{}": "91x70"}, "RepsnetNodeMemory", {"pod": "one"}),
]


def program(name):
    if not shutil.which(name):
        lacking = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        lacking(f"this test needs `{name}` on PATH (Debian's prometheus; .ci/run installs it)")
    return name


def test_every_alert_has_a_trouble_here_and_a_remedy_in_the_docs():
    documented = re.findall(r"^\| `(Repsnet\w+)`", (ROOT / "docs/operations.md").read_text(), re.M)
    assert set(ALERTS) == set(documented) == {alert for _, alert, _ in TROUBLES if alert}


def test_each_trouble_fires_its_alert_and_no_other(tmp_path):
    target = "{" + "".join(f'{name}="{value}",' for name, value in TARGET.items())

    def scenario(changes, firing, labels):
        def expected(name):
            rule = ALERTS[name]
            every = rule["labels"] | labels | {"namespace": "lab"}
            return [{"exp_labels": every, "exp_annotations": rule["annotations"]}] * (
                name == firing
            )

        return {
            "interval": "1m",
            "input_series": [
                {"series": "ray_" + series.replace("{", target), "values": values}
                for series, values in (HEALTHY | changes).items()
            ],
            "alert_rule_test": [
                {"eval_time": "70m", "alertname": name, "exp_alerts": expected(name)}
                for name in ALERTS
            ],
        }

    tests = {"rule_files": ["rules.json"], "tests": [scenario(*one) for one in TROUBLES]}
    (tmp_path / "rules.json").write_text(json.dumps(RULES))
    (tmp_path / "tests.json").write_text(json.dumps(tests))
    command = [program("promtool"), "test", "rules", "tests.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(scraped_port, folder):
    """Gives a function from an expression to its values. Its target has the PodMonitor's labels."""
    targets = [{"targets": [f"127.0.0.1:{scraped_port}"], "labels": TARGET}]
    job = {"job_name": "pods", "scrape_interval": "3s", "static_configs": targets}
    job["authorization"] = {"credentials": os.environ["RAY_AUTH_TOKEN"]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def query(expression):
        expression = expression.replace("$namespace", "lab").replace("$__rate_interval", "1m")
        with suppress(httpx.TransportError):
            url = f"http://{address}/api/v1/query"
            reply = httpx.get(url, params={"query": expression}, trust_env=False)
            if reply.status_code != 503:  # it is starting
                assert reply.is_success, reply.text
                return [float(one["value"][1]) for one in reply.json()["data"]["result"]]
        return []

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
    command = [program("prometheus"), *options, f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.usefixtures("ray_cluster")
def test_two_ingress_replicas_add_up_and_export_all_that_is_named(debug_run, tmp_path):
    import ray

    database = str(tmp_path / "worklist.db")
    with closing(Worklist(database, ["ris"])) as worklist:
        sign(worklist, arrive(worklist))
        with worklist.database.writing() as connection:
            connection.execute(chores.update().values(succeeded=worklist.database.now()))
    Image.effect_noise((64, 64), 40).save(picture := io.BytesIO(), "PNG")
    counted = 'ray_repsnet_requests_total{route="/v1/answer",status="200"}'
    panels = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
    named = set(re.findall(r"\bray_(?!io_)\w+", str([panels, RULES])))
    with (
        repsnet.serve(debug_run, 0, replicas=1, ingress_replicas=2, worklist=database) as server,
        prometheus(ray.nodes()[0]["MetricsExportPort"], tmp_path) as query,
    ):
        for _ in range(24):
            files = {"image": ("scan.png", picture.getvalue())}
            reply = httpx.post(f"{server.url}/v1/answer", files=files, trust_env=False, timeout=120)
            assert reply.status_code == 200
        wanted = [*named, *panels, f"sum({counted}) == 24", f"count({counted}) == 2"]
        deadline = time.monotonic() + 120
        while (empty := [one for one in wanted if not query(one)]) and time.monotonic() < deadline:
            time.sleep(1)
        assert not empty
        time.sleep(35)  # Ray forgets a gauge that is not reported for 20 s
        assert query(f"min_over_time(sum({counted})[30s:1s])") == [24]
