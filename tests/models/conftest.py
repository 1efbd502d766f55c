from copy import deepcopy

import pytest
import torch

from repsnet.models.activation_checkpointing import checkpoint_blocks
from repsnet.models.repsnet.memory import Memory
from repsnet.training.dry_run import PeakBytes

DECODERS = [
    (backbone, conditioning)
    for backbone in ("random:gpt2", "random:bert")
    for conditioning in ("prefix", "cross-attention")
]


@pytest.fixture
def make_decoder(components):
    def make(backbone="random:gpt2", conditioning="prefix", *overrides):
        decoder = components(
            f"model.decoder.backbone={backbone}",
            f"model.decoder.conditioning={conditioning}",
            "model.decoder.dropout=0",
            *overrides,
        ).model.decoder
        # Fresh weights are so small that every input would give nearly the same text.
        torch.manual_seed(0)
        for parameter in decoder.parameters():
            if parameter.ndim > 1:
                torch.nn.init.normal_(parameter, std=0.3)
        return decoder

    return make


@pytest.fixture(params=DECODERS, ids="-".join)
def decoder(request, make_decoder):
    return make_decoder(*request.param)


@pytest.fixture
def memory():
    """Five texts' conditioning, of different lengths."""
    tokens = torch.randn(5, 7, 32, generator=torch.Generator().manual_seed(1))
    return Memory(tokens, torch.arange(7) < torch.tensor([7, 3, 5, 1, 6])[:, None])


@pytest.fixture
def assert_checkpointing_works():
    """Trains a module for a pass, plain and checkpointed. `run` gives its output."""

    def trained(module, run):
        torch.manual_seed(0)
        with PeakBytes() as tensors:
            output = run(module.train())
            kept = tensors.held
        (output * torch.randn_like(output)).sum().backward()
        gradients = [one.grad for one in module.parameters() if one.grad is not None]
        return kept, (output, gradients, dict(module.named_buffers()))

    def check(module, run):
        twin = deepcopy(module)
        checkpoint_blocks(twin)
        (plain_bytes, plain), (kept_bytes, checkpointed) = trained(module, run), trained(twin, run)
        assert any(gradient.any() for gradient in plain[1])
        torch.testing.assert_close(checkpointed, plain, atol=0, rtol=0)
        assert kept_bytes < 0.65 * plain_bytes

    return check
