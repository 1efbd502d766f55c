"""What a removal reaches, and what outlasts a new training."""

import csv
import io
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import write_phantoms
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import open_model
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.predictor import Predictor
from repsnet.inference.publishing import copy_model
from repsnet.models.repsnet.kernel_head import KernelRidgeHead
from repsnet.models.task import Task
from repsnet.retrieval.io import StoredIndex
from repsnet.retrieval.shard_set import ShardSet, merge_results
from repsnet.settings import schema
from repsnet.storage import artefact

SETTINGS = ["train.epochs=1", "model.vote.weight=1", "model.text.frozen=true"]
HERS = {"What is it?": "Zebrafish", "Is the quokka there?": "no"}
PATIENTS = ["00123", "123", "P77", "p77", "twin-a", "twin-b", *"abcd", "val-1", "val-2", "test-1"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A dataset of those patients, and one of two others."""
    folder = tmp_path_factory.mktemp("removal")
    with write_phantoms(folder, 15, size=32).open(newline="") as file:
        images = iter(dict.fromkeys(row["image"] for row in csv.DictReader(file)))

    def make(name, patients):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(
                ["study_id", "patient_id", "image", "question", "answer", "kind", "split"]
            )
            for n, (patient, image) in enumerate(zip(patients, images, strict=False)):
                split = {"val": "validation", "tes": "test"}.get(patient[:3], "train")
                usual = "Narwhal" if "twin" in patient else ["lung", "heart"][n % 2]
                asked = HERS if patient == "00123" else {"What is it?": usual, f"Is {n} ill?": "no"}
                for pair in asked.items():
                    writer.writerow([f"{name}{n}", patient, image, *pair, "closed", split])
        return repsnet.ingest(folder / f"{name}.csv", folder / name).uri

    return make("own", PATIENTS), make("added", ["new-1", "new-2"])


def train(data, run, *overrides, **flags):
    return repsnet.train("debug", data[0], run, [*SETTINGS, *overrides], local=True, **flags)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("trained")).run


@pytest.fixture
def run(trained, tmp_path):
    return str(shutil.copytree(trained, tmp_path / "run"))


def every_byte(folder):
    found = [path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()]
    tables = [pq.read_table(io.BytesIO(data)) for data in found if data.startswith(b"PAR1")]
    return b"".join(found) + repr([table.to_pylist() for table in tables]).encode()


def owners(model):
    return {entry.owner.removeprefix("patient:") for entry in repsnet.load(model).index.entries}


def offered(predictor, data):
    dataset = Dataset(data[0])
    picture = dataset.image(next(dataset.cases("test")).study.images[0].sha256)
    [answer] = predictor.answer(picture, "What is it?").answers
    return {answer.answer, *(one.answer for one in answer.alternatives)}


@pytest.mark.parametrize(("given", "gone"), [("0123", {"00123", "123"}), ("P77", {"P77", "p77"})])
def test_ids_that_splits_take_for_one_patient_are_removed_together(run, given, gone):
    before = owners(run)
    repsnet.index(run, remove_patients=given)
    assert before - owners(run) == gone


def test_a_patient_who_is_only_in_the_test_split_can_be_barred(run, data):
    assert repsnet.index(run, remove_patients="TEST-1").removed == 0
    assert b"test-1" not in every_byte(run).replace(b"pytest-1", b"")  # its folder's name
    assert repsnet.index(run, data[0], all_splits=True).barred == 2
    assert {"val-1", "test-1"} & owners(run) == {"val-1"}


def test_only_the_weights_remain_of_a_removed_patient(run, data, capsys):
    model, card = open_model(run)
    [hers] = (one for one in StoredIndex(f"{run}/model/index").traces() if "00123" in one.owner)
    met = ReferenceStats.load(model, card.task)
    weights = load_file(model.file_uri("model.safetensors"))
    features = [
        met.images.points[hers.image_points[0]],
        met.questions.points[hers.question_points[0]],
        weights["vote.studies"][hers.voters[0]].numpy(),
    ]
    traces = [b"Zebrafish", b"zebrafish", b"quokka", b"00123", *map(np.ndarray.tobytes, features)]
    assert all(trace in every_byte(run) for trace in traces)
    assert "Zebrafish" in offered(repsnet.load(run), data)

    repsnet.index(run, remove_patients="123")
    assert "only the weights remain" in capsys.readouterr().err
    left = every_byte(f"{run}/model")
    assert not any(trace in left for trace in traces)
    assert offered(repsnet.load(run), data) == {"lung", "heart", "Narwhal"}
    after = load_file(open_model(run)[0].file_uri("model.safetensors"))
    changed = {name for name in weights if not torch.equal(weights[name], after[name])}
    assert changed == {"vote.studies", "vote.questions", "vote.says"}


def test_an_answer_goes_with_the_last_patient_who_had_it(run, data):
    repsnet.index(run, remove_patients="twin-a")
    assert "Narwhal" in offered(repsnet.load(run), data)
    repsnet.index(run, remove_patients="twin-b")
    assert b"arwhal" not in every_byte(f"{run}/model")


def test_the_map_from_questions_to_answers_forgets_her_too(data, tmp_path):
    run, maps = train(data, tmp_path, "model.vote.by_answers=0.5").run, []
    maps.append(load_file(open_model(run)[0].file_uri("model.safetensors"))["vote.to_answers"])
    repsnet.index(run, remove_patients="123")
    maps.append(load_file(open_model(run)[0].file_uri("model.safetensors"))["vote.to_answers"])
    assert maps[1].any() and not torch.equal(*maps)
    assert offered(repsnet.load(run), data) == {"lung", "heart", "Narwhal"}


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_vote_without_some_voters_is_fitted_to_the_others(share):
    task = Task(
        answers=[*"abc"],
        answer_counts=dict.fromkeys("abc", 3),
        fields=[],
        kinds={},
        uses_context=False,
    )
    generator = torch.Generator().manual_seed(0)
    studies, questions = torch.randn(2, 9, 8, generator=generator)
    # Those that are dropped lie at the others' centre, which then stays where it is.
    questions[7:] = questions[:7].mean(dim=0) + torch.tensor([[1.0], [-1.0]])
    settings = schema.VoteConfig(weight=1, by_answers=share)
    embedded = torch.randn(3, 8, generator=generator) if share else None
    whole, rest = (KernelRidgeHead(task, 8, 8, settings) for _ in range(2))
    whole.fit(studies, questions, torch.arange(9) % 3, embedded)
    rest.fit(studies[:7], questions[:7], torch.arange(7) % 3, embedded)
    whole.drop({7, 8}, embedded)
    torch.testing.assert_close(whole.state_dict(), rest.state_dict())
    whole.drop(set(range(9)), embedded)
    assert not whole(studies, questions).any()


def test_a_running_server_stops_offering_a_removed_patients_answer(run, data):
    shard_set = ShardSet(f"{run}/model/index", open_model(run)[0].fingerprint, 0, 1)

    def replica():
        model = open_model(run)[0].fingerprint

        def search_all(queries, filters, count):
            found = merge_results(
                [shard_set.search(queries, filters, count, model, 1)], len(filters), count
            )
            assert not found.degraded
            return found

        return Predictor.load(run, searcher=SimpleNamespace(search_all=search_all))

    running = replica()
    assert "Zebrafish" in offered(running, data)
    repsnet.index(run, remove_patients="123")
    shard_set.refresh()
    assert offered(running, data) == offered(replica(), data) == {"lung", "heart", "Narwhal"}


def test_added_reports_and_removals_outlast_a_new_training(run, data, capsys):
    repsnet.index(run, data[1], shards=2)
    repsnet.index(run, remove_patients=["123", "new-2"])
    before = owners(run)
    train(data, run, "seed=1", overwrite=True)
    assert "4 answers of patients or studies removed" in capsys.readouterr().err
    assert owners(run) == before and "new-1" in before
    assert b"ebrafish" not in every_byte(f"{run}/model")
    carried = repsnet.load(run).index
    assert len(carried.shards) == 2 and len(repsnet.inspect(run).index.added_datasets) == 1
    repsnet.index(run, data[1], overwrite=True)
    assert carried.keys[-2:] == pytest.approx(repsnet.load(run).index.keys, abs=1e-5)


def test_a_model_that_cannot_index_the_added_reports_is_refused_before_it_trains(run, data):
    repsnet.index(run, data[1])
    with pytest.raises(RepsNetError, match=r"2 answers that `repsnet index` added.* --overwrite"):
        train(data, run, "model.contrast.weight=0", overwrite=True)
    repsnet.index(run, data[0], overwrite=True)
    train(data, run, "model.contrast.weight=0", overwrite=True)
    assert "new-1" not in owners(run)


def test_a_sweep_that_copies_a_winner_again_undoes_no_change(trained, data, tmp_path):
    best = str(tmp_path / "best")
    copy_model(trained, best)
    assert open_model(best)[0].fingerprint == open_model(trained)[0].fingerprint
    repsnet.index(best, data[1], remove_patients="123")
    changed, before = open_model(best)[0].created, owners(best)
    copy_model(trained, best)
    assert open_model(best)[0].created == changed
    copy_model(train(data, tmp_path / "other", "seed=1").run, best)
    assert owners(best) == before and b"ebrafish" not in every_byte(best)


@pytest.mark.parametrize("job", ["train", "remove"])
def test_the_old_pair_answers_until_the_new_model_is_published(run, data, monkeypatch, job):
    def act():
        if job == "train":
            return train(data, run, "seed=1", overwrite=True)
        return repsnet.index(run, remove_patients="123")

    def dying(uri, manifest, tag):
        if manifest.kind == "model":
            raise KeyboardInterrupt
        publish(uri, manifest, tag)

    old, before, publish = repsnet.load(run).fingerprint, owners(run), artefact._publish
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(artefact, "_publish", dying)
        act()
    assert StoredIndex(f"{run}/model/index").model != old
    assert (repsnet.load(run).fingerprint, owners(run)) == (old, before)
    act()
    assert repsnet.load(run).fingerprint != old
    assert len(list(Path(run, "model").rglob("generation-*"))) == 2
