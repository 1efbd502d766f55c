"""Sequences packed into a prefix tree, so that the language model reads a shared start once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from repsnet.models.vlm.chat import Prefix

ROOT = -1


@dataclass(frozen=True)
class Prompt:
    """The tokens that an answer follows."""

    prefix: Prefix
    first_image_token: int  # the row where its images start, among the batch's image tokens
    text: Sequence[int]

    def __len__(self) -> int:
        return len(self.prefix.tokens) + len(self.text)


class TokenTree:
    """Nodes in the order of their creation. Each attends to its ancestors, and continues their
    positions, so it gets the hidden state that it would have in a sequence of its own."""

    def __init__(self) -> None:
        self.tokens: list[int] = []  # row n of the image tokens is -1 - n
        self.positions: list[tuple[int, ...]] = []
        self.depths: list[int] = []
        self._visible: list[int] = []  # a bit for each node that it attends to
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, parent: int, token: int, position: tuple[int, ...] | None = None) -> int:
        """The node of this token after `parent`, new unless it is there already."""
        if (parent, token) not in self._children:
            if position is None:
                position = (max(self.positions[parent]) + 1,) * len(self.positions[parent])
            node = self._children[parent, token] = len(self)
            self.tokens.append(token)
            self.positions.append(position)
            self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)
            self._visible.append((0 if parent == ROOT else self._visible[parent]) | 1 << node)
        return self._children[parent, token]

    def extend(self, parent: int, tokens: Iterable[int]) -> list[int]:
        """`parent`, then the node of each token."""
        nodes = [parent]
        for token in tokens:
            nodes.append(self.add(nodes[-1], token))
        return nodes

    def add_prompt(self, prompt: Prompt) -> int:
        """Returns its last node."""
        prefix, node, image_token = prompt.prefix, ROOT, prompt.first_image_token
        placed = zip(prefix.tokens, prefix.positions, strict=True)
        for is_image, run in groupby(placed, lambda pair: pair[0] is None):
            nodes = []
            for token, position in run:
                node = self.add(node, -1 - image_token if token is None else token, position)
                nodes.append(node)
                image_token += is_image
            for one in nodes if is_image and prefix.bidirectional else ():
                self._visible[one] = self._visible[node]
        return self.extend(node, prompt.text)[-1]

    def visible(self, start: int, width: int) -> Tensor:
        """(width - start, width): what the nodes from `start` on see. Padding sees itself."""
        rows = [*self._visible[start:], *(1 << node for node in range(len(self), width))]
        packed = b"".join(row.to_bytes(-(-width // 8), "little") for row in rows)
        octets = np.frombuffer(packed, np.uint8).reshape(len(rows), -1)
        return torch.from_numpy(np.unpackbits(octets, 1, width, "little")).bool()


def pack(
    prompts: Sequence[Prompt], answers: Sequence[Sequence[int]]
) -> tuple[list[TokenTree], list[tuple[int, list[int]]]]:
    """A training batch's trees, and each answer's tree with the nodes that predict its tokens.

    The longest study shares a tree with the shortest, and so on, which leaves little to pad.
    """
    lengths = {prompt.first_image_token: len(prompt.prefix.tokens) for prompt in prompts}
    for prompt, answer in zip(prompts, answers, strict=True):
        lengths[prompt.first_image_token] += len(prompt.text) + len(answer)
    studies = sorted(lengths, key=lengths.__getitem__)
    rows = {study: min(at, len(studies) - 1 - at) for at, study in enumerate(studies)}
    trees, places = [TokenTree() for _ in set(rows.values())], []
    for prompt, answer in zip(prompts, answers, strict=True):
        row = rows[prompt.first_image_token]
        places.append((row, trees[row].extend(trees[row].add_prompt(prompt), answer[:-1])))
    return trees, places
