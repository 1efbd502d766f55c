"""Gathers a source's rows into studies, and gives every example its id and kind."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from statistics import fmean

from repsnet.data.patients import same_patient
from repsnet.data.rows import BadRowError, IngestLog, QAPair, counted
from repsnet.data.schema import (
    CAPTION_QUESTION,
    FINDINGS_QUESTION,
    Case,
    Example,
    Kind,
    Split,
    Study,
    StudyImage,
)
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.sampling import uniform_sample
from repsnet.text.answers import normalise_question
from repsnet.text.sections import is_placeholder
from repsnet.text.words import split_words

OTHER_PATIENT = "an earlier row gives the same study another patient"

_SHORT_WORDS = 6  # answers of up to this many words on average are classified
_REPORT_WORDS = 30
_RARELY_ASKED = 10


@dataclass(slots=True)
class DecodedRow:
    """A row whose images have been read."""

    where: str
    study: Study
    answers: tuple[QAPair, ...]
    split: Split | None  # the source's
    named_by_files: bool
    patient_tag: str | None = None  # its DICOM files' PatientID; never stored
    adds_slices: bool = False  # it names other files of its series than the rows before it
    fixed: Split | None = None  # by a condition, or by where its patient already is
    base: Study | None = None  # the earlier study that it adds to
    replaces: tuple[Example, ...] = ()


@dataclass(slots=True)
class PendingStudy:
    """A study whose examples may still lack a split, an id and a kind."""

    study: Study
    answers: list[tuple[QAPair, Split | None]] = field(default_factory=list)
    fixed: Split | None = None
    replaces: set[Example] = field(default_factory=set)


def without_placeholders(
    decoded: Sequence[DecodedRow], earlier: Mapping[str, Case], log: IngestLog
) -> list[DecodedRow]:
    """The rows without open answers such as "None." or "nan". A closed "None" is an answer."""
    answers = [pair for row in decoded for pair in row.answers]
    if not any(is_placeholder(pair.answer) for pair in answers):
        return list(decoded)
    kinds = _infer_kinds(answers) | _kinds_of(earlier)
    kinds |= {normalise_question(a.question): a.kind for a in answers if a.kind}

    def is_blank(pair: QAPair) -> bool:
        kind = pair.kind or kinds[normalise_question(pair.question)]
        return kind == "open" and is_placeholder(pair.answer)

    kept, blank = [], 0
    for row in decoded:
        written = tuple(pair for pair in row.answers if not is_blank(pair))
        blank += len(row.answers) - len(written)
        if written:
            kept.append(replace(row, answers=written))
        else:
            log.leave_out(row.where, "its text is only a placeholder")
    if blank:
        log.note(
            f'{counted(blank, "open answer")} of only a placeholder, such as "None." or "nan", '
            "counted as blank."
        )
    return kept


def _kinds_of(cases: Mapping[str, Case]) -> dict[str, Kind]:
    pairs = {(e.question, e.kind) for case in cases.values() for e in case.examples}
    return {normalise_question(question): kind for question, kind in pairs}


def gather(
    decoded: Sequence[DecodedRow],
    earlier: Mapping[str, Case],
    max_images: int | None,
    log: IngestLog,
) -> list[PendingStudy]:
    """Group rows into studies, each row whole or not at all. `earlier` keeps its ids and kinds."""
    kinds, max_images = _kinds_of(earlier), max_images or MOST_IMAGES
    studies: dict[str, PendingStudy] = {}
    merged = 0
    for row in decoded:
        name = row.study.id
        pending = studies.get(name) or PendingStudy(row.base or Study(name, ()))
        try:
            merged += _add(row, pending, kinds)
        except BadRowError as error:
            log.fault(row.where, error)
        else:
            studies[name] = pending
            log.kept += 1
    if merged:
        log.note(
            f"{counted(merged, 'answer')} repeated for another image of the same study "
            "counted once."
        )
    long = [d for name, d in studies.items() if name not in earlier and d.study.images[max_images:]]
    for pending in long:
        pending.study = replace(
            pending.study, images=tuple(uniform_sample(pending.study.images, max_images))
        )
    if long:
        note_sampling(log, max_images)
    taken = {example.id for case in earlier.values() for example in case.examples}
    _label(list(studies.values()), kinds, taken, log)
    return list(studies.values())


def note_sampling(log: IngestLog, limit: int) -> None:
    log.note(f"Studies of over {counted(limit, 'image')} were sampled evenly (--max-images).")


def _add(row: DecodedRow, pending: PendingStudy, kinds: dict[str, Kind]) -> int:
    """Add a row to a study. Returns how many of its answers the study had already."""
    study = _extended(pending.study, row.study)
    given = {normalise_question(a.question): a.kind for a in row.answers if a.kind}
    if any(kinds.get(question, kind) != kind for question, kind in given.items()):
        raise BadRowError("an earlier row gives this question the other kind")
    kinds |= given
    # A table with a row per image repeats the study's report on each of them.
    another_view = row.adds_slices or len(study.images) > len(pending.study.images)
    known = {(a.question, a.answer, split) for a, split in pending.answers} if another_view else ()
    new = [a for a in row.answers if (a.question, a.answer, row.split) not in known]
    pending.study, pending.fixed = study, row.fixed
    pending.replaces.update(row.replaces)
    pending.answers += [(pair, row.split) for pair in new]
    return len(row.answers) - len(new)


def _label(
    studies: Sequence[PendingStudy], known: dict[str, Kind], taken: set[str], log: IngestLog
) -> None:
    answers = [pair for pending in studies for pair, _ in pending.answers]
    kinds = _infer_kinds(answers) | known
    given = [pair.id for pair in answers if pair.id]
    use_given = len(set(given) - taken) == len(given)
    if not use_given:
        log.note("The source's ids repeat, so examples were given new ones.")
    used: Counter[str] = Counter()
    for pending in studies:
        for i, (pair, split) in enumerate(pending.answers):
            digest = hashlib.sha256(pair.question.encode()).hexdigest()[:8]
            name = stem = (use_given and pair.id) or f"{pending.study.id}:{digest}"
            while name in taken:
                used[stem] += 1
                name = f"{stem}#{used[stem] + 1}"
            taken.add(name)
            kind = kinds[normalise_question(pair.question)]
            pending.answers[i] = replace(pair, id=name, kind=kind), split


def _extended(study: Study, more: Study) -> Study:
    if not same_patient(study.patient_id, more.patient_id):
        raise BadRowError(OTHER_PATIENT)
    for column, value in more.metadata.items():
        _agreed(study.metadata.get(column), value, f'"{column}"')
    return replace(
        with_images(study, [study, more]),
        patient_id=study.patient_id or more.patient_id,
        context=_agreed(study.context, more.context, "context"),
        metadata={**study.metadata, **more.metadata},
        time=latest([study, more]),
    )


def with_images(study: Study, parts: Sequence[Study]) -> Study:
    """The study with the images of these rows. A row with a series has all of its study's."""
    if whole := next((part for part in parts if part.series), None):
        return replace(study, images=whole.images, series=whole.series, even=whole.even)
    distinct: dict[str, StudyImage] = {}
    for part in parts:
        for image in part.images:
            distinct.setdefault(image.sha256, image)
    return replace(study, images=tuple(distinct.values()), series=(), even=None)


def latest(parts: Sequence[Study]) -> datetime | None:
    return max((part.time for part in parts if part.time), default=None)


def _agreed(earlier: str | None, value: str | None, what: str) -> str | None:
    if earlier and value and earlier != value:
        raise BadRowError(f"an earlier row gives the same study another {what}")
    return earlier or value


def _infer_kinds(answers: Sequence[QAPair]) -> dict[str, Kind]:
    """Each question's kind: closed if its answers are short.

    Rare questions are judged together, so that a few wordy answers in a VQA set need no decoder.
    """
    words: dict[str, list[int]] = defaultdict(list)
    for pair in answers:
        if pair.kind is None:
            lengths = words[normalise_question(pair.question)]
            if not is_placeholder(pair.answer):  # many a "nan" would make reports look short
                lengths.append(len(split_words(pair.answer)))
    rare = [n for lengths in words.values() if len(lengths) < _RARELY_ASKED for n in lengths]
    rare_are_short = bool(rare) and fmean(rare) <= _SHORT_WORDS
    prose = {normalise_question(text) for text in (CAPTION_QUESTION, FINDINGS_QUESTION)}
    kinds: dict[str, Kind] = {}
    for question, lengths in words.items():
        lenient = rare_are_short and len(lengths) < _RARELY_ASKED and question not in prose
        limit = _REPORT_WORDS if lenient else _SHORT_WORDS
        kinds[question] = "closed" if fmean(lengths or [1]) <= limit else "open"
    return kinds
