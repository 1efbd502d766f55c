"""The cue words of a language, which cut a sentence into phrases and say what each one is."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from importlib import resources
from typing import Literal, get_args

import yaml

from repsnet.text.words import WORD, is_unspaced, words

Words = tuple[str, ...]
Role = Literal[
    "denies_next",
    "denies_previous",
    "hedges_next",
    "hedges_previous",
    "ends_scope",  # of a denial or a hedge
    "compares",  # with an earlier study
    "presents",  # a finding follows: "there is"
    "presented",  # a finding came before: "is seen"
    "introduces",  # a finding often follows: "a", "with"
    "left",
    "right",
    "bilateral",
    "degree",  # size, number or severity
    "normal",
    "places",  # anatomy follows: "in", "of"
    "links",  # the items of a list
    "articles",
    "verbs",
    "fillers",
    # The rest stay inside a phrase.
    "deviates",  # makes a finding of a normal structure: "enlarged"
    "not_cues",  # begins like a cue, and is none
    "technique",  # a phrase that ends so is about the examination
    "vague",  # no finding without another word
]
TokenKind = Role | Literal["content", "number", "comma", "stop"]

SIDES: tuple[Role, ...] = ("left", "right", "bilateral")
_NOUNS: tuple[Role, ...] = ("technique", "vague")
_SETTINGS = ("head", "question", "phrase", "capitals", "same")
_MARKED: dict[str, TokenKind] = {",": "comma", "/": "links", "\u3001": "links"}
# A word, or one mark. `_2DS_` and the like are what de-identification leaves of a number.
_TOKEN = re.compile(
    rf"(_[a-z0-9]+_|\d+(?:[.,]\d+)*[a-z]*)|((?:{WORD.pattern})(?:'s\b)?)|[^\s'\u2019-]"
)
_KNOWN_SHARE = 0.12  # of the words, which a language's cues must cover
_GLUE_SHARE = 0.01  # of the words: a short one this common is taken for a function word
_GLUE_LETTERS = 3


@dataclass(frozen=True, slots=True)
class Token:
    """A cue, a mark, or one word of a phrase (several, if they are listed together)."""

    kind: TokenKind
    words: Words


@dataclass(frozen=True)
class Language:
    name: str | None  # None: one that has no cue lists
    head: Literal["first", "last"] = "last"
    question: str = "{}?"
    phrase: str | None = None
    capitals: bool = False
    cues: Mapping[Role, Sequence[str]] = field(default_factory=dict)
    same: Mapping[str, str] = field(default_factory=dict)

    def tokenise(self, sentence: str) -> list[Token]:
        """A sentence's tokens. Where cues overlap, the first and then the longest wins."""
        raw = list(_tokens(sentence))
        texts = tuple(text for text, _ in raw)
        tokens, i = [], 0
        while i < len(raw):
            spans = (texts[i : i + size] for size in self._sizes.get(texts[i], ()))
            cue = next((span for span in spans if span in self._roles), None)
            tokens.append(Token(self._roles[cue], cue) if cue else Token(raw[i][1], (texts[i],)))
            i += len(tokens[-1].words)
        return tokens

    def key(self, phrase: Words) -> Words:
        """A phrase's stems, which are the same for its inflections."""
        return tuple(self.same.get(word) or self._stem(word) for word in phrase)

    def keys(self, role: Role) -> frozenset[Words]:
        return frozenset(self.key(_words(cue)) for cue in self.cues.get(role, ()))

    @cached_property
    def _roles(self) -> dict[Words, Role]:
        roles: dict[Words, Role] = {}
        for role in get_args(Role):
            for cue in () if role in _NOUNS else self.cues.get(role, ()):
                roles.setdefault(_words(cue), role)
        return roles

    @cached_property
    def _sizes(self) -> dict[str, list[int]]:
        """The lengths of the cues that start with a word, longest first."""
        sizes: dict[str, list[int]] = {}
        for cue in sorted(self._roles, key=len, reverse=True):
            sizes.setdefault(cue[0], []).append(len(cue))
        return sizes

    @cached_property
    def _stem(self) -> Callable[[str], str]:
        from nltk.stem.snowball import SnowballStemmer  # NLTK takes a second to import

        if self.name not in SnowballStemmer.languages:
            return str
        return lru_cache(maxsize=65536)(SnowballStemmer(self.name).stem)


def spell(phrase: Words) -> str:
    """Words as text, with no space beside a script that has none."""
    text = ""
    for word in phrase:
        text += f" {word}" if text and not is_unspaced(text[-1] + word) else word
    return text


def detect_language(sentences: Sequence[str]) -> Language:
    """The language whose cues cover most words; or else one made of the commonest short words."""

    def coverage(language: Language) -> float:
        tokens = [token for sentence in sentences for token in language.tokenise(sentence)]
        cues = sum(len(token.words) for token in tokens if token.kind in language.cues)
        return cues / max(1, counts.total())

    counts = Counter(word for sentence in sentences for word in words(sentence))
    best = max(languages(), key=coverage)
    if coverage(best) >= _KNOWN_SHARE:
        return best
    glue = [
        word
        for word, count in counts.items()
        if count >= _GLUE_SHARE * counts.total()
        and len(word) <= _GLUE_LETTERS
        and not is_unspaced(word)
    ]
    return Language(None, cues={"fillers": glue})


@cache
def languages() -> tuple[Language, ...]:
    text = resources.files(__package__).joinpath("cues.yaml").read_text(encoding="utf-8")
    return tuple(
        Language(
            name,
            **{key: entry.pop(key) for key in _SETTINGS if key in entry},
            cues={role: cues.split(", ") for role, cues in entry.items()},
        )
        for name, entry in yaml.safe_load(text).items()
    )


def _words(cue: str) -> Words:
    return tuple(text for text, _ in _tokens(cue))


def _tokens(sentence: str) -> Iterator[tuple[str, TokenKind]]:
    for match in _TOKEN.finditer(unicodedata.normalize("NFC", sentence).lower()):
        text = match[0]
        yield text, "number" if match[1] else "content" if match[2] else _MARKED.get(text, "stop")
