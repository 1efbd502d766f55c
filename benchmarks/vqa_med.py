"""A preset on VQA-Med 2019, whose publisher's validation split serves as the test."""

import csv
import random
import shutil
from pathlib import Path

from runs import dataset, parser, scored, trained
from seeds import gap, over_seeds, show_means

from repsnet.training.run import read_result

IMAGES = 2880, 320, 500  # train, validation and test: all of them


def sample_of_vqa_med(source: Path, folder: Path, train: int, validation: int, test: int) -> Path:
    """A table of this many random images. The publisher's validation split gives the test's."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for part, splits in (
        ("Training", ["validation"] * validation + ["train"] * train),
        ("Validation", ["test"] * test),
    ):
        [root] = source.glob(f"*-{part}")
        lines = [
            [*line.split("|"), pairs.name.split("_")[1].lower()]
            for pairs in sorted(root.glob("QAPairsByCategory/C*.txt"))
            for line in pairs.read_text("utf-8").splitlines()
            if line
        ]
        images = sorted(root.glob("*_images/*.jpg"))
        random.Random(0).shuffle(images)
        chosen = dict(zip((image.stem for image in images), splits, strict=False))
        for image in images[: len(splits)]:
            shutil.copyfile(image, folder / image.name)
        rows += [
            [f"{name}.jpg", *cells, "closed", chosen[name]]
            for name, *cells in lines
            if name in chosen
        ]
    with (folder / "questions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["image", "question", "answer", "category", "kind", "split"], *rows]
        )
    return folder / "questions.csv"


def main() -> None:
    command = parser(__doc__)
    command.add_argument("preset")
    command.add_argument("--min-counts", type=int, nargs="+", default=[0, 5, 10])
    command.add_argument("--seeds", type=int, default=3)
    arguments = command.parse_args()
    preset, work = arguments.preset, arguments.work
    table = sample_of_vqa_med(Path(arguments.source), work / "vqa-med-files", *IMAGES)
    data = dataset(table, work / "data" / "vqa-med")
    for count in arguments.min_counts:
        evaluations = []
        for seed in range(arguments.seeds):
            overrides = [f"seed={seed}", f"text.min_answer_count={count}"]
            run = trained(preset, data, work / f"vqa-med-{preset}-{count}-{seed}", overrides)
            evaluations.append(scores := scored(run, data))
            print(
                f"{run.name}: accuracy {scores.metrics['accuracy']:.3f} on {scores.examples} "
                f"questions, {scores.seen_examples} with a seen answer; "
                f"{read_result(str(run)).seconds:.0f} s"
            )
        model, controls = over_seeds(evaluations)
        show_means({preset: model, **controls}, ("accuracy", "accuracy_seen"), percent=True)
        for name, control in controls.items():
            print(f"model minus {name}: {gap(model, control, 'accuracy', percent=True)}")


if __name__ == "__main__":
    main()
