"""Attribute words in a sentence, such as a side or a change, and the mention each describes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from repsnet.findings.phrases import fold, plain
from repsnet.findings.rules import Mention, ParsedSentence, Rules, inside, outermost
from repsnet.findings.vocabulary import Change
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
        self._changes = {
            change: rules.matcher(words, f"changes, {change}")
            for change, words in vocabulary.changes.items()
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
        separators, starts = self._phrases(sentence)
        known = outermost([*words, *separators])
        return frozenset(
            (mention.finding, attribute, value)
            for word, meanings in words.items()
            for mention in self._described(word, mentions, starts, sentence.text, known)
            for attribute, value in meanings
            if mention.certainty != "negative" and attribute in self._applies[mention.finding]
        )

    def change_cues(self, folded: str) -> dict[Span, Change]:
        """A cue inside a longer one gives way to it, as "resolved" does to "partly resolved"."""
        listed = reversed(self._changes.items())  # of two that match the same words, the first
        cues = {span: change for change, one in listed for span in one.spans(folded)}
        return {span: cues[span] for span in outermost(cues)}

    def changes(self, sentence: ParsedSentence) -> frozenset[tuple[str | None, Change]]:
        """(finding, change) for each cue. The finding is None where the cue describes none."""
        mentions, cues = sentence.mentions(), self.change_cues(sentence.text)
        separators, starts = self._phrases(sentence)
        # A cue is one phrase, whatever it holds: "no change", "compared with".
        starts = [at for at in starts if not any(start < at < end for start, end in cues)]
        bare = outermost([*cues, *separators])
        known = outermost([*bare, *self._words(sentence)])
        found: set[tuple[str | None, Change]] = set()
        for cue, change in cues.items():
            described = self._described(
                cue, mentions, starts, sentence.text, bare, looks_back=True
            ) or self._described(cue, mentions, starts, sentence.text, known)
            # "No new effusion" is no change, and only what is absent has resolved.
            fitting: list[str | None] = [
                one.finding
                for one in described
                if (one.certainty == "negative") == (change == "resolved")
            ]
            found.update((finding, change) for finding in fitting or [None])
        return frozenset(found)

    def combined(self, attribute: str, values: set[str]) -> str | None:
        """The one value that stands for all of these. A small and a large one have no size."""
        if len(values) == 1:
            return next(iter(values))
        wholes = self._vocabulary.combinations.get(attribute, {}).items()
        return next((whole for whole, parts in wholes if values <= {whole, *parts}), None)

    def _phrases(self, sentence: ParsedSentence) -> tuple[list[Span], list[int]]:
        """The separators, and where each phrase starts."""
        separators = self._separators.spans(sentence.text)
        return separators, sorted({start for start, _ in separators}.union(sentence.clause_starts))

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
        *,
        looks_back: bool = False,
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
            nearest = (preceding or following) if looks_back else (following or preceding)
        return [one for one in nearest if one.start == nearest[0].start]
