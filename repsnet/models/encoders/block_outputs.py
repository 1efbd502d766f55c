"""The outputs of an encoder's middle blocks, whichever library built it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor, nn
from torch.nn.functional import layer_norm

from repsnet.errors import RepsNetError
from repsnet.models.encoders.freezing import find_blocks

_OUTPUTS: ContextVar[list[Tensor]] = ContextVar("outputs")  # each thread's pass has its own


def watch_blocks(backbone: nn.Module, numbers: Sequence[int]) -> None:
    """Have these blocks, counted from 1, report to `block_outputs`."""
    if not numbers:
        return
    blocks = find_blocks(backbone)
    if max(numbers) >= len(blocks):
        raise RepsNetError(
            f"model.vision.joined names block {max(numbers)}, and the encoder has {len(blocks)}. "
            "Name blocks before its last, or set model.vision.joined=[]."
        )
    for number in set(numbers):
        blocks[number - 1].register_forward_hook(_report)


@contextmanager
def block_outputs() -> Iterator[list[Tensor]]:
    """Filled by a pass within it, in the blocks' order. Each is normalised, as the last one is."""
    outputs: list[Tensor] = []
    token = _OUTPUTS.set(outputs)
    try:
        yield outputs
    finally:
        _OUTPUTS.reset(token)


def _report(block: nn.Module, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
    if (outputs := _OUTPUTS.get(None)) is not None:
        hidden = output if isinstance(output, Tensor) else output[0]
        outputs.append(layer_norm(hidden.float(), hidden.shape[-1:]))
