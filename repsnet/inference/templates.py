"""Report templates: a titled list of closed and open questions. Nothing here needs PyTorch."""

import os
from importlib import resources
from pathlib import PurePath
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from repsnet.data.schema import CAPTION_QUESTION, FINDINGS_QUESTION, Kind
from repsnet.errors import RepsNetError
from repsnet.inference.replies import Reply, Report, Section
from repsnet.models.task import Task
from repsnet.settings.yaml_file import read_yaml
from repsnet.storage.files import Uri, exists, read_bytes

OWN = "model"  # the name of the template that a model's own fields make

_SHIPPED = resources.files("repsnet.presets") / "templates"
_TITLES = {FINDINGS_QUESTION: "Findings", CAPTION_QUESTION: "Caption"}
_SHAPE = 'Under "questions", give each entry a question and, if you like, a title and a kind.'

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class TemplateQuestion(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    title: Text
    question: Text
    kind: Kind | None = None  # the model's choice, if left out


class Template(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Text
    questions: Annotated[list[TemplateQuestion], Field(min_length=1)]


def shipped_templates(task: Task | None = None) -> dict[str, Template]:
    """Given a task, those whose every question the model was trained on."""
    files = {item.name: item for item in _SHIPPED.iterdir() if item.name.endswith(".yaml")}
    parsed = (parse_template(files[name].read_bytes(), name[:-5]) for name in sorted(files))
    return {
        template.name: template
        for template in parsed
        if task is None or all(task.kind_of(line.question) for line in template.questions)
    }


def parse_template(yaml_text: str | bytes, name: str) -> Template:
    return _parse(yaml_text, name, f'template "{name}"')


def load_template(name_or_path: Uri) -> Template:
    """A shipped template, or a YAML file, which is named after the file unless it has a `name`."""
    source, shipped = os.fspath(name_or_path), shipped_templates()
    if source in shipped:
        return shipped[source]
    if not source or not exists(source):
        raise RepsNetError(
            f'template: "{source}" is neither a file nor a shipped template. Check the path, or '
            f"use one of: {', '.join([OWN, *shipped])}."
        )
    return _parse(read_bytes(source), PurePath(source).stem, source)


def own_template(task: Task) -> Template | None:
    questions = [
        TemplateQuestion(
            title=_capitalised(field.finding) if field.finding else _title(field.question),
            question=field.question,
            kind=field.kind,
        )
        for field in task.fields
    ]
    return Template(name=OWN, questions=questions) if questions else None


def choose_template(wanted: Template | Uri | None, task: Task) -> Template:
    """What `load_template` finds, or for None and "model" the model's own."""
    if isinstance(wanted, Template):
        return wanted
    if wanted is not None and wanted != OWN:
        return load_template(wanted)
    if own := own_template(task):
        return own
    raise RepsNetError("template: this model has no report of its own. Name a template's file.")


def filled(template: Template, reply: Reply) -> Report:
    """`reply` answers the template's questions, in their order."""
    pairs = zip(template.questions, reply.answers, strict=True)
    return Report(
        model=reply.model,
        template=template.name,
        sections=[Section(title=asked.title, answer=answer) for asked, answer in pairs],
        series=reply.series,
        compared=reply.compared,
        warnings=reply.warnings,
        degraded=reply.degraded,
    )


def _title(question: str) -> str:
    return _TITLES.get(question, question)


def _capitalised(name: str) -> str:
    """Sentence case for a name in title case. "COPD" stays as it is."""
    return name.capitalize() if name.istitle() else name[:1].upper() + name[1:]


def _parse(text: str | bytes, name: str, source: str) -> Template:
    data = text.encode("utf-8", "replace") if isinstance(text, str) else text
    tree = read_yaml(data, source, typed=False, list_key="questions")
    if isinstance(entries := tree.get("questions"), list):
        tree["questions"] = [_completed(entry) for entry in entries]
    try:
        return Template.model_validate({"name": name} | tree)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and the misspelling is the cause.
        fault = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        where = [f"entry {at + 1}" if isinstance(at, int) else f'"{at}"' for at in fault["loc"]]
        cause = "no such key" if fault["type"] == "extra_forbidden" else fault["msg"].lower()
        raise RepsNetError(f"{source}, {', '.join(where[-2:])}: {cause}. {_SHAPE}") from None


def _completed(entry: object) -> object:
    """An entry may be a bare question, and need not have a title."""
    entry = {"question": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or entry.get("title"):
        return entry
    question = entry.get("question")
    return entry | {"title": (isinstance(question, str) and _title(question.strip())) or "untitled"}
