"""Jobs whose dataset is appended to while they run."""

import shutil

import pytest

import repsnet
from repsnet.data.phantoms import write_phantoms
from repsnet.data.schema import Case, Example, Study
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import open_model
from repsnet.settings.load import load_settings
from repsnet.storage import files
from repsnet.storage.manifest import generations
from repsnet.sweeps.controller import SweepController
from repsnet.training.labels import learn_task
from repsnet.training.run import train_local


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return [write_phantoms(folder / f"{n}", 14, size=32, seed=n, reports=False) for n in range(2)]


def weights(run):
    return open_model(run)[0].entry("model.safetensors").sha256


@pytest.mark.slow
@pytest.mark.parametrize("stopped", [False, True])
def test_a_training_ends_on_the_data_that_it_began_with(sources, store, tmp_path, stopped):
    def train(name, on_epoch=None):
        overrides = [f"data={store}", f"output={tmp_path / name}", "model.vision.frozen=false"]
        return train_local(load_settings("debug", overrides), on_epoch=on_epoch).run

    def append(epoch):
        if epoch.epoch == 1:
            repsnet.ingest(sources[1], store, append=True)
            if stopped:
                raise KeyboardInterrupt

    first, unbroken = repsnet.ingest(sources[0], store), train("unbroken")
    if stopped:
        with pytest.raises(KeyboardInterrupt):
            train("run", append)
    run = train("run", None if stopped else append)
    assert weights(run) == weights(unbroken)
    assert open_model(run)[1].dataset == first.fingerprint != repsnet.inspect(store).fingerprint
    assert len(generations(store)) == 1 and files.is_empty(f"{store}/.holds")
    with pytest.raises(RepsNetError, match="data was"):
        train("run")


@pytest.mark.slow
def test_a_sweep_resumes_on_the_data_that_it_began_with(sources, tmp_path, monkeypatch):
    data, grid = str(tmp_path / "data"), tmp_path / "grid.yaml"
    grid.write_text("base: debug\ntrain: {epochs: 1}\nspace:\n  train.batch_size: [4, 8]\n")
    first, ask = repsnet.ingest(sources[0], data), SweepController.ask

    def stop_after_one(controller):
        if controller.trials():
            raise KeyboardInterrupt
        return ask(controller)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SweepController, "ask", stop_after_one)
        repsnet.sweep(grid, data, tmp_path / "sweep", local=True)
    repsnet.ingest(sources[1], data, append=True)
    result = repsnet.sweep(grid, data, tmp_path / "sweep", local=True)
    assert [open_model(one.folder)[1].dataset for one in result.trials] == [first.fingerprint] * 2
    assert len(generations(data)) == 1
    assert f"data: {data}\n" in files.read_bytes(result.best.settings).decode()


@pytest.mark.slow
def test_a_pipeline_notices_a_replaced_image_and_a_changed_index(sources, tmp_path):
    table = shutil.copytree(sources[0].parent, tmp_path / "source") / sources[0].name

    def pipeline():
        return repsnet.pipeline("debug", table, tmp_path / "out", ["train.epochs=1"], local=True)

    done = pipeline()
    assert pipeline().skipped == ["ingest", "train", "evaluate"]
    repsnet.index(done.run, shards=2)
    assert pipeline().skipped == ["ingest", "train"]
    one, other, *_ = sorted(table.parent.rglob("*.png"))
    one.touch()
    assert pipeline().skipped == ["ingest", "train", "evaluate"]
    shutil.copy(other, one)
    with pytest.raises(RepsNetError, match="which has changed since"):
        pipeline()


@pytest.mark.parametrize(
    ("questions", "refusal"), [(1, '"Q0" has 20,000'), (10_000, "dataset has")]
)
def test_too_many_closed_answers_are_refused_before_anything_is_fitted(questions, refusal):
    cases = (
        Case(
            Study(f"{n}", ()),
            (Example(f"{n}", f"{n}", "train", f"Q{n % questions}", f"x{n}", "closed"),),
        )
        for n in range(20_000)
    )
    with pytest.raises(RepsNetError, match=f"{refusal}.* the limit is"):
        learn_task(cases, load_settings("debug", []))
