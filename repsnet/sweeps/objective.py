"""A sweep's objective: one validation score that is comparable between all of its trials."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import get_args

from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.findings.selection import NO_VOCABULARY, choose_vocabulary
from repsnet.metrics.findings import f1_groups
from repsnet.metrics.normalisation import NORMALISED, keeps_negation, needs_normalising
from repsnet.settings.schema import Metric
from repsnet.sweeps.config import SweepConfig
from repsnet.text.formatting import Formatting

_METRICS: tuple[str, ...] = get_args(Metric)


@dataclass(frozen=True)
class SweepMetric:
    metric: str
    formattings: frozenset[Formatting]  # of the trials

    @property
    def is_normalised(self) -> bool:
        """Whether both sides are normalised before scoring, as differing formattings need."""
        return self.metric in NORMALISED and needs_normalising(self.formattings)

    @property
    def key(self) -> str:
        """Its key in an epoch's scores, where the plain name is for references as formatted."""
        common = self.is_normalised or self.metric == "clef_bleu"
        return f"common_{self.metric}" if common else self.metric

    @property
    def description(self) -> str:
        return f"validation {self.metric}{', both sides normalised' * self.is_normalised}"

    @property
    def warnings(self) -> list[str]:
        if self.metric == "clef_bleu":
            return [
                'CLEF-BLEU ranks these trials. It drops "no" and "not", and a fixed list of common '
                "words beats most models on it. Read it beside the constant control."
            ]
        if self.is_normalised and not all(map(keeps_negation, self.formattings)):
            return [
                'Trials that are taught text without stop words cannot write "no" or "not", and '
                "are scored without them. Do not use such a winner for reports."
            ]
        return []


def check_comparable(config: SweepConfig) -> None:
    name = config.options.objective
    if name is None:
        return
    where, remedy = f"sweep.objective={name}", f"Use one of: {', '.join(_METRICS)}."
    if "loss" in name or "perplexity" in name:
        raise RepsNetError(
            f"{where} is not comparable between trials: a loss changes with the tokenizer, the "
            f"formatting and the weights of its terms. {remedy}"
        )
    if name.startswith("test"):
        raise RepsNetError(f"{where}: test data never steers a sweep. {remedy}")
    if name == "accuracy_seen":
        raise RepsNetError(
            f"{where} is not comparable between trials: each leaves out the questions whose "
            "answer it never learned. Use accuracy; the report shows both."
        )
    if name not in _METRICS:
        raise RepsNetError(f"{where}: there is no such validation score to rank by. {remedy}")
    if name.startswith("findings") and needs_normalising(_formattings(config)):
        raise RepsNetError(
            f'{where} is not comparable under these formattings: they delete the periods and "no" '
            "that findings are read from. Use rouge_l, or keep text.formatting to none and lower."
        )


def choose_objective(config: SweepConfig, kinds: Collection[str]) -> SweepMetric:
    """The named objective, or the default for the `kinds` of the validation split's answers."""
    name = config.options.objective or ("rouge_l" if "open" in kinds else "accuracy")
    needed, other = ("closed", "rouge_l") if name == "accuracy" else ("open", "accuracy")
    if needed not in kinds:
        raise RepsNetError(
            f"sweep.objective={name} needs {needed} answers, and the validation split has none. "
            f"Set sweep.objective={other}."
        )
    return SweepMetric(name, _formattings(config))


def check_vocabulary(config: SweepConfig, objective: SweepMetric, dataset: Dataset | None) -> None:
    """Fail unless a findings objective has one vocabulary, the same in every trial."""
    if not objective.metric.startswith("findings"):
        return
    where = f"sweep.objective={objective.metric}"
    found = []
    for setting in {settings.model.findings.vocabulary for settings in config.boundary_settings}:
        if setting == "auto" and dataset is None:
            continue
        examples = (
            row for case in (dataset.cases("train") if dataset else ()) for row in case.examples
        )
        vocabulary = choose_vocabulary(setting, (r.answer for r in examples if r.kind == "open"))
        if vocabulary is None:
            cause = NO_VOCABULARY if setting == "auto" else "model.findings.vocabulary is null."
            raise RepsNetError(
                f"{where} needs a findings vocabulary. {cause} Name one, or set "
                "sweep.objective=rouge_l."
            )
        found.append(vocabulary)
    if any(one != found[0] for one in found):
        raise RepsNetError(
            f"{where} is not comparable between trials with different vocabularies. Give them all "
            "one model.findings.vocabulary, or set sweep.objective=rouge_l."
        )
    if found and objective.metric.endswith("_five") and "five" not in f1_groups(found[0]):
        raise RepsNetError(
            f'{where}: the vocabulary "{found[0].name}" has no group "five". Use findings_f1_micro.'
        )


def _formattings(config: SweepConfig) -> frozenset[Formatting]:
    return frozenset(settings.text.formatting for settings in config.boundary_settings)
