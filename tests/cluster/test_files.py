"""What can be checked of the files that need a cloud or a container engine to run."""

import json
import re
from importlib.metadata import distribution

import jsonschema
import pytest
import yaml

from repsnet.settings.load import load_settings
from repsnet.sweeps.config import load_sweep

from .driving import CHECKOUT


def test_the_vm_launcher_file_passes_rays_schema():
    schema = json.loads(
        distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text()
    )
    config = yaml.safe_load((CHECKOUT / "cluster" / "gpu-vms.yaml").read_text())
    jsonschema.validate(config, schema)
    assert config["head_node_type"] in config["available_node_types"]
    assert config["auth_mode"] == "token"
    with pytest.raises(jsonschema.ValidationError, match="max_worker"):
        jsonschema.validate(config | {"max_worker": 1}, schema)


def test_all_that_the_image_copies_is_in_its_context():
    copies = re.findall(r"^COPY (.*) \S+$", (CHECKOUT / "cluster" / "Dockerfile").read_text(), re.M)
    copied = {name.rstrip("/") for line in copies for name in line.split()}
    assert copied == set(re.findall(r"^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.M))
    assert all((CHECKOUT / name).exists() for name in copied)


def test_the_example_settings_load():
    assert load_settings(str(CHECKOUT / "jobs" / "settings" / "chest.yaml")).train.workers == 2
    assert load_sweep(str(CHECKOUT / "jobs" / "settings" / "sweep.yaml")).options.seeds == 3
