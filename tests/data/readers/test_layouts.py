"""Collections of which we have no copy, on small ones written after their descriptions."""

import gzip
import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from repsnet.data.options import IngestOptions
from repsnet.data.readers.layouts import LAYOUTS
from repsnet.data.readers.source import Source
from repsnet.data.rows import IngestLog
from repsnet.errors import RepsNetError


@pytest.fixture
def write(source, tmp_path):
    """Writes a collection. A number stands for the picture of that shade."""

    def make(files):
        for name, content in files.items():
            if isinstance(content, int):
                content = (source / f"{content}.png").read_bytes()
            path = tmp_path / "collection" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "collection"

    return make


@pytest.fixture
def read(write, ingested):
    """The detected format, and (shades, split, answer) of every example."""

    def run(files, given="", **options):
        dataset = ingested(write(files) / given, validation_fraction=0, **options)
        return dataset, sorted(
            (
                [dataset.image(i.sha256).getpixel((0, 0)) for i in case.study.images],
                e.split,
                e.answer,
            )
            for case in dataset.cases()
            for e in case.examples
        )

    return run


def test_slake(read, examples):
    def asked(qid, image, answer, language="en"):
        return {
            **{"qid": qid, "img_name": f"xmlab{image}/source.jpg", "q_lang": language},
            **{"question": f"Organ {qid}?", "answer": answer, "content_type": "Organ"},
        }

    files = {
        "Slake1.0/train.json": json.dumps(
            [asked(1, 1, "Liver"), asked(2, 1, "肝", "zh"), asked(5, 1, "")]
        ),
        "Slake1.0/validate.json": json.dumps([asked(3, 2, 2)]),
        "Slake1.0/test.json": json.dumps([asked(4, 3, "None")]),
        "Slake1.0/imgs/xmlab1/question.json": json.dumps([asked(1, 1, "Liver")]),
        **{f"Slake1.0/imgs/xmlab{n}/source.jpg": n for n in (1, 2, 3)},
    }
    dataset, rows = read(files, where=["q_lang=en"])
    assert dataset.summary.format == "slake"
    assert rows == [([1], "train", "Liver"), ([2], "validation", "2"), ([3], "test", "None")]
    assert {(e.kind, e.category) for e in examples(dataset)} == {("closed", "organ")}
    assert (dataset.summary.sources[0].read, len(read(files)[1])) == (5, 4)


def test_vqa_med_2019_counts_each_question_once(read, examples):
    train, test = "ImageClef-2019-VQA-Med-Training", "VQAMed2019Test/VQAMed2019_Test"
    dataset, rows = read(
        {
            f"{train}/All_QA_Pairs_train.txt": 'synpic1|plane?|axial\r\nsynpic1|"it"?|cyst',
            f"{train}/QAPairsByCategory/C2_Plane_train.txt": "synpic1|plane?|axial\n",
            f"{train}/train_ImageIDs.txt": "synpic1\n",
            f"{train}/Train_images/synpic1.jpg": 1,
            f"{test}_Questions.txt": "synpic2|what?\n",
            f"{test}_Questions_w_Ref_Answers.txt": "synpic2|abnormality|what?|(old) scar#mass\n",
            f"{test}_Images/synpic2.jpg": 2,
        }
    )
    assert (dataset.summary.format, dataset.summary.left_out) == ("vqa-med", [])
    assert rows == [([1], "train", "axial"), ([1], "train", "cyst"), ([2], "test", "(old) scar")]
    assert {e.answer: (e.category, e.alternatives) for e in examples(dataset)} == {
        "axial": ("plane", ()),
        "cyst": (None, ()),
        "(old) scar": ("abnormality", ("mass", "scar")),
    }


@pytest.mark.parametrize("given", ["", "Questions.txt", "ReferenceAnswers.txt"])
def test_vqa_med_since_2020_has_its_test_answers_apart(read, examples, given):
    prefix = "Task1-VQA-2021-TestSet-"
    files = {
        f"{prefix}Questions.txt": "synpic1|what is it?\nsynpic2|and this?\nsynpic3|and this?\n",
        f"{prefix}ReferenceAnswers.txt": "synpic2| cyst|a round lucency\nsynpic1|scar\n",
        "Task2-VQG-2021-Test-ReferenceQuestions.txt": "synpic1|is it a scar?|is it old?\n",
        **{f"VQA-500-Images/synpic{n}.jpg": n for n in (1, 2, 3)},
    }
    dataset, rows = read(files, given and prefix + given)
    assert rows == [([1], "test", "scar"), ([2], "test", "cyst")]
    assert examples(dataset)[1].alternatives == ("a round lucency",)
    assert [row.cause for row in dataset.summary.left_out] == ["no reference answer"]


def test_a_vqa_med_line_with_a_bar_too_many_is_a_fault(read):
    lines = "synpic1|a?|b\nsynpic1|c?|d\nsynpic1|e|f?|g\n"
    with pytest.raises(RepsNetError, match=r"line 3: the line is not image\|question\|answer"):
        read({"All_QA_Pairs_val.txt": lines, "synpic1.jpg": 1})


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("CaptionPrediction{}2018-Captions.csv", '{0}\t"Halo" sign, left\n'),
        ("{}_Set_Caption.csv", '{0}|"Halo" sign, left\n'),
        (
            "ImageCLEFmedCaption_2022_caption_prediction_{}.csv",
            'ID\tcaption\n{0}\t"Halo" sign, left\n',
        ),
        ("{}_captions.csv", 'ID,Caption\n{0},"""Halo"" sign, left"\n'),
    ],
    ids=["2018", "bars", "2022", "2024"],
)
def test_imageclef(read, name, lines):
    dataset, rows = read(
        {
            name.format("Training"): lines.format("pone.01.g001"),
            name.format("Validation"): lines.format("pone.01.g002"),
            "ImageCLEFmedCaption_2022_concept_detection_train.csv": "pone.01.g001\tC001; C002\n",
            "a/pone.01.g001.jpg": 1,
            "b/pone.01.g002.jpg": 2,
        }
    )
    assert dataset.summary.format == "imageclef"
    assert rows == [([1], "train", '"Halo" sign, left'), ([2], "validation", '"Halo" sign, left')]
    assert [case.study.id for case in dataset.cases()] == ["pone.01.g001", "pone.01.g002"]


def test_roco_as_its_script_downloads_it(read):
    link = "ROCO_00001\twget -r ftp://example.org/ab/PMC17.tar.gz -P /path/to/Dir\tfig.1.jpg\n"
    dataset, rows = read(
        {
            "data/train/radiology/captions.txt": "ROCO_00001\t Axial CT\u2028of a | cyst.\n",
            "data/train/radiology/dlinks.txt": link,
            "data/train/radiology/images/PMC17_fig.1.jpg": 1,
            "data/test/radiology/captions.txt": "ROCO_00002\t A chest film.\n",
            "data/test/radiology/images/ROCO_00002.jpg": 2,
            "data/test/non-radiology/captions.txt": "ROCO_00003\t A photograph.\n",
        }
    )
    assert dataset.summary.format == "roco"
    assert rows == [([1], "train", "Axial CT\u2028of a | cyst."), ([2], "test", "A chest film.")]
    assert any("non-radiology" in note for note in dataset.summary.notes)


@pytest.mark.parametrize(
    "table",
    [
        "image\tcaption\n1.png\tA film.\n",
        "image1\tcaption\n1.png\tA film.\n",
        "id,caption,image\n7,A film.,1.png\n",
    ],
)
def test_a_users_own_caption_table_is_not_taken_for_a_collection(read, table):
    dataset, rows = read({"captions.csv": table, "1.png": 1})
    assert (dataset.summary.format, rows[0][2]) == ("table", "A film.")


REPORT = """   FINAL REPORT
 INDICATION:  ___F with cough

 PA AND LATERAL VIEWS OF THE CHEST:

 The lungs
 are clear.

 IMPRESSION: Normal.
"""


@pytest.mark.parametrize("zipped", [False, True], ids=["reports in folders", "reports in a zip"])
def test_mimic_cxr(read, write, zipped):
    first, second = "files/p10/p10000001/s50000001", "files/p11/p11000002/s50000002"
    reports = {f"{name}.txt": REPORT for name in (first, second, "files/p11/p11000002/s50000003")}
    reports["files/p10/p10000001/s50000004.txt"] = "IMPRESSION: Unchanged."
    splits = (
        "dicom_id,study_id,subject_id,split\naa,50000001,10000001,train\n"
        "cc,50000002,11000002,validate\ndd,50000004,10000001,train\n"
    )
    views = (
        "dicom_id,study_id,ViewPosition,StudyDate\n"
        "aa,50000001,LATERAL,21800506\nbb,50000001,PA,21800506\n"
    )
    files = {
        **{f"{first}/aa.jpg": 1, f"{first}/bb.jpg": 2, f"{first}/bb.dcm": 9, f"{second}/cc.jpg": 3},
        "files/p10/p10000001/s50000004/dd.jpg": 4,
        "mimic-cxr-2.0.0-split.csv.gz": gzip.compress(splits.encode()),
        "mimic-cxr-2.0.0-metadata.csv": views,
    }
    folder = write(files)
    with pytest.raises(RepsNetError, match=r"no reports.*mimic-cxr-reports\.zip"):
        read({})
    if zipped:
        with zipfile.ZipFile(folder / "mimic-cxr-reports.zip", "w") as archive:
            for name, text in reports.items():
                archive.writestr(name, text)
    dataset, rows = read({} if zipped else reports, keep=["StudyDate"])
    study = next(dataset.cases("train")).study
    assert dataset.summary.format == "mimic-cxr"
    assert rows == [
        ([2, 1], "train", "The lungs are clear."),
        ([3], "validation", "The lungs are clear."),
    ]
    assert (study.id, study.patient_id, study.context) == (
        "s50000001",
        "p10000001",
        "___F with cough",
    )
    assert ([i.view for i in study.images], study.metadata) == (
        ["pa", "lateral"],
        {"StudyDate": "21800506"},
    )
    assert dataset.summary.sources[0].left_out == {
        "its images were not downloaded": 1,
        "no findings": 1,
    }


@pytest.mark.parametrize("layout", ["vqa-med", "imageclef"])
@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.lists(st.sampled_from(["synpic1", "a b", *'||\t"#() ']), max_size=7), max_size=6)
)
def test_every_line_becomes_a_row_or_is_accounted_for(tmp_path, layout, pieces):
    lines = ["synpic1|what is it?|a cyst", *map("".join, pieces)]
    (tmp_path / "train.txt").write_text("\n".join(lines))
    log = IngestLog()
    rows = list(LAYOUTS[layout].read(Source(str(tmp_path / "train.txt")), IngestOptions(), log))
    written = [line for line in lines if line.strip(" \t|")]
    assert len(rows) + len(log.faults) + len(log.expected) == len(written)
    assert all(row.answers[0].answer.strip() for row in rows)
