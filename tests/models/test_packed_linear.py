import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from repsnet.models.packed_linear import Fp16Linear, Int8Linear, can_pack

pytestmark = pytest.mark.skipif(not can_pack(nn.Linear(1, 1)), reason="FBGEMM is for x86 alone")


def layer_and_rows():
    """The first row has an outlier, as GPT-2's have, and the rows differ a millionfold in size."""
    torch.manual_seed(0)
    weight, rows = torch.randn(1024, 512), torch.randn(4, 512)
    rows[0, 7] = 30
    return weight, torch.randn(1024), rows * torch.tensor([[1.0], [1e3], [1e-3], [0]])


def errors(kind):
    weight, bias, rows = layer_and_rows()
    products = rows @ weight.T
    missed = kind(weight, bias)(rows) - bias - products
    return missed.norm(dim=1) / products.norm(dim=1).clamp(min=1e-2)


def test_the_layer_that_suits_this_processor_is_right_for_rows_of_any_size():
    suits = Int8Linear.suits(layer_and_rows()[0])
    assert errors(Fp16Linear).max() < 1e-3
    assert errors(Int8Linear if suits else Fp16Linear).max() < 0.018


def test_an_int8_row_does_not_depend_on_the_others():
    weight, bias, rows = layer_and_rows()
    layer = Int8Linear(weight, bias) if Int8Linear.suits(weight) else Fp16Linear(weight, bias)
    for row, together in zip(rows, layer(rows), strict=True):
        assert (layer(row[None])[0] - together).norm() <= 1e-4 * together.norm()


@pytest.mark.slow
def test_int8_is_not_chosen_where_its_sums_would_saturate():
    code = (
        "import torch; from repsnet.models.packed_linear import Int8Linear;"
        "print(Int8Linear.suits(torch.ones(1024, 1024)))"
    )
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"False"
    )


def test_only_whole_fp32_weights_are_packed():
    assert not can_pack(nn.Linear(1, 1, dtype=torch.bfloat16))
    assert not can_pack(nn.Linear(1, 1, device="meta"))
