"""A reply's warnings: about the model, about its input, and about what it answered."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from repsnet.imaging.modality import list_modalities
from repsnet.inference.contradictions import contradictions
from repsnet.inference.inputs import StudyInput
from repsnet.inference.metadata import ModelMetadata
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.reading import Reading
from repsnet.inference.replies import UNFAMILIAR, Answer, SeriesRead
from repsnet.models.image_tokens import ImageTokens
from repsnet.models.interface import Model

DEGRADED = "A part of the index did not answer. Similar cases, and text led by them, may differ."
NO_HEATMAPS = "There are no heatmaps: this model's family cannot draw them."
OTHER_MODALITY = "images, but the model was trained on"  # in the warning about one

_QUOTED, _QUOTE_LENGTH = 3, 80


@torch.no_grad()
def image_points(model: Model, images: ImageTokens) -> NDArray[np.float32]:
    """A row for each image. Standardised, so that what all training images share counts most."""
    return model.standardiser(images).whole[images.mask].cpu().numpy()  # type: ignore[no-any-return]


@torch.no_grad()
def question_points(model: Model, questions: Sequence[str]) -> NDArray[np.float32] | None:
    features = model.question_features(questions)
    return None if features is None else features.cpu().numpy()


def other_modality(card: ModelMetadata, modalities: Iterable[str | None]) -> list[str]:
    """A warning if a study has one that training had not; none where either is unknown."""
    others = {code for code in modalities if code and code not in card.modalities}
    if not others or not card.modalities:
        return []
    return [
        f"This study has {list_modalities(others)} {OTHER_MODALITY} "
        f"{list_modalities(card.modalities)}. Its answers and their confidence may mean nothing."
    ]


class ReplyWarnings:
    def __init__(self, card: ModelMetadata, model: Model, stats: ReferenceStats) -> None:
        self._card, self._model, self._stats = card, model, stats

    def about(
        self, reading: Reading, images: ImageTokens, answers: Sequence[Answer] = ()
    ) -> list[str]:
        study, warnings = reading.study, [*self._about_the_model()]
        warnings += other_modality(self._card, reading.own.modalities)
        warnings += [
            *reading.warnings,
            *self.about_images(images, reading.own.series),
            *self._about_questions(study.questions),
            *self._unread(study),
        ]
        if self._card.settings.text.keeps_sentences:
            warnings += dict.fromkeys(contradictions(answers, self._card.task))
        return warnings

    def _about_the_model(self) -> Iterator[str]:
        settings = self._card.settings
        yield from self._card.failed_controls
        if self._card.synthetic:
            verb = "trained" if self._card.history else "calibrated"
            yield f"This model was {verb} on synthetic phantoms, not on patients."
        if settings.model.blind:
            yield "This model is an image-blind control: it never sees the image."
        if self._model.generates and not settings.text.keeps_sentences:
            yield (
                f'This model learned text formatted as "{settings.text.formatting}", for a '
                'benchmark. Its drafts can lose decimal points and words such as "no": do not '
                "use them as reports."
            )

    def about_images(self, images: ImageTokens, series: Sequence[SeriesRead]) -> Iterator[str]:
        """Those of one study's images that are out of distribution."""
        subjects, (stills, unfamiliar) = [], self._unfamiliar(images)
        if stills:
            numbers = ", ".join(str(index + 1) for index in stills)
            subject = f"Images {numbers} are" if stills[1:] else f"Image {numbers} is"
            subjects.append(subject if images.counts[0] > 1 else "The image is")
        for number in unfamiliar:
            which = f"Series {number + 1}" if series[1:] else f"The {series[0].noun}"
            subjects.append(f"{which} is")
        for subject in subjects:
            yield f"{subject} {UNFAMILIAR}. Its answers and their confidence may mean nothing."
        if images.earlier and any(self._unfamiliar(images.earlier)):
            yield (
                "The earlier study is unlike those that this model was trained on. What the reply "
                "says of changes may mean nothing."
            )

    def _unfamiliar(self, images: ImageTokens) -> tuple[list[int], list[int]]:
        """The places of one study's unfamiliar still images, and the numbers of such series.

        A series is if most of an even sample is. Among many slices one nearly always would be, and
        key slices are chosen for standing out.
        """
        detector, roles = self._stats.images, images.layouts[0].roles
        outliers = detector.outliers(image_points(self._model, images)) if detector else []
        sampled = {role.series for role in roles if not role.key}
        votes = Counter[int]()
        for at, role in enumerate(roles):
            if role.series is not None and not (role.key and role.series in sampled):
                votes[role.series] += 1 if at in outliers else -1
        stills = (roles[at].index for at in outliers if roles[at].series is None)
        return sorted(stills), sorted(+votes)

    def _about_questions(self, questions: Sequence[str]) -> Iterator[str]:
        detector = self._stats.questions
        new = [one for one in dict.fromkeys(questions) if self._card.task.kind_of(one) is None]
        points = question_points(self._model, new) if detector and new else None
        if detector and points is not None and (outliers := detector.outliers(points)):
            quoted = ", ".join(_quoted(new[index]) for index in outliers[:_QUOTED])
            if more := outliers[_QUOTED:]:
                quoted += f" and {len(more)} more"
            subject = f"The questions {quoted} are" if outliers[1:] else f"The question {quoted} is"
            yield f"{subject} unlike any that this model was trained on. It can only guess."

    def _unread(self, study: StudyInput) -> Iterator[str]:
        task, model = self._card.task, self._model
        if study.context and not task.uses_context:
            yield "The context was ignored: this model was trained without any."
        yield from model.input_warnings(study.questions)


def _quoted(text: str) -> str:
    return f'"{text}"' if len(text) <= _QUOTE_LENGTH else f'"{text[:_QUOTE_LENGTH]}…"'
