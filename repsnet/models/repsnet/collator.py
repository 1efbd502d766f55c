"""RepsNet's collator: a label or tokens for each example, and its contrastive class."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from repsnet.data.schema import Example
from repsnet.findings.vocabulary import Change
from repsnet.models.batch import Sample, is_derived
from repsnet.models.repsnet.token_vocabulary import TokenVocabulary
from repsnet.models.task import Task
from repsnet.models.text_targets import TextTargets
from repsnet.settings.schema import Settings
from repsnet.text.answers import normalise_answer

_COUNTED = ("closed", "open", "closed matches", "open matches", "tokens")


@dataclass(frozen=True, slots=True)
class Target:
    example: Example
    label: int = -1  # of a closed answer
    tokens: tuple[int, ...] = ()  # of an open one
    match: bytes | None = None  # equal for rows that are each other's positives; None: no contrast
    changes: Mapping[str, Change] = field(default_factory=dict)  # those that the tokens state


@dataclass(frozen=True)
class RepsNetTargets:
    rows: Sequence[Target]  # the examples of all samples, in order

    @property
    def counts(self) -> Mapping[str, int]:
        counts = Counter(dict.fromkeys(_COUNTED, 0))
        for row in self.rows:
            counts[row.example.kind] += 1
            counts[f"{row.example.kind} matches"] += row.match is not None
            counts["tokens"] += len(row.tokens)
        return counts


def key_text(task: Task, question: str, answer: str) -> str:
    """An answer as it is embedded. A "yes" to one field of a report is not a "yes" to another."""
    if task.is_closed_field(question):
        return f"{task.fields[task.field_number(question)].question} {answer}"
    return answer


class RepsNetCollator:
    """`vocabulary` and `max_tokens` are the decoder's, if there is one."""

    def __init__(
        self, settings: Settings, task: Task, vocabulary: TokenVocabulary | None, max_tokens: int
    ) -> None:
        self._task, self._contrast = task, settings.model.contrast
        self._vocabulary, self._max_tokens = vocabulary, max_tokens
        self._text_target = TextTargets(task, settings)

    def __call__(self, samples: Sequence[Sample]) -> RepsNetTargets:
        rows = ((row, one.study.earlier is not None) for one in samples for row in one.examples)
        return RepsNetTargets([self._target(row, earlier) for row, earlier in rows])

    def _target(self, row: Example, earlier: bool) -> Target:
        match = None
        if self._contrast.weight and not is_derived(row):
            answer = normalise_answer(key_text(self._task, row.question, row.answer))
            text = answer if self._contrast.same_answer_positive else row.id
            match = hashlib.blake2b(text.encode(), digest_size=8).digest()  # workers exchange these
        if row.kind == "closed":
            label = self._task.label(row.answer)
            assert label is not None
            return Target(row, label=label, match=match)
        if self._vocabulary is None or not (text := self._text_target(row.answer, earlier)):
            return Target(row, match=match)
        # A text that is cut gets no end token, or the model would learn to stop mid-sentence.
        tokens, limit = self._vocabulary.encode(text), self._max_tokens
        tokens = tokens[:limit] if len(tokens) > limit else [*tokens, self._vocabulary.end]
        changes = self._task.labeller.changes(text) if earlier and self._task.labeller else {}
        return Target(row, tokens=tuple(tokens), match=match, changes=changes)
