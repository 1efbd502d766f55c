"""A chest model's warnings on held-out films and on MedPix's CT and MR."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from medpix import FIELDS
from runs import dataset, parser, table, trained

from repsnet.data.dataset import Dataset
from repsnet.data.options import IngestOptions
from repsnet.data.schema import Study
from repsnet.inference.metadata import load_model, open_model
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.warnings import ReplyWarnings

COHORT = IngestOptions(where=("uid<=1350",))  # a third of the reports, in R2Gen's own splits
# The warning reads the frozen encoder's features, so the rest of the model can be cut down.
SHORT = ["train.epochs=1", "model.contrast.weight=0"]


def main() -> None:
    command = parser(__doc__)
    command.add_argument("medpix", help="MedPix's folder")
    command.add_argument("--every", type=int, default=1, help="ask about every Nth study only")
    arguments = command.parse_args()
    work: Path = arguments.work
    cohort = Dataset(dataset(arguments.source, work / "data" / "iu-xray-third", COHORT))
    run = trained("report-small", cohort.uri, work / "iu-xray-third", SHORT)
    print(f"studies: {cohort.count('train')} train, {cohort.count('validation')} validation")
    chest = Dataset(dataset(arguments.source, work / "data" / "iu-xray"))
    other = Dataset(
        dataset(arguments.medpix, work / "data" / "medpix", IngestOptions(fields=FIELDS))
    )

    model, card = open_model(run)
    network = load_model(model, card)
    features, cautions = (
        network.image_features,
        ReplyWarnings(card, network, ReferenceStats.load(model, card.task)),
    )
    given, warned = Counter[str](), Counter[str]()

    def ask(groups: list[str], data: Dataset, study: Study) -> None:
        warnings = cautions.about_images(features.of_studies(data, [study]), ())
        given.update(groups)
        if any("unlike anything" in warning for warning in warnings):
            warned.update(groups)

    held_out = list(chest.cases("test"))[:: arguments.every]
    for case in held_out:
        for image in case.study.images:
            ask(["IU X-Ray test films"], chest, replace(case.study, images=(image,)))
        ask(["IU X-Ray test studies, on any film"], chest, case.study)
    for case in list(other.cases())[:: arguments.every]:
        answers = {row.category: row.answer for row in case.examples}
        modality, region = answers["modality"], answers["region"]
        thorax = ["MedPix thorax"] if region == "Thorax" else []
        ask(["MedPix", f"MedPix {modality}", *thorax], other, case.study)
    table(
        ["", "given", "warned", "%"],
        (
            [group, f"{count:,}", f"{warned[group]:,}", f"{100 * warned[group] / count:.1f}"]
            for group, count in sorted(given.items())
        ),
    )


if __name__ == "__main__":
    main()
