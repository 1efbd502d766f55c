import csv

import numpy as np
import pytest

from repsnet.data import phantom_series
from repsnet.data.phantom_series import write_series_phantoms
from repsnet.errors import RepsNetError
from repsnet.findings.labeller import labeller_for
from repsnet.findings.selection import choose_vocabulary
from repsnet.imaging.opening import open_study


def rows_of(table):
    with table.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("kind", "axis"), [("volume", "space"), ("clip", "time")])
def test_the_nodule_is_on_the_slices_and_the_side_that_the_table_names(
    kind, axis, tmp_path, monkeypatch
):
    def drawn(name):
        [row] = rows_of(write_series_phantoms(tmp_path / name, 1, kind=kind, size=64, slices=20))
        [series] = open_study([tmp_path / name / row["image"]]).series
        assert (series.axis, series.hounsfield) == (axis, kind == "volume")
        return row, np.stack([frame.image for frame in series.read(range(20))]).astype(int)

    row, shown = drawn("with")
    named = [*map(int, row["metadata.slices"].split())]
    lens = phantom_series._lens
    monkeypatch.setattr(phantom_series, "_lens", lambda at, own: lens(at, own) * ([*own] != named))
    slices, _, columns = np.nonzero(np.abs(shown - drawn("without")[1]) > 50)
    assert sorted({*slices}) == named and len(named) == 3
    assert (columns.mean() > 32) == (row["metadata.nodule"] == "left")


def test_the_shipped_vocabulary_reads_the_reports_as_the_truth(tmp_path):
    rows = rows_of(write_series_phantoms(tmp_path, 8, kind="clip", size=32, slices=12))
    labeller = labeller_for(choose_vocabulary("auto", [row["answer"] for row in rows]))
    for row in rows:
        truth = ["Lung Lesion"] * bool(row["metadata.slices"])
        truth += ["Pleural Effusion"] * (row["metadata.effusion"] == "yes")
        assert labeller.present(row["answer"]) == {*truth}


def test_too_few_slices_are_refused(tmp_path):
    with pytest.raises(RepsNetError, match="12 slices"):
        write_series_phantoms(tmp_path, 1, slices=3)
