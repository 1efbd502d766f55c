"""Takes out of a report what no image can show, and what could identify a patient."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from itertools import pairwise

from repsnet.findings.labeller import Certainty, Labeller
from repsnet.findings.names import Term, adjoin, common_words, terms
from repsnet.findings.shortening import bold_cuts, run_on, safe_cuts
from repsnet.findings.vocabulary import Change
from repsnet.text.identifiers import identifiers_in
from repsnet.text.sentences import Span, join_sentences, sentence_spans
from repsnet.text.words import STOP_WORDS, words

__all__ = ["Cleaner", "common_words"]

_PLACEHOLDER = re.compile(
    r"(?i:x{4,})|\bXXX\b|_{2,}|\[\*\*.{0,80}?\*\*\]|\[\*\*|\*\*\]|_[A-Za-z\d]{1,12}_(?![A-Za-z\d])"
)
_STRAY_STOPS = re.compile(r" ?\.(?: ?\.)+(?!\d)| \.(?!\w)")
_DOUBLED_STOP = re.compile(r"(?<=\u3002)\u3002+")
_LEVEL = re.compile(r"[a-z]\d|t1[0-2]")  # of a vertebra, a segment or a stage
_STEM = 6  # letters
_SOME_LENGTH = 4  # words; a shorter text in lower case is an answer such as "left kidney"
_LONGEST_CUT = 600  # characters; the cuts to try grow with the square of a sentence's length
_CACHED = 1 << 17


class Cleaner:
    """Judges sentences, and rewrites or leaves out those that must not reach another's draft.

    `common` is what `common_words` gave for the training reports. Without a labeller, only
    placeholders, identifiers, and rare names and numbers are found. `earlier` is for text that
    comes with its earlier study, and keeps the comparisons.
    """

    def __init__(
        self, labeller: Labeller | None, common: Collection[str], *, earlier: bool = False
    ) -> None:
        self._labeller, self._earlier = labeller, earlier
        attributes = labeller.vocabulary.attributes.values() if labeller else ()
        phrases = (phrase for values in attributes for some in values.values() for phrase in some)
        self._adjectives = {term.word for phrase in phrases for term in terms(phrase)}
        self._own = STOP_WORDS | self._adjectives | _finding_words(labeller)
        self._common = self._own | set(common)
        self._stems = {w[:_STEM] for w in self._common if len(w) >= _STEM and w.isalpha()}
        self._passes = lru_cache(_CACHED)(self._is_clean)
        self._rewritten = lru_cache(_CACHED)(self._rewrite)

    def __reduce__(self) -> tuple[Callable[..., "Cleaner"], tuple[object, ...]]:
        # Ray copies it to workers, without the caches.
        return partial(Cleaner, earlier=self._earlier), (self._labeller, self._common)

    def is_clean(self, sentence: str) -> bool:
        """Whether the sentence can stand in any patient's draft."""
        sentence = " ".join(sentence.split())
        return self._passes(sentence, _lacks_capitals(sentence))

    def clean(self, text: str) -> str:
        """The text with only clean sentences, each once. It keeps its findings, and may be ""."""
        spaced = cleaned = " ".join(text.split())
        # Sentences that come to stand side by side can form a pattern that neither held.
        for _ in range(4):
            before, cleaned = cleaned, self._clean_once(cleaned)
            if cleaned == before:
                return text if cleaned == spaced else cleaned
        return ""

    def _clean_once(self, text: str) -> str:
        tidy = _DOUBLED_STOP.sub("", _STRAY_STOPS.sub(".", text))
        identifiers = [span[1:] for span in identifiers_in(tidy)]
        sentences = _sentences(tidy, identifiers)
        # Where capitals are missing, or an identifier shows that nobody has removed them, a name
        # may be any word.
        lower = len(words(tidy)) >= _SOME_LENGTH
        rewritten = [
            self._rewritten(one, bool(identifiers) or _lacks_capitals(one, long=lower))
            for one in sentences
        ]
        stated = {label for one in rewritten if one for label in self._label(one).items()}
        kept: dict[tuple[str, ...], str] = {}
        for sentence, new in zip(sentences, rewritten, strict=True):
            for one in [new] if new else self._statements(sentence, stated):
                kept.setdefault(tuple(words(one)), one)
        return tidy if list(kept.values()) == sentences else join_sentences(list(kept.values()))

    def _is_clean(self, sentence: str, strict: bool) -> bool:
        if _PLACEHOLDER.search(sentence):
            return False
        labeller = self._labeller
        faulty = next(self._faults(sentence, strict), None) is not None or (
            labeller is not None
            and (
                labeller.has_placeholder(sentence)
                or (not self._earlier and labeller.compares(sentence))
                or labeller.unsupported(sentence)
            )
        )
        return not faulty or self._statements(sentence, ()) == [sentence]

    def _faults(self, sentence: str, strict: bool) -> Iterator[Span]:
        """The spans of placeholders, identifiers, and names and numbers that are not common."""
        yield from (match.span() for match in _PLACEHOLDER.finditer(sentence))
        all_terms = terms(sentence)
        yield from ((term.start, term.end) for term in self._rare(sentence, all_terms, strict))
        # "Mark White" is two common words. In a title, every word has a capital.
        if len(all_terms) < _SOME_LENGTH or any(term.case == "lower" for term in all_terms):
            for first, second in pairwise(all_terms):
                if (
                    first.case == second.case == "title"
                    and adjoin(sentence, first, second)
                    and second.word.capitalize() not in self._common
                    and not {first.word, second.word} <= self._own
                ):
                    yield first.start, second.end
        yield from (span[1:] for span in identifiers_in(sentence))

    def _rare(self, sentence: str, all_terms: list[Term], strict: bool) -> Iterator[Term]:
        """The terms that are not common and could be a name or a number."""
        rare = [
            t for t in all_terms if t.word not in self._common and (strict or t.case != "lower")
        ]
        if not rare:
            return
        # Where two common words of an unspaced script meet, the pair that spans them is no name.
        known = {i for t in all_terms if t.word in self._common for i in range(t.start, t.end)}
        mentions = self._labeller.mentions(sentence) if self._labeller else []
        synonyms = {(mention.start, mention.end) for mention in mentions}
        for term in rare:
            # An opening capital says little, so "Prominence" may pass on "prominent".
            derived = term == all_terms[0] and term.word[:_STEM] in self._stems and not strict
            if not (
                known.issuperset(range(term.start, term.end))
                or (term.start, term.end) in synonyms
                or _LEVEL.fullmatch(term.word)
                or (derived and term.case == "title")
            ):
                yield term

    def _rewrite(self, sentence: str, strict: bool) -> str | None:
        """The sentence if it is clean, or else any clean form of it that reads the same."""
        if self._passes(sentence, strict):
            return sentence if words(sentence) else None
        if len(sentence) > _LONGEST_CUT:
            return None
        # What is left beside a name or an identifier may be the rest of it.
        strict = strict or next(identifiers_in(sentence), None) is not None
        for form in self._forms(sentence, strict):
            if (
                len(words(form)) > 1
                and self._passes(form, strict or _lacks_capitals(form))
                and self._findings(form) == self._findings(sentence)
                and self._changes(form) == self._changes(sentence)
            ):
                return form
        return None

    def _forms(self, sentence: str, strict: bool) -> Iterator[str]:
        """Rewrites of the sentence, those that keep most first."""
        labeller = self._labeller
        plain = sentence
        if labeller and not self._changes(sentence):
            plain = labeller.without_comparison(sentence)
        forms = [plain, *safe_cuts(plain, lambda part: self._passes(part.strip(), strict))]
        yield from forms
        yield from run_on(plain)
        if labeller is None or not (labels := self._all_labels(sentence)):
            return
        for form in dict.fromkeys(forms):
            mentions = [(mention.start, mention.end) for mention in labeller.mentions(form)]
            cuts = bold_cuts(form, list(self._faults(form, strict)), mentions, self._adjectives)
            yield from (cut for cut in cuts if self._all_labels(cut) == labels)

    def _label(self, sentence: str) -> dict[str, Certainty]:
        return self._labeller.label(sentence) if self._labeller else {}

    def _findings(self, sentence: str) -> dict[str, Certainty]:
        return {name: one for name, one in self._label(sentence).items() if one != "negative"}

    def _changes(self, sentence: str) -> dict[str, Change]:
        return self._labeller.changes(sentence) if self._labeller and self._earlier else {}

    def _all_labels(self, sentence: str) -> dict[str, Certainty]:
        """The sentence's labels, with what it denies through a normal statement."""
        denied = self._labeller.denied(sentence) if self._labeller else ()
        negative: dict[str, Certainty] = dict.fromkeys(denied, "negative")
        return negative | self._label(sentence)

    def _statements(self, sentence: str, stated: Collection[tuple[str, Certainty]]) -> list[str]:
        """A plain sentence for each finding of this one that changed or is stated nowhere else."""
        labeller, changes = self._labeller, self._changes(sentence)
        found = self._findings(sentence).items()
        new = [label for label in found if label not in stated or label[0] in changes]
        if labeller is None or not (new or changes):
            return []
        attributes = labeller.attributes(sentence)
        gone = (labeller.resolution(name) for name in changes if changes[name] == "resolved")
        return [
            _statement(labeller, name, certainty, (*attributes[name].items(),), changes.get(name))
            for name, certainty in new
        ] + [*filter(None, gone)]


@lru_cache(maxsize=4096)
def _statement(
    labeller: Labeller,
    name: str,
    certainty: Certainty,
    attributes: tuple[tuple[str, str], ...],
    change: Change | None,
) -> str:
    hedged = certainty == "uncertain"
    return labeller.statement(name, dict(attributes), hedged=hedged, change=change)


def _finding_words(labeller: Labeller | None) -> set[str]:
    """The terms in which the vocabulary names, states and denies its findings."""
    if labeller is None:
        return set()
    texts = []
    for finding in labeller.vocabulary.findings:
        texts += [finding.name, *finding.synonyms, labeller.denial(finding.name) or ""]
        texts += [labeller.statement(finding.name, hedged=hedged) for hedged in (False, True)]
    return {term.word for text in texts for term in terms(text)}


def _lacks_capitals(sentence: str, *, long: bool = False) -> bool:
    """Whether case cannot point out a name. `long` says that the text around it has some length."""
    if not sentence.islower():
        return False
    return long or len(words(sentence)) >= (2 if sentence.endswith(".") else _SOME_LENGTH)


def _sentences(text: str, identifiers: list[Span]) -> list[str]:
    """The text's sentences, where a period within an identifier ends none."""
    spans: list[Span] = []
    for start, end in sentence_spans(text):
        if spans and any(first < start < last for first, last in identifiers):
            start = spans.pop()[0]
        spans.append((start, end))
    return [text[start:end] for start, end in spans]
