"""Reading a caller's study and the earlier one into a model's image tokens, in steps."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import torch

from repsnet.imaging.modality import list_modalities
from repsnet.imaging.model_input import model_input
from repsnet.inference.inputs import Images, StudyInput, as_study
from repsnet.inference.metadata import ModelMetadata
from repsnet.inference.planning import check_no_changes, given_answers
from repsnet.inference.replies import SeriesRead
from repsnet.inference.slices import series_read, thinning_warnings
from repsnet.inference.study_parts import StudyPart, parts_of
from repsnet.models.image_features import ImageFeatures
from repsnet.models.image_tokens import ImageTokens
from repsnet.models.key_slices import SlicePool

NOT_COMPARED = "The earlier study was not read, and nothing is compared with it"

_STEP = 8  # slices


@dataclass(frozen=True)
class PooledStudy:
    """What a model keeps of one study's images."""

    pool: SlicePool
    series: list[SeriesRead]
    modalities: frozenset[str]
    warnings: list[str]  # about what was not read


@dataclass(frozen=True)
class Reading:
    """A caller's input, after its images have been read."""

    study: StudyInput  # without an earlier study that the model cannot use
    own: PooledStudy
    earlier: PooledStudy | None
    warnings: list[str]


class StudyReader:
    """Its generators yield None whenever the model is free for other work."""

    def __init__(self, card: ModelMetadata, features: ImageFeatures) -> None:
        self._card, self._features = card, features

    def read(self, study: StudyInput) -> Generator[None, None, Reading]:
        """`study` has been checked."""
        own, earlier, unusable = (yield from self.pooled(study.images)), None, ""
        warnings = [*own.warnings]
        if not self._card.task.uses_earlier:
            unusable = "this model was trained without any"
        elif study.earlier:
            earlier = yield from self.pooled(study.earlier)
            unusable = self._why_not_comparable(own.modalities, earlier.modalities)
        if unusable and (study.earlier or study.earlier_report):
            check_no_changes(given_answers(self._card.task, study.given).values())
            warnings.append(f"{NOT_COMPARED}: {unusable}.")
            study, earlier = replace(study, earlier=(), earlier_report=None), None
        if earlier:
            warnings += (f"Earlier study: {one}" for one in earlier.warnings)
        return Reading(study, own, earlier, warnings)

    def _why_not_comparable(self, today: frozenset[str], earlier: frozenset[str]) -> str:
        known = self._card.modalities
        if known and (others := earlier.difference(known)):
            return f"this model was trained on no {list_modalities(others)} images"
        if today and earlier and today.isdisjoint(earlier):  # ingest links no such pair
            return f"it is {list_modalities(earlier)}, and this study is {list_modalities(today)}"
        return ""

    def pooled(self, images: Images) -> Generator[None, None, PooledStudy]:
        study, sampling = as_study(images), self._features.sampling
        parts = iter([study]) if isinstance(study, StudyPart) else parts_of(study, sampling)
        part = next(parts)
        chosen = model_input(part.outline, sampling)
        pool = self._features.pool(chosen, part.pool)
        yield from _added(pool, part)
        for part in parts:
            yield from _added(pool, part)
        series = series_read(chosen)
        warnings = [*part.outline.warnings, *thinning_warnings(series)]
        return PooledStudy(pool, series, part.modalities, warnings)

    @torch.no_grad()
    def tokens(self, readings: Sequence[Reading]) -> list[ImageTokens]:
        """The images of all of these share the encoder's passes."""
        pools = [pooled.pool for one in readings for pooled in (one.own, one.earlier) if pooled]
        encoded = iter(self._features.of_pools(pools))
        return [
            next(encoded).with_earlier(next(encoded) if one.earlier else None) for one in readings
        ]


def _added(pool: SlicePool, part: StudyPart) -> Generator[None, None, None]:
    for start in range(0, len(part.squares), _STEP):
        with torch.no_grad():  # not around a yield, which would leave it on for the caller
            pool.add(part.squares[start : start + _STEP])
        if part.outline.series:  # still images are encoded later, with other studies'
            yield
