"""Settings from a preset, a YAML file or a dict, with overrides."""

import difflib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from numbers import Number
from pathlib import PurePath
from typing import get_origin

from pydantic import BaseModel, ValidationError

from repsnet.errors import RepsNetError
from repsnet.settings.schema import DecodingConfig, Settings
from repsnet.settings.yaml_file import read_yaml
from repsnet.storage.files import Uri, exists, read_bytes

Flat = dict[str, object]  # dotted key -> value
Overrides = Sequence[str] | Mapping[str, object]  # "key=value" texts, or a nested or dotted dict
Preset = Uri | Mapping[str, object] | Settings  # a preset's name, a YAML file, or what one holds

_PRESETS = resources.files("repsnet.presets")
REQUIRED = "???"  # a preset's mark for a value that the user must give


def preset_names(folder: Traversable = _PRESETS) -> list[str]:
    names = (item.name for item in folder.iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def load_settings(preset: Preset, overrides: Overrides = ()) -> Settings:
    if isinstance(preset, Settings):
        preset = preset.model_dump()
    if isinstance(preset, Mapping):
        source, values = "the preset", _inherit(_untyped(preset), "preset", "custom", seen=())
    else:
        source, values = os.fspath(preset), _read(os.fspath(preset), seen=())
    values |= parse_overrides(overrides)
    for key, value in values.items():
        if value == REQUIRED:
            raise RepsNetError(f'{source} needs the setting "{key}". Add {key}=….')
    return from_flat(values)


def override_decoding(settings: Settings, overrides: Overrides) -> DecodingConfig:
    """A trained model's decoding settings with a caller's changes."""
    changes = parse_overrides(overrides)
    for key in changes:
        if not key.startswith("decoding."):
            raise RepsNetError(
                f'"{key}" is fixed once a model is trained. Only decoding.* settings can change.'
            )
    return from_flat(flatten(settings.model_dump()) | changes).decoding


def flatten(tree: Mapping[str, object], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        more = flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
        if twice := flat.keys() & more.keys():
            raise RepsNetError(
                f'"{min(twice)}" is set twice, with dots and by indentation. Keep one.'
            )
        flat |= more
    return flat


def _fields(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field.annotation


_TYPES = dict(_fields(Settings))


def _read(source: str, seen: tuple[str, ...]) -> Flat:
    if source in seen:
        raise RepsNetError(f'{source}: "base" leads back to this file. Remove the loop.')
    if source in preset_names():
        data = (_PRESETS / f"{source}.yaml").read_bytes()
    elif exists(source):
        data = read_bytes(source)
    else:
        raise RepsNetError(
            f'"{source}" is neither a preset nor a settings file.'
            f"{suggestion(source, preset_names())} The presets are: {', '.join(preset_names())}."
        )
    tree = read_yaml(data, source, typed=False)  # as for overrides, pydantic types the values
    return _inherit(tree, source, PurePath(source).stem, (*seen, source))


def _inherit(tree: Mapping[str, object], source: str, name: str, seen: tuple[str, ...]) -> Flat:
    """The tree's settings on top of those of its `base`."""
    values = flatten(tree)
    base = values.pop("base", None)
    for key in [key for key, value in values.items() if value is None and _is_section(key)]:
        del values[key]  # a heading whose lines are all commented out
    for key in values:
        check_key(key, f"{source}: ")
    return (_read(str(base), seen) if base else {}) | {"name": name} | values


def parse_overrides(overrides: Overrides) -> Flat:
    """Overrides by dotted key. The keys are checked, and the values not yet."""
    if isinstance(overrides, Mapping):
        values = flatten(_untyped(overrides))
    else:
        values = {key: _from_text(key, text) for key, text in split_overrides(overrides)}
    for key in values:
        check_key(key, "")
    return values


def split_overrides(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = str(override).partition("=")
        if not equals:
            raise RepsNetError(f'"{override}" is not a setting. Write it as key=value.')
        yield key, text


def _from_text(key: str, text: str) -> object:
    """An override's value. It stays text until pydantic types it: output=2024 is a path."""
    if text == "null":
        return None
    if get_origin(_TYPES.get(key)) is tuple:
        return [name.strip() for name in text.strip("[]").split(",") if name.strip()]
    return text


def as_text(value: object) -> str:
    """A value as it is written after `key=`."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_text, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _untyped(tree: Mapping[str, object]) -> dict[str, object]:
    """Numbers, booleans and paths as text, so that they meet the command line's checks."""

    def convert(value: object) -> object:
        if isinstance(value, Mapping):
            return _untyped(value)
        if isinstance(value, list | tuple):
            return list(map(convert, value))
        return as_text(value) if isinstance(value, Number | os.PathLike) else value

    return {key: convert(value) for key, value in tree.items()}


def _is_section(key: str) -> bool:
    return any(known.startswith(f"{key}.") for known in _TYPES)


def check_key(key: str, where: str) -> None:
    """Refuse an unknown setting, with the nearest one. `where` opens the message."""
    if key in _TYPES:
        return
    if _is_section(key):
        inside = [known for known in _TYPES if known.startswith(f"{key}.")]
        raise RepsNetError(f'{where}"{key}" is a group. Set one of: {", ".join(inside)}.')
    same_name = [known for known in _TYPES if known.endswith(f".{key}")]
    hint = f' Did you mean "{same_name[0]}"?' if same_name else suggestion(key, list(_TYPES))
    raise RepsNetError(f'{where}unknown setting "{key}".{hint or " See docs/reference.md."}')


def suggestion(word: str, known: Sequence[str], cutoff: float = 0.5) -> str:
    close = difflib.get_close_matches(word, known, n=1, cutoff=cutoff)
    return f' Did you mean "{close[0]}"?' if close else ""


def from_flat(values: Flat) -> Settings:
    tree: dict[str, object] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})  # type: ignore[assignment]
        branch[name] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(part for part in fault["loc"] if isinstance(part, str))
            cause = fault["msg"].removeprefix("Value error, ")
            if key in _TYPES and fault["input"] is None:
                faults.append(f"setting {key} is empty. Give it a value, or leave it out.")
            elif key in _TYPES:
                faults.append(f"setting {key}={fault['input']}: {cause[0].lower()}{cause[1:]}.")
            else:
                faults.append(f"{key}: {cause}." if key else f"{cause}.")
        raise RepsNetError("\n".join(faults)) from None
