"""The result of `compare`. Scores are fractions, and intervals cover 95%."""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from repsnet.comparison.experiment import Trial
from repsnet.data.schema import Split
from repsnet.metrics.statistic import Interval, direction
from repsnet.storage.artefact import open_artefact
from repsnet.storage.files import Uri
from repsnet.text.formatting import Formatting

KIND, VERSION = "comparison", 2
RESULT, REPORT, MARKDOWN = "comparison.json", "report.html", "report.md"

# "common" can be compared between any systems: the default tokens, or else both sides normalised.
# "own" is against references formatted as the system's training text was.
ReferenceMode = Literal["common", "own"]
Verdict = Literal[
    "better", "worse", "no detectable difference", "needs more seeds", "cannot be tested"
]


class Estimate(BaseModel):
    value: float
    interval: Interval | None


class Score(Estimate):
    """A mean over seeds."""

    split: Split
    footing: ReferenceMode
    metric: str
    examples: int
    seeds: int
    controls: dict[str, Estimate]


class PairedDifference(BaseModel):
    """`first` minus `second`, against the references that all systems share."""

    first: str
    second: str
    split: Split
    value: float
    interval: Interval | None = None
    p_value: float | None = None
    corrected: float | None = None  # by Holm's method, over its family of tests
    verdict: Verdict = "cannot be tested"
    seeds: int
    matched: int = 1  # combinations of the other choices that both were trained with


class System(BaseModel):
    """The finished trials that differ only in their seed."""

    number: int
    name: str
    choices: dict[str, str]
    formatting: Formatting
    seeds: int
    seconds: float | None  # of training, for one seed
    distinct_outputs: int
    scores: list[Score]
    over_controls: list[PairedDifference] = []
    findings_over_controls: list[PairedDifference] = []  # in findings F1, where another score ranks
    to_leader: PairedDifference | None = None

    def score(self, split: Split, metric: str, mode: ReferenceMode = "common") -> Score | None:
        wanted = split, metric, mode
        return next((s for s in self.scores if (s.split, s.metric, s.footing) == wanted), None)

    def rank_by(self, split: Split, metric: str) -> float:
        """The score with its sign set so that higher is better."""
        score = self.score(split, metric)
        return direction(metric) * score.value if score else -math.inf


class Effect(BaseModel):
    choice: str
    metric: str
    gaps: list[PairedDifference]  # none if no two systems differ in this choice alone


class Agreement(BaseModel):
    """Rank correlation between the systems' validation and test scores."""

    metric: str
    systems: int
    kendall: float | None
    spearman: float | None
    p_value: float | None  # of Kendall's tau
    winner: int  # on validation data
    winner_on_test: int  # its rank there


class OutputSimilarity(BaseModel):
    """Scores between systems: rows are candidates, columns references, the diagonal two seeds."""

    split: Split
    normalised: bool
    systems: list[int]
    matrices: dict[str, list[list[float | None]]]


class TrialOutcome(BaseModel):
    trial: Trial
    system: int | None
    values: dict[Split, float]  # of the ranking score


class SplitSize(BaseModel):
    examples: int
    owners: int  # patients, or else studies


class Comparison(BaseModel):
    title: str
    recommendation: str = ""
    metric: str
    vocabulary: str | None = None  # the name of the one that every findings score is by
    normalised: bool = True  # whether formattings made "common" scores differ from `evaluate`'s
    outside: list[str] = []  # the scores that came from another tool
    synthetic: bool
    splits: dict[Split, SplitSize]
    leader: int  # chosen on validation data, where there is any
    systems: list[System]
    effects: list[Effect]
    agreements: list[Agreement]
    similarity: OutputSimilarity | None
    trials: list[TrialOutcome]
    verdicts: list[str] = []
    warnings: list[str] = []
    output: str = ""  # the folder, and the files in it
    report: str = ""
    markdown: str = ""
    tables: list[str] = []

    @property
    def chosen_on(self) -> Split:
        """The split that ranks the systems."""
        validated = any(system.score("validation", self.metric) for system in self.systems)
        return "validation" if validated else "test"

    def system(self, number: int) -> System:
        return self.systems[number - 1]


def both_scores(systems: Sequence[System], metric: str) -> dict[int, tuple[float, float]]:
    """Validation and test score, by the number of each system that has both."""
    pairs = {s.number: (s.score("validation", metric), s.score("test", metric)) for s in systems}
    return {number: (a.value, b.value) for number, (a, b) in pairs.items() if a and b}


def read_comparison(uri: Uri) -> Comparison:
    """Load the comparison that is stored in a folder."""
    stored = open_artefact(uri, KIND, VERSION)
    comparison = Comparison.model_validate_json(stored.read(RESULT))
    scores = (score for system in comparison.systems for score in system.scores)
    if stored.version == 1 and any(score.metric.startswith("findings") for score in scores):
        comparison.vocabulary = "chest"  # that format read every text as a chest report
    comparison.output = stored.uri
    comparison.report, comparison.markdown = map(stored.file_uri, (REPORT, MARKDOWN))
    comparison.tables = [stored.file_uri(name) for name in stored.names() if name.endswith(".csv")]
    return comparison
