"""The Ray session: the cluster that the user names, or an embedded one kept on loopback."""

import json
import logging
import os
import secrets
import shutil
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from repsnet import ray_internals
from repsnet.errors import RepsNetError
from repsnet.orchestration import processes
from repsnet.progress import say
from repsnet.storage import retry
from repsnet.storage.files import absolute, cache_folder

_LONGEST_TEMPORARY_PATH = 18  # Ray's sockets lie below it, and their paths may have 107 bytes

_DEFAULTS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",  # a run's end waits for a check, and each costs CPU
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the working folder
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}
# Never credentials: a job's environment shows in Ray's dashboard and logs.
_PASSED_ON = (retry.WAIT, "REPSNET_BACKBONES")
_PATHS = ("AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "REPSNET_BACKBONES")
_STAY_ON_THIS_MACHINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this binds loopback on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def on_cluster(address: str | None = None) -> bool:
    """Whether the user has asked for Ray: by an address, as a Ray job, or by starting it."""
    return bool(address or os.environ.get("RAY_ADDRESS")) or _is_initialised()


def _is_initialised() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Use the Ray that is already initialised, or join `address`, or start an embedded one.

    Only an embedded Ray is ended afterwards, however the block is left.
    """
    address = address or os.environ.get("RAY_ADDRESS")
    defaults = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
    session: AbstractContextManager[None]
    if _is_initialised():
        session = nullcontext()
    elif address and address != "local":
        session = _joined(address, defaults)
    else:
        session = _embedded()
    with (
        processes.environment(defaults),
        processes.signals_restored(),
        session,
        processes.ended_by_signals(),
    ):
        yield


def _for_workers(defaults: Mapping[str, str]) -> dict[str, str]:
    """The workers' environment variables, less the job's own: Ray refuses a name in both."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    taken = job.get("runtime_env", {}).get("env_vars") or {}
    passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    passed |= {name: absolute(passed[name]) for name in _PATHS if passed.get(name)}
    wanted = {**defaults, **passed, **retry.for_workers()}
    return {name: value for name, value in wanted.items() if name not in taken}


@contextmanager
def _joined(address: str, settings: Mapping[str, str]) -> Iterator[None]:
    import ray

    try:
        if address != "auto":
            # Ray itself retries a dead address for many minutes.
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("expected HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
        ray.init(
            address,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": _for_workers(settings)},
        )
    except (OSError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise RepsNetError(
            f"cannot join the Ray cluster at {address}: {str(error).rstrip('.')}. Check the "
            "address, or give none (and unset RAY_ADDRESS) to run on this machine."
        ) from error
    ray_internals.show_notices(False)  # failures still raise
    try:
        yield
    finally:
        ray.shutdown()
        ray_internals.show_notices(True)


@contextmanager
def _embedded() -> Iterator[None]:
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_PATH
    scratch = Path(tempfile.mkdtemp(prefix="repsnet-", dir=None if short else "/tmp"))
    earlier = set(psutil.Process().children())
    started: set[psutil.Process] = set()
    keep_logs = False
    settings = _STAY_ON_THIS_MACHINE | {
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # Ray's C++ core prints harmless advice to the terminal at the level of errors.
        "RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal"),
    }
    with processes.environment(settings):
        import ray

        try:
            with (
                processes.environment(_private_home(scratch) | retry.for_workers()),
                processes.errors_to(scratch / "start.log"),
            ):
                try:
                    ray_internals.reset_driver(embedded=True)
                    # A card that this PyTorch can never use must not be assigned to anything.
                    gpus = 0 if version("torch").endswith("+cpu") else None
                    # Ray opens its folder to all, so it lies inside a private one.
                    ray_internals.init_local(str(scratch / "r"), logging.ERROR, gpus)
                finally:
                    started = set(psutil.Process().children()) - earlier
            yield
        except Exception as error:
            keep_logs = not isinstance(error, RepsNetError)
            raise
        finally:
            # A second Ctrl-C must not cut the clean-up short.
            processes.handle(processes.ENDING, signal.SIG_IGN)
            family = processes.with_descendants(started)
            try:
                ray.shutdown()
            finally:
                processes.kill(family | _started_late(scratch))
                ray_internals.reset_driver(embedded=False)
            if keep_logs:
                say(f"Ray's logs are kept in {scratch}")
            else:
                shutil.rmtree(scratch, ignore_errors=True)


def _private_home(scratch: Path) -> dict[str, str]:
    """The environment of Ray's processes: a home of their own, and the user's caches and keys."""
    home = scratch / "home"
    home.mkdir()
    # Without this file Ray asks three clouds' metadata services where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    for name in (".aws", ".cache", ".config", ".netrc"):
        if (Path.home() / name).exists():
            (home / name).symlink_to(Path.home() / name)
    settings = {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "REPSNET_CACHE": str(cache_folder()),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    for name, value in os.environ.items():
        if name.startswith(("HF_", "AWS_")) and value.startswith("~/"):
            settings[name] = str(Path(value).expanduser())
    # A worker runs in another folder.
    settings |= {name: absolute(os.environ[name]) for name in _PATHS if os.environ.get(name)}
    checkout = Path(__file__).parents[2]
    if checkout.name not in ("site-packages", "dist-packages"):
        paths = [str(checkout), os.environ.get("PYTHONPATH")]
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return settings


def _started_late(scratch: Path) -> set[psutil.Process]:
    """Workers born while Ray was shutting down. Their command line names this session's socket."""
    option = f"--raylet-name={scratch}/"
    return {
        process
        for process in psutil.process_iter(["cmdline"])
        if any(word.startswith(option) for word in process.info["cmdline"] or ())
    }
