import json
import shutil
from pathlib import Path

import pytest

import repsnet
from repsnet.cli.main import main
from repsnet.comparison.held_out import held_out_cases
from repsnet.data.dataset import Dataset
from repsnet.inference.metadata import index_uri, open_model
from repsnet.inference.registry import Registry
from repsnet.retrieval.io import StoredIndex
from repsnet.storage import files
from repsnet.workflows import pipeline
from repsnet.workflows import promote as job

from .conftest import PLANNED, SPLITS, trained, write_bands

pytestmark = pytest.mark.slow


def in_service(uri):
    return open_model(uri)[0].fingerprint


def owners(model):
    return {entry.owner for entry in StoredIndex(index_uri(open_model(model)[0].uri)).entries()}


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main([*map(str, arguments)])
    return ended.value.code, capsys.readouterr().out


@pytest.fixture(scope="module")
def two_versions(good, half_blind, bands, tmp_path_factory):
    uri = tmp_path_factory.mktemp("registry")
    assert repsnet.promote(good.run, half_blind.run, bands, to=uri).promoted
    return uri


@pytest.fixture
def registry(two_versions, tmp_path):
    """`good` is in service, and `half_blind` was."""
    return str(shutil.copytree(two_versions, tmp_path / "production"))


def test_a_better_model_is_promoted_and_can_be_rolled_back(good, half_blind, bands, store):
    first = repsnet.promote(half_blind.run, store, bands, to=store)
    assert (first.promoted, first.current, first.scores) == (True, None, [])
    assert in_service(store) == half_blind.fingerprint

    result = repsnet.promote(good.run, store, bands)
    assert (result.promoted, result.reasons, result.patients) == (True, [], 45)
    assert result.scores[0].candidate > result.scores[0].current
    assert repsnet.load(store).fingerprint == repsnet.inspect(store).fingerprint == good.fingerprint
    assert in_service(first.version) == half_blind.fingerprint  # a Serve config may still name it

    assert repsnet.rollback(store).model == in_service(store) == half_blind.fingerprint
    actions = [switch.action for switch in Registry.at(store).switches]
    assert actions == ["promoted", "promoted", "rolled back"]
    with pytest.raises(repsnet.RepsNetError, match="no model before"):
        repsnet.rollback(store)


def test_a_model_that_misses_a_finding_is_refused(good, half_blind, bands, registry, capsys):
    status, printed = command(capsys, "promote", half_blind.run, registry, bands, "--json")
    result = json.loads(printed)
    assert (status, result["promoted"], result["version"]) == (2, False, None)
    assert all(test["outcome"] == "better" for test in result["control_tests"])
    assert "findings_f1_micro is 0." in result["reasons"][0]
    assert "f1:Pneumothorax is 0.000, against 1.000" in result["reasons"][1]
    assert in_service(registry) == good.fingerprint


def test_a_blind_model_is_refused_even_as_the_first(bands, tmp_path, capsys):
    blind, to = trained(bands, tmp_path / "run", "model.blind=true"), tmp_path / "production"
    status, printed = command(capsys, "promote", blind.run, to, bands, "--to", to)
    assert status == 2
    assert "does not beat its controls" in printed
    assert not to.exists()


def test_a_model_with_fewer_questions_is_refused(debug_run, good, bands):
    result = repsnet.promote(good.run, debug_run, bands)
    assert not result.promoted
    assert '"Which side is affected?"' in result.reasons[0]


def test_nothing_is_switched_unless_a_registry_is_named(good, half_blind, bands, tmp_path):
    before = files.list_sizes(half_blind.run)
    result = repsnet.promote(good.run, half_blind.run, bands)
    assert (result.promoted, result.version) == (True, None)
    assert repsnet.promote(good.run, half_blind.run, bands, to=tmp_path, dry_run=True).promoted
    assert (files.list_sizes(half_blind.run), files.list_files(tmp_path)) == (before, [])


@pytest.mark.parametrize("form", ["run", "model", "link"])
def test_a_folder_that_is_being_served_is_switched(form, good, half_blind, bands, tmp_path):
    run, served = shutil.copytree(half_blind.run, tmp_path / "march"), tmp_path / "current"
    if form == "link":
        served.symlink_to(run)
    else:
        served = run / "model" if form == "model" else run
    assert repsnet.promote(good.run, served, bands, to=served).promoted
    assert in_service(served) == good.fingerprint
    if form == "link":
        assert in_service(run) == half_blind.fingerprint
    else:  # the result would be hidden
        with pytest.raises(repsnet.RepsNetError, match="is a model registry"):
            repsnet.train("debug", bands, run, PLANNED, local=True, overwrite=True)
    assert repsnet.rollback(served).model == half_blind.fingerprint


def test_patients_that_either_model_knows_are_left_out(good, bands, tmp_path):
    # Other studies of its training patients, their pixels under other ids, and new patients.
    table = write_bands(tmp_path / "a", {"validation": range(200, 209)}, patient="p{}")
    table.write_text(table.read_text().replace("p200", "p3").replace("p201", "p100"))
    again = write_bands(tmp_path / "b", {"validation": [7, 300]}, patient="X{}")
    data = Dataset(repsnet.ingest([table, again], tmp_path / "dataset").uri)
    held = {case.study.id for case in held_out_cases([good.model], data, "validation")}
    assert {case.study.id for case in data.cases()} - held == {"S200", "S7"}

    indexed = shutil.copytree(good.run, tmp_path / "indexed")
    repsnet.index(indexed, bands, all_splits=True)
    result = repsnet.promote(good.run, indexed, bands)
    assert (result.promoted, result.patients, result.left_out) == (False, 0, 45)


@pytest.mark.long
def test_a_model_that_was_refitted_has_no_held_out_validation_data(bands, good, tmp_path):
    refitted = trained(bands, tmp_path / "run", "train.refit=true")
    assert "--split test" in repsnet.promote(refitted.run, good.run, bands).reasons[0]
    other = repsnet.ingest(write_bands(tmp_path / "s", {"validation": [91]}), tmp_path / "d").uri
    assert not held_out_cases([refitted.model], Dataset(other), "validation")
    on_test = repsnet.promote(refitted.run, good.run, bands, split="test")
    assert (on_test.patients, "test data" in on_test.warnings[0]) == (len(SPLITS["test"]), True)


def test_of_two_promotions_at_once_the_later_is_refused(good, bands, tmp_path, monkeypatch):
    to, judge = str(tmp_path / "production"), job.judge

    def overtaken(*arguments):
        monkeypatch.setattr(job, "judge", judge)
        assert repsnet.promote(good.run, to, bands, to=to).promoted
        return judge(*arguments)

    monkeypatch.setattr(job, "judge", overtaken)
    result = repsnet.promote(good.run, to, bands, to=to)
    assert (result.promoted, "meanwhile" in result.reasons[0]) == (False, True)
    assert Registry.at(to).versions == [1]


def test_a_promotion_that_dies_changes_nothing(good, half_blind, bands, tmp_path, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    served = shutil.copytree(half_blind.run, tmp_path / "served")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Registry, "record", die)
        repsnet.promote(good.run, served, bands, to=served)
    assert in_service(served) == half_blind.fingerprint
    assert repsnet.promote(good.run, served, bands, to=served).version.endswith("0002")


def test_a_model_that_was_rolled_back_is_not_promoted_again(good, bands, registry):
    repsnet.rollback(registry)
    result = repsnet.promote(good.run, registry, bands)
    assert (result.promoted, "--version 2" in result.reasons[0]) == (False, True)
    assert repsnet.rollback(registry, 2).model == good.fingerprint
    assert repsnet.promote(good.run, registry, bands).promoted
    assert Registry.at(registry).versions == [1, 2]


def test_a_removed_patient_stays_out_of_every_version(bands, registry, tmp_path):
    repsnet.index(registry, remove_patients=["P4"])
    later = trained(bands, tmp_path / "run", "seed=5")
    assert "patient:P4" in owners(later.run)
    assert repsnet.promote(later.run, registry, bands).promoted
    versions = sorted(Path(registry, "versions").iterdir())
    assert [owners(later.run) - owners(one) for one in versions] == [{"patient:P4"}] * 3


def test_mistakes_are_refused_before_any_scoring(good, half_blind, bands, registry, tmp_path):
    def refused(message, *arguments, **options):
        with pytest.raises(repsnet.RepsNetError, match=message):
            repsnet.promote(*arguments, bands, **options)

    refused("no such model", good.run, tmp_path / "typo", to=tmp_path / "new")
    refused("another model in service", half_blind.run, half_blind.run, to=registry)
    refused("is a dataset", good.run, good.run, to=bands)
    refused("give validation or test", good.run, good.run, split="train")
    record = Path(registry, "registry.json")
    record.write_text(record.read_text().replace('"version": 1', '"version": 9', 1))
    refused("newer repsnet", good.run, registry)
    record.write_text("[")
    refused("is damaged", good.run, registry)


def test_a_scheduled_pipeline_trains_only_when_something_is_new(bands, tmp_path, capsys):
    dataset, to = shutil.copytree(bands, tmp_path / "dataset"), tmp_path / "out" / "production"

    def run(*overrides):
        arguments = ["debug", dataset, tmp_path / "out", *PLANNED, *overrides, "--promote-to", to]
        status, printed = command(capsys, "pipeline", *arguments, "--local", "--json")
        assert not status
        return repsnet.Pipeline.model_validate_json(printed)

    first, again = run(), run()
    assert (again.run, again.skipped) == (first.run, ["ingest", "train", "evaluate"])
    assert again.promotion.version == first.promotion.version

    repsnet.ingest(write_bands(tmp_path / "more", {"train": range(200, 209)}), dataset, append=True)
    second = run()
    assert second.run.endswith("rounds/0002/run")
    assert in_service(to) == second.evaluation.model != first.evaluation.model

    repsnet.index(to, remove_patients=["P4"])
    third = run()
    assert owners(second.run) - owners(third.run) == {"patient:P4"}
    assert Dataset(third.dataset).count() == Dataset(dataset).count() - 1
    assert third.promotion.promoted

    refused = run("model.blind=true")
    assert not refused.promotion.promoted
    assert in_service(to) == in_service(third.promotion.version)
    assert json.loads(Path(refused.run).with_name("promotion.json").read_bytes())["reasons"]


@pytest.mark.long
def test_a_retry_finishes_its_round_before_it_takes_in_more(bands, tmp_path, monkeypatch):
    def one_more_report(_worklist, _pacs, dataset, _options):
        taken.append(200 + len(taken))
        table = write_bands(tmp_path / str(taken[-1]), {"train": taken[-1:]})
        repsnet.ingest(table, dataset, append=True)

    def die(*_):
        raise KeyboardInterrupt

    def run():
        return repsnet.pipeline("debug", data, tmp_path / "out", PLANNED, worklist="db", local=True)

    taken, data = [], shutil.copytree(bands, tmp_path / "dataset")
    monkeypatch.setattr(pipeline, "_add_signed_reports", one_more_report)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "_evaluate", die)
        run()
    assert (run().skipped, len(taken)) == (["ingest", "train"], 1)
    assert (run().skipped, len(taken)) == ([], 2)


@pytest.mark.long
def test_on_a_cluster_the_models_answer_on_ray(ray_cluster, good, half_blind, bands, bucket):
    result = repsnet.promote(good.run, half_blind.run, bands, to=bucket)
    assert (result.promoted, result.scores[0].candidate) == (True, 1)
    assert not repsnet.promote(half_blind.run, bucket, bands).promoted
