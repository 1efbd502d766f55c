"""A base model's processor and chat template, as tokens in which a user's text stays text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image
from tokenizers import Tokenizer
from transformers import BatchFeature, PreTrainedConfig

from repsnet.errors import RepsNetError
from repsnet.models.vlm.base import Base

_MARK = "Placeholder"  # stands for a message's text while the template is taken apart
_IDEFICS = ("idefics3", "smolvlm")
_QWEN = ("qwen2_vl", "qwen2_5_vl")


@dataclass(frozen=True)
class Prefix:
    """What the template puts before the user's text, for some number of images."""

    tokens: list[int | None]  # None where an image's token goes
    positions: list[tuple[int, ...]]  # one axis, or three for Qwen's M-RoPE
    bidirectional: bool  # an image's tokens all see each other, as in Gemma 3


def check_image_size(config: PreTrainedConfig, size: int) -> None:
    if (side := _token_side(config)) and size % side:
        raise RepsNetError(
            f"images.size={size}: this model reads images in squares of {side} pixels. "
            f"Set a multiple of that, such as {max(1, round(size / side)) * side}."
        )


def _token_side(config: Any) -> int | None:
    """The pixels along one image token, in a model that takes images of any size."""
    if config.model_type in _IDEFICS:
        return int(config.vision_config.patch_size * config.scale_factor)
    if config.model_type in _QWEN:
        return int(config.vision_config.patch_size * config.vision_config.spatial_merge_size)
    return None


class Chat:
    """Tokenises one turn of a user, with images and then text, and the assistant's answer."""

    def __init__(self, base: Base, size: int) -> None:
        config, self._processor, self._size = base.config, base.processor, size
        check_image_size(config, size)
        self._image_options: dict[str, object] = {}
        if side := _token_side(config):  # each image is read whole, at the size that it has
            self._image_options["do_resize"] = False
            if config.model_type in _IDEFICS:
                whole = {"do_image_splitting": False, "max_image_size": {"longest_edge": size}}
                self._image_options |= whole
                self._processor.image_seq_len = (size // side) ** 2
        self._image_token = config.image_token_id
        self._rope_index = getattr(base.model.base_model, "get_rope_index", None)
        self._prefixes: dict[int, Prefix] = {}

        tokenizer = self._processor.tokenizer
        self._stock, self._plain = (_copy(tokenizer.backend_tokenizer) for _ in range(2))
        asked = self._render(1, _MARK)
        self._before, self._after = asked.split(_MARK)
        added = self._stock.get_added_tokens_decoder()
        used = {*self.process([self._blank()], _MARK)["input_ids"][0].tolist()}
        self.control = frozenset(
            token
            for token, one in added.items()
            if one.special or (token in used and one.content.strip())
        )
        self._plain.add_special_tokens([added[token].content for token in self.control])
        self._plain.encode_special_tokens = True

        _, between, closing = self._render(1, _MARK, _MARK).split(_MARK)
        if not between.startswith(self._after):
            raise ValueError("its chat template opens an answer in two ways")
        self._gap = between.removeprefix(self._after)
        ends = [token for token in self._encode(self._stock, closing).ids if token in self.control]
        self.end: int = ends[0] if ends else int(tokenizer.eos_token_id)
        self.vocabulary_size: int = self._stock.get_vocab_size()
        self.regions = self.prefix(1).tokens.count(None)

    def process(self, images: Sequence[Image.Image], text: str = _MARK) -> BatchFeature:
        """The stock processor's inputs. Control tokens in `text` would take effect here."""
        prompt, start = self._render(len(images), text), self._processor.tokenizer.bos_token
        inputs: BatchFeature = self._processor(
            text=[prompt],
            images=[list(images)],
            add_special_tokens=not (start and prompt.startswith(start)),
            return_tensors="pt",
            **self._image_options,
        )
        return inputs

    def prefix(self, images: int) -> Prefix:
        if images not in self._prefixes:
            self._prefixes[images] = self._build_prefix(images)
        return self._prefixes[images]

    def question(self, text: str) -> list[int]:
        """All that follows the prefix, up to the answer's first token."""
        before = self._before.rstrip(" ")  # a space belongs to the token after it
        return self._tokens(before, self._before[len(before) :] + text.strip(), self._after)

    def answer(self, text: str) -> list[int]:
        """With the end token."""
        return [*self._tokens(self._after, self._gap + text.strip(), ""), self.end]

    def cut(self, text: str, most: int) -> str:
        """The start of the text that `most` tokens hold."""
        offsets = self._encode(self._plain, text).offsets
        return text if len(offsets) <= most else text[: offsets[most][0]]

    def detokenise(self, tokens: Sequence[int]) -> str:
        text: str = self._plain.decode([token for token in tokens if token not in self.control])
        return text.strip()

    def _tokens(self, before: str, text: str, after: str) -> list[int]:
        """Those of `text + after`. They depend on what stands before, so that is read too."""
        whole, tokens = self._encode(self._stock, before + text + after), []
        for token, (start, end) in zip(whole.ids, whole.offsets, strict=True):
            if end <= len(before):
                continue
            if token in self.control and start < len(before) + len(text):
                spelt = self._encode(self._plain, (before + text + after)[start:end]).ids
                tokens += [one for one in spelt if one not in self.control]
            else:
                tokens.append(token)
        return tokens

    def _build_prefix(self, images: int) -> Prefix:
        inputs, rest = self.process([self._blank()] * images), self.question(_MARK)
        tokens = inputs["input_ids"][0].tolist()
        if tokens[-len(rest) :] != rest or self._image_token not in tokens[: -len(rest)]:
            raise ValueError("its chat template does not put the images before the text")
        positions: list[tuple[int, ...]] = [(at,) for at in range(len(tokens))]
        if self._rope_index:
            positions = list(map(tuple, self._rope_index(**inputs)[0][:, 0].T.tolist()))
        return Prefix(
            [None if token == self._image_token else token for token in tokens[: -len(rest)]],
            positions[: -len(rest)],
            bidirectional="token_type_ids" in inputs and bool(inputs["token_type_ids"].any()),
        )

    def _render(self, images: int, question: str, answer: str | None = None) -> str:
        parts = [*[{"type": "image"}] * images, {"type": "text", "text": question}]
        messages = [{"role": "user", "content": parts}]
        if answer:
            messages.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
        return str(self._processor.apply_chat_template(messages, add_generation_prompt=not answer))

    def _blank(self) -> Image.Image:
        return Image.new("RGB", (self._size, self._size))

    @staticmethod
    def _encode(tokenizer: Tokenizer, text: str) -> Any:
        return tokenizer.encode(text, add_special_tokens=False)


def _copy(tokenizer: Tokenizer) -> Tokenizer:
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_padding()
    copy.no_truncation()
    return copy
