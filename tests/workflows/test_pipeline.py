import json

import pytest

import repsnet
from repsnet.cli.main import main
from repsnet.data.options import IngestOptions
from repsnet.data.phantoms import write_phantoms
from repsnet.workflows.provenance import ingest_once, provenance_of

SHORT = ["train.epochs=1", "decoding.max_tokens=4"]


@pytest.fixture
def table(tmp_path):
    return write_phantoms(tmp_path / "source", 14, size=32, reports=False)


def ingested(source, folder, *, overwrite=False, job=None, **options):
    def ingest():
        repsnet.ingest(source, f"{folder}/dataset", overwrite=True, **options)

    origin = provenance_of(str(source), IngestOptions(**options))
    return ingest_once(origin, str(folder), job or ingest, overwrite)


@pytest.mark.slow
def test_only_what_is_missing_is_done(table, store, capsys):
    def skipped(**options):
        return repsnet.pipeline("debug", table, store, SHORT, local=True, **options).skipped

    assert skipped() == []
    assert skipped() == ["ingest", "train", "evaluate"]
    assert skipped(split="validation") == ["ingest", "train"]
    assert skipped(overwrite=True) == []
    with pytest.raises(SystemExit) as ended:
        main(["pipeline", "debug", str(table), store, *SHORT, "--local", "--json"])
    assert not ended.value.code
    result = json.loads(capsys.readouterr().out)
    assert result["evaluation"]["model"] == repsnet.load(result["model"]).fingerprint


@pytest.mark.slow
def test_a_dataset_can_be_the_source(phantom_dataset, tmp_path):
    result = repsnet.pipeline("debug", phantom_dataset, tmp_path, SHORT, local=True)
    assert (result.dataset, result.skipped) == (phantom_dataset, ["ingest"])
    with pytest.raises(repsnet.RepsNetError, match="ingested already"):
        repsnet.pipeline("debug", phantom_dataset, tmp_path, SHORT, resplit=True)


@pytest.mark.parametrize(
    ("output", "override", "message"),
    [
        ("out", "train.epoch=1", 'Did you mean "train.epochs"'),
        ("out", "data=other", "SOURCE and OUTPUT set this"),
        ("source/out", "seed=1", "inside the source"),
    ],
)
def test_a_mistake_is_caught_before_any_work(table, tmp_path, output, override, message):
    with pytest.raises(repsnet.RepsNetError, match=message):
        repsnet.pipeline("debug", table.parent, tmp_path / output, [override])
    assert not (tmp_path / output).exists()


@pytest.mark.parametrize("as_folder", [False, True])
def test_a_changed_source_or_flag_is_refused_by_name(table, tmp_path, as_folder):
    source = table.parent if as_folder else table
    assert ingested(source, tmp_path)
    assert not ingested(source, tmp_path)
    with pytest.raises(repsnet.RepsNetError, match="another --skip-bad"):
        ingested(source, tmp_path, skip_bad=True)
    with pytest.raises(repsnet.RepsNetError, match=r"not made from .*other\.csv"):
        ingested(tmp_path / "other.csv", tmp_path)
    table.write_text(table.read_text().replace("small", "large"))  # of the same size
    with pytest.raises(repsnet.RepsNetError, match="has changed since"):
        ingested(source, tmp_path)
    assert ingested(source, tmp_path, overwrite=True)


def test_a_source_may_be_deleted_once_it_is_ingested(table, tmp_path):
    ingested(table, tmp_path)
    table.unlink()
    assert not ingested(table, tmp_path)


def test_an_older_dataset_is_not_taken_for_one_whose_ingest_was_cut_short(table, tmp_path):
    def interrupted():
        raise KeyboardInterrupt

    ingested(table, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        ingested(table, tmp_path, overwrite=True, job=interrupted, skip_bad=True)
    assert ingested(table, tmp_path, skip_bad=True)


def test_an_older_dataset_outlives_an_ingest_that_is_refused(table, tmp_path):
    ingested(table, tmp_path)
    with pytest.raises(repsnet.RepsNetError, match=r"absent\.csv"):
        ingested(tmp_path / "absent.csv", tmp_path, overwrite=True)
    assert not ingested(table, tmp_path)
