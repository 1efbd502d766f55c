import json
import sys
from types import SimpleNamespace

import pytest

import repsnet
from repsnet.cli.main import main
from repsnet.errors import RepsNetError
from repsnet.orchestration import checks, doctor
from repsnet.storage import files


@pytest.mark.slow
def test_each_fault_is_reported_beside_what_works_and_fails_the_command(
    ray_cluster, bucket, phantom_dataset, tmp_path, capsys
):
    settings = [f"data={phantom_dataset}", f"output={bucket}/run", "train.workers=9999"]
    settings += ["model.text.backbone=nobody/nothing", f"backbones={tmp_path}"]
    storage = [f"--storage={bucket}-absent", f"--storage={tmp_path}/new/folder"]
    with pytest.raises(SystemExit) as ended:
        main(["doctor", "debug", *settings, *storage, "--json"])
    output, messages = capsys.readouterr()
    found = json.loads(output)
    assert (ended.value.code, found["ok"], found["nodes"]) == (2, False, 1)
    failed = {check["name"]: check["detail"] for check in found["checks"] if not check["ok"]}
    assert set(failed) == {"capacity", "storage", "backbone"}
    assert "no such bucket" in failed["storage"] and "nobody/nothing" in failed["backbone"]
    assert f"3 of {len(found['checks'])} checks failed" in messages
    passed = [
        check["name"] for check in found["checks"] if check["node"] != "driver" and check["ok"]
    ]
    assert passed == ["versions", "devices", "disk", *["storage"] * 3, *["backbone"] * 2]
    assert files.is_empty(bucket) and not any(tmp_path.iterdir())


def test_another_version_is_named(monkeypatch):
    monkeypatch.setattr(checks, "_PACKAGES", ("repsnet", "numpy"))
    drivers = checks.installed()
    assert f"numpy {drivers['numpy']}" in checks.versions(drivers)
    with pytest.raises(RepsNetError, match=f"numpy {drivers['numpy']}, not 1.0"):
        checks.versions(drivers | {"numpy": "1.0"})


def test_a_head_without_cuda_may_have_workers_with_it(monkeypatch):
    def install(torch, faiss, **gpu):
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__=torch))
        monkeypatch.setitem(sys.modules, "faiss", SimpleNamespace(__version__=faiss, **gpu))

    monkeypatch.setattr(checks, "_PACKAGES", ("torch", "faiss"))
    install("2.13.0+cpu", "1.16.1")
    head = checks.installed()
    install("2.13.0+cu130", "1.15.1", StandardGpuResources=object)
    assert checks.versions(head).endswith("torch 2.13.0, faiss-gpu 1.15.1")
    install("2.13.0+cpu", "1.15.1")
    with pytest.raises(RepsNetError, match=r"faiss-cpu 1\.15\.1, not 1\.16\.1"):
        checks.versions(head)


@pytest.mark.parametrize(
    ("cuda", "seen", "said"),
    [
        (None, 0, "built without CUDA. Install with GPU=1"),
        ("13.0", 0, "driver for CUDA 13.0. Check the driver"),
        ("13.0", 1, "Ray offers 2 GPUs, and PyTorch sees 1"),
    ],
)
def test_a_gpu_that_ray_offers_and_pytorch_lacks_is_named_with_its_cause(
    cuda, seen, said, monkeypatch
):
    monkeypatch.setattr("torch.version.cuda", cuda)
    monkeypatch.setattr("torch.cuda.device_count", lambda: seen)
    monkeypatch.setattr("torch.cuda.is_available", lambda: bool(seen))
    with pytest.raises(RepsNetError, match=said):
        checks.cards(2)


def test_a_gpu_node_needs_a_compiler_and_pythons_headers(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RepsNetError, match="gcc is missing"):
        checks.compiler()
    gcc = tmp_path / "gcc"
    gcc.write_text("#!/bin/sh\necho 'fatal error: Python.h: No such file' >&2; exit 1")
    gcc.chmod(0o700)
    with pytest.raises(RepsNetError, match=r"\(Python\.h: No such file\).*python3-dev"):
        checks.compiler()
    gcc.write_text("#!/bin/sh\n")
    assert checks.compiler().startswith(f"{gcc} compiles")


@pytest.mark.slow
@pytest.mark.parametrize(("gib", "fits"), [([80, 2], True), ([80, 1], False), ([], True)])
def test_the_memory_is_compared_with_the_smallest_card(gib, fits, ray_cluster, monkeypatch):
    def reports(nodes, examine):
        cards = [checks.Card(f"card of {size}", size * 2**30) for size in gib]
        return [doctor._NodeReport([], [card]) for card in cards]

    monkeypatch.setattr(doctor, "_from_nodes", reports)
    found = repsnet.doctor("debug", ["train.gpu=true", "train.batch_size=2"])
    [memory] = [check for check in found.checks if check.name == "memory"]
    assert memory.ok == fits and str(found.memory) in memory.detail
    assert f"card of {gib[1]} has" in memory.detail if gib else "with none" in str(found.warnings)


def test_a_node_with_its_own_disk_is_a_fault(tmp_path):
    with pytest.raises(RepsNetError, match="not the folder that the driver sees"):
        checks.writable(str(tmp_path), str(tmp_path / "probe"))


def test_a_store_that_ignores_conditions_is_a_fault(bucket, monkeypatch):
    files.write_bytes(f"{bucket}/{checks.MARKER}", b"")
    checks.writable(bucket, bucket)
    monkeypatch.setattr(files, "write_if", lambda uri, data, tag: not files.write_bytes(uri, data))
    with pytest.raises(RepsNetError, match="ignores conditional writes"):
        checks.writable(bucket, bucket)
