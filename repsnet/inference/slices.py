"""Which slices of a study's series were read, and which speak for each sentence."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.model_input import ModelInput
from repsnet.inference.planning import stated_finding
from repsnet.inference.replies import Answer, KeySlice, SeriesRead
from repsnet.models.task import Task


def series_read(chosen: ModelInput) -> list[SeriesRead]:
    return [
        SeriesRead(axis=series.axis, length=series.length, read=read)
        for series, read in zip(chosen.study.series, chosen.read, strict=True)
    ]


def read_text(series: Sequence[SeriesRead]) -> Iterator[str]:
    """For each series, such as "all 120 slices of the series". People count from 1."""
    for number, one in enumerate(series):
        which, count = _which(number, series), len(one.read)
        if count == one.length:
            yield f"all {count:,} {one.unit}s of {which}"
            continue
        listed = ", ".join(str(index + 1) for index in one.read)
        detail = f": {listed}" if 0 < count <= MOST_IMAGES else ", evenly spaced" * bool(count)
        yield f"{count:,} of the {one.length:,} {one.unit}s of {which}{detail}"


def slices_text(slices: Iterable[KeySlice], series: Sequence[SeriesRead]) -> str:
    """Such as "slices 58, 57, 59", in their order."""
    numbers = defaultdict[int, list[str]](list)
    for one in slices:
        numbers[one.series].append(str(one.index + 1))
    return "; ".join(
        f"{series[at].unit}{'s' * (len(own) > 1)} {', '.join(own)}"
        + f" of series {at + 1}" * (len(series) > 1)
        for at, own in numbers.items()
    )


def _which(number: int, series: Sequence[SeriesRead]) -> str:
    return f"series {number + 1}" if series[1:] else f"the {series[number].noun}"


def thinning_warnings(series: Sequence[SeriesRead]) -> Iterator[str]:
    for number, one in enumerate(series):
        if len(one.read) < one.length:
            yield (
                f"The model read {len(one.read):,} of the {one.length:,} {one.unit}s of "
                f"{_which(number, series)}. It cannot see what lies only on the others."
            )


def add_sentence_slices(task: Task, text: Answer, closed: Iterable[Answer]) -> None:
    """A sentence that states a finding gets the slices of the closed answers that name it."""
    by_finding = defaultdict[str | None, list[KeySlice]](list)
    for answer in closed:
        if answer.slices:
            by_finding[stated_finding(task, answer)] += answer.slices
    for sentence in text.sentences:
        if sentence.basis == "finding":
            slices = (one for name in sentence.findings for one in by_finding[name])
            sentence.slices = _strongest_first(slices) or sentence.slices


def slices_of(answer: Answer) -> list[KeySlice]:
    """A closed answer's, or those of all of a text's sentences."""
    return _strongest_first(chain(answer.slices, *(one.slices for one in answer.sentences)))


def _strongest_first(slices: Iterable[KeySlice]) -> list[KeySlice]:
    """Each slice once, with its highest score."""
    distinct: dict[tuple[int, int], KeySlice] = {}
    for one in sorted(slices, key=lambda one: -one.score):
        distinct.setdefault((one.series, one.index), one)
    return list(distinct.values())
