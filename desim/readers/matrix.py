"""Latency matrices: a row for each sender and a column for each receiver, labelled or not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.files.delimited import TOTAL, Table
from desim.files.names import some
from desim.readers import units
from desim.readers.measured import Hints, Measured, Measurement, distinct_names, from_zero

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
        top, left = (
            {label.casefold() for label in labels} for labels in (table.row(0)[1:], table.column(0)[1:].to_pylist())
        )
        if table.width > 2 and len(top & left) >= min(len(top), len(left)) / 2:
            return True
    rows, columns = table.height - layout.column_labels, table.width - layout.row_labels
    if abs(rows - columns) > (2 if columns > 4 else 0):
        return False
    # The way from a site to itself is blank, zero or short. That tells a matrix from any other square of numbers.
    values, text = numbers.parse_numbers(table.cells, table.decimal)
    body = np.nan_to_num(values, posinf=0, neginf=0).reshape(table.height, table.width)[-rows:, -columns:]
    others = body[~np.eye(rows, columns, dtype=bool) & (body > 0)]
    if not len(others) or text.reshape(table.height, table.width)[-rows:, -columns:].mean() > 0.3:
        return not len(others) and rows == columns > 1 and not body.any()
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

    measured = Measured("latency matrix", sites)
    corner = tables[0].row(0)[0] if all(_layout(tables[0])) else ""
    apart = ~np.eye(len(sites), dtype=bool)
    latency_s = units.one_way_seconds(values, sizes, corner, hints, measured.reading, notes)
    if np.isnan(latency_s[:, apart]).all():
        raise FileError(f"{tables[0].file} has no latency above zero between two sites")
    _fill_gaps(latency_s, measured, hints, notes)

    interval_s = hints.interval_s or _DEFAULT_INTERVAL_S
    if len(tables) > 1:
        measured.reading["series"] = f"{len(tables)} matrices, {interval_s:g} s apart"
        if hints.interval_s is None:
            notes.append(f"the matrices were taken to be {interval_s:g} s apart; interval_s= settles it")
    by_pair = np.moveaxis(latency_s, 0, -1).tolist()
    for src, dst in np.argwhere(~np.isnan(latency_s).all(axis=0)).tolist():
        history = {step * interval_s: Measurement(value) for step, value in enumerate(by_pair[src][dst]) if value > 0}
        if src == dst:
            measured.local_s[src] = float(np.nanmedian(by_pair[src][dst]))
        else:
            measured.links[src, dst] = from_zero(history)
    return measured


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
    top, left = table.row(0), table.column(0).to_pylist()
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
    grid = table.cells.to_numpy(zero_copy_only=False).reshape(table.height, table.width)
    rows, columns = np.arange(first_row, table.height), np.arange(first_column, table.width)
    top, left = grid[0, columns].tolist(), grid[rows, 0].tolist()
    labels = left if first_column else top if first_row else [str(site) for site in range(len(rows))]
    src, dst = list(range(len(rows))), list(range(len(columns)))
    if first_row and first_column and [*map(_key, top)] != [*map(_key, left)]:
        labels, src, dst, columns = _join_labels(table, grid, notes)
    elif len(rows) != len(columns) or len(rows) < 2:
        raise FileError(
            f"{table.file} has {len(rows)} rows and {len(columns)} columns of latencies, but a matrix has one of each "
            "for every site, and at least two. Label both, or write NA in the cells of a site that was not measured"
        )
    if "" in labels:
        raise FileError(f"{table.file}: site {labels.index('') + 1} has no label")

    def place(cell: int) -> str:
        return f"{table.place(rows[cell // len(columns)])}, column {columns[cell % len(columns)] + 1}"

    checks.fits_in_memory(f"a matrix of {len(labels):,} sites", 100 * len(labels) ** 2)
    square = np.full((2, len(labels), len(labels)), np.nan)
    amounts = units.read_amounts(
        grid[np.ix_(rows, columns)].ravel().tolist(), units.SECONDS, table.stated_decimal, place
    )
    square[np.ix_([0, 1], src, dst)] = np.reshape(amounts, (2, len(rows), len(columns)))
    return distinct_names(labels, notes), square[0], square[1]


def _key(label: str) -> str:
    return " ".join(label.casefold().replace("_", " ").split())


def _join_labels(table: Table, grid: Array, notes: list[str]) -> tuple[list[str], list[int], list[int], Array]:
    """The sites, the site of each row and of each column of latencies, and those columns."""
    left = {_key(label): label for label in grid[1:, 0]}
    columns = np.array(
        [at for at in range(1, table.width) if _key(grid[0, at]) in left or not _are_remarks(grid[1:, at])], int
    )
    top = {_key(label): label for label in grid[0, columns]}
    if remarks := [repr(label) for label in grid[0, 1:] if _key(label) not in top]:
        notes.append(f"not used, since they have no row and hold no latencies: the columns {some(remarks)}")
    if len(left) < table.height - 1 or len(top) < len(columns):
        raise FileError(f"{table.file}: two rows, or two columns, have one label. Give each site its own")
    labels = top | left
    lone = [label for key, label in labels.items() if key not in top or key not in left]
    for label in filter(TOTAL.fullmatch, lone):
        raise FileError(f"{table.file}: {label!r} looks like a summary of the latencies, not a site. Delete it")
    if len(top) == len(left) > 0:
        values = np.nan_to_num(numbers.parse_numbers(table.cells, table.decimal)[0].reshape(grid.shape)[1:, columns])
        short = values.diagonal() <= values.max(axis=1) / 10
        for row, (one, other) in enumerate(zip(left, top, strict=True)):
            if short[row] and one not in top and other not in left:
                raise FileError(
                    f"{table.place(row + 1)}: the row {left[one]!r} has no column, unless {top[other]!r} is it"
                )
    if lone:
        notes.append(f"{some(lone)} have a row or a column, but not both; each is a site")
    number = {key: site for site, key in enumerate(labels)}
    return list(labels.values()), [number[key] for key in left], [number[key] for key in top], columns


def _are_remarks(cells: Array) -> bool:
    return not any(cell[:1].isdigit() and (numbers.is_number(cell) or _is_amount(cell)) for cell in cells)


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
