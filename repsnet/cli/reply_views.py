"""Replies and reports, formatted for the terminal."""

from collections.abc import Iterator, Mapping, Sequence

from repsnet.cli.wrapping import warning_lines, wrapped
from repsnet.exports.statuses import UNCONFIRMED_NOTE, is_notable, marked, skill_text, status_text
from repsnet.inference.replies import (
    Answer,
    Heatmap,
    KeySlice,
    PlannedFinding,
    Reply,
    Report,
    Section,
    SeriesRead,
)
from repsnet.inference.slices import read_text, slices_text

_DOUBTFUL = 0.5  # a word below this was less likely than all its rivals together


def reply_lines(reply: Reply, references: Mapping[str, str]) -> Iterator[str]:
    sections = [Section(title=answer.question, answer=answer) for answer in reply.answers]
    return _lines(sections, reply, references)


def report_lines(report: Report) -> Iterator[str]:
    return _lines(report.sections, report, {})


def _lines(
    sections: Sequence[Section], reply: Reply | Report, references: Mapping[str, str]
) -> Iterator[str]:
    """The warnings, the text, the positive findings, other answers, and the other findings."""
    yield from warning_lines(reply.warnings)
    series = reply.series
    for text in read_text(series):
        yield wrapped("read: ", text)
    if reply.compared:
        yield "read: the earlier study"
    others: dict[str, list[str]] = {"absent": [], "not assessed": []}
    for section in sorted(sections, key=lambda it: _sort_key(it.answer)):
        answer, finding = section.answer, section.answer.finding
        reference = references.get(answer.question)
        if finding and not is_notable(finding) and sections[1:] and reference is None:
            others[finding.status].append(finding.name + " (given)" * answer.given)
            continue
        yield section.title
        yield from _finding(answer, finding, series) if finding else _answer(answer, series)
        if reference is not None:
            yield wrapped("  reference: ", reference)
    for status, names in others.items():
        if names:
            yield wrapped(f"{status}: ", "; ".join(names))
    if any(it.basis == "unchecked" for one in sections for it in one.answer.sentences):
        yield wrapped("", UNCONFIRMED_NOTE)
    yield reply.notice


def _sort_key(answer: Answer) -> tuple[bool, bool]:
    return answer.kind != "open", not (answer.finding and is_notable(answer.finding))


def _finding(
    answer: Answer, finding: PlannedFinding, series: Sequence[SeriesRead]
) -> Iterator[str]:
    yield f"  answer:    {status_text(finding)}{' (given)' * answer.given}"
    yield from _slices(answer, series)
    if answer.given or finding.status == "not assessed":
        return
    if finding.skill and (skill := skill_text(finding.skill)):
        yield wrapped("  skill:     ", skill)
    if answer.heatmaps:
        yield f"  heatmap:   {_peak(answer.heatmaps, series)}"


def _answer(answer: Answer, series: Sequence[SeriesRead]) -> Iterator[str]:
    measure = "confidence" if answer.kind == "closed" else "uncalibrated confidence"
    text = marked(answer.answer, [it.end for it in answer.sentences if it.basis == "unchecked"])
    shown = f"{text} (given)" if answer.given else f"{text} ({measure} {answer.confidence:.2f})"
    yield wrapped(
        "  answer:    ", f"too unsure; the best guess is {shown}" if answer.abstained else shown
    )
    if answer.abstained and answer.alternatives:
        others = (f"{one.answer} ({one.confidence:.2f})" for one in answer.alternatives)
        yield wrapped("  or:        ", ", ".join(others))
    yield from _slices(answer, series)
    if doubtful := list(_doubtful(answer)):
        yield wrapped("  doubtful:  ", ", ".join(doubtful))
    if answer.heatmaps:
        yield f"  heatmap:   {_peak(answer.heatmaps, series)}"
    for number, sentence in enumerate(answer.sentences, 1):
        if sentence.heatmaps and answer.sentences[1:]:
            yield f"             sentence {number}: {_peak(sentence.heatmaps, series)}"


def _slices(answer: Answer, series: Sequence[SeriesRead]) -> Iterator[str]:
    if answer.slices:
        yield wrapped("  seen on:   ", slices_text(answer.slices, series))
    for number, sentence in enumerate(answer.sentences, 1):
        if sentence.slices:
            where = slices_text(sentence.slices, series)
            yield wrapped("  seen on:   ", f"{where} (sentence {number})")


def _doubtful(answer: Answer) -> Iterator[str]:
    for word in answer.words:
        if word.confidence < _DOUBTFUL:
            number = sum(sentence.start <= word.start for sentence in answer.sentences)
            where = f"sentence {number}, " if answer.sentences[1:] else ""
            yield f'"{answer.answer[word.start : word.end]}" ({where}{word.confidence:.2f})'


def _peak(heatmaps: Sequence[Heatmap], series: Sequence[SeriesRead]) -> str:
    strength, at, down, across = max(
        (cell, at, (y + 0.5) / len(one.rows), (x + 0.5) / len(row))
        for at, one in enumerate(heatmaps)
        for y, row in enumerate(one.rows)
        for x, cell in enumerate(row)
    )
    if not strength:
        return "no region speaks for it"
    peak = heatmaps[at]
    which = f"image {peak.index + 1}, " if heatmaps[1:] else ""
    if peak.series is not None:
        where = KeySlice(series=peak.series, index=peak.index, score=strength)
        which = f"{slices_text([where], series)}, "
    return f"strongest at {which}{across:.0%} across and {down:.0%} down"
