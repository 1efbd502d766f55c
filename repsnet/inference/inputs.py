"""What a caller asks about one study, and its checks."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from PIL import Image

from repsnet.data.schema import Kind
from repsnet.errors import RepsNetError
from repsnet.imaging.identity import check_earlier
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.opening import open_study
from repsnet.imaging.raster import displayable
from repsnet.imaging.study import Frame, StudyImages
from repsnet.inference.planning import check_no_changes, given_answers
from repsnet.inference.study_parts import StudyPart
from repsnet.models.task import Task
from repsnet.storage.files import Uri

ImageSource = Uri | Image.Image  # an image, or the path of one, of a folder, a zip or a video
Images = Sequence[ImageSource] | StudyImages | StudyPart  # or an open study, or its last part


@dataclass(frozen=True)
class StudyInput:
    """One study and what is asked about it, from a route or a caller down to the model.

    With no questions it asks the model's own. `on_text` gets a question's index and more of its
    answer, closed answers included. The pieces of one question join to exactly its final answer.
    """

    images: Images = ()
    questions: Sequence[str] = ()
    context: str | None = None
    kinds: Sequence[Kind | None] | None = None  # one for each question
    heatmaps: bool = False
    on_text: Callable[[int, str], None] | None = None
    given: Mapping[str, str] = field(default_factory=dict)  # closed answers that the text follows
    earlier: Images = ()  # the patient's earlier study
    earlier_report: str | None = None


def parse_given(pairs: Iterable[str]) -> dict[str, str]:
    """From texts of the form QUESTION=ANSWER."""
    given: dict[str, str] = {}
    for pair in pairs:
        question, equals, answer = (part.strip() for part in pair.rpartition("="))
        if not (question and equals and answer):
            raise RepsNetError(
                f'given: "{pair[:80]}" lacks a part. Write QUESTION=ANSWER, as in "Fracture=no".'
            )
        if given.setdefault(question, answer) != answer:
            raise RepsNetError(f'given: "{question[:80]}" is given twice. Keep one.')
    return given


def checked(study: StudyInput, task: Task) -> StudyInput:
    """The input with everything filled in. What passes here cannot fail the batch that it joins."""
    images, questions = as_study(study.images), _questions(study.questions, task)
    earlier = as_study(study.earlier, "earlier") if study.earlier else None
    if earlier:
        check_earlier(_whole(images).identity, _whole(earlier).identity)
    report = _text("earlier_report", study.earlier_report or "").strip() or None
    kinds: list[Kind | None]
    kinds = [None] * len(questions) if study.kinds is None else list(study.kinds)
    if len(kinds) != len(questions):
        raise RepsNetError(
            f"kind: there are {len(kinds)} for {len(questions)} questions. Give one for each."
        )
    for kind in kinds:
        if kind not in (None, "closed", "open"):
            raise RepsNetError(f'kind: "{kind}" is not a kind. Use "closed" or "open".')
        if kind and kind not in task.kinds_learned and task.has_data:
            raise RepsNetError(
                f"kind: this model was trained on no {kind} answers. Leave the kind out."
            )
    if not task.has_data:  # even a template's closed questions get a written answer
        kinds = ["open"] * len(kinds)
    for text in (*study.given, *study.given.values()):
        _text("given", text)
    given = given_answers(task, study.given)
    if not (earlier or report):
        check_no_changes(given.values())
    context = _text("context", study.context or "").strip() or None
    study = replace(study, images=images, earlier=earlier or (), earlier_report=report)
    return replace(study, questions=questions, kinds=kinds, context=context)


def as_study(images: Images, name: str = "image") -> StudyImages | StudyPart:
    if not isinstance(images, StudyImages | StudyPart):
        images = _opened(images, name)
    whole = _whole(images)
    if not (whole.stills or any(series.positions for series in whole.series)):
        raise RepsNetError(f"{name}: none was given. Give at least one image of the study.")
    return images


def _opened(sources: Sequence[ImageSource], name: str) -> StudyImages:
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    images = [one for one in sources if isinstance(one, Image.Image)]
    if len(images) < len(sources):
        return open_study(sources)
    if len(images) > MOST_IMAGES:
        raise RepsNetError(f"{name}: {len(images)} are too many. Give at most {MOST_IMAGES}.")
    if any(0 in image.size for image in images):
        raise RepsNetError(f"{name}: one has no pixels. Export it again.")
    return StudyImages(
        [Frame(displayable(one, f"{name} {at}")) for at, one in enumerate(images, 1)]
    )


def _whole(study: StudyImages | StudyPart) -> StudyImages:
    return study.outline if isinstance(study, StudyPart) else study


def _questions(questions: Sequence[str], task: Task) -> list[str]:
    asked = [questions] if isinstance(questions, str) else list(questions)
    if any(not _text("question", question).strip() for question in asked):
        raise RepsNetError("question: one is blank. Write it out, or leave it out.")
    asked = asked or [one.question for one in task.fields]
    if not asked:
        raise RepsNetError(
            "question: none was given, and this model has no report of its own to fill in. "
            'Ask one, as in -q "Is there a fracture?".'
        )
    return asked


def _text(name: str, text: str) -> str:
    try:
        text.encode()  # JSON and a shell can both carry half a character, which no tokenizer takes
    except UnicodeEncodeError:
        raise RepsNetError(f"{name}: the text is not valid Unicode. Send it as UTF-8.") from None
    return text
