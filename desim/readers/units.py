"""Units, from a column's name, from beside a number, from the user, or by a default that is warned of."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.readers.measured import Hints

LATENCY_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def _spellings(sizes: Mapping[str, float]) -> dict[str, float]:
    return {word: size for words, size in sizes.items() for word in words.split()}


SECONDS = _spellings(
    {
        "s sec secs second seconds": 1.0,
        "ms msec msecs millis millisecond milliseconds": 1e-3,
        "us μs usec micros microsecond microseconds": 1e-6,
        "ns nsec nanosecond nanoseconds": 1e-9,
    }
)
CLOCK = SECONDS | _spellings({"min minute minutes": 60.0, "h hour hours": 3600.0})
SHARE = _spellings({"% pct percent percentage": 0.01, "fraction probability prob ratio": 1.0})
KILOMETRES = _spellings({"km kilometres kilometers": 1.0, "m metres meters": 1e-3, "mi miles": 1.609344})
BITS_PER_S = {
    f"{prefix}{name}": scale * bits
    for prefix, scale in {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}.items()
    for name, bits in _spellings({"bps bit bits": 1.0, "byte bytes": 8.0}).items()
} | {"mb": 1e6, "gb": 1e9, "kb": 1e3}

_WITH_UNIT = re.compile(r"(.*\d\.?)\s*(%|[^\W\d]+(?:/s)?)")


def words(name: str) -> list[str]:
    """`avgRTT (ms)` is avg, rtt, ms; `MB/s` and `MBps` are mbyte, where `Mb/s` is mbit."""
    name = re.sub(r"(?<![A-Za-z])([kKMGT]?)B(ps|/s)\b", r"\1byte", name)
    name = re.sub(r"(?i)(?<![a-z])([kmgt]?)b(its?)?[/_ ](s|sec)\b", r"\1bit", name)
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+|%", name.casefold())


def unit_in(name: str, units: Mapping[str, float]) -> float | None:
    return next((units[word] for word in words(name) if word in units), None)


def read_amounts(
    cells: Sequence[str], units: Mapping[str, float], decimal: str | None, place: Callable[[int], str]
) -> tuple[Array, Array]:
    """The numbers, NaN for a gap; and the size of the unit typed beside each, NaN for none."""
    bare, sizes = list(cells), np.full(len(cells), np.nan)
    for position, cell in enumerate(cells):
        if not cell[-1:].isdigit() and (match := _WITH_UNIT.fullmatch(cell)) and (size := unit_in(match[2], units)):
            bare[position], sizes[position] = match[1], size
    texts = pa.array(bare, pa.large_string())
    values, unreadable = numbers.parse_numbers(texts, decimal or numbers.find_decimal(texts, place))
    for position in np.flatnonzero(unreadable)[:1]:
        raise FileError(
            f"{place(position)}: {cells[position]!r} is not a number, or its unit is unknown. "
            "Leave the cell blank if it was not measured"
        )
    return values, sizes


def scaled(values: Array, sizes: Array, default: Callable[[], float]) -> Array:
    """`default` is asked only if some number has no unit of its own."""
    lacking = np.isnan(sizes) & np.isfinite(values) & (values != 0)
    return values * np.where(np.isnan(sizes), default() if lacking.any() else 1.0, sizes)


def one_way_seconds(
    values: Array, sizes: Array, title: str, hints: Hints, *, matrix: bool, reading: dict[str, str], notes: list[str]
) -> Array:
    """Latencies in seconds, one way. Zero, negative and infinite ones are how people write "not measured": NaN."""
    values = np.where(np.isfinite(values) & (values > 0), values, np.nan)
    between_sites = ~np.isnan(values) & (~np.eye(values.shape[-1], dtype=bool) if matrix else True)
    if not between_sites.any():
        return np.full_like(values, np.nan)
    named = unit_in(title, SECONDS)
    stated = None if hints.unit is None else LATENCY_UNITS[hints.unit]
    typed = np.unique(sizes[~np.isnan(sizes)]).tolist()
    if stated and any(size != stated for size in [*typed, *([named] if named else [])]):
        raise FileError(f"unit={hints.unit!r} contradicts the unit that the file gives its latencies")
    unit = stated or named or (typed[0] if len(typed) == 1 else None)
    assumed = []
    if unit is None and np.isnan(sizes[~np.isnan(values)]).any():
        unit = 1.0 if np.median(values[between_sites]) < 1 else 1e-3
        assumed.append("to be in seconds, since most are below 1" if unit == 1 else "to be in milliseconds")

    title_words = "".join(words(title))
    round_trip = hints.round_trip
    if round_trip is None and any(word in title_words for word in ("rtt", "ping", "roundtrip", "oneway", "owd")):
        round_trip = "oneway" not in title_words and "owd" not in title_words
    if round_trip is None:
        round_trip = matrix
        if matrix or assumed:
            assumed.append("to be round trips, and halved" if matrix else "to be one way")

    seconds = scaled(values, sizes, lambda: unit or math.nan) / (2 if round_trip else 1)
    reading["unit"] = next((name for name, size in LATENCY_UNITS.items() if size == unit), "as typed in each cell")
    reading["latencies"] = "round trips, halved" if round_trip else "one way"
    if assumed:
        notes.append(
            f"latencies were taken {' and '.join(assumed)}, which makes the median "
            f"{np.median(seconds[between_sites]) * 1e3:.3g} ms one way; unit= and round_trip= settle it"
        )
    return seconds
