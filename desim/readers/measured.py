"""What a network file says, before any choice of sites, overlay or server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from desim.arrays import Array
from desim.errors import FileError
from desim.files.names import distinct, some, spelling
from desim.files.numbers import is_missing

Pair = tuple[int, int]


class Measurement(NamedTuple):
    """One direction of one link. None: the file does not say."""

    latency_s: float | None = None
    loss: float | None = None
    bandwidth_bps: float | None = None
    # Repeated measurements of the latency, of which `latency_s` is then the median.
    samples_s: tuple[float, ...] = ()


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
    coordinates: dict[int, tuple[float, float]] = field(default_factory=dict)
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
    """Two nodes with one label stay two sites."""
    names = distinct(labels)
    if renamed := [name for name, label in zip(names, labels, strict=True) if name != label]:
        notes.append(f"labels repeat, so some sites were renamed: {some(renamed)}")
    return names


def number_sites(
    ends: Sequence[Sequence[str]], place: Callable[[int], str], count: int | None = None
) -> tuple[list[str], list[Pair]]:
    """The sites named in two columns, and each row's numbers. Whole numbers sort; names keep their order."""
    ends = [[name.removesuffix(".0") if name.removesuffix(".0").isdecimal() else name for name in end] for end in ends]
    start = int(str(count) in ends[0] or str(count) in ends[1])
    spellings = {str(site): str(site) for site in range(start, start + (count or 0))}
    for row, names in enumerate(zip(*ends, strict=True)):
        for name in names:
            if not name:
                raise FileError(f"{place(row)}: a site's name is missing")
            if (first := spellings.setdefault(spelling(name), name)) != name:
                raise FileError(
                    f"{place(row)}: {name!r} differs from {first!r} only in its form. "
                    "Spell them alike, or clearly apart"
                )
            if count is not None and len(spellings) > count:
                raise FileError(f"{place(row)}: there is no site {name} among the {count} that the file announces")
    sites = list(spellings.values())
    if not (named := [site for site in sites if not site.isdecimal()]):
        sites.sort(key=Decimal)
    elif len(named) < len(sites) and all(map(is_missing, named)):
        row = next(row for row, names in enumerate(zip(*ends, strict=True)) if named[0] in names)
        raise FileError(f"{place(row)}: a site's number is missing ({named[0]!r})")
    number = {site: position for position, site in enumerate(sites)}
    return sites, [(number[src], number[dst]) for src, dst in zip(*ends, strict=True)]


def mirrored(links: dict[Pair, History], directed: bool) -> dict[Pair, History]:
    """Unless `directed`, a link serves the way back too, where that has none of its own."""
    return links if directed else {(dst, src): history for (src, dst), history in links.items()} | links


def from_zero(history: History) -> History:
    """Before its first measurement, a link is taken to be as it was then."""
    times_s = sorted(history)
    return {0.0: history[times_s[0]]} | {time_s: history[time_s] for time_s in times_s[1:]}
