"""Plain sentences that state or deny one finding, from a vocabulary's wording or its cues."""

from collections.abc import Iterator, Mapping

import regex

from repsnet.errors import RepsNetError
from repsnet.findings.phrases import SLOT, plain
from repsnet.findings.rules import QUERY
from repsnet.findings.vocabulary import Change, Cues, Finding, FindingsVocabulary
from repsnet.text.words import UNSPACED

_STRAY = regex.compile(
    rf"^[\s,;:]+|[\s,;:]+(?=[.,;:\u3002\uff0c]\B|$)|(?<=[{UNSPACED}]) +(?=[{UNSPACED}])|(?<= ) +"
)
_ENDED = regex.compile(r"\p{Sentence_Terminal}$")
_IDEOGRAPH = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")


def statements(
    vocabulary: FindingsVocabulary,
    name: str,
    attributes: Mapping[str, str],
    hedged: bool,
    change: Change | None = None,
) -> Iterator[str]:
    """Ways to state a finding, the best first."""
    finding, wording = vocabulary.finding(name), vocabulary.wording
    words = {key: _word(vocabulary, key, value) for key, value in attributes.items()}
    several = any(
        value in vocabulary.combinations.get(key, {}) for key, value in attributes.items()
    )
    plural = finding.plural if several else None
    if hedged:
        frames = [wording.hedged, *_frames(vocabulary.hedges), f"{{finding}} {QUERY}"]
    else:
        frames = [None if plural or change else finding.statement, wording.statement, "{finding}"]
    if change:
        changed = _change_frames(vocabulary, change)
        frames = [frame.replace("{finding}", one) for one in changed for frame in frames if frame]
    return _sentences(frames, [plural, *_phrases(finding)], words)


def denials(vocabulary: FindingsVocabulary, name: str) -> Iterator[str]:
    """Ways to deny a finding, the best first."""
    finding = vocabulary.finding(name)
    frames = [finding.denial, vocabulary.wording.denial, *_frames(vocabulary.denials)]
    return _sentences(frames, _phrases(finding), {})


def resolutions(vocabulary: FindingsVocabulary, name: str) -> Iterator[str]:
    """Ways to say that a finding has resolved, the best first."""
    finding = vocabulary.finding(name)
    frames = [finding.resolution, *_change_frames(vocabulary, "resolved")]
    return _sentences(frames, _phrases(finding), {})


def tidied(text: str) -> str:
    """Without the spaces and commas that a missing word leaves, and with a capital."""
    text = _STRAY.sub("", text)
    return text[:1].upper() + text[1:]


def _word(vocabulary: FindingsVocabulary, attribute: str, value: str) -> str:
    values = vocabulary.attributes[attribute]
    if value not in values:
        raise RepsNetError(f'{attribute}: "{value}" is unknown. Use one of: {", ".join(values)}.')
    return next(iter(plain(values[value])), value)


def _phrases(finding: Finding) -> list[str | None]:
    # A team may name its findings in one language and write in another.
    synonyms = plain(finding.synonyms)
    own = [one for one in synonyms if one.casefold() == finding.name.casefold()]
    return [finding.phrase, *own, *synonyms, finding.name]


def _frames(cues: Cues) -> list[str]:
    before = [f"{cue} {{finding}}" for cue in plain(cues.before)]
    return before + [f"{{finding}} {cue}" for cue in plain(cues.after)]


def _change_frames(vocabulary: FindingsVocabulary, change: Change) -> list[str]:
    cues, own = vocabulary.changes.get(change, []), vocabulary.wording.changes.get(change)
    return [*filter(None, [own]), *_frames(Cues(before=cues, after=cues))]


def _sentences(
    frames: list[str | None], phrases: list[str | None], words: Mapping[str, str]
) -> Iterator[str]:
    for phrase in filter(None, phrases):
        without_slot = [word for key, word in words.items() if key not in SLOT.findall(phrase)]
        filled = " ".join([*without_slot, SLOT.sub(lambda slot: words.get(slot[1], ""), phrase)])
        for frame in filter(None, frames):
            sentence = tidied(frame.replace("{finding}", filled))
            stop = "\u3002" if _IDEOGRAPH.search(sentence) else "."
            yield sentence if _ENDED.search(sentence) else sentence + stop
