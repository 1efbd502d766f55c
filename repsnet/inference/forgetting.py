"""What a model stores of each study besides its weights, and how a removal takes that out."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from repsnet.inference.metadata import ModelMetadata
from repsnet.inference.ood import ReferenceStats
from repsnet.models.families import family_of
from repsnet.models.task import Task
from repsnet.retrieval.collection import Collection
from repsnet.retrieval.entries import IndexEntry, Trace
from repsnet.text.answers import normalise_question
from repsnet.text.words import words

UNTRACED = (
    "This model does not record whose features it kept, so a removal deleted them all: it has no "
    "vote, and no longer warns about unfamiliar images or questions. Training restores them."
)


def traces_of(
    entries: Iterable[IndexEntry],
    task: Task,
    stats: ReferenceStats | None = None,
    voters: Sequence[str] = (),
) -> list[Trace]:
    """`stats` is fresh from training, and `voters` names the study of each of the vote's."""
    stats = stats or ReferenceStats()
    images = _indices(stats.images.origins if stats.images else ())
    asked = _indices(stats.questions.origins if stats.questions else ())
    questions, votes = _indices(task.kinds), _indices(voters)
    traces: dict[tuple[str, str, str], Trace] = {}
    for entry in entries:
        ids, study = (entry.owner, entry.study_id, entry.images), entry.study_id
        trace = traces.get(ids) or Trace(*ids, image_points=images[study], voters=votes[study])
        if entry.kind == "closed" and (label := task.label(entry.answer)) is not None:
            trace.labels.append(label)
        if task.field_number(entry.question) < 0:
            trace.questions.extend(questions[normalise_question(entry.question)])
            trace.question_points.extend(asked[normalise_question(entry.question)])
        traces[ids] = trace
    return list(traces.values())


def _indices(names: Iterable[str]) -> Mapping[str, list[int]]:
    indices = defaultdict(list)
    for index, name in enumerate(names):
        indices[name].append(index)
    return indices


@dataclass(frozen=True)
class Forgetting:
    """A model's parts without what came only from the studies that an index has dropped."""

    card: ModelMetadata
    stats: ReferenceStats
    voters: Set[int]
    words: Set[str]

    @classmethod
    def of(
        cls, card: ModelMetadata, stats: ReferenceStats, before: Collection, after: Collection
    ) -> "Forgetting":
        if not card.dataset:
            return cls(card, stats, set(), set())
        task, traced = card.task, before.metadata.traced
        old, new = before.traces, after.traces
        if not traced:
            old, new = traces_of(before.entries, task), traces_of(after.entries, task)
            if card.dataset in before.metadata.datasets and not card.settings.train.refit:
                old = [_everything(task)]  # so what earlier removals left goes too

        def gone(part: Callable[[Trace], list[int]]) -> set[int]:
            return {n for one in old for n in part(one)} - {n for one in new for n in part(one)}

        own_words = _words(before) - _words(after) - set(task.phrasebook.common_words)
        task = task.without(
            gone(lambda one: one.labels), gone(lambda one: one.questions), own_words
        )
        images, questions = stats.images, stats.questions
        warnings = card.warnings
        if traced:
            images = images and images.without(gone(lambda one: one.image_points))
            questions = questions and questions.without(gone(lambda one: one.question_points))
            voters = gone(lambda one: one.voters)
        else:
            images = questions = None
            voters = set(range(task.free_answers if card.settings.model.vote.weight else 0))
            warnings = list(dict.fromkeys([*warnings, UNTRACED]))
        card = card.model_copy(update={"task": task, "warnings": warnings})
        return cls(card, replace(stats, images=images, questions=questions), voters, own_words)

    def change_files(self, folder: Path) -> None:
        """The vote in the weights' file, and the tokenizers that were made from the data."""
        if self.voters:
            settings = self.card.settings
            family_of(settings).forget(folder, settings, self.card.task, self.voters)
        for path in folder.glob("*/tokenizer.json"):
            tokenizer = json.loads(path.read_bytes())
            if (model := tokenizer["model"]).get("type") == "WordLevel":
                model["vocab"] = {
                    f"[{n}]" if self._is_own(token) else token: n
                    for token, n in model["vocab"].items()
                }
                path.write_text(json.dumps(tokenizer), "utf-8")

    def _is_own(self, token: str) -> bool:
        return not token.startswith("[") and not self.words.isdisjoint(words(token.lstrip("Ġ")))


def _everything(task: Task) -> Trace:
    free = [n for n, question in enumerate(task.kinds) if task.field_number(question) < 0]
    return Trace("", "", "", list(range(len(task.answers))), free)


def _words(collection: Collection) -> set[str]:
    texts = {text for entry in collection.entries for text in (entry.question, entry.answer)}
    return {word for text in texts for word in words(text)}
