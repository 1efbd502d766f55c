import csv
import shutil

import pytest
from PIL import Image

from repsnet.data.audit import inspect_dataset
from repsnet.data.ingest import ingest
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.errors import RepsNetError, StorageUnavailableError

LONG = "The heart is normal in size and both of the lungs are clear."


@pytest.fixture
def faulty(source, table):
    (source / "cut.png").write_bytes((source / "1.png").read_bytes()[:45])
    return table(
        "image,answer,split",
        ["1.png", "secret", "train"],
        *([f"gone{n}.png", "secret", "train"] for n in range(8)),
        ["cut.png", "secret", "train"],
        ["2.png", "", "train"],
        ["3.png", "secret", "holdout"],
        ["4.png", "secret", ""],
    )


def test_all_faults_are_reported_together_and_nothing_is_written(faulty, tmp_path):
    with pytest.raises(RepsNetError) as caught:
        ingest(faulty, tmp_path / "out")
    message = str(caught.value)
    for part in (
        "12 rows cannot be used",
        'table.csv, row 3: image "gone0.png" not found',
        "3 more: image not found",
        'row 11: image "cut.png"',
        'row 12: "answer" is blank',
        "row 13: the split is not",
        "row 14: no split",
        "relative to the table",
        "--skip-bad",
    ):
        assert part in message
    assert "secret" not in message
    with pytest.raises(RepsNetError):
        inspect_dataset(tmp_path / "out")


def test_skipped_rows_are_printed_and_saved(faulty, ingested, capsys):
    summary = inspect_dataset(ingested(faulty, skip_bad=True).uri)
    places = {f"table.csv, row {n}" for n in range(3, 15)}
    printed = capsys.readouterr().err
    assert {row.where for row in summary.left_out} == places
    assert all(f"{place}:" in printed for place in places)
    assert (summary.examples, summary.images) == (1, 1)
    assert any("12 bad rows" in warning for warning in summary.warnings)


def test_every_row_is_kept_or_left_out_once_with_all_its_faults(source, table, ingested):
    (source / "cut.png").write_bytes(b"\x89PNG")
    rows = (
        ["1.png", "a", "train", "north"],
        ["1.png", "b", "train", "north"],
        ["gone.png|cut.png", "", "later", "north"],
        ["2.png", "a", "train", "north", "extra"],
        ["gone.png", "", "train", "south"],
    )
    path = table("image,answer,split,site", *rows)
    summary = ingested(path, where=["site=north"], skip_bad=True).summary
    (tally,) = summary.sources
    assert (tally.read, tally.kept, tally.bad, len(summary.left_out)) == (len(rows), 2, 2, 3)
    assert tally.left_out['outside the cohort by its "site"'] == 1
    (detail,) = [row.detail for row in summary.left_out if row.where.endswith("row 4")]
    assert all(part in detail for part in ("gone.png", "cut.png", "is blank", "the split is not"))


def test_a_failed_ingest_can_list_all_its_faults_in_a_file(faulty, ingested, tmp_path):
    for _ in range(2):
        with pytest.raises(RepsNetError, match="12 rows"):
            ingested(faulty, left_out=str(tmp_path / "rows.csv"))
    assert len(list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))) == 12
    with pytest.raises(RepsNetError, match="name a new file"):
        ingested(faulty, left_out=str(faulty))


def test_an_outage_of_the_store_is_not_a_bad_row(table, ingested, monkeypatch):
    def down(uri):
        raise StorageUnavailableError("no answer")

    monkeypatch.setattr("repsnet.imaging.sources.open_input", down)
    with pytest.raises(StorageUnavailableError):
        ingested(table("image,answer", ["1.png", "a"]), skip_bad=True)


def test_frames_and_long_studies_are_sampled_evenly(source, table, ingested, shades):
    first, *rest = (Image.new("L", (4, 4), 100 + n) for n in range(9))
    first.save(source / "loop.tif", save_all=True, append_images=rest)
    rows = [["loop", "loop.tif", "a"], *(["series", f"{n}.png", "b"] for n in range(9))]
    dataset = ingested(table("study_id,image,answer", *rows), max_images=3)
    assert shades(dataset) == [[101, 104, 107], [1, 4, 7]]
    assert any("sampled evenly" in note for note in dataset.summary.notes)


def test_skipping_every_row_is_still_an_error(table, ingested):
    with pytest.raises(RepsNetError, match="No usable row"):
        ingested(table("image,answer", ["gone.png", "a"]), skip_bad=True)


def test_the_fingerprint_follows_the_content_and_not_the_place(source, table, ingested, tmp_path):
    rows = [[f"{n}.png", "a"] for n in range(20)]
    first = ingested(table("image,answer", *rows))
    assert ingested(shutil.copytree(source, tmp_path / "moved")).fingerprint == first.fingerprint
    assert (
        ingested(table("image,answer", ["0.png", "b"], *rows[1:])).fingerprint != first.fingerprint
    )


def test_a_dataset_is_replaced_only_on_request_and_only_by_a_whole_one(source, table):
    table("image,answer", ["1.png", "a"])
    first = ingest(source, source / "out")
    with pytest.raises(RepsNetError, match="overwrite"):
        ingest(source, source / "out")
    with pytest.raises(RepsNetError, match="not found"):
        ingest(table("image,answer", ["gone.png", "a"]), source / "out", overwrite=True)
    assert inspect_dataset(source / "out") == first
    table("image,answer", ["1.png", "a"], ["2.png", "b"])
    assert ingest(source, source / "out", overwrite=True).examples == 2
    with pytest.raises(RepsNetError, match="a dataset already"):
        ingest(source / "out", source / "again")


def test_ids_are_unique_and_survive_added_rows(table, ingested, examples):
    rows = [["1.png", "q", "a"], ["1.png", "q", "b"], ["2.png", "q", "c"]]
    before = {e.answer: e.id for e in examples(ingested(table("image,question,answer", *rows)))}
    more = table("image,question,answer", ["3.png", "q", "d"], ["1.png", "r", "e"], *rows)
    after = {e.answer: e.id for e in examples(ingested(more))}
    assert len(set(after.values())) == 5
    assert before.items() <= after.items()


def test_the_sources_ids_are_kept_unless_they_repeat(table, ingested, examples):
    def ids(*given):
        rows = [[name, f"{n}.png", "a"] for n, name in enumerate(given)]
        return [example.id for example in examples(ingested(table("id,image,answer", *rows)))]

    assert ids("007", "8") == ["007", "8"]
    assert len(set(ids("7", "7")) - {"7"}) == 2


def test_rows_of_one_study_pool_their_images_and_count_its_report_once(table, ingested, shades):
    rows = ["s", "1.png", "PA", LONG], ["t", "3.png", "", LONG], ["s", "2.png", "LL", LONG]
    dataset = ingested(table("study_id,image,view,report", *rows))
    assert shades(dataset) == [[1, 2], [3]]
    assert [image.view for image in next(dataset.cases()).study.images] == ["pa", "ll"]
    assert dataset.summary.examples == 2
    assert any("counted once" in note for note in dataset.summary.notes)


@pytest.mark.parametrize("column", ["patient_id", "context", "metadata.site", "kind"])
def test_a_row_that_contradicts_an_earlier_one_leaves_no_trace(table, ingested, shades, column):
    path = table(
        f"study_id,image,answer,{column}",
        ["s", "1.png", "a", "open"],
        ["s", "2.png", "b", "closed"],
    )
    with pytest.raises(RepsNetError, match="row 3: an earlier row"):
        ingested(path)
    assert shades(ingested(path, skip_bad=True)) == [[1]]


def test_short_answers_are_closed_and_prose_is_open_unless_the_table_says(
    table, ingested, examples
):
    rows = [
        [f"{n}.png", *cells]
        for n in range(10)
        for cells in (
            ["Side?", "left lower lobe", ""],
            ["Findings?", LONG, ""],
            [f"Is sign {n} there?", "no", ""],
            ["Code?", "J18", "Open" if n else ""],
        )
    ]
    rows += [["0.png", text, LONG, ""] for text in ("Why is it dark?", FINDINGS_QUESTION)]
    path = table("image,question,answer,kind", *rows)
    kinds = {(e.question, e.kind) for e in examples(ingested(path))}
    assert {question for question, kind in kinds if kind == "open"} == {
        "Findings?",
        "Code?",
        FINDINGS_QUESTION,
    }
    assert len(kinds) == 15
