"""The local cluster's network and S3 server, with containers where it would start Ray."""

import importlib
import sys

import boto3

from ..driving import CHECKOUT

sys.path.insert(0, str(CHECKOUT / "cluster"))  # its modules are scripts, and import each other so
hosts, services = map(importlib.import_module, ("hosts", "services"))
sys.path.pop(0)

ADDRESSES = hosts.ADDRESSES
NODES = ("head", "worker-1", "worker-2")
PORTS = (8000, 8080, 8265, 52365)  # Serve, metrics, jobs, the node's health


class Network:
    """It has no route outside. `url` leads in from this machine's loopback."""

    def __init__(self, folder):
        self.folder, self.state = folder, services.State(cpus=1)

    def __enter__(self):
        try:
            self._host(hosts.SWITCH).boot()
            doors = {f"{node}:{port}": (node, port) for node in NODES for port in PORTS}
            self.state.ports = services.start_relay(self.folder, services.DOORS | doors)
            services.start([self._host("s3")], self.state)
            for node in NODES:
                self._host(node).boot()
                # As a pod has, and Ray finds its own address by it. The switch forwards nothing.
                self._host(node).ip(f"route add default via {hosts.SWITCH_ADDRESS}")
        except BaseException:
            self.__exit__()
            raise
        self.s3 = boto3.client(
            "s3",
            endpoint_url=self.state.url("s3"),
            region_name="us-east-1",
            aws_access_key_id=self.store_settings()["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.state.s3_secret,
        )
        return self

    def __exit__(self, *_):
        for name in (*ADDRESSES, hosts.SWITCH):
            self._host(name).halt()

    def store_settings(self):
        everything = self.state.host_environment()
        return {name: value for name, value in everything.items() if name.startswith("AWS_")}

    def namespace(self, host):
        return f"/proc/{self._host(host).init().pid}/ns/net"

    def url(self, node, port):
        return self.state.url(f"{node}:{port}")

    def _host(self, name):
        return hosts.Host(self.folder, name)
