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
