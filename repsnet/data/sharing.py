"""Which studies show the same image: the one rule for splits, merging and the audit."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from repsnet.data.schema import Study, StudyImage, StudySeries
from repsnet.imaging.sampling import uniform_sample

_SAMPLED = 3  # slices of a series, by which its resized or re-saved copy is known


def image_keys(studies: Sequence[Study], *, exact: bool = False) -> list[frozenset[str]]:
    """A key for each study's stills and series. Two studies share a key if they share an image.

    Two series are one if most of the shorter's slices are in the other: a blank slice or a title
    frame does not make two patients one. A series also has the key of any still that is a slice of
    it. Copies count as the same image, unless `exact`.
    """
    name: Callable[[StudyImage], str] = attrgetter("picture" if exact else "identity")
    stills = {name(image) for study in studies for image in _telling(study)}
    series = list(distinct_series(studies))
    whole = [{name(image) for image in one.slices if not image.blank} for one in series]
    sampled = [{name(image) for image in _sampled(one)} for one in series]
    keys = {
        id(one): {f"series:{label}"} | (slices & stills) if slices else set()
        for one, slices, label in zip(series, whole, _labels(whole, sampled), strict=True)
    }
    return [
        frozenset(map(name, _telling(study))).union(*(keys[id(one)] for one in study.series))
        for study in studies
    ]


def pictures_of(studies: Iterable[Study]) -> frozenset[str]:
    """The hashes of all that they show, exactly."""
    studies = list(studies)
    groups = [*(it.images for it in studies), *(it.slices for it in distinct_series(studies))]
    return frozenset(image.picture for images in groups for image in images)


def distinct_series(studies: Iterable[Study]) -> Iterable[StudySeries]:
    """Each object once: a table with a row for each slice gives every row the whole series."""
    return {id(one): one for study in studies for one in study.series}.values()


def compared_images(studies: Sequence[Study]) -> Iterator[StudyImage]:
    """The images among which copies are looked for."""
    yield from (image for study in studies for image in study.images)
    yield from (image for one in distinct_series(studies) for image in _sampled(one))


def with_originals(studies: Sequence[Study], originals: Mapping[str, str]) -> list[Study]:
    def marked(images: Sequence[StudyImage]) -> tuple[StudyImage, ...]:
        pairs = ((image, originals.get(image.picture)) for image in images)
        return tuple(it if it.original == new else replace(it, original=new) for it, new in pairs)

    series = {id(one): replace(one, slices=marked(one.slices)) for one in distinct_series(studies)}
    return [
        replace(it, images=marked(it.images), series=tuple(series[id(one)] for one in it.series))
        for it in studies
    ]


def _telling(study: Study) -> Sequence[StudyImage]:
    """Its stills without the blank ones, unless it shows nothing else."""
    shown = [image for image in study.images if not image.blank]
    return shown if shown or study.series else study.images


def _sampled(series: StudySeries) -> list[StudyImage]:
    return uniform_sample([image for image in series.slices if not image.blank], _SAMPLED)


def _labels(*views: Sequence[set[str]]) -> list[int]:
    """A number for each series, which is the same for two that mostly overlap in any view."""
    labels = list(range(len(views[0])))

    def root(number: int) -> int:
        while labels[number] != number:
            labels[number] = labels[labels[number]]
            number = labels[number]
        return number

    for slices in views:
        first: dict[str, int] = {}  # the series that each slice was first seen in
        # Longest first, and otherwise by content, so that the order of rows does not matter.
        for number in sorted(
            range(len(labels)), key=lambda n: (-len(slices[n]), sorted(slices[n]))
        ):
            shared = Counter(first.setdefault(one, number) for one in slices[number])
            for other, count in shared.items():
                if 2 * count > len(slices[number]):
                    labels[root(number)] = root(other)
    return list(map(root, range(len(labels))))
