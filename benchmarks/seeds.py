"""Any score of an evaluation as a mean over seeds, with the intervals of `repsnet compare`."""

from collections.abc import Sequence

from runs import ranged, table

from repsnet.comparison.outputs import read_origin
from repsnet.evaluation.results import Evaluation
from repsnet.evaluation.rows import from_parquet
from repsnet.evaluation.scoring import ScoredRun
from repsnet.findings.labeller import labeller_for
from repsnet.metrics.jackknife import Jackknife, SeedMean, average, difference, interval
from repsnet.storage.files import read_bytes

System = dict[str, SeedMean]  # by score


def over_seeds(evaluations: Sequence[Evaluation]) -> tuple[System, dict[str, System]]:
    """The model and its controls, from one evaluation for each seed."""
    vocabulary = read_origin(evaluations[0].output).vocabulary
    labeller = labeller_for(vocabulary) if vocabulary else None
    runs = [
        ScoredRun.of(from_parquet(read_bytes(one.predictions)), labeller) for one in evaluations
    ]
    jackknife = Jackknife([row.owner for row in runs[0].rows])

    def system(seeds: list[dict]) -> System:
        names = (name for name in seeds[0] if name in evaluations[0].metrics)
        return {
            name: average([{seed: jackknife.score(one[name]) for seed, one in enumerate(seeds)}])
            for name in names
        }

    controls = {name: system([run.controls[name] for run in runs]) for name in runs[0].controls}
    return system([run.system for run in runs]), controls


def show_means(systems: dict[str, System], names: Sequence[str], percent: bool = False) -> None:
    table(
        ["", *names],
        (
            [label, *(ranged(one[name].value, interval(one[name]), percent) for name in names)]
            for label, one in systems.items()
        ),
    )


def gap(first: System, second: System, name: str, percent: bool = False) -> str:
    found = difference(first[name], second[name])
    return f"{ranged(found.value, found.interval, percent)}, p {found.p_value:.3f}"
