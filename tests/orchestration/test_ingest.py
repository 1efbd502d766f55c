import shutil
import subprocess
import sys

import numpy as np
import pytest

from repsnet.data import ingest as local
from repsnet.data.options import IngestOptions
from repsnet.data.phantom_series import write_volume
from repsnet.data.phantoms import write_phantoms
from repsnet.orchestration.ingest import ingest
from repsnet.storage import files


@pytest.mark.slow
def test_ray_makes_the_same_dataset_from_s3_without_the_driver_reading_an_image(
    ray_cluster, bucket, tmp_path, monkeypatch
):
    monkeypatch.setattr("repsnet.data.image_ingestor._SHARD_FILES", 4)
    table = write_phantoms(tmp_path / "source", 14, size=32)
    images = sorted(table.parent.rglob("*.png"))
    images[-1].write_bytes(images[0].read_bytes())  # so that a part is written again
    images[5].write_bytes(b"broken")
    write_volume(table.parent / "ct", np.arange(6 * 64).reshape(6, 8, 8))
    shutil.make_archive(str(table.parent / "ct"), "zip", table.parent / "ct")
    table.write_text(table.read_text().replace(f"images/{images[2].name}", "ct.zip"))
    for name in files.list_files(table.parent):
        files.copy(table.parent / name, f"{bucket}/source/{name}")
    options = IngestOptions(skip_bad=True)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    here = local.ingest(table, tmp_path / "dataset", options)

    monkeypatch.setattr("repsnet.data.image_ingestor._opened", None)  # workers import their own
    monkeypatch.setattr("repsnet.data.image_ingestor.read_encoded", None)
    there = ingest(f"{bucket}/source", f"{bucket}/dataset", options)
    assert (there.fingerprint, there.series) == (here.fingerprint, 1)
    assert {row.cause for row in there.left_out} == {"unreadable image"}


@pytest.mark.slow
def test_without_a_cluster_ingest_does_not_import_ray(tmp_path):
    table = write_phantoms(tmp_path / "source", 3, size=32)
    script = "import sys, repsnet; repsnet.ingest(*sys.argv[1:]); assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, table, tmp_path / "dataset"], check=True)
