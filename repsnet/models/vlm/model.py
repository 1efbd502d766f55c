"""The `vlm` family: a frozen vision-language model with LoRA adapters, behind the interface."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from repsnet.data.schema import Case, Kind
from repsnet.errors import RepsNetError
from repsnet.models.batch import Batch, StepContext, TrainData
from repsnet.models.calibration import ClassifierLogits
from repsnet.models.decoding import Hypothesis, Streamer, beam_search
from repsnet.models.image_tokens import ImageTokens
from repsnet.models.interface import Conditioning, CopiedWeights, Encoded, Model, TextGenerator
from repsnet.models.task import Task
from repsnet.models.transfer import upload
from repsnet.models.vlm.base import (
    Base,
    BaseRevision,
    check_quantisation,
    copy_base,
    empty_base,
    fetch_base,
    fetch_config,
    load_base,
)
from repsnet.models.vlm.chat import check_image_size
from repsnet.models.vlm.classifier import LikelihoodClassifier
from repsnet.models.vlm.language_model import (
    CachedTree,
    LanguageModel,
    TreeDecodingState,
    tree_sized,
)
from repsnet.models.vlm.probe import take_apart
from repsnet.models.vlm.prompts import PromptWriter, VlmCollator, VlmTargets
from repsnet.models.vlm.source import BaseSource
from repsnet.models.vlm.token_tree import ROOT, Prompt, TokenTree, pack
from repsnet.models.vlm.vision import ImageAdapter, VisionTower
from repsnet.settings.load import flatten
from repsnet.settings.schema import DecodingConfig, Settings, VlmConfig
from repsnet.text.words import words

_ADAPTER, _IDENTITY, _BASE = "adapter.safetensors", "base.json", "base"
_TRUST = "REPSNET_TRUST_REMOTE_CODE"
_ANY_SIZE = 448  # for a base that has no size of its own, such as Qwen2-VL
_STATISTICS_TOKENS = 30_000  # image tokens that the adapter's statistics are fitted on
_REPSNET_ONLY = (
    *("model.vision.", "model.text.", "model.decoder.", "model.contrast.", "model.vote."),
    *("model.fusion", "model.glimpses", "model.width", "model.classifier_width", "model.dropout"),
    *("model.findings.rare_weight", "train.backbone_learning_rate", "train.scst."),
)


class Vlm(Model[Encoded, VlmTargets]):
    """Any transformers image-text model whose image tokens can be spliced in from a cache."""

    def __init__(self, settings: Settings, task: Task, base: Base) -> None:
        chat, vision, language = take_apart(base, settings)
        super().__init__(settings, task, vision)
        self.chat, self.language = chat, language
        self.base, self._base_folder = base.identity, base.folder
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            language.add_lora(settings.model.vlm)
        adapts = settings.model.vlm.image_adapter
        self.adapter = ImageAdapter(vision.regions, vision.channels) if adapts else None
        self.scales = nn.Buffer(torch.tensor([1.0, 1.0, 0.0]))
        self.prompt_text = PromptWriter(settings, task, chat)
        self.eval()

    # Building, saving and loading

    @classmethod
    def backbones(cls, settings: Settings) -> list[BaseSource]:
        return [BaseSource.named_in(settings.model.vlm)]

    @classmethod
    def stored_backbones(cls, folder: Path, settings: Settings) -> list[BaseSource]:
        if (folder / _BASE).is_dir():
            return []
        return [BaseSource.named_in(_pinned(folder, settings)[1])]

    @property
    def is_self_contained(self) -> bool:
        return self.settings.model.vlm.self_contained

    @classmethod
    def native_image_size(cls, settings: Settings) -> int:
        vision = getattr(
            fetch_config(settings.model.vlm, settings.backbones), "vision_config", None
        )
        return getattr(vision, "image_size", None) or _ANY_SIZE

    @classmethod
    def check(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> None:
        _refuse_other_settings(settings)
        check_quantisation(settings.model.vlm)
        check_image_size(fetch_config(settings.model.vlm, settings.backbones), settings.images.size)

    @classmethod
    def create(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> Self:
        _refuse_other_settings(settings)
        return cls(settings, task, fetch_base(settings.model.vlm, settings.backbones))

    @classmethod
    def without_weights(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> Self:
        return cls(settings, task, empty_base(settings.model.vlm, settings.backbones))

    @classmethod
    def image_encoder(cls, settings: Settings) -> VisionTower:
        return take_apart(fetch_base(settings.model.vlm, settings.backbones), settings)[1]

    def save(self, folder: Path) -> None:
        tensors = {name: one.detach().cpu().contiguous() for name, one in self._own().items()}
        save_file(tensors, folder / _ADAPTER)
        (folder / _IDENTITY).write_text(self.base.model_dump_json(indent=2), "utf-8")
        if self.settings.model.vlm.self_contained and self._base_folder:
            copy_base(self._base_folder, folder / _BASE)

    @classmethod
    def load(cls, folder: Path, settings: Settings, task: Task) -> Self:
        identity, vlm = _pinned(folder, settings)
        if (folder / _BASE).is_dir():
            model = cls(settings, task, load_base(folder / _BASE, identity, vlm))
        else:
            model = cls(settings, task, fetch_base(vlm, settings.backbones))
        stored, own = load_file(folder / _ADAPTER), model._own()
        if {n: one.shape for n, one in stored.items()} != {n: one.shape for n, one in own.items()}:
            raise RepsNetError(
                f'the stored adapter does not fit its base, "{identity.name}". Use the versions '
                "of transformers and peft that trained it, or train again."
            )
        model.load_state_dict(stored, strict=False)
        return model

    def _own(self) -> dict[str, Tensor]:
        """All that is not the base's."""
        return {
            name: tensor
            for name, tensor in self.state_dict().items()
            if ".lora_" in name or not name.startswith(("vision.", "language."))
        }

    def warm_start(self, source: Self) -> CopiedWeights:
        sizes = source.settings.images.size, self.settings.images.size
        if source.base.revision != self.base.revision or sizes[0] != sizes[1]:
            raise RepsNetError(
                f"warm_start: that model has another base or image size. Set model.vlm.backbone="
                f"{source.base.name} model.vlm.revision={source.base.revision} "
                f"images.size={sizes[0]}, or leave it out."
            )
        if self.adapter and source.adapter:
            self.adapter.load_state_dict(source.adapter.state_dict())
        return super().warm_start(source)

    # Training

    @torch.no_grad()
    def prepare(self, data: TrainData) -> list[str]:
        if self.adapter and not self.adapter.weight.any():  # a warm start keeps its statistics
            wanted = min(256, _STATISTICS_TOKENS // self.vision.regions + 2)
            self.adapter.fit(one[:, 1:] for one in data.sampled_tokens(self.image_features, wanted))
        return self._length_warnings(data)

    def _length_warnings(self, data: TrainData) -> list[str]:
        collate, text, whole, asked = self.collator(), self.settings.text, [], set()
        for number in data.dist.span(len(data.samples)):
            rows = collate([data.samples[number]]).rows
            whole += [row.tokens[-1] == self.chat.end for row in rows if row.tokens]
            asked |= {row.example.question for row in rows}
        warnings = []
        if cut := data.dist.gather(whole).count(False):
            warnings.append(
                f"{cut:,} training texts are longer than text.max_answer_tokens="
                f"{text.max_answer_tokens}, and only their start is learned. References stay whole."
            )
        if cut := len({*data.dist.gather(list(filter(self._is_cut, asked)))}):
            warnings.append(
                f"{cut:,} different questions are longer than text.max_question_tokens="
                f"{text.max_question_tokens}, and are cut."
            )
        return warnings

    def collator(self) -> VlmCollator:
        return VlmCollator(self.settings, self.task, self.chat)

    @property
    def loss_names(self) -> list[str]:
        return ["closed"] * bool(self.task.answers) + ["open"] * self.generates

    def shard_units(self) -> list[nn.Module]:
        return self.language.blocks

    def learning_rate(self, parameter: str) -> float:
        train = self.settings.train
        return train.decoder_learning_rate if ".lora_" in parameter else train.learning_rate

    def forward(self, batch: Batch[VlmTargets], step: StepContext) -> dict[str, Tensor]:
        """The language model runs exactly once, whatever the batch, so that ranks stay in step."""
        targets = batch.targets.rows
        if not any(target.tokens for target in targets):
            return dict.fromkeys(self.loss_names, self._idle_loss())
        encoded = self.encode_batch(batch)
        given = self._true_conditioning(batch, encoded, step)
        trees, places = pack(self.prompts(encoded, given), [target.tokens for target in targets])
        predicted = [
            (row, node, token, target.example.kind == "open")
            for (row, own), target in zip(places, targets, strict=True)
            for node, token in zip(own, target.tokens, strict=False)
        ]
        rows, nodes, tokens, opened = upload(predicted, self.device).T
        hidden = self.language(trees, self._image_tokens(encoded.images.tokens))[rows, nodes]
        losses = cross_entropy(self.language.logits(hidden), tokens, reduction="none")
        return {
            name: (losses * (opened == (name == "open"))).sum() / max(1, step.totals[name])
            for name in self.loss_names
        }

    def _idle_loss(self) -> Tensor:
        """Zero, by way of every trained weight."""
        tree, shape = TokenTree(), (1, 1, 1 + self.vision.regions, self.vision.channels)
        tree.add(ROOT, -1, self.chat.prefix(1).positions[0])
        images = self._image_tokens(torch.ones(shape, device=self.device))
        if self.roles is not None:
            images = images + self.roles.weight.sum()
        return 0 * self.language.logits(self.language([tree], images)).mean()

    def _true_conditioning(
        self, batch: Batch[VlmTargets], encoded: Encoded, step: StepContext
    ) -> list[Conditioning | None]:
        """Texts train on the true findings, and on other patients' reports."""
        targets = batch.targets.rows
        rows = [row for row, one in enumerate(targets) if one.example.kind == "open" and one.tokens]
        examples = [targets[row].example for row in rows]
        retrieved = self.retrieve_for(encoded[rows], batch.samples, examples, step)
        given: list[Conditioning | None] = [None] * len(targets)
        for row, texts in zip(rows, retrieved, strict=True):
            sample = batch.samples[encoded.study_numbers[row]]
            given[row] = Conditioning(sample.findings, targets[row].plan, texts)
        return given

    # Answering

    def encode(
        self,
        images: ImageTokens,
        contexts: Sequence[str | None],
        questions: Sequence[Sequence[str]],
        earlier_reports: Sequence[str | None] = (),
    ) -> Encoded:
        pairs = self.pair_up(images, contexts, questions, earlier_reports)
        shown = self._with_roles(pairs.images)
        if pairs.images.earlier:
            shown = _followed_by(shown, self._with_roles(pairs.images.earlier))
        return replace(pairs, images=shown)

    def _with_roles(self, images: ImageTokens) -> ImageTokens:
        if self.roles is None:
            return images
        roles = self.roles(images.layouts, images.mask.shape[1]) * self.standardiser.region_std
        return replace(images, tokens=images.tokens + roles)

    def _image_tokens(self, tokens: Tensor) -> Tensor:
        """All of a batch's as (rows, channels), where a `Prompt` finds its own."""
        regions = tokens[:, :, 1:]
        adapted: Tensor = self.adapter(regions) if self.adapter else regions
        return adapted.flatten(0, 2)

    def prompts(self, encoded: Encoded, given: Sequence[Conditioning | None]) -> list[Prompt]:
        counts, earlier = encoded.images.counts, encoded.images.earlier
        stride = encoded.images.mask.shape[1] * self.vision.regions
        prompts = []
        for study, asked, own in zip(encoded.study_numbers, encoded.questions, given, strict=True):
            before = earlier.counts[study] if earlier else 0, encoded.earlier_reports[study]
            text = self.chat.question(
                self.prompt_text(asked, encoded.contexts[study], own, *before)
            )
            prompts.append(Prompt(self.chat.prefix(counts[study]), study * stride, text))
            if len(prompts[-1]) >= self.language.longest:
                raise RepsNetError(
                    f"a study of {counts[study]} images makes a prompt of {len(prompts[-1]):,} "
                    f"tokens, and the model reads {self.language.longest:,}. Give it fewer images."
                )
        return prompts

    def guess_kinds(self, encoded: Encoded) -> list[Kind]:
        """That of the training question with the most similar words."""
        if len(self.task.kinds_learned) < 2:
            return super().guess_kinds(encoded)
        return [self.task.kind_of(one) or self._nearest_kind(one) for one in encoded.questions]

    def _nearest_kind(self, question: str) -> Kind:
        own = {*words(question.lower())}
        return max((len(own & one) / len(own | one or {""}), kind) for one, kind in self._asked)[1]

    @cached_property
    def _asked(self) -> list[tuple[set[str], Kind]]:
        return [({*words(question)}, kind) for question, kind in self.task.kinds.items()]

    @cached_property
    def _classifier(self) -> LikelihoodClassifier:
        beams = self.settings.model.vlm.answer_beams
        return LikelihoodClassifier(self.task, self.chat, self.language, beams)

    @torch.no_grad()
    def classify(self, encoded: Encoded) -> ClassifierLogits:
        prompts = self.prompts(encoded, [None] * len(encoded.questions))
        trained: list[Tensor] = [one for one in self.parameters() if one.requires_grad]
        trained += self.adapter.buffers() if self.adapter else ()
        return self._classifier(
            encoded, prompts, self._image_tokens(encoded.images.tokens), trained
        )

    @property
    def logit_scales(self) -> Tensor:
        return self.scales

    @property
    def generates(self) -> bool:
        return not self.task.is_composed(self.settings)

    def generator(self, decoding: DecodingConfig) -> TextGenerator[Encoded]:
        @cache  # packing takes seconds, which closed questions should not wait for
        def language() -> LanguageModel:
            return self.language.packed() if decoding.half_weights else self.language

        @torch.no_grad()
        def generate(
            encoded: Encoded, given: Sequence[Conditioning], streamers: Mapping[int, Streamer]
        ) -> list[Hypothesis]:
            prompts, texts = self.prompts(encoded, given), []
            tokens = self._image_tokens(encoded.images.tokens)
            for run in tree_sized(prompts, self.device):
                own, cached = prompts[run.start : run.stop], CachedTree(language(), tokens)
                most = min(decoding.max_tokens, self.language.longest - max(map(len, own)))
                state = TreeDecodingState(cached, own, self.chat, decoding.beams, most)
                listening = {at - run.start: streamers[at] for at in run if at in streamers}
                texts += beam_search(state, decoding, listening)
            return texts

        return generate

    def text_bytes(self, decoding: DecodingConfig, images: int, dtype: torch.dtype) -> int:
        text, prior = self.settings.text, self.settings.model.prior
        prompt = len(self.chat.prefix(images).tokens) + text.max_question_tokens
        prompt += text.max_answer_tokens + prior.neighbours * prior.tokens  # the context and plan
        prompt += text.max_answer_tokens * self.task.uses_earlier
        return self.language.text_bytes(prompt, decoding, dtype)

    def detokenise(self, tokens: Sequence[int]) -> str:
        return self.chat.detokenise(tokens)

    def input_warnings(self, questions: Sequence[str]) -> Iterator[str]:
        if any(map(self._is_cut, questions)):
            limit = self.settings.text.max_question_tokens
            yield f"A question was cut to the model's {limit} tokens."

    def _is_cut(self, question: str) -> bool:
        text = self.prompt_text.question(question)
        return self.chat.cut(text, self.settings.text.max_question_tokens) != text


def _followed_by(today: ImageTokens, earlier: ImageTokens) -> ImageTokens:
    """Each study's own images and then its earlier ones, as a prompt shows them."""
    counts = list(zip(today.counts, earlier.counts, strict=True))
    rows = [
        images.tokens[study, :count]
        for study, own in enumerate(counts)
        for images, count in zip((today, earlier), own, strict=True)
    ]
    shown = ImageTokens.of(torch.cat(rows), [*map(sum, counts)], today.layouts)
    return shown.with_earlier(earlier)


def _pinned(folder: Path, settings: Settings) -> tuple[BaseRevision, VlmConfig]:
    """A stored model's base, and settings that take no other. Only the user may let code run."""
    identity = BaseRevision.model_validate_json((folder / _IDENTITY).read_bytes())
    if settings.model.vlm.trust_remote_code and os.environ.get(_TRUST) != "1":
        raise RepsNetError(
            f'this model runs Python code that comes with its base, "{identity.name}". Read '
            f"that code, and if you trust it, set {_TRUST}=1 wherever the model is loaded."
        )
    pinned = {"backbone": identity.name, "revision": identity.revision}
    vlm = settings.model.vlm.model_copy(update=pinned)
    return identity, vlm


def _refuse_other_settings(settings: Settings) -> None:
    default, given = flatten(Settings().model_dump()), flatten(settings.model_dump())
    if keys := [
        one for one in given if one.startswith(_REPSNET_ONLY) and given[one] != default[one]
    ]:
        raise RepsNetError(
            f"{', '.join(keys)}: only the repsnet family reads this, and model.family is vlm. "
            "Leave it out, or start from the preset vlm-small, whose model is set by model.vlm.*."
        )
