"""Texts being written, one token at a time, with a key/value cache.

A text's beams are one sequence to the decoder. Each step stores a token for every beam, all at one
position, and a mask shows each beam only its own ancestors. So the beams share one prefix, and
reordering them moves the mask's rows instead of the cache. A slot that no beam sees is used again,
which keeps the cache about as long as one text.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache

from repsnet.devices import computing_in
from repsnet.models.decoding import Hypothesis, Streamer, beam_search, growing_attention
from repsnet.models.repsnet.decoder import Decoder
from repsnet.models.repsnet.kv_cache import SlotLayer
from repsnet.models.repsnet.memory import Memory
from repsnet.models.transfer import upload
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
        self.texts, self._device = len(memory.tokens), memory.tokens.device
        self.start, self.end = decoder.vocabulary.start, decoder.vocabulary.end
        self.max_tokens, room = max_tokens, beams * max_tokens
        self._layers = [SlotLayer(prefix, room) for prefix in decoder.prefix_layers(memory)]
        self._caches = [Cache(layers=[*self._layers])]
        self._cache = self._caches[0]
        if decoder.prefix is None:
            self._caches.append(DynamicCache(config=decoder.backbone.config))
            self._cache = EncoderDecoderCache(*self._caches)
        self._positions = iter(torch.arange(max_tokens, device=self._device))
        shown = decoder.prefix_mask(memory).cpu().numpy().repeat(beams, axis=0)
        self._length: int = shown.shape[1]
        # Each beam's slots, as the bits of a number, and as a row to add to attention scores.
        self._seen = [int.from_bytes(row, "little") for row in np.packbits(shown, 1, "little")]
        self._mask = np.full((len(shown), self._length + room), -np.inf, np.float32)
        self._mask[:, : self._length][shown] = 0

    def step(self, last: list[int]) -> Tensor:
        beams, device = self._beams, self._device
        slots = upload(self._take_slots(), device)
        for layer in self._layers:
            layer.aim(slots, self._length)
        rows = self._mask[:, : self._length].copy().reshape(-1, 1, beams, self._length)
        mask, position = upload(torch.from_numpy(rows), device), next(self._positions)
        tokens = upload(last, device).view(-1, beams)
        return self._decoder.logits(self._memory, tokens, position, mask, self._cache).flatten(0, 1)

    def _take_slots(self) -> list[int]:
        """Give each beam its text's first free slot. Returns them, counted over all texts."""
        slots, capacity = [], self._mask.shape[1]
        for text, first in enumerate(range(0, len(self._seen), self._beams)):
            taken = reduce(or_, self._seen[first : first + self._beams])
            for row in range(first, first + self._beams):
                bit = ~taken & (taken + 1)  # its lowest zero
                taken |= bit
                self._seen[row] |= bit
                slot = bit.bit_length() - 1
                self._mask[row, slot] = 0
                self._length = max(self._length, slot + 1)
                slots.append(text * capacity + slot)
        return slots

    def follow(self, parents: list[int]) -> None:
        self._seen, self._mask = [self._seen[one] for one in parents], self._mask.take(parents, 0)

    def keep(self, texts: list[int]) -> None:
        self.follow([text * self._beams + beam for text in texts for beam in range(self._beams)])
        kept = upload(texts, self._device)
        self._memory = self._memory[kept]
        for cache in self._caches:
            cache.batch_select_indices(kept)
