"""Units, from a column's name, from beside a number, from the user, or by a default that is warned of.

The tables are ours because pint reads `mbps` as millibits and `Mb/s` as megabarns, and knows neither `gbps` nor `MBps`.
"""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.readers.measured import Hints

Units = Mapping[str, float]


def _spellings(sizes: Units) -> dict[str, float]:
    return {word: size for words, size in sizes.items() for word in words.split()}


LATENCY_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
SECONDS = LATENCY_UNITS | _spellings({"sec secs second seconds": 1.0, "nsec nanosecond nanoseconds": 1e-9})
SECONDS |= _spellings({"msec msecs millis millisecond milliseconds": 1e-3})
SECONDS |= _spellings({"μs usec micros microsecond microseconds": 1e-6})
CLOCK = SECONDS | _spellings({"min mins minute minutes": 60.0, "h hr hrs hour hours": 3600.0, "days": 86_400.0})
SHARE = _spellings({"% pct percent percentage": 0.01, "fraction probability prob ratio": 1.0})
KILOMETRES = _spellings({"km kilometres kilometers": 1.0, "m metres meters": 1e-3, "mi miles": 1.609344})
_PREFIXES = _spellings({"k kilo": 1e3, "m mega": 1e6, "g giga": 1e9, "t tera": 1e12})
_PREFIXES |= {"ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30, "": 1.0}
BITS_PER_S = {
    prefix + name: size * bits for prefix, size in _PREFIXES.items() for name, bits in [("bit", 1), ("byte", 8)]
}
BITS_PER_S |= {prefix: _PREFIXES[prefix] for prefix in "kmg"}

_RATE = re.compile(
    rf"(?i)(?<![a-z])(?:({'|'.join(_PREFIXES)})|(mega|giga) )(bit|byte|b)s?(ps|[/_ ]s|[/_ ]sec)?(?![a-z])"
)
_UNCLEAR_RATE = re.compile(r"(?<![A-Z])[KMGT]B[/_ ]S(EC)?(?![a-zA-Z])")
_NOT_A_SECOND = re.compile(r"(?i)(/|per[ _])(min|minute|h|hr|hour|day|month)\b")
# The country, and the s of "sender's".
_NO_UNIT = re.compile(r"(?i:^us[\W_](?=\w)|(?<=\w)['’]s\b)|(?<=[a-z] )US\b|\bUS(?= ?[a-z])")
_WITH_UNIT = re.compile(r"([^a-df-z%]*\d\.?)\s*(%|[^\W\d]+(?:/s|/sec| per second)?)", re.IGNORECASE)
_ROUND_TRIP = re.compile(r"\w*rtt\w*|(avg|mean|min|max)?(ping|roundtrip|twoway)(s|ms|time|delay|latency)?")


def words(name: str) -> list[str]:
    """`avgRTT (ms)` is avg, rtt, ms; `MB/s` and `MBps` are mbyte, where `Mb/s` and `MBPS` are mbit."""

    def rate(match: re.Match[str]) -> str:
        prefix, base, per = match[1] or match[2] or "", match[3], match[4] or ""
        if base.lower() == "b" and not prefix and not per:
            return base
        return f" {prefix}{base if len(base) > 1 else 'byte' if base == 'B' and per != 'PS' else 'bit'} "

    name = _RATE.sub(rate, re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)).casefold()
    return re.findall(r"[^\W\d_]+|\d+|%", re.sub(r"(?<=round)[\W_](?=trip)|(?<=one|two)[\W_](?=way)", "", name))


def unit_in(name: str, units: Units) -> float | None:
    """A single letter, or "us", is the unit only where no other word is."""
    found = [word for word in words(_NO_UNIT.sub(" ", name)) if word in units]
    return units[min(found, key=lambda word: len(word) == 1 or word == "us")] if found else None


def check_rate(text: str, place: str) -> None:
    if unclear := _UNCLEAR_RATE.search(text):
        prefix = unclear[0][0]
        raise FileError(f"{place}: {unclear[0]} may be in bits or in bytes. Write {prefix}bit/s or {prefix}byte/s")
    if _NOT_A_SECOND.search(text):
        raise FileError(f"{place}: {text!r} is no rate per second. Convert it, as to Mbit/s")


def read_amounts(
    cells: Sequence[str], units: Units, decimal: str | None, place: Callable[[int], str]
) -> tuple[Array, Array]:
    """The numbers, NaN for a gap; and the size of the unit typed beside each, NaN for none."""
    bare, sizes = list(cells), np.full(len(cells), np.nan)
    for position, cell in enumerate(cells):
        if not cell[-1:].isdigit() and (match := _WITH_UNIT.fullmatch(cell)) and (size := unit_in(match[2], units)):
            check_rate(match[2], place(position))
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
    values: Array, sizes: Array, title: str, hints: Hints, reading: dict[str, str], notes: list[str]
) -> Array:
    """Of a column, or of a stack of matrices. Zero, negative and infinite latencies mean "not measured": NaN."""
    matrix = values.ndim > 1
    values = np.where(np.isfinite(values) & (values > 0), values, np.nan)
    between_sites = ~np.isnan(values) & (~np.eye(values.shape[-1], dtype=bool) if matrix else True)
    if not between_sites.any():
        return np.full_like(values, np.nan)
    named, stated = unit_in(title, SECONDS), LATENCY_UNITS.get(hints.unit or "")
    typed = np.unique(sizes[~np.isnan(sizes)]).tolist()
    if stated and {*typed, named} - {stated, None}:
        raise FileError(f"unit={hints.unit!r} contradicts the unit that the file gives its latencies")
    unit = stated or named or (typed[0] if len(typed) == 1 else None)
    assumed = []
    if unit is None and np.isnan(sizes[~np.isnan(values)]).any():
        unit = 1.0 if np.median(values[between_sites]) < 1 else 1e-3
        assumed.append("to be in seconds, since most are below 1" if unit == 1 else "to be in milliseconds")

    round_trip = hints.round_trip
    if round_trip is None and {"oneway", "owd", "half"}.isdisjoint(words(title)):
        round_trip = any(map(_ROUND_TRIP.fullmatch, words(title)))
        if not round_trip and (matrix or assumed):
            round_trip = matrix
            assumed.append("to be round trips, and halved" if matrix else "to be one way")

    seconds = values * np.where(np.isnan(sizes), unit or 1.0, sizes) / (2 if round_trip else 1)
    reading["unit"] = next((name for name, size in LATENCY_UNITS.items() if size == unit), "as typed in each cell")
    reading["latencies"] = "round trips, halved" if round_trip else "one way"
    if assumed:
        notes.append(
            f"latencies were taken {' and '.join(assumed)}, which makes the median "
            f"{np.median(seconds[between_sites]) * 1e3:.3g} ms one way; unit= and round_trip= settle it"
        )
    return seconds
