"""Installs this checkout into the Python that runs this script, at the tested versions.

`pip install .` alone would bring several gigabytes of CUDA to a Linux machine with no GPU, and
cannot put faiss-gpu in the place of faiss-cpu. Set GPU=0 or GPU=1 to overrule the detection.
With no package index, install from the folder that --download fills: see docs/install.md.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONSTRAINTS, PYPROJECT = ROOT / "constraints.txt", ROOT / "pyproject.toml"
PYTORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def pip(*arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", *arguments], check=False).returncode:
        sys.exit("error: pip failed, for the reason it gives above.")


def is_offered(requirement: str) -> bool:
    """Whether pip's configured sources have it. A version they lack downloads nothing."""
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-deps", requirement]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def has_gpu() -> bool:
    if choice := os.environ.get("GPU"):
        if choice not in ("0", "1"):
            sys.exit(f"error: GPU={choice} is neither 0 nor 1. Leave it out to detect a GPU.")
        return choice == "1"
    if not shutil.which("nvidia-smi"):
        return False
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False)
    return listed.returncode == 0 and b"GPU" in listed.stdout


def cpu_torch_version() -> str:
    pinned = next(line for line in CONSTRAINTS.read_text().split() if line.startswith("torch=="))
    return f"{pinned.removeprefix('torch==')}+cpu"


def cpu_torch_arguments() -> list[str]:
    build = f"torch=={cpu_torch_version()}"
    return [build] if is_offered(build) else [build, "--index-url", PYTORCH_CPU_INDEX]


def requirements(*, gpu: bool, dev: bool) -> list[str]:
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    listed = project["dependencies"] + (project["optional-dependencies"]["dev"] if dev else [])
    # pip would keep PyTorch's CPU build, or prefer it wherever one is on offer.
    for_gpu = {"faiss-cpu": "faiss-gpu", "torch": f"torch!={cpu_torch_version()}"} if gpu else {}
    return [for_gpu.get(name.partition(">=")[0], name) for name in listed]


def download(folder: str, *, gpu: bool, dev: bool) -> None:
    """As wheels, so that the other machine needs no compiler."""
    print(f"Downloading what repsnet needs for {'a GPU' if gpu else 'the CPU'}.", flush=True)
    wheel = ["wheel", "--quiet", "--wheel-dir", folder]
    if not gpu and sys.platform == "linux":
        pip(*wheel, "--no-deps", *cpu_torch_arguments())  # pip then prefers it to the CUDA build
    settings = tomllib.loads(PYPROJECT.read_text())
    wanted = requirements(gpu=gpu, dev=dev) + settings["build-system"]["requires"]
    wanted += settings["project"]["optional-dependencies"].get("postgres", [])
    pip(*wheel, "--find-links", folder, "--constraint", str(CONSTRAINTS), *wanted)


def compile_modules() -> None:
    """On every core, and without the libraries' tests. On one core, this is most of pip's time."""
    folders = [sysconfig.get_path("purelib"), str(ROOT / "repsnet")]
    command = [sys.executable, "-W", "ignore", "-m", "compileall", "-qq", "-j0", "-x", "/tests/"]
    # As with pip, a file that does not compile is no failure: some packages ship templates.
    subprocess.run([*command, *folders], check=False)


def install(*, gpu: bool, dev: bool, itself: bool) -> None:
    print(f"Installing repsnet for {'a GPU' if gpu else 'the CPU'}. This takes a few minutes.")
    sys.stdout.flush()
    add = ["install", "--quiet", "--no-compile"]
    if not gpu and sys.platform == "linux":
        pip(*add, "--no-deps", *cpu_torch_arguments())
    # Both distributions write the same `faiss` folder, so the other one has to go first.
    pip("uninstall", "--quiet", "--quiet", "--yes", "faiss-cpu" if gpu else "faiss-gpu")
    pip(*add, "--constraint", str(CONSTRAINTS), *requirements(gpu=gpu, dev=dev))
    if itself:
        pip(*add, "--no-deps", "--editable", str(ROOT))
    compile_modules()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dev", action="store_true", help="also install the test and lint tools")
    parser.add_argument("--download", metavar="FOLDER", help="only put the packages in a folder")
    parser.add_argument("--dependencies", action="store_true", help="leave out repsnet itself")
    arguments = parser.parse_args()
    if arguments.download:
        download(arguments.download, gpu=has_gpu(), dev=arguments.dev)
    else:
        install(gpu=has_gpu(), dev=arguments.dev, itself=not arguments.dependencies)


if __name__ == "__main__":
    main()
