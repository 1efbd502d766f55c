import csv

import pytest

_SPLITS = ["train"] * 7 + ["validation"] * 2 + ["test"]


@pytest.fixture(scope="session")
def ten_studies(tmp_path_factory):
    """A dataset of phantoms with closed fields, a report and a context. Seven are for training."""
    from repsnet.data.ingest import ingest
    from repsnet.data.phantoms import write_phantoms

    folder = tmp_path_factory.mktemp("ten")
    table = write_phantoms(folder / "source", len(_SPLITS), size=64)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    splits = dict(zip(dict.fromkeys(row["image"] for row in rows), _SPLITS, strict=True))
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], "context"])
        writer.writeheader()
        writer.writerows(row | {"split": splits[row["image"]], "context": "cough"} for row in rows)
    ingest(str(table), str(folder / "dataset"))
    return str(folder / "dataset")
