"""Building one experiment from the sweeps, runs, evaluations and tables that a user names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from repsnet.comparison.experiment import Experiment, Trial
from repsnet.comparison.outputs import HELD_OUT, Outputs, read_origin
from repsnet.data.dataset import Dataset
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.evaluation.results import ModelOrigin
from repsnet.evaluation.rows import KIND as EVALUATION
from repsnet.settings.schema import FREE
from repsnet.storage import files
from repsnet.storage.artefact import kind_of

SYSTEM = "system"  # the choice between things that have names, but no settings to tell them apart
_NOT_CHOICES = {"seed", *FREE}
_MOST_KEYS = 3  # in the name of a choice


@dataclass(frozen=True)
class ComparedSource:
    uri: str
    name: str | None  # if the user gave one

    @classmethod
    def parse(cls, text: str) -> "ComparedSource":
        """Parse `URI` or `NAME=URI`."""
        name, _, uri = text.partition("=")
        if name and uri and "/" not in name and not files.exists(text) and files.is_empty(text):
            source = cls(files.absolute(uri), name)
        else:
            source = cls(files.absolute(text), None)
        if not f"{source.uri}{name}".isprintable():
            raise RepsNetError(f"{text!a} has characters that cannot be printed. Rename it.")
        return source


@dataclass
class _Run:
    source: ComparedSource
    origin: ModelOrigin
    evaluations: dict[Split, str] = field(default_factory=dict)


def gather(
    sources: Sequence[ComparedSource],
    sweeps: Mapping[ComparedSource, Experiment],
    outputs: Outputs,
    *,
    dataset: str | None,
    references: str | None,
) -> Experiment:
    """Merge the sources. `sweeps` holds those that are sweeps, which a higher layer reads."""
    uris = [source.uri for source in sources]
    if twice := [uri for uri in uris if uris.count(uri) > 1]:
        raise RepsNetError(f"{twice[0]} is named twice. Name each input once.")
    tables = [source for source in sources if source not in sweeps and _is_table(source.uri)]
    if references and (dataset or len(tables) < len(sources)):
        raise RepsNetError(
            "--references is for tables of predictions alone: runs, sweeps and --dataset bring "
            "their own references. Leave it out."
        )
    runs = _runs([one for one in sources if one not in sweeps and one not in tables], dataset)
    experiments = [s.model_copy(update={"title": one.name or s.title}) for one, s in sweeps.items()]
    if runs:
        experiments.append(_experiment_of_runs(runs))
    experiment = _merged(experiments)
    for trial in experiment.trials:
        trial.choices = trial.choices or {SYSTEM: experiment.title}
    outputs.open(experiment.trials)
    if tables:
        for split in HELD_OUT:
            if evaluated := [uri for trial in experiment.trials if (uri := getattr(trial, split))]:
                outputs.rows(evaluated[0], split)
        if dataset:
            outputs.expect(Dataset(files.absolute(dataset)))
        experiment.trials += _table_trials(tables, outputs, references)
    return experiment


def _is_table(uri: str) -> bool:
    return files.exists(uri) or kind_of(uri) == "predictions"


def _runs(sources: Sequence[ComparedSource], dataset: str | None) -> list[_Run]:
    """The sources as runs: a model's validation and test evaluations are one."""
    runs: dict[tuple[object, ...], _Run] = {}
    for source in sources:
        for uri in _evaluations(source.uri, dataset):
            origin = read_origin(uri)
            if origin.split not in HELD_OUT:
                raise RepsNetError(
                    f"{uri} scored the {origin.split} split. Evaluate on validation or test data."
                )
            key = source.name, origin.model, *origin.settings.items()
            run = runs.setdefault(key, _Run(source, origin))
            if origin.split in run.evaluations:
                raise RepsNetError(
                    f"{source.uri} and {run.source.uri} are the same model, which would pass for "
                    "a second seed. Leave one out."
                )
            run.evaluations[origin.split] = uri
    return list(runs.values())


def _evaluations(uri: str, dataset: str | None) -> list[str]:
    kind = kind_of(uri)
    if kind == EVALUATION:
        return [uri]
    if kind not in (None, "run", "model") or files.is_empty(uri):
        found = f"is of kind '{kind}'" if kind else "does not exist"
        raise RepsNetError(
            f"{uri} {found}. Give sweeps, runs, models, evaluations or tables of predictions."
        )
    from repsnet.evaluation.evaluate import evaluated  # and with it PyTorch

    return evaluated(uri, dataset)


def _experiment_of_runs(runs: Sequence[_Run]) -> Experiment:
    unnamed = [run.origin for run in runs if not run.source.name]
    differences = iter(_differences(unnamed))
    names = _short_names([run.source.uri for run in runs])
    trials = [
        Trial(
            name=name,
            choices={SYSTEM: run.source.name} if run.source.name else next(differences),
            seed=run.origin.seed,
            formatting=run.origin.formatting,
            seconds=run.origin.seconds,
            epochs=run.origin.epochs,
            validation=run.evaluations.get("validation"),
            test=run.evaluations.get("test"),
        )
        for run, name in zip(runs, names, strict=True)
    ]
    return Experiment(
        title=", ".join(dict.fromkeys(run.origin.name for run in runs)), trials=trials
    )


def _differences(origins: Sequence[ModelOrigin]) -> list[dict[str, str]]:
    """Each run's choices. Settings that only ever change together are one choice."""
    settings = [
        {"preset": origin.name, "trained on": origin.trained_on}
        | {key: text for key, text in origin.settings.items() if key not in _NOT_CHOICES}
        for origin in origins
    ]
    together: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
    for key in dict.fromkeys(key for one in settings for key in one):
        column = [one.get(key) for one in settings]
        if len(set(column)) > 1:
            together[tuple(map(column.index, column))].append(key)
    choices: list[dict[str, str]] = [{} for _ in origins]
    for keys in together.values():
        shown = keys[:1] if keys[0] == "preset" else keys[:_MOST_KEYS]
        rest = len(keys) - len(shown) if keys[0] != "preset" else 0
        name = " + ".join(shown) + (f" + {rest} more" if rest else "")
        for own, one in zip(choices, settings, strict=True):
            own[name] = " + ".join(one.get(key, "unset") for key in shown)
    return choices


def _merged(experiments: Sequence[Experiment]) -> Experiment:
    if len(experiments) == 1:
        return experiments[0].model_copy(deep=True)
    titles = [experiment.title for experiment in experiments]
    trials = []
    for number, experiment in enumerate(experiments, start=1):
        title = experiment.title + f" ({number})" * (titles.count(experiment.title) > 1)
        for trial in experiment.trials:
            changes = {"name": f"{title}/{trial.name}", "choices": {"from": title} | trial.choices}
            trials.append(trial.model_copy(update=changes))
    return Experiment(
        title=", ".join(dict.fromkeys(titles)) or "Predictions",
        trials=trials,
        metric=next((experiment.metric for experiment in experiments if experiment.metric), None),
        adaptive=any(experiment.adaptive for experiment in experiments),
        notes=[note for experiment in experiments for note in experiment.notes],
    )


def _table_trials(
    tables: Sequence[ComparedSource], outputs: Outputs, given: str | None
) -> list[Trial]:
    trials = []
    for source, name in zip(tables, _short_names([one.uri for one in tables]), strict=True):
        splits = outputs.add_table(source.uri, given)
        trial = Trial(name=name, choices={SYSTEM: source.name or name})
        trials.append(trial.model_copy(update=dict.fromkeys(splits, source.uri)))
    return trials


def _short_names(uris: Sequence[str]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    parts = [uri.split("/") for uri in uris]
    for count in range(1, max(map(len, parts)) + 1):
        names = ["/".join(one[-count:]) for one in parts]
        if len(set(names)) == len(set(uris)):
            break
    return names
