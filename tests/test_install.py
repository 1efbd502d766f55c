import os
import runpy
import shutil
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import repsnet

ROOT = Path(__file__).parents[1]
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "install.py"))


def pinned():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    return {canonicalize_name(name): version for name, version in pairs}


@pytest.mark.parametrize(("gpu", "wanted"), [(False, "faiss-cpu"), (True, "faiss-gpu")])
def test_exactly_one_faiss_is_installed(gpu, wanted):
    names = [Requirement(line).name for line in SCRIPT["requirements"](gpu=gpu, dev=True)]
    assert [name for name in names if name.startswith("faiss")] == [wanted]


def test_a_gpu_install_takes_any_build_of_pytorch_but_the_cpus():
    wanted = map(Requirement, SCRIPT["requirements"](gpu=True, dev=False))
    (torch,) = (one.specifier for one in wanted if one.name == "torch")
    builds = [pinned()["torch"] + build for build in ("", "+cu126", "+cpu")]
    assert [build in torch for build in builds] == [True, True, False]


def test_every_dependency_has_a_tested_version_that_it_admits():
    for line in SCRIPT["requirements"](gpu=False, dev=True):
        requirement = Requirement(line)
        assert pinned()[canonicalize_name(requirement.name)] in requirement.specifier


@pytest.mark.parametrize("offered", [True, False])
def test_pytorchs_index_is_used_only_if_pips_own_sources_lack_a_cpu_build(
    offered, tmp_path, monkeypatch
):
    python = tmp_path / "python"  # stands in for `python -m pip install --dry-run`
    python.write_text(f"#!/bin/sh\nexit {0 if offered else 1}\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    build, *source = SCRIPT["cpu_torch_arguments"]()
    assert build == f"torch=={pinned()['torch']}+cpu"
    assert source == ([] if offered else ["--index-url", SCRIPT["PYTORCH_CPU_INDEX"]])


@pytest.mark.long
@pytest.mark.slow
def test_a_download_installs_with_no_index_and_no_network(unshare, tmp_path):
    """The real installer, on a project with one small dependency."""
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/install.py", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "small.py").write_text("import jinja2\n")
    (tmp_path / "pyproject.toml").write_text(
        'build-system = {requires = ["setuptools>=77"], build-backend = "setuptools.build_meta"}\n'
        'tool.setuptools.py-modules = ["small"]\n'
        '[project]\nname = "small"\nversion = "1"\ndependencies = ["jinja2"]\n'
        "optional-dependencies = {}\n"
    )
    script, wheels = tmp_path / "scripts" / "install.py", tmp_path / "wheels"
    settings = os.environ | {"GPU": "1"}  # for the CPU, PyTorch would come too
    subprocess.run([sys.executable, script, "--download", wheels], env=settings, check=True)
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env" / "bin" / "python"
    settings |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_NO_CACHE_DIR": "1"}
    subprocess.run([*unshare, "--net", python, script], env=settings, check=True)
    assert list((tmp_path / "env").glob("lib/*/site-packages/jinja2/__pycache__/*.pyc"))
    subprocess.run([python, "-I", "-c", "import small"], check=True)


def test_the_package_and_its_metadata_state_one_version():
    assert repsnet.__version__ == metadata.version("repsnet")
