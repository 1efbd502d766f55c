"""Texts being written, one token at a time, with a key/value cache.

A text's beams are one sequence to the decoder. Each step appends a token for every beam, all at
one position, and a mask shows each beam only its own ancestors. So the beams share one prefix, and
reordering them moves the mask's rows instead of the cache.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache

from repsnet.devices import computing_in
from repsnet.models.decoding import Hypothesis, Streamer, beam_search, growing_attention
from repsnet.models.repsnet.decoder import Decoder
from repsnet.models.repsnet.kv_cache import PreallocatedLayer
from repsnet.models.repsnet.memory import Memory
from repsnet.models.transfer import additive
from repsnet.settings.schema import DecodingConfig


@torch.no_grad()
def generate(
    decoder: Decoder,
    memory: Memory,
    settings: DecodingConfig,
    streamers: Mapping[int, Streamer] | None = None,
    dtype: torch.dtype = torch.float32,
) -> list[Hypothesis]:
    """One text for each row of `memory`. A half `dtype` is for a GPU's `packed` decoder."""
    device, most = memory.tokens.device, min(settings.max_tokens, decoder.longest)
    half = dtype != torch.float32
    if half:  # the key/value cache takes its dtype from these
        memory = replace(memory, tokens=memory.tokens.to(dtype))
    with computing_in(dtype, device) if half else nullcontext(), growing_attention(device):
        return beam_search(BeamCache(decoder, memory, settings.beams, most), settings, streamers)


class BeamCache:
    """The decoder's `DecodingState`."""

    def __init__(self, decoder: Decoder, memory: Memory, beams: int, max_tokens: int) -> None:
        self._decoder, self._memory, self._beams = decoder, memory, beams
        self.texts, self.device = len(memory.tokens), memory.tokens.device
        self.start, self.end = decoder.vocabulary.start, decoder.vocabulary.end
        self.max_tokens = max_tokens
        prefixes, room = decoder.prefix_layers(memory), beams * max_tokens
        layers = [PreallocatedLayer(keys, values, room) for keys, values in prefixes]
        self._caches = [Cache(layers=[*layers])]
        self._cache = self._caches[0]
        if decoder.prefix is None:
            self._caches.append(DynamicCache(config=decoder.backbone.config))
            self._cache = EncoderDecoderCache(*self._caches)
        shown, device = decoder.prefix_mask(memory), memory.tokens.device
        self._position = torch.zeros((), dtype=torch.long, device=device)
        # Added to the attention scores: (texts, 1, beams, cached tokens).
        self._mask = additive(shown)[:, None, None].expand(-1, 1, beams, -1)
        self._itself = additive(torch.eye(beams, dtype=torch.bool, device=device))

    def step(self, last: Tensor) -> Tensor:
        tokens = last.view(-1, self._beams)
        self._mask = torch.cat([self._mask, self._itself.expand(len(tokens), 1, -1, -1)], dim=3)
        logits = self._decoder.logits(self._memory, tokens, self._position, self._mask, self._cache)
        self._position = self._position + 1
        return logits.flatten(0, 1)

    def follow(self, parents: Tensor) -> None:
        self._mask = self._mask.flatten(0, 2)[parents].view_as(self._mask)

    def keep(self, texts: Tensor) -> None:
        self._memory, self._mask = self._memory[texts], self._mask[texts]
        for cache in self._caches:
            cache.batch_select_indices(texts)
