"""Greedy search, beam search and sampling. Each text's search ignores the others in its batch."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice, takewhile
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from repsnet.models.transfer import upload
from repsnet.settings.schema import DecodingConfig

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_SCORE_BYTES = 28  # for each token of the vocabulary: its logit and log-probability, and their sort

Streamer = Callable[[Sequence[int]], None]  # gets the tokens that its text is sure to start with


@dataclass(frozen=True)
class Hypothesis:
    """A generated text."""

    tokens: list[int]
    steps: list[float]  # each token's log-probability
    finished: bool = True  # the last token is the end token: the length limit did not cut it

    @property
    def log_probability(self) -> float:
        return sum(self.steps)

    @property
    def confidence(self) -> float:
        return math.exp(self.log_probability / len(self.tokens))


class DecodingState(Protocol):
    """A language model's key/value cache for some texts, each with `decoding.beams` beams."""

    texts: int
    start: int  # the token that the first step is given
    end: int
    max_tokens: int

    def step(self, last: list[int]) -> Tensor:
        """Logits (texts * beams, vocabulary) for the token after each beam's `last`."""
        ...

    def follow(self, parents: list[int]) -> None:
        """Let each beam continue its parent's text. Both are counted over all texts."""
        ...

    def keep(self, texts: list[int]) -> None:
        """Drop all other texts, with their beams."""
        ...


def decoding_bytes(
    config: "PreTrainedConfig",
    prompt: int,
    vocabulary: int,
    settings: DecodingConfig,
    dtype: torch.dtype,
) -> int:
    """The memory of one text at its longest: its keys and values, and its beams' scores.

    The beams share the `prompt` tokens. Those count twice, as they are computed and then copied.
    """
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    token: int = 2 * config.num_hidden_layers * heads * width * dtype.itemsize
    tokens = 2 * prompt + settings.beams * min(settings.max_tokens, config.max_position_embeddings)
    return token * tokens + settings.beams * vocabulary * _SCORE_BYTES


def growing_attention(device: torch.device) -> AbstractContextManager[object]:
    """SDPA without cuDNN's kernel, which is planned anew for each length of the cache."""
    if device.type != "cuda":
        return nullcontext()
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(kernels)


@torch.no_grad()
def beam_search(
    state: DecodingState, settings: DecodingConfig, streamers: Mapping[int, Streamer] | None = None
) -> list[Hypothesis]:
    """The best hypothesis for each text. Greedy search is beam search with one beam.

    The device finds each beam's likeliest tokens, and the host does the rest: on so few numbers,
    Python is quicker than tensor operations.
    """
    width, end = settings.beams, state.end
    searches = [_Search(state, settings, (streamers or {}).get(row)) for row in range(state.texts)]
    live, last = searches, [state.start] * (state.texts * width)
    for length in range(1, state.max_tokens + 1):
        step = state.step(last).log_softmax(dim=-1)
        _forbid(step, [beam.tokens for one in live for beam in one.beams], end, settings)
        if settings.sample:
            step = _draw(step, settings)
        # One more than the beams, so that enough go on if one of them is the end.
        gains, tokens = (one.tolist() for one in step.topk(min(width + 1, step.shape[1])))
        parents = []
        for first, search in zip(range(0, len(step), width), live, strict=True):
            own = slice(first, first + width)
            parents += [first + one for one in search.advance(gains[own], tokens[own], length)]
        going = [row for row, search in enumerate(live) if not search.done]
        if not going:
            break
        if width > 1:
            state.follow(parents)
        if len(going) <= 0.8 * len(live):  # dropping rows copies the cache, so do it in bulk
            state.keep(going)
            live = [live[row] for row in going]
        last = [beam.tokens[-1] for search in live for beam in search.beams]
    return [search.best or Hypothesis([end], [-math.inf]) for search in searches]


class _Beam(NamedTuple):
    score: float
    tokens: list[int]
    steps: list[float]

    def extended(self, token: int, gain: float) -> "_Beam":
        return _Beam(self.score + gain, [*self.tokens, token], [*self.steps, gain])


class _Search:
    """One text's beams, the likeliest first, and the best of those that have finished."""

    def __init__(
        self, state: DecodingState, settings: DecodingConfig, streamer: Streamer | None
    ) -> None:
        self._settings, self._streamer = settings, streamer
        self._end, self._limit = state.end, state.max_tokens
        self._finished = 0
        self._score = -math.inf
        # The beams start alike, so only one may branch.
        self.beams = [_Beam(-math.inf if at else 0.0, [], []) for at in range(settings.beams)]
        self.best: Hypothesis | None = None
        self.done = False

    def advance(self, gains: list[list[float]], tokens: list[list[int]], length: int) -> list[int]:
        """Take each beam's likeliest next tokens. Returns the parent of each new beam."""
        width, old = len(self.beams), self.beams
        offers = [
            (beam.score + gain, parent, token, gain)
            for parent, beam in enumerate(old)
            for gain, token in zip(gains[parent], tokens[parent], strict=True)
        ]
        offers.sort(key=itemgetter(0), reverse=True)
        for score, parent, token, gain in offers[:width]:
            if (token == self._end or length == self._limit) and math.isfinite(score):
                self._finish(old[parent].extended(token, gain))
        kept = list(islice((one for one in offers if one[2] != self._end), width))
        self.beams = [old[parent].extended(token, gain) for _, parent, token, gain in kept]
        if self._finished >= width and self._rank(self.beams[0]) <= self._score:
            self.done = True
        if self._streamer and not self.done:
            self._streamer(self._agreed())
        return [parent for _, parent, _, _ in kept]

    def _rank(self, beam: _Beam) -> float:
        return beam.score / math.pow(len(beam.tokens), self._settings.length_penalty)

    def _finish(self, beam: _Beam) -> None:
        self._finished += 1
        if not self.done and self._rank(beam) > self._score:
            self.best = Hypothesis(beam.tokens, beam.steps, beam.tokens[-1] == self._end)
            self._score = self._rank(beam)

    def _agreed(self) -> list[int]:
        """The start that every text which can still win has."""
        texts = [beam.tokens for beam in self.beams if math.isfinite(beam.score)]
        indices = zip(*texts, *([self.best.tokens] if self.best else []), strict=False)
        return [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, indices)]


def _forbid(step: Tensor, written: list[list[int]], end: int, settings: DecodingConfig) -> None:
    """Rule out tokens that would repeat an n-gram, and an end that would come too early."""
    size, vocabulary, places = settings.no_repeat_ngram, step.shape[1], list[int]()
    for row, tokens in enumerate(written):
        banned = {*_repeating(tokens, size)} if 0 < size <= len(tokens) else set()
        # A text with no other token left to it may still end.
        if len(tokens) < settings.min_tokens and len(banned) < vocabulary - 1:
            banned.add(end)
        places += (row * vocabulary + token for token in banned)
    if places:
        step.view(-1).index_fill_(0, upload(places, step.device), -torch.inf)


def _repeating(tokens: list[int], size: int) -> list[int]:
    """The next tokens that would end a run of `size` which the text has already."""
    if size == 1:
        return tokens
    tail = tokens[1 - size :]
    return [
        tokens[at + size - 1]
        for at, token in enumerate(tokens[: 1 - size])
        if token == tail[0] and tokens[at : at + size - 1] == tail
    ]


def _draw(step: Tensor, settings: DecodingConfig) -> Tensor:
    """Leave each row the one token drawn for it."""
    probabilities, order = (step / settings.temperature).softmax(dim=-1).sort(descending=True)
    probabilities = probabilities.masked_fill(
        probabilities.cumsum(dim=-1) - probabilities > settings.top_p, 0
    )
    drawn = order.gather(1, torch.multinomial(probabilities, 1))
    return torch.full_like(step, -torch.inf).scatter(1, drawn, step.gather(1, drawn))
