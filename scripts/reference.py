"""Writes docs/reference.md from the code: commands, settings, presets, routes and functions."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import resources
from itertools import groupby, takewhile
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from unittest.mock import MagicMock

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer import Context
from typer.main import get_command

import repsnet
from repsnet.cli.main import app
from repsnet.inference.predictor import Predictor
from repsnet.serving.routes import app_for
from repsnet.settings.load import preset_names
from repsnet.settings.schema import Settings
from repsnet.sweeps.config import sweep_names

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"

_OPENING = """\
# Reference

`make docs` writes this page from the code, so change the help text or docstring there.

[Commands](#commands) · [Settings](#settings) · [Presets](#presets) ·
[HTTP routes](#http-routes) · [Python](#python)
"""
_COMMANDS = """\
## Commands

Any path can be an `s3://` URI. Every command takes `--json`, which prints one JSON document on
standard output. Progress and errors go to standard error.

| exit status | meaning |
|---|---|
| 0 | done, or `serve` or `dashboard` was stopped with Ctrl-C |
| 2 | a mistake in the input, or a failed check of `doctor`; the message names it |
| 130, 143 | stopped by Ctrl-C or SIGTERM |
| 1 | anything else, with a traceback |
"""
_SETTINGS = """\
## Settings

These defaults apply where no [preset, file or override](training.md#settings) sets a value.
`decoding` settings can also be changed on a trained model, with `--set`.
"""
_ROUTES = """\
## HTTP routes

[Serving](serving.md#requests) has the encodings, limits and errors, and a server's
`/openapi.json` has every field of every reply. Required fields are bold.
"""
_PYTHON = """\
## Python

Only the names in `repsnet.__all__` are public, and each loads on first use. A function returns the
pydantic model that its command's `--json` prints, and bad input raises `RepsNetError`. Settings can
be [dicts](training.md#settings). If Ray is already initialised in the process, the jobs use it and
leave it running.
"""
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def reference() -> str:
    parts = [_OPENING, _COMMANDS, *_commands(get_command(app), "repsnet")]
    parts += [_SETTINGS, *_settings(), *_presets(), _ROUTES, _routes(), _PYTHON, *_python()]
    return "\n".join(parts)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows)
    lines = [f"| {' | '.join(row)} |" for row in (header, *cells)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def _commands(command: Any, path: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name in sorted(command.commands):
            yield from _commands(command.commands[name], f"{path} {name}")
        return
    usage, rows = [path], []
    for one in command.params:
        if one.param_type_name == "argument":
            name = one.metavar.removesuffix("...")
            repeated = name + "…" * (one.nargs != 1)
            usage.append(repeated if one.required else f"[{repeated}]")
        else:
            name = one.get_help_record(Context(command))[0]
        if one.help and one.name != "json":
            rows.append((f"`{name}`", one.help, f"`{one.default}`" if one.default else ""))
    yield f"### {path}\n\n```text\n{' '.join(usage)}\n```\n\n{inspect.cleandoc(command.help)}\n"
    yield _table(("argument", "meaning", "default"), rows)


def setting_fields(
    config: type[BaseModel] = Settings, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo, str]]:
    """Each setting's dotted key, its field and its explanation."""
    docstrings = _attribute_docstrings(config)
    for name, field in config.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from setting_fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field, docstrings.get(name) or field.description or ""


def _attribute_docstrings(config: type[BaseModel]) -> dict[str, str]:
    """A subclass that only changes a default keeps its parent's docstring."""
    found = {}
    for cls in reversed(config.__mro__[: config.__mro__.index(BaseModel)]):
        [definition] = ast.parse(inspect.getsource(cls)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in zip(definition.body, definition.body[1:], strict=False):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return found


def _settings() -> Iterator[str]:
    def section(setting: tuple[str, FieldInfo, str]) -> str:
        return setting[0].partition(".")[0] if "." in setting[0] else "run"

    for name, settings in groupby(setting_fields(), section):
        rows = (
            (f"`{key}`", _type(field.annotation, field.metadata), _default(field.default), text)
            for key, field, text in settings
        )
        yield f"### {name.capitalize()} settings\n"
        yield _table(("key", "type", "default", "meaning"), rows)


def _type(annotation: Any, constraints: Sequence[object] = ()) -> str:
    origin, inside = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(inside[0], inside[1].metadata)
    if origin in (Union, UnionType):
        return " or ".join(map(_type, inside))
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in inside)
    if origin in (tuple, list):
        return f"list of {_type(inside[0])}"
    bounds = [
        f"{sign} {getattr(constraint, bound)}"
        for constraint in constraints
        for bound, sign in _BOUNDS.items()
        if hasattr(constraint, bound)
    ]
    name = "null" if annotation is NoneType else annotation.__name__
    return f"{name} {', '.join(bounds)}".strip()


def _default(value: object) -> str:
    text = json.dumps(value).replace('"', "")
    return f"`{text}`"


def _presets() -> Iterator[str]:
    yield "## Presets\n"
    for kind, folder, names in (
        ("preset", "", preset_names()),
        ("sweep", "sweeps/", sweep_names()),
    ):
        rows = []
        for name in names:
            file = f"presets/{folder}{name}.yaml"
            lines = resources.files("repsnet").joinpath(file).read_text().splitlines()
            comment = " ".join(line[1:] for line in takewhile(lambda x: x[:1] == "#", lines))
            rows.append((f"[`{name}`](../repsnet/{file})", comment))
        yield _table((kind, "what it is"), rows)


def _routes() -> str:
    # The document does not depend on the model, so no model is loaded.
    document = app_for(MagicMock(), MagicMock(task=MagicMock(vocabulary=None)), None).openapi()
    rows = []
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            content = route.get("requestBody", {}).get("content", {})
            schema = content.get("application/json", {}).get("schema", {})
            required = schema.get("required", [])
            fields = [f"**`{name}`**" for name in required]
            fields += [f"`{name}`" for name in schema.get("properties", ()) if name not in required]
            rows.append((f"`{method.upper()} {path}`", ", ".join(fields), route["description"]))
    return _table(("route", "fields", "does"), rows)


def _python() -> Iterator[str]:
    public = {name: getattr(repsnet, name) for name in vars(repsnet)["__all__"]}
    for name, function in public.items():
        if inspect.isfunction(function):
            yield f"### repsnet.{name}\n"
            yield _function(function)
    yield "### The predictor\n\n`repsnet.load` returns it. It is not thread-safe.\n"
    yield from (_function(getattr(Predictor, name)) for name in ("answer", "report", "similar"))
    yield "### Types\n"
    types = {name: one for name, one in public.items() if not inspect.isfunction(one)}
    yield _table(("type", "is"), ((f"`{name}`", _described(one)) for name, one in types.items()))


def _described(public: Any) -> str:
    if not inspect.isclass(public):  # an alias, written without its modules' names
        return "`" + re.sub(r"(\w+\.)+", "", str(public)) + "`"
    summary = (public.__doc__ or "").partition("\n\n")[0]
    fields = ", ".join(f"`{name}`" for name in getattr(public, "model_fields", ()))
    return f"{summary} Fields: {fields}" if fields else summary


def _function(function: Callable[..., object]) -> str:
    """Its signature as the source has it, since some annotations exist only for type checkers."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef) and definition.returns
    parameters = ast.unparse(definition.args).removeprefix("self, ").replace("=", " = ")
    signature = f"{definition.name}({parameters}) -> {ast.unparse(definition.returns)}"
    # A line may end between parameters, and in a long union of return types.
    unbroken = re.sub(r"(?<!,) (?=.*->)|(?<=,) (?=[^\[]*\])", "\0", signature)
    wrapped = textwrap.fill(unbroken, 100, subsequent_indent="    ", break_on_hyphens=False)
    wrapped = wrapped.replace("\0", " ")
    return f"```text\n{wrapped}\n```\n\n{inspect.getdoc(function)}\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
