import re
from pathlib import Path

import pytest

from repsnet.data.dataset import Dataset

VOCABULARY = """
findings: [Pneumothorax, Pleuraerguss, Fraktur]
denials: [kein]
hedges: [fraglich]
"""
TABLE = """id,text
b,Kein Pneumothorax. Pleuraerguss rechts. Herz normal.
007,Fraglich Pneumothorax. Herz normal.
c,
a,Kein Pneumothorax links. Pneumothorax rechts. Herz normal.
"""


@pytest.fixture(autouse=True)
def _files(cli):
    Path("de.yaml").write_text(VOCABULARY)
    Path("de.csv").write_text(TABLE)


def test_label_gives_every_row_in_order_and_counts_a_hedged_finding_as_present(result):
    labels = result("findings", "label", "de.yaml", "de.csv")
    assert [(row["id"], row["present"], row["absent"]) for row in labels["rows"]] == [
        ("b", ["Pleuraerguss"], ["Pneumothorax"]),
        ("007", ["Pneumothorax"], []),
        ("c", [], []),
        ("a", ["Pneumothorax"], []),
    ]
    assert labels["warnings"] == ["de.csv: 1 of 4 rows have no text."]


def test_label_prints_counts_examples_and_what_nothing_matched(cli):
    _, output, _ = cli("findings", "label", "de.yaml", "de.csv")
    assert re.search(r"2 +1 +1  Pneumothorax\n +\S.*Pneumothorax", output)
    assert "Never mentioned: Fraktur" in output
    assert re.search(r"nothing matched.*\n +3  Herz normal\.", output)


def test_label_says_when_the_vocabulary_matches_nothing(result):
    Path("colon.csv").write_text("id,text\n1,A sessile polyp.\n")
    assert "matches none" in result("findings", "label", "de.yaml", "colon.csv")["warnings"][0]


def test_a_dataset_is_labelled_whole_and_drafted_from_without_its_test_split(
    result, phantom_dataset, store
):
    examples = [e for case in Dataset(phantom_dataset).cases() for e in case.examples]
    texts = [example for example in examples if example.kind == "open"]
    out = f"{store}/ours.yaml"
    drafted = result("findings", "suggest", phantom_dataset, out)
    assert drafted["reports"] == sum(example.split != "test" for example in texts) < len(texts)
    rows = result("findings", "label", out, phantom_dataset)["rows"]
    assert [row["id"] for row in rows] == [example.id for example in texts]
    assert any(drafted["findings"][0]["name"] in row["present"] for row in rows)


def test_suggest_replaces_a_file_only_when_told_to(cli):
    status, _, messages = cli("findings", "suggest", "de.csv", "de.yaml")
    assert (status, Path("de.yaml").read_text()) == (2, VOCABULARY)
    assert "--overwrite" in messages
    status, output, _ = cli("findings", "suggest", "de.csv", "de.yaml", "--overwrite")
    assert status == 0
    assert "repsnet findings label de.yaml de.csv" in output
    assert "Fraktur" not in Path("de.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "table", "message"),
    [
        ("label absent.yaml de.csv", "", "absent.yaml"),
        ("label de.yaml absent.csv", "", "absent.csv"),
        ("label de.yaml .", "", "manifest.json"),
        ("label de.yaml scan.png", "", "not a table"),
        ("label de.yaml t.csv", "id,report\n1,x\n", 'no "text" column'),
        ("label de.yaml t.csv", "id,text,Text\n1,x,y\n", 'two "text" columns'),
        ("label de.yaml t.csv", "id,text\n1,x\n1,y\n", 'row 3: id "1" is also in'),
        ("label de.yaml t.csv", "id,text\n1,x\n,y\n", "row 3: the id is blank"),
        ("suggest t.csv out.yaml", "id,text\n1,\n", "no row has any text"),
        ("suggest t.csv out.yaml", "id,text\n1,...\n", "3 patients"),
        ("suggest de.csv de.csv --overwrite", "", "ends in .yaml"),
        ("suggest de.csv out.yaml --max-findings 0", "", "--max-findings 0"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(cli, arguments, table, message):
    Path("t.csv").write_text(table)
    status, output, messages = cli("findings", *arguments.split())
    assert (status, output) == (2, "")
    assert message in messages
