"""Greedy search, beam search and sampling. A text does not depend on the others in its batch."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from repsnet.settings.schema import DecodingConfig

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_SCORE_BYTES = 28  # for each token of the vocabulary: logits, log-probabilities and fp64 totals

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
    device: torch.device

    def step(self, last: Tensor) -> Tensor:
        """Logits (texts * beams, vocabulary) for the token after each beam's `last`."""
        ...

    def follow(self, parents: Tensor) -> None:
        """Let each beam continue its parent's text. Both are counted over all texts."""
        ...

    def keep(self, texts: Tensor) -> None:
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
    """The best hypothesis for each text. Greedy search is beam search with one beam."""
    beams, end, device, limit = settings.beams, state.end, state.device, state.max_tokens
    searches = [_Search(settings, (streamers or {}).get(row)) for row in range(state.texts)]
    live = list(searches)
    tokens = torch.full((len(live) * beams, 1), state.start, device=device)
    # In float32, a long text's sum rounds close beams into ties, which a batch may break otherwise.
    scores = torch.full((len(live), beams), -torch.inf, device=device, dtype=torch.float64)
    scores[:, 0] = 0  # the beams start alike, so only one may branch
    steps = torch.empty(len(tokens), 0, device=device)

    for length in range(1, limit + 1):
        step = state.step(tokens[:, -1]).log_softmax(dim=-1)
        _forbid(step, tokens[:, 1:], end, settings)
        if settings.sample:
            step = _draw(step, settings)
        totals = (scores.view(-1, 1) + step).view(len(live), -1)
        # Twice the beams, so that enough go on even if every beam could end here.
        best, indices = totals.topk(2 * beams)
        first_rows = torch.arange(len(live), device=device)[:, None] * beams
        parents, chosen = first_rows + indices // step.shape[1], indices % step.shape[1]

        ending = ((chosen == end) | (length == limit)) & best.isfinite()
        for row, rank in ending[:, :beams].nonzero().tolist():
            parent, last = int(parents[row, rank]), int(chosen[row, rank])
            text = [*tokens[parent, 1:].tolist(), last]
            log_probabilities = [*steps[parent].tolist(), float(step[parent, last])]
            live[row].offer(Hypothesis(text, log_probabilities, last == end))

        scores, ranks = best.masked_fill(chosen == end, -torch.inf).topk(beams)
        parents, chosen = parents.gather(1, ranks).flatten(), chosen.gather(1, ranks).flatten()
        tokens = torch.cat([tokens[parents], chosen[:, None]], dim=1)
        steps = torch.cat([steps[parents], step[parents, chosen, None]], dim=1)
        if beams > 1:
            state.follow(parents)

        for row, (search, leader) in enumerate(zip(live, scores[:, 0].tolist(), strict=True)):
            search.stop_if_settled(leader, length)
            if search.streamer and not search.done:
                own = tokens[row * beams : (row + 1) * beams, 1:]
                search.streamer(search.agreed(own[scores[row].isfinite()].tolist()))
        going = [row for row, search in enumerate(live) if not search.done]
        if not going:
            break
        if len(going) <= 0.8 * len(live):  # dropping rows copies the cache, so do it in bulk
            kept = torch.tensor(going, device=device)
            rows = (kept[:, None] * beams + torch.arange(beams, device=device)).flatten()
            state.keep(kept)
            live, scores, tokens = [live[row] for row in going], scores[kept], tokens[rows]
            steps = steps[rows]
    return [search.best or Hypothesis([end], [-math.inf]) for search in searches]


class _Search:
    """The finished texts of one row."""

    def __init__(self, settings: DecodingConfig, streamer: Streamer | None) -> None:
        self._settings, self.streamer = settings, streamer
        self._finished = 0
        self._score = -math.inf
        self.best: Hypothesis | None = None
        self.done = False

    def _rank(self, log_probability: float, length: int) -> float:
        return log_probability / math.pow(length, self._settings.length_penalty)

    def offer(self, text: Hypothesis) -> None:
        self._finished += 1
        score = self._rank(text.log_probability, len(text.tokens))
        if not self.done and score > self._score:
            self.best, self._score = text, score

    def agreed(self, beams: list[list[int]]) -> list[int]:
        """The start that every text which can still win has."""
        indices = zip(*beams, *([self.best.tokens] if self.best else []), strict=False)
        return [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, indices)]

    def stop_if_settled(self, leader: float, length: int) -> None:
        if self._finished >= self._settings.beams and self._rank(leader, length) <= self._score:
            self.done = True


def _forbid(step: Tensor, written: Tensor, end: int, settings: DecodingConfig) -> None:
    """Rule out tokens that would repeat an n-gram, and an end that would come too early."""
    size, length = settings.no_repeat_ngram, written.shape[1]
    if size and length >= size:
        grams = written.unfold(1, size, 1)  # (rows, grams, size)
        tail = written[:, None, length - size + 1 :]
        rows, indices = (grams[..., :-1] == tail).all(dim=-1).nonzero(as_tuple=True)
        step[rows, grams[rows, indices, -1]] = -torch.inf
    if length < settings.min_tokens:
        # A text with no other token left to it may still end.
        step[step.isfinite().sum(dim=1) > 1, end] = -torch.inf


def _draw(step: Tensor, settings: DecodingConfig) -> Tensor:
    """Leave each row the one token drawn for it."""
    probabilities, order = (step / settings.temperature).softmax(dim=-1).sort(descending=True)
    probabilities = probabilities.masked_fill(
        probabilities.cumsum(dim=-1) - probabilities > settings.top_p, 0
    )
    drawn = order.gather(1, torch.multinomial(probabilities, 1))
    return torch.full_like(step, -torch.inf).scatter(1, drawn, step.gather(1, drawn))
