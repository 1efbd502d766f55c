"""The `repsnet` family: its network, joined to its losses, its fits and its files."""

from collections.abc import Iterable, Set
from pathlib import Path
from typing import Self, get_args

import torch
from safetensors.torch import load, load_model, save_file, save_model
from torch import Tensor, nn
from transformers.initialization import no_init_weights

from repsnet.data.schema import Case
from repsnet.models.batch import Batch, Findings, StepContext, TrainData
from repsnet.models.encoders.backbones import build_backbone, fetch_spec
from repsnet.models.encoders.download import EncoderSource
from repsnet.models.encoders.spec import BackboneSpec, Role
from repsnet.models.encoders.vision import VisionEncoder
from repsnet.models.image_tokens import ImageTokens
from repsnet.models.interface import CopiedWeights
from repsnet.models.repsnet.collator import RepsNetCollator, RepsNetTargets
from repsnet.models.repsnet.design import build_backbones, design
from repsnet.models.repsnet.fit_heads import embedded_answers, fit_probe, fit_vote
from repsnet.models.repsnet.grad_cam import GradCam
from repsnet.models.repsnet.kernel_head import KernelRidgeHead
from repsnet.models.repsnet.losses import supervised_losses
from repsnet.models.repsnet.network import Network
from repsnet.models.repsnet.self_critical import SelfCriticalLoss
from repsnet.models.repsnet.warm_start import copy_weights
from repsnet.models.task import Task
from repsnet.settings.schema import Settings

_WEIGHTS = "model.safetensors"


class RepsNet(Network):
    """RepsNet (Tanwani et al. 2022). Without its text encoder, it is an ImageCLEF captioner."""

    @classmethod
    def backbones(cls, settings: Settings) -> list[EncoderSource]:
        return EncoderSource.named_in(settings.model)

    @classmethod
    def check(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> None:
        design(settings, task, cases)

    @classmethod
    def create(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> Self:
        task, specs = design(settings, task, cases)
        return cls(settings, task, build_backbones(settings, specs))

    @classmethod
    def without_weights(cls, settings: Settings, task: Task, cases: Iterable[Case]) -> Self:
        task, specs = design(settings, task, cases)
        with no_init_weights():
            built = {role: build_backbone(role, one, settings.model) for role, one in specs.items()}
            return cls(settings, task, built)

    @classmethod
    def image_encoder(cls, settings: Settings) -> VisionEncoder:
        vision = settings.model.vision
        spec = fetch_spec("vision", vision.backbone, mirror=settings.backbones)
        backbone = build_backbones(settings, {"vision": spec})["vision"]
        return VisionEncoder(backbone, vision, settings.images.size).eval()

    def save(self, folder: Path) -> None:
        save_model(self, str(folder / _WEIGHTS))
        for role, spec in self.specs.items():
            spec.save(folder / role)

    @classmethod
    def load(cls, folder: Path, settings: Settings, task: Task) -> Self:
        with torch.random.fork_rng(devices=[]), no_init_weights():
            backbones = {
                role: build_backbone(role, BackboneSpec.load(folder / role), settings.model)
                for role in get_args(Role)
                if (folder / role).is_dir()
            }
            model = cls(settings, task, backbones)
        load_model(model, folder / _WEIGHTS)
        return model

    def warm_start(self, source: Self) -> CopiedWeights:
        return copy_weights(self, source)

    @classmethod
    def forget(cls, folder: Path, settings: Settings, task: Task, rows: Set[int]) -> None:
        tensors = load((folder / _WEIGHTS).read_bytes())
        own = {name[5:]: tensor for name, tensor in tensors.items() if name.startswith("vote.")}
        widths = own["studies"].shape[1], len(own["centre"])
        vote = KernelRidgeHead(task, *widths, settings.model.vote)
        vote.load_state_dict(own)
        by_answers = settings.model.vote.by_answers  # only that needs the text encoder
        embedded = embedded_answers(cls.load(folder, settings, task).eval()) if by_answers else None
        vote.drop(rows, embedded)
        save_file(tensors | vote.state_dict(prefix="vote."), folder / _WEIGHTS)

    def prepare(self, data: TrainData) -> list[str]:
        model = self.settings.model
        classified = any(field not in self.task.planned for field, _ in self.task.values)
        if classified and model.vision.frozen and model.findings.probe:
            fit_probe(self, data)
        if self.vote is not None:
            self.support_studies = fit_vote(self, data)
        return self._length_warnings(data)

    def _length_warnings(self, data: TrainData) -> list[str]:
        """About text that does not fit, or that cleaning left nothing of."""
        text, collate = self.settings.text, self.collator()
        end = self.decoder.vocabulary.end if self.decoder else None
        whole, emptied, asked = [], [], set()
        for number in data.dist.span(len(data.samples)):
            targets = collate([data.samples[number]]).rows
            whole += [target.tokens[-1] == end for target in targets if target.tokens]
            emptied += [not one.tokens for one in targets if one.example.kind == "open"]
            asked |= {self.normalise_question(target.example.question) for target in targets}
        whole, questions = data.dist.gather(whole), set(data.dist.gather(list(asked)))
        warnings, emptied = [], data.dist.gather(emptied)
        if self.decoder and any(emptied):
            warnings.append(
                f"{sum(emptied):,} of {len(emptied):,} training texts are not learned: every "
                "sentence has a rare name or number, a placeholder, a comparison or a call."
            )
        if cut := whole.count(False):
            warnings.append(
                f"{cut:,} of {len(whole):,} training texts are longer than text.max_answer_tokens="
                f"{text.max_answer_tokens}, and only their start is learned. References stay whole."
            )
        if self.text is not None and (
            cut := sum(self.text.length(one) > text.max_question_tokens for one in questions)
        ):
            warnings.append(
                f"{cut:,} of {len(questions):,} different questions are longer than "
                f"text.max_question_tokens={text.max_question_tokens}, and are cut."
            )
        return warnings

    def collator(self) -> RepsNetCollator:
        if self.decoder is None:
            return RepsNetCollator(self.settings, self.task, None, 0)
        limit = min(self.settings.text.max_answer_tokens, self.decoder.longest - 1)
        return RepsNetCollator(self.settings, self.task, self.decoder.vocabulary, limit)

    @property
    def loss_names(self) -> list[str]:
        heads = {
            "closed": self.classifier,
            "open": self.decoder,
            "contrast": self.contrast,
            "kind": self.kind,
        }
        return [name for name, head in heads.items() if head is not None]

    def forward(self, batch: Batch[RepsNetTargets], step: StepContext) -> dict[str, Tensor]:
        return supervised_losses(self, batch, step)

    def last_layers(self) -> list[nn.Module]:
        return [self.decoder.backbone] if self.decoder else []

    def learning_rate(self, parameter: str) -> float:
        train = self.settings.train
        if parameter.startswith(("vision.backbone.", "text.backbone.")):
            return train.backbone_learning_rate
        if parameter.startswith("decoder.backbone."):
            return train.decoder_learning_rate
        return train.learning_rate

    def self_critical(self, data: TrainData) -> SelfCriticalLoss:
        return SelfCriticalLoss(self, data.samples)

    def saliency(self, images: ImageTokens, context: str | None, findings: Findings) -> GradCam:
        return GradCam(self, images, context, findings)
