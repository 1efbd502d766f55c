"""Links each study to its patient's last one before it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta

from repsnet.data.patients import patient_key
from repsnet.data.schema import FINDINGS_QUESTION, Case, EarlierStudy, Split
from repsnet.data.sharing import pictures_of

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
    kinds = [
        {code for image in case.study.key_images for code in image.modalities} for case in history
    ]
    for case, own in zip(history, kinds, strict=True):
        for number in reversed(range(bisect_right(history, _start(case), key=_end))):
            before, theirs = history[number], kinds[number]
            is_comparable = not (own and theirs) or not own.isdisjoint(theirs)
            if is_comparable and not _is_repeat(before, case):
                study = replace(before.study, earlier=None)
                yield case.study.id, EarlierStudy(study, _report(before))
                break


def _start(case: Case) -> datetime:
    assert case.study.time
    return case.study.time


def _end(case: Case) -> datetime:
    """When it is certainly past. Midnight stands for a day whose time is unknown."""
    start = _start(case)
    return start + (_DAY if start.time() == time() else timedelta(seconds=1))


def _is_repeat(before: Case, case: Case) -> bool:
    """Whether they are one examination under two ids, whose report a model must not be given."""
    if (
        _start(case) - _start(before) < _DAY
        and _report(before)
        and _report(before) == _report(case)
    ):
        return True
    return pictures_of([case.study]) <= pictures_of([before.study])


def _report(case: Case) -> str | None:
    """Its written answers, the findings first."""
    written = (example for example in case.examples if example.kind == "open")
    ordered = sorted(written, key=lambda example: example.question != FINDINGS_QUESTION)
    return " ".join(dict.fromkeys(example.answer for example in ordered)) or None
