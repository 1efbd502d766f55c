from contextlib import closing

import pytest

from .orthanc import new_orthanc, orthanc  # noqa: F401
from .ris import ris  # noqa: F401


@pytest.fixture(scope="package")
def running_postgres():
    from .postgres import started_postgres

    with started_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, tmp_path):
    """A new database of each kind, as `--worklist` names it."""
    if request.param == "sqlite":
        return str(tmp_path / "worklist.db")
    return request.getfixturevalue("running_postgres").emptied()


@pytest.fixture
def worklist(database):
    from repsnet.clinical.worklist import Worklist

    with closing(Worklist(database, ["pacs", "ris"], organisation="St Mary's")) as opened:
        yield opened


@pytest.fixture(scope="package")
def whole_run(tmp_path_factory):
    """A `debug` run that has learned from volumes and from follow-up pairs."""
    import repsnet
    from repsnet.data.phantom_follow_up import write_follow_up_phantoms
    from repsnet.data.phantom_series import write_series_phantoms

    folder = tmp_path_factory.mktemp("whole")
    pairs = write_follow_up_phantoms(folder / "pairs", 60, size=64)
    volumes = write_series_phantoms(folder / "volumes", 20, size=32, slices=20)
    repsnet.ingest([pairs, volumes], folder / "data")
    settings = ["model.findings.derive=true", "model.writer=composer", "train.epochs=1"]
    settings += ["train.select=rouge_l"]
    return repsnet.train("debug", folder / "data", folder / "run", settings, local=True).run


@pytest.fixture(scope="package")
def whole_model(whole_run):
    import repsnet

    model = repsnet.load(whole_run)
    assert model.card.task.uses_earlier and model.card.settings.images.pooling == "key-slices"
    model.card.modalities = ["CT", "DX", "US"]
    return model
