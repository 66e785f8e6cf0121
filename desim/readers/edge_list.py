"""Edge lists: a row for each link, with its two ends and what was measured."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

import numpy as np

from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.files.delimited import Table
from desim.files.names import distinct
from desim.readers import units
from desim.readers.attributes import Attributes
from desim.readers.measured import Hints, Measured, Measurement, Pair, from_zero, mirrored, number_sites
from desim.readers.roles import any_measured, find_ends, find_time

UNIX_TIMES_FROM_S, _UNIX_NOW_S = 1e8, 1.8e9
_ANY_DATE = r"^(\d{1,4}[-/]\d\d?[-/]\d|\d\d?\.\d\d?\.\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d|[A-Za-z]{3,9} \d\d?, \d)"


def read_times_s(rows: Table, column: int, title: str, notes: list[str]) -> Array:
    cells = rows.column(column)
    if numbers.matches(cells, r"^\d{4}[-/]\d\d[-/]\d\d").all():
        import pandas as pd

        dates = pd.to_datetime(cells.to_pylist(), format="ISO8601", utc=True, errors="coerce")
        times_s = np.asarray((dates - pd.Timestamp(0, tz="UTC")).total_seconds())
    else:
        for row in np.flatnonzero(numbers.matches(cells, _ANY_DATE))[:1]:
            raise FileError(
                f"{rows.place(row)}: {cells[row].as_py()!r} looks like a date. Write all times of its column as "
                "2024-03-01 22:30, or all as numbers"
            )
        values, sizes = units.read_amounts(cells.to_pylist(), units.CLOCK, rows.stated_decimal, rows.place)
        named = units.unit_in(title, units.CLOCK)
        times_s = units.scaled(values, sizes, lambda: named or 1.0)
        for unit, size in units.LATENCY_UNITS.items():
            if not named and size < 1 and (abs(times_s * size - _UNIX_NOW_S) < _UNIX_NOW_S / 2).all():
                notes.append(f"the times look like Unix times in {unit}, and were taken so; time_s says otherwise")
                times_s = times_s / round(1 / size)
        if not named and (abs(times_s - 45_000) < 10_000).all() and (times_s % 1).any():
            notes.append("the times may be a spreadsheet's count of days, but were taken as seconds; time_days says so")
    for row in np.flatnonzero(~(abs(times_s) < 1e300))[:1]:
        raise FileError(f"{rows.place(row)}: the time is missing, or is no date")
    return times_s


def with_bare_latency(table: Table, hints: Hints) -> Hints:
    """In `from,to,ms` and `from,to,time_ms`, the last column is a latency, although no word says so."""
    *ends, last = table.row(0)
    if hints.columns or hints.format not in (None, "edges") or ends != find_ends(ends, hints):
        return hints
    bare = {*units.words(last)} <= {"time", *units.SECONDS} and (units.unit_in(last, units.SECONDS) or 1) < 1
    return replace(hints, columns={"latency": last}) if bare and ends else hints


def named_ends(table: Table, hints: Hints) -> list[int]:
    """The columns of the ends, if the first row is a header. `A,B,30` is a link, and so is `A,B` if A or B recurs."""
    first = table.row(0)
    ends = [first.index(name) for name in find_ends(first, hints)]
    if not ends or hints.columns or any_measured(first) or find_time(first, hints):
        return ends
    below = {site for column in ends for site in table.column(column)[1:].to_pylist()}
    alike = not below or _shape(first[ends[0]]) in map(_shape, below)
    is_link = any(first[column] in below for column in ends) or (alike and any(cell[:1].isdigit() for cell in first))
    return [] if is_link else ends


def _shape(name: str) -> str:
    """The same for A and B, for 1 and 17, and for node1 and node2."""
    return re.sub(r"\d+", "0", re.sub(r"\b[^\W\d]$", "a", name))


def is_edge_list(table: Table, hints: Hints) -> bool:
    """Data, too, may have columns called a and b, or source and target. So the values must bear the names out."""
    first = table.row(0)
    if not (ends := named_ends(table, hints)):
        return _is_bare(table) and name_same_sites(table, 0, 1)
    if hints.columns or any_measured(first) or table.width == 2:
        return True
    return (len(first[ends[0]]) > 1 or table.width == 3) and name_same_sites(table.below(1), *ends)


def _is_bare(table: Table) -> bool:
    last = table.row(0)[-1]
    return table.width == 2 or (table.width == 3 and (last[:1].isdigit() or numbers.is_missing(last)))


def name_same_sites(rows: Table, one: int, other: int) -> bool:
    """Whether two columns hold names that overlap, or those of a star."""
    src, dst = (set(rows.column(column).to_pylist()) for column in (one, other))
    return all(map(numbers.is_name, src | dst)) and bool(src & dst or len(src) == 1)


def read_edge_list(table: Table, hints: Hints, notes: list[str], count: int | None = None) -> Measured:
    """`count` is the number of sites, where the file states it as decentralizepy does."""
    names, ends, rows = _header(table, hints, notes)
    sites, pairs = number_sites([rows.column(column).to_pylist() for column in ends], rows.place, count)
    columns = {name: rows.column(column).to_pylist() for column, name in enumerate(names) if column not in ends}
    times_s = np.zeros(len(pairs))
    if time := find_time(list(columns), hints):
        del columns[time]
        times_s = read_times_s(rows, names.index(time), time, notes)

    measured = Measured("edge list", sites)
    # The whole table's decimal mark: one column alone may leave it open.
    hints = replace(hints, decimal=table.decimal)
    attributes = Attributes(columns, len(pairs), str(table.file), rows.place, hints, measured.reading, notes)
    latency_s = attributes.latency_s()
    usable = ~np.isnan(latency_s) | (not attributes.has_latency)
    loops = np.array([src == dst for src, dst in pairs])
    if not (usable & ~loops).any():
        raise FileError(f"{table.file} has no link with a latency above zero between two sites")
    if len(gaps := np.flatnonzero(~usable & ~loops)):
        notes.append(
            f"{len(gaps)} rows, the first on line {rows.lines[gaps[0]]}, have a zero, negative or blank "
            "latency; they count as not measured and make no link"
        )
    if loops.any():
        notes.append(f"{loops.sum()} rows join a site to itself, and make no link")
        measured.local_s = {pairs[row][0]: float(latency_s[row]) for row in np.flatnonzero(loops & (latency_s > 0))}

    found: dict[Pair, dict[float, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    since_s, measurements = (times_s - times_s.min()).tolist(), attributes.measurements(latency_s)
    for row in np.flatnonzero(usable & ~loops).tolist():
        found[pairs[row]][since_s[row]].append(measurements[row])
    attributes.note_unused()
    links = {pair: from_zero({at_s: _pooled(same, notes) for at_s, same in own.items()}) for pair, own in found.items()}
    measured.links = mirrored(links, is_directed(pairs, hints, measured.reading, notes))
    return measured


def _header(table: Table, hints: Hints, notes: list[str]) -> tuple[list[str], list[int], Table]:
    """The columns' names, the columns of the ends, and the rows of links."""
    if ends := named_ends(table, hints):
        return distinct([name or f"column {at + 1}" for at, name in enumerate(table.row(0))]), ends, table.below(1)
    if not _is_bare(table):
        raise FileError(
            f"{table.place(0)}: an edge list needs a header that names its ends, such as src,dst,latency_ms. "
            "Or name them with columns={'src': ..., 'dst': ...}"
        )
    names = ["src", "dst", "latency"][: table.width]
    if table.height > 1 and [*map(numbers.is_number, table.cells.to_pylist())] == [False] * 2 + [True] * (
        len(table.cells) - 2
    ):
        return names, [0, 1], table.below(1)
    notes.append(f"there is no header, so the columns were taken as {', '.join(names)}")
    return names, [0, 1], table


def is_directed(pairs: Sequence[Pair], hints: Hints, reading: dict[str, str], notes: list[str]) -> bool:
    listed = {(src, dst) for src, dst in pairs if src != dst}
    one_way = sum((dst, src) not in listed for src, dst in listed)
    directed = one_way < len(listed) if hints.directed is None else hints.directed
    reading["each row"] = "one direction" if directed else "both directions"
    if hints.directed is None and one_way:
        how = f"some pairs are listed in both directions, so the other {one_way} are one-way"
        how = how if directed else "no pair is listed in both directions, so each row was taken as a two-way link"
        notes.append(f"{how}; directed= settles it")
    return directed


def _pooled(rows: Sequence[Measurement], notes: list[str]) -> Measurement:
    """Of one link at one time."""
    if len(set(rows)) == 1:
        if len(rows) > 1:
            notes.append("some rows repeat an earlier one, and were counted once")
        return rows[0]
    notes.append(
        "some links are listed again with other values: their latency is drawn from all of those, and their loss and "
        "bandwidth are the mean; a time_s column makes a series instead"
    )
    latencies_s, losses, rates_bps, _ = ([x for x in values if x is not None] for values in zip(*rows, strict=True))
    loss, bandwidth_bps = (fmean(values) if values else None for values in (losses, rates_bps))
    return Measurement(median(latencies_s or [0]) or None, loss, bandwidth_bps, tuple(latencies_s))
