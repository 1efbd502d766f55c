"""The language decoder, conditioned by a prefix (RepsNet) or by cross-attention (ImageCLEF)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from transformers import PreTrainedModel
from transformers.cache_utils import Cache
from transformers.pytorch_utils import Conv1D

from repsnet.models.encoders.backbones import Backbone
from repsnet.models.gpu_path import takes_gpu_path
from repsnet.models.repsnet.kv_cache import PrefixLayer
from repsnet.models.repsnet.memory import Memory, round_up
from repsnet.models.repsnet.token_vocabulary import TokenVocabulary
from repsnet.models.transfer import additive, upload
from repsnet.settings.schema import DecoderConfig

_IGNORED = -100
_CHUNK = 6  # texts of similar length share a pass, so that little of it is padding
_MOST_LOGITS = 2**28  # in a pass: their backward pass makes two more copies, of 1 GiB each


class Decoder(nn.Module):
    def __init__(
        self, backbone: Backbone, settings: DecoderConfig, vocabulary: TokenVocabulary, width: int
    ) -> None:
        super().__init__()
        assert isinstance(backbone.module, PreTrainedModel)
        self.backbone: PreTrainedModel = backbone.module
        self.spec, self.vocabulary = backbone.spec, vocabulary
        config = self.backbone.config
        self.longest: int = config.max_position_embeddings - 1
        self.width: int = config.hidden_size
        self.layers: int = config.num_hidden_layers
        self.heads: int = config.num_attention_heads
        self.head_width = self.width // self.heads
        _keep_tokens(self.backbone, vocabulary.tokens)
        if settings.lora_rank:
            _add_lora(self.backbone, settings.lora_rank)
        self.prefix: nn.Linear | None = None
        self.memory_width: int = config.hidden_size
        if settings.conditioning == "prefix":
            self.prefix = nn.Linear(width, self.layers * 2 * self.heads * self.head_width)
            nn.init.normal_(self.prefix.weight, std=0.3 / width**0.5)  # start near the stock model
            self.memory_width = width

    def prefix_layers(self, memory: Memory) -> Tensor:
        """(layers, keys and values, texts, heads, prefix length, head width)."""
        shape = (self.layers, 2, self.heads, self.head_width)
        if self.prefix is None:
            flat = memory.tokens.new_empty(len(memory.tokens), 0, *shape)
        else:
            flat = self.prefix(memory.tokens).unflatten(-1, shape)
        return flat.permute(2, 3, 0, 4, 1, 5)

    def logits(
        self, memory: Memory, tokens: Tensor, positions: Tensor, mask: Tensor, cache: Cache | None
    ) -> Tensor:
        """Logits after each of `tokens`. `mask` covers what is cached, and then these."""
        given = {}
        if self.prefix is None:
            shown = additive(memory.mask[:, None, None])
            given = {"encoder_hidden_states": memory.tokens, "encoder_attention_mask": shown}
        words = self.backbone.get_input_embeddings()(tokens)
        if memory.findings_bias is not None:
            words = words + memory.findings_bias[:, None]
        output = self.backbone(
            inputs_embeds=words,
            position_ids=positions.expand_as(tokens),
            attention_mask=mask,
            cache=cache,
            use_cache=bool(cache),
            **given,
        )
        return output.logits.float()  # type: ignore[no-any-return]

    def prefix_mask(self, memory: Memory) -> Tensor:
        return memory.mask[:, :0] if self.prefix is None else memory.mask

    def forward(self, memory: Memory, tokens: Tensor) -> Tensor:
        """Teacher forcing: (texts, length) to (texts, length, vocabulary)."""
        cache, length = None, tokens.shape[1]
        if self.prefix is not None:
            cache = Cache(layers=[PrefixLayer(*layer) for layer in self.prefix_layers(memory)])
        # Given a 2-D mask, transformers would wait for the device to see whether it is needed.
        shown, positions = self.prefix_mask(memory), torch.arange(length, device=tokens.device)
        causal = pad(positions <= positions[:, None], (shown.shape[1], 0), value=True)
        mask = additive(pad(shown, (0, length), value=True)[:, None, None] & causal)
        return self.logits(memory, tokens, positions, mask, cache)

    def text_losses(self, memory: Memory, texts: Sequence[Sequence[int]]) -> Tensor:
        """Each text's negative log-likelihood, summed over its tokens."""
        # On a GPU, launches cost more than padding.
        if takes_gpu_path(memory.tokens.device) or len(texts) <= _CHUNK:
            size = max(1, _MOST_LOGITS // (max(map(len, texts)) * len(self.vocabulary.tokens)))
            if len(texts) <= size:
                return self._in_one_pass(memory, texts)
            runs = (slice(start, start + size) for start in range(0, len(texts), size))
            return torch.cat([self._in_one_pass(memory[run], texts[run]) for run in runs])
        order = torch.tensor([len(text) for text in texts]).argsort(stable=True)
        losses = [
            self._in_one_pass(memory[rows].trimmed(), [texts[row] for row in rows.tolist()])
            for rows in order.tensor_split(-(-len(texts) // _CHUNK))
        ]
        return torch.cat(losses)[order.argsort()]

    def _in_one_pass(self, memory: Memory, texts: Sequence[Sequence[int]]) -> Tensor:
        length = min(round_up(max(map(len, texts))), self.longest)
        start = self.vocabulary.start
        padded = [[start, *text, *[_IGNORED] * (length - len(text))] for text in texts]
        tokens = upload(padded, memory.tokens.device)
        logits, targets = self(memory, tokens[:, :-1].clamp(min=0)), tokens[:, 1:]
        losses = cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        return losses.view_as(targets).sum(dim=1)


def _keep_tokens(model: PreTrainedModel, tokens: Sequence[int]) -> None:
    """Cut both embeddings to `tokens`: the decoder reads nothing but what it can write."""
    inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
    rows = torch.tensor(tokens)
    embedding = nn.Embedding.from_pretrained(inputs.weight.detach()[rows], freeze=False)  # type: ignore[operator]
    head = nn.Linear(outputs.in_features, len(rows), bias=outputs.bias is not None)
    tied = model.config.tie_word_embeddings
    head.weight = embedding.weight if tied else nn.Parameter(outputs.weight.detach()[rows])
    if outputs.bias is not None:
        head.bias = nn.Parameter(outputs.bias.detach()[rows])
    model.set_input_embeddings(embedding)
    model.set_output_embeddings(head)


def _add_lora(model: PreTrainedModel, rank: int) -> None:
    from peft import LoraConfig, inject_adapter_in_model  # slow to import, and seldom needed

    head = model.get_output_embeddings()
    targets = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D) and module is not head and "cross" not in name
    }
    transposed = any(isinstance(module, Conv1D) for module in targets.values())
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules=list(targets), fan_in_fan_out=transposed
    )
    inject_adapter_in_model(config, model)
    for name, parameter in model.named_parameters():
        if "cross" in name:  # new layers have nothing to adapt
            parameter.requires_grad_(True)
