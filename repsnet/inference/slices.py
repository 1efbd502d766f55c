"""Which slices of a study's series were read, and which speak for each sentence."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from repsnet.imaging.model_input import ModelInput
from repsnet.inference.planning import stated_finding
from repsnet.inference.replies import Answer, KeySlice, SeriesRead
from repsnet.models.task import Task


def series_read(chosen: ModelInput) -> list[SeriesRead]:
    return [
        SeriesRead(axis=series.axis, length=series.length, read=read)
        for series, read in zip(chosen.study.series, chosen.read, strict=True)
    ]


def thinning_warnings(series: Sequence[SeriesRead], study: str = "study") -> Iterator[str]:
    for number, one in enumerate(series, 1):
        if len(one.read) < one.length:
            which = f"series {number}" if series[1:] else one.noun
            yield (
                f"The model read {len(one.read):,} of the {one.length:,} {one.unit}s of the "
                f"{study}'s {which}. It cannot see what lies only on the others."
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
            sentence.slices = strongest_first(slices) or sentence.slices


def slices_of(answer: Answer) -> list[KeySlice]:
    """A closed answer's, or those of all of a text's sentences."""
    parts = (answer, *answer.sentences)
    return strongest_first(one for part in parts for one in part.slices)


def strongest_first(slices: Iterable[KeySlice]) -> list[KeySlice]:
    """Each slice once, with its highest score."""
    distinct: dict[tuple[int, int], KeySlice] = {}
    for one in sorted(slices, key=lambda one: -one.score):
        distinct.setdefault((one.series, one.index), one)
    return list(distinct.values())
