"""Closed questions as a choice among the training answers, by their likelihood."""

import hashlib
import threading
from collections.abc import Iterable, Sequence

import torch
from cachetools import LRUCache
from torch import Tensor

from repsnet.models.calibration import ClassifierLogits
from repsnet.models.interface import Encoded
from repsnet.models.task import Task
from repsnet.models.vlm.chat import Chat
from repsnet.models.vlm.language_model import CachedTree, LanguageModel, tree_sized
from repsnet.models.vlm.scoring import AnswerScores, AnswerTrie, score_answers
from repsnet.models.vlm.token_tree import Prompt

_FREE = -1  # in place of a field's number, for any other question
_REMEMBERED_SCORES = 500_000


class LikelihoodClassifier:
    """Validation asks for the same scores several times, so recent ones are remembered, under a
    hash of all that they depend on."""

    def __init__(self, task: Task, chat: Chat, language: LanguageModel, beams: int) -> None:
        self._language, self._beams, self._answers = language, beams, len(task.answers)
        tokens = {label: chat.answer(one) for label, one in enumerate(task.answers) if one}
        labels = {_FREE: list(tokens)}
        for field, label in task.values:
            labels.setdefault(field, []).extend([label] if label in tokens else [])
        self._tries = {
            field: AnswerTrie.of((label, tokens[label]) for label in own)
            for field, own in labels.items()
        }
        self._lock = threading.Lock()
        self._scores: LRUCache[bytes, AnswerScores] = LRUCache(
            _REMEMBERED_SCORES, getsizeof=lambda scores: 8 + len(scores.by_label)
        )

    def __call__(
        self, encoded: Encoded, prompts: Sequence[Prompt], images: Tensor, trained: Iterable[Tensor]
    ) -> ClassifierLogits:
        """`images` are the tokens that the prompts point to; `trained` is all that can change."""
        fields = [number if number in self._tries else _FREE for number in encoded.field.tolist()]
        tries = [self._tries[field] for field in fields]
        scores = self._score(_keys(encoded, prompts, fields, trained), prompts, tries, images)
        fused = torch.zeros(len(scores), self._answers)
        allowed = torch.zeros_like(fused, dtype=torch.bool)
        for row, own in enumerate(scores):
            fused[row, list(own.by_label)] = torch.tensor(list(own.by_label.values()))
            allowed[row, list(own.by_label)] = True
        # Calibration takes a field's right answer to be among those scored; pruning may lose it.
        is_field = torch.tensor([one != _FREE and self._tries[one].is_small for one in fields])
        unscored = torch.tensor([own.unscored if own.by_label else 0.0 for own in scores])
        parts = fused, torch.zeros_like(fused), allowed, is_field, unscored
        return ClassifierLogits(*(part.to(images.device) for part in parts))

    def _score(
        self,
        keys: Sequence[bytes],
        prompts: Sequence[Prompt],
        tries: Sequence[AnswerTrie],
        images: Tensor,
    ) -> list[AnswerScores]:
        with self._lock:
            found = {key: self._scores[key] for key in keys if key in self._scores}
        rows = list({key: row for row, key in enumerate(keys) if key not in found}.values())
        for run in tree_sized([prompts[row] for row in rows], images.device):
            cached, own = CachedTree(self._language, images), [rows[at] for at in run]
            asked = [(cached.tree.add_prompt(prompts[row]), tries[row]) for row in own]
            scores = score_answers(cached, asked, self._beams)
            found |= zip((keys[row] for row in own), scores, strict=True)
        with self._lock:
            self._scores.update(found)
        return [found[key] for key in keys]


def _keys(
    encoded: Encoded, prompts: Sequence[Prompt], fields: Sequence[int], trained: Iterable[Tensor]
) -> list[bytes]:
    # Weights go by their sums, since a fused optimiser changes them and leaves no other sign.
    shards = (one.to_local() if hasattr(one, "to_local") else one for one in trained)
    sums = [one.sum(dtype=torch.float64) for one in shards]
    weights = _bytes(torch.stack(sums)) if sums else b""  # a predictor trains nothing
    images, studies = encoded.images, encoded.study.tolist()
    seen = {
        study: hashlib.blake2b(weights + _bytes(images.tokens[study, images.mask[study]])).digest()
        for study in set(studies)
    }
    return [
        hashlib.blake2b(seen[study] + repr((field, prompt.text)).encode()).digest()
        for study, field, prompt in zip(studies, fields, prompts, strict=True)
    ]


def _bytes(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().numpy().tobytes()
