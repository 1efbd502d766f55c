"""A sweep from start to end. Called again on the same output, it resumes."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from repsnet.data.schema import Split
from repsnet.errors import RepsNetError
from repsnet.orchestration.predict import answering
from repsnet.progress import say
from repsnet.settings.schema import Settings
from repsnet.storage.holds import holding
from repsnet.sweeps import preflight
from repsnet.sweeps.config import SweepConfig
from repsnet.sweeps.controller import SweepController, open_controller
from repsnet.sweeps.database import chosen_postgres, quiet_optuna
from repsnet.sweeps.export_best import finish
from repsnet.sweeps.results import SweepResult
from repsnet.sweeps.trial import run_trial, score
from repsnet.training.run import train_local


def sweep(
    config: SweepConfig,
    *,
    dry_run: bool = False,
    local: bool = False,
    retry_failed: bool = False,
    overwrite: bool = False,
    address: str | None = None,
    storage: str | None = None,
) -> SweepResult:
    if local and address:
        raise RepsNetError("--local runs without Ray. Leave out either it or --address.")
    postgres = chosen_postgres(storage)
    with quiet_optuna():
        if dry_run:
            return preflight.dry_run(config)
        data = config.boundary_settings[0].data
        with (
            holding(data) if data else nullcontext() as held,
            open_controller(preflight.prepare(config, held), postgres, overwrite) as controller,
        ):
            if retry_failed:
                controller.retry_failed()
            if controller.has_work():
                _announce(controller)
                if local:
                    _run_locally(controller)
                else:
                    from repsnet.orchestration.sweep_tune import run_on_tune

                    run_on_tune(controller, address)
            return finish(controller, score if local else partial(_score_winner, address))


def _score_winner(address: str | None, settings: Settings, splits: Sequence[Split]) -> None:
    """A cluster's driver has reserved no GPU, so workers answer for a model that wants one."""
    with answering((), address) if settings.train.gpu else nullcontext() as answer:
        score(settings, splits, answer)


def _announce(controller: SweepController) -> None:
    config, objective = controller.resolved.config, controller.resolved.objective
    limits = [f"{config.budget} trials"] * bool(config.budget)
    limits += [f"{config.options.minutes or 0:g} minutes"] * bool(config.options.minutes)
    say(f"{config.name}: {' or '.join(limits)}, ranked by {objective.description}")
    if ended := sum(trial.state != "running" for trial in controller.trials()):
        say(f"resuming: {ended} trials have ended, and are not repeated")
    controller.save()
    say(f"to watch it: repsnet dashboard {controller.sweep}")


def _run_locally(controller: SweepController) -> None:
    known = iter(controller.trials())
    while trial := next(known, None) or controller.ask():
        if trial.state == "running":
            run_trial(controller.trial_spec(trial), controller.on_event, train_local, score)
