"""A preset's backbones in a plain transformers loop: the peer of `gpu.py`.

It has a linear projection in place of the fusion and the heads, and like repsnet it reads a frozen
encoder's features from a cache. A prefix goes in as embeddings, as transformers takes one.
"""

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from repsnet.models.encoders.backbones import build_backbone, fetch_spec
from repsnet.models.encoders.transformers_vision import hidden_state
from repsnet.models.image_tokens import pool_regions
from repsnet.settings.schema import DecodingConfig, Settings
from repsnet.training.stand_in import IMAGES

QUESTION_TOKENS = 32  # with the context and the findings, in a vision-language model's prompt


class PlainLoop(nn.Module):
    def __init__(self, settings: Settings, regions: int, channels: int) -> None:
        super().__init__()
        model, self.settings = settings.model, settings
        self.vision = self.text = None
        self.crosses = model.decoder.conditioning == "cross-attention"
        self.cached = IMAGES * regions, channels
        if model.family == "vlm":
            config = AutoConfig.from_pretrained(model.vlm.backbone).text_config
            self.decoder = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            self.project, rank, self.words = nn.Identity(), model.vlm.lora_rank, QUESTION_TOKENS
        else:
            config = AutoConfig.from_pretrained(
                model.decoder.backbone, add_cross_attention=self.crosses
            )
            self.decoder = AutoModelForCausalLM.from_config(config)
            self.project, rank = nn.Linear(channels, config.hidden_size), model.decoder.lora_rank
            self.words = model.prior.neighbours * model.prior.tokens
            self.cached = IMAGES * model.decoder.image_grid**2, channels
        if not model.vision.frozen:
            spec = fetch_spec("vision", model.vision.backbone)
            self.vision = build_backbone("vision", spec, model).module
        if not model.text.frozen and self.words:
            self.text = AutoModel.from_config(AutoConfig.from_pretrained(model.text.backbone))
        for one in (self.vision, self.text, self.decoder):
            offered = getattr(one, "supports_gradient_checkpointing", False)
            if offered and settings.train.gradient_checkpointing:
                one.activation_checkpointing_enable()
        if rank:
            transposed = config.model_type == "gpt2"
            lora = LoraConfig(r=rank, target_modules="all-linear", fan_in_fan_out=transposed)
            self.decoder = get_peft_model(self.decoder, lora)
        self.optimiser = torch.optim.AdamW(self.trained, lr=1e-5, fused=True)

    @property
    def trained(self) -> list[nn.Parameter]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    def images(self, studies: int) -> Tensor:
        """As a data loader would give them, on the host."""
        if self.vision is None:
            return torch.randn(studies, *self.cached).half()
        side = self.settings.images.size
        return torch.randint(256, (studies, IMAGES, 3, side, side), dtype=torch.uint8)

    def tokens(self, studies: int, length: int) -> Tensor:
        return torch.randint(8, 256, (studies, length), device=self.decoder.device)

    def memory(self, images: Tensor) -> Tensor:
        studies, features = len(images), images.to(self.decoder.device).float()
        if self.vision is not None:
            maps = hidden_state(self.vision, features.flatten(0, 1) / 127.5 - 1)
            regions = pool_regions(maps.flatten(2).mT, self.settings.model.decoder.image_grid)
            features = regions.reshape(studies, *self.cached)
        embed = self.decoder.get_input_embeddings()
        words = self.tokens(studies, self.words)
        words = embed(words) if self.text is None else self.text(words).last_hidden_state
        return torch.cat([self.project(features).to(words.dtype), words], dim=1)

    def loss(self, images: Tensor) -> Tensor:
        memory = self.memory(images)
        text = self.tokens(len(images), self.settings.text.max_answer_tokens)
        if self.crosses:
            return self.decoder(
                text, encoder_hidden_states=memory, labels=text, use_cache=False
            ).loss
        embedded = torch.cat([memory, self.decoder.get_input_embeddings()(text)], dim=1)
        labels = nn.functional.pad(text, (memory.shape[1], 0), value=-100)
        return self.decoder(inputs_embeds=embedded, labels=labels, use_cache=False).loss

    def step(self, images: Tensor, passes: int, dtype: torch.dtype) -> None:
        self.train().optimiser.zero_grad()
        for part in images.chunk(passes):
            with torch.autocast(self.decoder.device.type, dtype):
                loss = self.loss(part) / passes
            loss.backward()
        if self.settings.train.clip:
            nn.utils.clip_grad_norm_(self.trained, self.settings.train.clip)
        self.optimiser.step()

    @torch.no_grad()
    def write(self, images: Tensor, decoding: DecodingConfig, dtype: torch.dtype) -> list[int]:
        """The texts' lengths."""
        with torch.autocast(self.decoder.device.type, dtype):
            memory = self.eval().memory(images).to(self.decoder.dtype)
        start = self.tokens(len(images), 1) if self.crosses else memory
        given = {"input_ids": start, "encoder_hidden_states": memory}
        texts = self.decoder.generate(
            **(given if self.crosses else {"inputs_embeds": memory}),
            attention_mask=start.new_ones(start.shape[:2]).long(),
            do_sample=False,
            num_beams=decoding.beams,
            min_new_tokens=decoding.min_tokens,
            max_new_tokens=decoding.max_tokens,
            no_repeat_ngram_size=decoding.no_repeat_ngram,
        )
        return [texts.shape[1] - self.crosses] * len(texts)
