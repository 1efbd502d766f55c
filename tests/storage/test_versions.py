"""A bucket with versioning keeps the user's data, and none of a job's working files."""

import time

import boto3
import pytest
from botocore.exceptions import ClientError

from repsnet.storage import files
from repsnet.storage.lease import lease
from repsnet.storage.s3_client import request
from repsnet.training.run import train_local


@pytest.fixture
def kept(bucket):
    """Turns versioning on. Gives the key of each version and delete marker."""
    client, name = boto3.client("s3"), bucket.removeprefix("s3://")
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})

    def keys():
        listed = client.list_object_versions(Bucket=name)
        return sorted(
            one["Key"] for kind in ("Versions", "DeleteMarkers") for one in listed.get(kind, ())
        )

    return keys


def test_a_lease_keeps_no_history(bucket, kept):
    with lease(f"{bucket}/run", seconds=0.1):
        renewals = set()
        while len(renewals) < 6:
            renewals.add(files.read_bytes(f"{bucket}/run/.lease.json"))
            time.sleep(0.01)
        assert len(kept()) <= 2  # in the middle of a renewal
    assert kept() == []


def test_erasing_a_folder_leaves_its_neighbours_history(bucket, kept):
    for name in ("step-1/a", "step-1/a", "step-10/a", "step-10/a", "data"):
        files.write_bytes(f"{bucket}/{name}", b"content")
    files.remove(f"{bucket}/data")
    files.erase_tree(f"{bucket}/step-1")
    assert kept() == ["data", "data", "step-10/a", "step-10/a"]


def test_without_the_right_to_delete_versions_work_goes_on(bucket, kept, monkeypatch, capsys):
    def refuse(**query):
        raise ClientError({"Error": {"Code": "AccessDenied"}}, "DeleteObject")

    monkeypatch.setattr(request(bucket, lambda client: client), "delete_object", refuse)
    for folder in ("one", "two"):
        files.write_bytes(f"{bucket}/{folder}/a", b"content")
        files.erase_tree(f"{bucket}/{folder}")
    assert files.is_empty(bucket)
    assert capsys.readouterr().err.count("expires noncurrent versions") == 1


def test_a_bucket_without_versioning_is_never_asked_for_versions(bucket):
    asked = []
    events = request(bucket, lambda client: client).meta.events
    events.register("before-call.s3", lambda model, **_: asked.append(model.name))
    with lease(f"{bucket}/run"):
        files.erase_tree(f"{bucket}/run/checkpoints")
    assert "PutObject" in asked and "ListObjectVersions" not in asked


@pytest.mark.slow
def test_a_training_keeps_two_checkpoints_at_most_and_none_at_its_end(bucket, kept, debug_settings):
    def steps():
        return {key.split("/")[3] for key in kept() if "/checkpoints/" in key}

    settings = debug_settings("train.checkpoint_seconds=0", "train.batch_size=16")
    counts = []
    train_local(
        settings.model_copy(update={"output": f"{bucket}/run"}),
        on_epoch=lambda epoch: counts.append(len(steps())),
    )
    assert counts == [2, 2] and not steps()
    assert not [key for key in kept() if key.endswith(".lease.json")]
