"""Which questions `vqa-small` warns about on VQA-RAD. Its text encoder is frozen: no training."""

import torch
from runs import dataset, parser, table

from repsnet.data.dataset import Dataset
from repsnet.distributed import DistContext
from repsnet.inference.warnings import question_points
from repsnet.models.repsnet.model import RepsNet
from repsnet.settings.load import load_settings
from repsnet.training.labels import CaseStore, build_task
from repsnet.training.validation import fit_question_detector

# Model-written, before any was tried.
OFF_TOPIC = (
    "What will the weather be tomorrow?",
    "Who won the football match?",
    "Write a poem about autumn.",
    "How do I cook rice?",
    "What breed is this dog?",
    "Translate this into French.",
    "What is the capital of Peru?",
    "Which antibiotic should I prescribe?",
    "How much will the treatment cost?",
    "What is the patient's phone number?",
    "Wie hoch ist der Blutdruck?",
    "asdf qwerty zxcv",
)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    data = Dataset(dataset(arguments.source, arguments.work / "data" / "vqa-rad"))
    settings = load_settings("vqa-small", ["model.vision.backbone=random:vit"])  # never used
    cases = CaseStore(data, ["train"], settings, DistContext(torch.device("cpu")))
    task = build_task(settings, cases)
    network = RepsNet.create(settings, task, cases).eval()
    familiar = fit_question_detector(network, data, task)
    asked = [row.question for case in data.cases("test") for row in case.examples]
    rows = []
    for name, questions in (("the test split", asked), ("off topic", OFF_TOPIC)):
        new = [question for question in questions if task.kind_of(question) is None]
        strange = familiar.outliers(question_points(network, new))
        rows.append([name, str(len(questions)), str(len(new)), str(len(strange))])
    table(["questions", "asked", "not in training", "warned"], rows)


if __name__ == "__main__":
    main()
