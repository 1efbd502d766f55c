import csv
import itertools
import random

import pytest

from repsnet.data.ingest import ingest
from repsnet.data.phantoms import write_phantoms
from repsnet.training.run import train_local
from repsnet.training.trainer import Trainer


@pytest.fixture(scope="session")
def riddles(tmp_path_factory):
    """Phantoms with their fields, and a rare question each whose answer can only be memorised."""
    folder, rng = tmp_path_factory.mktemp("riddles"), random.Random(0)
    table = write_phantoms(folder / "source", 40, size=64, reports=False)
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    organs = ["liver", "spleen", "heart", "lung", "brain", "kidney", "colon", "aorta"]
    rows += [
        row | {"question": f"Which shade has the {organs[number % 8]}?", "answer": answer}
        for number, row in enumerate({row["image"]: row for row in rows}.values())
        for answer in [rng.choice(["black", "grey", "white", "silver"])]
    ]
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    ingest(str(table), str(folder / "dataset"))
    return str(folder / "dataset")


@pytest.fixture
def interrupt(monkeypatch):
    def run(settings, after_steps):
        update, steps = Trainer._update, itertools.count()

        def counted(self):
            if next(steps) == after_steps:
                raise KeyboardInterrupt
            update(self)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Trainer, "_update", counted)
            train_local(settings)

    return run
