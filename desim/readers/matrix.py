"""Latency matrices: a row for each sender and a column for each receiver, labelled or not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from desim.arrays import Array
from desim.errors import FileError, SettingError
from desim.files import numbers
from desim.files.delimited import Table
from desim.readers import units
from desim.readers.measured import Hints, Measured, Measurement, distinct_names, from_zero, some

KIND = "latency matrix"
_DEFAULT_INTERVAL_S = 60.0


class _Layout(NamedTuple):
    column_labels: bool
    row_labels: bool


def is_matrix(table: Table) -> bool:
    """Also true of a matrix that has lost a row or two, so that it is refused as one."""
    if table.width < 2 or table.height < 2:
        return False
    layout = _layout(table)
    if all(layout):
        top, left = ({label.casefold() for label in labels} for labels in (table.row(0)[1:], _left(table, 1)))
        if len(top & left) >= min(len(top), len(left)) / 2:
            return True
    rows, columns = table.height - layout.column_labels, table.width - layout.row_labels
    if abs(rows - columns) > (2 if columns > 4 else 0):
        return False
    # The way from a site to itself is blank, zero or short. That tells a matrix from any other square of numbers.
    values, text = numbers.parse_numbers(table.cells, table.decimal)
    body = np.nan_to_num(values, posinf=0, neginf=0).reshape(table.height, table.width)[-rows:, -columns:]
    others = body[~np.eye(rows, columns, dtype=bool) & (body > 0)]
    if not len(others) or text.reshape(table.height, table.width)[-rows:, -columns:].mean() > 0.3:
        return not len(others) and rows == columns and not body.any()
    return bool(np.quantile(body.diagonal(), 0.9) < np.median(others) / 4)


def read_matrices(tables: Sequence[Table], hints: Hints, notes: list[str]) -> Measured:
    """One matrix, or several of the same sites that follow each other in time."""
    sites, *first = _read_one(tables[0], notes)
    slices = [first]
    for table in tables[1:]:
        names, *arrays = _read_one(table, notes)
        if sorted(names) != sorted(sites):
            odd = some(sorted(set(names) ^ set(sites)))
            raise FileError(f"{table.file} and {tables[0].file} must have the same sites, but differ in {odd}")
        order = [names.index(site) for site in sites]
        slices.append([array[np.ix_(order, order)] for array in arrays])
    values, sizes = np.moveaxis(np.array(slices), 1, 0)

    measured = Measured(KIND, sites)
    corner = tables[0].row(0)[0] if all(_layout(tables[0])) else ""
    apart = ~np.eye(len(sites), dtype=bool)
    latency_s = units.one_way_seconds(values, sizes, corner, hints, matrix=True, reading=measured.reading, notes=notes)
    if np.isnan(latency_s[:, apart]).all():
        raise FileError(f"{tables[0].file} has no latency above zero between two sites")
    _fill_gaps(latency_s, measured, hints, notes)

    interval_s = hints.interval_s or _DEFAULT_INTERVAL_S
    if len(tables) > 1:
        measured.reading["series"] = f"{len(tables)} matrices, {interval_s:g} s apart"
        if hints.interval_s is None:
            notes.append(f"the matrices were taken to be {interval_s:g} s apart; interval_s= settles it")
    elif hints.interval_s is not None:
        raise SettingError("interval_s is the time between the matrices of a series: pass a list of files")
    by_pair = np.moveaxis(latency_s, 0, -1).tolist()
    for src, dst in np.argwhere(~np.isnan(latency_s).all(axis=0)).tolist():
        history = {step * interval_s: Measurement(value) for step, value in enumerate(by_pair[src][dst]) if value > 0}
        if src == dst:
            measured.local_s[src] = float(np.nanmedian(by_pair[src][dst]))
        else:
            measured.links[src, dst] = from_zero(history)
    return measured


def _left(table: Table, first_row: int = 0) -> list[str]:
    return table.column(0, first_row).to_pylist()


def _counts_up(cells: Sequence[str]) -> bool:
    plain = [cell.removesuffix(".0") for cell in cells]
    return any(plain == [str(number + start) for number in range(len(cells))] for start in (0, 1))


def _are_names(cells: Sequence[str]) -> bool:
    """Most of them, since a site may be called NA or 7, and a row of latencies may hold a typing error."""
    amounts = sum(not numbers.is_text(cell) or _is_amount(cell) for cell in cells)
    return amounts < len(cells) / 2


def _is_amount(cell: str) -> bool:
    return cell[0].isdigit() and units.unit_in(cell, units.SECONDS) is not None


def _layout(table: Table) -> _Layout:
    top, left = table.row(0), _left(table)
    if table.height == table.width and not numbers.is_number(top[0]) and sorted(top[1:]) == sorted(left[1:]):
        # Numbers as labels. A symmetric matrix with a blank diagonal also begins so, but its whole diagonal is blank.
        diagonal = [table.cells[row * (table.width + 1)].as_py() for row in range(1, table.height)]
        if _counts_up(top[1:]) or not all(map(numbers.is_missing, diagonal)):
            return _Layout(True, True)
    column_labels = _are_names(top[1:]) or (table.height == table.width + 1 and _counts_up(top))
    row_labels = _are_names(left[1:]) or (table.width == table.height + 1 and _counts_up(left))
    if not top[0] and _counts_up(top[1:]) and _counts_up(left[1:]):
        return _Layout(True, True)
    return _Layout(column_labels, row_labels)


def _read_one(table: Table, notes: list[str]) -> tuple[list[str], Array, Array]:
    """The sites, and square arrays of the numbers and of the units typed beside them."""
    first_row, first_column = map(int, _layout(table))
    top = table.row(0)[first_column:] if first_row else None
    left = _left(table, first_row) if first_column else None
    rows, columns = table.height - first_row, table.width - first_column
    order = _row_order(table, top, left) if top and left else list(range(rows))
    if rows != columns or rows < 2:
        raise FileError(
            f"{table.file} has {rows} rows and {columns} columns of latencies, but a matrix has one of each for "
            "every site, and at least two. Write NA in the cells of a site that was not measured"
        )
    labels = [left[row] for row in order] if left else top or [str(site) for site in range(rows)]
    if "" in labels:
        raise FileError(
            f"{table.place(first_row + labels.index('') if left else 0)}: site {labels.index('') + 1} has no label"
        )

    cells = [cell for row in range(first_row, table.height) for cell in table.row(row)[first_column:]]

    def place(cell: int) -> str:
        return f"{table.place(first_row + cell // columns)}, column {first_column + cell % columns + 1}"

    values, sizes = units.read_amounts(cells, units.SECONDS, table.stated_decimal, place)
    return distinct_names(labels, notes), values.reshape(rows, rows)[order], sizes.reshape(rows, rows)[order]


def _row_order(table: Table, top: list[str], left: list[str]) -> list[int]:
    """The row of each column's site."""
    top_keys, left_keys = ([" ".join(label.casefold().replace("_", " ").split()) for label in x] for x in (top, left))
    if top_keys == left_keys:
        return list(range(len(top)))
    for row, key in enumerate(left_keys):
        if key not in top_keys:
            raise FileError(f"{table.place(row + 1)}: the row {left[row]!r} has no column of that name")
        if key in left_keys[:row]:
            raise FileError(f"{table.place(row + 1)}: a second row is called {left[row]!r}")
    for column, key in enumerate(top_keys):
        if key not in left_keys or key in top_keys[:column]:
            raise FileError(f"{table.place(0)}: the column {top[column]!r} has no row of its own")
    return [left_keys.index(key) for key in top_keys]


def _fill_gaps(latency_s: Array, measured: Measured, hints: Hints, notes: list[str]) -> None:
    """In place. A round trip is the same from either end, and a triangle is half of a symmetric matrix."""
    apart = ~np.eye(len(measured.sites), dtype=bool)
    gaps = np.isnan(latency_s) & apart
    if not gaps.any():
        return
    back = latency_s.swapaxes(1, 2).copy()
    triangle = not np.triu(~gaps & apart).any() or not np.tril(~gaps & apart).any()
    mirror = (triangle or measured.reading["latencies"] != "one way") if hints.directed is None else not hints.directed
    if mirror:
        latency_s[gaps] = back[gaps]
    left = np.isnan(latency_s) & apart
    never = left.all(axis=0)
    outcomes = {
        "take the value of the opposite direction": gaps.sum() - left.sum(),
        "keep their pair's latest measurement": (left & ~never).sum(),
        "have no link": (left & never).sum(),
    }
    _, src, dst = np.argwhere(gaps)[0]
    notes.append(
        f"{gaps.sum()} cells, such as {measured.sites[src]} → {measured.sites[dst]}, are zero, negative or blank and "
        f"count as not measured: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.items() if count)}"
    )
