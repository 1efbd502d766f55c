"""The likelihood of each closed answer: all of a few, or a beam search through a trie of many."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from repsnet.models.batch import batched
from repsnet.models.vlm.language_model import CachedTree
from repsnet.models.vlm.token_tree import TokenTree

_EXHAUSTIVE = 64  # tokens; a trie of no more is scored whole, in the same pass as its prompt
_MARGIN = math.log(100)  # a branch this far behind the leader is pruned
_RETRIES = 2  # pruned branches that may be taken up again, for each beam
_HEAD_ROWS = 128  # bounds the memory of the logits


@dataclass
class AnswerTrie:
    """Answers by their tokens. Each ends with the end token, so it is a leaf."""

    children: dict[int, "AnswerTrie"] = field(default_factory=dict)
    labels: list[int] = field(default_factory=list)
    size: int = 0  # at the root: the tokens to read, to score every answer

    @classmethod
    def of(cls, answers: Iterable[tuple[int, Sequence[int]]]) -> "AnswerTrie":
        root = cls()
        for label, tokens in answers:
            node = root
            for at, token in enumerate(tokens, 1):
                if token not in node.children:
                    node.children[token] = cls()
                    root.size += at < len(tokens)
                node = node.children[token]
            node.labels.append(label)
        return root

    @property
    def is_small(self) -> bool:
        return self.size <= _EXHAUSTIVE


@dataclass(frozen=True)
class AnswerScores:
    """Log-likelihoods for one question."""

    by_label: dict[int, float]
    unscored: float  # at most this, for all pruned answers together


class _Branch(NamedTuple):
    score: float  # of an answer's start, so it bounds all answers with that start together
    parent: int  # in the token tree
    token: int
    trie: AnswerTrie


class _TrieSearch:
    """One question's beam search. It goes back to a few pruned branches that could still win."""

    def __init__(self, tree: TokenTree, node: int, trie: AnswerTrie, beams: int) -> None:
        self._tree, self._beams, self._prunes = tree, beams, not trie.is_small
        self._found: dict[int, float] = {}
        self._offers: list[_Branch] = []
        self._pruned: list[_Branch] = []
        self._retries = _RETRIES * beams
        self.live = [(node, trie, 0.0)]
        unread = [] if self._prunes else [(node, trie)]
        while unread:
            node, trie = unread.pop()
            inner = ((token, child) for token, child in trie.children.items() if child.children)
            unread += [(tree.add(node, token), child) for token, child in inner]

    def expand(self, node: int, trie: AnswerTrie, score: float, step: Tensor) -> None:
        """Take in the log-probabilities of the token after a live branch."""
        gains = step[list(trie.children)].tolist()
        for (token, child), gain in zip(trie.children.items(), gains, strict=True):
            self._found |= dict.fromkeys(child.labels, score + gain)
            if child.children:
                self._offers.append(_Branch(score + gain, node, token, child))

    def advance(self) -> None:
        kept, self._offers = self._select() if self._prunes else self._offers, []
        self.live = [(self._tree.add(one.parent, one.token), one.trie, one.score) for one in kept]

    def _select(self) -> list[_Branch]:
        offers, pruned = sorted(self._offers, key=lambda one: -one.score), self._pruned
        best = max(self._found.values(), default=-math.inf)
        leader = max(best, offers[0].score) if offers else best
        kept = [one for one in offers[: self._beams] if one.score >= leader - _MARGIN]
        pruned += offers[len(kept) :]
        pruned.sort(key=lambda one: one.score)
        for _ in range(min(self._retries, self._beams - len(kept)) if self._found else 0):
            if pruned and pruned[-1].score > best:
                kept.append(pruned.pop())
                self._retries -= 1
        return kept

    @property
    def scores(self) -> AnswerScores:
        lost = [-math.inf, *(one.score for one in self._pruned)]
        return AnswerScores(self._found, float(np.logaddexp.reduce(lost)))


def score_answers(
    cached: CachedTree, questions: Sequence[tuple[int, AnswerTrie]], beams: int
) -> list[AnswerScores]:
    """Each question is its prompt's last node, and its candidates. All advance a token a pass."""
    searches = [_TrieSearch(cached.tree, node, trie, beams) for node, trie in questions]
    while live := [(search, *branch) for search in searches for branch in search.live]:
        for rows in batched(live, _HEAD_ROWS):
            steps = cached.logits([row[1] for row in rows]).log_softmax(dim=-1).cpu()
            for (search, node, trie, score), step in zip(rows, steps, strict=True):
                search.expand(node, trie, score, step)
        for search in searches:
            if search.live:
                search.advance()
    return [search.scores for search in searches]
