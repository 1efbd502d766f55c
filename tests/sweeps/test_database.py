"""The study in a real PostgreSQL, on loopback."""

import httpx
import optuna
import pytest

import repsnet
from repsnet.errors import RepsNetError
from repsnet.sweeps.database import VARIABLE, PostgresStorage, chosen_postgres
from repsnet.sweeps.events import TrialFailed

from ..clinical.postgres import started_postgres

PASSWORD = "s3cret@word"
WIDTHS = {"model.width": [8, 16, 32]}


@pytest.fixture(scope="module")
def postgres():
    with started_postgres(PASSWORD) as server:
        yield server


def trials(url, name):
    storage = PostgresStorage(url).open()
    found = optuna.load_study(study_name=name, storage=storage).trials
    storage.engine.dispose()
    return [(trial.state.name, trial.intermediate_values) for trial in found]


@pytest.mark.slow
def test_postgresql_follows_the_sweep_and_catches_up_after_an_outage(
    postgres, controller, play, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv(VARIABLE, postgres.url)
    options = (WIDTHS, "sweep.prune=true")
    with controller(*options, postgres=chosen_postgres(None)) as first:
        play(first, first.ask(), [0.5, 0.6])
        [name] = optuna.get_all_study_names(PostgresStorage(postgres.url).open())
        assert trials(postgres.url, name) == [("COMPLETE", {1: 0.5, 2: 0.6})]
    with controller(*options, postgres=chosen_postgres(None)) as opened:
        trial = opened.ask()
        postgres.stop()
        play(opened, trial, [0.1, 0.2])
        opened.on_event(TrialFailed(opened.ask().number, "no room"))
        postgres.start()
        opened.save(opened.result())
        assert trials(postgres.url, name)[1:] == [("PRUNED", {1: 0.1}), ("FAIL", {})]
        with repsnet.dashboard(port=0) as page:
            studies = httpx.get(page.url.replace("dashboard", "api/studies")).json()
    assert [study["study_name"] for study in studies["study_summaries"]] == [name]
    said = capsys.readouterr().err
    assert "is behind the sweep" in said and "has caught up" in said
    saved = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cret" not in saved + said.encode()


@pytest.mark.slow
def test_a_refused_login_is_explained_without_the_password(postgres, controller, tmp_path):
    wrong = PostgresStorage(postgres.url.replace("word@", "ward@"))
    refused = pytest.raises(RepsNetError, match="password authentication failed")
    with refused as error, controller(WIDTHS, postgres=wrong):
        pass
    assert "s3cret" not in str(error.value)
    assert not (tmp_path / "sweep").exists()


@pytest.mark.parametrize(
    "url", ["s3cret", "mysql://me:s3cret@127.0.0.1/x", "postgresql://me:a@s3cret@127.0.0.1/x"]
)
def test_a_bad_url_is_not_repeated(url):
    with pytest.raises(RepsNetError, match="not a PostgreSQL URL") as error:
        PostgresStorage(url)
    assert "s3cret" not in str(error.value)
