"""Which kind of network file this is. The content decides, never the extension."""

import re
from collections.abc import Sequence
from dataclasses import replace

from desim import checks
from desim.errors import FileError, SettingError
from desim.files.delimited import Table, read_table
from desim.files.source import Source
from desim.network.topology import check_size
from desim.readers import adjacency, contact_trace, edge_list, graph_file, graph_formats, matrix, roles, units
from desim.readers.measured import Hints, Measured

FORMATS = ("matrix", "edges", "adjacency", "contacts", "gml", "graphml")
_COUNT_THEN_SITES = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*(\d{1,18})[,; \t]*\n\s*\d[\d,; \t]*(\n|$)")
# Each measured value becomes several Python objects.
_MEMORY_PER_CELL = 300


class NotANetworkError(FileError):
    """The file may be sound, but it is of no network format."""


def read_measured(sources: Sequence[Source], hints: Hints, notes: list[str]) -> Measured:
    _check(hints)
    if not sources:
        raise SettingError("the list of network files is empty")
    if len(sources) > 1:
        tables = [_table(source, hints, notes) for source in sources]
        for table in tables:
            if not _is_matrix(table, hints):
                raise FileError(f"a list of files is a series of latency matrices, and {table.file} is not one")
        return matrix.read_matrices(tables, hints, notes)
    measured, file = _read_one(sources[0], hints, notes), sources[0].file
    if measured.contacts is None and hints.interval_s is not None:
        raise SettingError(f"interval_s applies to contact traces and a list of matrices, and {file} is neither")
    if measured.contacts is not None and (hints.unit is not None or hints.round_trip is not None):
        raise SettingError(f"unit= and round_trip= describe latencies, and {file} is a contact trace, which has none")
    return measured


def _read_one(source: Source, hints: Hints, notes: list[str]) -> Measured:
    stated = {"gml": "GML", "graphml": "GraphML"}.get(hints.format or "")
    if format := stated or graph_formats.find_format(source):
        return graph_file.read_graph(source.file, graph_formats.parse(source, format), format, hints, notes)
    if hints.format in (None, "contacts") and contact_trace.is_one_trace(source):
        return contact_trace.read_one_trace(source, hints, notes)
    if hints.format in (None, "edges", "adjacency") and (match := _COUNT_THEN_SITES.match(source.head)):
        count, at = int(match[1]), source.head.count("\n", 0, match.start(1))
        if measured := adjacency.read_neighbours(source, at, count, hints, notes):
            return measured
        if len(match[0][match.end(1) :].replace(",", " ").replace(";", " ").split()) == 2:
            check_size(count, 0)
            table = _table(Source(source.file, [*source.lines[:at], "", *source.lines[at + 1 :]]), hints, notes)
            return edge_list.read_edge_list(table, replace(hints, directed=bool(hints.directed)), notes, count)
    if hints.format == "adjacency":
        raise FileError(
            f"{source.file} is not a number n, and then n lines with each site's neighbours from 0 to n - 1"
        )
    table = _table(source, hints, notes)
    hints = edge_list.with_bare_latency(table, hints)
    if _is_matrix(table, hints):
        return matrix.read_matrices([table], hints, notes)
    if hints.format != "edges" and (columns := contact_trace.find_columns(table, hints)):
        return contact_trace.read_contact_table(table, columns, hints, notes)
    if hints.format == "edges" or (hints.format is None and edge_list.is_edge_list(table, hints)):
        return edge_list.read_edge_list(table, hints, notes)
    raise NotANetworkError(
        f"{table.place(0)}: {table.height} rows of {table.width} values, from {', '.join(table.row(0)[:4])[:60]!r} on, "
        "are not a square matrix with a small diagonal, an edge list with src and dst columns, or contacts as "
        "`time i j`, `i j time` or `i j start end`. If it is one of them, say so with format= or columns="
    )


def _table(source: Source, hints: Hints, notes: list[str]) -> Table:
    if not source.lines or source.json is not None:
        raise NotANetworkError(f"{source.file} is Parquet, or JSON with no `nodes`. Save a network as CSV")
    table = read_table(source, hints.decimal, notes, of_sites=True)
    checks.fits_in_memory(f"{source.file}, as a network,", _MEMORY_PER_CELL * len(table.cells))
    return table


def _is_matrix(table: Table, hints: Hints) -> bool:
    header = table.row(0)
    if hints.format or hints.columns:
        return hints.format == "matrix"
    # "Time (ms)" may also be a matrix's corner, beside sites called a and b.
    timed = roles.find_time(header, hints) and table.height > 1 and table.row(1)[0][:1].isdigit()
    return not (roles.find_ends(header, hints) and (roles.any_measured(header[1:]) or timed)) and matrix.is_matrix(
        table
    )


def _check(hints: Hints) -> None:
    for name, options in {"format": FORMATS, "unit": units.LATENCY_UNITS, "decimal": ".,"}.items():
        if getattr(hints, name) is not None:
            checks.choice(name, getattr(hints, name), options)
    checks.optional(checks.positive, "interval_s", hints.interval_s)
    for role in hints.columns:
        checks.choice("role in columns", role, roles.ROLES)
