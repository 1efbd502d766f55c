"""A Llama with fp16 weights and fused projections, for writing on an x86 CPU.

It stands in for transformers' `LlamaModel`, whose many small operations take as long as a step's
products.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, scaled_dot_product_attention
from transformers import Cache

from repsnet.models.packed_linear import Fp16Linear, merged


class PackedLlama(nn.Module):
    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.config = stock.config
        self._words: nn.Module = stock.embed_tokens
        self._rotary, self._norm = stock.rotary_emb, stock.norm
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:  # FBGEMM packs on one
            self._blocks = list(threads.map(partial(_Block, stock.config), stock.layers))

    @staticmethod
    def fits(config: Any) -> bool:
        return config.model_type == "llama" and not (config.attention_bias or config.mlp_bias)

    def get_input_embeddings(self) -> nn.Module:
        return self._words

    @torch.inference_mode()
    def forward(
        self,
        inputs_embeds: Tensor,
        attention_mask: Tensor,
        position_ids: Tensor,
        cache: Cache,
        use_cache: bool,
    ) -> SimpleNamespace:
        cosines, sines = self._rotary(inputs_embeds, position_ids)
        turns = torch.complex(cosines, sines).chunk(2, dim=-1)[0][:, None]
        hidden = inputs_embeds
        for block in self._blocks:
            hidden = block(hidden, turns, attention_mask, cache)
        return SimpleNamespace(last_hidden_state=self._norm(hidden))


class _Block:
    def __init__(self, config: Any, stock: Any) -> None:
        attention, mlp = stock.self_attn, stock.mlp
        self._number, self._width = attention.layer_idx, attention.head_dim
        self._heads = config.num_attention_heads, *[config.num_key_value_heads] * 2
        self._shape, self._epsilon = [config.hidden_size], config.rms_norm_eps
        self._attention_gain = stock.input_layernorm.weight
        self._mlp_gain, self._activation = stock.post_attention_layernorm.weight, mlp.act_fn
        turned = (self._paired(merged(one)[0]) for one in (attention.q_proj, attention.k_proj))
        self._attention_in = Fp16Linear(torch.cat([*turned, merged(attention.v_proj)[0]]), None)
        self._attention_out = Fp16Linear(*merged(attention.o_proj))
        both = torch.cat([merged(mlp.gate_proj)[0], merged(mlp.up_proj)[0]])
        self._mlp_in, self._mlp_out = Fp16Linear(both, None), Fp16Linear(*merged(mlp.down_proj))

    def _paired(self, weight: Tensor) -> Tensor:
        """RoPE turns a head's channel n with n + width / 2. Side by side, they are one complex."""
        return weight.view(-1, 2, self._width // 2, weight.shape[1]).transpose(1, 2).flatten(0, 2)

    def __call__(self, hidden: Tensor, turns: Tensor, mask: Tensor, cache: Cache) -> Tensor:
        trees, nodes, _ = hidden.shape
        normed = rms_norm(hidden, self._shape, self._attention_gain, self._epsilon)
        heads = self._attention_in(normed).view(trees, nodes, -1, self._width).transpose(1, 2)
        heads[:, : -self._heads[2]].view(torch.complex64).mul_(turns)
        queries, keys, values = heads.split_with_sizes(self._heads, dim=1)
        keys, values = cache.update(keys, values, self._number)
        attended = scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)
        hidden = self._attention_out(attended.transpose(1, 2).flatten(2)).add_(hidden)
        normed = rms_norm(hidden, self._shape, self._mlp_gain, self._epsilon)
        gates, ups = self._mlp_in(normed).chunk(2, dim=-1)
        return self._mlp_out(self._activation(gates) * ups).add_(hidden)  # type: ignore[no-any-return]
