"""Whole reports, placeholders, split folders, and the shapes of LLaVA and COCO."""

import json

import pytest
from typer.testing import CliRunner

from repsnet.cli.main import app
from repsnet.data.dataset import Dataset
from repsnet.data.schema import CAPTION_QUESTION, FINDINGS_QUESTION
from repsnet.errors import RepsNetError


@pytest.fixture
def pairs(examples):
    return lambda dataset: [(example.question, example.answer) for example in examples(dataset)]


def saved(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def moved(source, shade, folder):
    (source / folder).mkdir(exist_ok=True)
    (source / f"{shade}.png").rename(source / folder / f"{shade}.png")
    return f"{folder}/{shade}.png"


@pytest.mark.parametrize(
    ("report", "message", "flags"),
    [
        (
            "HISTORY: Fieber.\nBEFUND: Frei.\nIMPRESSION: Gut.",
            'could be its findings or something else; pass --heading "findings=BEFUND"',
            ["findings=BEFUND"],
        ),
        ("HISTORY: Fieber.\nFrei.\nIMPRESSION: Gut.", '--heading "findings="', ["findings="]),
        (
            "Anamnese: Fieber. Befund: Frei. Beurteilung: Gut.",
            "--heading findings=Befund",
            ["indication=Anamnese", "findings=Befund", "impression=Beurteilung"],
        ),
    ],
)
def test_an_unknown_heading_is_refused_until_it_is_named(
    table, ingested, tmp_path, report, message, flags
):
    path = table("image,report", ["1.png", report])
    with pytest.raises(RepsNetError, match=message):
        ingested(path, headings=True)
    command = ["ingest", str(path), str(tmp_path / "out"), *(f"--heading={one}" for one in flags)]
    assert CliRunner().invoke(app, command).exit_code == 0
    (case,) = Dataset(tmp_path / "out").cases()
    assert [case.study.context, *(e.answer for e in case.examples)] == ["Fieber.", "Frei.", "Gut."]


def test_text_in_no_section_is_counted_and_can_be_placed(table, ingested):
    path = table("image,report", ["1.png", "HISTORY: Fever.\nDURATION: A week.\nFINDINGS: Clear."])
    assert any("1 report with text" in note for note in ingested(path, headings=True).summary.notes)
    (case,) = ingested(path, headings=True, heading_names={"Duration:": "history"}).cases()
    assert case.study.context == "Fever.\nA week."
    with pytest.raises(RepsNetError, match="goes one of findings"):
        ingested(path, heading_names={"findings": "Befund"})


def test_a_section_that_is_only_a_placeholder_is_blank_and_counted(table, ingested, pairs):
    rows = (
        ["1.png", "History: N/A. Findings: NaN. Impression: A mass.", "None"],
        ["2.png", "Findings: None. Impression: --", ""],
    )
    dataset = ingested(table("image,report,device", *rows), headings=True, fields=["device"])
    assert [answer for _, answer in pairs(dataset)] == ["A mass.", "None"]
    assert next(dataset.cases()).study.context is None
    assert dataset.summary.sources[0].left_out == {"its text is only a placeholder": 1}
    assert any("3 open answers of only a placeholder" in note for note in dataset.summary.notes)


def test_placeholders_do_not_make_reports_look_like_labels(table, ingested, examples):
    long = "The lungs are clear and the heart is of normal size."
    rows = [[f"{n}.png", "What is seen?", "nan" if n % 4 else long] for n in range(48)]
    found = examples(ingested(table("image,question,answer", *rows)))
    assert [(e.answer, e.kind) for e in found] == [(long, "open")] * 12


def test_the_images_folders_give_the_splits_where_the_table_does_not(source, table, ingested):
    folders = ["train", "Train_Images", "val2020", "test", "test", "test"]
    rows = [[moved(source, n, folder), "a"] for n, folder in enumerate(folders)]
    dataset = ingested(table("image,answer", *rows))
    assert dataset.splits == {"train": 2, "validation": 1, "test": 3}
    assert (
        ingested(table("image,answer,split", *([*row, "val"] for row in rows))).count("test") == 0
    )
    path = table("image,answer", *rows, [moved(source, 7, "stress test"), "a"])
    with pytest.raises(RepsNetError, match=r"row 8: no split.*--resplit"):
        ingested(path)
    assert ingested(path, resplit=True).count() == 7


def test_a_column_of_questions_called_text_is_not_taken_for_answers(source, ingested, pairs):
    asked = "Is there a mass?\nAnswer in one word."
    for column in ("label", "answer"):
        records = [{"image": "1.png", "text": f"<image>\n{asked}", column: "yes"}]
        assert pairs(ingested(saved(source / "t.json", records))) == [(asked, "yes")]
    records = [{"image": "1.png", "text": "A mass. Malignant?", "label": "mass"}]
    assert pairs(ingested(saved(source / "t.json", records)))[0][1] == "A mass. Malignant?"


@pytest.mark.parametrize(
    "record", [{"text": "Is it a mass?", "truth": "x"}, {"qid": 1, "text": "Name it", "label": "x"}]
)
def test_a_column_that_could_be_questions_or_answers_is_refused(source, ingested, pairs, record):
    path = saved(source / "t.json", [{"image": "1.png", **record}])
    with pytest.raises(
        RepsNetError, match=r"--column answer=text.*--column question=text"
    ) as error:
        ingested(path)
    assert pairs(ingested(path, columns={"answer": "text"})) == [(CAPTION_QUESTION, record["text"])]
    named = {"answer": "truth"} if "answer=NAME" in str(error.value) else {}
    assert pairs(ingested(path, columns={"question": "text", **named})) == [(record["text"], "x")]


TURNS = [("system", "Be brief."), ("human", "<image>\nA mass?"), ("gpt", "Yes.")]
TURNS += [("human", FINDINGS_QUESTION), ("gpt", "A mass.")]
CONVERSATION = [{"from": speaker, "value": text} for speaker, text in TURNS]
MESSAGES = [
    {
        "role": "user" if speaker == "human" else speaker,
        "content": [{"type": "image"}, {"text": text}],
    }
    for speaker, text in TURNS
]


@pytest.mark.parametrize("turns", [{"conversations": CONVERSATION}, {"messages": MESSAGES}])
def test_each_question_of_a_conversation_is_an_example(source, ingested, pairs, examples, turns):
    dataset = ingested(saved(source / "t.json", [{"id": "c", "image": "1.png", **turns}]))
    assert pairs(dataset) == [("A mass?", "Yes."), (FINDINGS_QUESTION, "A mass.")]
    assert [example.id for example in examples(dataset)] == ["c:1", "c:2"]


@pytest.mark.parametrize("turns", [CONVERSATION[:-1], CONVERSATION[2:4], [], "Hello", None])
def test_a_conversation_out_of_turn_is_a_fault(source, ingested, turns):
    with pytest.raises(RepsNetError, match='record 1: "conversations" is not'):
        ingested(saved(source / "t.json", [{"image": "1.png", "conversations": turns}]))


def test_a_conversation_beside_a_caption_is_refused_until_one_is_chosen(source, ingested):
    path = saved(
        source / "t.json", [{"image": "1.png", "caption": "A film.", "messages": MESSAGES}]
    )
    with pytest.raises(RepsNetError, match=r"conversation=messages.*answer=caption"):
        ingested(path)
    assert ingested(path, columns={"conversation": "messages"}).summary.examples == 2
    assert ingested(path, columns={"answer": "caption"}).summary.examples == 1


def coco(shades, captions):
    images = [{"id": n, "file_name": f"{shade}.png"} for n, shade in enumerate(shades)]
    annotations = [
        {"id": k, "image_id": n, "caption": text} for k, (n, text) in enumerate(captions)
    ]
    return {"licenses": [{"id": 1}], "images": images, "annotations": annotations}


def test_coco_captions_are_joined_to_their_images_and_splits(source, ingested, pairs, shades):
    for shade, folder in enumerate(["train2020", "train2020", "val2020"]):
        moved(source, shade, folder)
    first = source / "annotations" / "captions_train2020.json"
    saved(first, coco([0, 1], [(1, "A skull."), (1, "A head.")]))
    saved(first.with_name("captions_val2020.json"), coco([2], [(0, "A knee.")]))
    saved(first.with_name("instances_val2020.json"), coco([2], []))
    dataset = ingested(source)
    assert pairs(dataset) == [(CAPTION_QUESTION, t) for t in ("A skull.", "A head.", "A knee.")]
    assert (shades(dataset), dataset.splits["validation"]) == ([[1], [2]], 1)
    assert dataset.summary.sources[0].left_out == {"an image without a caption": 1}
    assert shades(ingested(first)) == [[1]]
    with pytest.raises(RepsNetError, match='annotation 2: no image has its "image_id"'):
        ingested(saved(first, coco([0], [(0, "A skull."), (5, "A head.")])))
