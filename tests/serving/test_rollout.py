import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from ray import cloudpickle, serve

from repsnet.serving import rollout


def test_two_threads_can_describe_deployments_at_once(monkeypatch):
    dumps = cloudpickle.dumps
    monkeypatch.setattr(cloudpickle, "dumps", lambda thing: time.sleep(0.02) or dumps(thing))
    rollout.Rollouts(keyed=False)
    with ThreadPoolExecutor(2) as pool:
        made = pool.map(lambda name: serve.deployment(name=name)(object), "ab")
    assert [deployment.name for deployment in made] == ["a", "b"]


def test_the_next_model_is_noticed_after_an_unforeseen_error(monkeypatch, capsys):
    releases = (SimpleNamespace(identity=name) for name in ("old", "unlucky", "next"))
    rollouts, tried = rollout.Rollouts(keyed=False), []

    def replace(release):
        tried.append(release.identity)
        if release.identity == "unlucky":
            raise ValueError("the controller is busy")
        rollouts.stopped.set()

    monkeypatch.setattr(rollout, "_LOOK_EVERY", 0)
    monkeypatch.setattr(rollout, "release_at", lambda arguments: next(releases))
    monkeypatch.setattr(rollouts, "_replace", replace)
    rollouts.follow(None, next(releases))
    assert tried == ["unlucky", "next"]
    assert "the model in service stays. the controller is busy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cards", "replicas", "on_a_card"), [(1, 1, 1), (4, 4, 1), (4, 2, 1), (2, 4, 2), (4, 9, 3)]
)
def test_replicas_spread_over_the_cards_and_leave_room_for_a_roll_out(
    monkeypatch, cards, replicas, on_a_card
):
    monkeypatch.setattr(rollout, "_cards", lambda: cards)
    share = rollout._gpu_share(replicas)
    assert (on_a_card + 1) * share > 1 >= on_a_card * share + rollout._SLIVER
