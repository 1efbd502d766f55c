import os
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# timm needs torchvision, whose published builds do not import beside torch's CPU build.
TORCH = ["torch==2.14.1", "torchvision==0.29.1"]


@pytest.mark.long
@pytest.mark.slow
def test_timm_and_open_clip_encoders_work_where_the_extra_is_installed(tmp_path):
    """The environment takes about 6 GB. It borrows every other package from this one."""
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*TORCH, *project["optional-dependencies"]["timm"]]
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *wanted], check=True)
    checks = [python, "-m", "pytest", "-q", Path(__file__).with_name("timm_checks.py")]
    subprocess.run(checks, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
