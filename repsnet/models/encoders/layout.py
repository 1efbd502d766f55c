"""Finds where an encoder's tokens lie on the image, by experiment.

A sequence of tokens does not say which are patches, or in what order. So some cells of an image
are changed, and exactly the tokens of those cells must change most. The experiment runs on a
shallow copy with weights of its own, so it is quick, and the same for a model yet to be loaded.
"""

import copy
import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from repsnet.models.encoders.freezing import find_blocks
from repsnet.models.encoders.transformers_vision import hidden_state


@dataclass(frozen=True)
class TokenLayout:
    """How to read an encoder's output, which is a feature map or a sequence of tokens."""

    shape: tuple[int, ...]  # of one image's output
    channels_first: bool = False
    patches: range | None = None  # in a sequence: the grid's tokens, row by row

    @property
    def channels(self) -> int:
        return self.shape[0 if self.channels_first else -1]

    @property
    def has_class_token(self) -> bool:
        return self.patches is not None and self.patches.start > 0

    def regions(self, hidden: Tensor) -> Tensor:
        """(images, side², channels), without class tokens, registers and the like."""
        if self.patches is not None:
            return hidden[:, self.patches.start : self.patches.stop]
        return hidden.flatten(2).transpose(1, 2) if self.channels_first else hidden.flatten(1, 2)


@torch.no_grad()
def find_layout(module: nn.Module, size: int) -> TokenLayout | None:
    """The layout of the module's output at this image size, or None if it holds no grid."""
    with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        return _Probe(module, size).layout()


class _Probe:
    """Runs a stand-in for the module on a noise image, and on copies with some cells negated."""

    def __init__(self, module: nn.Module, size: int) -> None:
        self._random = torch.Generator().manual_seed(0)
        self._module, self._size = _stand_in(module, self._random), size
        self._image = torch.randn(1, 3, size, size, generator=self._random)
        self._hidden = hidden_state(self._module, self._image)

    def layout(self) -> TokenLayout | None:
        shape = tuple(self._hidden.shape[1:])
        if len(shape) == 3:
            return self._feature_map(shape)
        for side, pitch in self._grids(shape[0]) if len(shape) == 2 else []:
            first = self._first_patch(side, pitch)
            if first is not None:
                return TokenLayout(shape, patches=range(first, first + side**2))
        return None

    def _feature_map(self, shape: tuple[int, ...]) -> TokenLayout | None:
        first, last = shape[1] == shape[2], shape[0] == shape[1]
        if first and last:  # as many channels as rows: the shape does not tell
            first = self._first_patch(shape[0], self._size / shape[0]) is None
        return TokenLayout(shape, channels_first=first) if first or last else None

    def _grids(self, tokens: int) -> list[tuple[int, float]]:
        """The possible grids, as their side in cells and a cell's side in pixels."""
        convolutions = (one for one in self._module.modules() if isinstance(one, nn.Conv2d))
        stride = next((one.stride[0] for one in convolutions), 1)
        grids: list[tuple[int, float]] = [
            (rounded(self._size / pitch), pitch)  # the edge is cropped or padded
            for pitch in (stride * 2**merges for merges in range(7))
            for rounded in (math.floor, math.ceil)
        ]
        grids.append((math.isqrt(tokens), self._size / math.isqrt(tokens)))
        # A few of many tokens could match by luck, so a small grid must be that of the patches.
        return [
            (side, pitch)
            for side, pitch in dict.fromkeys(grids)
            if 0 < side**2 <= tokens and (pitch == stride or side**2 > tokens / 2)
        ]

    def _first_patch(self, side: int, pitch: float) -> int | None:
        """The index of the top left cell's token, if the other cells' follow it in order."""
        cells = side**2
        order = torch.randperm(cells, generator=self._random)
        # A quarter of a large grid cannot match by luck. Of a small grid, every quarter is tried.
        quarters = [
            order[start::4].sort().values for start in range(min(4, cells, 1 + 100 // cells))
        ]
        first = self._offset(quarters[0], side, pitch)
        if first is None or not 0 <= first <= self._hidden[0, ..., 0].numel() - cells:
            return None
        agreed = all(self._offset(marked, side, pitch) == first for marked in quarters[1:])
        return first if agreed else None

    def _offset(self, marked: Tensor, side: int, pitch: float) -> int | None:
        """What to add to the marked cells' numbers to get the tokens that change most with them."""
        line = (torch.arange(self._size) / pitch).long().clamp(max=side - 1)
        inside = torch.isin(line[:, None] * side + line, marked)
        hidden = hidden_state(self._module, torch.where(inside, -self._image, self._image))
        change = (hidden - self._hidden)[0].flatten(0, -2).norm(dim=1)
        largest, tokens = change.topk(len(marked))
        offsets = (tokens.sort().values - marked).unique()
        distinct = int((change >= largest[-1]).sum()) == len(marked)  # no ties, and no NaN
        return int(offsets) if distinct and len(offsets) == 1 else None


def _stand_in(module: nn.Module, random: torch.Generator) -> nn.Module:
    """A copy without repeated blocks, with random weights under which blocks change little."""
    twin = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()}).eval()
    blocks = set(find_blocks(twin))
    for container in list(twin.modules()):
        if isinstance(container, nn.ModuleList | nn.Sequential):
            for index, (before, block) in reversed(list(enumerate(pairwise(container), 1))):
                if block in blocks and _structure(block) == _structure(before):
                    del container[index]
    in_blocks = {layer for block in blocks for layer in block.modules()}
    noise = torch.randn(
        max((one.numel() for one in twin.parameters()), default=0), generator=random
    )
    for layer in twin.modules():
        for name, weight in list(layer.named_parameters(recurse=False)):
            if weight.ndim > 1:
                fan_in = weight[0].numel() if name.endswith("weight") else 100
                values = noise[: weight.numel()].view(weight.shape) / math.sqrt(fan_in)
            else:
                values = torch.full(weight.shape, 0.0 if name.endswith("bias") else 1.0)
            setattr(layer, name, nn.Parameter(values * (0.1 if layer in in_blocks else 1.0)))
    return twin


def _structure(block: nn.Module) -> list[object]:
    strides = [one.stride for one in block.modules() if isinstance(one, nn.Conv2d)]
    return [type(block), *strides, *(weight.shape for weight in block.parameters())]
