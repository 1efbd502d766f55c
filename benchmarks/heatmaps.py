"""Held-out phantoms: how often a heatmap's peak lies in the box around the drawn finding."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from runs import drawn, parser, table, trained

from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import FINDING_QUESTION, SIDE_QUESTION, SIZE_QUESTION
from repsnet.data.schema import FINDINGS_QUESTION, Study
from repsnet.inference.answering import Answerer
from repsnet.inference.explanations import add_explanations
from repsnet.inference.inputs import StudyInput
from repsnet.inference.metadata import load_model, open_model
from repsnet.inference.replies import Heatmap
from repsnet.models.encoders.backbones import build_backbone
from repsnet.models.repsnet.model import RepsNet
from repsnet.workflows.demo import PHANTOM_STUDIES

# Drawn anew: the demo's own 56 held-out findings cannot tell 75% from 85%.
STUDIES, SEEDS = 250, {"validation": 1, "test": 2}
ENCODERS = {"dinov2": [], "resnet": ["model.vision.backbone=microsoft/resnet-50"]}
# A phantom's report states its finding in the first sentence.
COLUMNS = {
    FINDING_QUESTION: "finding",
    SIDE_QUESTION: "side",
    SIZE_QUESTION: "size",
    FINDINGS_QUESTION: "first sentence",
}


def inside(study: Study, data: Dataset, grid: int) -> np.ndarray:
    """For each cell, whether its centre lies in the box."""
    left, top, right, bottom = map(int, study.metadata["box"].split())
    centres = (np.arange(grid) + 0.5) / grid * data.image(study.images[0].sha256).width
    return np.outer((top <= centres) & (centres < bottom), (left <= centres) & (centres < right))


def hit(heatmaps: list[Heatmap], box: np.ndarray) -> bool:
    """A map that is absent or all zero is a miss."""
    cells = np.array(heatmaps[0].rows if heatmaps else 0)
    return bool(cells.max() > 0 and box.flat[cells.argmax()])


def hits(network: RepsNet, data: Dataset, studies: list[Study]) -> dict[str, list[bool]]:
    answerer = Answerer(network, None, network.settings.decoding)
    found = defaultdict(list)
    for study in studies:
        views = network.image_features.of_studies(data, [study])
        [answered] = answerer.answer(views, [StudyInput((), list(COLUMNS))])
        saliency = network.saliency(views, None, answered.findings)
        add_explanations(network, answered, saliency, views.layouts[0].roles)
        box = inside(study, data, network.vision.grid)
        for answer in answered.answers:
            heatmaps = answer.sentences[0].heatmaps if answer.sentences else answer.heatmaps
            found[answer.question].append(hit(heatmaps, box))
    return found


def arms(run: Path, data: Dataset) -> Iterator[tuple[str, RepsNet]]:
    network = load_model(*open_model(run)).requires_grad_(False)
    yield "trained", network
    torch.manual_seed(0)
    model = network.settings.model
    parts = {role: build_backbone(role, one, model) for role, one in network.specs.items()}
    fresh = RepsNet(network.settings, network.task, parts).eval().requires_grad_(False)
    views = fresh.image_features.of_studies(data, [c.study for c in data.cases("train", stop=40)])
    fresh.standardiser.fit(views.tokens[views.mask])
    yield "random", fresh
    fresh.vision, fresh.standardiser = network.vision, network.standardiser
    fresh.image_features = network.image_features
    yield "random but for the encoder", fresh


def main() -> None:
    command = parser(__doc__, source=False)
    command.add_argument("--split", choices=list(SEEDS), default="test")
    command.add_argument("--encoder", choices=list(ENCODERS), action="append")
    arguments = command.parse_args()
    work: Path = arguments.work
    learned = Dataset(drawn(work, "phantoms", PHANTOM_STUDIES))
    data = Dataset(drawn(work, f"phantoms-{arguments.split}", STUDIES, SEEDS[arguments.split]))
    # The box is known for a study's first image, so the model gets that one.
    studies = [
        replace(case.study, images=case.study.images[:1])
        for case in data.cases()
        if case.study.metadata.get("box")
    ]
    rows = []
    for name in arguments.encoder or ENCODERS:
        run = trained("phantom", learned.uri, work / f"phantoms-{name}", ENCODERS[name])
        for arm, network in arms(run, learned):
            found = hits(network, data, studies)
            shares = (f"{100 * mean(found[question]):.1f}" for question in COLUMNS)
            rows.append([network.settings.model.vision.backbone, arm, *shares])
    boxes = np.stack([inside(study, data, network.vision.grid) for study in studies])
    print(f"{len(studies)} {arguments.split} studies with a finding; % of peaks in its box")
    table(["encoder", "weights", *COLUMNS.values()], rows)
    print(f"a cell at random: {100 * boxes.mean():.1f}")
    print(f"the best fixed cell: {100 * boxes.mean(axis=0).max():.1f}")


if __name__ == "__main__":
    main()
