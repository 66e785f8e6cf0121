"""Latency matrices: a row for each sender and a column for each receiver, labelled or not."""

from collections.abc import Sequence

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import FileError
from desim.files import numbers
from desim.files.delimited import TOTAL, Table
from desim.files.names import distinct, some
from desim.readers import roles, units
from desim.readers.measured import Hints, Measured, Measurement, distinct_names, from_zero

_DEFAULT_INTERVAL_S = 60.0


def is_matrix(table: Table) -> bool:
    """Also true of a matrix that has lost a row or two, so that it is refused as one."""
    if table.width < 2 or table.height < 2:
        return False
    first_row, first_column = _layout(table)
    top, left = {*map(_key, table.row(0)[1:])}, {*map(_key, table.column(0)[1:].to_pylist())}
    if first_row and first_column and table.width > 2 and len(top & left) >= min(len(top), len(left)) / 2:
        return True
    rows, columns = table.height - first_row, table.width - first_column
    if abs(rows - columns) > (2 if columns > 4 else 0):
        return False
    # The way from a site to itself is blank, zero or short. That tells a matrix from any other square of numbers.
    values, text = (
        x.reshape(-1, table.width)[first_row:, first_column:] for x in numbers.parse_numbers(table.cells, table.decimal)
    )
    body = np.nan_to_num(values, posinf=0, neginf=0)
    others = body[~np.eye(rows, columns, dtype=bool) & (body > 0)]
    if not len(others) or text.mean() > 0.3:
        return not len(others) and rows == columns > 1 and not body.any()
    return bool(np.quantile(body.diagonal(), 0.9) < np.median(others) / 4)


def read_matrices(tables: Sequence[Table], hints: Hints, notes: list[str]) -> Measured:
    """One matrix, or several of the same sites that follow each other in time."""
    slices = [_read_one(table, notes) for table in tables]
    sites = distinct_names(slices[0][0], notes)
    checks.fits_in_memory(f"a matrix of {len(sites):,} sites", 100 * len(tables) * len(sites) ** 2)
    values, sizes = stack = np.full((2, len(tables), len(sites), len(sites)), np.nan)
    number = {site: position for position, site in enumerate(sites)}
    for step, (labels, src, dst, amounts) in enumerate(slices):
        if odd := sorted(number.keys() ^ distinct(labels)):
            raise FileError(f"{tables[step].file} and {tables[0].file} differ in their sites: {some(odd)}")
        order = np.array([number[name] for name in distinct(labels)])
        stack[:, step, order[src][:, None], order[dst]] = amounts

    measured = Measured("latency matrix", sites)
    corner = tables[0].row(0)[0] if all(_layout(tables[0])) else ""
    if hints.unit is None and roles.measures_no_latency(corner):
        raise FileError(f"{tables[0].place(0)}: a matrix holds latencies, not {corner!r}. If these are, give unit=")
    latency_s = units.one_way_seconds(values, sizes, corner, hints, measured.reading, notes)
    if np.isnan(latency_s).all():
        raise FileError(f"{tables[0].file} has no latency above zero between two sites")
    _fill_gaps(latency_s, measured, hints, notes)

    interval_s = hints.interval_s or _DEFAULT_INTERVAL_S
    if len(tables) > 1:
        measured.reading["series"] = f"{len(tables)} matrices, {interval_s:g} s apart"
        if hints.interval_s is None:
            notes.append(f"the matrices were taken to be {interval_s:g} s apart; interval_s= settles it")
    by_pair = np.moveaxis(latency_s, 0, -1).tolist()
    for one, other in np.argwhere(~np.isnan(latency_s).all(axis=0)).tolist():
        history = {step * interval_s: Measurement(value) for step, value in enumerate(by_pair[one][other]) if value > 0}
        if one == other:
            measured.local_s[one] = float(np.nanmedian(by_pair[one][other]))
        else:
            measured.links[one, other] = from_zero(history)
    return measured


def _counts_up(cells: Sequence[str]) -> bool:
    plain = [cell.removesuffix(".0") for cell in cells]
    return any(plain == [str(number + start) for number in range(len(cells))] for start in (0, 1))


def _are_names(cells: Sequence[str]) -> bool:
    """Most of them, since a site may be called NA or 7, and a row of latencies may hold a typing error."""
    return sum(numbers.is_missing(cell) or _is_amount(cell) for cell in cells) < len(cells) / 2


def _is_amount(cell: str) -> bool:
    return numbers.is_number(cell) or (cell[:1].isdigit() and units.unit_in(cell, units.SECONDS) is not None)


def _key(label: str) -> str:
    return " ".join(label.casefold().replace("_", " ").split())


def _layout(table: Table) -> tuple[int, int]:
    """The first row and the first column of latencies: 1 where there are labels."""
    top, left = table.row(0), table.column(0).to_pylist()
    if not top[0] and _counts_up(top[1:]) and _counts_up(left[1:]):
        return 1, 1
    # Numbers as labels. A symmetric matrix with a blank diagonal also begins so, but its whole diagonal is blank.
    alike = table.height == table.width and not numbers.is_number(top[0]) and sorted(top[1:]) == sorted(left[1:])
    if alike and (_counts_up(top[1:]) or not numbers.missing_cells(table.cells[:: table.width + 1][1:]).all()):
        return 1, 1
    return (
        int(_are_names(top[1:]) or (table.height == table.width + 1 and _counts_up(top))),
        int(_are_names(left[1:]) or (table.width == table.height + 1 and _counts_up(left))),
    )


def _read_one(table: Table, notes: list[str]) -> tuple[list[str], list[int], list[int], Array]:
    """The labels; the site of each row and of each column; and the numbers, stacked on the units typed beside them."""
    first_row, first_column = _layout(table)
    rows, header = table.below(first_row), table.row(0)
    left = rows.column(0).to_pylist() if first_column else []
    columns = list(range(first_column, table.width))
    if first_row and first_column:
        keys = {*map(_key, left)}
        remarks = [
            at
            for at in columns
            if _key(header[at]) not in keys and not any(map(_is_amount, rows.column(at).to_pylist()))
        ]
        if remarks:
            columns = sorted({*columns} - {*remarks})
            notes.append(f"not used, for want of a row and of latencies: {some([repr(header[at]) for at in remarks])}")
    top = [header[at] for at in columns] if first_row else []

    def place(cell: int) -> str:
        return f"{rows.place(cell // len(columns))}, column {columns[cell % len(columns)] + 1}"

    unlike = top and left and [*map(_key, top)] != [*map(_key, left)]
    if not unlike and not rows.height == len(columns) > 1:
        raise FileError(
            f"{table.file} has {rows.height} rows and {len(columns)} columns of latencies, but a matrix has one of "
            "each for every site, and at least two. Label both, or write NA for a site that was not measured"
        )
    if "" in left + top:
        raise FileError(f"{rows.place(left.index('')) if '' in left else table.place(0)}: a site has no label")
    cells = np.reshape(rows.cells.to_numpy(zero_copy_only=False), (rows.height, -1))[:, columns].ravel().tolist()
    amounts = np.reshape(units.read_amounts(cells, units.SECONDS, table.stated_decimal, place), (2, rows.height, -1))
    if unlike:
        return *_join_labels(rows, left, top, np.nan_to_num(amounts[0]), notes), amounts
    sites = list(range(rows.height))
    return left or top or [*map(str, sites)], sites, sites, amounts


def _join_labels(
    rows: Table, left: list[str], top: list[str], values: Array, notes: list[str]
) -> tuple[list[str], list[int], list[int]]:
    """Every label is a site, in the order of the columns and then of the rows."""
    senders, receivers = ({_key(label): label for label in labels} for labels in (left, top))
    if len(senders) < len(left) or len(receivers) < len(top):
        raise FileError(f"{rows.file}: two rows, or two columns, have one label. Give each site its own")
    labels = receivers | senders
    lone = [label for key, label in labels.items() if key not in senders or key not in receivers]
    for label in filter(TOTAL.fullmatch, lone):
        raise FileError(f"{rows.file}: {label!r} looks like a summary of the latencies, not a site. Delete it")
    # In a square, a short way between two lone labels suggests one site that is spelled in two ways.
    for at in np.flatnonzero(values.diagonal() <= values.max() / 10).tolist() if len(left) == len(top) else ():
        if _key(left[at]) not in receivers and _key(top[at]) not in senders:
            raise FileError(f"{rows.place(at)}: the row {left[at]!r} has no column. If it is {top[at]!r}, call it so")
    if lone:
        notes.append(f"{some(lone)} have a row or a column, but not both; each is a site")
    number = {key: site for site, key in enumerate(labels)}
    return list(labels.values()), [number[key] for key in senders], [number[key] for key in receivers]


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
