"""A sweep's config: a training preset, a search space, and how it is searched."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from itertools import islice
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from repsnet.errors import RepsNetError
from repsnet.settings.load import (
    REQUIRED,
    Flat,
    Overrides,
    as_text,
    check_key,
    flatten,
    load_settings,
    parse_overrides,
    preset_names,
    split_overrides,
    suggestion,
)
from repsnet.settings.schema import Config, Positive, Rate, Settings
from repsnet.settings.yaml_file import read_yaml
from repsnet.storage.files import Uri, absolute, exists, is_remote, join, read_bytes
from repsnet.sweeps.space import (
    BASE,
    Choice,
    Point,
    Value,
    entries,
    fill_required,
    label,
    narrow_choice,
    parse_space,
    points,
    required_settings,
    scalar,
    settings_at,
)

_PRESETS = resources.files("repsnet.presets") / "sweeps"
_MOST_POINTS = 10_000


class SweepOptions(Config):
    """The file's `sweep` section. docs/training.md explains it."""

    search: Literal["grid", "tpe"] = "grid"
    objective: str | None = None
    seeds: Positive = 1
    trials: Positive | None = None
    minutes: Rate | None = None
    random_trials: Positive = 10
    prune: bool = False
    prune_after: Positive = 1
    prune_factor: Annotated[int, Field(ge=2)] = 3
    test: Literal["all", "best", "none"] | None = None
    parallel: Positive | None = None

    @property
    def tested(self) -> str:
        """Which trials are scored on the test split: a whole grid, or a search's best."""
        return self.test or ("all" if self.search == "grid" else "best")

    @model_validator(mode="after")
    def _a_search_ends(self) -> Self:
        if self.search == "tpe" and not (self.trials or self.minutes):
            raise ValueError("a TPE search needs a budget. Set sweep.trials or sweep.minutes")
        return self


@dataclass(frozen=True)
class SweepConfig:
    name: str
    base: str
    fixed: Flat  # the settings of every trial, unless a choice sets them
    space: Sequence[Choice]
    options: SweepOptions
    source: str = field(default=".", compare=False)  # its file: a base is looked for there first

    @cached_property
    def boundary_points(self) -> list[Point]:
        """A grid's points. For TPE, every combination of listed values and ends of ranges."""
        found = list(islice(points(self.space), _MOST_POINTS + 1))
        if len(found) <= _MOST_POINTS:
            return found
        if self.options.search == "grid":
            raise RepsNetError(
                f"the grid has over {_MOST_POINTS:,} cells. Narrow it, or set sweep.search=tpe."
            )
        varied = (
            [_only(other, value) if other is choice else other for other in self.space]
            for choice in self.space
            for value in choice.values
        )
        return [next(points(space)) for space in varied]

    @cached_property
    def boundary_settings(self) -> list[Settings]:
        return [self.settings(point) for point in self.boundary_points]

    @property
    def output(self) -> str | None:
        output = self.boundary_settings[0].output
        return absolute(output) if output else None

    @property
    def budget(self) -> int | None:
        """The number of trials, or None if time alone ends the sweep."""
        if self.options.search == "tpe":
            return self.options.trials
        whole = len(self.boundary_points) * self.options.seeds
        return min(whole, self.options.trials or whole)

    @property
    def seeds(self) -> range:
        first = self.boundary_settings[0].seed
        return range(first, first + self.options.seeds)

    @property
    def cells(self) -> list[tuple[Point, int]]:
        """A grid's trials, seed by seed: a sweep that is cut short still has every cell."""
        return [(point, seed) for seed in self.seeds for point in self.boundary_points]

    def settings(self, point: Point) -> Settings:
        found = settings_at(self.space, point)
        base = _resolve_base(as_text(found.pop(BASE, self.base)), self.source)
        chosen = [f"{key}={as_text(value)}" for key, value in found.items() if value != REQUIRED]
        # A refit trains on the validation split, and that is what ranks the trials.
        values = {"train.refit": False, **self.fixed, **parse_overrides(chosen), "name": self.name}
        try:
            settings = load_settings(base, values)
        except RepsNetError as error:
            raise RepsNetError(f"{self.name}, with {label(point)}: {error}") from None
        if settings.train.refit:
            raise RepsNetError(
                "train.refit=true would train on the validation split, which ranks the trials. "
                "Remove it, and refit the winner from its settings.yaml."
            )
        return settings


def sweep_names() -> list[str]:
    return preset_names(_PRESETS)


def load_sweep(preset: Uri | Mapping[str, object], overrides: Overrides = ()) -> SweepConfig:
    """Load a sweep. Overrides are settings, `sweep.KEY=VALUE` or `space.CHOICE=[VALUES]`."""
    if isinstance(preset, Mapping):
        source, name, tree = "preset", "custom", _as_yaml(preset)
    else:
        source = os.fspath(preset)
        name, tree = PurePath(source).stem, _read(source)
    base, options, space = tree.pop("base", None), tree.pop("sweep", None), tree.pop("space", None)
    if not base or not isinstance(space, Mapping | None) or not isinstance(options, Mapping | None):
        raise RepsNetError(
            f'{source} is not a sweep file. It needs "base", a training preset, and "space", '
            "the choices by name; see docs/training.md."
        )
    options, found, fixed = dict(options or {}), entries(space or {}), flatten(tree)
    for key in fixed:
        check_key(key, f"{source}: ")
    if not isinstance(preset, Mapping):
        for key, value in fixed.items():
            scalar(value, f"{source}: {key}")
        fixed = parse_overrides([f"{key}={as_text(value)}" for key, value in fixed.items()])
    typed = []
    for key, value in _sweep_overrides(overrides):
        section, _, inside = key.partition(".")
        if section == "sweep":
            options[inside] = None if value is None else as_text(value)
        elif section == "space" and value == [] and inside in found:
            del found[inside]
        elif section == "space":
            found[inside] = narrow_choice(inside, found.get(inside), value)
        else:
            fixed |= parse_overrides({key: value})
            typed.append(key)
    name = as_text(fixed.pop("name", name))
    choices = parse_space(found)
    given = {key: as_text(fixed.pop(key)) for key in required_settings(choices) if key in fixed}
    config = SweepConfig(
        name,
        str(base),
        fixed,
        fill_required(choices, given),
        _options(options),
        absolute(source),
    )
    _check(config, [key for key in typed if key in fixed])
    return config


def _sweep_overrides(overrides: Overrides) -> Iterator[tuple[str, object]]:
    """Each override's dotted key and value. A choice's list, range or options is one value."""
    if isinstance(overrides, Mapping):
        for key, value in _as_yaml(overrides).items():
            tree: dict[Any, object] = {key: value}
            yield from (entries if key.partition(".")[0] == "space" else flatten)(tree).items()
        return
    for key, text in split_overrides(overrides):
        if key.startswith("space."):
            yield key, read_yaml(f"value: {text}".encode(), key)["value"]
        elif key.startswith("sweep."):
            yield key, None if text == "null" else text
        else:
            yield from parse_overrides([f"{key}={text}"]).items()


def _as_yaml(value: Any) -> Any:
    """Python's values as a sweep file would give them: lists, plain numbers and paths as text."""
    if isinstance(value, Mapping):
        return {str(key): _as_yaml(one) for key, one in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_as_yaml, value))
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _read(source: str) -> dict[str, object]:
    if source in sweep_names():
        return dict(read_yaml((_PRESETS / f"{source}.yaml").read_bytes(), source))
    if exists(source):
        return dict(read_yaml(read_bytes(source), source))
    raise RepsNetError(
        f'"{source}" is neither a shipped sweep nor a sweep file.'
        f"{suggestion(source, sweep_names())} The shipped sweeps are: {', '.join(sweep_names())}."
    )


def _resolve_base(base: str, source: str) -> str:
    """The base's URI: a file is looked for beside the sweep file first."""
    if base in preset_names() or is_remote(base):
        return base
    near = join(absolute(source).rpartition("/")[0] or "/", base)
    return near if exists(near) else base


def _options(values: Mapping[str, object]) -> SweepOptions:
    known = [f"sweep.{name}" for name in SweepOptions.model_fields]
    for key in (f"sweep.{name}" for name in values):
        if key not in known:
            hint = suggestion(key, known, 0.7) or f" Use one of: {', '.join(known)}."
            raise RepsNetError(f'unknown setting "{key}".{hint}')
    try:
        return SweepOptions.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        where = f"setting sweep.{fault['loc'][0]}={fault['input']}: " if fault["loc"] else ""
        raise RepsNetError(f"{where}{cause[0].lower()}{cause[1:]}.") from None


def _check(config: SweepConfig, typed: Sequence[str]) -> None:
    if not config.space:
        raise RepsNetError(f'{config.name} has no choices. List them under "space".')
    for choice in config.space:
        if choice.is_range and config.options.search == "grid":
            raise RepsNetError(
                f"space.{choice.name} is a range, and a grid needs a list. List its values, or "
                "set sweep.search=tpe."
            )
    chosen = [settings_at(config.space, point) for point in config.boundary_points]
    for key in typed:
        if all(key in settings for settings in chosen):
            owner = next(c for c in config.space if any(key in c.settings(v) for v in c.values))
            raise RepsNetError(
                f"{key}={as_text(config.fixed[key])} would change nothing: space.{owner.name} sets "
                f"it in every trial. Narrow that choice instead, as space.{owner.name}=[…]."
            )
    _ = config.boundary_settings  # loading them validates every value


def _only(choice: Choice, value: Value) -> Choice:
    return Choice(choice.name, (value,), options=choice.options, when=choice.when)
