"""Ways to cut an unwanted part out of a sentence so that a whole sentence is left.

A cut is only a proposal: `Cleaner` keeps one that is clean and states what the sentence stated.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence

from repsnet.text.sentences import Span
from repsnet.text.words import IDEOGRAPHIC_STOPS, STOP_WORDS, is_unspaced, words

IsClean = Callable[[str], bool]

_END = re.compile(rf"[.!?{IDEOGRAPHIC_STOPS}]?$")
_BRACKETS = re.compile(r" ?\([^()]*\)(?![a-zA-Z])|\uff08[^\uff08\uff09]*\uff09")
_UNSPACED_COMMA = re.compile(r"([\uff0c\uff1b;] ?|,(?!\d) ?)")
_SHORT_CLAUSE = 9  # characters: enough for "the left lobe measures"

_AMOUNT = r"(?:\d{1,3}(?:[.,]\d{1,2})?|[.,]\d{1,2})"
_SIZE = rf"(?<![\w.,]){_AMOUNT}(?:(?: ?[cm]m)? ?(?:[x\u00d7-]|by|to) ?{_AMOUNT}){{0,2}}[ -]?[cm]m\b"
_ROUGHLY = r"(?:(?:approximately|about|roughly|up to) )?"
_MEASURING = re.compile(
    rf",? (?:measuring|(?:which|that) measures) {_ROUGHLY}{_SIZE}"
    r"(?: in (?:\w+ )?(?:diameter|size|dimensions?|length))?(?=[.,;]|$)",
    re.IGNORECASE,
)
# Only where it stands as an adjective: "4 cm above the carina" needs its distance.
_SIZED = re.compile(
    rf"(?:^|\b(?P<article>an?) |(?<=\bthe ))(?P<size>{_ROUGHLY}{_SIZE}) (?P<next>[^\W\d_]+)",
    re.IGNORECASE,
)
_DISTANCE = re.compile(r"(?:superior|inferior|proximal|distal|anterior|posterior|\w+al) to\b")
_AFTER_ADJECTIVE = re.compile(rf"(?<=[a-z]) {_SIZE}(?= [^\W\d_])", re.IGNORECASE)

# English grammar guards the cuts that could leave a fragment. In other languages fewer are tried.
_OPENERS = frozenset({"the", "there", "no", "a", "an", "both"})
_BEFORE_ADJECTIVES = frozenset({"no", "the", "is", "are", "of", "with"})
_VERBS = re.compile(
    r"\b(?:is|are|was|were|has|have|shows?|showed|reveals?|revealed|demonstrate[sd]?|appears?)\b",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r"(?:which|with|without|as|but|and (?:the|there)|likely|possibly|probably|compatible|"
    r"consistent|suggest\w+|[a-z]+ing)\b",
    re.IGNORECASE,
)


def safe_cuts(sentence: str, is_clean: IsClean) -> Iterator[str]:
    """Ever shorter forms that need no labeller: they lose an aside, a size or a whole clause."""
    sentence = _BRACKETS.sub(lambda match: match[0] if is_clean(match[0]) else "", sentence)
    yield sentence
    sentence = _without_sizes(sentence, is_clean)
    yield sentence
    if is_unspaced(sentence):
        yield _without_unspaced_clauses(sentence, is_clean)
        return
    yield _without_clauses(sentence, is_clean)
    for head, tail in reversed(list(_halves(sentence))):
        if (
            _VERBS.search(head.rpartition(":")[2])
            and _ASIDE.match(tail)
            and not _VERBS.search(_after_aside(tail))
        ):
            yield _ended(head, sentence)


def bold_cuts(
    sentence: str, faults: Sequence[Span], mentions: Sequence[Span], adjectives: Collection[str]
) -> Iterator[str]:
    """Forms that are whole only if a labeller still reads the same in them.

    `faults` are the spans of placeholders, names and numbers, and `mentions` those of findings.
    `adjectives` are words for a finding's side or size.
    """
    starts, ends = {start for start, _ in mentions}, {end for _, end in mentions}
    for start, end in _merged(sentence, faults):
        head, tail = sentence[:start].rstrip(" ,"), sentence[end:].lstrip(" ,:;-")
        if not words(head):
            if end + 1 in starts or words(tail)[1:2] != ["of"]:  # not "XXXX amount of fluid"
                yield from _opened(tail)
        elif not words(tail) and len(head) in ends:
            yield _ended(head, sentence)
        elif end + 1 in starts and sentence[start - 1] == sentence[end] == " ":
            before = words(head)[-1]
            if before in adjectives or before in _BEFORE_ADJECTIVES:  # "mild XXXX scarring"
                yield sentence[:start] + tail
    for head, tail in reversed(list(_halves(sentence))):
        if _VERBS.search(head) or not _VERBS.search(_after_aside(tail)):
            yield _ended(head, sentence)
    for head, tail in _halves(sentence):
        if not _ASIDE.match(tail) and (_VERBS.search(tail) or not _VERBS.search(head)):
            yield from _opened(tail)


def run_on(sentence: str) -> Iterator[str]:
    """The sentence that follows a header with no period between them."""
    for match in re.finditer(r"(?<= )[A-Z][a-z]+(?= [a-z])", sentence):
        if match[0].lower() in _OPENERS:
            yield sentence[match.start() :]


def _without_sizes(sentence: str, is_clean: IsClean) -> str:
    def bare(match: re.Match[str]) -> str:
        following, article = match["next"], match["article"]
        distance = _DISTANCE.match(match.string, match.start("next"))
        if is_clean(match["size"]) or following.lower() in STOP_WORDS or distance:
            return match[0]
        if not article:
            return following if match.start() else _capitalised(following)
        ending = ("N" if following.isupper() else "n") * (following[0].lower() in "aeiou")
        return f"{article[0]}{ending} {following}"

    def after_adjective(match: re.Match[str]) -> str:
        before = words(match.string[: match.start()])[-3:]
        within = {"a", "an"} & set(before[:-1]) and not (STOP_WORDS - {"a", "an"}) & {before[-1]}
        following = words(match.string[match.end() :])[0]
        distance = following in STOP_WORDS or _DISTANCE.match(match.string, match.end() + 1)
        return "" if within and not distance and not is_clean(match[0]) else match[0]

    sentence = _MEASURING.sub(lambda match: match[0] if is_clean(match[0]) else "", sentence)
    return _AFTER_ADJECTIVE.sub(after_adjective, _SIZED.sub(bare, sentence))


def _without_clauses(sentence: str, is_clean: IsClean) -> str:
    """The clean clauses, if the first is one: it may hold the others' subject or denial."""
    first, *rest = _END.sub("", sentence, count=1).split("; ")
    return _ended("; ".join([first, *filter(is_clean, rest)]), sentence)


def _without_unspaced_clauses(sentence: str, is_clean: IsClean) -> str:
    """The clean clauses of a sentence that strings whole statements together with commas."""
    pieces = _UNSPACED_COMMA.split(_END.sub("", sentence, count=1))
    kept, orphaned = "", False
    for mark, clause in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        orphaned = orphaned and mark.strip() not in ";\uff1b"
        if not is_clean(clause):
            # A long clause brings in a subject, which those up to the next semicolon describe.
            orphaned = orphaned or len(words(clause)) > _SHORT_CLAUSE
        elif not orphaned:
            kept += (mark if kept else "") + clause
    return _ended(kept, sentence)


def _halves(sentence: str) -> Iterator[tuple[str, str]]:
    """The text before and after each comma that is outside brackets."""
    for comma in re.finditer(", ", sentence):
        head = sentence[: comma.start()]
        if head.count("(") == head.count(")") and (words(head) or ["a"])[-1] not in STOP_WORDS:
            yield head, sentence[comma.end() :]


def _after_aside(tail: str) -> str:
    """What follows an aside, where the sentence's own verb may be."""
    return tail.partition(", ")[2] if _ASIDE.match(tail) else tail


def _merged(sentence: str, spans: Sequence[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and not words(sentence[merged[-1][1] : start]):
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _opened(text: str) -> Iterator[str]:
    """The text as a sentence, if its first word can open one."""
    first = words(text)[:1]
    can_open = first and (first[0] in _OPENERS or first[0] not in STOP_WORDS)
    if can_open and text[0].isalpha() and not _VERBS.match(text):
        yield _capitalised(text)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def _ended(text: str, sentence: str) -> str:
    return text + "".join(_END.findall(sentence))
