"""The manual agrees with the code: its reference, links, commands, settings and tutorial."""

import ast
import csv
import inspect
import json
import re
import runpy
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt
from typer import TyperException
from typer.main import get_command

import repsnet
from repsnet.cli.main import app, main
from repsnet.settings.load import check_key, flatten, preset_names
from repsnet.settings.schema import Settings
from repsnet.sweeps.config import SweepOptions, sweep_names

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")])
COMMAND = get_command(app)
SWEEP_KEYS = [f"sweep.{name}" for name in SweepOptions.model_fields]


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [one for block in blocks for one in (block, *(block.children or ()))]


def code_spans(page):
    return [one.content for one in tokens(page) if one.type == "code_inline"]


def code_blocks(page, language):
    return [one.content for one in tokens(page) if one.type == "fence" and one.info == language]


def shell_lines(page):
    return "".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines()


def anchors(page):
    """As GitHub makes them."""
    found = tokens(page)
    titles = (found[n + 1].content for n, one in enumerate(found) if one.type == "heading_open")
    return [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def link_fault(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    if not target.exists():
        return "no such file"
    if anchor and anchors(target).count(anchor) != 1:
        return "no such heading, or several"
    return None


def repsnet_arguments(line):
    """The arguments of the `repsnet` command or the Ray job that a line runs, if it runs one."""
    found = re.search(r"(?:^|&& |-- )(?:repsnet |python jobs/(\w+)\.py )(.*)", line)
    return found and shlex.split(f"{found[1] or ''} {found[2]}", comments=True)


def command_fault(arguments, whole=True):
    """Prose may name a command without its arguments, which is not `whole`."""
    command = COMMAND
    while hasattr(command, "commands"):
        name, *arguments = arguments
        if name not in command.commands:
            return f"no command {name}"
        command = command.commands[name]
    try:
        given = command.make_context(name, arguments).params
        for override in given.get("overrides") or ():
            key = override.partition("=")[0]
            if not (name == "sweep" and (key in SWEEP_KEYS or key.startswith("space."))):
                check_key(key, "")
    except (TyperException, repsnet.RepsNetError) as error:
        return None if not whole and type(error).__name__ == "MissingParameter" else repr(error)
    preset = given.get("preset") or ""
    shipped = sweep_names() if name == "sweep" else preset_names()
    if re.fullmatch(r"[a-z0-9-]+", preset) and preset not in shipped:
        return f"no preset {preset}"
    return None


def python_calls(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and re.fullmatch(r"repsnet\.\w+", ast.unparse(node.func)):
            yield node


def call_fault(call):
    try:
        signature = inspect.signature(getattr(repsnet, call.func.attr))
        signature.bind(*call.args, **{one.arg: one.value for one in call.keywords})
    except (AttributeError, TypeError) as error:
        return str(error)
    return None


@pytest.fixture(scope="module")
def script():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "reference.py")))


def test_the_reference_is_what_the_code_gives(script):
    fresh = script.reference().splitlines()
    assert script.PAGE.read_text().splitlines() == fresh, "run `make docs`"


def test_every_setting_is_explained(script):
    explained = {key for key, _, text in script.setting_fields() if text}
    assert explained == set(flatten(Settings().model_dump()))
    assert set(SWEEP_KEYS) <= set(code_spans(ROOT / "docs" / "training.md"))


def test_every_relative_link_leads_to_a_file_and_a_heading():
    links = [
        (page, link)
        for page in PAGES
        for one in tokens(page)
        if (link := one.attrs.get("href") or one.attrs.get("src")) and "://" not in link
    ]
    assert len(links) > 100
    assert [(page.name, link) for page, link in links if link_fault(page, link)] == []


def test_the_readme_lists_every_page():
    links = {one.attrs.get("href") for one in tokens(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= links


def test_every_page_that_the_code_names_exists():
    folders = ("repsnet", "jobs", "scripts", "cluster", "k8s", "benchmarks")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    texts = (file.read_text() for file in files if file.suffix in (".py", ".yaml"))
    named = {name for text in texts for name in re.findall(r"docs/[\w-]+\.md", text)}
    assert "docs/findings.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_source_file_that_the_architecture_names_exists():
    spans = code_spans(ROOT / "docs" / "architecture.md")
    named = [span for span in spans if re.fullmatch(r"[\w/]+/\w+\.py", span)]
    assert "inference/predictor.py" in named
    assert [n for n in named if not ((ROOT / "repsnet" / n).exists() or (ROOT / n).exists())] == []


def test_every_command_line_parses():
    lines = [(line, True) for page in PAGES for line in shell_lines(page)]
    lines += [(span, False) for page in PAGES for span in code_spans(page)]
    faults = {
        line: command_fault(arguments, whole)
        for line, whole in lines
        if (arguments := repsnet_arguments(line))
    }
    assert len(faults) > 50
    assert {line: fault for line, fault in faults.items() if fault} == {}


@pytest.mark.parametrize(
    "line",
    [
        "repsnet fit debug",
        "repsnet findings label chest",
        "repsnet train debug --gpus 2",
        "repsnet train report-smal",
        "repsnet serve run --set decoding.beam=2",
        "ray job submit -- python jobs/sweep.py vqa-search sweep.seed=3",
    ],
)
def test_a_wrong_command_line_is_noticed(line):
    assert command_fault(repsnet_arguments(line))


def test_every_setting_that_the_prose_names_exists():
    known = [*flatten(Settings().model_dump()), *SWEEP_KEYS]
    sections = "|".join({key.split(".")[0] for key in known if "." in key})
    words = {word for page in PAGES for span in code_spans(page) for word in span.split()}
    keys = {word.partition("=")[0] for word in words}
    named = {key for key in keys if re.fullmatch(rf"({sections})(\.[a-z_]+)+", key)}
    named = {key for key in named if not key.endswith((".py", ".json", ".csv", ".safetensors"))}
    assert "train.epochs" in named
    assert [key for key in named if not any(f"{k}.".startswith(f"{key}.") for k in known)] == []


def test_every_python_call_fits_its_function():
    blocks = [block for page in PAGES for block in code_blocks(page, "python")]
    faults = {ast.unparse(one): call_fault(one) for block in blocks for one in python_calls(block)}
    assert faults
    assert {call: fault for call, fault in faults.items() if fault} == {}


def write_tutorial_table(folder):
    """The tutorial's own rows, and enough phantoms in the same columns to train on."""
    from repsnet.data.phantoms import write_phantoms

    [table] = code_blocks(ROOT / "docs" / "tutorial.md", "csv")
    with write_phantoms(folder / "scans", 40, size=64).open() as file:
        reports = [row for row in csv.DictReader(file) if row["kind"] == "open"]
    images = [f"scans/{row['image'].split('|')[0]}" for row in reports]
    for name in re.findall(r"scans/[\w-]+\.png", table):
        (folder / images.pop()).rename(folder / name)
    with (folder / "reports.csv").open("w", newline="") as file:
        file.write(table)
        rows = zip(images, reports, strict=False)
        csv.writer(file).writerows((path, row["study_id"], "", row["answer"]) for path, row in rows)


@pytest.mark.slow
def test_the_tutorial_leads_from_a_table_to_a_served_draft(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_tutorial_table(tmp_path)
    *steps, serve, curl = shell_lines(ROOT / "docs" / "tutorial.md")
    tiny = ["model.vision.backbone=random:vit", "model.vision.layers=null", "images.size=64"]
    tiny += ["model.text.backbone=random:bert", "train.epochs=1", "--local"]
    for arguments in map(repsnet_arguments, steps):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(arguments + tiny * (arguments[0] == "train"))
        assert ended.value.code == 0, capsys.readouterr().err
    assert re.search(r"left.* effusion", capsys.readouterr().out, re.IGNORECASE)

    command = [sys.executable, "-m", "repsnet", *repsnet_arguments(serve), "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(re.search(r"http://[\d.:]+", x)[0] for x in server.stdout if "http://" in x)
            request = shlex.split(curl.replace("http://127.0.0.1:8000", url))
            report = json.loads(subprocess.check_output([*request, "--noproxy", "*", "--fail"]))
        finally:
            server.terminate()
    answers = {one["answer"]["question"]: one["answer"] for one in report["sections"]}
    assert answers["What are the findings?"]["sentences"]
