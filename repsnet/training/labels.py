"""From a dataset's rows to the training cases, their derived labels and the model's task."""

import os
import tempfile
import weakref
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from pydantic import TypeAdapter

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Example, Kind, Split
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.findings.cleaning import common_words
from repsnet.findings.labeller import Labeller, labeller_for
from repsnet.findings.selection import NO_VOCABULARY, choose_vocabulary
from repsnet.models.batch import DERIVED, batched, is_derived
from repsnet.models.series_scanner import scans_series
from repsnet.models.task import PlannerLayout, ReportField, Task
from repsnet.models.task_wording import MOST_REPORTS, PatientReport, with_wording
from repsnet.settings.schema import Settings
from repsnet.storage import disk
from repsnet.text.answers import normalise_answer, normalise_question

_CASE = TypeAdapter(Case)
_STUDIES_A_WORKER = 512  # labelled between two exchanges
# A question is a field of the report once this many studies, or this share of them, answer it.
_FIELD_STUDIES, _FIELD_SHARE = 200, 0.25
# Fitting and calibration take memory for every pair of a study and a closed answer.
_MOST_FIELD_ANSWERS, _MOST_ANSWERS = 2_000, 10_000

_MOST_SCORED = 128
_MOST_VIEWS = 3
_USUAL_VIEW = 0.05  # its share of the images that have a view
_FEWEST_WITH_VALUE = 5  # studies, to try predicting that value of an attribute
_FEWEST_CHANGED = 10  # reports, to try predicting that finding's change


def rare_answers(cases: Iterable[Case], minimum: int) -> dict[str, int]:
    """The closed answers that occur less often than `minimum`, normalised, with their counts."""
    if not minimum:
        return {}
    rows = (row for case in cases for row in case.examples if row.kind == "closed")
    counts = Counter(normalise_answer(row.answer) for row in rows)
    return {answer: count for answer, count in counts.items() if count < minimum}


def without_answers(cases: Iterable[Case], answers: Collection[str]) -> Iterator[Case]:
    def is_kept(row: Example) -> bool:
        return not answers or row.kind == "open" or normalise_answer(row.answer) not in answers

    for case in cases:
        if examples := tuple(filter(is_kept, case.examples)):
            yield replace(case, examples=examples)


def choose_labeller(settings: Settings, dataset: Dataset) -> Labeller | None:
    """By the training reports. None where no vocabulary is named or fits, or there is no text."""

    def texts() -> Iterator[str]:
        rows = (row for case in dataset.cases("train") for row in case.examples)
        return (row.answer for row in rows if row.kind == "open")

    findings = settings.model.findings
    vocabulary = choose_vocabulary(findings.vocabulary, texts())
    if vocabulary and findings.group and not vocabulary.group(findings.group):
        groups = sorted({group for finding in vocabulary.findings for group in finding.groups})
        raise RepsNetError(
            f'model.findings.group: the vocabulary "{vocabulary.name}" has no group '
            f'"{findings.group}". Use {" or ".join([*groups, "null"])}.'
        )
    return labeller_for(vocabulary) if vocabulary else None


def with_findings(
    cases: Sequence[Case], settings: Settings, labeller: Labeller | None
) -> list[Case]:
    """Put the labeller's reading of each study's text in front of it, as yes/no questions."""
    if labeller is None or not settings.model.findings.derives:
        return list(cases)
    group = settings.model.findings.group
    findings = [one for one in labeller.vocabulary.findings if not group or group in one.groups]
    questions = {normalise_question(finding.question): finding for finding in findings}
    labelled = []
    for case in cases:
        texts = [row for row in case.examples if row.kind == "open"]
        present = frozenset[str]().union(*(labeller.present(row.answer) for row in texts))
        asked = {normalise_question(row.question) for row in case.examples}
        derived = [
            Example(
                id=DERIVED,
                study_id=case.study.id,
                split=texts[0].split,
                question=finding.question,
                answer="yes" if finding.name in present else "no",
                kind="closed",
                category=DERIVED,
            )
            for question, finding in questions.items()
            if texts and question not in asked
        ]
        labelled.append(replace(case, examples=(*derived, *case.examples)))
    return labelled


class CaseStore:
    """The training cases, in an unnamed scratch file, so that memory does not grow with them.

    Parquet is read by the row group, and an epoch wants single studies in random order.
    """

    def __init__(
        self, dataset: Dataset, splits: Sequence[Split], settings: Settings, dist: DistContext
    ) -> None:
        self.sizes = array("I")  # each study's number of examples
        self.warnings: list[str] = []
        self._ends = array("Q", [0])
        self.labeller = choose_labeller(settings, dataset)
        minimum = settings.text.min_answer_count
        rare = rare_answers(dataset.cases(*splits), minimum)
        with disk.translate_errors(tempfile.gettempdir()):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        kept = without_answers(dataset.cases(*splits), rare)
        for cases in batched(kept, _STUDIES_A_WORKER * dist.size):
            own = with_findings(dist.shard(cases), settings, self.labeller)
            self._append(dist.gather([(len(c.examples), _CASE.dump_json(c)) for c in own]))
        if not self.sizes:
            raise RepsNetError(
                f"text.min_answer_count={minimum}: no answer occurs that often. Lower it."
            )
        if rare:
            self.warnings.append(
                f"text.min_answer_count={minimum} leaves out {sum(rare.values()):,} of "
                f"{sum(dataset.splits[split] for split in splits):,} training examples. "
                "Evaluation still counts questions with those answers."
            )

    def _append(self, records: list[tuple[int, bytes]]) -> None:
        with disk.translate_errors(tempfile.gettempdir()):
            for size, record in records:
                self.sizes.append(size)
                self._ends.append(self._ends[-1] + self._file.write(record))
            self._file.flush()

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, number: int) -> Case:
        start, end = self._ends[number], self._ends[number + 1]
        return _CASE.validate_json(os.pread(self._file.fileno(), end - start, start))

    def sample(self, most: int) -> Iterator[Case]:
        """At most this many, evenly spaced."""
        return map(self.__getitem__, range(0, len(self), 1 + len(self) // most))

    def __iter__(self) -> Iterator[Case]:
        return map(self.__getitem__, range(len(self)))


@dataclass(slots=True)
class _QuestionStats:
    """The counts for one question."""

    studies: int = 0
    derived: bool = True
    wordings: Counter[str] = field(default_factory=Counter)
    kinds: Counter[Kind] = field(default_factory=Counter)
    answers: Counter[str] = field(default_factory=Counter)

    def add(self, row: Example) -> None:
        self.derived &= is_derived(row)
        self.wordings[row.question] += 1
        self.kinds[row.kind] += 1
        if row.kind == "closed":
            self.answers[normalise_answer(row.answer)] += 1

    @property
    def kind(self) -> Kind:
        return self.kinds.most_common(1)[0][0]

    def as_field(self) -> ReportField:
        return ReportField(
            question=self.wordings.most_common(1)[0][0],
            kind=self.kind,
            answers=dict(sorted(self.answers.items())) if self.kind == "closed" else {},
            derived=self.derived,
        )


def _check_answer_counts(fields: Sequence[ReportField], total: int) -> None:
    counts = [(f'"{one.question}"', len(one.answers), _MOST_FIELD_ANSWERS) for one in fields]
    for subject, count, most in [*counts, ("the dataset", total, _MOST_ANSWERS)]:
        if count > most:
            raise RepsNetError(
                f"{subject} has {count:,} different closed answers, and the limit is {most:,}. "
                'Ingest free text with "open" in a kind column, or leave out rare answers with '
                "text.min_answer_count."
            )


def learn_task(cases: Iterable[Case], settings: Settings) -> Task:
    """The questions and their answers. `build_task` adds what depends on the reports."""
    written: defaultdict[str, Counter[str]] = defaultdict(Counter)
    asked: defaultdict[str, _QuestionStats] = defaultdict(_QuestionStats)
    studies, has_context, has_earlier = 0, False, False
    for case in cases:
        studies, has_context = studies + 1, has_context or bool(case.study.context)
        has_earlier |= case.study.earlier is not None
        questions = [normalise_question(row.question) for row in case.examples]
        for question, row in zip(questions, case.examples, strict=True):
            asked[question].add(row)
            if row.kind == "closed":
                written[normalise_answer(row.answer)][row.answer] += 1
        for question in set(questions):
            asked[question].studies += 1
    model = settings.model
    enough = max(min(2, studies), min(_FIELD_STUDIES, _FIELD_SHARE * studies))
    # A field keeps to its own examples and answers, where the vote would add its rewordings'.
    voted = model.vote.weight and model.vote.by_answers
    needed = {"open": enough, "closed": max(enough, studies / 2) if voted else enough}
    fields = [one.as_field() for one in asked.values() if one.studies >= needed[one.kind]]
    if model.fusion == "none" and len(fields) < len(asked):
        raise RepsNetError(
            f"model.fusion=none cannot read questions, and {len(asked) - len(fields):,} of "
            "the dataset's are asked of only a few studies. Use a preset such as vqa-small."
        )
    answers = sorted(written)
    _check_answer_counts(fields, len(answers))
    return Task(
        answers=[written[answer].most_common(1)[0][0] for answer in answers],
        answer_counts={answer: written[answer].total() for answer in answers},
        fields=sorted(fields, key=lambda one: one.kind),  # closed ones come first
        kinds={question: counts.kind for question, counts in asked.items()},
        uses_context=model.context and bool(model.text.backbone) and has_context,
        uses_earlier=model.earlier and has_earlier,
    )


def build_task(settings: Settings, cases: CaseStore) -> Task:
    model, task, labeller = settings.model, learn_task(cases, settings), cases.labeller
    if any(case.study.series for case in cases):
        task = task.replaced(scored=_scored_answers(task) if scans_series(settings) else [])
    derived = any(field.derived for field in task.fields)
    if labeller and derived and model.vision.frozen and model.findings.probe:
        task = task.replaced(
            planner=_planner_layout(task, list(cases.sample(MOST_REPORTS)), labeller)
        )
    common = common_words((report.patient, report.text) for report in _reports(cases))
    sample = list(_reports(cases.sample(MOST_REPORTS)))
    return with_wording(task, labeller.vocabulary if labeller else None, sample, common)


def _scored_answers(task: Task) -> list[tuple[int, int]]:
    """The commonest answers of the closed fields. No slice shows that a finding is absent."""
    names = list(task.answer_counts)
    counts = Counter({(n, label): task.fields[n].answers[names[label]] for n, label in task.values})
    shown = (one for one, _ in counts.most_common() if names[one[1]] != "no")
    return sorted(islice(shown, _MOST_SCORED))


def _planner_layout(task: Task, cases: list[Case], labeller: Labeller) -> PlannerLayout:
    views = Counter(image.view for case in cases for image in case.study.images if image.view)
    usual = [one for one, n in views.most_common(_MOST_VIEWS) if n >= _USUAL_VIEW * views.total()]
    planned = {labeller.vocabulary.finding_of(f.question) for f in task.fields if f.derived}
    values = Counter(
        (finding, *pair)
        for report in _reports(cases)
        for finding, attributes in labeller.attributes(report.text).items()
        for pair in attributes.items()
        if finding in planned
    )
    enough = sorted(value for value, count in values.items() if count >= _FEWEST_WITH_VALUE)
    choices = Counter(value[:2] for value in enough)
    compared = (report for report in _reports(cases) if task.uses_earlier and report.has_earlier)
    changed = Counter(name for report in compared for name in labeller.changes(report.text))
    return PlannerLayout(
        views=usual if usual[1:] else [],
        attributes=[value for value in enough if choices[value[:2]] > 1],
        changes=sorted(
            name for name in changed.keys() & planned if changed[name] >= _FEWEST_CHANGED
        ),
    )


def _reports(cases: Iterable[Case]) -> Iterator[PatientReport]:
    for case in cases:
        for row in case.examples:
            if row.kind == "open":
                has_earlier = case.study.earlier is not None
                yield PatientReport(case.study.owner, row.question, row.answer, has_earlier)


def task_warnings(settings: Settings, task: Task) -> Iterator[str]:
    """Where the model is not what its settings ask for."""
    findings = settings.model.findings
    if "open" not in task.kinds_learned:
        return
    if task.vocabulary is None and findings.vocabulary == "auto" and findings.derives:
        yield f"{NO_VOCABULARY} Then train with model.findings.vocabulary=OUT.yaml."
    if settings.model.writer == "composer" and not task.is_composed(settings):
        lacking = "sentences that several patients share" if task.planner else "planned findings"
        yield f"The decoder writes this model's text: the composer needs {lacking}."
