"""podman with a store of its own, and the image that it builds from this checkout."""

import os
import shutil
import subprocess
from pathlib import Path

from ..driving import CHECKOUT

BASE, IMAGE = "localhost/debian:bookworm", "localhost/repsnet:cpu"
AUTHORITIES = Path("/usr/local/share/ca-certificates")
PATIENCE = 3600  # seconds

# crun refuses hybrid cgroups, and podman's own limits can be above those of a container it is in.
SETTINGS = """
[containers]
default_ulimits = ["nofile=16384:16384", "nproc=16384:16384"]
log_driver = "k8s-file"
pids_limit = 0
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{folder}/state"
[network]
network_config_dir = "{folder}/networks"
"""
STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/store"
runroot = "{folder}/run"
[storage.options]
additionalimagestores = [{others}]
"""


class Podman:
    """Sees none of the machine's images, containers or networks, and `images_of`'s read-only."""

    def __init__(self, folder, images_of=None):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        others = f'"{images_of.folder}/store"' if images_of else ""
        (folder / "containers.conf").write_text(SETTINGS.format(folder=folder))
        (folder / "storage.conf").write_text(STORAGE.format(folder=folder, others=others))
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        }

    def attempt(self, *words, text=None, network=None):
        """`network` is the namespace that podman takes for the machine's own."""
        enter = ["nsenter", f"--net={network}"] if network else []
        return subprocess.run(
            [*enter, "podman", *map(str, words)],
            input=text or "",
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )

    def __call__(self, *words, **options):
        done = self.attempt(*words, **options)
        assert done.returncode == 0, done.stdout[-5000:]
        return done.stdout.strip()

    def shell(self, script, image=IMAGE):
        return self("run", "--rm", "--network=none", image, "bash", "-ec", script)

    def import_debian(self):
        """The least that Debian installs, as in its own slim image."""
        if self.attempt("image", "exists", BASE).returncode == 0:
            return
        tar = self.folder / "debian.tar"
        slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")]
        subprocess.run(["mmdebstrap", "--variant=minbase", *slim, "bookworm", tar], check=True)
        path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self("import", "--change", path, tar, BASE)
        tar.unlink()

    def build(self, context, name, *options):
        if wheels := os.environ.get("PIP_FIND_LINKS"):
            options += (f"--build-context=wheels={wheels}",)
        if index := os.environ.get("PIP_INDEX_URL"):
            options += (f"--build-arg=PIP_INDEX_URL={index}",)
        common = ["--network=host", "--pull-never", f"--build-arg=BASE_IMAGE={BASE}"]
        self("build", *common, *options, "-f", context / "cluster/Dockerfile", "-t", name, context)


def write_context(folder):
    """The checkout's files, and this machine's private authorities where the docs put them."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=CHECKOUT, text=True).split("\0")[:-1]:
        if (CHECKOUT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    for authority in AUTHORITIES.glob("*.crt"):
        shutil.copy(authority, folder / "cluster" / "certificates")
    return folder
