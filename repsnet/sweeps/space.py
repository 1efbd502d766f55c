"""A sweep's search space: its choices, and the points that they span."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from pydantic import BaseModel

from repsnet.errors import RepsNetError
from repsnet.settings.load import REQUIRED, as_text, check_key, flatten
from repsnet.settings.schema import Settings

Value = bool | int | float | str | None
Point = dict[str, Value]  # a value for each choice that applies

BASE = "base"  # as a choice, or in an option: the training preset of those trials

_WORDS = ("values", "options", "low", "high", "log", "when")
_EXPONENT = re.compile(r"\d+(\.\d*)?e[-+]?\d+")  # YAML reads 1e-4 as text
_FIXED = {
    "data": "scores on different data cannot be compared. Run one sweep for each dataset",
    "output": "the sweep places its own trials. Remove it",
    "name": "the sweep names its own trials. Remove it",
    "seed": "seeds are repeats, not choices. Set sweep.seeds",
}


@dataclass(frozen=True)
class Choice:
    """One setting's values, one setting's range, or named options that each set several."""

    name: str
    values: tuple[Value, ...]  # a range has its two ends here
    is_range: bool = False
    log: bool = False
    options: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    when: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)

    def applies(self, point: Point) -> bool:
        return all(name in point and point[name] in values for name, values in self.when.items())

    def settings(self, value: Value) -> Mapping[str, Value]:
        return self.options[str(value)] if self.options else {self.name: value}


def shown(point: Point) -> dict[str, str]:
    return {k: f"{v:.4g}" if isinstance(v, float) else as_text(v) for k, v in point.items()}


def label(point: Point) -> str:
    return " ".join(f"{name}={text}" for name, text in shown(point).items())


def points(space: Sequence[Choice], start: Point | None = None) -> Iterator[Point]:
    """Every combination, with the last choice changing fastest. A range gives its two ends."""
    point = start or {}
    if not space:
        yield point
    elif not space[0].applies(point):
        yield from points(space[1:], point)
    else:
        for value in space[0].values:
            yield from points(space[1:], point | {space[0].name: value})


def settings_at(space: Sequence[Choice], point: Point) -> dict[str, Value]:
    values: dict[str, Value] = {}
    owners: dict[str, str] = {}
    for choice in (choice for choice in space if choice.name in point):
        for key, value in choice.settings(point[choice.name]).items():
            if owners.setdefault(key, choice.name) != choice.name:
                raise RepsNetError(
                    f"space.{owners[key]} and space.{choice.name} both set {key}. Leave it to "
                    'one of them, or keep them apart with "when".'
                )
            values[key] = value
    return values


def required_settings(space: Sequence[Choice]) -> dict[str, tuple[Choice, str]]:
    """The settings that an option leaves to the user, each with that choice and option."""
    return {
        key: (choice, option)
        for choice in space
        for option, settings in choice.options.items()
        for key, value in settings.items()
        if value == REQUIRED
    }


def fill_required(space: Sequence[Choice], given: Mapping[str, str]) -> tuple[Choice, ...]:
    def fill(settings: Mapping[str, Value]) -> dict[str, Value]:
        return {k: given.get(k, REQUIRED) if v == REQUIRED else v for k, v in settings.items()}

    return tuple(
        replace(choice, options={name: fill(one) for name, one in choice.options.items()})
        for choice in space
    )


def entries(tree: Mapping[object, object], prefix: str = "") -> dict[str, object]:
    """The choices by dotted name, whether the file nests them or not."""
    found: dict[str, object] = {}
    for key, entry in tree.items():
        if isinstance(entry, Mapping) and entry and not any(word in entry for word in _WORDS):
            found |= entries(entry, f"{prefix}{key}.")
        else:
            found[f"{prefix}{key}"] = entry
    return found


def narrow_choice(name: str, entry: object, wanted: object) -> object:
    """A choice with the values that the command line gives it. It keeps its condition."""
    if isinstance(wanted, Mapping):
        return wanted
    values = wanted if isinstance(wanted, list) else [wanted]
    old = entry if isinstance(entry, Mapping) else {}
    when = {"when": old["when"]} if "when" in old else {}
    if not isinstance(old.get("options"), Mapping):
        return {"values": values} | when
    if unknown := [value for value in values if value not in list(old["options"])]:
        raise RepsNetError(
            f'space.{name} has no option "{unknown[0]}". '
            f"Choose from: {', '.join(map(str, old['options']))}."
        )
    return {"options": {value: old["options"][value] for value in values}} | when


def parse_space(found: Mapping[str, object]) -> tuple[Choice, ...]:
    space: dict[str, Choice] = {}
    for name, entry in found.items():
        space[name] = _choice(name, {"values": entry} if isinstance(entry, list) else entry, space)
    return tuple(space.values())


def scalar(value: object, where: str) -> Value:
    if isinstance(value, list) and all(isinstance(one, str) for one in value):
        return as_text(value)
    if isinstance(value, str) and _EXPONENT.fullmatch(value):
        return float(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise RepsNetError(f"{where}: {value} is not a setting's value. Give a number or a word.")


def _choice(name: str, entry: object, earlier: Mapping[str, Choice]) -> Choice:
    where = f"space.{name}"
    given = set(entry) - {"when"} if isinstance(entry, Mapping) else set()
    if given not in ({"values"}, {"options"}, {"low", "high"}, {"low", "high", "log"}):
        raise RepsNetError(
            f'{where} is not a choice. Give a list, or one of "values", "options" and '
            '"low" with "high" (and "log"); each can have a "when".'
        )
    assert isinstance(entry, Mapping)
    when = _conditions(entry.get("when", {}), earlier, where)
    if "options" in entry:
        options = _options(entry["options"], where)
        return Choice(name, tuple(options), options=options, when=when)
    _check_variable(name, where)
    if "values" in entry:
        return Choice(name, _values(entry["values"], where), when=when)
    if name == BASE:
        raise RepsNetError(f"{where} cannot be a range. List presets or settings files.")
    low, high, log = scalar(entry["low"], where), scalar(entry["high"], where), entry.get("log")
    whole = not _takes_fractions(name)
    kinds = (int,) if whole else (int, float)
    if type(low) not in kinds or type(high) not in kinds or not low < high:  # type: ignore[operator]
        raise RepsNetError(
            f'{where}: "low" and "high" must be {"whole " * whole}numbers, the lower one first.'
        )
    assert isinstance(low, int | float) and isinstance(high, int | float)
    if log not in (None, True, False) or (log and low <= 0):
        raise RepsNetError(f'{where}: "log" is true or false, and needs a "low" above 0.')
    ends = (low, high) if whole else (float(low), float(high))
    return Choice(name, ends, is_range=True, log=bool(log), when=when)


def _values(entry: object, where: str) -> tuple[Value, ...]:
    values = tuple(scalar(one, where) for one in (entry if isinstance(entry, list) else [entry]))
    if not values or len(set(values)) < len(values):
        raise RepsNetError(f"{where} is empty or repeats a value. List each value once.")
    return values


def _options(entry: object, where: str) -> dict[str, dict[str, Value]]:
    if not isinstance(entry, Mapping) or not entry:
        raise RepsNetError(f'{where}: "options" is empty. Write them as "name: {{key: value}}".')
    options = {}
    for name, tree in entry.items():
        if not isinstance(name, str):
            raise RepsNetError(f"{where}: YAML reads an option's name as {name}. Put it in quotes.")
        if not isinstance(tree, Mapping | None):
            raise RepsNetError(f'{where}.{name} holds no settings. Write "{name}: {{key: value}}".')
        settings = flatten(tree or {})
        for key in settings:
            _check_variable(key, f"{where}.{name}")
        options[name] = {key: scalar(value, f"{where}.{name}") for key, value in settings.items()}
    return options


def _conditions(
    entry: object, earlier: Mapping[str, Choice], where: str
) -> dict[str, tuple[Value, ...]]:
    if not isinstance(entry, Mapping):
        raise RepsNetError(f'{where}: write "when" as {{choice: [values]}}.')
    conditions = {name: _values(values, where) for name, values in flatten(entry).items()}
    for name, values in conditions.items():
        if name not in earlier or earlier[name].is_range:
            raise RepsNetError(
                f'{where}: "when" names {name}. It must be a list or options, higher in the space.'
            )
        if not set(values) & set(earlier[name].values):
            raise RepsNetError(
                f"{where} never applies: {name} is only ever "
                f"{', '.join(map(as_text, earlier[name].values))}. Correct it, or remove it with "
                f"{where}=[]."
            )
    return conditions


def _check_variable(key: str, where: str) -> None:
    if key != BASE:
        check_key(key, f"{where}: ")
    if key in _FIXED:
        raise RepsNetError(f"{where}: {key} cannot vary: {_FIXED[key]}.")


def _takes_fractions(key: str) -> bool:
    *sections, name = key.split(".")
    section: type[BaseModel] = Settings
    for part in sections:
        section = type(section.model_fields[part].default)

    def has_float(annotation: object) -> bool:
        return annotation is float or any(map(has_float, get_args(annotation)))

    return has_float(section.model_fields[name].annotation)
