"""Finds an encoder's blocks, and freezes the weights that training must not change."""

from itertools import takewhile

from torch import nn

from repsnet.errors import RepsNetError
from repsnet.models.encoders.spec import Role
from repsnet.settings.schema import EncoderConfig


def find_blocks(module: nn.Module) -> list[nn.Module]:
    """The repeated units of a network, in order: list members whose class is a Layer or Block."""
    listed = isinstance(module, nn.ModuleList | nn.Sequential)
    blocks = []
    for child in module.children():
        is_block = listed and type(child).__name__.endswith(("Layer", "Block"))
        blocks += [child] if is_block else find_blocks(child)
    return blocks


def freeze(backbone: nn.Module, role: Role, settings: EncoderConfig) -> nn.Module:
    """Freeze all of it, none of it, or all that comes before its last `tuned_blocks`."""
    backbone.requires_grad_(not settings.frozen)
    if settings.tuned_blocks:
        blocks = find_blocks(backbone)
        # Batch norm's statistics would move in the frozen blocks too.
        if not blocks or any(isinstance(one, nn.BatchNorm2d) for one in backbone.modules()):
            raise RepsNetError(
                f"model.{role}.tuned_blocks needs a ViT, a BERT or another encoder of blocks "
                f"without batch norm, and {settings.backbone} is none. Set it to null, to train "
                "the whole encoder."
            )
        first = next(blocks[-settings.tuned_blocks :][0].parameters())
        for parameter in takewhile(lambda one: one is not first, backbone.parameters()):
            parameter.requires_grad_(False)
    return backbone
