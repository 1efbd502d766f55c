"""Seeded property tests of the table parsers."""

import csv
import gzip
import io
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repsnet.data import limits
from repsnet.data.options import IngestOptions
from repsnet.data.readers.columns import header_names
from repsnet.data.readers.files import open_tables
from repsnet.data.readers.source import Source
from repsnet.data.readers.table import read_tables
from repsnet.data.rows import IngestLog
from repsnet.errors import RepsNetError
from repsnet.text.sections import split_sections

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
HEADER = ["image", "patient_id", "answer"]
PIECES = [*"ab07é肺,;|\t\n\"' \\{[", "None", "NA", "1.50"]
cells = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).map(str.strip)
rows = st.lists(st.tuples(*[cells.filter(bool)] * 3), min_size=1, max_size=4)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
line_ends = st.sampled_from(["\n", "\r\n", "\r"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def read(path, data):
    path.write_bytes(data)
    log = IngestLog()
    tables = open_tables(str(path), path.name, header_names(IngestOptions()), log)
    found = [tuple(map(record.text, HEADER)) for table in tables for record in table.records]
    assert not log.faults
    return found


def separated(rows, separator=",", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    return text.getvalue()


def workbook(rows):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(saved)
    return saved.getvalue()


@seeded
@given(rows, st.sampled_from(",;\t|"), st.booleans(), st.booleans(), line_ends, encodings)
def test_separated_text_comes_back_as_written(folder, rows, separator, quoted, titled, end, code):
    lines = [*([["Export, May; final"], []] if titled else []), HEADER, [], *rows]
    text = separated(lines, separator, csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL)
    assert read(folder / "t.csv", text.replace("\n", end).encode(code)) == rows


@seeded
@given(rows, st.sampled_from(["json", "jsonl"]), st.booleans(), st.booleans(), line_ends, encodings)
def test_json_comes_back_as_written(folder, rows, suffix, by_line, escaped, end, code):
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    documents = records if by_line else [records]
    indent = None if by_line else 1
    text = "\n".join(json.dumps(one, ensure_ascii=escaped, indent=indent) for one in documents)
    assert read(folder / f"t.{suffix}", text.replace("\n", end).encode(code)) == rows


@settings(seeded, max_examples=15)
@given(rows)
def test_a_workbook_comes_back_as_written(folder, rows):
    assert read(folder / "t.xlsx", workbook([HEADER, [], *rows])) == rows


ROWS = [("a.png", "007", 'Café, "round"'), ("b.png|c.png", "8", "[1]")]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SOUND = {
    "t.csv": separated([HEADER, *ROWS]).encode(),
    "t.tsv": separated([HEADER, *ROWS], "\t").encode("utf-16"),
    "t.csv.gz": gzip.compress(separated([HEADER, *ROWS]).encode(), mtime=0),
    "t.json": json.dumps({"train": RECORDS}).encode(),
    "t.jsonl": "\n".join(map(json.dumps, RECORDS)).encode(),
    "t.xlsx": workbook([HEADER, *ROWS]),
}


@pytest.mark.parametrize("name", SOUND)
@settings(seeded, max_examples=40)
@given(st.randoms(use_true_random=True))
def test_a_damaged_table_is_read_or_refused_by_name(folder, name, random):
    data = bytearray(SOUND[name])
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        data[at : at + random.choice([0, 1, 5, len(data)])] = random.sample(b'\0\xff\n",[]{}:/.', 2)
    (folder / name).write_bytes(data)
    try:
        for row in read_tables(Source(str(folder / name)), IngestOptions(), IngestLog()):
            assert row.faults  # none of its images exists
    except RepsNetError as error:
        assert name in str(error)


@seeded
@given(st.integers(25, 40), cells, st.booleans())
def test_nesting_counts_brackets_and_not_text(depth, text, in_objects):
    value = text + "[{" * 40
    for _ in range(depth):
        value = {text: value} if in_objects else [text, value]
    assert limits.is_too_deep(json.dumps(value)) == (depth > limits.MAX_NESTING)


@seeded
@given(
    st.dictionaries(
        st.sampled_from(["findings", "impression", "recommendation", "addendum"]),
        st.sampled_from(["None.", "LUNGS: Clear.\nHEART: Big.", "See the following findings: a."]),
    ),
    st.sampled_from(["{}: {}", "{}:\n{}", "**{}:** {}", "## {}\n\n{}"]),
    st.sampled_from([str.upper, str.title]),
    st.sampled_from(["\n", "\n\n"]),
)
def test_a_report_made_of_sections_splits_into_them(sections, layout, case, gap):
    report = gap.join(layout.format(case(name), text) for name, text in sections.items())
    assert split_sections(report).texts == sections
