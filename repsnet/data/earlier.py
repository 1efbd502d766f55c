"""Links each study to its patient's last one before it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from repsnet.data.patients import patient_key
from repsnet.data.schema import FINDINGS_QUESTION, Case, EarlierStudy, Split, Study
from repsnet.data.sharing import pictures_of
from repsnet.imaging.identity import has_clock

_DAY = timedelta(days=1)


def linked(cases: Sequence[Case]) -> list[Case]:
    """The cases with `earlier` set afresh. Both studies lie wholly in one and the same split."""
    histories: dict[tuple[str, Split], list[Case]] = defaultdict(list)
    for case in cases:
        splits = {example.split for example in case.examples}
        if case.study.patient_id and case.study.time and len(splits) == 1:
            histories[patient_key(case.study.patient_id), splits.pop()].append(case)
    links = {name: link for history in histories.values() for name, link in _links(history)}
    return [
        Case(replace(case.study, earlier=links.get(case.study.id)), case.examples) for case in cases
    ]


def _links(history: Sequence[Case]) -> Iterator[tuple[str, EarlierStudy]]:
    history = sorted(history, key=lambda case: (_end(case), case.study.id))
    kinds = [_kind(case.study) for case in history]
    for case, own in zip(history, kinds, strict=True):
        for number in reversed(range(bisect_right(history, _start(case), key=_end))):
            before = history[number]
            if all(map(_agree, own, kinds[number])) and not _is_repeat(before, case):
                study = replace(before.study, earlier=None)
                yield case.study.id, EarlierStudy(study, _report(before))
                break


def _kind(study: Study) -> tuple[set[str], ...]:
    """Its modalities, body parts and sides, as far as they are known."""
    images = study.key_images
    return (
        {code for image in images for code in image.modalities},
        {image.body_part for image in images if image.body_part},
        {image.side for image in images if image.side},
    )


def _agree(one: set[str], other: set[str]) -> bool:
    return not (one and other) or not one.isdisjoint(other)


def _start(case: Case) -> datetime:
    assert case.study.time
    return case.study.time


def _end(case: Case) -> datetime:
    """When it is certainly past."""
    start = _start(case)
    return start + (timedelta(seconds=1) if has_clock(start) else _DAY)


def _is_repeat(before: Case, case: Case) -> bool:
    """Whether they are one examination under two ids, whose report a model must not be given."""
    report = _report(before)
    if report and report == _report(case) and _start(case) - _start(before) < _DAY:
        return True
    return pictures_of([case.study]) <= pictures_of([before.study])


def _report(case: Case) -> str | None:
    """Its written answers, the findings first."""
    written = (example for example in case.examples if example.kind == "open")
    ordered = sorted(written, key=lambda example: example.question != FINDINGS_QUESTION)
    return " ".join(dict.fromkeys(example.answer for example in ordered)) or None
