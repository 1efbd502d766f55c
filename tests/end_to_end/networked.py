"""Run by test_networked.py in a namespace, where listening on every address reaches nobody."""

import io
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import yaml
from PIL import Image

import repsnet
from repsnet.orchestration.cluster import ray_session
from repsnet.serving.auth import is_loopback

KEY = "a-key-for-the-tests"
http = httpx.Client(base_url="http://127.0.0.1:8000", trust_env=False, timeout=300)
Image.effect_noise((64, 64), 50).save(png := io.BytesIO(), "PNG")


def ask(key=KEY):
    headers = {"Host": "model.invalid", "Authorization": f"Bearer {key}"}
    return http.post("/v1/answer", files={"image": png.getvalue()}, headers=headers)


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(1)


def on_every_address(model):
    with repsnet.serve(model, host="0.0.0.0", evidence=False):
        listening = [one.laddr for one in psutil.net_connections() if one.status == "LISTEN"]
        outward = {one for one in listening if not is_loopback(one.ip.removeprefix("::ffff:"))}
        assert outward == {("0.0.0.0", 8000)}, outward
        assert ask("another").status_code == 401
        assert not any(answer["evidence"] for answer in ask().json()["answers"])


def from_a_config(old, new):
    import ray
    from ray import serve

    def serve_run(model):
        scaling = {"max_replicas": 2, "target_ongoing_requests": 1, "upscale_delay_s": 1}
        settings = {"autoscaling_config": scaling, "ray_actor_options": {"num_cpus": 0.2}}
        application = {
            "name": "repsnet",
            "import_path": "repsnet.serving.application:build",
            "args": {"model": model},
            "deployments": [{"name": "model", **settings}],
        }
        Path("serve.yaml").write_text(yaml.safe_dump({"applications": [application]}))
        address = ray.get_runtime_context().gcs_address
        command = [Path(sys.executable).with_name("serve"), "run", "serve.yaml", "--non-blocking"]
        subprocess.run([*command, f"--address={address}"], check=True)

    def running():
        application = serve.status().applications["repsnet"]
        assert application.status != "DEPLOY_FAILED", application
        states = {name: one.replica_states for name, one in application.deployments.items()}
        settled = application.status == "RUNNING" and all(len(s) == 1 for s in states.values())
        return settled and {name: state["RUNNING"] for name, state in states.items()}

    def client():
        models = []
        while not stopped.wait(0.05):
            response = ask().raise_for_status()
            assert response.json()["model"] == response.headers["Repsnet-Model"]
            models.append(response.json()["model"])
        return models

    serve_run(old)
    wait_for(lambda: running() == {"ingress": 1, "model": 1, "shard-0": 1})
    assert ask("another").status_code == 401
    stopped, first = threading.Event(), ask().json()["model"]
    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client) for _ in range(4)]
        try:
            wait_for(lambda: running() == {"ingress": 1, "model": 2, "shard-0": 1})
            serve_run(new)
            wait_for(lambda: ask().json()["model"] != first and running())
        finally:
            stopped.set()
    assert all(len(set(client.result())) == 2 for client in clients)
    wait_for(lambda: not ask().json()["degraded"])
    serve.shutdown()


os.environ["REPSNET_API_KEY"] = KEY
with ray_session():
    {"host": on_every_address, "config": from_a_config}[sys.argv[1]](*sys.argv[2:])
