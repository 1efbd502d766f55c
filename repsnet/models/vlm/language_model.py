"""The base's language model, run on token trees: whole for training, stepwise for decoding."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from transformers import Cache, DynamicCache

from repsnet.devices import computing_in, inference_dtype
from repsnet.models.decoding import decoding_bytes, growing_attention
from repsnet.models.packed_linear import can_pack, copy_with, in_fp16
from repsnet.models.transfer import upload
from repsnet.models.vlm.chat import Chat
from repsnet.models.vlm.packed_llama import PackedLlama
from repsnet.models.vlm.token_tree import Prompt, TokenTree
from repsnet.settings.schema import DecodingConfig, VlmConfig

# A tree's attention is computed densely, so a large one wastes more than its batching saves.
_TREE_TOKENS = {"cpu": 640, "cuda": 8192}
_TREE_PROMPTS = 32


class LanguageModel(nn.Module):
    def __init__(self, stock: Any, precision: str = "auto") -> None:
        super().__init__()
        self._precision = precision
        self._held: torch.dtype = stock.dtype
        self.decoder, self.head = stock.get_decoder(), stock.get_output_embeddings()
        config = self.decoder.config
        self.longest: int = config.max_position_embeddings
        self._layer_types = set(getattr(config, "layer_types", None) or ())
        self._window = getattr(config, "sliding_window", None)
        self._cap = getattr(config, "final_logit_softcapping", None)
        if other := self._layer_types - {"full_attention", "sliding_attention"}:
            raise ValueError(f"it has {min(other)} layers")

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.decoder.layers)

    def add_lora(self, settings: VlmConfig) -> None:
        tuned = self.blocks[-(settings.tuned_blocks or 0) :]
        linear = {one for block in tuned for one in block.modules() if isinstance(one, nn.Linear)}
        names = [name for name, module in self.decoder.named_modules() if module in linear]
        rank = settings.lora_rank
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names)
        inject_adapter_in_model(config, self.decoder)
        for weight in self.parameters():
            if weight.requires_grad:  # small steps would vanish in a base's bf16
                weight.data = weight.data.float()

    def packed(self) -> Self:
        """A copy for writing, with LoRA merged into fp16 weights, or itself where none can be."""
        if not can_pack(self):
            return self
        if not PackedLlama.fits(self.decoder.config):
            return copy_with(self, in_fp16(self))
        return copy_with(self, {self.decoder: PackedLlama(self.decoder), **in_fp16(self.head)})

    def forward(
        self, trees: Sequence[TokenTree], images: Tensor, cache: Cache | None = None
    ) -> Tensor:
        """Hidden states (trees, nodes, width), of the nodes that `cache` does not hold yet."""
        start, width = cache.get_seq_length() if cache else 0, max(map(len, trees))

        def padded(rows: list[list[Any]], first: int = start) -> Tensor:
            filled = [(row + row[-1:] * (width - len(row)))[first:] for row in rows]
            return upload(filled, images.device)

        tokens = padded([tree.tokens for tree in trees])
        embedded = self.decoder.get_input_embeddings()(tokens.clamp(min=0))
        spliced = images[(-1 - tokens).clamp(min=0)].to(embedded.dtype)
        embedded = torch.where(tokens[..., None] < 0, spliced, embedded)
        positions = padded([tree.positions for tree in trees]).permute(2, 0, 1)

        def bias(visible: Tensor) -> Tensor:
            return torch.where(visible, 0, -torch.inf)[:, None].to(embedded.dtype)

        visible = upload(torch.stack([one.visible(start, width) for one in trees]), images.device)
        mask: Tensor | dict[str, Tensor] = bias(visible)
        if self._window and self._layer_types != {"full_attention"}:
            depths = padded([tree.depths for tree in trees], 0)
            near = bias(visible & (depths[:, start:, None] - self._window < depths[:, None]))
            both = {"full_attention": bias(visible), "sliding_attention": near}
            mask = both if self._layer_types else near
        hidden: Tensor = self.decoder(
            inputs_embeds=embedded,
            attention_mask=mask,
            position_ids=positions.squeeze(0),
            cache=cache,
            use_cache=cache is not None,
        ).last_hidden_state
        return hidden

    def inferring(self, device: torch.device) -> AbstractContextManager[object]:
        """Autocast to bf16 for an fp32 base. Never to fp16, in which Gemma and others overflow."""
        dtype = self._computed_in(inference_dtype(device, self._precision))
        return nullcontext() if dtype == self._held else computing_in(dtype, device)

    def text_bytes(self, prompt: int, decoding: DecodingConfig, dtype: torch.dtype) -> int:
        config = self.decoder.config
        return decoding_bytes(config, prompt, config.vocab_size, decoding, self._computed_in(dtype))

    def _computed_in(self, offered: torch.dtype) -> torch.dtype:
        return offered if offered == torch.bfloat16 else self._held

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.head(hidden).float()
        return (logits / self._cap).tanh() * self._cap if self._cap else logits


class CachedTree:
    """A token tree that grows, with the keys and values of the nodes that have been read."""

    def __init__(self, language: LanguageModel, images: Tensor) -> None:
        self.tree, self.device = TokenTree(), images.device
        self._language, self._images = language, images
        self._cache = DynamicCache()
        self._hidden: list[Tensor] = []

    def logits(self, nodes: Sequence[int]) -> Tensor:
        """(nodes, vocabulary), for the token after each."""
        if len(self._hidden) < len(self.tree):
            with self._language.inferring(self.device), growing_attention(self.device):
                hidden = self._language([self.tree], self._images, self._cache)[0]
            self._hidden += hidden
        return self._language.logits(torch.stack([self._hidden[node] for node in nodes]))


def tree_sized(prompts: Sequence[Prompt], device: torch.device) -> Iterator[range]:
    """Runs of prompts that make a tree of a good size."""
    most, first, tokens = _TREE_TOKENS.get(device.type, _TREE_TOKENS["cpu"]), 0, 0
    for at, prompt in enumerate(prompts):
        shares = at > 0 and prompt.first_image_token == prompts[at - 1].first_image_token
        if at - first == _TREE_PROMPTS or (tokens >= most and not shares):
            yield range(first, at)
            first, tokens = at, 0
        tokens += len(prompt.text) if shares else len(prompt)
    if prompts:
        yield range(first, len(prompts))


class TreeDecodingState:
    """A `DecodingState` whose beams are branches of one tree, so no cache is ever reordered."""

    def __init__(
        self, cached: CachedTree, prompts: Sequence[Prompt], chat: Chat, beams: int, max_tokens: int
    ) -> None:
        self.texts, self.max_tokens = len(prompts), max_tokens
        self.start = self.end = chat.end  # the prompts are whole, so no start token is read
        self._cached, self._beams, self._started = cached, beams, False
        self._unwritten, self._known = sorted(chat.control - {chat.end}), chat.vocabulary_size
        ends = [cached.tree.add_prompt(prompt) for prompt in prompts]
        self._nodes = [node for node in ends for _ in range(beams)]

    def step(self, last: list[int]) -> Tensor:
        if self._started:
            self._nodes = list(map(self._cached.tree.add, self._nodes, last))
        self._started = True
        logits = self._cached.logits(self._nodes)
        logits[:, self._known :] = -torch.inf
        logits[:, [token for token in self._unwritten if token < logits.shape[1]]] = -torch.inf
        return logits

    def follow(self, parents: list[int]) -> None:
        self._nodes = [self._nodes[parent] for parent in parents]

    def keep(self, texts: list[int]) -> None:
        beams = self._beams
        self._nodes = [self._nodes[text * beams + n] for text in texts for n in range(beams)]
