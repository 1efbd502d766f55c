"""Evaluations of made-up systems, whose true quality is known and which need no training."""

import random

import pytest

from repsnet.comparison.experiment import Trial
from repsnet.evaluation.constant_baseline import CONSTANT, SPECIALISTS
from repsnet.evaluation.controls import with_shuffled
from repsnet.evaluation.results import ORIGIN, ModelOrigin
from repsnet.evaluation.rows import KIND, PREDICTIONS, VERSION, EvaluationRow, to_parquet
from repsnet.storage.artefact import write_artefact
from repsnet.text.formatting import format_text

WORDS = ("Masses", "nodules", "cysts", "enhancing", "calcified", "lesions", "ribs", "vessels")


def answered(split, skill, luck, kind, formatting, size):
    """Two rows for each patient. An output is the reference with chance `skill`."""
    truth, chance = random.Random(split), random.Random(f"{split}{luck}")

    def say(source):
        words = source.sample(WORDS, 4)
        return "The {} of {}, with {} and {}.".format(*words) if kind == "open" else words[0]

    rows = []
    for number in range(size):
        reference, owner = say(truth), f"{split}-patient-{number // 2}"
        text = format_text(reference if chance.random() < skill else say(chance), formatting)
        constants = dict.fromkeys((CONSTANT, *SPECIALISTS.values()), say(random.Random(0)))
        rows.append(
            EvaluationRow(
                f"{split}-{number}", text, reference, kind, owner, owner, controls=constants
            )
        )
    return with_shuffled(rows)


@pytest.fixture
def trial(tmp_path):
    def make(choices, seed, skill, *, kind="closed", size=120, root=tmp_path, **fields):
        formatting = fields.setdefault("formatting", "none")
        name = f"trial-{len(made)}"
        for split in fields.pop("splits", ("validation", "test")):
            own = skill[split] if isinstance(skill, dict) else skill
            rows = answered(split, own, name, kind, formatting, size)
            origin = ModelOrigin(
                name="made-up",
                model=name,
                trained_on="data",
                split=split,
                settings=choices | {"seed": str(seed), "output": name},
                seed=seed,
                formatting=formatting,
                seconds=60,
                epochs=1,
                synthetic=True,
                leaks=[],
                dataset_warnings=[],
            )
            fields[split] = f"{root}/{name}/{split}"
            with write_artefact(fields[split], KIND, VERSION) as folder:
                (folder / PREDICTIONS).write_bytes(to_parquet(rows))
                (folder / ORIGIN).write_text(origin.model_dump_json())
        made.append(Trial(name=name, choices=choices, seed=seed, **fields))
        return made[-1]

    made = []
    return make
