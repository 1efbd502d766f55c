"""One real cluster for this folder's tests, holding what the manifests in k8s/ refer to."""

import re
import subprocess

import pytest
import yaml

from .driving import BUCKET, CHECKOUT, Cluster, find_kubectl, local, require_programs

SETTINGS = b"""
base: debug
train: {workers: 2, epochs: 4, batch_size: 8, checkpoint_seconds: 0}
"""


@pytest.fixture(scope="package")
def manifests():
    """Each overlay's rendered objects, by kind and name."""
    kubectl = find_kubectl()

    def render(overlay):
        text = subprocess.check_output([kubectl, "kustomize", overlay], text=True)
        text = re.sub(r"\$BUCKET|\$\(BUCKET\)", BUCKET, text)  # as in a pod
        return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(text)}

    return {overlay.name: render(overlay) for overlay in (CHECKOUT / "k8s" / "overlays").iterdir()}


@pytest.fixture(scope="package")
def phantoms(tmp_path_factory):
    from repsnet.data.phantoms import write_phantoms

    folder = tmp_path_factory.mktemp("source")
    write_phantoms(folder, 42, size=64).rename(folder / "reports.csv")
    return folder


@pytest.fixture(scope="package")
def cluster(unshare, phantoms, tmp_path_factory):
    require_programs("minio", "ip", "nsenter")
    folder = tmp_path_factory.mktemp("cluster")
    try:
        started = local(folder, "up")
        assert started.returncode == 0, started.stderr
        cluster = Cluster(folder)
        cluster.do("put", phantoms, "s3://repsnet/sources/chest")
        cluster.write("settings/chest.yaml", SETTINGS)
        yield cluster
        everything = cluster.processes("head", "worker-1", "worker-2", "s3")
    finally:
        local(folder, "down", "--erase")
    assert everything and not any(process.is_running() for process in everything)


@pytest.fixture(scope="package")
def unbroken(cluster, manifests):
    """The log of the pipeline's RayJob. It leaves chest/dataset, chest/run and chest/evaluation."""
    return cluster.submit(manifests["cpu"]["RayJob", "pipeline"]["spec"]["entrypoint"]).succeeds()
