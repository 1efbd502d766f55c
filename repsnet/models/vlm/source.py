"""The base as a backbone that can be checked, and copied to a mirror."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from repsnet.models.encoders.snapshots import BackboneSource
from repsnet.models.vlm.base import download_base, fetch_base, fetch_config
from repsnet.settings.schema import VlmConfig


@dataclass(frozen=True)
class BaseSource(BackboneSource):
    settings: VlmConfig

    @classmethod
    def named_in(cls, settings: VlmConfig) -> Self:
        return cls("vlm", settings.backbone, settings.revision, settings)

    def check_config(self, mirror: str | None) -> None:
        fetch_config(self.settings, mirror)

    def count_weights(self, mirror: str | None) -> int:
        return int(fetch_base(self._unquantised, mirror).model.num_parameters())

    def download(self, folder: Path) -> str:
        return download_base(self._unquantised, folder).revision

    @property
    def _unquantised(self) -> VlmConfig:
        """QLoRA needs a GPU, which the machine that copies or checks may not have."""
        weights = "bf16" if self.settings.weights == "nf4" else self.settings.weights
        return self.settings.model_copy(update={"weights": weights})
