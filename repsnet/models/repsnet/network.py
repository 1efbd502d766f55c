"""RepsNet's layers: encoders and fusion, then the contrastive, closed and open heads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from repsnet.data.schema import Kind
from repsnet.findings.vocabulary import Change
from repsnet.models.batch import Findings
from repsnet.models.calibration import ClassifierLogits
from repsnet.models.decoding import Hypothesis, Streamer, decoding_bytes
from repsnet.models.encoders.backbones import Backbone
from repsnet.models.encoders.spec import Role
from repsnet.models.encoders.text import TextEncoder, TextFeatures
from repsnet.models.encoders.vision import VisionEncoder
from repsnet.models.image_tokens import ImageTokens, NormalisedFeatures
from repsnet.models.interface import Conditioning, Encoded, Model, TextGenerator
from repsnet.models.precision import backbone_dtype
from repsnet.models.repsnet.beam_cache import generate
from repsnet.models.repsnet.classifier import Classifier
from repsnet.models.repsnet.collator import RepsNetTargets, key_text
from repsnet.models.repsnet.contrastive import ContrastiveHead
from repsnet.models.repsnet.decoder import Decoder
from repsnet.models.repsnet.earlier import (
    EarlierConnector,
    EarlierFusion,
    change_values,
    told_changes,
)
from repsnet.models.repsnet.fusion import BilinearAttention
from repsnet.models.repsnet.kernel_head import KernelRidgeHead
from repsnet.models.repsnet.memory import Connector, Memory
from repsnet.models.repsnet.packed_decoder import packed
from repsnet.models.repsnet.token_vocabulary import TokenVocabulary
from repsnet.models.task import Task
from repsnet.models.text_targets import TextTargets
from repsnet.models.transfer import spans, upload
from repsnet.settings.schema import DecodingConfig, Settings
from repsnet.text.answers import normalise_question


@dataclass(frozen=True)
class Fused(Encoded):
    """Questions with their embeddings, and with their study fused in."""

    question: Tensor  # (questions, text width); no columns without a text encoder
    joint: Tensor  # (questions, width)


class Network(Model[Fused, RepsNetTargets]):
    """The half of `RepsNet` that answers. Its losses, fits and heatmaps are built on this."""

    vision: VisionEncoder

    def __init__(self, settings: Settings, task: Task, backbones: Mapping[Role, Backbone]) -> None:
        model = settings.model
        vision = VisionEncoder(backbones["vision"], model.vision, settings.images.size)
        super().__init__(settings, task, vision)
        self.specs = {role: backbone.spec for role, backbone in backbones.items()}
        channels, width = vision.channels, model.width
        self.text: TextEncoder | None = None
        if "text" in backbones:
            self.text = TextEncoder(backbones["text"], model.text, settings.train.precision)
        text_width = self.text.width if self.text else 0

        self.fusion: BilinearAttention | None = None
        if model.fusion == "ban":
            self.fusion = BilinearAttention(
                channels,
                model.vision.grid,
                text_width,
                width,
                model.glimpses,
                model.dropout,
                task.uses_earlier,
            )
        else:
            self.unfused = nn.Linear(2 * channels, width)
            self.field_names = nn.Embedding(len(task.fields) + 1, width)
        self.context = nn.Linear(text_width, width, bias=False) if task.uses_context else None
        self.earlier = EarlierFusion(channels, text_width, width) if task.uses_earlier else None
        self.norm = nn.LayerNorm(width)

        self.contrast: ContrastiveHead | None = None
        if model.contrast.weight:
            self.contrast = ContrastiveHead(width, text_width, model.contrast.width)
        both_kinds = len(task.kinds_learned) == 2 and self.text is not None
        self.kind = nn.Linear(text_width, 1) if both_kinds else None  # the logit of "open"
        self.classifier: Classifier | None = None
        if task.answers:
            self.classifier = Classifier(
                task,
                width,
                2 * channels,
                model.classifier_width,
                model.dropout,
                model.findings.rare_weight,
            )
        self.vote: KernelRidgeHead | None = None
        if model.vote.weight and task.free_answers:
            self.vote = KernelRidgeHead(task, 2 * channels, text_width, model.vote)
        self.decoder: Decoder | None = None
        if "decoder" in backbones:
            cased = settings.text.formatting == "none"
            vocabulary = TokenVocabulary(self.specs["decoder"], task.tokens, task.spellings, cased)
            self.decoder = Decoder(backbones["decoder"], model.decoder, vocabulary, width)
            memory_width = self.decoder.memory_width
            cue_width = self.decoder.width if model.findings.lead else 0
            earlier = None
            if task.uses_earlier:
                changes = len(change_values(task)) if model.findings.condition else 0
                earlier = EarlierConnector(changes, text_width, memory_width, cue_width)
            self.memory_builder = Connector(
                channels,
                min(model.decoder.image_grid, model.vision.grid),
                width,
                text_width if model.prior.neighbours else None,
                len(task.values) if model.findings.condition else 0,
                memory_width,
                cue_width,
                model.dropout,
                earlier,
            )
        # An absent finding gets no token, so that the few present ones stand out.
        absent = task.label("no")
        self._told = {
            (field, label): number
            for number, (field, label) in enumerate(task.values)
            if not (task.fields[field].is_finding and label == absent)
        }

    def encode_text(self, texts: Sequence[str], max_tokens: int) -> TextFeatures:
        assert self.text is not None
        return self.text(texts, max_tokens)  # type: ignore[no-any-return]

    def normalise_question(self, question: str) -> str:
        return normalise_question(question) if self.settings.text.clean_questions else question

    def _encode_questions(self, questions: Sequence[str]) -> TextFeatures:
        texts = [self.normalise_question(question) for question in questions]
        return self.encode_text(texts, self.settings.text.max_question_tokens)

    def encode(
        self,
        images: ImageTokens,
        contexts: Sequence[str | None],
        questions: Sequence[Sequence[str]],
        earlier_reports: Sequence[str | None] = (),
    ) -> Fused:
        pairs = self.pair_up(images, contexts, questions, earlier_reports)
        question = torch.empty(len(pairs.questions), 0, device=self.device)
        if self.text is not None:
            words = self._encode_questions(pairs.questions)
            question = words.pooled
        if self.fusion is not None:
            seen = self._seen(pairs)
            joint = self.fusion(seen.features, words, pairs.study_numbers, seen.earlier_features)
        else:
            joint = self.unfused(pairs.features.study)[pairs.study]
            joint = joint + self.field_names(pairs.field + 1)
        if self.context is not None and any(contexts):
            joint = joint + self.context(self._pooled(contexts))[pairs.study]
        if self.earlier is not None:
            if before := pairs.earlier_features:
                joint = joint + self.earlier.of_images(pairs.features, before)[pairs.study]
            if self.earlier.report is not None and any(reports := self._earlier_texts(pairs)):
                joint = joint + self.earlier.report(self._pooled(reports))[pairs.study]
        return Fused(**vars(pairs), question=question, joint=self.norm(joint))

    def _pooled(self, texts: Sequence[str | None]) -> Tensor:
        """A vector for each text, and zeros where there is none."""
        given = upload([bool(text) for text in texts], self.device)
        limit = self.settings.text.max_answer_tokens
        return self.encode_text([text or "" for text in texts], limit).pooled * given[:, None]

    def _earlier_texts(self, encoded: Encoded) -> list[str]:
        """Without dates and names, or the report's own comparisons with a study before it."""
        return [self._clean(report) if report else "" for report in encoded.earlier_reports]

    @cached_property
    def _clean(self) -> TextTargets:
        return TextTargets(self.task, self.settings)

    def _seen(self, encoded: Encoded) -> Encoded:
        before = encoded.earlier_features and self._with_roles(encoded.earlier_features)
        return replace(
            encoded, features=self._with_roles(encoded.features), earlier_features=before
        )

    def _with_roles(self, features: NormalisedFeatures) -> NormalisedFeatures:
        """For the layers that learn. The heads that were fitted before them read no roles."""
        if self.roles is None:
            return features
        roles = self.roles(features.layouts, features.mask.shape[1])
        return replace(features, regions=features.regions + roles)

    def guess_kinds(self, encoded: Fused) -> list[Kind]:
        if self.kind is None:
            return super().guess_kinds(encoded)
        logits = self.kind(encoded.question)[:, 0].tolist()
        return ["open" if logit > 0 else "closed" for logit in logits]

    def classify(self, encoded: Fused) -> ClassifierLogits:
        assert self.classifier is not None
        study = encoded.features.study[encoded.study]
        logits: ClassifierLogits = self.classifier(encoded.joint, study, encoded.field)
        if self.vote is None:
            return logits
        votes = self.vote(study, encoded.question) * ~logits.is_field[:, None]
        return replace(logits, fused=logits.fused + votes)

    @property
    def logit_scales(self) -> Tensor:
        assert self.classifier is not None
        return self.classifier.scales

    @property
    def generates(self) -> bool:
        return self.decoder is not None

    def generator(self, decoding: DecodingConfig) -> TextGenerator[Fused]:
        assert self.decoder is not None
        decoder, dtype = self.decoder, torch.float32
        if decoding.half_weights:
            dtype = backbone_dtype(self.settings, self.device)
            decoder = packed(decoder, dtype)

        def write(
            encoded: Fused, given: Sequence[Conditioning], streamers: Mapping[int, Streamer]
        ) -> list[Hypothesis]:
            findings, retrieved = [one.findings for one in given], [one.retrieved for one in given]
            changes = [one.plan.changes if one.plan else {} for one in given]
            memory = self.memory(encoded, findings, retrieved, changes)
            return generate(decoder, memory, decoding, streamers, dtype)

        return write

    def text_bytes(self, decoding: DecodingConfig, images: int, dtype: torch.dtype) -> int | None:
        if self.decoder is None:
            return None
        prior, config = self.settings.model.prior, self.decoder.backbone.config
        prompt = 1 + images * (1 + self.memory_builder.grid**2) + len(self.task.fields)
        prompt += prior.neighbours * prior.tokens
        if self.task.uses_earlier:  # about as many images again, and a report
            prompt = 2 * prompt + self.settings.text.max_answer_tokens
        dtype = dtype if decoding.half_weights else torch.float32
        return decoding_bytes(config, prompt, len(self.decoder.vocabulary.tokens), decoding, dtype)

    def detokenise(self, tokens: Sequence[int]) -> str:
        assert self.decoder is not None
        return self.decoder.vocabulary.decode(tokens)

    def memory(
        self,
        encoded: Fused,
        findings: Sequence[Findings],
        retrieved: Sequence[Sequence[str]],
        changes: Sequence[Mapping[str, Change]] = (),
    ) -> Memory:
        """The decoder's conditioning. Each argument has a row for each text."""
        told = [[self._told[one] for one in own.items() if one in self._told] for own in findings]
        kept = self.settings.model.prior.tokens
        words = [[text[:kept] for text in own] for own in self._read(retrieved)]
        reports = self._earlier_texts(encoded)
        earlier = self._read([[*filter(None, [reports[n]])] for n in encoded.study_numbers])
        memory: Memory = self.memory_builder(
            self._seen(encoded),
            encoded.joint,
            told,
            words,
            earlier,
            told_changes(self.task, changes),
        )
        return memory

    def _read(self, texts: Sequence[Sequence[str]]) -> list[list[Tensor]]:
        """As far as for the index's keys, so that a frozen encoder reads each report once."""
        flat, limit = [text for own in texts for text in own], self.settings.text.max_answer_tokens
        read = self.text.unpadded(flat, limit) if self.text and flat else []
        return [read[span.start : span.stop] for span in spans(map(len, texts))]

    def input_warnings(self, questions: Sequence[str]) -> Iterator[str]:
        if self.fusion is None and min(map(self.task.field_number, questions)) < 0:
            yield "This model reads no questions but its own, so it ignored the wording."
        limit = self.settings.text.max_question_tokens
        if self.text and any(self.text.length(one) > limit for one in questions):
            yield f"A question was cut to the model's {limit} tokens."

    def queries(self, encoded: Fused) -> Tensor:
        """Without contrast nothing links images to text, so the nearest image and question win."""
        if self.contrast is None:
            return self.joined_query(encoded, encoded.question)
        return self.contrast.queries(encoded.joint)

    @property
    def embeds_answers(self) -> bool:
        return self.contrast is not None

    def answer_keys(self, pairs: Sequence[tuple[str, str]]) -> Tensor:
        assert self.contrast is not None
        texts = [key_text(self.task, *pair) for pair in pairs]
        limit = self.settings.text.max_answer_tokens
        return self.contrast.keys(self.encode_text(texts, limit).pooled)

    def question_features(self, questions: Sequence[str]) -> Tensor | None:
        if self.fusion is None:
            return None
        return normalize(self._encode_questions(questions).pooled.float(), dim=-1)
