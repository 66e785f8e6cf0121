"""The runs that a sweep asks for, and the name of each."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from desim import checks
from desim.errors import SettingError
from desim.scenario_file import ScenarioFunction

_MOST_RUNS = 1_000_000
_LONGEST_NAME = 100


class Point(NamedTuple):
    name: str
    knobs: dict[str, Any]  # Those that the grid varies.
    seed: int


class Grid:
    def __init__(
        self,
        scenario: ScenarioFunction,
        axes: Mapping[str, Iterable[Any]],
        fixed: Mapping[str, Any],
        seeds: int | Iterable[int],
    ) -> None:
        checks.instance("the grid", axes, Mapping, 'a dict of knobs and their values, such as {"loss": [0, 0.2]}')
        scenario.resolve({**axes, **fixed})
        if both := [name for name in axes if name in fixed]:
            raise SettingError(f"the knob {both[0]!r} is both swept and fixed: give it once")
        self.axes = {name: _distinct(f"the knob {name!r}", values) for name, values in axes.items()}
        self.fixed = {name: _checked(f"the knob {name!r}", value) for name, value in fixed.items()}
        listed = seeds if isinstance(seeds, Iterable) else range(checks.count("seeds", seeds))
        runs = math.prod(map(len, self.axes.values())) * (1 if isinstance(seeds, Iterable) else seeds)
        if runs > _MOST_RUNS:
            raise SettingError(f"this sweep has {runs:,} runs, and one folder holds at most {_MOST_RUNS:,}")
        self.seeds = [checks.count("each seed", seed, 0) for seed in _distinct("seeds", listed)]

    def points(self) -> list[Point]:
        """Seed by seed, so that a sweep that is cut short has covered the whole grid."""
        combinations = [dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values())]
        return [Point(_name(knobs, seed), knobs, seed) for seed in self.seeds for knobs in combinations]

    def samples(self) -> list[Point]:
        """The fewest points among which every knob takes each of its values."""
        count = max(map(len, self.axes.values()), default=1)
        picks = [{name: values[step % len(values)] for name, values in self.axes.items()} for step in range(count)]
        return [Point(_name(knobs, self.seeds[0]), knobs, self.seeds[0]) for knobs in picks]


def as_json(value: Any) -> Any:
    """A knob's value as sweep.json holds it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, PurePath) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value


def _checked(what: str, value: Any) -> Any:
    try:
        json.dumps(as_json(value))
    except TypeError:
        raise SettingError(
            f"{what} has a value of type {type(value).__name__}, which a sweep's tables cannot hold. "
            "Use numbers, text, true and false, None or lists, and build the object inside the scenario"
        ) from None
    return value.item() if isinstance(value, np.generic) else value


def _distinct(what: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise SettingError(f"{what} needs a list of values, not {values!r}")
    listed, seen = [_checked(what, value) for value in values], set()
    if not listed:
        raise SettingError(f"{what} needs at least one value")
    for value in listed:
        plain = as_json(value)
        key = json.dumps(plain, sort_keys=True) if isinstance(plain, list | dict) else plain
        if key in seen:
            raise SettingError(f"{what} lists {value!r} twice")
        seen.add(key)
    return listed


def _name(knobs: dict[str, Any], seed: int) -> str:
    """A folder name that no other knobs share, on any file system.

    It has no equals sign, since Parquet readers would take `loss=0.1` in a path for a column.
    """
    plain = {name: as_json(knobs[name]) for name in sorted(knobs)}
    words = "".join(f"{name}-{re.sub(r'[^A-Za-z0-9.+-]+', '', str(value))}_" for name, value in plain.items())
    if len(words) > _LONGEST_NAME or not all(map(_speaks_for_itself, plain.values())):
        digest = hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]
        words = f"{words[:_LONGEST_NAME]}{digest}_"
    return f"{words}seed-{seed}"


def _speaks_for_itself(value: Any) -> bool:
    if isinstance(value, str):
        return value not in ("true", "false", "none") and re.fullmatch(r"[a-z][a-z0-9.-]*", value) is not None
    return not isinstance(value, list | dict)
