"""`vlm-small` on phantoms, and on a sample of VQA-Med beside its untrained self and controls."""

import time
from pathlib import Path

from phantoms import HEADER, percent_right
from runs import dataset, drawn, parser, scored, table, trained
from seeds import gap, over_seeds, show_means
from vqa_med import sample_of_vqa_med

import repsnet
from repsnet.storage.artefact import kind_of
from repsnet.workflows.demo import PHANTOM_STUDIES

PRESET = "vlm-small"


def phantoms(work: Path, overrides: list[str]) -> None:
    data = drawn(work, "phantoms", PHANTOM_STUDIES)
    scores = scored(trained(PRESET, data, work / "phantoms-vlm", overrides), data)
    table(["% right", *HEADER], [[PRESET, *percent_right(scores)]])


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
