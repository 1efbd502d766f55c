"""Whether another data set as `--train-only`, or the `vlm` family, adds to a tuned VQA preset.

Everything is scored on validation questions, with one seed.
"""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean

from runs import dataset, parser, scored, table, trained
from seeds import gap, over_seeds
from vqa_med import IMAGES, sample_of_vqa_med

import repsnet
from repsnet.evaluation.rows import from_parquet
from repsnet.evaluation.scoring import is_right
from repsnet.storage.artefact import kind_of
from repsnet.storage.files import read_bytes, write_csv

HELD_OUT = "train.refit=false"
# With five times the rows, fewer and larger steps keep the cost, and the vote must hold them all.
MORE_ROWS = ["train.epochs=2", "train.batch_size=64", "model.vote.max_support=16384"]


def lent(path: Path, rows: Iterable[tuple[Path, str, str]], borrower: Path) -> Path:
    """A table without the borrower's images. Their names catch the cropped copies too."""
    shared = {image.name for image in borrower.rglob("*.jpg")}
    kept = [
        (str(row[0].absolute()), *row[1:], "closed") for row in rows if row[0].name not in shared
    ]
    write_csv(path, ["image", "question", "answer", "kind"], kept)
    return path


def borrowing(rad: Path, med: Path, work: Path) -> None:
    med_table = sample_of_vqa_med(med, work / "vqa-med-files", *IMAGES)
    with med_table.open(encoding="utf-8") as file:
        med_rows = [
            (med_table.parent / row["image"], row["question"], row["answer"])
            for row in csv.DictReader(file)
            if row["split"] == "train"
        ]
    rad_rows = [
        (rad / "images" / row["image_name"], row["question"], str(row["answer"]))
        for row in json.loads((rad / "trainset.json").read_text("utf-8"))
    ]
    from_med = lent(work / "from-vqa-med.csv", med_rows, rad)
    from_rad = lent(work / "from-vqa-rad.csv", rad_rows, med)
    results = []
    for name, source, resplit, preset, other in (
        ("vqa-rad", rad, False, "vqa-tuned", from_med),
        ("vqa-rad-resplit", rad, True, "vqa-new-images", from_med),
        ("vqa-med", med_table, False, "vqa-med", from_rad),
    ):
        arms = []
        for suffix, added, overrides in (("", [], []), ("-and-more", [other], MORE_ROWS)):
            data = work / "data" / f"{name}{suffix}"
            if kind_of(data) is None:
                repsnet.ingest(source, data, resplit=resplit, train_only=added)
            run = trained(preset, str(data), work / f"held-{name}{suffix}", [HELD_OUT, *overrides])
            arms.append(over_seeds([scored(run, str(data), split="validation")])[0])
        percents = [f"{100 * arm['accuracy'].value:.1f}" for arm in arms]
        results.append([name, *percents, gap(*reversed(arms), "accuracy", percent=True)])
    table(["accuracy %", "alone", "with the other set", "difference"], results)


def families(rad: Path, work: Path) -> None:
    data = dataset(rad, work / "data" / "vqa-rad")
    arms: dict[str, tuple[str, Sequence[str]]] = {
        "vqa-tuned": ("held-vqa-rad", [HELD_OUT]),
        "vlm-small": ("held-vqa-rad-vlm", ["train.epochs=1", "model.vlm.answer_beams=3"]),
    }
    rows = {}
    for preset, (name, overrides) in arms.items():
        scores = scored(trained(preset, data, work / name, overrides), data, split="validation")
        rows[preset] = from_parquet(read_bytes(scores.predictions))
    rows["the more confident of the two"] = [
        max(pair, key=lambda row: row.confidence) for pair in zip(*rows.values(), strict=True)
    ]
    table(
        ["", "accuracy %"],
        ([name, f"{100 * mean(map(is_right, one)):.1f}"] for name, one in rows.items()),
    )


def main() -> None:
    command = parser(__doc__, source=False)
    command.add_argument("study", choices=["train-only", "families"])
    for name in ("vqa_rad", "vqa_med"):
        command.add_argument(name, type=Path, help="the data set's folder")
    arguments = command.parse_args()
    if arguments.study == "families":
        families(arguments.vqa_rad, arguments.work)
    else:
        borrowing(arguments.vqa_rad, arguments.vqa_med, arguments.work)


if __name__ == "__main__":
    main()
