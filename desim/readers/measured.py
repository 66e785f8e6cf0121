"""What a network file says, before any choice of sites, overlay or server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from desim.arrays import Array
from desim.errors import FileError
from desim.files.numbers import spelling

Pair = tuple[int, int]


class Measurement(NamedTuple):
    """One direction of one link. None: the file does not say."""

    latency_s: float | None = None
    loss: float | None = None
    bandwidth_bps: float | None = None


# Measurements by the simulated time from which they hold; the first is at 0.
History = dict[float, Measurement]


class Intervals(NamedTuple):
    """Directed contacts, over site numbers."""

    src: Array
    dst: Array
    start_s: Array
    end_s: Array
    step_s: float


@dataclass
class Measured:
    kind: str
    sites: list[str]
    links: dict[Pair, History] = field(default_factory=dict)
    contacts: Intervals | None = None
    # The latency from a site to itself, where a matrix's diagonal gives one.
    local_s: dict[int, float] = field(default_factory=dict)
    # How the file was understood, for `desim inspect`.
    reading: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Hints:
    """What the user said of the file. None leaves it to the file, or to a default that is then warned of."""

    format: str | None = None
    unit: str | None = None
    round_trip: bool | None = None
    directed: bool | None = None
    interval_s: float | None = None
    columns: dict[str, str] = field(default_factory=dict)
    decimal: str | None = None


def distinct_names(labels: Sequence[str], notes: list[str]) -> list[str]:
    """Two nodes with one label stay two sites: London, and London (2)."""
    taken, names, renamed = set(labels), [], []
    seen: set[str] = set()
    for label in labels:
        name, copy = label, 1
        while name in seen or (copy > 1 and name in taken):
            copy += 1
            name = f"{label} ({copy})"
        seen.add(name)
        names.append(name)
        if copy > 1:
            renamed.append(name)
    if renamed:
        notes.append(f"labels repeat, so some sites were renamed: {some(renamed)}")
    return names


def number_sites(ends: Sequence[Sequence[str]], place: Callable[[int], str]) -> tuple[list[str], list[Pair]]:
    """The sites named in rows of two names, and each row's numbers. Whole numbers sort; names keep their order."""
    spellings: dict[str, str] = {}
    rows = [[name.removesuffix(".0") if name.removesuffix(".0").isdecimal() else name for name in row] for row in ends]
    for row, names in enumerate(rows):
        for name in names:
            if not name:
                raise FileError(f"{place(row)}: a site's name is missing")
            first = spellings.setdefault(spelling(name), name)
            if first != name:
                raise FileError(
                    f"{place(row)}: {name!r} differs from {first!r} only in its form. "
                    "Spell them alike, or clearly apart"
                )
    sites = list(spellings.values())
    if all(site.isdecimal() for site in sites):
        sites.sort(key=int)
    number = {site: position for position, site in enumerate(sites)}
    return sites, [(number[src], number[dst]) for src, dst in rows]


def from_zero(history: History) -> History:
    """Before its first measurement, a link is taken to be as it was then."""
    times_s = sorted(history)
    return {0.0: history[times_s[0]]} | {time_s: history[time_s] for time_s in times_s[1:]}


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
