"""Scoring systems: trials that differ only in their seed are one arm, beside its controls."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from statistics import fmean

from repsnet.comparison.experiment import Trial
from repsnet.comparison.outputs import HELD_OUT, Outputs
from repsnet.comparison.results import Estimate, ReferenceMode, Score, SplitSize, System
from repsnet.data.schema import Split
from repsnet.evaluation.constant_baseline import CONSTANT, SPECIALISTS
from repsnet.evaluation.controls import (
    COMPOSED,
    EARLIER_REPORT,
    NEAREST_QUESTION,
    OTHER_EARLIER,
    SHUFFLED,
)
from repsnet.evaluation.rows import EvaluationRow
from repsnet.evaluation.scoring import Scorer, Statistics, accuracy_statistics, distinct_outputs
from repsnet.findings.labeller import Labeller
from repsnet.metrics.corpus import Corpus
from repsnet.metrics.jackknife import Jackknife, Repeats, RunScore, average, interval
from repsnet.metrics.normalisation import NORMALISED, common_corpus, keeps_negation
from repsnet.metrics.statistic import Statistic
from repsnet.metrics.text import overlap_statistics
from repsnet.progress import Progress
from repsnet.text.formatting import Formatting, format_text

ScoreKey = tuple[ReferenceMode, str]
RunScores = dict[ScoreKey, RunScore]
_Outputs = tuple[str, ...]

_CACHE_SIZE = 32  # enough for the constants, which every system brings again
_NEEDS_KEY = re.compile(r"true|false|null|yes|no|on|off|[-+.\de]*", re.IGNORECASE)


class SplitScorer:
    """A split's scorer. Unless it is `normalised`, both modes give `evaluate`'s scores."""

    def __init__(
        self, rows: Sequence[EvaluationRow], labeller: Labeller | None, *, normalised: bool
    ) -> None:
        self._jackknife = Jackknife([row.owner for row in rows])
        self._scorer, self._normalised = Scorer(rows, labeller), normalised
        self.size = SplitSize(examples=len(rows), owners=self._jackknife.clusters)
        self.positions = self._scorer.positions
        written = [rows[position].reference for position in self.positions]
        self._common = cache(lambda formatting: common_corpus(written, formatting))
        self._formatted = cache(
            lambda formatting: Corpus.of(format_text(text, formatting) for text in written)
        )
        self._of_texts = lru_cache(_CACHE_SIZE)(self._text_scores)

    def score(
        self,
        rows: Sequence[EvaluationRow],
        outputs: Sequence[str],
        formatting: Formatting,
        *,
        as_written: bool = False,
    ) -> RunScores:
        """The defined scores. Outputs `as_written` in the dataset are formatted as it was."""
        scores = self.of_statistics(accuracy_statistics(rows, outputs))
        if self.positions:
            scores |= self._of_texts(tuple(outputs), formatting, as_written)
        return scores

    def of_statistics(
        self, statistics: Mapping[str, Statistic], mode: ReferenceMode = "common"
    ) -> RunScores:
        return {(mode, name): one for name, one in self._jackknife.scores(statistics).items()}

    def _text_scores(
        self, outputs: _Outputs, formatting: Formatting, as_written: bool
    ) -> RunScores:
        common = self._scorer.text_statistics(outputs)
        own = {name: common[name] for name in NORMALISED if name in common}
        if self._normalised:
            texts = [outputs[position] for position in self.positions]
            formatted = (format_text(text, formatting) if as_written else text for text in texts)
            own = self._overlap(Corpus.of(formatted), self._formatted(formatting))
            # Word edits are left out, as they need the periods that some formatting has deleted.
            common = {"clef_bleu": common["clef_bleu"]}
            common |= self._overlap(common_corpus(texts, formatting), self._common(formatting))
        return self.of_statistics(common) | self.of_statistics(own, "own")

    def _overlap(self, candidates: Corpus, references: Corpus) -> Statistics:
        found = overlap_statistics(candidates, references)
        kept = {name: found[name] for name in NORMALISED if name in found}
        return self._scorer.spread(kept, self.positions)


@dataclass
class Arm:
    """A system with its runs' scores: only the tested ones, to save memory."""

    system: System
    trials: dict[int, Trial]  # by seed
    runs: dict[tuple[Split, str], Repeats] = field(default_factory=dict)
    controls: dict[tuple[Split, str], dict[str, Repeats]] = field(default_factory=dict)
    outputs: dict[Split, list[list[str]]] = field(default_factory=dict)  # of two seeds

    def splits(self, metric: str) -> list[Split]:
        return [split for split in HELD_OUT if (split, metric) in self.runs]


class SystemScorer:
    def __init__(self, outputs: Outputs, tested: Collection[str], *, normalised: bool) -> None:
        self.scorers: dict[Split, SplitScorer] = {}
        self._outputs, self._tested, self._normalised = outputs, tested, normalised
        self._constants: dict[tuple[ScoreKey, Formatting | bool], str] = {}

    @property
    def labeller(self) -> Labeller | None:
        """The findings labeller, unless a formatting deleted the periods that it needs."""
        return None if self._normalised else self._outputs.labeller

    def measure(self, trials: Sequence[Trial]) -> list[Arm]:
        arms = _group(trials)
        progress = Progress("scoring systems", len(arms))
        for arm in arms:
            for split in HELD_OUT:
                uris = {seed: getattr(trial, split) for seed, trial in arm.trials.items()}
                if runs := {s: self._outputs.rows(uri, split) for s, uri in uris.items() if uri}:
                    self._score(arm, split, runs)
            progress.advance()
        return arms

    def _score(self, arm: Arm, split: Split, runs: Mapping[int, Sequence[EvaluationRow]]) -> None:
        first, formatting = next(iter(runs.values())), arm.system.formatting
        if split not in self.scorers:
            self.scorers[split] = SplitScorer(first, self.labeller, normalised=self._normalised)
        scorer = self.scorers[split]
        texts = {seed: [row.text for row in rows] for seed, rows in runs.items()}
        own = {seed: scorer.score(rows, texts[seed], formatting) for seed, rows in runs.items()}
        for seed, scores in own.items():
            uri = getattr(arm.trials[seed], split)
            scores |= scorer.of_statistics(self._outputs.external.get((uri, split), {}))
        blind = self._blind_controls(split, first, formatting)
        controls = {name: dict.fromkeys(runs, scores) for name, scores in blind.items()}
        for name in (SHUFFLED, OTHER_EARLIER, COMPOSED):
            if all(name in rows[0].controls for rows in runs.values()):
                controls[name] = {
                    seed: scorer.score(rows, [row.controls[name] for row in rows], formatting)
                    for seed, rows in runs.items()
                }
        for key in next(iter(own.values())):
            (mode, metric), repeats = key, _repeats(own, key)
            if not repeats:
                continue
            beside = {name: one for name in controls if (one := _repeats(controls[name], key))}
            counted = next(iter(repeats.values())).sums[:, -1].sum()
            score = Score(
                **dict(_estimate(repeats)),
                split=split,
                footing=mode,
                metric=metric,
                examples=round(counted) if "accuracy" in metric else len(scorer.positions),
                seeds=len(repeats),
                controls={name: _estimate(one) for name, one in beside.items()},
            )
            arm.system.scores.append(score)
            if mode == "common" and metric in self._tested:
                arm.runs[split, metric], arm.controls[split, metric] = repeats, beside
        arm.outputs[split] = list(texts.values())[:2]
        distinct = [distinct_outputs(first, one) for one in texts.values()]
        arm.system.distinct_outputs = round(fmean(distinct))

    def _blind_controls(
        self, split: Split, rows: Sequence[EvaluationRow], formatting: Formatting
    ) -> dict[str, RunScores]:
        others = NEAREST_QUESTION, EARLIER_REPORT
        names = [name for name in rows[0].controls if name.startswith(CONSTANT) or name in others]
        texts = {name: tuple(row.controls[name] for row in rows) for name in names}
        scorer = self.scorers[split]
        scored = {
            one: scorer.score(rows, one, formatting, as_written=True) for one in set(texts.values())
        }
        constants = {name: scored[texts[name]] for name in names if name not in others}
        found = {CONSTANT: self._best_constant(constants, split, formatting)}
        for name in others:
            if texts.get(name, texts[CONSTANT]) != texts[CONSTANT]:
                found[name] = scored[texts[name]]
        return found

    def _best_constant(
        self, among: Mapping[str, RunScores], split: Split, formatting: Formatting
    ) -> RunScores:
        """The best constant for each score, chosen again on validation data per formatting."""
        best = {}
        for key in among[CONSTANT]:
            mode, metric = key
            slot = key, formatting if mode == "own" else keeps_negation(formatting)
            if self._normalised and split == "validation" and metric in NORMALISED:
                values = {name: scores[key].value for name, scores in among.items()}
                self._constants.setdefault(slot, max(values, key=values.__getitem__))
            chosen = among[self._constants.get(slot, SPECIALISTS.get(metric, CONSTANT))]
            if key in chosen:
                best[key] = chosen[key]
        return best


def _repeats(scores: Mapping[int, RunScores], key: ScoreKey) -> Repeats:
    """One score of every seed, or nothing unless it is defined for all."""
    is_defined = all(key in one for one in scores.values())
    return {seed: one[key] for seed, one in scores.items() if is_defined}


def _estimate(repeats: Repeats) -> Estimate:
    mean = average([repeats])
    return Estimate(value=mean.value, interval=interval(mean))


def _group(trials: Sequence[Trial]) -> list[Arm]:
    groups: defaultdict[frozenset[tuple[str, str]], dict[int, Trial]] = defaultdict(dict)
    for position, trial in enumerate(trials):
        repeats = groups[frozenset(trial.choices.items())]
        # Unseeded runs are treated as independent: each gets a seed that no other has.
        seed = -1 - position if trial.seed is None or trial.seed in repeats else trial.seed
        repeats[seed] = trial
    keyed = {key for group in groups for key, text in group if _NEEDS_KEY.fullmatch(text)}
    arms = []
    for number, repeats in enumerate(groups.values(), start=1):
        first = next(iter(repeats.values()))
        parts = (f"{key}={text}" if key in keyed else text for key, text in first.choices.items())
        seconds = [trial.seconds for trial in repeats.values() if trial.seconds]
        system = System(
            number=number,
            name=", ".join(parts) or "the model",
            choices=first.choices,
            formatting=first.formatting,
            seeds=len(repeats),
            seconds=fmean(seconds) if seconds else None,
            distinct_outputs=0,
            scores=[],
        )
        arms.append(Arm(system, repeats))
    return arms
