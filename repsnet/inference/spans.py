"""From a decoder's tokens to spans of its text: its words, and what is safe to stream."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from repsnet.inference.replies import Word
from repsnet.models.decoding import Hypothesis
from repsnet.text.sentences import Span
from repsnet.text.words import UNSPACED, WORD

_WORD = re.compile(rf"(?:{WORD.pattern})(?:[-./:'_](?:{WORD.pattern}))*")
_BEFORE_LAST_WORD = re.compile(rf".*(?:\S(?=\s)|[{UNSPACED}](?=.))", re.DOTALL)


@dataclass(frozen=True)
class AlignedText:
    """A generated text, with the characters that each of its tokens wrote."""

    text: str
    hypothesis: Hypothesis
    spans: list[Span]  # for each token but the end token

    @classmethod
    def of(
        cls, hypothesis: Hypothesis, detokenise: Callable[[Sequence[int]], str]
    ) -> "AlignedText":
        """Decoding moves spaces and changes capitals, so tokens are placed by counting the rest."""
        tokens = hypothesis.tokens[: -1 if hypothesis.finished else None]
        text = detokenise(tokens)
        ink = [at for at, character in enumerate(text) if not character.isspace()]
        spans, before = [], 0
        for count in range(1, len(tokens) + 1 if ink else 0):
            inked = len("".join(detokenise(tokens[:count]).split()))
            last = min(max(inked, 1), len(ink)) - 1
            spans.append((ink[min(before, last)], ink[last] + 1))  # a byte may add no character
            before = inked
        return cls(text, hypothesis, spans)

    def tokens_in(self, span: Span) -> list[int]:
        start, end = span
        return [at for at, (first, last) in enumerate(self.spans) if first < end and start < last]

    def words(self) -> list[Word]:
        """A word's confidence is the product of its tokens' probabilities."""
        steps = self.hypothesis.steps
        return [
            Word(
                start=word.start(),
                end=word.end(),
                confidence=math.exp(sum(steps[at] for at in self.tokens_in(word.span()))),
            )
            for word in _WORD.finditer(self.text)
        ]


class TextStream:
    """Passes on a text as it is written, in pieces that join to exactly the final text."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send, self._sent = send, 0

    @staticmethod
    def settled(text: str) -> str:
        """The last word is held back: its next token may change its spelling or its spaces."""
        safe = _BEFORE_LAST_WORD.match(text)
        return safe[0] if safe else ""

    def extend(self, text: str) -> None:
        if len(text) > self._sent:
            self._send(text[self._sent :])
            self._sent = len(text)
