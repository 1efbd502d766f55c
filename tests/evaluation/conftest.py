import csv

import pytest

from repsnet.evaluation.score import score
from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary


@pytest.fixture
def chest():
    return labeller_for(load_vocabulary("chest"))


@pytest.fixture
def scored(tmp_path):
    def run(predictions, references, columns=(), vocabulary="chest"):
        for name, extra, rows in (("ours", (), predictions), ("theirs", columns, references)):
            with (tmp_path / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([("id", "text", *extra), *rows])
        return score(tmp_path / "ours.csv", tmp_path / "theirs.csv", vocabulary)

    return run
