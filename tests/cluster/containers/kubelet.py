"""A pod under `podman kube play`, and what a kubelet does that podman 4.3 does not."""

import base64
import copy
import json
import re
import shutil
import subprocess
import threading
from pathlib import Path

import httpx
import yaml

from .kuberay import HEAD, bytes_of
from .network import ADDRESSES

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def create_secret(podman, name, values):
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    podman("secret", "create", name, "-", text=json.dumps(data))


class Pod:
    """`ready` follows its probes, and `failed_probe` names one that would have had it killed."""

    def __init__(self, podman, network, host, name, spec, config):
        self._podman, self._network, self.host, self.name = podman, network, host, name
        self._spec, self._config = copy.deepcopy(spec), config
        (self._container,) = self._spec["containers"]
        self._probes = {
            kind: self._container.pop(kind) for kind in PROBES if kind in self._container
        }
        self.id = f"{name}-{self._container['name']}"
        self.ready, self.terminating, self.failed_probe = False, False, None
        self._namespace, self._folder = network.namespace(host), network.folder / f"pod-{name}"
        self._removed = threading.Event()

    def start(self):
        spec, values = self._spec, self._config["data"]
        for key in {"command", "args"} & set(self._container):
            words = self._container[key]
            self._container[key] = [
                re.sub(r"\$\((\w+)\)", lambda m: values[m[1]], w) for w in words
            ]
        self._container.pop("ports", None)  # they only name what listens; podman would publish them
        self._folder.mkdir()
        for volume in spec["volumes"]:
            self._make_empty_dir(volume)
        self._write_network_files()
        # podman 4.3 puts a pod in a given network namespace only as its host's.
        spec |= {"hostname": self.name, "restartPolicy": "Never", "hostNetwork": True}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.name}, "spec": spec}
        objects = yaml.safe_dump_all([self._config, pod])
        self._podman("kube", "play", "-", text=objects, network=self._namespace)
        if self._probes:
            threading.Thread(target=self._probe, daemon=True).start()
        return self

    def stop(self):
        """SIGTERM, and SIGKILL when the termination period is over. Gives the exit status."""
        self.terminating = True
        self._podman("stop", "--time", self._spec.get("terminationGracePeriodSeconds", 30), self.id)
        return int(self.inspect(".State.ExitCode"))

    def remove(self):
        self.terminating = True
        self._removed.set()
        self._podman("pod", "rm", "--ignore", "--force", "--time=0", self.name)
        for mounted in filter(Path.is_mount, self._folder.glob("*")):
            subprocess.run(["umount", mounted], check=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def inspect(self, field):
        return self._podman("inspect", "--format", "{{" + field + "}}", self.id)

    def shell(self, script):
        return self._execute("bash", "-c", script)

    def is_ready(self):
        assert self.inspect(".State.Running") == "true", self.log
        assert not self.failed_probe, self.log
        return self.ready

    @property
    def log(self):
        return self._podman("logs", self.id)

    def _execute(self, *words):
        return self._podman.attempt("exec", self.id, *words, network=self._namespace)

    def _make_empty_dir(self, volume):
        asked, folder = volume.pop("emptyDir"), self._folder / volume["name"]
        folder.mkdir()
        if asked.get("medium") == "Memory":
            size = f"size={bytes_of(asked['sizeLimit'])}"
            subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", folder], check=True)
        folder.chmod(0o777)
        volume["hostPath"] = {"path": str(folder)}

    def _write_network_files(self):
        names = {"localhost": "127.0.0.1", HEAD: ADDRESSES["head"], self.name: ADDRESSES[self.host]}
        hosts = "".join(f"{address} {name}\n" for name, address in names.items())
        for name, text in {"hosts": hosts, "resolv.conf": "nameserver 127.0.0.1\n"}.items():
            (self._folder / name).write_text(text)
            self._spec["volumes"].append(
                {"name": name, "hostPath": {"path": f"{self._folder}/{name}"}}
            )
            for container in (self._container, *self._spec.get("initContainers", ())):
                mount = {"name": name, "mountPath": f"/etc/{name}", "readOnly": True}
                container["volumeMounts"].append(mount)

    def _probe(self):
        if "startupProbe" in self._probes:
            for passing in self._watch("startupProbe"):
                if passing:
                    break
        threading.Thread(target=lambda: list(self._watch("livenessProbe")), daemon=True).start()
        for passing in self._watch("readinessProbe"):
            self.ready = passing

    def _watch(self, kind):
        """Yields True after a success, and False after as many failures as the probe allows."""
        probe, failures = self._probes[kind], 0
        while not self._removed.wait(probe.get("periodSeconds", 10)):
            failures = 0 if self._passes(probe) else failures + 1
            if failures >= probe.get("failureThreshold", 3):
                if kind != "readinessProbe" and not self.terminating:
                    self.failed_probe = kind
                yield False
            elif not failures:
                yield True

    def _passes(self, probe):
        if "exec" in probe:
            limit = ["timeout", probe["timeoutSeconds"]]
            return self._execute(*limit, *probe["exec"]["command"]).returncode == 0
        url = self._network.url(self.host, probe["httpGet"]["port"]) + probe["httpGet"]["path"]
        try:
            return httpx.get(url, timeout=probe["timeoutSeconds"], trust_env=False).is_success
        except httpx.TransportError:
            return False
