"""What it takes to build a backbone again without the hub: everything but its weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel
from tokenizers import Tokenizer

Role = Literal["vision", "text", "decoder"]
JsonConfig = dict[str, Any]  # a checkpoint's config file, whose keys only its own library knows


class PreprocessorConfig(BaseModel):
    """The pixel statistics of a vision backbone, or the ids that frame a decoder's text."""

    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    start: int = 0
    end: int = 0


@dataclass(frozen=True)
class BackboneSpec:
    """A backbone's config, preprocessing and tokenizer, as a stored model keeps them."""

    config: str  # JSON, as transformers, timm or open_clip writes it
    inputs: PreprocessorConfig
    tokenizer_json: str | None = None

    @property
    def architecture(self) -> str:
        config = json.loads(self.config)
        if "model_cfg" in config:
            return "open_clip"
        return str(config.get("model_type") or config.get("architecture"))

    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer_json or "")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a report is text, not a command
        return tokenizer

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        (folder / "config.json").write_text(self.config, "utf-8")
        (folder / "inputs.json").write_text(self.inputs.model_dump_json(indent=2), "utf-8")
        if self.tokenizer_json:
            (folder / "tokenizer.json").write_text(self.tokenizer_json, "utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        tokenizer = folder / "tokenizer.json"
        return cls(
            (folder / "config.json").read_text("utf-8"),
            PreprocessorConfig.model_validate_json((folder / "inputs.json").read_bytes()),
            tokenizer.read_text("utf-8") if tokenizer.exists() else None,
        )
