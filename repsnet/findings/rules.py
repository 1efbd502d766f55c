"""The labeller's rules for one folded sentence: mentions, and the scope of cues, as in ConText."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from repsnet.findings.phrases import Matcher, expand_terms
from repsnet.findings.vocabulary import Cues, FindingsVocabulary
from repsnet.text.sentences import Span

Certainty = Literal["negative", "uncertain", "positive"]

QUERY = "(?)"  # hedges the finding before it, in any vocabulary


@dataclass(frozen=True, slots=True)
class Mention:
    """`text[start:end]` speaks of `finding`."""

    finding: str
    certainty: Certainty
    start: int
    end: int


def outermost(spans: Iterable[Span]) -> list[Span]:
    """The spans that lie inside no other, in order."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not kept or span[1] > kept[-1][1]:
            kept.append(span)
    return kept


def overlaps(span: Span, others: list[Span]) -> bool:
    """Whether a span overlaps one of `others`, which are sorted."""
    before = bisect_left(others, (span[1], 0))
    return before > 0 and others[before - 1][1] > span[0]


def inside(span: Span, others: list[Span]) -> bool:
    """Whether a span lies inside one of `others`, which are sorted."""
    before = bisect_left(others, (span[0] + 1, 0))
    return before > 0 and others[before - 1][1] >= span[1]


class Rules:
    """A vocabulary's lists of phrases, as matchers."""

    def __init__(self, vocabulary: FindingsVocabulary) -> None:
        self.vocabulary = vocabulary
        self._terms = expand_terms(vocabulary.terms)
        self.names, self.lookalikes, self.outlines = {}, {}, {}
        for one in vocabulary.findings:
            where = f'finding "{one.name}"'
            self.names[one.name] = self.matcher([one.name, *one.synonyms], f"{where}, synonyms")
            self.lookalikes[one.name] = self.matcher(one.lookalikes, f"{where}, lookalikes")
            if one.outline:
                self.outlines[one.name] = {
                    key: self.matcher(phrases, f"{where}, outline, {key}")
                    for key, phrases in one.outline
                }
        self.denials = self._cues(vocabulary.denials, "denials")
        after = [*vocabulary.hedges.after, QUERY]
        self.hedges = self._cues(vocabulary.hedges.model_copy(update={"after": after}), "hedges")
        self.hypotheticals = self._cues(Cues(before=vocabulary.hypotheticals), "hypotheticals")
        self.terminators = self.matcher([*vocabulary.terminators, ";"], "terminators")
        self.normal_exceptions = self.matcher(vocabulary.normal_exceptions, "normal_exceptions")
        self.normal_statements = [
            (
                self.matcher(normal.phrases, f"normal_statements, entry {number}"),
                self.matcher(normal.denied, f"normal_statements, entry {number}"),
                normal.rules_out,
            )
            for number, normal in enumerate(vocabulary.normal_statements, 1)
        ]

    def matcher(self, phrases: Iterable[str], field: str) -> Matcher:
        return Matcher(phrases, self._terms, f'vocabulary "{self.vocabulary.name}", {field}')

    def _cues(self, cues: Cues, field: str) -> dict[str, Matcher]:
        return {key: self.matcher(phrases, f"{field}, {key}") for key, phrases in cues}


class ParsedSentence:
    """One folded sentence. Each list of phrases is looked for once, and only if it matters."""

    def __init__(self, rules: Rules, text: str) -> None:
        self.text, self._rules = text, rules
        self._matches: dict[Matcher, list[Span]] = {}
        self._named = self._names()
        self.named_spans = outermost(span for _, span in self._named)

    def mentions(self) -> list[Mention]:
        found = [
            Mention(finding, self._certainty(span), *span)
            for finding, span in self._named
            if not self._in_scope(self._rules.hypotheticals, span)
        ]
        for finding, outline in self._rules.outlines.items():
            found += self._described(finding, outline)
        return sorted(found, key=lambda mention: (mention.start, mention.end))

    def ruled_out(self) -> set[str]:
        """The findings that the sentence's normal statements rule out."""
        findings: set[str] = set()
        for phrases, denied, rules_out in self._rules.normal_statements:
            if any(not self._follows_denial(span) for span in self._spans(phrases)) or any(
                self._in_scope(self._rules.denials, span) for span in self._spans(denied)
            ):
                findings.update(rules_out)
        return set() if findings and self._spans(self._rules.normal_exceptions) else findings

    @cached_property
    def clause_starts(self) -> list[int]:
        starts = (start for start, _ in self._spans(self._rules.terminators))
        within = [(start + 1, end) for start, end in self.named_spans]
        return [0, *(start for start in starts if not inside((start, start + 1), within))]

    def _clause(self, span: Span) -> Span:
        starts = self.clause_starts
        after = bisect_left(starts, span[1])
        end = starts[after] if after < len(starts) else len(self.text)
        return starts[bisect_right(starts, span[0]) - 1], end

    def _spans(self, matcher: Matcher) -> list[Span]:
        if matcher not in self._matches:
            self._matches[matcher] = matcher.spans(self.text)
        return self._matches[matcher]

    def _within(self, matcher: Matcher, start: int, end: int) -> list[Span]:
        """The matches that start in a stretch of the sentence."""
        spans = self._spans(matcher)
        return spans[bisect_left(spans, (start, 0)) : bisect_left(spans, (end, 0))]

    def _names(self) -> list[tuple[str, Span]]:
        found = [
            (finding, span)
            for finding, name in self._rules.names.items()
            for span in name.spans(self.text)
            if not overlaps(span, self._spans(self._rules.lookalikes[finding]))
        ]
        longest = set(outermost(span for _, span in found))  # a name inside another gives way
        return [(finding, span) for finding, span in found if span in longest]

    def _certainty(self, span: Span) -> Certainty:
        if self._in_scope(self._rules.denials, span):
            return "negative"
        return "uncertain" if self._in_scope(self._rules.hedges, span) else "positive"

    def _in_scope(self, cues: dict[str, Matcher], span: Span) -> bool:
        """Whether one of the cues has the span in its scope."""
        if not (self._spans(cues["before"]) or self._spans(cues["after"])):
            return False
        start, end = self._clause(span)
        return any(
            self._is_cue(cues, cue) and not self._within(cues["before_stops"], cue[1], span[0])
            for cue in reversed(self._within(cues["before"], start, span[0]))
        ) or any(
            self._is_cue(cues, cue) and not self._within(cues["after_stops"], span[1], cue[0])
            for cue in self._within(cues["after"], span[1], end)
        )

    def _is_cue(self, cues: dict[str, Matcher], cue: Span) -> bool:
        return not (inside(cue, self.named_spans) or overlaps(cue, self._spans(cues["lookalikes"])))

    def _follows_denial(self, span: Span) -> bool:
        cues = self._spans(self._rules.denials["before"])
        return any(end <= span[0] and not self.text[end : span[0]].strip() for _, end in cues)

    def _described(self, finding: str, outline: dict[str, Matcher]) -> Iterator[Mention]:
        for subject in self._spans(outline["subjects"]):
            if inside(subject, self.named_spans):
                continue
            if description := self._description(outline, subject):
                word, kind = description
                certainty = "negative" if kind == "normal" else self._certainty(word)
                if kind == "borderline" and certainty == "positive":
                    certainty = "uncertain"
                start, end = min(subject[0], word[0]), max(subject[1], word[1])
                yield Mention(finding, certainty, start, end)

    def _description(self, outline: dict[str, Matcher], subject: Span) -> tuple[Span, str] | None:
        """The describing word just before the subject, or else the first one after it."""
        clause = self._clause(subject)
        kinds = ("abnormal", "borderline", "normal")
        words = [(word, kind) for kind in kinds for word in self._within(outline[kind], *clause)]
        for word, kind in sorted(words):
            if word[1] <= subject[0]:
                fillers = self._within(outline["fillers"], word[1], subject[0])
                gap = self.text[word[1] : subject[0]]
                filled = "".join(self.text[start:end] for start, end in fillers)
                if gap.replace(" ", "") == filled.replace(" ", ""):
                    return word, kind
            elif word[0] >= subject[1]:
                taken = self._within(outline["other_subjects"], subject[1], word[1] + 2)
                return None if taken and kind != "normal" else (word, kind)
        return None
