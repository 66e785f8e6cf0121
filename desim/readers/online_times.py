"""A table of when clients are online: a row of client, start and end for each interval."""

import re
from collections import defaultdict

import numpy as np

from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.files.delimited import Table, read_table
from desim.files.source import read_source
from desim.files.text import FilePath
from desim.network.effects import Site, Spell
from desim.readers.edge_list import UNIX_TIMES_FROM_S, read_times_s
from desim.readers.measured import number_sites
from desim.readers.units import CLOCK, unit_in, words

DAY_S = 86_400.0
_WORDS = {
    "client": {"client", "site", "device", "node", "user", "name", "id"},
    "start": {"start", "begin", "from", "online"},
    "end": {"end", "stop", "finish", "to", "until", "offline"},
}
_OUTAGE, _LONG_UNITS = {"outage", "down", "downtime", "unavailable"}, {"d", "day", "days", "week", "weeks"}
_OFFLINE = r"(?i)^(offline|off|down|unavailable|inactive|false|no|0)$"
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE)


def read_online_times(
    path: FilePath, period_s: float | None, notes: list[str]
) -> tuple[dict[Site, list[Spell]], float | None]:
    """The intervals by site, and their period."""
    found: list[str] = []
    source = read_source(path, None, found)
    if not source.lines or source.json is not None:
        raise FileError(f"{source.file} is no table of text. Save it as CSV or .xlsx, or pass its intervals as a dict")
    table = read_table(source, None, found)
    has_header = not any(cell[:1].isdigit() for cell in table.row(0))
    titles, rows = table.row(0) if has_header else [""] * table.width, table.below(has_header)
    client, start, end = _columns(table, titles)
    _check_meaning(rows, titles, start, end, table.place(0))
    sites, pairs = number_sites([rows.column(client).to_pylist()] * 2, rows.place)

    if _TIME_OF_DAY.fullmatch(rows.row(0)[start]):
        start_s, end_s = _times_of_day_s(rows, start) % DAY_S, _times_of_day_s(rows, end)
        period_s = period_s or DAY_S
        for row in np.flatnonzero(start_s == end_s)[:1]:
            raise FileError(f"{rows.place(row)}: the start is also the end. For all day, write 00:00 and 24:00")
    else:
        unit = next((title for title in (titles[start], titles[end]) if unit_in(title, CLOCK)), "")
        start_s, end_s = (
            read_times_s(rows, column, titles[column] if unit_in(titles[column], CLOCK) else unit, found)
            for column in (start, end)
        )
        for row in np.flatnonzero((start_s > UNIX_TIMES_FROM_S).any() & (start_s < UNIX_TIMES_FROM_S))[:1]:
            raise FileError(f"{rows.place(row)}: this start counts from time 0, and others are dates or Unix times")
        if start_s.min() > UNIX_TIMES_FROM_S:
            zero_s = start_s.min()
            found.append(f"the earliest start, {np.datetime64(int(zero_s), 's')} UTC, became time 0")
            start_s, end_s = start_s - zero_s, end_s - zero_s
    for row in np.flatnonzero(np.minimum(start_s, end_s) < 0)[:1]:
        raise FileError(f"{rows.place(row)}: a time is before time 0")
    for row in np.flatnonzero((end_s < start_s) & (period_s is None))[:1]:
        raise FileError(f"{rows.place(row)}: this interval ends before it starts. If it repeats, give period_s")

    online: dict[Site, list[Spell]] = defaultdict(list)
    for (site, _), *interval in zip(pairs, start_s.tolist(), end_s.tolist(), strict=True):
        online[sites[site]].append((interval[0], interval[1]))
    notes += [f"{source.file}: {note}" for note in dict.fromkeys(found)]
    return online, period_s


def _columns(table: Table, titles: list[str]) -> list[int]:
    """Those of the client, the start and the end."""
    if table.width == 3 and not any(titles):
        return [0, 1, 2]
    own = [set(words(title)) for title in titles]
    end = [column for column, said in enumerate(own) if said & _WORDS["end"]]
    start = [column for column, said in enumerate(own) if said & _WORDS["start"] and column not in end]
    rest = [column for column in range(table.width) if column not in (*start, *end)]
    client = [column for column in rest if len(rest) == 1 or own[column] & _WORDS["client"]]
    if not len(client) == len(start) == len(end) == 1:
        raise FileError(
            f"{table.place(0)}: availability needs one column each for the client, the start and the end, "
            f"as under the header client,start_s,end_s. This row has {', '.join(map(repr, table.row(0)[:8]))}"
        )
    return [*client, *start, *end]


def _check_meaning(rows: Table, titles: list[str], start: int, end: int, header: str) -> None:
    """Refuse what has the form of online times, but would be misread as those."""
    first = rows.row(0)
    for column, title in enumerate(titles):
        said = set(words(title))
        if column in (start, end):
            cells = rows.column(column)
            if said & _OUTAGE and column == start:
                raise FileError(f"{header}: {title!r} suggests outages. List the times when clients are online")
            if said & _LONG_UNITS and "of" not in said and numbers.matches(cells, r"^[\d.,]+$").all():
                raise FileError(f"{header}: {title!r} may count days or weeks. Give seconds, min or h, as in start_h")
            for row in np.flatnonzero(numbers.matches(cells, r"^0\d[0-5]\d$"))[:1]:
                raise FileError(f"{rows.place(row)}: write a time of day as 09:30, and seconds without a leading 0")
        elif said & {"day", "weekday", "date"} and _TIME_OF_DAY.fullmatch(first[start]):
            raise FileError(
                f"{header}: times of day repeat daily, which would ignore {title!r}. "
                "Write starts and ends with their dates, as 2024-03-01 22:30"
            )
        elif said & {"status", "state", "available", "up"}:
            for row in np.flatnonzero(numbers.matches(rows.column(column), _OFFLINE))[:1]:
                raise FileError(
                    f"{rows.place(row)}: its {title!r} is {rows.row(row)[column]!r}, but every row counts as online. "
                    "Delete the rows that are not"
                )
    if _is_date(first[start]) != _is_date(first[end]):
        raise FileError(f"{rows.place(0)}: give the start and the end both as dates, or both as numbers")


def _is_date(cell: str) -> bool:
    return bool(re.match(r"\d{4}[-/]\d\d", cell))


def _times_of_day_s(rows: Table, column: int) -> Array:
    times_s = []
    for row, cell in enumerate(rows.column(column).to_pylist()):
        if not (match := _TIME_OF_DAY.fullmatch(cell)):
            found = "a time is missing" if numbers.is_missing(cell) else f"{cell!r} is no time of day, such as 22:30"
            raise FileError(f"{rows.place(row)}: {found}")
        hours = int(match[1]) if match[4] is None else int(match[1]) % 12 + 12 * (match[4].lower() == "p")
        times_s.append(3600 * hours + 60 * int(match[2]) + float(match[3] or 0))
    return np.array(times_s)
