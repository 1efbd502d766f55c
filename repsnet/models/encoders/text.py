"""The text encoder: a BERT-family model for questions, answers and context."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from cachetools import LRUCache
from torch import Tensor, nn

from repsnet.devices import inference_dtype
from repsnet.models.encoders.backbones import Backbone
from repsnet.models.encoders.freezing import freeze
from repsnet.models.precision import encoding_in
from repsnet.models.transfer import additive, length_mask, pad_rows, upload
from repsnet.settings.schema import EncoderConfig

_CACHE_BYTES = 256 * 2**20
_CHUNK = 16
_FULL_ATTENTION = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta")  # with no windows


@dataclass(frozen=True)
class TextFeatures:
    """The token features of a padded batch of texts."""

    tokens: Tensor  # (texts, length, width)
    mask: Tensor  # (texts, length)

    @property
    def pooled(self) -> Tensor:
        weights = self.mask / self.mask.sum(dim=1, keepdim=True)
        return (self.tokens * weights[..., None]).sum(dim=1)


class TextEncoder(nn.Module):
    """Encodes texts in batches of similar length. A frozen encoder caches its features."""

    def __init__(
        self, backbone: Backbone, settings: EncoderConfig, precision: str = "auto"
    ) -> None:
        super().__init__()
        self.backbone = freeze(backbone.module, "text", settings)
        self.spec = backbone.spec
        self.frozen, self._precision = settings.frozen, precision
        config = backbone.module.config
        self.width: int = config.hidden_size  # type: ignore[union-attr, assignment]
        self._max_length: int = config.max_position_embeddings - 2  # type: ignore[union-attr, operator, assignment]
        self._tokenizer = backbone.spec.tokenizer()
        self._cache: LRUCache[tuple[str, int], Tensor] = LRUCache(
            _CACHE_BYTES, getsizeof=lambda tensor: tensor.nbytes
        )

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def length(self, text: str) -> int:
        return len(self._tokenizer.encode(text).ids)

    def forward(self, texts: Sequence[str], max_tokens: int) -> TextFeatures:
        rows = self.unpadded(texts, max_tokens)
        padded = pad_rows(rows)
        return TextFeatures(padded, length_mask([*map(len, rows)], padded.shape[1], padded.device))

    def unpadded(self, texts: Sequence[str], max_tokens: int) -> list[Tensor]:
        """(length, width) for each text."""
        encoded = {text: self._cache.get((text, max_tokens)) for text in texts}
        missing = [text for text, known in encoded.items() if known is None]
        self._tokenizer.enable_truncation(min(max_tokens, self._max_length))
        ids = {text: torch.tensor(self._tokenizer.encode(text).ids) for text in missing}
        self._tokenizer.no_truncation()
        words = dict(zip(ids, self._embed(list(ids.values())), strict=True))
        for chunk in self._chunks(ids):
            for text, tokens in zip(chunk, self._encode([words[t] for t in chunk]), strict=True):
                encoded[text] = tokens
                if self.frozen:
                    self._cache[text, max_tokens] = tokens.clone()
        return [row for text in texts if (row := encoded[text]) is not None]

    def _chunks(self, ids: dict[str, Tensor]) -> list[list[str]]:
        """Texts of like length; or one at a time where a CPU's features are cached.

        A batch changes the last bits, and a resumed run must cache the very same features.
        """
        size = 1 if self.frozen and next(self.parameters()).is_cpu else _CHUNK
        by_length = sorted(ids, key=lambda text: len(ids[text]))
        return [by_length[start : start + size] for start in range(0, len(ids), size)]

    def _embed(self, ids: list[Tensor]) -> list[Tensor]:
        """Embed all texts in one lookup, since each lookup's gradient is as large as the table."""
        if not ids:
            return []
        table = self.backbone.get_input_embeddings()  # type: ignore[operator]
        words = table(upload(torch.cat(ids), table.weight.device))
        return list(words.split([len(row) for row in ids]))

    def _encode(self, words: list[Tensor]) -> list[Tensor]:
        device, lengths = words[0].device, [len(row) for row in words]
        dtype = inference_dtype(device, self._precision)
        with encoding_in(dtype, device, frozen=self.frozen, training=self.training):
            hidden = self.backbone(
                inputs_embeds=pad_rows(words),
                attention_mask=self._attention_mask(lengths, device),
            ).last_hidden_state
        if dtype != torch.float32:
            hidden = hidden.float()  # for the heads
        return [row[:length] for row, length in zip(hidden, lengths, strict=True)]

    def _attention_mask(self, lengths: list[int], device: torch.device) -> Tensor | None:
        """Given a 2-D one, transformers would wait for the device to see whether it is needed."""
        config: Any = self.backbone.config
        whole = config.model_type in _FULL_ATTENTION
        if whole and min(lengths) == max(lengths):
            return None
        mask = length_mask(lengths, max(lengths), device)
        return additive(mask[:, None, None]) if whole else mask
