"""The GPU presets at their real size: they fit the manifests' card, as the docs say."""

import importlib
import re
import runpy
from pathlib import Path

import pytest

from repsnet.errors import RepsNetError
from repsnet.settings.load import load_settings, preset_names
from repsnet.training.memory_estimate import GIB, MemoryEstimator

ROOT = Path(__file__).parents[1]
PARTS = ("weights", "gradients", "optimiser", "activations", "validation", "peak")
# Each is another preset with an equal or a smaller decoder.
VARIANTS = ("vit2distilgpt2", "vit2pubmedbert", "cvt2distilgpt2-warm")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def estimator(script, tmp_path):
    def make(preset, *overrides):
        offline = script("architectures").offline
        return MemoryEstimator.of(offline(preset, tmp_path, ["train.gpu=true", *overrides]))

    return make


def documented():
    """Each row's presets, with its figures in GiB."""
    text = (ROOT / "docs" / "gpus.md").read_text()
    rows = re.findall(rf"^\| (`.*`) \|((?: [*\d.]+ \|){{{len(PARTS)}}})$", text, re.MULTILINE)
    return {
        name: dict(zip(PARTS, map(float, re.findall(r"[\d.]+", figures)), strict=True))
        for names, figures in rows
        for name in re.findall(r"`(.*?)`", names)
    }


def smallest_card():
    """In bytes. NVIDIA's label counts MiB."""
    overlay = "".join(path.read_text() for path in (ROOT / "k8s/overlays/gpu").glob("*.yaml"))
    asked = re.findall(r'nvidia.com/gpu.memory, operator: Gt, values: \["(\d+)"\]', overlay)
    return min(map(int, asked)) * 2**20


def gpu_presets():
    """Those that ask for a GPU, and the papers' own, which fine-tune their encoders."""
    every = {name: load_settings(name, ["warm_start=null"]) for name in preset_names()}
    return [name for name, one in every.items() if one.train.gpu or not one.model.vision.frozen]


def test_the_docs_list_every_gpu_preset():
    assert sorted(documented()) == sorted(gpu_presets())


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset",
    [pytest.param(one, marks=[pytest.mark.long] * (one in VARIANTS)) for one in gpu_presets()],
)
def test_a_gpu_preset_fits_the_manifests_card_as_documented(preset, estimator):
    estimate = estimator(preset).estimate
    assert estimate.peak <= smallest_card()
    found = {part: getattr(estimate, part) / GIB for part in PARTS}
    assert found == pytest.approx(documented()[preset], rel=0.05, abs=0.1)


@pytest.mark.slow
@pytest.mark.long
def test_a_base_that_is_too_large_is_quantised_or_sharded(estimator):
    whole = estimator("vlm-base")
    assert whole.estimate.weights == pytest.approx(2 * 4.3e9, rel=0.03)
    with pytest.raises(RepsNetError, match=r"model\.vlm\.weights=nf4, which"):
        whole.require_fit(9 * GIB, "the card")
    sharded = estimator("vlm-base", "train.sharding=fsdp", "train.workers=4").estimate
    embedding_and_tower = 2 * (262208 * 2560 + 0.42e9)  # in no unit, so every worker gathers them
    assert sharded.weights - whole.estimate.weights / 4 == pytest.approx(
        embedding_and_tower + 2 * 2 * 95e6, rel=0.03
    )
    assert sharded.optimiser == whole.estimate.optimiser // 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset",
    [
        "cvt2distilgpt2",
        "vlm-base",
        pytest.param("repsnet-report", marks=pytest.mark.long),
        pytest.param("report-base", marks=pytest.mark.long),
    ],
)
def test_the_gpu_benchmark_runs_at_a_tiny_size(preset, script, capsys):
    main = runpy.run_path(str(ROOT / "benchmarks" / "gpu.py"))["main"]  # tests/gpu has its name
    main(["--tiny", "--preset", preset])
    rows = dict(re.findall(r"^\| (.+) \| ([\d.]+)%? \|$", capsys.readouterr().out, re.MULTILINE))
    assert float(rows["the gradients' cosine to the CPU's"]) == pytest.approx(1, abs=0.05)
    assert float(rows["training, times as fast"]) > 0 < float(rows["writing, times as fast"])
