"""Each architecture's language model is checkpointed. Its vision tower keeps nothing anyway."""

import pytest
import torch

from repsnet.models.vlm.token_tree import Prompt, pack
from repsnet.training.dry_run import PeakBytes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("architecture", ["idefics3", "llava", "gemma3", "qwen2_5_vl"])
def test_checkpointing_saves_memory_and_changes_nothing(
    architecture, base_folder, make_vlm, assert_checkpointing_works
):
    model = make_vlm(
        f"model.vlm.backbone={base_folder(architecture)}", "images.size=56", tuned=True
    )
    with PeakBytes() as tensors:
        tokens = model.train().vision(torch.zeros(1, 3, 56, 56, dtype=torch.uint8))
    assert tensors.held == tokens.nbytes
    prompt = Prompt(model.chat.prefix(1), 0, model.chat.question("Is there a mass?"))
    trees, _ = pack([prompt], [model.chat.answer("No")])
    assert_checkpointing_works(model.language, lambda language: language(trees, tokens[0, 1:]))
