"""Contact traces: `time i j` (SocioPatterns), `i j time` (SNAP), `i j start end` (Haggle), and the ONE's events."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.files.delimited import Table
from desim.files.source import Source
from desim.readers.edge_list import UNIX_TIMES_FROM_S, name_same_sites, read_times_s
from desim.readers.measured import Hints, Intervals, Measured, Pair, number_sites
from desim.readers.roles import any_measured, find_ends, find_time

_SOCIOPATTERNS_STEP_S = 20.0
_TIME_FIRST = [1, 2, 0]
_CONNECTION = re.compile(r"[\s,;]CONN[\s,;].*\b(up|down)\b", re.IGNORECASE)
_EVENT = re.compile(r"(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?) CONN (\S+) (\S+) (up|down)(?: \S+)?", re.IGNORECASE)
_OTHER_ONE_EVENTS = {"C", "S", "DE", "A", "DR", "R"}


def is_one_trace(source: Source) -> bool:
    return any(_CONNECTION.search(line[:1000]) for line in source.lines[:1000])


def find_columns(table: Table, hints: Hints) -> list[int]:
    """Those of the two sites, and then of the time or of the start and end. None, if these are no contacts."""
    first, stated = table.row(0), hints.format == "contacts"
    time, start, end = (find_time(first, hints, role) for role in ("time", "start", "end"))
    times = [start, end] if start and end else [time] if time else []
    if times and (ends := find_ends(first, hints)):
        columns = [first.index(name) for name in (*ends, *times)]
        measures = any_measured(first) or hints.columns.keys() - {"time", "start", "end", "src", "dst"}
        fits = table.width == len(columns) or name_same_sites(table.below(1), *columns[:2])
        return columns if stated or (fits and not measures) else []
    has_header = not any(map(numbers.is_number, first))
    if table.width < 3 or (has_header and not stated):
        return []
    return _guess_columns(table.below(has_header), stated, has_latency=(hints.unit, hints.round_trip) != (None, None))


def _guess_columns(rows: Table, stated: bool, has_latency: bool) -> list[int]:
    """Times come in steps of 20, or are huge, or rise. Sites are in the two columns that have most in common."""
    cells = [rows.column(column) for column in range(min(4, rows.width))]
    values = [numbers.parse_numbers(column, rows.decimal)[0].clip(-1e300, 1e300) for column in cells]
    unix = [(column > UNIX_TIMES_FROM_S).mean() > 0.5 for column in values]
    rising = [(np.diff(column[np.isfinite(column)]) >= 0).all() for column in values]
    first, second, third = (set(column.to_pylist()) for column in cells[:3])
    left, right = len(first & second) / len(first | second), len(second & third) / len(second | third)

    if not unix[0] and not has_latency and all(map(numbers.is_name, first | second)) and left >= right:
        listed = set(zip(*(column.to_pylist() for column in cells[:3]), strict=True))
        recur = len({row[:2] for row in listed}) < len(listed)
        lengths = values[-1] - values[2]
        spans = (
            rows.width > 3
            and unix[2] == unix[3]
            and (lengths < 0).mean() < 0.1
            and np.median(lengths) <= 2 * np.ptp(values[2])
        )
        if spans and name_same_sites(rows, 0, 1) and (stated or unix[2] or recur or (lengths == 0).any()):
            return [0, 1, 2, 3]
        if (unix[2] and rows.width == 3) or (stated and (any(unix) or (rising[2], left) > (rising[0], right))):
            return [0, 1, 3 if unix[-1] and not unix[2] else 2]
        if recur and rising[2] and rows.width == 3 and not stated:
            raise _ambiguous(rows, "i j time")
    times = values[0][np.isfinite(values[0])]
    if stated or len(times) < rows.height / 2 or not all(map(numbers.is_name, second | third)):
        return _TIME_FIRST if stated else []
    in_steps = np.ptp(times) > 0 and not ((times - times[0]) % _SOCIOPATTERNS_STEP_S).any()
    if in_steps or (unix[0] and (rows.width == 3 or right)):
        return _TIME_FIRST
    if rows.width == 3 and all(map(numbers.is_text, second | third)):
        return _TIME_FIRST if right else []
    if rows.width == 3 and rising[0] and right > 2 * left:
        raise _ambiguous(rows, "time i j")
    return []


def _ambiguous(rows: Table, layout: str) -> FileError:
    return FileError(
        f"{rows.place(0)}: these rows may be `{layout}` or `i j latency`. "
        "Add a header, or say which with format='contacts' or format='edges'"
    )


def read_contact_table(table: Table, columns: Sequence[int], hints: Hints, notes: list[str]) -> Measured:
    first = table.row(0)
    has_header = not any(map(numbers.is_number, first))
    rows = table.below(has_header)
    if table.width > len(columns):
        notes.append(f"{table.width - len(columns)} columns beside the times and the two sites are not used")
    if not has_header and columns != _TIME_FIRST:
        notes.append(
            f"there is no header, so the rows were taken as `i j {'time' if len(columns) == 3 else 'start end'}`"
        )
    sites, pairs = number_sites([rows.column(column).to_pylist() for column in columns[:2]], rows.place)
    *start_s, end_s = (read_times_s(rows, column, first[column] if has_header else "", notes) for column in columns[2:])
    if start_s:
        for row in np.flatnonzero(end_s < start_s[0])[:1]:
            raise FileError(f"{rows.place(row)}: this contact ends before it starts")
        step_s = _typical_s(end_s[end_s > start_s[0]] - start_s[0][end_s > start_s[0]], hints)
        if (once := end_s == start_s[0]).any():
            notes.append(
                f"{once.sum()} contacts end as they start, and were given {step_s:g} s; interval_s= settles it"
            )
        return _trace(table.file, sites, pairs, start_s[0], end_s + once * step_s, step_s, hints, notes)

    step_s = hints.interval_s or _SOCIOPATTERNS_STEP_S
    gaps_s = np.diff(np.unique(end_s))
    if hints.interval_s is None and (gaps_s % step_s).any():
        step_s = float(gaps_s.min())
        notes.append(
            f"each contact was taken to last {step_s:g} s, the least between two times; interval_s= settles it"
        )
    since_s = end_s - end_s.min()
    measured = _trace(table.file, sites, pairs, since_s, since_s + step_s, step_s, hints, notes)
    measured.reading["time 0"] = f"{end_s.min() - step_s:.15g} in the file"
    measured.reading["each row"] = f"a contact during the {step_s:g} s that end at its time"
    return measured


def read_one_trace(source: Source, hints: Hints, notes: list[str]) -> Measured:
    """`time CONN i j up|down`. A contact that never goes down stays up."""
    file, events, others = source.file, [], 0
    for line, text in enumerate(source.lines, 1):
        cells = [cell.strip('"') for cell in re.split(r"[\s;]+|,(?!\d+[\s;])", text.strip()) if cell]
        if event := _EVENT.fullmatch(" ".join(cells)):
            events.append((float(event[1].replace(",", ".")), line, event[2], event[3], event[4].lower() == "up"))
        elif len(cells) > 1 and cells[1] in _OTHER_ONE_EVENTS:
            others += 1
        elif cells and not cells[0].startswith("#") and (events or cells[0][:1].isdigit()):
            raise FileError(f"{file}, line {line}: {text.strip()[:40]!r} is not `time CONN i j up` or `... down`")
    if others:
        notes.append(f"{others} lines are events of messages, and are not used")
    if not any(up for *_, up in events):
        raise FileError(f"{file} has no contact that goes up")
    times_s, lines, *ends, ups = zip(*sorted(events), strict=True)
    sites, pairs = number_sites(ends, lambda event: f"{file}, line {lines[event]}")
    by_pair = defaultdict(list)
    for pair, *change in zip(pairs, times_s, lines, ups, strict=True):
        by_pair[pair if hints.directed else (min(pair), max(pair))].append(change)

    contacts, idle = [], []
    for pair, changes in by_pair.items():
        # Contacts overlap only where each has its own down. Otherwise a second up merely repeats the first.
        overlap = sum(1 if up else -1 for *_, up in changes) <= changes[-1][2]
        open_s: list[float] = []
        for time_s, line, up in changes:
            if up and (overlap or not open_s):
                open_s.append(time_s)
            elif not up and open_s:
                contacts.append((pair, open_s.pop(), time_s))
            else:
                idle.append(line)
        contacts += [(pair, start_s, math.inf) for start_s in open_s]
    if idle:
        notes.append(
            f"{len(idle)} events, the first on line {min(idle)}, find their link already so, and change nothing"
        )
    met, start_s, end_s = map(np.array, zip(*contacts, strict=True))
    return _trace(file, sites, met, start_s, end_s, _typical_s(end_s - start_s, hints), hints, notes)


def _typical_s(lengths_s: Array, hints: Hints) -> float:
    return hints.interval_s or min(_SOCIOPATTERNS_STEP_S, float(np.median(lengths_s)) if len(lengths_s) else 0) or 1.0


def _trace(
    file: Path,
    sites: list[str],
    pairs: Sequence[Pair] | Array,
    start_s: Array,
    end_s: Array,
    step_s: float,
    hints: Hints,
    notes: list[str],
) -> Measured:
    src, dst = np.array(pairs).T
    if (void := (src == dst) | (end_s <= start_s)).all():
        raise FileError(f"{file} has no contact between two sites")
    if void.any():
        notes.append(f"{void.sum()} contacts join a site to itself or take no time, and make no link")
    if start_s.min() > UNIX_TIMES_FROM_S:
        notes.append(f"the times look like Unix times, so {start_s.min():.15g} became time 0")
        start_s, end_s = start_s - start_s.min(), end_s - start_s.min()
    if not hints.directed:
        src, dst, start_s, end_s = np.append(src, dst), np.append(dst, src), np.tile(start_s, 2), np.tile(end_s, 2)
    return Measured("contact trace", sites, contacts=Intervals(src, dst, start_s, end_s, step_s))
