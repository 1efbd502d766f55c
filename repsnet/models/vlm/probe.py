"""Taking a stock model apart, and checking that the parts compute what the whole does."""

import numpy as np
import torch
from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.models.vlm.base import Base, first_sentence
from repsnet.models.vlm.chat import Chat
from repsnet.models.vlm.language_model import CachedTree, LanguageModel
from repsnet.models.vlm.token_tree import Prompt
from repsnet.models.vlm.vision import VisionTower
from repsnet.settings.schema import Settings

# The test suite probes these pairs of a model and its language model. On a CPU, a probe of a large
# model would take minutes at every start.
TESTED = {
    ("idefics3", "llama"),
    ("smolvlm", "llama"),
    ("llava", "llama"),
    ("gemma3", "gemma3_text"),
    ("qwen2_vl", "qwen2_vl_text"),
    ("qwen2_5_vl", "qwen2_5_vl_text"),
}
_QUESTIONS = ("Is there a mass?", "Is the heart enlarged?")


def take_apart(base: Base, settings: Settings) -> tuple[Chat, VisionTower, LanguageModel]:
    """The frozen parts. `base.model` is of no use afterwards."""
    size, config = settings.images.size, base.config
    try:
        chat = Chat(base, size)
        vision = VisionTower(base, chat, size, settings.model.vlm.weights)
        language = LanguageModel(base.model, settings.train.precision).requires_grad_(False)
        if base.folder and (config.model_type, config.get_text_config().model_type) not in TESTED:
            tolerance = 1e-3 if base.model.dtype == torch.float32 else 5e-2
            if not probe_error(base, chat, vision, language, size) < tolerance:
                raise ValueError("its logits differ when its image tokens come from a cache")
    # An unknown architecture can fail in any of these ways.
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise RepsNetError(
            f'model.vlm.backbone: "{base.identity.name}", a {config.model_type} model, is not '
            f"supported ({first_sentence(error)}). Use an instruction-tuned SmolVLM, Idefics3, "
            "LLaVA, Gemma 3, Qwen2-VL or Qwen2.5-VL."
        ) from error
    vision.release(language.decoder)
    return chat, vision, language


@torch.no_grad()
def probe_error(
    base: Base, chat: Chat, vision: VisionTower, language: LanguageModel, size: int
) -> float:
    """How far our logits are from the stock model's, relative to their size.

    Ours come from two images encoded apart, and two questions in one tree that is read in steps.
    """
    noise = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    images = [Image.fromarray(one).resize((size, size)) for one in noise]
    cached = CachedTree(language, torch.cat([vision.tokens(image) for image in images]))
    ends = [
        cached.tree.add_prompt(Prompt(chat.prefix(2), 0, chat.question(one))) for one in _QUESTIONS
    ]
    first = cached.logits(ends)
    second = cached.logits([cached.tree.add(end, chat.answer("No")[0]) for end in ends])
    errors = []
    for at, question in enumerate(_QUESTIONS):
        inputs = chat.process(images, question).to(vision.device, dtype=base.model.dtype)
        length = inputs["input_ids"].shape
        for name, value in inputs.items():
            if value.shape == length:  # the answer's token, and its mask and type
                more = chat.answer("No")[0] if name == "input_ids" else int(value[0, -1])
                inputs[name] = torch.nn.functional.pad(value, (0, 1), value=more)
        stock = base.model(**inputs).logits[0, -2:].float()
        errors.append((torch.stack([first[at], second[at]]) - stock).norm() / stock.norm())
    return float(torch.stack(errors).max())
