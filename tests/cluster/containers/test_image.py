"""cluster/Dockerfile, built from a Debian base that is made on the spot."""

import json
import shutil

import pytest

from .podman import IMAGE

pytestmark = [pytest.mark.slow, pytest.mark.long]

IMPORT_ALL = """
python -c '
import importlib, pkgutil, psycopg, repsnet
for module in pkgutil.walk_packages(repsnet.__path__, "repsnet."):
    if not module.name.endswith(".migrations.env"):  # a script that only Alembic can run
        importlib.import_module(module.name)
'
"""
COMPILE = """
cd /tmp; echo '#include <Python.h>' >launcher.c
gcc -shared -fPIC $(python3-config --includes) launcher.c -o launcher.so
python -c '
import faiss, torch, triton
print("cuda", torch.version.cuda, hasattr(faiss, "StandardGpuResources"))'
"""


def layers(podman, image):
    return json.loads(podman("inspect", "--format", "{{json .RootFS.Layers}}", image))


def test_it_runs_as_its_user_with_all_of_repsnet_also_in_a_login_shell(podman):
    assert podman.shell("id -u; echo $HOME").split() == ["1000", "/home/repsnet"]
    assert "pipeline" in podman.shell("bash --login -c 'repsnet --help'")
    podman.shell(IMPORT_ALL)


def test_a_change_of_code_keeps_the_dependencies_layer_and_no_data_gets_in(
    podman, context, tmp_path
):
    changed = shutil.copytree(context, tmp_path / "changed")
    (changed / "repsnet" / "added.py").write_text("NAME = 'added'\n")
    (changed / "reports.csv").write_text("id,report\n")
    podman.build(changed, "localhost/changed")
    try:
        first, second = layers(podman, IMAGE), layers(podman, "localhost/changed")
        assert first[:-2] == second[:-2] and first[-2] != second[-2]
        listed = podman.shell("ls . repsnet", "localhost/changed").split()
        assert "added.py" in listed and "reports.csv" not in listed
    finally:
        podman("rmi", "localhost/changed")


def test_the_gpu_image_has_cuda_and_the_compiler_that_triton_needs(podman, context):
    podman.build(context, "localhost/repsnet:gpu", "--build-arg=GPU=1")
    assert podman.shell(COMPILE, "localhost/repsnet:gpu").endswith("cuda 13.0 True")
