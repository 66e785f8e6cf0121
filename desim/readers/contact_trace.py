"""Contact traces: SocioPatterns' `time i j`, and the ONE simulator's `time CONN i j up|down`."""

import math
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.files.delimited import Table
from desim.readers.attributes import any_measured
from desim.readers.edge_list import find_ends, find_time, name_same_sites, read_times_s
from desim.readers.measured import Hints, Intervals, Measured, Pair, number_sites

KIND = "contact trace"
_SOCIOPATTERNS_STEP_S = 20.0
_UNIX_TIMES_FROM = 1e8
_CONNECTION = re.compile(r"[\s,;]CONN[\s,;]", re.IGNORECASE)
_OTHER_ONE_EVENTS = {"C", "S", "DE", "A", "DR", "R"}


def is_one_trace(lines: Sequence[str]) -> bool:
    return any(_CONNECTION.search(line) and re.search(r"(?i)\b(up|down)\b", line) for line in islice(lines, 1000))


def is_contact_table(table: Table, hints: Hints) -> bool:
    """Without a header, `time i j` and `i j latency` are both three numbers: times come in steps of 20, or are huge."""
    first = table.row(0)
    if (ends := find_ends(first, hints)) and find_time(first, hints):
        if any_measured(first) or hints.columns.keys() - {"time", "src", "dst"}:
            return False
        return table.width == 3 or name_same_sites(table, *map(first.index, ends), first_row=1)
    if table.width < 3 or not any(map(numbers.is_number, first)):
        return False
    times, text = numbers.parse_numbers(table.column(0), table.decimal)
    one, other = (set(table.column(column).to_pylist()) for column in (1, 2))
    if text.mean() > 0.5 or not all(map(numbers.is_name, one | other)):
        return False
    times = times[np.isfinite(times)]
    if not len(times):
        return False
    in_steps = np.ptp(times) > 0 and not ((times - times[0]) % _SOCIOPATTERNS_STEP_S).any()
    if in_steps or (times.min() > _UNIX_TIMES_FROM and (table.width == 3 or bool(one & other))):
        return True
    if table.width > 3:
        return False
    starts = set(table.column(0).to_pylist())
    if all(map(numbers.is_text, one | other)):
        return bool(one & other)
    if (np.diff(times) >= 0).all() and len(one & other) / len(one | other) > 2 * len(starts & one) / len(starts | one):
        raise FileError(
            f"{table.place(0)}: these rows may be `time i j` or `i j latency`. "
            "Add a header, or say which with format='contacts' or format='edges'"
        )
    return False


def read_contact_table(table: Table, hints: Hints, notes: list[str]) -> Measured:
    """A row stands for a contact during the interval that ends at its time."""
    first = table.row(0)
    ends, time = find_ends(first, hints), find_time(first, hints)
    first_row = int(not any(map(numbers.is_number, first)))
    if table.width < 3 or table.height == first_row:
        raise FileError(f"{table.file} has no rows of `time i j`")
    when, *who = [first.index(name) for name in (time, *ends)] if ends and time else (0, 1, 2)
    if table.width > 3:
        notes.append(f"{table.width - 3} columns beside the time and the two sites are not used")
    end_s = read_times_s(table, when, first_row)
    names = list(zip(*(table.column(column, first_row).to_pylist() for column in who), strict=True))
    sites, pairs = number_sites(names, lambda row: table.place(row + first_row))

    step_s = hints.interval_s or _SOCIOPATTERNS_STEP_S
    gaps_s = np.diff(np.unique(end_s))
    if hints.interval_s is None and (gaps_s % step_s).any():
        step_s = float(gaps_s.min())
        notes.append(
            f"each contact was taken to last {step_s:g} s, the least between two times; interval_s= settles it"
        )
    start_s = end_s - end_s.min()
    measured = _measured(table.file, sites, pairs, start_s, start_s + step_s, step_s, hints, notes)
    measured.reading["time 0"] = f"{end_s.min() - step_s:.15g} in the file"
    measured.reading["each row"] = f"a contact during the {step_s:g} s that end at its time"
    return measured


def read_one_trace(file: Path, lines: Sequence[str], hints: Hints, notes: list[str]) -> Measured:
    """The ONE's clock starts at 0, like ours, and is kept. A contact that never goes down stays up."""
    events: list[tuple[float, int, list[str], bool]] = []
    others = 0
    for line, text in enumerate(lines, 1):
        cells = [cell.strip('"') for cell in re.split(r"[\s;]+|,(?!\d+[\s;])", text.strip()) if cell]
        if not cells or cells[0].startswith("#") or (not events and not cells[0][:1].isdigit()):
            continue
        if len(cells) > 1 and cells[1] in _OTHER_ONE_EVENTS:
            others += 1
        elif (
            len(cells) in (5, 6)
            and re.fullmatch(r"\d+([.,]\d*)?([eE][-+]?\d+)?", cells[0])
            and cells[1].upper() == "CONN"
            and cells[4].lower() in ("up", "down")
        ):
            events.append((float(cells[0].replace(",", ".")), line, cells[2:4], cells[4].lower() == "up"))
        else:
            raise FileError(f"{file}, line {line}: {text.strip()[:40]!r} is not `time CONN i j up` or `... down`")
    if others:
        notes.append(f"{others} lines are events of messages, and are not used")
    events.sort()
    sites, pairs = number_sites([event[2] for event in events], lambda event: f"{file}, line {events[event][1]}")

    since: dict[Pair, float] = {}
    contacts, idle = [], []
    for (time_s, line, _, up), (src, dst) in zip(events, pairs, strict=True):
        pair = (src, dst) if hints.directed else (min(src, dst), max(src, dst))
        if up == (pair in since):
            idle.append(line)
        elif up:
            since[pair] = time_s
        else:
            contacts.append((pair, since.pop(pair), time_s))
    contacts += [(pair, start_s, math.inf) for pair, start_s in since.items()]
    if idle:
        notes.append(f"{len(idle)} events, the first on line {idle[0]}, find their link already so, and change nothing")
    if not contacts:
        raise FileError(f"{file} has no contact that goes up")
    start_s, end_s = np.array([contact[1:] for contact in contacts]).T
    step_s = hints.interval_s or min(_SOCIOPATTERNS_STEP_S, float(np.median(end_s - start_s))) or 1.0
    if start_s.min() > _UNIX_TIMES_FROM:
        notes.append(f"the times look like Unix times, so {start_s.min():.15g} became time 0")
        start_s, end_s = start_s - start_s.min(), end_s - start_s.min()
    return _measured(file, sites, [contact[0] for contact in contacts], start_s, end_s, step_s, hints, notes)


def _measured(
    file: Path,
    sites: list[str],
    pairs: Sequence[Pair],
    start_s: Array,
    end_s: Array,
    step_s: float,
    hints: Hints,
    notes: list[str],
) -> Measured:
    src, dst = np.array(pairs).T
    if (src == dst).all():
        raise FileError(f"{file} has no contact between two sites")
    if loops := (src == dst).sum():
        notes.append(f"{loops} contacts join a site to itself, and make no link")
    if not hints.directed:
        src, dst, start_s, end_s = np.append(src, dst), np.append(dst, src), np.tile(start_s, 2), np.tile(end_s, 2)
    return Measured(KIND, sites, contacts=Intervals(src, dst, start_s, end_s, step_s))
