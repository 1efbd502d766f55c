"""A made-up dataset with the longest texts that a preset reads, for sizing it without data."""

import csv
import random
from pathlib import Path

from PIL import Image

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.progress import redirected
from repsnet.settings.schema import Settings

IMAGES, QUESTIONS = 2, 4  # of a study; it has the questions only if the preset writes no text

_SIDE = 32
_CONTEXT = "Cough and fever for three days, with pain on breathing and a history of smoking."
SENTENCES = (
    *("The lungs are clear.", "The heart size is normal.", "There is no pneumothorax."),
    *("No pleural effusion is seen.", "The mediastinal contours are within normal limits."),
    *("There is mild cardiomegaly.", "A small left pleural effusion is present."),
    *("There is consolidation in the right lower lobe.", "No acute fracture is seen."),
)
_WORDS = " ".join(SENTENCES).lower().replace(".", "").split()


def writes_text(settings: Settings) -> bool:
    return settings.model.family != "repsnet" or bool(settings.model.decoder.backbone)


def write_stand_in(settings: Settings, folder: Path) -> tuple[Settings, Dataset]:
    """One batch of training studies, and the settings under which their texts stay as long."""
    rng, rows = random.Random(0), []
    splits = ["train"] * max(2, settings.train.batch_size) + ["validation", "test"]
    for study, split in enumerate(splits):
        names = [f"{study}-{number}.png" for number in range(IMAGES)]
        for name in names:
            Image.frombytes("L", (_SIDE, _SIDE), rng.randbytes(_SIDE**2)).save(folder / name)
        shared = {"study_id": study, "split": split, "image": "|".join(names)}
        rows += [shared | example for example in _examples(settings, rng)]
    with (folder / "table.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    with redirected(lambda update: None):
        ingest(str(folder / "table.csv"), str(folder / "dataset"))
    tree = settings.model_dump()
    tree["data"] = str(folder / "dataset")
    tree["text"] |= {"clean_reports": False, "formatting": "none", "min_answer_count": 0}
    tree["model"]["decoder"]["cut_vocabulary"] &= settings.model.family != "repsnet"
    return Settings.model_validate(tree), Dataset(tree["data"])


def _examples(settings: Settings, rng: random.Random) -> list[dict[str, object]]:
    """A word is at least one token, so each text reaches its limit."""
    text = settings.text
    if writes_text(settings):
        report = " ".join(rng.choices(SENTENCES, k=text.max_answer_tokens // 4 + 1))
        row = {"question": FINDINGS_QUESTION, "answer": report, "kind": "open"}
        return [{**row, "context": _CONTEXT}]
    questions = [
        " ".join(rng.choices(_WORDS, k=text.max_question_tokens)) for _ in range(QUESTIONS)
    ]
    if settings.model.fusion == "none":  # it reads no question that is not asked of every study
        questions = [f"Field {number}?" for number in range(QUESTIONS)]
    return [{"question": one, "answer": rng.choice(_WORDS), "kind": "closed"} for one in questions]
