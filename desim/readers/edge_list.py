"""Edge lists: a row for each link, with its two ends and what was measured."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.files.delimited import Table
from desim.readers import units
from desim.readers.attributes import Attributes, any_measured, named_column
from desim.readers.measured import Hints, History, Measured, Measurement, Pair, from_zero, number_sites

KIND = "edge list"
_THING = "(node|site|host|id|name|region|city|client|device|peer|person)*"
_ENDS = {
    "src": re.compile(f"{_THING}(src|source|from|origin|sender|a|u|i|1){_THING}"),
    "dst": re.compile(f"{_THING}(dst|dest|destination|target|to|receiver|b|v|j|2){_THING}"),
}
_TIME_WORDS = {"t", "time", "timestamp"}


def find_ends(names: Sequence[str], hints: Hints) -> tuple[str, str] | None:
    """The columns of a link's two ends, if the header has them."""
    src, dst = (
        named_column(names, role, hints)
        or next((name for name in names if pattern.fullmatch("".join(units.words(name)))), None)
        for role, pattern in _ENDS.items()
    )
    return (src, dst) if src and dst else None


def find_time(names: Sequence[str], hints: Hints) -> str | None:
    free = [name for name in names if name not in hints.columns.values()]
    plain = (name for name in free if {*units.words(name)} - {*units.CLOCK} in ({word} for word in _TIME_WORDS))
    return named_column(names, "time", hints) or next(plain, None)


def read_times_s(table: Table, column: int, first_row: int) -> Array:
    cells = table.column(column, first_row).to_pylist()
    values, sizes = units.read_amounts(cells, units.CLOCK, table.stated_decimal, lambda at: table.place(at + first_row))
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        raise FileError(f"{table.place(row + first_row)}: the time is missing")
    named = units.unit_in(table.row(0)[column], units.CLOCK) if first_row else None
    return units.scaled(values, sizes, lambda: named or 1.0)


def with_bare_latency(table: Table, hints: Hints) -> Hints:
    """In `from,to,ms` and `from,to,time_ms`, the last column is a latency, although no word says so."""
    *ends, last = table.row(0)
    if hints.columns or hints.format not in (None, "edges") or tuple(ends) != find_ends(ends, hints):
        return hints
    bare = {*units.words(last)} <= {"time", *units.SECONDS} and (units.unit_in(last, units.SECONDS) or 1) < 1
    return replace(hints, columns={"latency": last}) if bare else hints


def is_edge_list(table: Table, hints: Hints) -> bool:
    """Data, too, may have columns called a and b, or source and target. So the values must bear the names out."""
    first = table.row(0)
    if ends := find_ends(first, hints):
        if hints.columns or any_measured(first) or table.width == 2:
            return True
        return (len(ends[0]) > 1 or table.width == 3) and name_same_sites(table, *map(first.index, ends), first_row=1)
    if table.width not in (2, 3) or (table.width == 3 and not first[2][:1].isdigit()):
        return False
    return name_same_sites(table, 0, 1, first_row=0)


def name_same_sites(table: Table, one: int, other: int, *, first_row: int) -> bool:
    """Whether two columns hold names that overlap, or those of a star."""
    src, dst = (set(table.column(column, first_row).to_pylist()) for column in (one, other))
    return all(map(numbers.is_name, src | dst)) and bool(src & dst or len(src) == 1)


def read_edge_list(table: Table, hints: Hints, notes: list[str]) -> Measured:
    names, first_row = _column_names(table, hints, notes)
    if table.height == first_row:
        raise FileError(f"{table.file} has a header, but no links")

    def place(row: int) -> str:
        return table.place(row + first_row)

    columns = {name: table.column(column, first_row).to_pylist() for column, name in enumerate(names)}
    src, dst = find_ends(names, hints) or names[:2]
    sites, pairs = number_sites(list(zip(columns.pop(src), columns.pop(dst), strict=True)), place)
    times_s = np.zeros(len(pairs))
    if time := find_time(list(columns), hints):
        del columns[time]
        times_s = read_times_s(table, names.index(time), first_row)

    measured = Measured(KIND, sites)
    # The whole table's decimal mark: one column alone may leave it open.
    attributes = Attributes(columns, len(pairs), str(table.file), place, hints, table.decimal, measured.reading, notes)
    attributes.note_unused()
    latency_s = attributes.latency_s()
    usable = ~np.isnan(latency_s) | (not attributes.has_latency)
    loops = np.array([src == dst for src, dst in pairs])
    if not (usable & ~loops).any():
        raise FileError(f"{table.file} has no link with a latency above zero between two sites")
    if len(gaps := np.flatnonzero(~usable & ~loops)):
        notes.append(
            f"{len(gaps)} rows, the first on line {table.lines[gaps[0] + first_row]}, have a zero, negative or blank "
            "latency; they count as not measured and make no link"
        )
    if loops.any():
        notes.append(f"{loops.sum()} rows join a site to itself, and make no link")
        measured.local_s = {pairs[row][0]: float(latency_s[row]) for row in np.flatnonzero(loops & (latency_s > 0))}
    rows = zip(pairs, (times_s - times_s.min()).tolist(), attributes.measurements(latency_s), strict=True)
    kept = {row: entry for row, entry in enumerate(rows) if usable[row] and not loops[row]}
    measured.links = _histories(kept, _is_directed(pairs, measured, hints, notes), place, notes)
    return measured


def _column_names(table: Table, hints: Hints, notes: list[str]) -> tuple[list[str], int]:
    first = table.row(0)
    if find_ends(first, hints):
        names = [name or f"column {column + 1}" for column, name in enumerate(first)]
        for column, name in enumerate(names):
            if name in names[:column]:
                raise FileError(f"{table.place(0)}: two columns are called {name!r}")
        return names, 1
    if table.width not in (2, 3) or (table.width == 3 and not first[2][:1].isdigit()):
        raise FileError(
            f"{table.place(0)}: an edge list needs a header that names its ends, such as src,dst,latency_ms. "
            "Or name them with columns={'src': ..., 'dst': ...}"
        )
    names = ["src", "dst", "latency"][: table.width]
    notes.append(f"there is no header, so the columns were taken as {', '.join(names)}")
    return names, 0


def _is_directed(pairs: Sequence[Pair], measured: Measured, hints: Hints, notes: list[str]) -> bool:
    listed = {(src, dst) for src, dst in pairs if src != dst}
    one_way = sum((dst, src) not in listed for src, dst in listed)
    directed = one_way < len(listed) if hints.directed is None else hints.directed
    measured.reading["each row"] = "one direction" if directed else "both directions"
    if hints.directed is None and not directed:
        notes.append(
            "no pair is listed in both directions, so each row was taken as a two-way link; directed= settles it"
        )
    elif hints.directed is None and one_way:
        notes.append(
            f"some pairs are listed in both directions, so the other {one_way} are one-way; directed= settles it"
        )
    return directed


def _histories(
    rows: dict[int, tuple[Pair, float, Measurement]], directed: bool, place: Callable[[int], str], notes: list[str]
) -> dict[Pair, History]:
    links: dict[Pair, History] = {}
    repeats = 0
    for row, (pair, time_s, measurement) in rows.items():
        history = links.setdefault(pair, {})
        repeats += time_s in history
        if history.setdefault(time_s, measurement) != measurement:
            raise FileError(
                f"{place(row)}: this link was listed before, with other values. Keep one row, or add a time_s column"
            )
    if repeats:
        notes.append(f"{repeats} rows repeat an earlier one, and were counted once")
    if not directed:
        links = {(dst, src): history for (src, dst), history in links.items()} | links
    return {pair: from_zero(history) for pair, history in links.items()}
