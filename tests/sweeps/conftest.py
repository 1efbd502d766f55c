import shutil

import pytest
import yaml

from repsnet.sweeps.config import load_sweep


@pytest.fixture
def sweep_file(tmp_path):
    """Writes a sweep file on the `debug` preset."""

    def write(space, **sections):
        path = tmp_path / "study.yaml"
        tree = {"base": "debug", **sections, "space": space}
        path.write_text(yaml.safe_dump(tree, sort_keys=False))
        return str(path)

    return write


@pytest.fixture
def sweep_config(sweep_file):
    return lambda space, *overrides: load_sweep(sweep_file(space), overrides)


@pytest.fixture(scope="session")
def few_phantoms(tmp_path_factory):
    """A dataset on which an epoch of `debug` takes a moment."""
    from repsnet.data.ingest import ingest
    from repsnet.data.phantoms import write_phantoms

    folder = tmp_path_factory.mktemp("few")
    ingest(str(write_phantoms(folder / "source", 21, size=64)), str(folder / "dataset"))
    return str(folder / "dataset")


@pytest.fixture(scope="session")
def finished(few_phantoms, tmp_path_factory):
    """The file, overrides and result of a grid that ran without Ray. Half of its trials diverge."""
    import repsnet

    folder = tmp_path_factory.mktemp("finished")
    (folder / "grid.yaml").write_text(
        "base: debug\n"
        "decoding: {max_tokens: 12}\n"
        "train: {batch_size: 4, select: rouge_l, clip: null}\n"
        "space:\n"
        "  text.formatting: [none, stemmed]\n"
        "  train.learning_rate: [3e-3, 1e30]\n"
    )
    return repsnet.sweep(folder / "grid.yaml", few_phantoms, folder / "sweep", local=True)


@pytest.fixture
def again(finished, few_phantoms, tmp_path):
    """Runs that grid again, on a copy of its folder."""
    import repsnet

    shutil.copytree(finished.output, tmp_path / "copy")
    file = f"{finished.output.removesuffix('sweep')}grid.yaml"

    def run(*overrides, **flags):
        return repsnet.sweep(file, few_phantoms, tmp_path / "copy", overrides, local=True, **flags)

    return run


@pytest.fixture
def controller(sweep_config, few_phantoms, tmp_path):
    """Opens a sweep's controller, for tests that play the trials themselves."""
    from repsnet.sweeps.controller import open_controller
    from repsnet.sweeps.preflight import prepare

    def make(space, *overrides, output=tmp_path / "sweep", postgres=None):
        resolved = prepare(
            sweep_config(space, f"data={few_phantoms}", f"output={output}", *overrides)
        )
        return open_controller(resolved, postgres, overwrite=False)

    return make


@pytest.fixture
def play():
    """Plays a trial whose epochs have these scores, as far as the controller lets it."""
    from repsnet.sweeps.events import EpochResult, TrialCompleted, TrialPruned, TrialStarted

    def run(controller, trial, scores):
        assert controller.on_event(TrialStarted(trial.number))
        values = dict(enumerate(scores, 1))
        for epoch, value in values.items():
            if not controller.on_event(EpochResult(trial.number, epoch, value, 1.0)):
                return controller.on_event(TrialPruned(trial.number))
        return controller.on_event(
            TrialCompleted(trial.number, max(scores), values, len(scores), len(scores))
        )

    return run
