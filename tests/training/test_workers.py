"""Two real workers, each in a process of its own, against one."""

import csv
from dataclasses import asdict

import pytest
import torch

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantoms import write_phantoms
from repsnet.distributed import DistContext
from repsnet.inference.metadata import load_model, open_model
from repsnet.training.recipe import build_components
from repsnet.training.trainer import Phase, Trainer
from repsnet.training.validation import Validation, fit_reference_stats

pytestmark = pytest.mark.slow

ALONE = DistContext(torch.device("cpu"))


def test_an_fp16_overflow_in_one_shard_makes_every_worker_skip_the_step(
    debug_settings, on_two_workers
):
    settings = debug_settings("train.sharding=fsdp", "train.precision=fp16", "train.batch_size=2")

    def steps(group):
        own = build_components(settings, Dataset(settings.data), ["train"], group)
        phase = Phase("test", "select", own.model, own.loader, own.memory, 1, 1)
        trainer, weight, moved = Trainer(own.parallel, phase), own.model.norm.weight, []
        trainer._scaler = torch.GradScaler("cpu", init_scale=8)
        trainer.start_epoch()
        for overflows in (True, False):
            before = weight.to_local().clone()
            trainer.backward(own.loader.read(own.loader.sampler.global_batch(0)))
            if overflows and not group.is_main:
                weight.grad.to_local()[0] = torch.inf
            trainer._update()
            moved.append(not torch.equal(before, weight.to_local()))
        return moved, trainer._scaler.get_scale()

    assert on_two_workers(steps) == [([False, True], 4)] * 2


def test_two_workers_score_a_split_of_21_rows_as_one_does(debug_run, on_two_workers, tmp_path):
    table = write_phantoms(tmp_path / "source", 12, seed=3, size=64)
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    # Four rows a study: five whole studies and one row of a sixth are held out.
    rows = [row | {"split": "train"} for row in rows[:24]] + [
        row | {"split": "validation"} for row in rows[24:45]
    ]
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    ingest(str(table), str(tmp_path / "data"))
    data = Dataset(str(tmp_path / "data"))
    assert data.splits["validation"] == 21

    def score(group):
        validate = Validation(load_model(*open_model(debug_run)), data, group, None)
        return validate(), [row.id for case in validate._cases for row in case.examples]

    scores, ids = score(ALONE)
    first, second = on_two_workers(score)
    assert first[1] + second[1] == ids and len(first[1]) != len(second[1])
    assert scores["rouge_l"] > 0 and "accuracy" in scores
    assert first[0] == second[0] == pytest.approx(scores, abs=1e-9)


def test_two_workers_record_the_experience_of_one(debug_run, phantom_dataset, on_two_workers):
    def record(group):
        data = Dataset(phantom_dataset)
        parts = asdict(fit_reference_stats(load_model(*open_model(debug_run)), data, group, None))
        return parts, [list(part.pop("origins", ())) for part in parts.values()]

    alone, origins = record(ALONE)
    for worker, its_origins in on_two_workers(record):
        assert its_origins == origins
        torch.testing.assert_close(worker, alone, atol=1e-4, rtol=0)


def test_two_workers_fit_the_vote_of_one(debug_settings, riddles, on_two_workers):
    settings = debug_settings(f"data={riddles}", "model.vote.weight=1")

    def fit(group):
        return build_components(
            settings, Dataset(riddles), ["train"], group
        ).model.vote.state_dict()

    alone = fit(ALONE)
    assert alone["says"].any()
    for worker in on_two_workers(fit):
        torch.testing.assert_close(worker, alone, atol=1e-3, rtol=0)


def test_two_workers_fit_the_planner_of_one(debug_settings, on_two_workers):
    settings = debug_settings("model.findings.derive=true")

    def fit(group):
        components = build_components(settings, Dataset(settings.data), ["train"], group)
        return components.model.planner.state_dict(), asdict(components.planned)

    alone = fit(ALONE)
    assert alone[0]["weight"].any()
    for worker in on_two_workers(fit):
        torch.testing.assert_close(worker, alone, atol=1e-2, rtol=0)
