"""A model's label space: its questions, their kinds and their answers, and its vocabulary."""

from collections.abc import Set
from functools import cached_property

from pydantic import BaseModel

from repsnet.data.schema import Kind
from repsnet.findings.labeller import Labeller, labeller_for
from repsnet.findings.phrasebook import Phrasebook
from repsnet.findings.vocabulary import FindingsVocabulary
from repsnet.settings.schema import Settings
from repsnet.text.answers import normalise_answer, normalise_question


class ReportField(BaseModel):
    """A question asked of many studies: a line of the report. It keeps its own set of answers."""

    question: str
    kind: Kind
    answers: dict[str, int] = {}  # normalised closed answer -> times in training
    derived: bool = False  # model-labelled from the training reports
    finding: str | None = None  # the vocabulary's name for a yes/no field
    states_findings: bool = False  # of an open field; "Technique" does not
    normal_reports: list[str] = []  # of an open field: what the composer starts from

    @property
    def is_finding(self) -> bool:
        return self.finding is not None or set(self.answers) == {"yes", "no"}


class PlannerLayout(BaseModel):
    """What the planner reads and predicts, besides the derived findings."""

    views: list[str]  # empty where the data tells none apart
    attributes: list[tuple[str, str, str]]  # (finding, attribute, value)
    changes: list[str] = []  # the findings whose change enough reports state


class Task(BaseModel):
    answers: list[str]  # the classifier's classes, as most often written; "" for a removed one
    answer_counts: dict[str, int]  # by normalised answer, in the order of `answers`
    fields: list[ReportField]
    kinds: dict[str, Kind]  # by normalised question
    uses_context: bool
    uses_earlier: bool = False  # it reads the patient's earlier study and report
    # The (field, label) pairs that slices are scored for; None if training had no series.
    scored: list[tuple[int, int]] | None = None
    tokens: list[int] = []  # the decoder's output vocabulary, as its tokenizer's ids
    spellings: dict[str, str] = {}  # how words are written, for a decoder that has no capitals
    vocabulary: FindingsVocabulary | None = None
    phrasebook: Phrasebook = Phrasebook()
    planner: PlannerLayout | None = None
    has_data: bool = True  # if not, the model has no closed answers and writes every one

    @cached_property
    def labeller(self) -> Labeller | None:
        return labeller_for(self.vocabulary) if self.vocabulary else None

    @cached_property
    def planned(self) -> list[int]:
        """The fields that the planner answers. The classifier answers all other closed ones."""
        return [n for n, field in enumerate(self.fields) if field.derived and self.planner]

    @cached_property
    def _labels(self) -> dict[str, int]:
        return {answer: label for label, answer in enumerate(self.answer_counts)}

    @cached_property
    def _field_numbers(self) -> dict[str, int]:
        return {normalise_question(field.question): n for n, field in enumerate(self.fields)}

    @cached_property
    def values(self) -> list[tuple[int, int]]:
        """Every (field, label) that a closed field can take."""
        return [
            (number, self._labels[answer])
            for number, field in enumerate(self.fields)
            for answer in field.answers
        ]

    @cached_property
    def kinds_learned(self) -> frozenset[Kind]:
        return frozenset(self.kinds.values())

    @cached_property
    def free_answers(self) -> int:
        """How many closed training answers are to other questions than the fields."""
        in_fields = sum(count for field in self.fields for count in field.answers.values())
        return sum(self.answer_counts.values()) - in_fields

    def is_composed(self, settings: Settings) -> bool:
        """Whether the composer writes: it needs a planner, and a normal report for each text."""
        ready = sum(bool(field.normal_reports) for field in self.fields)
        opened = sum(kind == "open" for kind in self.kinds.values())
        return settings.model.writer == "composer" and self.planner is not None and ready == opened

    @property
    def removed_labels(self) -> list[int]:
        return [label for label, answer in enumerate(self.answers) if not answer]

    def replaced(self, **changes: object) -> "Task":
        """`model_copy` would keep the cached properties."""
        own = {name: getattr(self, name) for name in Task.model_fields}
        return Task.model_validate(own | changes)

    def without(self, labels: Set[int], questions: Set[int], words: Set[str]) -> "Task":
        """With these answers and questions, given by their places, blanked: weights go by place."""
        blanks = {
            answer: f"(removed {label})"
            for label, answer in enumerate(self.answer_counts)
            if label in labels and answer not in ("yes", "no")
        }

        def blanked(counts: dict[str, int]) -> dict[str, int]:
            return {blanks.get(answer, answer): count for answer, count in counts.items()}

        written = zip(self.answers, self.answer_counts, strict=True)
        return self.replaced(
            answers=["" if form in blanks else answer for answer, form in written],
            answer_counts=blanked(self.answer_counts),
            fields=[
                one.model_copy(update={"answers": blanked(one.answers)}) for one in self.fields
            ],
            kinds={
                f"(removed {n})" if n in questions else question: kind
                for n, (question, kind) in enumerate(self.kinds.items())
            },
            spellings={word: form for word, form in self.spellings.items() if word not in words},
        )

    def label(self, answer: str) -> int | None:
        return self._labels.get(normalise_answer(answer))

    def kind_of(self, question: str) -> Kind | None:
        known = self.kinds.get(normalise_question(question))
        return known or ("closed" if self.field_asked(question) >= 0 else None)

    def field_number(self, question: str) -> int:
        """The question's place in `fields`, or -1."""
        return self._field_numbers.get(normalise_question(question), -1)

    def field_asked(self, question: str) -> int:
        """As `field_number`, but a planned finding may be asked about in other words too."""
        number = self.field_number(question)
        if number >= 0 or not self.planned or normalise_question(question) in self.kinds:
            return number
        finding = self.labeller and self.labeller.asked_about(question)
        return next((n for n in self.planned if self.fields[n].finding == finding), -1)

    def report_field(self, question: str) -> int:
        """The question's open field, or -1. A model that writes only fields takes the first."""
        opened = [n for n, field in enumerate(self.fields) if field.kind == "open"]
        if (number := self.field_number(question)) in opened:
            return number
        only_fields = sum(kind == "open" for kind in self.kinds.values()) == len(opened)
        return opened[0] if opened and only_fields else -1

    def states_findings(self, question: str) -> bool:
        """Whether the text that answers this question has to follow the plan."""
        number = self.report_field(question)
        return number >= 0 and self.fields[number].states_findings

    def is_closed_field(self, question: str) -> bool:
        number = self.field_number(question)
        return number >= 0 and self.fields[number].kind == "closed"
