"""What KubeRay 1.7's operator makes of a pod template, less the autoscaler's container."""

import copy

HEAD = "repsnet-head-svc"
SHELL = ["/bin/bash", "-c", "--"]


def bytes_of(quantity):
    return int(quantity[:-2]) * {"Mi": 2**20, "Gi": 2**30}[quantity[-2:]]


def head_pod(cluster, *, serving=False):
    flags = {"head": True, "dashboard-host": "0.0.0.0", "no-monitor": True}
    pod = _ray_pod(cluster, cluster["headGroupSpec"], flags, "127.0.0.1", serving)
    (ray,) = pod["containers"]
    ray["env"] += _variables(RAY_ENABLE_AUTOSCALER_V2="true")
    ray["volumeMounts"].append({"name": "ray-logs", "mountPath": "/tmp/ray"})
    pod["volumes"].append({"name": "ray-logs", "emptyDir": {}})
    return pod


def worker_pod(cluster, *, serving=False):
    (group,) = cluster["workerGroupSpecs"]
    pod = _ray_pod(cluster, group, {"address": f"{HEAD}:6379"}, HEAD, serving)
    (ray,) = pod["containers"]
    small = {"cpu": "200m", "memory": "256Mi"}
    waiting = {
        "name": "wait-gcs-ready",
        "command": SHELL,
        "args": [f"until ray health-check --address {HEAD}:6379; do sleep 5; done"],
        "resources": {"requests": small, "limits": small},
    }
    inherited = {key: ray[key] for key in ("image", "securityContext", "env", "volumeMounts")}
    return pod | {"initContainers": [waiting | copy.deepcopy(inherited)]}


def submitter_pod(job, name):
    pod = copy.deepcopy(job["submitterPodTemplate"]["spec"])
    (container,) = pod["containers"]
    where = f"--address http://{HEAD}:8265"
    submit = f"ray job submit {where} --no-wait --submission-id {name} -- {job['entrypoint']}"
    container["command"] = ["/bin/bash", "-ce", "--"]
    container["args"] = [f"{submit}; ray job logs {where} --follow {name}"]
    container["env"] = container.get("env", []) + _token(job["rayClusterSpec"])
    return pod


def _ray_pod(cluster, group, flags, head, serving):
    pod = copy.deepcopy(group["template"]["spec"])
    (ray,) = pod["containers"]
    limits = ray["resources"]["limits"]
    flags |= {
        "num-cpus": limits["cpu"],
        "memory": bytes_of(limits["memory"]),
        "metrics-export-port": 8080,
        "dashboard-agent-listen-port": 52365,
        "block": True,
    } | group["rayStartParams"]
    words = [f"--{name}" if value is True else f"--{name}={value}" for name, value in flags.items()]
    ray["command"], ray["args"] = SHELL, [f"ulimit -n 65536; ray start {' '.join(words)}"]
    ray["env"] = [*ray.get("env", []), *_token(cluster), *_variables(RAY_ADDRESS=f"{head}:6379")]
    if serving:
        ray["env"] += _variables(
            RAY_timeout_ms_task_wait_for_death_info="0",
            RAY_gcs_server_request_timeout_seconds="5",
            RAY_SERVE_KV_TIMEOUT_S="5",
        )
    return pod


def _token(cluster):
    secret = {"name": cluster["authOptions"]["secretName"], "key": "auth_token"}
    token = {"name": "RAY_AUTH_TOKEN", "valueFrom": {"secretKeyRef": secret}}
    return [*_variables(RAY_AUTH_MODE=cluster["authOptions"]["mode"]), token]


def _variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]
