"""The CPU's kernels against PyTorch's own, on every kind of encoder."""

import pytest
import torch
from torch import nn
from torch.nn.functional import linear, scaled_dot_product_attention

from repsnet.models import precision
from repsnet.models.cpu_kernels import CpuKernels
from repsnet.models.encoders.backbones import load_backbone
from repsnet.models.encoders.vision import VisionEncoder
from repsnet.models.precision import encoding_images, image_dtype
from repsnet.settings.load import load_settings
from repsnet.settings.schema import ModelConfig

CPU = torch.device("cpu")
KINDS = ["vit", "dinov2", "dinov2-registers", "siglip", "clip", "beit", "swin", "convnext"]


@pytest.fixture(autouse=True)
def inference(monkeypatch):
    mkldnn = torch.ops.mkldnn
    if not mkldnn._is_mkldnn_bf16_supported():  # on AVX2, PyTorch's slow bf16 stands in
        monkeypatch.setattr(mkldnn, "_reorder_linear_weight", lambda weight, rows: weight)
        monkeypatch.setattr(mkldnn, "_linear_pointwise", lambda *given: linear(*given[:3]))
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def error(found, exact):
    return float((found.float() - exact).norm() / exact.norm())


@pytest.mark.parametrize("kind", KINDS)
def test_an_encoder_gives_its_own_tokens_in_any_batch(kind):
    model = ModelConfig(vision={"backbone": f"random:{kind}", "grid": 2})
    vision = VisionEncoder(load_backbone("vision", f"random:{kind}", model), model.vision, 64)
    pixels = torch.randint(0, 256, (3, 3, 64, 64), dtype=torch.uint8)
    exact = vision.eval()(pixels)
    for dtype, tolerance in [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)]:
        with encoding_images(dtype, CPU):
            together, alone = vision(pixels), vision(pixels[1:2])
        assert error(together, exact) < tolerance
        assert error(alone, together[1:2]) < tolerance / 2


def test_a_frozen_weight_that_is_loaded_again_is_packed_again():
    layer, other, rows = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 8), torch.randn(2, 8)
    with CpuKernels(torch.bfloat16):
        layer(rows)
    layer.load_state_dict(other.state_dict())
    with CpuKernels(torch.bfloat16):
        found = layer(rows)
    assert found.dtype == torch.bfloat16
    assert error(found, other(rows)) < 1e-2


def test_a_trained_weight_is_never_stale_and_keeps_its_gradient():
    layer, rows = nn.Linear(8, 8), torch.randn(2, 8)
    with CpuKernels(torch.bfloat16):
        layer(rows)
        layer.weight.data.neg_()
        found = layer(rows)
        with torch.enable_grad():
            layer(rows).sum().backward()
    assert error(found, layer(rows)) < 1e-2
    torch.testing.assert_close(layer.weight.grad[0], rows.sum(dim=0))


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.1}, {"is_causal": True}, {"attn_mask": torch.eye(600).bool()}]
)
def test_attention_keeps_its_options_and_survives_large_keys(options):
    query, key, value = torch.randn(3, 2, 4, 600, 16)
    key += 100
    with CpuKernels(torch.bfloat16):
        found = scaled_dot_product_attention(query, key, value, **options)
    assert error(found, scaled_dot_product_attention(query, key, value, **options)) < 2e-2


@pytest.mark.parametrize(
    ("has_bf16", "overrides", "dtype"),
    [
        (True, [], torch.bfloat16),
        (False, [], torch.float32),
        (True, ["decoding.half_weights=false"], torch.float32),
        (True, ["train.precision=fp32"], torch.float32),
    ],
)
def test_rounding_is_the_default_where_it_is_faster(has_bf16, overrides, dtype, monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bf16", lambda: has_bf16)
    assert image_dtype(load_settings("vqa-small", overrides), CPU) == dtype
