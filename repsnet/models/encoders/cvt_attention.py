"""SDPA for CvT, whose attention transformers computes only eagerly.

At 384 pixels its first block would hold 21 million attention weights for each image.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.cvt.modeling_cvt import CvtSelfAttention

from repsnet.models.gpu_path import takes_gpu_path


def fuse_attention(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is CvtSelfAttention:
            module.__class__ = _FusedAttention


class _FusedAttention(CvtSelfAttention):
    def forward(self, hidden_state: Tensor, height: int, width: int) -> Tensor:
        if not takes_gpu_path(hidden_state.device):
            return super().forward(hidden_state, height, width)  # type: ignore[no-any-return, no-untyped-call]
        leading, cells = hidden_state.tensor_split([-height * width], dim=1)  # any class token
        feature_map = cells.mT.unflatten(2, (height, width))

        def heads(convolution: nn.Module, linear: nn.Module) -> Tensor:
            grid = convolution(feature_map)
            tokens: Tensor = linear(torch.cat([leading, grid], dim=1) if leading.numel() else grid)
            return torch.unflatten(tokens, 2, (self.num_heads, -1)).transpose(1, 2)

        attended = scaled_dot_product_attention(
            heads(self.convolution_projection_query, self.projection_query),
            heads(self.convolution_projection_key, self.projection_key),
            heads(self.convolution_projection_value, self.projection_value),
            dropout_p=self.dropout.p if self.training else 0.0,
            scale=self.scale,
        )
        return attended.transpose(1, 2).flatten(2)
