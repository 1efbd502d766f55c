"""The constant baseline: for each metric, the one answer that scores best on all studies."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import numpy as np

from repsnet.findings.labeller import Labeller
from repsnet.metrics.alignment import rouge_l, word_edits
from repsnet.metrics.bleu import clef_bleu, clef_tokens, corpus_bleu
from repsnet.metrics.cider import Cider
from repsnet.metrics.corpus import ORDERS, NGram, ngrams, tokenise
from repsnet.metrics.findings import f1_groups
from repsnet.text.answers import normalise_answer
from repsnet.text.formatting import format_text
from repsnet.text.words import words

CONSTANT, TEMPLATE, CHANGES = "constant", "constant_template", "constant_changes"
_FOR_FINDINGS = {
    "micro": "constant_findings",
    "five": "constant_findings_five",
    "all": "constant_findings_all",
}
# The scores that have a constant of their own. All others use CONSTANT.
SPECIALISTS: Mapping[str, str] = {
    **dict.fromkeys(("accuracy", "accuracy_open", "accuracy_closed"), "constant_accuracy"),
    "rouge_l": "constant_rouge_l",
    "cider": "constant_cider",
    "clef_bleu": "constant_clef_bleu",
    "change_accuracy": CHANGES,
    **dict.fromkeys(
        ("word_edits", "abnormal_as_normal", "findings_missed", "findings_invented"), TEMPLATE
    ),
    **{
        f"{coded}findings_f1_{score}": name
        for coded in ("", "coded_")
        for score, name in (_FOR_FINDINGS | {"macro": _FOR_FINDINGS["micro"]}).items()
    },
}

_CANDIDATES = 5000  # texts that are considered at all
_SHORTLIST = 10  # by a quick estimate of the score, and as many by frequency
_TEMPLATES = 30  # the same for word edits, whose estimate is rougher
_REFERENCES = 500  # texts that the shortlist is scored against
_STEM_COUNTS = (1, 2, 3, 5, 8, 10, 15, 20, 25, 30, 40, 50)


def most_frequent(answers: Sequence[str]) -> str:
    best, _ = Counter(map(normalise_answer, answers)).most_common(1)[0]
    return next(answer for answer in answers if normalise_answer(answer) == best)


def closed_constants(answers: Sequence[str], labeller: Labeller | None) -> dict[str, str]:
    """The majority answer, under each of the names that `text_constants` uses."""
    names = [
        name for name in SPECIALISTS.values() if name not in (CHANGES, *_FOR_FINDINGS.values())
    ]
    return dict.fromkeys((CONSTANT, *names, *_finding_groups(labeller)), most_frequent(answers))


def text_constants(texts: Sequence[str], labeller: Labeller | None) -> dict[str, str]:
    """For each score, the one text that does best against `texts`."""
    texts = _sample(texts, _CANDIDATES)
    shortlist, stems = _shortlist(_by_bleu(texts), texts), cache(clef_tokens)
    return {
        CONSTANT: shortlist[0],
        "constant_accuracy": most_frequent(texts),
        "constant_rouge_l": best_for_rouge(texts, shortlist),
        "constant_cider": _best(Cider(texts).score, shortlist, texts),
        "constant_clef_bleu": _best(
            lambda text, reference: clef_bleu(stems(text), stems(reference)),
            [*_common_stems(texts), *shortlist],
            texts,
        ),
        **vocabulary_constants(texts, labeller),
    }


def vocabulary_constants(texts: Sequence[str], labeller: Labeller | None) -> dict[str, str]:
    """The constants that change with the vocabulary."""
    texts = _sample(texts, _CANDIDATES)
    return {TEMPLATE: _normal_template(texts, labeller)} | {
        name: best_for_findings(texts, labeller, findings)
        for name, findings in _finding_groups(labeller).items()
        if labeller
    }


def best_for_rouge(texts: Sequence[str], shortlist: Sequence[str] = ()) -> str:
    texts, tokens = _sample(texts, _CANDIDATES), cache(tokenise)
    candidates = shortlist or _shortlist(_by_bleu(texts), texts)
    return _best(
        lambda text, reference: rouge_l(tokens(text), tokens(reference)), candidates, texts
    )


def best_for_findings(texts: Sequence[str], labeller: Labeller, findings: Collection[str]) -> str:
    labelled = [labeller.present(text).intersection(findings) for text in texts]
    support = Counter(finding for stated in labelled for finding in stated)

    def micro_f1(position: int) -> float:
        predicted = labelled[position]
        tp = sum(support[finding] for finding in predicted)
        return 2 * tp / max(1, len(predicted) * len(texts) + support.total())

    return texts[max(range(len(texts)), key=micro_f1)]


def _finding_groups(labeller: Labeller | None) -> dict[str, tuple[str, ...]]:
    groups = f1_groups(labeller.vocabulary) if labeller else {}
    return {_FOR_FINDINGS[name]: findings for name, findings in groups.items()}


def _normal_template(texts: Sequence[str], labeller: Labeller | None) -> str:
    """The text that needs the fewest edits, of those that state no finding if there are any."""
    normal = [text for text in texts if labeller and not labeller.present(text)] or texts
    pairs = {text: _numbered(ngrams(["", *words(text)], 2)) for text in dict.fromkeys(texts)}
    document_counts = Counter(pair for text in texts for pair in pairs[text])
    lengths = np.array([len(pairs[text]) for text in texts])

    def rough_edits(text: str) -> int:
        """An estimate of word edits: the longer text's length minus the shared bigrams."""
        shared = sum(document_counts[pair] for pair in pairs[text])
        return int(np.maximum(lengths, len(pairs[text])).sum()) - shared

    shortlist = _shortlist(sorted(dict.fromkeys(normal), key=rough_edits), normal, _TEMPLATES)
    return _best(lambda text, reference: -word_edits(text, reference), shortlist, texts)


def _shortlist(ranked: Sequence[str], texts: Sequence[str], size: int = _SHORTLIST) -> list[str]:
    frequent = (text for text, _ in Counter(texts).most_common(size))
    return list(dict.fromkeys([*ranked[:size], *frequent]))


def _best(
    score: Callable[[str, str], float], candidates: Sequence[str], texts: Sequence[str]
) -> str:
    references = _sample(texts, _REFERENCES)
    return max(candidates, key=lambda text: sum(score(text, reference) for reference in references))


def _sample(texts: Sequence[str], size: int) -> Sequence[str]:
    return texts if len(texts) <= size else random.Random(0).sample(texts, size)


def _numbered(counts: Counter[NGram]) -> list[tuple[NGram, int]]:
    """Each n-gram with its repeat number, so that a clipped count is a set intersection."""
    return [(gram, repeat) for gram, count in counts.items() for repeat in range(count)]


def _occurrences(text: str) -> list[tuple[NGram, int]]:
    tokens = tokenise(text)
    return [one for n in ORDERS for one in _numbered(ngrams(tokens, n))]


def _by_bleu(texts: Sequence[str]) -> list[str]:
    """The distinct texts, by the corpus BLEU-4 of answering every one of `texts` with them."""
    document_counts = Counter(occurrence for text in texts for occurrence in _occurrences(text))
    length = sum(count for (gram, _), count in document_counts.items() if len(gram) == 1)

    def bleu(text: str) -> float:
        matches, totals = [0] * len(ORDERS), [0] * len(ORDERS)
        for gram, repeat in _occurrences(text):
            matches[len(gram) - 1] += document_counts[gram, repeat]
            totals[len(gram) - 1] += len(texts)
        return float(corpus_bleu(np.array([*matches, *totals, length], dtype=np.float64), 4))

    return sorted(dict.fromkeys(texts), key=bleu, reverse=True)


def _common_stems(texts: Sequence[str]) -> list[str]:
    """Lists of the most common stems: not sentences, yet hard to beat at CLEF-BLEU."""
    stems: Counter[str] = Counter()
    word_of: dict[str, str] = {}  # stemming a stem may change it, so answer with whole words
    for text in texts:
        stemmed = clef_tokens(text)
        stems.update(stemmed)
        word_of.update(zip(stemmed, format_text(text, "no-stop-words").split(), strict=True))
    ranked = [stem for stem, _ in stems.most_common(max(_STEM_COUNTS))]
    return [" ".join(word_of[stem] for stem in ranked[:count]) for count in _STEM_COUNTS]
