"""The controls, and the outputs of those that need no model."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from repsnet.data.schema import Kind
from repsnet.evaluation.constant_baseline import (
    CONSTANT,
    closed_constants,
    most_frequent,
    text_constants,
)
from repsnet.evaluation.rows import EvaluationRow
from repsnet.findings.labeller import Labeller
from repsnet.text.answers import normalise_question
from repsnet.text.words import split_words

NEAREST_QUESTION, RETRIEVAL, SHUFFLED = "nearest_question", "retrieval", "shuffled"
COMPOSED, EARLIER_REPORT, OTHER_EARLIER = "composed", "earlier_report", "other_earlier"
DESCRIPTIONS: Mapping[str, str] = {
    CONSTANT: "The same answer for every study: for each score, the best on the training data.",
    NEAREST_QUESTION: "The usual answer to the most similar training question, with no image.",
    RETRIEVAL: "The nearest training answer in the model's index.",
    SHUFFLED: "The model, given the images of another patient.",
    EARLIER_REPORT: "A copy of the patient's earlier report, or the constant where there is none.",
    OTHER_EARLIER: "The model, given another patient's earlier study and its report.",
    COMPOSED: (
        "The model's own findings, worded with training sentences. It reads the images, so it is "
        "a rival writer, and it equals a model that composes."
    ),
}


class TrainingExample(Protocol):
    @property
    def study_id(self) -> str: ...
    @property
    def question(self) -> str: ...
    @property
    def answer(self) -> str: ...
    @property
    def kind(self) -> Kind: ...


class BlindAnswers:
    """The image-blind baselines: constant and nearest-question answers from the training set."""

    def __init__(self, training: Iterable[TrainingExample], labeller: Labeller | None) -> None:
        self._labeller = labeller
        # kind -> normalised question -> answers
        self._answers: dict[Kind, dict[str, list[str]]] = {"closed": {}, "open": {}}
        studies: defaultdict[str, set[str]] = defaultdict(set)
        for example in training:
            question = normalise_question(example.question)
            self._answers[example.kind].setdefault(question, []).append(example.answer)
            studies[question].add(example.study_id)
        total = len(set().union(*studies.values()))
        self._fields = {question for question, ids in studies.items() if 2 * len(ids) >= total}
        self._questions = {
            kind: _QuestionIndex(list(known)) for kind, known in self._answers.items()
        }
        self._constants: dict[tuple[Kind, str | None], dict[str, str]] = {}

    def is_field(self, question: str) -> bool:
        """Whether at least half of the training studies were asked this."""
        return normalise_question(question) in self._fields

    def outputs(self, question: str, kind: Kind) -> dict[str, str]:
        """The constants, and the answer to the nearest question."""
        if not self._answers[kind]:  # the model never met this kind: guess from the other
            kind = "open" if kind == "closed" else "closed"
        question = normalise_question(question)
        nearest = self._questions[kind].nearest(question)
        if nearest in self._fields:
            answer = self._constant(kind, nearest)[CONSTANT]
        else:
            answer = most_frequent(self._answers[kind][nearest])
        own = question if question in self._fields and question in self._answers[kind] else None
        return self._constant(kind, own) | {NEAREST_QUESTION: answer}

    def _constant(self, kind: Kind, question: str | None) -> dict[str, str]:
        if (kind, question) not in self._constants:
            known = self._answers[kind]
            asked = known if question is None else [question]
            choose = closed_constants if kind == "closed" else text_constants
            answers = [one for q in asked for one in known[q]]
            self._constants[kind, question] = choose(answers, self._labeller)
        return self._constants[kind, question]


class _QuestionIndex:
    """Nearest-neighbour search over questions, by IDF-weighted cosine similarity."""

    def __init__(self, questions: Sequence[str]) -> None:
        self._questions, self._known = questions, set(questions)
        self._postings: defaultdict[str, list[int]] = defaultdict(list)
        for position, question in enumerate(questions):
            for word in set(split_words(question)):
                self._postings[word].append(position)
        worded = (sorted(set(split_words(question))) for question in questions)
        self._norms = [math.hypot(*map(self._idf, words)) for words in worded]

    def _idf(self, word: str) -> float:
        return 1 + math.log((1 + len(self._questions)) / (1 + len(self._postings[word])))

    def nearest(self, question: str) -> str:
        if question in self._known:
            return question
        similarity: defaultdict[int, float] = defaultdict(float)
        for word in sorted(set(split_words(question))):
            weight = self._idf(word) ** 2
            for position in self._postings[word]:
                similarity[position] += weight / self._norms[position]
        return self._questions[max(similarity, key=similarity.__getitem__, default=0)]


def derangement(clusters: Sequence[str]) -> list[int] | None:
    """For each index, a random index in another cluster. None if there is only one cluster.

    It is a permutation, unless one cluster holds more than half of the indices.
    """
    sizes = Counter(clusters)
    if len(sizes) < 2:
        return None
    generator = random.Random(0)
    rank = {cluster: generator.random() for cluster in sorted(sizes)}
    order = sorted(range(len(clusters)), key=lambda position: rank[clusters[position]])
    largest, step = sizes.most_common(1)[0]
    others = [position for position in order if clusters[position] != largest]
    donors = [0] * len(clusters)
    for offset, position in enumerate(order):
        donor = order[(offset + step) % len(order)]  # a step that leaves any cluster's run
        donors[position] = (
            donor if clusters[donor] != clusters[position] else generator.choice(others)
        )
    return donors


def peers(rows: Sequence[EvaluationRow]) -> list[list[int]]:
    """Row indices, grouped by kind, and by question if half of the studies have it."""
    asked = defaultdict(set)
    for row in rows:
        asked[row.question].add(row.study_id)
    studies = len({row.study_id for row in rows})
    groups = defaultdict(list)
    for position, row in enumerate(rows):
        is_field = 2 * len(asked[row.question]) >= studies and len(asked[row.question]) > 1
        groups[row.kind, row.question if is_field else None].append(position)
    return list(groups.values())


def with_constants(
    rows: Sequence[EvaluationRow],
    labeller: Labeller | None,
    choose: Callable[[Sequence[str], Labeller | None], dict[str, str]] = text_constants,
) -> list[EvaluationRow]:
    """The rows with no controls but constants, which are chosen on their own references."""
    controlled = list(rows)
    for group in peers(rows):
        references = [rows[index].reference for index in group]
        constants = (choose if rows[group[0]].is_text else closed_constants)(references, labeller)
        for index in group:
            controlled[index] = replace(rows[index], controls=constants)
    return controlled


def with_shuffled(rows: Sequence[EvaluationRow]) -> list[EvaluationRow]:
    """Add another patient's prediction as a control, unless all rows are of one patient."""
    controlled = list(rows)
    for group in peers(rows) if len({row.owner for row in rows}) > 1 else ():
        # Rows with nobody to swap with keep their prediction, which only favours the control.
        chosen = derangement([rows[index].owner for index in group]) or range(len(group))
        for index, donor in zip(group, chosen, strict=True):
            given = {SHUFFLED: rows[group[donor]].text}
            controlled[index] = replace(rows[index], controls={**rows[index].controls, **given})
    return controlled
