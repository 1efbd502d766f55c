"""The image encoder: one adapter that gives any backbone's tokens on a fixed grid."""

import hashlib
from typing import Self

import torch
from torch import Tensor, nn

from repsnet.errors import RepsNetError
from repsnet.models.encoders.backbones import Backbone
from repsnet.models.encoders.block_outputs import block_outputs, watch_blocks
from repsnet.models.encoders.freezing import freeze
from repsnet.models.encoders.layout import TokenLayout, find_layout
from repsnet.models.encoders.transformers_vision import hidden_state
from repsnet.models.image_tokens import pool_regions
from repsnet.models.transfer import upload
from repsnet.settings.schema import VisionConfig

_LAYOUTS: dict[tuple[str, int | None, int], TokenLayout] = {}  # by config, layers and image size


class VisionEncoder(nn.Module):
    """Any vision backbone, as a summary token and a fixed grid of region tokens for each image."""

    def __init__(self, backbone: Backbone, settings: VisionConfig, size: int) -> None:
        super().__init__()
        self._layout = _fit_to_size(backbone, settings, size)
        self.backbone = freeze(backbone.module, "vision", settings)
        self.spec = backbone.spec
        self.frozen, self.grid, self.size = settings.frozen, settings.grid, size
        self._freeze_batch_norm = settings.freeze_batch_norm
        self._joined = sorted(set(settings.joined))
        watch_blocks(self.backbone, self._joined)
        self.channels = self._layout.channels * (1 + len(self._joined))
        inputs = backbone.spec.inputs
        self.mean = nn.Buffer(torch.tensor(inputs.mean)[:, None, None], persistent=False)
        self.std = nn.Buffer(torch.tensor(inputs.std)[:, None, None], persistent=False)

    @property
    def regions(self) -> int:
        return self.grid**2

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def has_class_token(self) -> bool:
        """Whether the summary is the backbone's class token, or else each channel's maximum."""
        return self._layout.has_class_token

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.frozen)
        for module in self.modules():
            if self._freeze_batch_norm and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        """8-bit pixels (images, 3, size, size) to tokens (images, 1 + grid², channels)."""
        pixels = (upload(pixels, self.device) / 255 - self.mean) / self.std
        if not self.frozen:
            return self._tokens(pixels)
        # Rounded as the cache holds them, so cached and fresh features agree.
        with torch.no_grad():
            limit = torch.finfo(torch.float16).max
            return self._tokens(pixels).float().clamp(-limit, limit).half().float()

    def _tokens(self, pixels: Tensor) -> Tensor:
        with block_outputs() as earlier:
            hidden = hidden_state(self.backbone, pixels)
        if hidden.ndim == 3 and hidden.shape[1:] != self._layout.shape:
            raise _unplaced(self.spec.architecture, self.size)  # a later block drops or adds tokens
        if earlier:
            if hidden.ndim != 3 or any(one.shape != hidden.shape for one in earlier):
                raise RepsNetError(
                    f"model.vision.joined: the blocks of {self.spec.architecture} do not keep one "
                    "sequence of tokens. Set model.vision.joined=[], or use a ViT."
                )
            hidden = torch.cat([*earlier, hidden], dim=-1)
        regions = self._layout.regions(hidden)
        # The heads take the regions' mean as well, so a maximum adds more than a mean would.
        summary = hidden[:, :1] if self.has_class_token else regions.amax(dim=1, keepdim=True)
        return torch.cat([summary, pool_regions(regions, self.grid)], dim=1)

    def fingerprint(self) -> str:
        """A hash of the weights and preprocessing, which keys the feature cache."""
        digest = hashlib.sha256(f"{self.size} {self.grid} {self.spec.inputs}".encode())
        digest.update(bytes(self._joined))
        for name, tensor in self.state_dict().items():
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()


def _fit_to_size(backbone: Backbone, settings: VisionConfig, size: int) -> TokenLayout:
    """Resize the backbone's position table if it asks for that, and find its tokens' layout."""
    module, key = backbone.module, (backbone.spec.config, settings.layers, size)
    try:
        if resize := getattr(module, "set_input_size", None):
            resize(size)
        layout = _LAYOUTS.get(key) or find_layout(module, size)
    except (
        RuntimeError,
        ValueError,
        TypeError,
        LookupError,
        AssertionError,
        AttributeError,
    ) as error:
        cause = str(error).strip().partition("\n")[0][:160].rstrip(".")
        trained = getattr(getattr(module, "config", None), "image_size", None)
        hint = f" ({trained})" if trained and trained != size else ""
        raise RepsNetError(
            f"images.size: {settings.backbone} cannot read RGB images of {size} pixels ({cause}). "
            f"Set images.size to the size that it was trained on{hint}, or use another encoder."
        ) from error
    if layout is None:
        raise _unplaced(settings.backbone, size, cut=bool(settings.layers))
    _LAYOUTS[key] = layout
    return layout


def _unplaced(name: str, size: int, *, cut: bool = False) -> RepsNetError:
    remedy = "Try model.vision.layers=null, or use" if cut else "Use"
    return RepsNetError(
        f"model.vision.backbone: the tokens that {name} gives at {size} pixels do not lie on a "
        f"grid over the image, so its regions cannot be read. {remedy} another encoder."
    )
