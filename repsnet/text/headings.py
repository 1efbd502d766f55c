"""Finds a report's headings, however they are spelt, wrapped or run together."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

_SPELLINGS = {
    "findings": "findings, finding, findings and impression, findings and impressions, "
    "findings and conclusion, observations",
    "impression": "impression, impressions, conclusion, conclusions, opinion, summary, "
    "impression and recommendation, impression and recommendations",
    "indication": "indication, indications, clinical indication, clinical indications, history, "
    "clinical history, patient history, clinical information, clinical details, clinical data, "
    "clinical findings, clinical question, reason for exam, reason for examination, "
    "reason for study, reason for this examination, reason for referral, "
    "underlying medical condition, history and indication, indication and history",
    "comparison": "comparison, comparisons, comparison exam, comparison study, prior studies",
    "technique": "technique, procedure",
    "examination": "examination, exam, study, type of examination",
    "recommendation": "recommendation, recommendations, recommendation(s)",
    "notification": "notification, communication",
    "addendum": "addendum",
    "wet read": "wet read",
    "signature": "signed by, electronically signed by, dictated by, reported by",
}
_NAMES = {spelling: name for name, text in _SPELLINGS.items() for spelling in text.split(", ")}
OTHER = "other"
# These are a line or two long, so any label ends them. The others have subheadings.
BRIEF = ("", "indication", "comparison", "technique", "examination", OTHER)
_MAIN = ("findings", "impression")
_QUALIFIED = (*_MAIN, "indication", "comparison", "technique", "recommendation")

_EXAM_AND_ANATOMY_WORDS = (
    "view views pa ap lateral frontal portable radiograph radiographs radiography film films xr x "
    "ray cr ct cta mr mri mra us ultrasound sonography pet mammogram scan report description "
    "narrative result results interpretation chest thorax lung lungs pleura heart mediastinum hila "
    "bones osseous tissues lines tubes devices head brain neck spine abdomen pelvis liver kidneys "
    "bowel breast thyroid shoulder elbow wrist hand hip knee ankle foot"
)
_FILLERS = (
    "and of the with without on one two three single upright supine erect left right contrast "
    "soft final additional other overall main key relevant pertinent brief medical surgical past "
    "clinical imaging radiology radiologic radiological radiographic"
)
_EXAM_OR_ANATOMY = frozenset(_EXAM_AND_ANATOMY_WORDS.split())
_QUALIFIERS = _EXAM_OR_ANATOMY | frozenset(_FILLERS.split())
_MIN_SIMILARITY = 0.8  # how alike a misspelling is to its heading
_NOT_MISSPELT = re.compile("contusion|concussion|confusion|conduction|induration|indentation")

_COLON = r"(?P<colon>[ \t*_]*+[:\uff1a]\**+)"  # the stars are Markdown's bold
_LEAD = r"^[ \t#*=\[\u3010]*+(?:(?:\d\d?|[IV]{1,3})[.)][ \t*]*+)?"
_LABEL = re.compile(
    rf"(?:{_LEAD}|(?<=[.!?\u3002])[ \t*]*+|(?<=[a-z\d] )(?=[A-Z]{{3}}))"
    rf"(?P<words>[^\W\d_][\w \t,/&()'-]{{0,70}}+)(?:{_COLON}(?!(?<=\d:)\d)|[ \t*]*+\r?$)",
    re.MULTILINE,
)
_OTHER_ENDS = (  # in place of a colon, at the start of a line
    r"[ \t*=\]\u3011]*+(?:\r?\n[-=_]{3,}+)?\r?$"
    r"|[ \t*]++[-\u2013\u2014]++(?=\s)|[\]\u3011]:?"
    r"|(?<=[A-Z]{3})(?:[;.]| +(?=[A-Z][a-z]))"  # "FINDINGS The lungs", but not "FINDINGS ARE"
)
_SENTENCE_END = re.compile(r"(?:[.!?\u3002][)\"'*]*+|\n[ \t\r]*+\n)[\s*]*+\Z")
_LIST_NUMBER = re.compile(r"[ \t#*]*+(?:\d\d?|[IV]{1,3})[.)]")


@dataclass(frozen=True, slots=True)
class Heading:
    """A section heading or another label in a report, with the layout cues around it."""

    start: int
    end: int
    words: str
    name: str | None  # None for a label that names no section, such as "LUNGS"
    has_colon: bool
    opens_line: bool
    opens_sentence: bool
    stands_out: bool  # by its capitals, from the text before it
    is_numbered: bool

    @property
    def names_exam_or_anatomy(self) -> bool:
        """Whether it names an examination or a part of the body, as "CHEST, TWO VIEWS" does."""
        return not _EXAM_OR_ANATOMY.isdisjoint(_words(self.words))

    @property
    def is_title(self) -> bool:
        """Whether it names only an examination or a part of the body."""
        return self.names_exam_or_anatomy and _QUALIFIERS.issuperset(_words(self.words))


def section_name(heading: str) -> str:
    """A heading's canonical name, the same for "CONCLUSION", "Impressions" and "impression"."""
    words = " ".join(heading.replace("_", " ").lower().split())
    return _NAMES.get(_plain(heading), words)


def find_headings(text: str, custom: Mapping[str, str]) -> list[Heading]:
    """The headings and other labels, in order. `custom` gives the section of further spellings."""
    names = _NAMES | {
        _plain(spelling): name for spelling, name in custom.items() if spelling.strip()
    }
    # Of two that end at one colon, the longer wins: "CT FINDINGS", "CLINICAL\nHISTORY".
    found = [*_known_headings(text, names), *_labels(text, names)]
    found.sort(key=lambda heading: (heading.name is None, heading.start))
    taken, disjoint = bytearray(len(text)), []
    for heading in found:
        if not any(taken[heading.start : heading.end]):
            taken[heading.start : heading.end] = b"\1" * (heading.end - heading.start)
            disjoint.append(heading)
    return list(_drop_false_headings(sorted(disjoint, key=lambda heading: heading.start)))


def _drop_false_headings(headings: Sequence[Heading]) -> Iterator[Heading]:
    """Leave out running text that only looks like a heading, as in "these findings: a"."""
    named = [heading for heading in headings if heading.name]
    counts = Counter(heading.name for heading in named)
    by_lines = any(heading.opens_line for heading in named[1:])
    last = None
    for heading in headings:
        if heading.name is None:
            alike = last and last.words.islower()
            if heading.opens_sentence or heading.stands_out or (heading.opens_line and alike):
                yield heading
        elif last is None or _ends_section(heading, last, counts[heading.name] == 1, by_lines):
            yield (last := heading)


def _ends_section(heading: Heading, last: Heading, is_only: bool, by_lines: bool) -> bool:
    in_prose = last.name not in BRIEF
    if heading.name == last.name:
        is_plain = section_name(heading.words) == heading.name
        return (heading.opens_line or heading.opens_sentence) and (is_plain or not in_prose)
    if in_prose and heading.name not in _MAIN:
        if heading.is_numbered and not last.is_numbered:
            return False  # an item of the section's list
        if by_lines and not heading.opens_line and not heading.words.isupper():
            return False
    if heading.opens_sentence or (heading.has_colon and heading.stands_out):
        return True
    if heading.name not in _MAIN:
        alike = heading.words.islower() == last.words.islower()
        return alike and not in_prose and (heading.has_colon or heading.words[0].isupper())
    is_plain = heading.opens_line or heading.words.isupper() or heading.words == heading.name
    return is_only and is_plain and not (in_prose and heading.name == "findings")


def _known_headings(text: str, names: Mapping[str, str]) -> Iterator[Heading]:
    """Known spellings, with a colon anywhere, or with another end at the start of a line."""
    for pattern in _patterns(frozenset(names)):
        for found in pattern.finditer(text):
            heading = _heading(text, found, names.get(_plain(found["words"])))
            if heading.name and (heading.opens_sentence or not found[0].endswith((".", ";"))):
                yield heading


@lru_cache(maxsize=8)
def _patterns(spellings: frozenset[str]) -> list[re.Pattern[str]]:
    names = "|".join(
        r"\s+".join(map(re.escape, name.split())).replace(r"\s+and\s+", r"(?:\s+and\s+|\s*[/&]\s*)")
        for name in sorted(spellings, key=len, reverse=True)
    )
    edge = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?=FINDINGS|IMPRESSION))"  # "coughFINDINGS:"
    return [
        re.compile(rf"{_LEAD}(?P<words>(?i:{names}))(?:{_COLON}|{_OTHER_ENDS})", re.MULTILINE),
        re.compile(rf"\*{{0,2}}{edge}(?P<words>(?i:{names})){_COLON}"),
    ]


def _labels(text: str, names: Mapping[str, str]) -> Iterator[Heading]:
    """A few words that open a line or a sentence, and end in a colon or fill their line."""
    for found in _LABEL.finditer(text):
        if found["colon"] or found["words"].isupper():
            heading = _heading(text, found, _name_of(_plain(found["words"]), names))
            is_known = bool(heading.name) or heading.is_title
            if not heading.has_colon:
                # In a report that is all capitals, a title cannot be told from a wrapped line.
                is_clear = heading.name or not text[found.end() : found.end() + 40].isupper()
                if is_known and is_clear and heading.opens_line and heading.opens_sentence:
                    yield heading
            elif (
                heading.opens_line
                or heading.opens_sentence
                or (is_known and heading.words.isupper())
            ):
                yield heading


def _name_of(label: str, names: Mapping[str, str]) -> str | None:
    if label in names:
        return names[label]
    words = _words(label)
    for size in (3, 2, 1):  # "FINAL IMPRESSION", "FINDINGS OF THE CHEST"
        for at in range(len(words) - size + 1):
            name = names.get(" ".join(words[at : at + size]))
            if name in _QUALIFIED and _QUALIFIERS.issuperset(words[:at] + words[at + size :]):
                return name
    like = [one for one in names if one[0] == label[0] and abs(len(one) - len(label)) <= 2]
    close = get_close_matches(label, [one for one in like if len(one) > 6], 1, _MIN_SIMILARITY)
    return names[close[0]] if close and not _NOT_MISSPELT.match(label) else None


def _heading(text: str, found: re.Match[str], name: str | None) -> Heading:
    start, words = found.start(), found["words"].strip()
    before = text[max(0, start - 200) : start]
    opens_line = not before.rpartition("\n")[2].strip()
    among_capitals = words.isupper() and before.rstrip()[-1:].isupper()
    return Heading(
        start,
        found.end(),
        words,
        name,
        has_colon=bool(found["colon"]),
        opens_line=opens_line,
        opens_sentence=not before.strip() or bool(_SENTENCE_END.search(before)),
        stands_out=not words[0].islower() and (opens_line or not among_capitals),
        is_numbered=bool(_LIST_NUMBER.match(found[0])),
    )


def _plain(heading: str) -> str:
    return " ".join(re.sub("[/&]", " and ", heading).replace("_", " ").lower().rstrip(": ").split())


def _words(label: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", label.lower())
