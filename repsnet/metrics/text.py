"""All metrics of generated text."""

import math
from collections.abc import Sequence

from repsnet.findings.labeller import Labeller
from repsnet.metrics.alignment import rouge_l, word_edits
from repsnet.metrics.bleu import bleu_statistics, clef_corpus, clef_statistic
from repsnet.metrics.cider import cider_scores
from repsnet.metrics.corpus import Corpus
from repsnet.metrics.findings import findings_statistics
from repsnet.metrics.statistic import Statistic, mean, values


def overlap_statistics(candidates: Corpus, references: Corpus) -> dict[str, Statistic]:
    """BLEU, ROUGE-L and CIDEr."""
    statistics = bleu_statistics(candidates, references)
    statistics["rouge_l"] = mean(list(map(rouge_l, candidates.texts, references.texts)))
    if len(references) > 1:  # with one reference, every n-gram has weight 0
        statistics["cider"] = mean(cider_scores(candidates, references), bounds=(0, 10))
    return statistics


class References:
    """Reference texts, tokenised and labelled once for all the systems that are scored on them."""

    def __init__(self, texts: Sequence[str], labeller: Labeller | None) -> None:
        self._texts, self._labeller = texts, labeller
        self._tokens, self._stems = Corpus.of(texts), clef_corpus(texts)
        self._findings = list(map(labeller.present, texts)) if labeller else []

    def statistics(self, candidates: Sequence[str]) -> dict[str, Statistic]:
        statistics = overlap_statistics(Corpus.of(candidates), self._tokens)
        statistics["clef_bleu"] = clef_statistic(clef_corpus(candidates), self._stems)
        edits = list(map(word_edits, candidates, self._texts))
        statistics["word_edits"] = mean(edits, bounds=(0, math.inf))
        if self._labeller:
            predicted = list(map(self._labeller.present, candidates))
            statistics |= findings_statistics(predicted, self._findings, self._labeller.vocabulary)
        return statistics


def text_scores(
    candidates: Sequence[str], references: Sequence[str], labeller: Labeller | None = None
) -> dict[str, float]:
    """The scores that are defined; findings need a labeller. Pass all rows, for CIDEr's sake."""
    return values(References(references, labeller).statistics(candidates))
