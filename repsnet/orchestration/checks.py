"""The checks of `doctor` on one node. Each returns what it found, or raises a RepsNetError."""

import os
import platform
import secrets
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module

from repsnet.devices import usable_gpu
from repsnet.errors import RepsNetError
from repsnet.models.encoders.snapshots import BackboneSource
from repsnet.storage import disk, files
from repsnet.storage.artefact import find_artefact

MARKER = "from-the-driver"

_PACKAGES = ("repsnet", "ray", "torch", "transformers", "faiss", "pyarrow", "numpy", "PIL")
_LEAST_FREE = 1e9


@dataclass(frozen=True)
class Card:
    name: str
    memory: int  # bytes


def installed() -> dict[str, str]:
    """The packages' versions, in a form in which a head without CUDA equals a worker with it.

    A build's suffix, such as +cpu, is left out. FAISS's two builds have releases of their own.
    """
    found = {"Python": ".".join(platform.python_version_tuple()[:2])}
    for name in _PACKAGES:
        try:
            module = import_module(name)
        except (ImportError, OSError) as error:
            raise RepsNetError(f"{name} does not import ({error}). Install it again.") from error
        if name == "faiss":
            name += "-gpu" if hasattr(module, "StandardGpuResources") else "-cpu"
        found[name] = str(module.__version__).partition("+")[0]
    return found


def versions(drivers: Mapping[str, str]) -> str:
    here = installed()
    if other := [name for name in drivers if here.get(name, drivers[name]) != drivers[name]]:
        listed = "; ".join(f"{name} {here[name]}, not {drivers[name]}" for name in other)
        raise RepsNetError(f"this node differs from the driver: {listed}. Install the same on all.")
    return ", ".join(f"{name} {version}" for name, version in here.items())


def cards(gpus: float) -> list[Card]:
    """The GPUs that Ray offers on this node, once PyTorch has computed on each."""
    import torch

    if 0 < (seen := torch.cuda.device_count()) < gpus:
        raise RepsNetError(
            f"Ray offers {gpus:g} GPUs, and PyTorch sees {seen}. Start Ray with "
            f"--num-gpus={seen}, or look for the others with nvidia-smi."
        )
    found = (torch.cuda.get_device_properties(usable_gpu(number)) for number in range(int(gpus)))
    return [Card(one.name, one.total_memory) for one in found]


def devices(cpus: float, usable: Sequence[Card]) -> str:
    names = ", ".join(f"{card.name} ({card.memory / 2**30:.1f} GiB)" for card in usable)
    return f"{cpus:g} CPU{'s' * (cpus != 1)}, {names or 'no GPU'}"


def compiler() -> str:
    """Some of PyTorch's GPU operations are Triton's, which compiles a Python module for them."""
    remedy = "Install gcc and Python's headers (on Debian, gcc libc6-dev python3-dev), or set CC"
    found = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not found or not shutil.which(found):
        raise RepsNetError(f"Triton needs a C compiler, and {found or 'gcc'} is missing. {remedy}.")
    command = [found, "-fsyntax-only", f"-I{sysconfig.get_path('include')}", "-xc", "-"]
    source = "#include <Python.h>\n"
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode:
        errors = (line.partition("error: ")[2] for line in done.stderr.splitlines())
        cause = next(filter(None, errors), f"status {done.returncode}")
        raise RepsNetError(
            f"{found} cannot compile a Python module for Triton ({cause}). {remedy}."
        )
    return f"{found} compiles Python modules, as Triton needs"


def scratch() -> str:
    found = []
    for what, folder in (
        ("REPSNET_CACHE", files.cache_folder()),
        ("TMPDIR", tempfile.gettempdir()),
    ):
        probe = files.join(folder, f".doctor-{secrets.token_hex(6)}")
        files.write_bytes(probe, b"probe")
        files.remove(probe)
        with disk.translate_errors(folder):
            free = shutil.disk_usage(folder).free
        found.append(f"{free / 1e9:,.1f} GB free in {folder} ({what})")
        if free < _LEAST_FREE:
            raise RepsNetError(f"only {found[-1]}. Free some, or name another folder there.")
    return ", ".join(found)


def readable(uri: str, kind: str) -> str:
    artefact = find_artefact(uri, kind)
    kinds = ("model", "run") if kind == "model" else (kind,)
    if artefact.kind not in kinds:
        raise RepsNetError(f"{uri} is of kind '{artefact.kind}', not '{kind}'. Check the path.")
    artefact.read(min(artefact.names(), key=lambda name: artefact.entry(name).size))
    return f"reads the {kind} {uri}"


def writable(uri: str, probe: str) -> str:
    """Check writes, conditional writes, listing and deletion in `probe`, a folder under `uri`."""
    if not files.exists(files.join(probe, MARKER)):
        raise RepsNetError(
            f"{uri} is not the folder that the driver sees. Use an s3:// URI with the same "
            "AWS_ENDPOINT_URL on every node, or a disk that they all mount at the same path."
        )
    name = secrets.token_hex(6)
    file = files.join(probe, name)
    files.write_if(file, b"first", None)
    first = files.read_tagged(file)
    outcomes = first and (
        files.write_if(file, b"second", None),
        files.write_if(file, b"third", first[1]),
        files.write_if(file, b"fourth", first[1]),
    )
    if outcomes != (False, True, False):
        raise RepsNetError(
            f"{uri}: this store ignores conditional writes, so two jobs could corrupt one output. "
            "Use a version that honours If-Match and If-None-Match."
        )
    if name not in files.list_files(probe):
        raise RepsNetError(f"{uri}: a new file is missing from the listing. Use another store.")
    files.remove(file)
    return f"writes, lists and deletes in {uri}"


def backbone(source: BackboneSource, mirror: str | None) -> str:
    if (count := source.count_weights(mirror)) is None:
        return f"{source.name}: its configuration loads, and no weights are needed"
    return f"{source.name}: {count:,} weights load"
