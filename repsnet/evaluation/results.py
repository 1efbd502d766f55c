"""What `evaluate` and `score` return. Scores are fractions, and intervals cover 95%."""

from typing import Literal

from pydantic import BaseModel

from repsnet.data.schema import Split
from repsnet.findings.vocabulary import FindingsVocabulary
from repsnet.metrics.confidence import CoveragePoint, ReliabilityBin
from repsnet.metrics.findings import FindingScore
from repsnet.metrics.statistic import Difference, Interval
from repsnet.text.formatting import Formatting

Subject = Literal["drafts", "answers"]
Outcome = Literal["better", "worse", "no detectable difference", "cannot be tested"]
ORIGIN = "origin.json"


class Control(BaseModel):
    """A simpler system, scored on the same rows."""

    description: str
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    differences: dict[str, Difference]  # the scored system minus this one
    distinct_outputs: int


class ControlTest(BaseModel):
    """The system against one control, on the score that decides for its drafts or its answers."""

    subject: Subject
    metric: str
    control: str
    ours: float
    theirs: float
    outcome: Outcome  # for the system


class FindingCounts(BaseModel):
    """What the labeller reads in the drafts, over all of the vocabulary's findings."""

    abnormal: int  # studies whose reference states a finding
    abnormal_as_normal: int  # of those, the ones whose draft states none
    in_references: int  # findings, as are the next two
    missed: int
    invented: int
    contradict_themselves: int  # drafts that state a finding and deny it
    references_contradict_themselves: int  # read the same way, as a measure of false alarms
    contradict_answers: int | None  # None if there are no closed answers about findings
    placeholders: int
    comparisons: int  # drafts that compare, though no earlier study was read


class DraftCounts(BaseModel):
    """A draft is all of a study's generated text."""

    studies: int
    pairs: int = 0  # the studies that have an earlier one
    compared: int = 0  # of those, the ones whose earlier study the system read
    repeat_a_sentence: int
    findings: FindingCounts | None  # None without a vocabulary


class Scores(BaseModel):
    """A system's scores. Undefined ones are left out, as is an interval over one patient."""

    verdict: str = ""  # whether the system beats its controls
    examples: int
    owners: int  # patients, or else studies: the units of the intervals
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    controls: dict[str, Control]
    distinct_outputs: int  # among the generated texts, or else among the closed answers
    control_tests: list[ControlTest] = []
    drafts: DraftCounts | None = None
    edits_saved: Difference | None = None  # the normal template's word edits minus the system's
    vocabulary: str | None = None  # the name of the one that every findings score is by
    findings: list[FindingScore] = []  # by our labeller
    coded_findings: list[FindingScore] = []  # against the dataset's MeSH codes
    compares_with_earlier_study: int = 0  # as `FindingCounts.comparisons`
    warnings: list[str] = []


class Subgroup(BaseModel):
    """The rows that share one value of a column."""

    value: str
    examples: int
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    controls: dict[str, dict[str, float]]


class YesNoScore(BaseModel):
    """One closed finding: sensitivity, specificity, auroc and auroc_shuffled."""

    question: str
    truth: str  # "dataset", "labeller" or "mesh"
    assessed: bool = True  # if not, the model gives no answer, and there is no score
    positives: int
    negatives: int
    metrics: dict[str, float]
    intervals: dict[str, Interval]


class Evaluation(Scores):
    name: str  # of the model's settings
    model: str  # fingerprints
    dataset: str
    split: Split
    overrides: list[str]
    synthetic: bool
    seen_examples: int  # the rows that accuracy_seen keeps
    min_answer_count: int
    groups: dict[str, list[Subgroup]]  # by column
    yes_no: list[YesNoScore]
    reliability: list[ReliabilityBin]
    coverage: list[CoveragePoint]
    output: str = ""  # the folder, and three files in it
    report: str = ""
    predictions: str = ""
    radeval: str | None = None


class ModelOrigin(BaseModel):
    """The provenance of an evaluation's model, so that a comparison needs no model."""

    name: str  # of the settings
    model: str  # fingerprints
    trained_on: str
    split: Split
    settings: dict[str, str]  # by dotted key, with the evaluation's own overrides
    seed: int
    formatting: Formatting
    seconds: float  # of all epochs
    epochs: int
    synthetic: bool
    leaks: list[str]  # why this model's scores on this split may be too high
    dataset_warnings: list[str]
    vocabulary: FindingsVocabulary | None = None  # that the findings and constants are by
