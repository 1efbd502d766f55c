"""A rule-based labeller of report text. All that it knows of a language is in its vocabulary.

It is not CheXbert. `benchmarks/labeller.py` measures `chest` against IU X-Ray's MeSH codes.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import MappingProxyType

from repsnet.findings import wording
from repsnet.findings.attributes import AttributeReader
from repsnet.findings.phrases import fold, unfold
from repsnet.findings.rules import Certainty, Mention, ParsedSentence, Rules
from repsnet.findings.vocabulary import Change, FindingsVocabulary
from repsnet.text.sentences import sentence_spans, split_sentences

__all__ = ["Certainty", "Labeller", "Mention", "labeller_for"]

_RANK: Mapping[Certainty, int] = {"negative": 0, "uncertain": 1, "positive": 2}
_CACHED = 65536  # sentences, which reports repeat


class Labeller:
    """Labels text by one vocabulary, and words its findings. Get one from `labeller_for`."""

    def __init__(self, vocabulary: FindingsVocabulary) -> None:
        self.vocabulary = vocabulary
        self._rules = rules = Rules(vocabulary)
        self._reader = reader = AttributeReader(rules)
        self._comparisons = rules.matcher(vocabulary.comparisons, "comparisons")
        self._placeholders = rules.matcher(vocabulary.placeholders, "placeholders")
        self._unsupported = rules.matcher(vocabulary.unsupported, "unsupported")
        self._question_words = rules.matcher(vocabulary.question_words, "question_words")
        self._conflicts = {
            one.name: rules.matcher(one.conflicts, f"{one.name}, conflicts")
            for one in vocabulary.findings
            if one.conflicts
        }
        self._rewrites = [
            (rules.matcher(rewrite.phrases, f"rewrites, entry {number}"), rewrite.to)
            for number, rewrite in enumerate(vocabulary.rewrites, 1)
        ]
        cached = lru_cache(_CACHED)
        self._folded = lru_cache(8192)(lambda text: tuple(map(fold, split_sentences(text))))
        self._mentions = cached(lambda folded: ParsedSentence(rules, folded).mentions())
        self._denied = cached(self._denied_by)
        self._attributes = cached(lambda folded: reader.of_findings(ParsedSentence(rules, folded)))
        self._details = cached(lambda folded: reader.details(ParsedSentence(rules, folded)))
        self._changes = cached(self._changes_in)

    def __reduce__(self) -> tuple[Callable[..., "Labeller"], tuple[FindingsVocabulary]]:
        return labeller_for, (self.vocabulary,)  # Ray copies it to workers, without the caches

    def mentions(self, text: str) -> list[Mention]:
        """Every mention of a finding, in reading order."""
        found = []
        for offset, stop in sentence_spans(text):
            if mentions := self._mentions(fold(text[offset:stop])):
                spans = unfold(text[offset:stop], ((one.start, one.end) for one in mentions))
                found += [
                    Mention(one.finding, one.certainty, offset + start, offset + end)
                    for one, (start, end) in zip(mentions, spans, strict=True)
                ]
        return found

    def label(self, text: str) -> dict[str, Certainty]:
        """The findings that the text mentions. Positive outranks uncertain, then negative."""
        found = [one for sentence in self._folded(text) for one in self._mentions(sentence)]
        found.sort(key=lambda one: _RANK[one.certainty])
        return {one.finding: one.certainty for one in found}

    def present(self, text: str) -> frozenset[str]:
        """The findings that are positive or uncertain: a hedged finding still needs a reader."""
        return frozenset(name for name, state in self.label(text).items() if state != "negative")

    def denied(self, text: str) -> frozenset[str]:
        """The findings that any sentence denies, by name or by a normal statement."""
        return frozenset[str]().union(*map(self._denied, self._folded(text)))

    def attributes(self, text: str) -> dict[str, dict[str, str]]:
        """For each finding that is present, the value of each attribute that the text gives."""
        values = defaultdict(set)
        for sentence in self._folded(text):
            for finding, attribute, value in self._attributes(sentence):
                values[finding, attribute].add(value)
        found: dict[str, dict[str, str]] = {name: {} for name in sorted(self.present(text))}
        for (finding, attribute), given in sorted(values.items()):
            if combined := self._reader.combined(attribute, given):
                found[finding][attribute] = combined
        return found

    def conflicts(self, sentence: str) -> frozenset[str]:
        """The findings that the sentence cannot stand beside, though it does not deny them."""
        folded = fold(sentence)
        return frozenset(name for name, one in self._conflicts.items() if one.spans(folded))

    def changes(self, text: str) -> dict[str, Change]:
        """How each finding has changed, where the text says one thing. A resolved one is absent."""
        said = defaultdict(set)
        for sentence in self._folded(text):
            for finding, change in self._changes(sentence):
                if finding:
                    said[finding].add(change)
        present = self.present(text)
        return {
            finding: change
            for finding, (change, *others) in sorted(said.items())
            if not others and (finding in present) != (change == "resolved")
        }

    def compares_only(self, sentence: str, changes: Mapping[str, Change]) -> bool:
        """Whether each finding that it names, and nothing else, has changed as these say."""
        named = {(finding, changes.get(finding)) for finding in self.label(sentence)}
        return bool(named) and self._changes(fold(sentence)) == named

    def comparing_words(self, sentence: str) -> str:
        """The parts of the sentence that compare, folded."""
        folded = fold(sentence)
        spans = [*self._comparisons.spans(folded), *self._reader.change_cues(folded)]
        return " ".join(folded[start:end] for start, end in spans)

    def details(self, sentence: str) -> frozenset[tuple[str, str]]:
        """Every (attribute, value), ("location", text) and ("measurement", text) in it."""
        return self._details(fold(sentence))

    def asked_about(self, question: str) -> str | None:
        """The finding whose presence a question asks about. "A left effusion?" asks for more."""
        if finding := self.vocabulary.finding_of(question):
            return finding
        folded = fold(question).rstrip("? ")
        found = self._mentions(folded)
        if len({one.finding for one in found}) != 1 or found[0].certainty != "positive":
            return None
        rest = list(folded)
        for start, end in [*self._question_words.spans(folded), *((m.start, m.end) for m in found)]:
            rest[start:end] = " " * (end - start)
        return None if any(map(str.isalnum, rest)) else found[0].finding

    def compares(self, text: str) -> bool:
        """Whether the text compares with an earlier study."""
        return any(
            self._comparisons.spans(sentence) or any(name for name, _ in self._changes(sentence))
            for sentence in self._folded(text)
        )

    def has_placeholder(self, text: str) -> bool:
        return bool(self._placeholders.spans(fold(text)))

    def unsupported(self, sentence: str) -> bool:
        """Whether it holds what no image can show: a call, a recommendation or history."""
        return bool(self._unsupported.spans(fold(sentence)))

    def without_comparison(self, sentence: str) -> str:
        """The sentence after the rewrite rules, unless they change its findings."""
        if not self.compares(sentence):
            return sentence
        text = " ".join(sentence.split())
        for matcher, replacement in self._rewrites:
            if spans := matcher.spans(fold(text)):
                for start, end in reversed(unfold(text, spans)):
                    text = text[:start] + replacement + text[end:]
                text = wording.tidied(text)
        kept = any(map(str.isalnum, text)) and self.label(text) == self.label(sentence)
        return text if kept else sentence

    def statement(
        self,
        finding: str,
        attributes: Mapping[str, str] = MappingProxyType({}),
        *,
        hedged: bool = False,
        change: Change | None = None,
    ) -> str:
        """A sentence that reads back as just this finding, with the attributes that apply to it."""
        applying = self.vocabulary.attributes_of(finding)
        wanted = {name: attributes[name] for name in applying if name in attributes}
        label = {finding: "uncertain" if hedged else "positive"}
        if change:
            for option in wording.statements(self.vocabulary, finding, wanted, hedged, change):
                read = self.label(option), self.attributes(option), self.changes(option)
                if read == (label, {finding: wanted}, {finding: change}):
                    return option
        options = list(wording.statements(self.vocabulary, finding, wanted, hedged))
        exact = (
            option
            for option in options
            if self.label(option) == label and self.attributes(option) == {finding: wanted}
        )
        return next(exact, options[0])  # none is exact if two findings share all their names

    def denial(self, finding: str) -> str | None:
        """A sentence that denies just this finding, if the vocabulary has a way to."""
        options = wording.denials(self.vocabulary, finding)
        exact = (one for one in options if self.denied(one) == {finding} and not self.present(one))
        return next(exact, None)

    def resolution(self, finding: str) -> str | None:
        """A sentence that says just that this finding has resolved, if the vocabulary can."""
        options = wording.resolutions(self.vocabulary, finding)
        exact = (one for one in options if self.changes(one) == {finding: "resolved"})
        return next((one for one in exact if self.denied(one) == {finding}), None)

    def _changes_in(self, folded: str) -> frozenset[tuple[str | None, Change]]:
        if not self._reader.change_cues(folded):
            return frozenset()
        return self._reader.changes(ParsedSentence(self._rules, folded))

    def _denied_by(self, folded: str) -> frozenset[str]:
        mentions = self._mentions(folded)
        stated = {one.finding for one in mentions if one.certainty != "negative"}
        # "Clear lungs with mild atelectasis" makes its own exception.
        ruled_out = ParsedSentence(self._rules, folded).ruled_out() - stated
        return frozenset(
            ruled_out | {one.finding for one in mentions if one.certainty == "negative"}
        )


def labeller_for(vocabulary: FindingsVocabulary) -> Labeller:
    """The one labeller of all equal vocabularies, so that they share its caches."""
    return _labeller(vocabulary.model_dump_json())


@lru_cache(maxsize=16)
def _labeller(vocabulary_json: str) -> Labeller:
    return Labeller(FindingsVocabulary.model_validate_json(vocabulary_json))
