"""Which slices of a study's series a model sees, and a running pool that keeps only those."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load, save
from torch import Tensor

from repsnet.data.schema import Study, StudyImage, StudySeries
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.model_input import chosen_places
from repsnet.imaging.sampling import spread
from repsnet.imaging.study import Place, Series
from repsnet.models.image_tokens import ImageRole, ScoredSlice, StudyLayout
from repsnet.models.slice_scorer import SliceScorer, SliceScores
from repsnet.settings.schema import ImagesConfig

_FEWEST_SLICES = 4  # that are seen, however many still images a study has
_NAMED = 5  # slices, for an answer
_SUREST = 12.0  # a study's evidence: beyond this, a linear model's tail says nothing more


def places_read(study: Study, sampling: ImagesConfig) -> list[Place]:
    lengths = [len(series.slices) for series in study.series]
    return chosen_places(len(study.images), lengths, sampling, study.even)


def image_at(study: Study, place: Place) -> StudyImage:
    return (study.images if place.series is None else study.series[place.series].slices)[place.at]


def roles_of(places: Iterable[Place], series: Sequence[Series | StudySeries]) -> list[ImageRole]:
    roles = []
    for place in places:
        if place.series is None:
            roles.append(ImageRole(None, place.at))
            continue
        own = series[place.series]
        index = own.positions[place.at].index
        roles.append(ImageRole(place.series, index, own.axis, index / max(1, own.length - 1)))
    return roles


def most_seen(study: Study | None) -> int:
    """How many of its images a model sees at most."""
    if study is None:
        return 0
    stills, slices = len(study.images), sum(len(one.slices) for one in study.series)
    return stills + min(slices, _room(stills))


def _room(stills: int) -> int:
    return max(_FEWEST_SLICES, MOST_IMAGES - stills)


class Selection:
    """Chooses among the images that are read of one study. A row is a place in `roles`.

    Still images are all seen. Half of the room that they leave goes to an even sample, which
    shows what is on many slices, and half to key slices. With no scorer, all that is read is seen.
    """

    def __init__(self, roles: Sequence[ImageRole], scorer: SliceScorer | None) -> None:
        self.roles, self.scorer = roles, scorer
        rows = range(len(roles))
        slices = [row for row in rows if scorer and roles[row].series is not None]
        self.scored = slices or ([*rows] if scorer and scorer.scores_stills else [])
        room = _room(len(roles) - len(slices))
        self._keys = room // 2
        series = [list(own) for _, own in groupby(slices, lambda row: roles[row].series)]
        even = spread(series, room if len(slices) <= room else room - self._keys)
        self.fixed = {*rows} - {*slices} | {*even}

    def contenders(self, scores: SliceScores) -> list[int]:
        """The rows that are key slices by the scores so far, or may become so, first ones first.

        Each answer's best slice leads, so that an extensive finding does not crowd out a small
        one. The oddest slices fill what room is left: they are all there is for free questions.
        """
        ranked = []
        if scores.evidence.numel():
            best, slices = scores.evidence.max(dim=0)
            ranked += slices[_strongest(best, len(best))].tolist()
            ranked += _strongest(scores.evidence.amax(dim=1), self._keys)
        ranked += _strongest(scores.novelty, self._keys)
        return [self.scored[at] for at in dict.fromkeys(ranked)]

    def chosen(self, scores: SliceScores | None) -> tuple[list[int], StudyLayout]:
        """The rows that are seen, in their order, from all of the scores."""
        keys = self.contenders(scores)[: self._keys] if scores else []
        rows = sorted({*self.fixed, *keys})
        layout = StudyLayout(tuple(replace(self.roles[row], key=row in keys) for row in rows))
        return rows, self._with_evidence(layout, scores) if scores else layout

    def _with_evidence(self, layout: StudyLayout, scores: SliceScores) -> StudyLayout:
        assert self.scorer is not None
        roles = [self.roles[row] for row in self.scored]
        chances = (scores.evidence + self.scorer.prior).sigmoid()
        named = {
            answer: tuple(
                ScoredSlice(series, roles[at].index, float(chances[at, column]))
                for at in strongest
                if (series := roles[at].series) is not None
            )
            for column, answer in enumerate(self.scorer.answers)
            if (strongest := _strongest(scores.evidence[:, column], _NAMED))
        }
        evidence, slices = scores.evidence.max(dim=0)
        sites = tuple(
            (*scores.centres[at, column].tolist(), 2 * roles[at].place - 1)
            for column, at in enumerate(slices.tolist())
        )
        evidence = evidence.clamp(-_SUREST, _SUREST)
        return replace(layout, key_slices=named, evidence=tuple(evidence.tolist()), sites=sites)


def _strongest(values: Tensor, most: int) -> list[int]:
    """The places of the largest positive values. Of equal ones, the earlier comes first."""
    order = values.argsort(descending=True, stable=True)[:most]
    return order[values[order] > 0].tolist()


class SlicePool:
    """Takes a study's squares in their order, and keeps the pixels of those that may be seen.

    Beside a few numbers for each slice, its size does not depend on how many it is given.
    """

    def __init__(
        self,
        selection: Selection,
        encode: Callable[[Sequence[NDArray[np.uint8]]], Tensor],
        state: bytes | None = None,
    ) -> None:
        self._selection, self._encode = selection, encode
        self._scored = {*selection.scored}
        self._taken = 0
        self._kept: dict[int, NDArray[np.uint8]] = {}  # by row
        self._scores: SliceScores | None = None
        if state is not None:
            stored = load(state)
            self._taken = int(stored.pop("taken"))
            self._kept = {int(n): stored.pop(n).numpy() for n in [*stored] if n.isdigit()}
            self._scores = SliceScores(**stored) if stored else None

    def add(self, squares: Iterable[Image.Image | NDArray[np.uint8]]) -> None:
        """The next ones, as RGB of the model's size."""
        new = {row: np.array(square) for row, square in enumerate(squares, self._taken)}
        self._taken += len(new)
        self._kept |= new
        if slices := [pixels for row, pixels in new.items() if row in self._scored]:
            scorer = self._selection.scorer
            assert scorer is not None
            scores = scorer(scorer.oddest(self._encode(slices)))
            self._scores = self._scores.extended(scores) if self._scores else scores
            wanted = self._selection.fixed | {*self._selection.contenders(self._scores)}
            self._kept = {row: pixels for row, pixels in self._kept.items() if row in wanted}

    def to_bytes(self) -> bytes:
        """The `state` from which another process goes on."""
        pixels = {str(row): torch.from_numpy(one) for row, one in self._kept.items()}
        scores = vars(self._scores) if self._scores else {}
        return save(pixels | scores | {"taken": torch.tensor(self._taken)})

    def result(self) -> tuple[list[NDArray[np.uint8]], StudyLayout]:
        assert self._taken == len(self._selection.roles), "the pool was not given the whole study"
        rows, layout = self._selection.chosen(self._scores)
        return [self._kept[row] for row in rows], layout
