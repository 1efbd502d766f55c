"""The image, built once. REPSNET_TEST_IMAGES names a folder that keeps its layers for next time."""

import os
from pathlib import Path

import pytest

from ..driving import require, require_programs
from .network import Network
from .podman import IMAGE, Podman, write_context


@pytest.fixture(scope="package")
def context(tmp_path_factory):
    return write_context(tmp_path_factory.mktemp("context"))


@pytest.fixture(scope="package")
def podman(context, tmp_path_factory):
    require_programs("podman", "runc", "catatonit", "mmdebstrap")
    require(os.geteuid() == 0, "root, for the containers' users and limits")
    kept = os.environ.get("REPSNET_TEST_IMAGES")
    podman = Podman(Path(kept) if kept else tmp_path_factory.mktemp("podman"))
    try:
        podman.import_debian()
        podman.build(context, IMAGE)
        yield podman
    finally:
        podman.attempt("pod", "rm", "--all", "--force", "--time=0")
        podman.attempt("rm", "--all", "--force", "--volumes", "--time=0")
        podman.attempt("image", "prune", "--force", *([] if kept else ["--all"]))


@pytest.fixture(scope="module")
def network(unshare, tmp_path_factory):
    require_programs("minio", "ip", "nsenter")
    with Network(tmp_path_factory.mktemp("network")) as network:
        yield network
