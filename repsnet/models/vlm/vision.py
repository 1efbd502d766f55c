"""The base's frozen vision tower as an image encoder, and a trained adapter on its tokens."""

import hashlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Self

import torch
from PIL import Image
from torch import Tensor, nn

from repsnet.errors import RepsNetError
from repsnet.models.image_tokens import Moments
from repsnet.models.vlm.base import Base
from repsnet.models.vlm.chat import Chat


class VisionTower(nn.Module):
    """Gives each channel's strongest response, then the tokens that the language model reads."""

    def __init__(self, base: Base, chat: Chat, size: int, weights: str) -> None:
        super().__init__()
        self.backbone, self._chat = base.model.base_model.requires_grad_(False), chat
        self.channels: int = base.model.get_input_embeddings().embedding_dim
        self._arguments = set(inspect.signature(self.backbone.get_image_features).parameters)
        self._identity = f"vlm {base.identity.revision} {size} {weights}"
        # Checkpoints hold buffers and no frozen weights, so this tells what they were trained on.
        self.revision = nn.Buffer(torch.tensor([*base.identity.revision.encode()]))
        self.register_load_state_dict_pre_hook(VisionTower._check_revision)  # type: ignore[no-untyped-call]
        self.eval()

    def _check_revision(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        held = state.get(f"{prefix}revision", self.revision), self.revision
        began, found = (bytes(one.tolist()).decode() for one in held)
        if began != found:
            raise RepsNetError(
                f"this run began on revision {began} of its base model, which is now {found}. Go "
                "on with a copy of that revision, or pass --overwrite to start again."
            )

    @property
    def regions(self) -> int:
        return self._chat.regions

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def release(self, language_model: nn.Module) -> None:
        """Keep only what encodes images."""
        for parent in list(self.modules()):
            for name, child in list(parent.named_children()):
                if child is language_model:
                    setattr(parent, name, None)

    def forward(self, pixels: Tensor) -> Tensor:
        """Rounded as the cache holds them, so cached and fresh features agree."""
        images = [Image.fromarray(one.permute(1, 2, 0).cpu().numpy()) for one in pixels]
        with torch.no_grad():
            regions = torch.stack([self.tokens(image) for image in images]).float()
        tokens = torch.cat([regions.amax(dim=1, keepdim=True), regions], dim=1)
        limit = torch.finfo(torch.float16).max
        return tokens.clamp(-limit, limit).half().float()

    def tokens(self, image: Image.Image) -> Tensor:
        """(regions, channels), through the base's own processor."""
        inputs = self._chat.process([image]).to(self.device, dtype=self.backbone.dtype)
        wanted = {name: value for name, value in inputs.items() if name in self._arguments}
        pieces = self.backbone.get_image_features(**wanted, return_dict=True).pooler_output
        return torch.cat(list(pieces)).reshape(self.regions, self.channels)

    def fingerprint(self) -> str:
        return hashlib.sha256(self._identity.encode()).hexdigest()


class ImageAdapter(nn.Module):
    """A residual linear map of image tokens, which starts as the identity.

    It reads how a token differs from the training images' mean at its place. Radiographs share so
    much that a lesion is otherwise a small part of a token.
    """

    def __init__(self, regions: int, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(channels, channels))
        self.mean = nn.Buffer(torch.zeros(regions, channels))
        self.std = nn.Buffer(torch.ones(channels))
        self.scale = nn.Buffer(torch.ones(()))  # of the tokens, which differs between bases

    def fit(self, batches: Iterable[Tensor]) -> None:
        """From (images, regions, channels) at a time."""
        moments = Moments()
        for tokens in batches:
            moments.add(tokens.float())
        self.mean.copy_(moments.mean)
        spread = moments.variance.mean(dim=0).sqrt()
        self.scale.copy_((moments.variance + moments.mean**2).mean().sqrt())
        # Where the sample hardly varies, the next image must not explode.
        self.std.copy_(spread.clamp(min=max(0.01 * float(self.scale), 1e-6)))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.scale * (((tokens - self.mean) / self.std) @ self.weight.T)
