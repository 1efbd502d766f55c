"""Proper-name detection: tells a team's ordinary words from names and numbers by their usage."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from repsnet.text.identifiers import identifiers_in
from repsnet.text.sentences import split_sentences
from repsnet.text.words import MARKS, STOP_WORDS, UNSPACED, WORD, is_unspaced

_TERM = re.compile(rf"\d+(?:[.,:/-]\d+)*|(?:(?=[^\W_])[{UNSPACED}][{MARKS}]*)+|{WORD.pattern}")

LetterCase = Literal["lower", "title", "capitals", "number", "caseless"]
MIN_PATIENTS = 3
_FEW_REPORTS = 100  # below this, two patients are enough for a number such as 1.5
_RICH = 250  # shared words: enough text for any frequent word to turn up in lower case

_LONG_NUMBER = re.compile(r"\d{4}|(?:\d\D?){5}")
_SHORT_NUMBER = re.compile(r"\d[.,]?\d?")
_CONTENT_WORD = rf"(?!(?:{'|'.join(sorted(STOP_WORDS))})\b)[a-z]\w{{3}}"
_ATTRIBUTIVE = re.compile(rf"(?:-\w+)*(?:['\u2019]s?)?(?: [A-Z\d]{{1,3}})?[ -]{_CONTENT_WORD}")

Feature = Literal[
    "used",
    "lower",  # in lower case, in a sentence that has capitals
    "title",  # capitalised, and not just for opening a sentence
    "opening",  # capitalised as a sentence's first word
    "capitals",  # in capitals, in a report that is not
    "paired",  # beside another capitalised word
    "inner pair",  # the same, and neither opens the sentence
    "attributive",  # capitalised and before a noun, as an eponym is
    "bare",  # in a sentence of two or three characters, as a Chinese name is
    "matched",  # within an identifier's pattern
    "beside",  # in a sentence that holds an identifier
]


class Term(NamedTuple):
    """A word, a number, or two neighbouring characters of a script without spaces."""

    word: str  # in lower case
    case: LetterCase
    start: int
    end: int


def terms(text: str) -> list[Term]:
    found = []
    for match in _TERM.finditer(text):
        word, (start, end) = match[0], match.span()
        if word.isascii() or not is_unspaced(word):
            found.append(Term(word.lower(), _case(word), start, end))
        else:
            size = min(len(word), 2)
            starts = range(start, end - size + 1)
            found += [Term(text[i : i + size], "caseless", i, i + size) for i in starts]
    return found


def adjoin(text: str, first: Term, second: Term, gaps: tuple[str, ...] = (" ",)) -> bool:
    """Whether two capitalised words stand side by side, as a given name and a surname do."""
    return text[first.end : second.start] in gaps and all(
        term.case in ("title", "capitals") and len(term.word) > 2 and term.word not in STOP_WORDS
        for term in (first, second)
    )


def _case(word: str) -> LetterCase:
    if not word.isalpha() and any(map(str.isdigit, word)):
        return "number"
    if word.islower():
        return "lower"
    if word.lower() == word:
        return "caseless"
    return "capitals" if word.removesuffix("s").isupper() else "title"


def common_words(reports: Iterable[tuple[str, str]]) -> list[str]:
    """The terms that enough patients' reports hold and that are no names, from (patient, text).

    They are in lower case. One that is usual with a capital in mid-sentence is listed so too.
    """
    usage = _Usage()
    for patient, text in reports:
        usage.add(patient, text)
    return sorted(set(usage.common()))


class _Usage:
    """Counts of how a stream of reports uses each word. The state per word is bounded."""

    def __init__(self) -> None:
        self.patients: dict[str, set[str]] = defaultdict(set)  # until there are enough
        self.shared: set[str] = set()
        self.features: Counter[tuple[str, Feature]] = Counter()
        self.reports: Counter[str] = Counter()
        self.flagged_reports: Counter[str] = Counter()  # those that hold an identifier
        self.total = self.flagged = self.titled = 0
        self._features_of = lru_cache(maxsize=1 << 14)(_features)

    def add(self, patient: str, text: str) -> None:
        sentences = split_sentences(" ".join(text.split()))
        cased, alone = not text.isupper(), len(sentences) == 1
        features = [
            feature
            for sentence in sentences
            for feature in self._features_of(sentence, cased, alone)
        ]
        self.features.update(features)
        words, kinds = {word for word, _ in features}, {feature for _, feature in features}
        self.reports.update(words)
        self.total += 1
        self.titled += "title" in kinds
        if "beside" in kinds:
            self.flagged += 1
            self.flagged_reports.update(words)
        for word in words - self.shared:
            self.patients[word].add(patient)
            if len(self.patients[word]) == MIN_PATIENTS:
                self.shared.add(word)
                del self.patients[word]

    def common(self) -> Iterator[str]:
        totals: Counter[Feature] = Counter()
        for (_, feature), count in self.features.items():
            totals[feature] += count
        # Capitals say little where they mark nouns, as in German, or whole sections.
        nouns = self.titled > 0.4 * self.total and totals["title"] > 0.2 * totals["lower"]
        sections = totals["capitals"] > 0.25 * totals["lower"]
        for word in self.shared:
            if not (
                _LONG_NUMBER.search(word)
                or self._goes_with_identifiers(word)
                or self._is_proper(word, nouns=nouns, sections=sections)
            ):
                yield word
                title = self.features[word, "title"]
                if title >= MIN_PATIENTS or title > self.features[word, "lower"]:
                    yield word.capitalize()
        if self.total < _FEW_REPORTS:
            for word, patients in self.patients.items():
                if len(patients) > 1 and _SHORT_NUMBER.fullmatch(word):
                    yield word

    def _share(self, word: str, feature: Feature) -> float:
        return self.features[word, feature] / self.features[word, "used"]

    def _goes_with_identifiers(self, word: str) -> bool:
        """Whether it is in or near identifiers too often for coincidence, in any case or script."""
        if self._share(word, "beside") >= 0.9:
            return True
        if self._share(word, "lower") > 0.5:
            return self._share(word, "matched") >= 0.5
        if self._share(word, "matched") >= 0.25 and not _SHORT_NUMBER.fullmatch(word):
            return True
        together = self.flagged_reports[word]
        probability = (self.flagged / self.total) ** together
        return together >= 0.95 * self.reports[word] and probability < 0.002

    def _is_proper(self, word: str, *, nouns: bool, sections: bool) -> bool:
        """Whether it is written as a person's name is, and not as a noun, acronym or eponym."""
        if self._share(word, "lower") > 0.1:
            return False
        if self._share(word, "bare") >= 0.9:
            return True
        paired = self._share(word, "paired") >= 0.9
        if self._share(word, "capitals") >= 0.5:
            return not sections and (paired or len(word) > 5)
        if nouns:
            return self._share(word, "inner pair") >= 0.9
        frequent = self.reports[word] >= 0.1 * self.total
        if self._share(word, "title") >= 0.5:
            return frequent or paired or self._share(word, "attributive") < 0.3
        always_first = self._share(word, "opening") >= 0.9 and not self.features[word, "lower"]
        return always_first and frequent and len(self.shared) >= _RICH


def _features(sentence: str, cased: bool, alone: bool) -> list[tuple[str, Feature]]:
    """The usage features of each word. `cased` and `alone` describe the sentence's report."""
    found, spans = terms(sentence), [span[1:] for span in identifiers_in(sentence)]
    features: list[tuple[str, Feature]] = [(term.word, "used") for term in found]
    if spans:
        features += [(term.word, "beside") for term in found]
        features += [(t.word, "matched") for t in found if any(a <= t.start < b for a, b in spans)]
    if len(found) <= 2 and not alone and is_unspaced(sentence):
        features += [(term.word, "bare") for term in found]
    if cased and not sentence.islower():
        features += _case_features(sentence, [t for t in found if not t.word[0].isdigit()], alone)
    return features


def _case_features(sentence: str, found: list[Term], alone: bool) -> Iterator[tuple[str, Feature]]:
    bare = not alone and sum(len(term.word) > 1 for term in found) == 1  # "Roe." or "Roe, J."

    def opens(i: int) -> bool:
        return i == 0 or ":" in sentence[found[i - 1].end : found[i].start]

    for i, term in enumerate(found):
        if term.case == "lower":
            yield term.word, "lower"
        if term.case not in ("title", "capitals") or len(term.word) == 1:
            continue
        lefts = [j for j in (i - 1, i) if 0 <= j < len(found) - 1]
        paired = any(adjoin(sentence, found[j], found[j + 1], (" ", ", ")) for j in lefts)
        if paired:
            yield term.word, "paired"
        if any(adjoin(sentence, found[j], found[j + 1]) and not opens(j) for j in lefts):
            yield term.word, "inner pair"
        if opens(i) and sentence.startswith(":", term.end):
            continue  # a heading
        if term.case == "capitals":
            yield term.word, "capitals"
        elif not opens(i) or bare or (paired and found[i + 1].case == "title"):
            yield term.word, "title"
            if _ATTRIBUTIVE.match(sentence, term.end):
                yield term.word, "attributive"
        else:
            yield term.word, "opening"
