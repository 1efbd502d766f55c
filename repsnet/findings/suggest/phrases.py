"""A sentence's phrases, each with the evidence that it names a finding.

Cues cut the sentence, as stop words do in RAKE. Findings are denied, hedged, presented and
sized, while anatomy follows "in" or is called normal.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from repsnet.findings.suggest.cues import SIDES, Language, TokenKind, Words

_IN_PHRASE: tuple[TokenKind, ...] = ("content", "deviates", "not_cues")
_SKIPPED_BEFORE: tuple[TokenKind, ...] = (*SIDES, "degree", "number", "compares", "fillers")
_SKIPPED_AFTER: tuple[TokenKind, ...] = ("verbs", "fillers", "degree", "number")
_ENDS_DENIAL: frozenset[TokenKind] = frozenset({"places", "stop", "ends_scope", "comma"})
# How likely a phrase is to be a finding, by the cue before it and the cue after it.
_BEFORE: dict[TokenKind, float] = {
    "denies_next": 1,
    "hedges_next": 1,
    "presents": 1,
    "introduces": 0.7,
    "articles": 0.2,
    "stop": 0.2,
}
_AFTER: dict[TokenKind, float] = {"denies_previous": 1, "hedges_previous": 1, "presented": 0.8}
_SIZED = 0.8
# Telegraphic reports open a sentence with the finding: "Cardiomegaly.", "Polyp in the cecum."
TELEGRAPHIC = 0.5
_AFTER_TELEGRAPHIC: tuple[TokenKind, ...] = (*SIDES, "stop", "places", "articles", "links")

LONGEST_PART = 20  # words; in Thai each is one letter
_BRANCHING = 1.0  # bits of entropy in the neighbouring word, from which a phrase ends there


@dataclass(frozen=True, slots=True)
class Phrase:
    words: Words
    evidence: float  # from 0 to 1
    denied: bool


def phrases(sentence: str, language: Language) -> Iterator[Phrase]:
    tokens = language.tokenise(sentence)
    runs = [list(run) for _, run in groupby(tokens, key=lambda token: token.kind in _IN_PHRASE)]
    opener: TokenKind = "stop"
    for i, run in enumerate(runs):
        if run[0].kind not in _IN_PHRASE:
            continue
        before = [token.kind for token in runs[i - 1]] if i else []
        after = [token.kind for token in runs[i + 1]] if i + 1 < len(runs) else []
        opener = _opener(before, opener)
        beyond: TokenKind = "content" if i + 2 < len(runs) else "stop"
        closer = next((kind for kind in after if kind not in _SKIPPED_AFTER), beyond)
        deviates = len(run) > 1 and "deviates" in (run[0].kind, run[-1].kind)
        sized = bool({"degree", "number"} & set(before[-2:]))
        opens = i <= 1 and opener == "stop" and "verbs" not in after[:1]
        evidence = max(
            _BEFORE.get(opener, 0),
            _AFTER.get(closer, 0) * (opener != "places"),
            _SIZED * (sized and opener != "places"),
            TELEGRAPHIC * (opens and closer in _AFTER_TELEGRAPHIC),
            deviates,
        )
        if "normal" in (opener, closer) or closer in ("presents", "denies_next"):
            evidence = 0  # the subject of "shows" or of "is normal"
        yield Phrase(
            tuple(word for token in run for word in token.words),
            evidence,
            denied=opener == "denies_next" or closer == "denies_previous",
        )


def maximal_phrases(parsed: Mapping[str, Sequence[Phrase]]) -> dict[str, list[Phrase]]:
    """For a language without cues: the parts of each sentence that end where wording branches."""
    before: defaultdict[Words, Counter[Words]] = defaultdict(Counter)
    after: defaultdict[Words, Counter[Words]] = defaultdict(Counter)
    for run in {phrase.words for found in parsed.values() for phrase in found}:
        for start, end in _spans(run):
            before[run[start:end]][run[:start][-1:]] += 1
            after[run[start:end]][run[end : end + 1]] += 1
    maximal = {part for part in before if _branches(before[part]) and _branches(after[part])}
    return {
        sentence: [
            Phrase(part, TELEGRAPHIC, denied=False)
            for phrase in found
            for part in parts(phrase.words)
            if part in maximal
        ]
        for sentence, found in parsed.items()
    }


def parts(phrase: Words) -> Iterator[Words]:
    return (phrase[start:end] for start, end in _spans(phrase))


def _spans(phrase: Words) -> Iterator[tuple[int, int]]:
    for start in range(len(phrase)):
        for end in range(start + 1, min(start + LONGEST_PART, len(phrase)) + 1):
            yield start, end


def _branches(neighbours: Counter[Words]) -> bool:
    """Branching entropy. No neighbour at all is a boundary too."""
    shares = [count / neighbours.total() for count in neighbours.values()]
    entropy = -sum(share * math.log2(share) for share in shares)
    return 2 * neighbours[()] >= neighbours.total() or entropy >= _BRANCHING


def _opener(before: Sequence[TokenKind], last: TokenKind) -> TokenKind:
    """The cue that governs a phrase. The items of a list share one."""
    cues = [kind for kind in before if kind not in _SKIPPED_BEFORE]
    if set(cues) <= {"links", "comma"}:
        return last
    if "denies_next" in cues and _ENDS_DENIAL.isdisjoint(cues[cues.index("denies_next") :]):
        return "denies_next"
    match cues[-2:]:
        case [("presents" | "hedges_next" | "places") as cue, "introduces"]:
            return cue
        case ["places", "articles"]:
            return "places"
    return cues[-1]
