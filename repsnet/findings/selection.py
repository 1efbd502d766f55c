"""The choice of a vocabulary. `auto` takes a shipped one only for its own language and anatomy."""

import random
from collections.abc import Iterable

from repsnet.findings.phrases import Matcher, expand_terms, fold
from repsnet.findings.vocabulary import FindingsVocabulary, load_vocabulary, shipped_names

NO_VOCABULARY = (
    "No shipped findings vocabulary fits the language and anatomy of these reports, so no findings "
    "are derived, checked or scored. Draft one with `repsnet findings suggest SOURCE OUT.yaml`."
)

MIN_SHARE = 0.6
_SAMPLE = 1000
_READ = 4000  # characters of each text


def choose_vocabulary(setting: str | None, texts: Iterable[str]) -> FindingsVocabulary | None:
    """The vocabulary for "auto", a shipped name or a file. Only "auto" reads the texts."""
    if setting is None or setting == "null":
        return None
    if setting != "auto":
        return load_vocabulary(setting)
    sample = _sample(texts)
    shares = {name: fitting_share(load_vocabulary(name), sample) for name in shipped_names()}
    best = max(shares, key=shares.__getitem__)
    return load_vocabulary(best) if shares[best] >= MIN_SHARE else None


def fitting_share(vocabulary: FindingsVocabulary, texts: list[str]) -> float:
    """The share of texts that are in its language, and more about its anatomy than any other."""
    if vocabulary.fit is None or not texts:
        return 0.0
    terms = expand_terms(vocabulary.terms)
    language, anatomy, other = (
        Matcher(phrases, terms, f'vocabulary "{vocabulary.name}", fit, {key}')
        for key, phrases in vocabulary.fit
    )
    fitting = sum(
        len(anatomy.spans(text)) > len(other.spans(text)) and bool(language.spans(text))
        for text in (fold(text[:_READ]) for text in texts)
    )
    return fitting / len(texts)


def _sample(texts: Iterable[str]) -> list[str]:
    """A seeded reservoir sample, since a table may be sorted by site or by organ."""
    rng, sample = random.Random(0), list[str]()
    for seen, text in enumerate(filter(str.strip, texts)):
        if seen < _SAMPLE:
            sample.append(text)
        elif (slot := rng.randrange(seen + 1)) < _SAMPLE:
            sample[slot] = text
    return sample
