import json
import tarfile

import pytest

from repsnet.data.options import IngestOptions
from repsnet.data.readers.layouts import LAYOUTS
from repsnet.data.readers.source import Source
from repsnet.data.rows import IngestLog
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.errors import RepsNetError


@pytest.fixture
def collection(source, table):
    table(
        "uid,MeSH,image,indication,comparison,findings,impression",
        [1, "Nodule/left;Mass", "PA and lateral", "Cough", "", "One nodule.", "Nodule."],
        [2, "normal", "PA", "", "", "Nothing amiss.", ""],
        [3, "normal", "PA", "", "", "", "Normal."],
        [4, "normal", "PA", "", "", "All is well.", "Normal."],
        name="indiana_reports.csv",
    )
    table(
        "uid,filename,projection",
        ["1.0", "11.dcm.png", "Lateral"],
        *([uid, f"{uid}.dcm.png", "Frontal"] for uid in (1, 2, 3, 4)),
        name="indiana_projections.csv",
    )
    splits = {"train": [{"id": "CXR1_IM-1"}], "test": [{"id": "CXR2_IM-2"}]}
    (source / "annotation.json").write_text(json.dumps(splits))
    return source


def test_a_study_has_its_frontal_view_first_with_indication_and_codes(collection, ingested, shades):
    dataset = ingested(collection)
    (case,) = dataset.cases("train")
    assert shades(dataset) == [[1, 11], [2]]
    assert (case.study.context, case.study.metadata) == ("Cough", {"mesh": "Nodule/left;Mass"})
    assert [(e.question, e.answer, e.kind) for e in case.examples] == [
        (FINDINGS_QUESTION, "One nodule.", "open")
    ]


def test_reports_without_findings_or_a_split_are_listed_without_a_flag(collection, ingested):
    (collection / "3.png").unlink()
    assert [(row.where, row.cause) for row in ingested(collection).summary.left_out] == [
        ("indiana_reports.csv, row 4", "no findings"),
        ("indiana_reports.csv, row 5", "not in the splits of annotation.json"),
    ]


def test_other_sections_come_on_request(collection, ingested):
    summary = ingested(collection, sections=["findings", "Impression"], resplit=True).summary
    assert (summary.studies, summary.examples, summary.questions) == (4, 6, 2)
    with pytest.raises(RepsNetError, match='no section "summary"'):
        ingested(collection, sections=["summary"])


def test_a_missing_image_or_report_is_a_fault(collection, ingested):
    (collection / "11.png").unlink()
    with (collection / "indiana_projections.csv").open("a") as file:
        file.write("9,9.dcm.png,Frontal\nn/a,8.dcm.png,Frontal\n")
    with pytest.raises(RepsNetError, match="3 rows cannot be used") as raised:
        ingested(collection)
    for fault in ("row 8: needs", '"11.dcm.png" not found', "uid 9: no such report"):
        assert fault in str(raised.value)


def report(uid, findings, *images):
    parents = "".join(f'<parentImage id="{image}"/>' for image in images)
    return (
        f'<eCitation><uId id="CXR{uid}"/><AbstractText Label="INDICATION">Cough</AbstractText>'
        f'<AbstractText Label="FINDINGS">{findings}</AbstractText><MeSH><major>Mass</major>'
        f"<major>Scar</major><automatic>wires</automatic></MeSH>{parents}</eCitation>"
    )


@pytest.mark.parametrize("packed", [False, True], ids=["unpacked", "archive"])
def test_the_xml_reports_are_found_with_their_images(source, ingested, shades, packed):
    (source / "7.png").rename(source / "CXR1_1_IM-0001-3001.png")
    reports = source.parent / "unpacked" if packed else source / "ecgen-radiology"
    reports.mkdir()
    (reports / "1.xml").write_text(
        report(1, "Under &lt;1 cm.", "CXR1_1_IM-0001-3001", "CXR1_1_IM-2")
    )
    (reports / "2.xml").write_text(report(2, "Clear."))
    (reports / "3.xml").write_text(report(3, "Clear.")[:-9])
    if packed:
        with tarfile.open(source / "NLMCXR_reports.tgz", "w:gz") as archive:
            archive.add(reports, "ecgen-radiology")
    dataset = ingested(source, skip_bad=True)
    (case,) = dataset.cases()
    assert (dataset.summary.format, shades(dataset)) == ("iu-xray", [[7]])
    assert (case.examples[0].answer, case.study.context) == ("Under <1 cm.", "Cough")
    assert case.study.metadata == {"mesh": "Mass;Scar"}
    assert "Studies were read without 1 image not found." in dataset.summary.notes
    assert [row.cause for row in dataset.summary.left_out] == [
        "the XML is damaged or cut short",
        "no image was published",
    ]


def test_r2gens_file_is_enough_with_its_own_copies_of_the_images(source, ingested, shades):
    splits = {}
    for uid, split in enumerate(["train", "val", "test"], start=1):
        name = f"CXR{uid}_IM-000{uid}"
        (source / "images" / name).mkdir(parents=True)
        for at in (0, 1):
            (source / f"{10 * uid + at}.png").rename(source / "images" / name / f"{at}.png")
        paths = [f"{name}/0.png", f"{name}/1.png"]
        splits[split] = [{"id": name, "report": f"Report {uid}.", "image_path": paths}]
    (source / "annotation.json").write_text(json.dumps(splits))
    dataset = ingested(source)
    assert shades(dataset) == [[10, 11], [20, 21], [30, 31]]
    assert [(c.study.id, c.examples[0].answer) for c in dataset.cases("validation")] == [
        ("CXR2", "Report 2.")
    ]
    with pytest.raises(RepsNetError, match='no section "impression"'):
        ingested(source, sections=["impression"])


@pytest.mark.slow
def test_the_three_published_layouts_agree(real_data, tmp_path):
    original = real_data / "iu-xray"
    for image in (original / "images").iterdir():
        (tmp_path / image.name).symlink_to(image)

    def read(*names):
        """Each layout alone with the images, so that it can borrow nothing from another."""
        for name in names:
            (tmp_path / name).symlink_to(original / name)
        source, layout = Source(str(tmp_path)), LAYOUTS["iu-xray"]
        assert layout.detect(source)
        rows = {row.study_id: row for row in layout.read(source, IngestOptions(), IngestLog())}
        for name in names:
            (tmp_path / name).unlink()
        return rows

    def study(row):
        return row.answers, sorted(image.content for image in row.images), len(row.faults)

    tables = read("indiana_reports.csv", "indiana_projections.csv")
    xml, r2gen = read("NLMCXR_reports.tgz"), read("annotation.json")
    assert len(tables) == 2955
    assert tables.keys() == xml.keys() == r2gen.keys()
    for name, row in tables.items():
        assert study(row) == study(xml[name]) == study(r2gen[name]), name
        assert row.metadata == xml[name].metadata, name
    # The CSV has been through a spreadsheet, which took an indication like "+PPD" for a formula.
    differing = [row.context for name, row in tables.items() if row.context != xml[name].context]
    assert differing == ["#NAME?"] * 3


@pytest.mark.slow
def test_the_published_collection_gives_r2gens_split(real_data, ingested):
    dataset = ingested(real_data / "iu-xray")
    published = json.loads((real_data / "iu-xray" / "annotation.json").read_text())
    assert dataset.splits == {"train": 2069, "validation": 296, "test": 590}
    assert {case.study.id for case in dataset.cases("test")} == {
        row["id"].partition("_")[0] for row in published["test"]
    }
    assert len(dataset.summary.left_out) == 514
