import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from repsnet.data.phantom_series import write_volume
from repsnet.data.phantoms import SIDE_QUESTION, write_phantoms


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "repsnet", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "numpy", "pyarrow", "boto3", "pydantic", "PIL"}
    assert "evaluate" in run.stdout
    assert re.search(r"^  findings ", run.stdout, re.MULTILINE)


def test_ingest_and_inspect_print_the_same_summary(result, store, tmp_path):
    table = write_phantoms(tmp_path / "source", 7, size=32)
    ingested = result("ingest", table, store)
    assert ingested == result("inspect", store)
    assert (ingested["studies"], ingested["images"]) == (7, len(list(table.parent.rglob("*.png"))))
    assert sum(ingested["splits"].values()) == ingested["examples"]


def test_preview_shows_a_slice_through_a_named_window(cli, result, tmp_path):
    write_volume(tmp_path / "ct", [np.full((4, 4), units) for units in (0, 20, 80)])
    shown = result("preview", str(tmp_path / "ct"), "out.png", "--frame", "2", "--window", "brain")
    assert (shown["frames"], shown["place"]) == (3, "slice 2 of 3, at 2.50 mm")
    assert Image.open("out.png").getpixel((0, 0)) == round(255 * 20 / 79)
    status, _, messages = cli("preview", str(tmp_path / "ct"), "other.png", "--window", "head")
    assert status == 2 and "brain" in messages


def test_preview_writes_the_decoded_picture_and_spares_existing_files(cli, result):
    assert result("preview", "scan.png", "out.png")["width"] == 40
    assert Image.open("out.png").tobytes() == Image.open("scan.png").tobytes()
    status, _, messages = cli("preview", "out.png", "scan.png")
    assert status == 2
    assert "--overwrite" in messages


def test_score_prints_each_score_with_its_interval(cli, result, tmp_path):
    rows = "id,text\n1,the lungs are clear today\n2,a small left effusion is seen\n"
    (tmp_path / "texts.csv").write_text(rows)
    assert result("score", "texts.csv", "texts.csv")["metrics"]["rouge_l"] == pytest.approx(1)
    assert re.search(r"rouge_l +1.000 +1.000 to 1.000", cli("score", "texts.csv", "texts.csv")[1])


@pytest.mark.slow
def test_a_model_is_trained_indexed_and_evaluated(cli, result, phantom_dataset, tmp_path):
    arguments = ["debug", f"data={phantom_dataset}", "output=run", "train.epochs=1", "--local"]
    trained = result("train", *arguments)
    assert trained["model"] == str(tmp_path / "run" / "model")
    assert result("index", "run", phantom_dataset, "--shards", 2, "--overwrite")["shards"] == 2
    scored = result("evaluate", "run", phantom_dataset, "--by", "side", "--output", "scores")
    assert scored["model"] == trained["fingerprint"]
    assert result("inspect", "scores") == scored

    printed = cli("inspect", "scores")[1]
    low, high = scored["intervals"]["accuracy"]
    controls = [control["metrics"]["accuracy"] for control in scored["controls"].values()]
    row = next(line for line in printed.splitlines() if line.startswith("accuracy "))
    expected = [scored["metrics"]["accuracy"], low, high, *controls]
    assert re.findall(r"\d\.\d+", row) == [f"{value:.3f}" for value in expected]
    assert re.search(r"^side +examples +accuracy", printed, re.MULTILINE)
    for folder in ("run", "run/model", "run/model/index"):
        assert trained["fingerprint"] in cli("inspect", folder)[1]


def test_decoding_settings_reach_the_model(result, debug_run):
    def words(limit):
        limits = [f"--set=decoding.{end}_tokens={limit}" for end in ("min", "max")]
        limits.append("--set=decoding.check=false")
        reply = result("predict", debug_run, "scan.png", "-q", "Well?", "--kind", "open", *limits)
        return len(reply["answers"][0]["answer"])

    assert words(2) < words(12)


def test_a_users_text_is_printed_as_text(cli, debug_run):
    question = "Is [bold red]this[/] :smile: \x1b[2J normal?"
    status, output, _ = cli("predict", debug_run, "scan.png", "-q", question, "-q", SIDE_QUESTION)
    assert status == 0
    assert r"Is [bold red]this[/] :smile: \x1b[2J normal?" in output
    assert SIDE_QUESTION in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ingest absent.csv out", "absent.csv"),
        ("ingest absent.csv out --column answer", "ROLE=NAME"),
        ("ingest absent.csv out --format nifti", "--format nifti"),
        ("ingest absent.csv out --test-fraction 15", "--test-fraction 15"),
        ("inspect absent", "absent: no such"),
        ("inspect scan.png", "scan.png is a file"),
        ("inspect .", "no manifest.json"),
        ("preview notes.png out.png", "notes.png"),
        ("preview scan.png out.jpg", "ends in .png"),
        ("train debug data={data} output=run train.epoks=1", "train.epochs"),
        ("train debug data=absent output=run", "absent: no such dataset"),
        ("train debug output=run", "data="),
        ("index absent {data}", "absent: no such model"),
        ("evaluate {run} {data} --split dev", '"dev"'),
        ("evaluate {run} {data} --by site", "--by site"),
        ("evaluate {data} {run}", "kind"),
        ("predict absent scan.png", "absent: no such model"),
        ("predict {run}", "no image"),
        ("predict {run} absent.png", "absent.png: no such file"),
        ("predict {run} notes.png", "notes.png"),
        ("predict {run} scan.png --set train.epochs=2", "decoding"),
        ("predict {run} scan.png --output out", "need --dataset"),
        ("predict {run} --dataset {data}", "needs --output"),
        ("predict {run} scan.png --dataset {data} --output out", "Leave out IMAGE"),
        ("serve absent", "absent: no such model"),
        ("serve {run} --port 70000", "70000"),
        ("demo absent.csv", "absent.csv"),
        ("demo scan.png --studies 5", "--studies"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(
    cli, debug_run, phantom_dataset, arguments, message
):
    shutil.copy(__file__, "notes.png")
    words = [word.format(run=debug_run, data=phantom_dataset) for word in arguments.split()]
    status, output, messages = cli(*words, "--json")
    assert (status, output) == (2, "")
    assert message in messages.partition("error: ")[2]


@pytest.mark.slow
def test_predicting_for_one_study_imports_neither_ray_nor_pandas(debug_run, tmp_path):
    Image.new("L", (64, 64), 90).save(image := tmp_path / "study.png")
    code = (
        "import sys, repsnet; repsnet.predict(*sys.argv[1:]);"
        "print(sorted({'ray', 'pandas'} & sys.modules.keys()))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, debug_run, image], text=True)
    assert printed.strip() == "[]"
