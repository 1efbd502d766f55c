import datetime
import gzip
import io
import json
import unicodedata
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from repsnet.errors import RepsNetError

RUSSIAN = "Легкие без очаговых и инфильтративных теней."
ANSWER = 'Café-au-lait, 1.5 cm; "round"'
QUOTED = '"Café-au-lait, 1.5 cm; ""round"""'
CSV = f"image,answer\n1.png,{QUOTED}\n2.png,None\n"
RECORDS = [{"image": "1.png", "answer": ANSWER}, {"image": "2.png", "answer": "None"}]
LINES = "\n".join(map(json.dumps, RECORDS))
ROWS = [list(record.values()) for record in RECORDS]
COLUMNS = {"image": ["1.png", "2.png"], "answer": [ANSWER, "None"]}

TEXT_FILES = {
    "plain.csv": CSV.encode(),
    "excel-utf8.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel-western.csv": CSV.encode("cp1252"),
    "old-mac.csv": CSV.replace("\n", "\r").encode(),
    "unicode.txt": f"image\tanswer\n1.png\t{QUOTED}\n2.png\tNone".encode("utf-16"),
    "unquoted.tsv": f"image\tanswer\n1.png\t{ANSWER}\n2.png\tNone".encode(),
    "semicolons.csv": f"sep=;\nImage; Answer\n1.png; {QUOTED}\n;\n2.png; None".encode(),
    "titled.csv": f"Export, May\n\n{CSV}image,answer\n".encode(),
    "trailing.csv": f"image,answer\n1.png,{QUOTED},\n2.png,None,\n".encode(),
    "invisible.csv": CSV.replace(" cm", "\xa0cm").replace("None", "None\0").encode(),
    "list.json": json.dumps(RECORDS).encode("utf-8-sig"),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}).encode(),
    "lines.jsonl": f"{LINES}\n\n".encode(),
    "lines.json": LINES.encode(),
    "mac-accents.csv": unicodedata.normalize("NFD", CSV).encode(),
    "as-text.csv": CSV.replace("None", '="None"').encode(),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "grid.json": json.dumps([list(COLUMNS), *ROWS]).encode(),
    "by-id.json": json.dumps(dict(enumerate(RECORDS))).encode(),
    "lists.json": json.dumps(COLUMNS).encode(),
    "pandas.json": json.dumps({k: dict(enumerate(v)) for k, v in COLUMNS.items()}).encode(),
    "pandas-split.json": json.dumps({"columns": list(COLUMNS), "data": ROWS}).encode(),
}


@pytest.mark.parametrize("name", TEXT_FILES)
def test_every_way_of_saving_a_table_gives_the_same_text(source, ingested, examples, name):
    (source / name).write_bytes(TEXT_FILES[name])
    assert [example.answer for example in examples(ingested(source / name))] == [ANSWER, "None"]


def test_a_workbook_is_read_as_excel_shows_it(source, ingested, examples):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Cases")
    for row in (
        ["Spring export"],
        ["Patient ID", "Image", "Answer"],
        [7, "1.png", 4.0],
        [None, "2.png", 0.55],
        ["#N/A", "3.png", datetime.datetime(2020, 1, 2)],
    ):
        sheet.append(row)
    sheet.merge_cells("A3:A4")
    sheet["A3"].number_format, sheet["C4"].number_format = "0000", "0%"
    workbook.save(source / "cases.xlsx")
    (source / "~$cases.xlsx").write_bytes(b"lock")
    dataset = ingested(source)
    assert [example.answer for example in examples(dataset)] == ["4", "55%", "2020-01-02"]
    assert [case.study.patient_id for case in dataset.cases()] == ["0007", "0007", None]


def test_a_hugging_face_export_gives_images_splits_and_label_names(source, ingested, shades):
    features = {"label": {"_type": "ClassLabel", "names": ["normal", "effusion"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (source / "data").mkdir()
    (source / "dataset_infos.json").write_text("{}")
    for name, rows in {"train": [(1, 0), (1, 1)], "validation": [(2, 0)], "test": [(3, 1)]}.items():
        records = [
            {
                "image": {"bytes": (source / f"{n}.png").read_bytes(), "path": "x.png"},
                "label": label,
            }
            for n, label in rows
        ]
        path = source / "data" / f"{name}-00000-of-00001.parquet"
        pq.write_table(pa.Table.from_pylist(records, metadata=metadata), path)
    dataset = ingested(source)
    assert dataset.splits == {"train": 2, "validation": 1, "test": 1}
    assert shades(dataset) == [[3], [1], [2]]
    assert [e.answer for e in next(dataset.cases("train")).examples] == ["normal", "effusion"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"image,answer\n", "no rows"),
        ("t.csv", b'image,answer\n1.png,"open\n2.png,b\n', "row 2: a quoted cell"),
        ("t.csv", b"image,answer\n1.png,big, round\n", "row 2: more cells"),
        ("t.csv", b"image,answer,context\n1.png,big, round,\n2.png,a,\n", "row 2: more cells"),
        ("t.csv", f"image,answer\n1.png,{RUSSIAN}\n".encode("cp1251"), "--encoding"),
        ("t.csv", CSV.encode("utf-16")[:-1], "cut short"),
        ("t.csv.gz", gzip.compress(CSV.encode())[:-9], "cut short"),
        ("t.csv", b"image,answer\n1.png," + b"a" * 100_001, "over 100,000 characters"),
        ("t.json", b'[{"image": "1.png", "answer": "a", "answer": "b"}]', "stands twice"),
        ("t.json", b'{"image": ["1.png", "2.png"], "answer": ["a"]}', "differ in length"),
        ("t.json", b'[{"answer": ' + b"1" * 5000 + b"}]", "thousands of digits"),
        ("t.json", b"// mine\n[]", "has no comments"),
        ("t.json", b'[{"image": "1.png", "answer": "a", "mrn": 1.2e17}]', "rounded"),
        ("t.jsonl", LINES.encode() + b"\n" + b"[" * 33 + b"]" * 33, "line 3: the JSON is nested"),
        ("t.csv", b"\x01\x02\x03\x00\x05", "Save it as UTF-8"),
        ("t.json", b'[{"image": "1.png",\n}]', "line 2: not valid JSON"),
        ("t.json", b"[" * 100_000, "nested too deeply"),
        ("t.json", b'[{"image": "1.png", "answer": {"a": 1}}, 3]', "2 rows cannot"),
        ("t.json", b'[{"image": "1.png", "answer": "\\ud83d"}]', "broken Unicode"),
        ("t.jsonl", LINES.encode() + b'\n{"ima', "line 3: not valid JSON"),
        ("t.parquet", b"PAR1 and no more", "damaged"),
        ("t.parquet", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("t.xlsx", b"PK\x03\x04 and no more", "not a readable"),
        ("t.xls", b"\xd0\xcf\x11\xe0", r"Save it as \.xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_cause(source, ingested, name, data, message):
    (source / name).write_bytes(data)
    with pytest.raises(RepsNetError, match=message):
        ingested(source / name)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[(RUSSIAN, "cp1251"), ("両肺に異常なし", "Shift-JIS"), ("Płuca", "windows-1250")],
        *[("°±µ±°§¶", "cp1252"), ("é", "latin1"), ("é", "macroman"), ("a", "utf-16-be")],
        *[("é", "utf-8-sig"), ("폐", "cp949"), ("肺", "gbk"), ("肺", "big5"), ("é", "cp850")],
    ],
)
def test_a_named_encoding_is_used(source, ingested, examples, text, encoding):
    (source / "t.csv").write_bytes(f"image,answer\n1.png,{text}\n".encode(encoding))
    assert examples(ingested(source, encoding=encoding))[0].answer == text
    with pytest.raises(RepsNetError, match="no such encoding"):
        ingested(source, encoding="klingon")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Herzgröße regelrecht, mäßige Stauung, keine Auffälligkeit.", "mac_roman"),
        ("Coração de dimensões normais. Não há derrame.", "mac_roman"),
        ("норма", "cp1251"),
        ("Zagęszczenia miąższowe w płucu prawym, kąty przeponowo-żebrowe wolne.", "cp1250"),
    ],
)
def test_text_that_fits_another_code_page_better_is_refused(
    source, ingested, examples, text, encoding
):
    (source / "t.csv").write_bytes(f'image,answer\n1.png,"{text}"\n'.encode(encoding))
    with pytest.raises(RepsNetError, match="--encoding"):
        ingested(source)
    assert examples(ingested(source, encoding=encoding))[0].answer == text


@pytest.mark.parametrize("text", ["Herzgröße mäßig.", "Não há derrame.", "Små, højre.", "30° ±2"])
def test_western_text_is_read_beside_its_rivals(source, ingested, examples, text):
    (source / "t.csv").write_bytes(f'image,answer\n1.png,"{text}"\n'.encode("cp1252"))
    dataset = ingested(source)
    assert examples(dataset)[0].answer == text
    assert any("read as Windows-1252" in note for note in dataset.summary.notes)


def test_utf_8_stays_utf_8_whatever_is_named_for_other_files(source, ingested, examples):
    (source / "t.csv").write_bytes("image,answer\n1.png,NAµ;NA{é\n".encode())
    for encoding in (None, "cp1251"):
        assert examples(ingested(source, encoding=encoding))[0].answer == "NAµ;NA{é"


def workbook_with(path, rows, old=b"", new=b""):
    """A workbook whose sheet's XML is changed, as another program might have written it."""
    workbook, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    workbook.save(saved)
    with zipfile.ZipFile(saved) as plain, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as out:
        assert old in plain.read("xl/worksheets/sheet1.xml")
        for name in plain.namelist():
            data = plain.read(name)
            out.writestr(name, data.replace(old, new, 1) if name.endswith("sheet1.xml") else data)
    return path


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'ref="A1:B3"', b'ref="A1"'),
        (b'ref="A1:B3"', b'ref="A1:XFD1048576"'),
        (b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="C1:XFD1048576"/></mergeCells>'),
    ],
)
def test_the_size_that_a_sheet_claims_does_not_matter(source, ingested, examples, old, new):
    path = workbook_with(source / "t.xlsx", [list(COLUMNS), *ROWS], old, new)
    assert [example.answer for example in examples(ingested(path))] == [ANSWER, "None"]


def test_a_workbook_with_entities_or_a_rounded_id_is_refused(source, ingested):
    rows = [["image", "answer", "mrn"], ["1.png", "a", 1234567890123456]]
    with pytest.raises(RepsNetError, match="spreadsheet rounded"):
        ingested(workbook_with(source / "t.xlsx", rows))
    entity = b'<!DOCTYPE w [<!ENTITY a "b">]><worksheet'
    with pytest.raises(RepsNetError, match="not a readable"):
        ingested(workbook_with(source / "t.xlsx", rows, b"<worksheet", entity))


@pytest.mark.parametrize(
    ("limit", "value", "names"),
    [
        ("MAX_TABLE_BYTES", 20_000, "csv csv.gz json xlsx"),
        ("MAX_ROWS", 1000, "csv json jsonl xlsx parquet"),
        ("MAX_CELLS", 1000, "csv xlsx"),
    ],
)
def test_a_table_over_a_limit_is_refused(source, ingested, monkeypatch, limit, value, names):
    row = ["1.png", "Nothing abnormal is seen."]
    records = [dict(zip(COLUMNS, row, strict=True))] * 1001
    text = "image,answer\n" + f"{','.join(row)}\n" * 1001
    (source / "t.csv").write_text(text)
    (source / "t.csv.gz").write_bytes(gzip.compress(text.encode()))
    (source / "t.json").write_text(json.dumps(records))
    (source / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    pq.write_table(pa.Table.from_pylist(records), source / "t.parquet")
    assert workbook_with(source / "t.xlsx", [list(COLUMNS), *[row] * 1001]).stat().st_size < 20_000
    monkeypatch.setattr(f"repsnet.data.limits.{limit}", value)
    for suffix in names.split():
        with pytest.raises(RepsNetError, match="the table has over"):
            ingested(source / f"t.{suffix}")
