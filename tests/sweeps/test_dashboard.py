import time
from urllib.parse import urlsplit

import httpx
import pytest

import repsnet
from repsnet.errors import RepsNetError
from repsnet.sweeps.events import TrialFailed

pytestmark = pytest.mark.slow

FORMATTINGS = {"text.formatting": ["none", "lower", "stemmed"]}


def test_a_browser_shows_each_trial_with_its_state(controller, play, page):
    with controller(FORMATTINGS, "sweep.prune=true") as opened:
        play(opened, opened.ask(), [0.5, 0.625])
        play(opened, opened.ask(), [0.125, 0.25])
        opened.on_event(TrialFailed(opened.ask().number, "the weights have diverged"))
    with repsnet.dashboard(opened.sweep, port=0) as dashboard:
        page.set_default_timeout(120_000)
        page.goto(f"{dashboard.url}/studies/1/trials")
        for number, state, details in [
            (0, "Complete", ["text.formatting none", "1 0.5", "2 0.625"]),
            (1, "Pruned", ["text.formatting lower", "1 0.125"]),
            (2, "Fail", ["cause the weights have diverged"]),
        ]:
            page.get_by_role("listitem").filter(has_text=f"Trial {number}{state}").click()
            page.get_by_text(f"Trial {number} (trial_id").wait_for()
            shown = page.inner_text("body")
            assert all(detail in shown for detail in details), shown


def test_it_follows_a_running_sweep_on_s3_and_changes_nothing(controller, play, bucket):
    with controller(FORMATTINGS, output=f"{bucket}/sweep") as opened:
        trial = opened.ask()
        with repsnet.dashboard(opened.sweep, port=0) as dashboard:
            assert urlsplit(dashboard.url).hostname == "127.0.0.1"
            study = dashboard.url.replace("dashboard", "api/studies/1")
            assert [t["state"] for t in httpx.get(study).json()["trials"]] == ["Running"]
            play(opened, trial, [0.1, 0.2])
            deadline = time.monotonic() + 60
            while httpx.get(study).json()["trials"][0]["state"] != "Complete":
                assert time.monotonic() < deadline
                time.sleep(0.2)
            assert httpx.delete(study).status_code == 403
            assert httpx.get(study, headers={"Host": "elsewhere.test"}).status_code == 403
            taken = repsnet.dashboard(opened.sweep, urlsplit(dashboard.url).port)
            with pytest.raises(RepsNetError, match="Choose another --port"), taken:
                pass


def test_a_folder_that_is_no_sweep_is_named(tmp_path):
    with pytest.raises(RepsNetError, match="is not a sweep"), repsnet.dashboard(tmp_path):
        pass
