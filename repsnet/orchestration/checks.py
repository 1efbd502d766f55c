"""The checks of `doctor` on one node. Each returns what it found, or raises a RepsNetError."""

import platform
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from importlib import import_module

from repsnet.errors import RepsNetError
from repsnet.models.encoders.snapshots import BackboneSource
from repsnet.storage import disk, files
from repsnet.storage.artefact import find_artefact

MARKER = "from-the-driver"

_PACKAGES = ("repsnet", "ray", "torch", "transformers", "faiss", "pyarrow", "numpy", "PIL")
_LEAST_FREE = 1e9


def installed() -> dict[str, str]:
    """The packages' versions, without a build's suffix such as +cpu: a head needs no CUDA."""
    found = {"Python": ".".join(platform.python_version_tuple()[:2])}
    for name in _PACKAGES:
        try:
            found[name] = str(import_module(name).__version__).partition("+")[0]
        except (ImportError, OSError) as error:
            raise RepsNetError(f"{name} does not import ({error}). Install it again.") from error
    return found


def versions(drivers: Mapping[str, str]) -> str:
    here = installed()
    if other := [name for name in drivers if here.get(name) != drivers[name]]:
        listed = "; ".join(f"{name} {here.get(name)}, not {drivers[name]}" for name in other)
        raise RepsNetError(f"this node differs from the driver: {listed}. Install the same on all.")
    return ", ".join(f"{name} {version}" for name, version in here.items())


def devices(cpus: float, gpus: float) -> str:
    """Check that PyTorch can compute on each of the GPUs that Ray offers on this node."""
    import torch

    seen = torch.cuda.device_count()
    if seen < gpus:
        raise RepsNetError(
            f"Ray offers {gpus:g} GPU{'s' * (gpus != 1)}, and PyTorch {torch.__version__} can use "
            f"{seen}. Check NVIDIA's driver, and install with GPU=1."
        )
    names = []
    for number in range(int(gpus)):
        try:
            ones = torch.ones(8, 8, device=f"cuda:{number}")
            (ones @ ones).cpu()
        except RuntimeError as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise RepsNetError(f"GPU {number} cannot compute ({cause}).") from error
        card = torch.cuda.get_device_properties(number)
        names.append(f"{card.name} ({card.total_memory / 1e9:.0f} GB)")
    return f"{cpus:g} CPU{'s' * (cpus != 1)}, {', '.join(names) or 'no GPU'}"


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
