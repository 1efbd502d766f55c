"""The end of a sweep: its winner is exported and tested, and its trials are compared."""

from collections import Counter
from collections.abc import Iterator

import yaml

from repsnet.comparison.compare import compare_experiment
from repsnet.errors import RepsNetError
from repsnet.evaluation.evaluate import read_evaluation
from repsnet.inference.metadata import open_model
from repsnet.inference.publishing import copy_model
from repsnet.progress import say
from repsnet.settings.schema import Settings
from repsnet.storage import files
from repsnet.storage.artefact import kind_of
from repsnet.storage.manifest import split_generation
from repsnet.sweeps import state
from repsnet.sweeps.controller import SweepController
from repsnet.sweeps.results import Best, HeldOut, SweepResult
from repsnet.sweeps.space import label
from repsnet.sweeps.trial import Scorer, score


def finish(controller: SweepController, scorer: Scorer = score) -> SweepResult:
    if controller.saved.trials == controller.trials() and _is_exported(controller.saved):
        say(f"{controller.sweep} is already finished. Raise its budget, or pass --overwrite.")
        controller.save(controller.saved)  # a PostgreSQL database may have been added, or be behind
        return controller.saved
    controller.upgrade()
    result = controller.result()
    if result.best is None:
        controller.save(result)
        raise RepsNetError(_no_winner(result))
    settings = controller.trial_spec(result.trials[result.best.number]).settings
    _export(result.best, settings, files.join(controller.sweep, state.BEST))
    if result.tested != "none":
        result.best.test = _test(settings, scorer)
    result.warnings += _warnings(result)
    say("comparing the trials")
    report = files.join(controller.sweep, state.COMPARISON)
    comparison = compare_experiment(state.as_experiment(result), report, overwrite=True)
    result.state, result.report = "finished", comparison.report
    result.recommendation, result.verdicts = comparison.recommendation, comparison.verdicts
    controller.save(result)
    return result


def _is_exported(saved: SweepResult) -> bool:
    model = saved.best and saved.best.model
    return bool(model and kind_of(model) and saved.report and files.exists(saved.report))


def _no_winner(result: SweepResult) -> str:
    causes = Counter(t.cause for t in result.trials if t.state == "failed" and not t.retried)
    if not causes:
        return f"no trial of {result.name} was completed. Raise sweep.trials or sweep.minutes."
    return "\n".join(
        [
            f"no trial of {result.name} was completed, and {causes.total()} failed:",
            *(f"  {count} with: {cause}" for cause, count in causes.most_common(3)),
            "Remove the cause and pass --retry-failed, or change the sweep and pass --overwrite.",
        ]
    )


def _export(best: Best, settings: Settings, target: str) -> None:
    assert settings.output and settings.data
    _, metadata = open_model(settings.output)
    copy_model(settings.output, target)
    # The model's own settings: equal weights also need the number of CPUs that it was given.
    paths = {"data": split_generation(settings.data)[0], "backbones": settings.backbones}
    tree = metadata.settings.model_dump(mode="json") | paths
    heading = f"# Trial {best.number}. To train it again: repsnet train THIS_FILE output=RUN\n"
    best.model, best.settings = target, files.join(target, "settings.yaml")
    files.write_bytes(best.settings, (heading + yaml.safe_dump(tree, sort_keys=False)).encode())
    say(f"trial {best.number} wins, with {label(best.choices)}")


def _test(settings: Settings, scorer: Scorer) -> HeldOut:
    """Score the best trial on the test split, once, after it has been chosen."""
    assert settings.output
    scorer(settings, ["test"])
    scores = read_evaluation(files.join(settings.output, "test"))
    return HeldOut(**{name: getattr(scores, name) for name in HeldOut.model_fields})


def _warnings(result: SweepResult) -> Iterator[str]:
    active = [trial for trial in result.trials if not trial.retried]
    if failed := sum(trial.state == "failed" for trial in active):
        yield f"{failed} of {len(active)} trials failed. --retry-failed tries them again."
    if result.budget and len(active) < result.budget:
        yield (
            f"Time ran out after {len(active)} of {result.budget} trials. Raise sweep.minutes "
            "and run the sweep again to go on."
        )
    if result.tested == "best":
        winners = sum(bool(kind_of(files.join(trial.folder, "test"))) for trial in active)
        if winners > 1:
            yield (
                f"This sweep was extended, and {winners} winners in turn were scored on the test "
                "split. If an earlier score was the reason, the last one may be too high."
            )
