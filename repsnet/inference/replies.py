"""What a model says about a study: the same from Python, `predict --json` and HTTP."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, Field

from repsnet.data.schema import Kind
from repsnet.findings.check import Basis, Change
from repsnet.imaging.study import Axis

NOTICE = "A draft for a person to review. repsnet is not a medical device."
UNFAMILIAR = "unlike anything that this model was trained on"  # in the warning about an image
UNITS: dict[Axis, str] = {"space": "slice", "time": "frame"}

FindingStatus = Literal["present", "possible", "absent", "not assessed"]


class Alternative(BaseModel):
    answer: str
    confidence: float


class Neighbour(BaseModel):
    """A training answer that lies near the study and question."""

    answer: str
    similarity: float
    case: str = ""  # opaque: never a patient's or a study's own id
    question: str = ""


class Heatmap(BaseModel):
    """Grad-CAM on a grid that covers one whole image. A study's strongest cell is 1."""

    image: int  # its place among the images that the model saw, still images and slices alike
    rows: list[list[float]]
    series: int | None = None  # of a slice: this and `index` are as in `KeySlice`
    index: int = Field(default_factory=lambda own: own.get("image", 0))  # or a still's place


class KeySlice(BaseModel):
    """A slice or frame that speaks for a finding."""

    series: int  # its place in the reply's `series`
    index: int  # from 0, among all of that series' slices in their order
    score: float  # from 0 to 1


class Word(BaseModel):
    """`answer[start:end]`, counted in Unicode code points."""

    start: int
    end: int
    confidence: float


def moved(words: Iterable[Word], start: int, end: int, to: int) -> list[Word]:
    """The words of `text[start:end]`, once that sentence begins at `to`."""
    return [
        Word(start=one.start + to - start, end=one.end + to - start, confidence=one.confidence)
        for one in words
        if start <= one.start and one.end <= end
    ]


class Sentence(BaseModel):
    start: int
    end: int
    basis: Basis = "unchecked"
    findings: list[str] = []  # the names of those that it states, or else denies
    heatmaps: list[Heatmap] = []
    slices: list[KeySlice] = []  # that speak for the findings that it states, strongest first


class Skill(BaseModel):
    """How a model did on one finding, on patients that it was not fitted to."""

    studies: int
    positives: int
    threshold: float  # the finding is flagged from this probability on
    auroc: float | None
    sensitivity: float | None
    specificity: float | None
    precision: float | None
    detects: bool  # if not, the finding is "not assessed"


class SeriesRead(BaseModel):
    """Which slices of a series, or frames of a clip, the model read."""

    axis: Axis
    length: int
    read: list[int]  # indices, as in `KeySlice`

    @property
    def noun(self) -> str:
        return "series" if self.axis == "space" else "clip"

    @property
    def unit(self) -> str:
        return UNITS[self.axis]


class PlannedFinding(BaseModel):
    """The plan's decision about one finding."""

    name: str  # the vocabulary's, or else the question
    status: FindingStatus
    probability: float | None = None  # that it is present; None if not assessed or given
    attributes: dict[str, str] = {}  # such as {"side": "left"}, only where predicted
    skill: Skill | None = None
    change: Change | None = None  # since the earlier study, if one was given


class Answer(BaseModel):
    """`confidence` is a calibrated probability for a closed answer.

    For text it is not calibrated: the geometric mean of the decoder's tokens' probabilities, or
    of the confidence in the closed answers that the composer followed.
    """

    question: str
    answer: str
    confidence: float
    kind: Kind
    abstained: bool = False  # too unsure to answer: `answer` is only the best guess
    given: bool = False  # the caller fixed this closed answer
    finding: PlannedFinding | None = None  # of a report's yes/no field
    alternatives: list[Alternative] = []  # the next most likely closed answers
    evidence: list[Neighbour] = []  # nearest first
    words: list[Word] = []  # of generated text
    sentences: list[Sentence] = []  # of generated text
    heatmaps: list[Heatmap] = []  # when asked for
    slices: list[KeySlice] = []  # that speak for a closed answer, strongest first


class Reply(BaseModel):
    model: str  # the model's fingerprint
    answers: list[Answer]
    series: list[SeriesRead] = []
    compared: bool = False  # with an earlier study, which the model read
    warnings: list[str] = []
    degraded: bool = False  # a part of the index did not answer
    notice: str = NOTICE


class Similar(BaseModel):
    model: str
    cases: list[Neighbour]  # nearest first
    series: list[SeriesRead] = []
    warnings: list[str] = []
    degraded: bool = False
    notice: str = NOTICE


class Section(BaseModel):
    title: str
    answer: Answer


class Report(BaseModel):
    """A template, filled in."""

    model: str
    template: str  # its name
    sections: list[Section]
    series: list[SeriesRead] = []
    compared: bool = False  # with an earlier study, which the model read
    warnings: list[str] = []
    degraded: bool = False
    notice: str = NOTICE
