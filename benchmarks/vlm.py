"""`vlm-small` on phantoms, and on a sample of VQA-Med beside its untrained self and controls."""

import csv
import random
import shutil
import time
from pathlib import Path

from phantoms import HEADER, percent_right
from runs import dataset, drawn, parser, scored, table, trained
from seeds import gap, over_seeds, show_means

import repsnet
from repsnet.storage.artefact import kind_of
from repsnet.workflows.demo import PHANTOM_STUDIES

PRESET = "vlm-small"


def phantoms(work: Path, overrides: list[str]) -> None:
    data = drawn(work, "phantoms", PHANTOM_STUDIES)
    scores = scored(trained(PRESET, data, work / "phantoms-vlm", overrides), data)
    table(["% right", *HEADER], [[PRESET, *percent_right(scores)]])


def sample_of_vqa_med(source: Path, folder: Path, train: int, validation: int, test: int) -> Path:
    """A table of this many random images. The publisher's validation split gives the test's."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for part, splits in (
        ("Training", ["validation"] * validation + ["train"] * train),
        ("Validation", ["test"] * test),
    ):
        [root] = source.glob(f"*-{part}")
        [pairs] = root.glob("All_QA_Pairs_*.txt")
        lines = [line.split("|") for line in pairs.read_text("utf-8").splitlines() if line]
        images = sorted(root.glob("*_images/*.jpg"))
        random.Random(0).shuffle(images)
        chosen = dict(zip((image.stem for image in images), splits, strict=False))
        for image in images[: len(splits)]:
            shutil.copyfile(image, folder / image.name)
        rows += [
            [f"{name}.jpg", question, answer, "closed", chosen[name]]
            for name, question, answer in lines
            if name in chosen
        ]
    with (folder / "questions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["image", "question", "answer", "kind", "split"], *rows])
    return folder / "questions.csv"


def vqa_med(source: Path, work: Path, images: list[int], overrides: list[str]) -> None:
    name = "-".join(map(str, ["vqa-med", *images]))
    data = dataset(sample_of_vqa_med(source, work / f"{name}-files", *images), work / "data" / name)
    model, controls = over_seeds([scored(trained(PRESET, data, work / name, overrides), data)])
    untrained = work / f"{name}-import"
    if kind_of(untrained) is None:
        base = repsnet.inspect(work / name).settings.model.vlm.backbone
        repsnet.import_model(base, untrained, overrides, preset=PRESET, data=data)
    controls["untrained"], _ = over_seeds([scored(untrained, data)])
    show_means({PRESET: model, **controls}, ["accuracy"], percent=True)
    for label, control in controls.items():
        print(f"{PRESET} minus {label}: {gap(model, control, 'accuracy', percent=True)}")


def main() -> None:
    command = parser(__doc__, source=False)
    command.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    command.add_argument("--vqa-med", type=Path, metavar="FOLDER", help="in place of phantoms")
    command.add_argument(
        "--images", type=int, nargs=3, default=[1500, 50, 300], help="train, validation and test"
    )
    arguments = command.parse_args()
    if arguments.vqa_med:
        vqa_med(arguments.vqa_med, arguments.work, arguments.images, arguments.overrides)
    else:
        phantoms(arguments.work, arguments.overrides)
    print(f"{time.process_time() / 60:.0f} minutes of processor time")


if __name__ == "__main__":
    main()
