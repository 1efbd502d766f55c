"""Between readable text and the decoder's token numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tokenizers import Tokenizer

from repsnet.models.encoders.spec import BackboneSpec

_WORD = re.compile(r"[^\W\d_]\w*")
_SENTENCE_START = re.compile(r"(^|[.!?]\s+)([^\W\d_])")
# WordPiece forgets which punctuation touched its neighbours.
_REJOIN = [
    (re.compile(r"(?<=\d)\s?([.:])\s(?=\d)"), r"\1"),
    (re.compile(r"(?<=\w) ([-/']) (?=\w)"), r"\1"),
    (re.compile(r"\s+([.,;:!?%)\]])"), r"\1"),
    (re.compile(r"([(\[])\s+"), r"\1"),
]


def used_tokens(spec: BackboneSpec, texts: Iterable[str]) -> list[int]:
    tokenizer = spec.tokenizer()
    used = {spec.inputs.start, spec.inputs.end}
    for text in texts:
        used.update(tokenizer.encode(text, add_special_tokens=False).ids)
    return sorted(used)


def spellings(spec: BackboneSpec, texts: Iterable[str]) -> dict[str, str]:
    """Words that are mostly written with capitals, such as "CT", if the tokenizer loses those."""
    if not _is_uncased(spec.tokenizer()):
        return {}
    forms: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        starts = {match.start(2) for match in _SENTENCE_START.finditer(text)}
        for match in _WORD.finditer(text):
            word = match[0]
            if match.start() not in starts or not word.istitle():
                forms[word.lower()][word] += 1
    usual = {word: counts.most_common(1)[0][0] for word, counts in forms.items()}
    return {word: form for word, form in usual.items() if form != word}


def _is_uncased(tokenizer: Tokenizer) -> bool:
    normaliser = tokenizer.normalizer
    return normaliser is not None and bool(normaliser.normalize_str("A") == "a")


class TokenVocabulary:
    """Numbers tokens by their place in `tokens`, which may be a small part of the tokenizer's."""

    def __init__(
        self, spec: BackboneSpec, tokens: Sequence[int], usual: Mapping[str, str], cased: bool
    ) -> None:
        self._tokenizer = spec.tokenizer()
        self.tokens = list(tokens)
        self._numbers = {token: number for number, token in enumerate(tokens)}
        self.start = self._numbers[spec.inputs.start]
        self.end = self._numbers[spec.inputs.end]
        self._usual = usual
        self._restore_case = cased and _is_uncased(self._tokenizer)
        self._rejoin = type(self._tokenizer.model).__name__ == "WordPiece"

    def encode(self, text: str) -> list[int]:
        """Training text only: other text may need tokens that were cut."""
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [self._numbers[token] for token in ids]

    def decode(self, numbers: Sequence[int]) -> str:
        ids = [self.tokens[number] for number in numbers if number not in (self.start, self.end)]
        text: str = self._tokenizer.decode(ids, skip_special_tokens=True).strip()
        if self._rejoin:
            for pattern, replacement in _REJOIN:
                text = pattern.sub(replacement, text)
        if self._restore_case:
            text = _WORD.sub(lambda word: self._usual.get(word[0], word[0]), text)
            text = _SENTENCE_START.sub(lambda start: start[1] + start[2].upper(), text)
        return text
