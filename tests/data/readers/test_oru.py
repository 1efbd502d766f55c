import gzip
from datetime import datetime

import pytest

from repsnet.data.dataset import Dataset
from repsnet.data.dicom_phantoms import write_dicom_phantoms
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.data.rows import AMENDED
from repsnet.errors import RepsNetError

FINDINGS, IMPRESSION = "What are the findings?", "What is the impression?"
TEXT = ["HISTORY: Cough.", "FINDINGS: Clear, à 5 µm.", "", "Normal heart.", "IMPRESSION: Normal."]
READ = [{FINDINGS: "Clear, à 5 µm.\n\nNormal heart.", IMPRESSION: "Normal."}, {FINDINGS: "Two."}]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    write_dicom_phantoms(folder, 2, size=32, last=datetime(2024, 1, 1))
    return folder


def oru(study, *lines, status="F", at="202401021200", charset="", patient=None, order=""):
    """A line is a result's text, or its OBX-3 and its text."""
    results = [line if isinstance(line, tuple) else ("CHEST^XR chest", line) for line in lines]
    return "".join(
        f"{segment}\r"
        for segment in (
            f"MSH|^~\\&|RIS|H|||{at}||ORU^R01|1|P|2.3||||||{charset}",
            f"PID|1||99^^^NHS~{patient or f'PH0-0000{study}'}^^^H^MR||Roe^Jane",
            f"OBR|1|{order}|A0N0000{study}^RIS|CHEST{'|' * 21}{status}",
            *(f"OBX|1|TX|{name}||{text}||||||{status}" for name, text in results),
        )
    )


@pytest.fixture
def read(export, ingested, tmp_path):
    def run(content, **options):
        path = tmp_path / "Roe Jane.dat"
        path.write_bytes(content if isinstance(content, bytes) else "".join(content).encode())
        return ingested(export, reports=str(path), **options)

    return run


def texts(dataset):
    return [{one.question: one.answer for one in case.examples} for case in dataset.cases()]


def causes(dataset):
    return [row.cause for row in dataset.summary.left_out]


ONE, TWO = oru(0, *TEXT), oru(1, "Two.")
FORMS = {
    "plain": ONE + TWO,
    "LF, with blank lines": f"\n{ONE}\n{TWO}\n".replace("\r", "\n"),
    "CR LF and a BOM": f"\ufeff{ONE}{TWO}".replace("\r", "\r\n"),
    "an MLLP log": f"12:00 in\n\x0b{ONE}\x1c\r12:01 in\n\x0b{TWO}\x1c\r",
    "a batch": f"FHS|^~\\&\rBHS|^~\\&\r{ONE}BTS|1\rBHS|^~\\&\r{TWO}BTS|1\rFTS|2\r",
    "files run together": ONE.strip() + TWO,
    "among other messages": f"{ONE}MSH|^~\\&|||||||ACK|1|P|2.3\rMSA|AA|1\r{TWO}",
    "other delimiters": (ONE + TWO).translate(str.maketrans("|^~", "#$*")),
    "repetitions": oru(0, "~".join(TEXT)) + TWO,
    "formatted text": oru(0, "\\.in+4\\\\H\\" + "\\N\\\\.br\\".join(TEXT)) + TWO,
    "raw line ends": oru(0, "\n".join(TEXT)) + TWO,
    "hexadecimal UTF-8": ONE.replace("à", "\\XC3\\\\XA0\\").replace("µ", "\\XC2B5\\") + TWO,
    "hexadecimal Latin-1": ONE.replace("à", "\\XE0\\").replace("µ", "\\XB5\\") + TWO,
    "Latin-1": (oru(0, *TEXT, charset="8859/1") + TWO).encode("latin-1"),
    "UTF-8 called Latin-1": oru(0, *TEXT, charset="8859/1") + TWO,
    "UTF-16": (ONE + TWO).encode("utf-16"),
    "coded sections": oru(
        0,
        ("11329-0^^LN", "Cough."),
        ("&GDT", "Clear, à 5 µm.~~Normal heart."),
        ("&IMP", "Normal."),
    )
    + TWO,
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_of_the_same_messages_gives_the_same_reports(content, read):
    dataset = read(content)
    assert (texts(dataset), causes(dataset)) == (READ, [])
    assert next(dataset.cases()).study.context == "Cough."


def test_a_folder_may_hold_a_file_for_each_message(export, ingested, tmp_path):
    (folder := tmp_path / "messages").mkdir()
    (folder / "1.hl7").write_bytes(ONE.encode())
    (folder / "2.hl7.gz").write_bytes(gzip.compress(TWO.encode()))
    assert texts(ingested(export, reports=str(folder))) == READ


def test_delimiters_in_text_stay_text_and_reach_no_log(read, caplog):
    dataset = read(oru(0, "a\\F\\b \\S\\ \\T\\ \\R\\ \\E\\F\\E\\, 5 cm^2 & L4\\5 \\Z1\\ end."))
    assert texts(dataset) == [{FINDINGS: "a|b ^ & ~ \\F\\, 5 cm^2 & L4\\5 \\Z1\\ end."}]
    assert not caplog.records


def test_a_declared_character_set_is_used(read):
    assert texts(read(oru(0, "Норма.", charset="8859/5").encode("iso8859_5"))) == [
        {FINDINGS: "Норма."}
    ]


def test_undeclared_text_is_windows_1252_unless_it_fits_another_code_page_better(read):
    french = "Épanchement pleural modéré à gauche. Le cœur est de taille normale."
    assert texts(read(oru(0, french).encode("cp1252"))) == [{FINDINGS: french}]
    russian = "Лёгочные поля прозрачны, очаговых теней нет. Синусы свободны."
    with pytest.raises(RepsNetError, match="--encoding"):
        read(oru(0, russian).encode("cp1251"))
    dataset = read(oru(0, russian).encode("cp1251"), encoding="cp1251")
    assert texts(dataset) == [{FINDINGS: russian}]


def test_the_last_final_version_counts_whatever_the_order_of_the_messages(read):
    versions = [
        oru(0, "Draft.", status="P", at="202401020900"),
        oru(0, "First.", at="202401021100+0100"),
        oru(0, "Corrected.", status="C", at="202401021030+0000"),
        oru(0, "First.", at="202401030000"),  # sent again
        oru(0, "Another draft.", status="P", at="202401050000"),
        oru(1, "Wrong patient."),
        oru(1, status="X", at="202401060000"),
    ]
    for messages in (versions, versions[::-1]):
        dataset = read(messages)
        assert texts(dataset) == [{FINDINGS: "Corrected."}]
        assert dataset.summary.sources[0].left_out == {
            "the report is preliminary, or not verified": 2,
            "a later version of the report replaces it": 2,
            "the report was withdrawn": 2,
            "a DICOM study with no report": 1,
        }
        assert "Roe" not in dataset.summary.model_dump_json(exclude={"uri"})


NODULE, RETRACTION = oru(0, "A nodule."), "ADDENDUM: There is no nodule."


@pytest.mark.parametrize(
    "messages",
    [
        [NODULE, oru(0, RETRACTION, status="A", at="2025")],
        [NODULE, oru(0, RETRACTION, "FINDINGS: A nodule.", status="C", at="2025")],
        [NODULE, oru(0, "A nodule.", ("&ADT", "There is none."), status="C", at="2025")],
        [oru(0, RETRACTION), NODULE],
        [oru(0, RETRACTION, status="C")],
    ],
)
def test_a_report_with_an_addendum_is_left_out(messages, read):
    dataset = read([*messages, TWO])
    assert texts(dataset) == READ[1:]
    assert causes(dataset)[-1] == AMENDED


def test_a_templates_empty_addendum_is_none(read):
    assert texts(read(oru(1, "FINDINGS: Two.", "ADDENDUM: None."))) == READ[1:]


def test_a_later_addendum_takes_the_study_out_until_its_report_is_rewritten(read, export, tmp_path):
    def append(message):
        (path := tmp_path / "later.hl7").write_text(message)
        ingest(export, first.uri, IngestOptions(reports=str(path), append=True))
        return Dataset(first.uri)

    first = read([NODULE, TWO])
    amended = append(oru(0, RETRACTION, status="A", at="2025"))
    assert (texts(amended), amended.summary.images < first.summary.images) == (READ[1:], True)
    assert "1 earlier study taken out" in amended.summary.notes[-1]
    assert append(NODULE).fingerprint == amended.fingerprint  # an old export
    assert texts(append(oru(0, "Clear.", status="C", at="2026")))[1] == {FINDINGS: "Clear."}


def test_an_order_number_that_is_another_patients_accession_joins_nothing(read):
    stray = oru(7, "Of a study that is not here.", order="A0N00000")
    dataset = read([stray, TWO], skip_bad=True)
    assert texts(dataset) == READ[1:]
    assert causes(dataset)[0] == "its DICOM files belong to another patient"


def test_another_field_can_hold_the_accession_number(read):
    message = ONE.replace("A0N00000^RIS|CHEST|", "77|CHEST|A0N00000")
    assert texts(read(message, columns={"study_id": "obr-5"})) == READ[:1]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (oru(0, "Left | right."), "a delimiter that is not escaped"),
        (oru(0, "Clear.", status=""), "whether the result is final"),
        (oru(0, "^^PDF^Base64^JVBE").replace("|TX|", "|ED|"), "has no text"),
        (oru(0, "Clear.", patient="PH0-00001"), "another patient"),
        (ONE[:-14] + "\r", "cut short"),
        (ONE[:20] + "\r", "cut short"),
        (ONE.replace("PID|", "PID\r|"), "no segment"),
    ],
)
def test_a_message_that_cannot_be_trusted_is_a_fault_with_its_place(message, cause, read):
    with pytest.raises(RepsNetError, match=f"Roe Jane.dat, message 2: .*{cause}"):
        read([TWO, message])
