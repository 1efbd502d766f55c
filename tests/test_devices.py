"""A process's device, from its environment. tests/gpu/test_assignment.py asks a real Ray."""

import pytest
import torch

from repsnet import devices
from repsnet.errors import RepsNetError

JOB = {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}
UNRESERVED = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
CARD = {"CUDA_VISIBLE_DEVICES": "3"}


@pytest.fixture
def card(monkeypatch):
    """PyTorch sees a GPU, and computing on it fails with the messages in this list."""
    faults = []

    def ones(size, device):
        if faults:
            raise RuntimeError(faults[0])
        return torch.zeros(size)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", int)
    monkeypatch.setattr(torch, "ones", ones)
    return faults


@pytest.mark.parametrize(
    ("variables", "device"),
    [({}, "cuda:0"), (JOB, "cpu"), (JOB | UNRESERVED | CARD, "cpu"), (JOB | CARD, "cuda:0")],
    ids=["a laptop", "a job with CPUs", "a job with nothing", "a job with a GPU"],
)
def test_a_jobs_entry_point_takes_only_a_gpu_that_it_reserved(card, monkeypatch, variables, device):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert devices.assigned_device() == torch.device(device)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("CUDA error: no kernel image is available\nSearch for...", r"available\)\. Install a"),
        ("CUDA out of memory. Tried to allocate 2.00 MiB", r"memory\)\. End the other work"),
    ],
)
def test_a_card_that_cannot_compute_is_a_short_error(card, fault, said):
    card.append(fault)
    with pytest.raises(RepsNetError, match=f"{said}.* CUDA_VISIBLE_DEVICES"):
        devices.assigned_device()


def test_a_missing_driver_is_told_from_a_build_without_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for version, said in (None, "built without CUDA. Install"), ("13.0", "driver for CUDA 13.0"):
        monkeypatch.setattr(torch.version, "cuda", version)
        with pytest.raises(RepsNetError, match=said):
            devices.usable_gpu(0)
