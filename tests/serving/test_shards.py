"""Shards as real Serve deployments."""

import shutil
import time

import psutil
import pytest

import repsnet
from repsnet.inference.metadata import open_model
from repsnet.retrieval.index import AnswerIndex, SearchFilter
from repsnet.retrieval.io import load_index
from repsnet.serving.shards import PATIENCE_SECONDS, RemoteShards, bind_shards

pytestmark = pytest.mark.slow

SCOPES = [SearchFilter("open"), SearchFilter("closed")] * 3


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def process_of(name):
    from ray.serve.context import _get_global_client

    application = _get_global_client().get_serve_details()["applications"][name]
    return psutil.Process(application["deployments"][name]["replicas"][0]["pid"])


def test_shards_answer_as_one_index_through_a_freeze_a_death_and_a_change(
    debug_run, ray_cluster, tmp_path
):
    from ray import serve

    model = str(shutil.copytree(f"{debug_run}/model", tmp_path / "model"))
    fingerprint = open_model(model)[0].fingerprint
    single = load_index(f"{model}/index", fingerprint)
    asked = single.keys[:6], SCOPES, 5
    repsnet.index(model, shards=2)
    rest = AnswerIndex(load_index(f"{model}/index", fingerprint).shards[1:])
    whole, half = single.search_all(*asked), rest.search_all(*asked).hits
    assert half != whole.hits
    try:
        serve.start(proxy_location="Disabled")
        bound = bind_shards(model, health_check_period_s=0.5, graceful_shutdown_wait_loop_s=0.1)
        handles = serve.run_many(
            [serve.RunTarget(one, f"shard-{n}", route_prefix=None) for n, one in enumerate(bound)]
        )
        shards = RemoteShards(handles, fingerprint)
        until(lambda: shards.search_all(*asked) == whole)

        replica = process_of("shard-0")
        replica.suspend()
        try:
            found = shards.search_all(*asked)
            assert found.degraded and found.hits == half
            start = time.monotonic()
            later = [shards.search_all(*asked) for _ in range(5)]
            assert time.monotonic() - start < 2 * PATIENCE_SECONDS  # none waits for it
            assert later[0] == found
        finally:
            replica.resume()
        until(lambda: shards.search_all(*asked) == whole)

        replica.kill()
        # On a fast machine its successor is up before the client's patience ends.
        assert shards.search_all(*asked) in (found, whole)
        until(lambda: shards.search_all(*asked) == whole)

        repsnet.index(model, remove_studies=whole.hits[0][0].entry.study_id, shards=5)
        changed = load_index(f"{model}/index", fingerprint).search_all(*asked)
        assert changed != whole
        seen = []
        until(lambda: seen.append(shards.search_all(*asked)) or seen[-1] == changed)
        assert all(found.degraded or found in (whole, changed) for found in seen)
    finally:
        serve.shutdown()
