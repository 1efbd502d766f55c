"""Attribute words in a sentence, such as a side or a size, and the mention that each describes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from repsnet.findings.phrases import fold, plain
from repsnet.findings.rules import Mention, ParsedSentence, Rules, inside, outermost
from repsnet.text.sentences import Span

Detail = tuple[str, str]  # attribute, value


class AttributeReader:
    def __init__(self, rules: Rules) -> None:
        self._vocabulary = vocabulary = rules.vocabulary
        self._values = {
            (attribute, value): rules.matcher(
                words if plain(words) else [value, *words], f"attributes, {attribute}, {value}"
            )
            for attribute, values in vocabulary.attributes.items()
            for value, words in values.items()
        }
        self._separators = rules.matcher([*vocabulary.separators, ","], "separators")
        self._free = {
            "location": rules.matcher(vocabulary.locations, "locations"),
            "measurement": rules.matcher(vocabulary.measurements, "measurements"),
        }
        self._applies = {name: vocabulary.attributes_of(name) for name in vocabulary.names}
        self._plain_names = {
            fold(name) for one in vocabulary.findings for name in plain([one.name, *one.synonyms])
        }

    def details(self, sentence: ParsedSentence) -> frozenset[Detail]:
        """Every attribute word, location and measurement."""
        applying = {name for one in sentence.mentions() for name in self._applies[one.finding]}
        details = {
            (kind, sentence.text[start:end])
            for kind, matcher in self._free.items()
            for start, end in matcher.spans(sentence.text)
        }
        for meanings in self._words(sentence).values():
            # "Moderate" is a size or a severity, by the finding that it stands with.
            details.update([one for one in meanings if one[0] in applying] or meanings)
        return frozenset(details)

    def of_findings(self, sentence: ParsedSentence) -> frozenset[tuple[str, str, str]]:
        """(finding, attribute, value) for the findings that the sentence states."""
        mentions, words = sentence.mentions(), self._words(sentence)
        if not (mentions and words):
            return frozenset()
        separators = self._separators.spans(sentence.text)
        starts = sorted({start for start, _ in separators}.union(sentence.clause_starts))
        known = outermost([*words, *separators])
        return frozenset(
            (mention.finding, attribute, value)
            for word, meanings in words.items()
            for mention in self._described(word, mentions, starts, sentence.text, known)
            for attribute, value in meanings
            if mention.certainty != "negative" and attribute in self._applies[mention.finding]
        )

    def combined(self, attribute: str, values: set[str]) -> str | None:
        """The one value that stands for all of these. A small and a large one have no size."""
        if len(values) == 1:
            return next(iter(values))
        wholes = self._vocabulary.combinations.get(attribute, {}).items()
        return next((whole for whole, parts in wholes if values <= {whole, *parts}), None)

    def _words(self, sentence: ParsedSentence) -> dict[Span, list[Detail]]:
        # The "small" of "small bowel obstruction" is no size.
        names = [
            span
            for span in sentence.named_spans
            if sentence.text[slice(*span)] in self._plain_names
        ]
        words = defaultdict(list)
        for detail, matcher in self._values.items():
            for span in matcher.spans(sentence.text):
                if not inside(span, names):
                    words[span].append(detail)
        return {span: words[span] for span in outermost(words)}

    def _described(
        self,
        word: Span,
        mentions: Sequence[Mention],
        starts: list[int],
        text: str,
        known: list[Span],
    ) -> list[Mention]:
        """The mentions around the word, or else the next one in its phrase, or the last before."""
        if around := [one for one in mentions if one.start <= word[0] < one.end]:
            return around
        i = bisect_right(starts, word[0])
        start, end = starts[i - 1], starts[i] if i < len(starts) else len(text)
        following = [one for one in mentions if one.start >= word[1]]
        preceding = [one for one in reversed(mentions) if one.end <= word[0]]
        if following and following[0].start < end:
            nearest = following
        elif preceding and preceding[0].end > start:
            nearest = preceding
        else:
            # A phrase of nothing but attributes: "left and right effusions", "effusion, small".
            letters = (i for i in range(start, end) if text[i].isalnum())
            if not all(inside((i, i + 1), known) for i in letters):
                return []
            nearest = following or preceding
        return [one for one in nearest if one.start == nearest[0].start]
