"""Which kind of network file this is. The content decides, never the extension."""

from collections.abc import Sequence

from desim import checks
from desim.errors import FileError, SettingError
from desim.files.delimited import Table, read_table
from desim.files.text import FilePath, existing_file, is_parquet, read_lines
from desim.readers import attributes, contact_trace, edge_list, graph_file, matrix, units
from desim.readers.measured import Hints, Measured

FORMATS = ("matrix", "edges", "contacts", "gml", "graphml")


class NotANetworkError(FileError):
    """The file may be sound, but it is of no network format."""


def read_measured(paths: Sequence[FilePath], hints: Hints, notes: list[str]) -> Measured:
    _check(hints)
    files = [existing_file(path) for path in paths]
    if not files:
        raise SettingError("the list of network files is empty")
    for file in files:
        if is_parquet(file):
            raise NotANetworkError(f"{file} is Parquet, which holds data for ds.read_data. Save a network as CSV")
    if len(files) > 1:
        tables = [read_table(file, read_lines(file, notes), hints.decimal, notes) for file in files]
        for table in tables:
            if (hints.format or _table_format(table, hints)) != "matrix":
                raise FileError(f"a list of files is a series of latency matrices, and {table.file} is not one")
        return matrix.read_matrices(tables, hints, notes)

    file, lines = files[0], read_lines(files[0], notes)
    if hints.format == "gml" or (hints.format is None and graph_file.is_gml(lines)):
        measured = graph_file.read_graph(file, lines, graph_file.GML, hints, notes)
    elif hints.format == "graphml" or (hints.format is None and graph_file.is_graphml(lines)):
        measured = graph_file.read_graph(file, lines, graph_file.GRAPHML, hints, notes)
    elif hints.format in (None, "contacts") and contact_trace.is_one_trace(lines):
        measured = contact_trace.read_one_trace(file, lines, hints, notes)
    else:
        table = read_table(file, lines, hints.decimal, notes)
        hints = edge_list.with_bare_latency(table, hints)
        format = hints.format or _table_format(table, hints)
        if format == "matrix":
            return matrix.read_matrices([table], hints, notes)
        read = edge_list.read_edge_list if format == "edges" else contact_trace.read_contact_table
        measured = read(table, hints, notes)
    if measured.contacts is None and hints.interval_s is not None:
        raise SettingError(f"interval_s applies to contact traces and series of matrices, and {file} is neither")
    if measured.contacts is not None and (hints.unit is not None or hints.round_trip is not None):
        raise SettingError(f"unit= and round_trip= describe latencies, and {file} is a contact trace, which has none")
    return measured


def _table_format(table: Table, hints: Hints) -> str:
    header = table.row(0)
    names_columns = hints.columns or (edge_list.find_ends(header, hints) and attributes.any_measured(header[1:]))
    if not names_columns and matrix.is_matrix(table):
        return "matrix"
    if contact_trace.is_contact_table(table, hints):
        return "contacts"
    if edge_list.is_edge_list(table, hints):
        return "edges"
    raise NotANetworkError(
        f"{table.place(0)}: {table.height} rows of {table.width} values, from {', '.join(table.row(0)[:4])[:60]!r} on, "
        "are not a square matrix with a small diagonal, an edge list with src and dst columns, or contacts as "
        "`time i j`. If it is one of them, say so with format= or columns="
    )


def _check(hints: Hints) -> None:
    for name, options in {"format": FORMATS, "unit": units.LATENCY_UNITS, "decimal": ".,"}.items():
        if getattr(hints, name) is not None:
            checks.choice(name, getattr(hints, name), options)
    for name in ("round_trip", "directed"):
        checks.instance(name, getattr(hints, name), bool | None, "True or False")
    if hints.interval_s is not None:
        checks.positive("interval_s", hints.interval_s)
    for role in hints.columns:
        checks.choice("role in columns", role, attributes.ROLES)
