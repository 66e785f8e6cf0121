"""Whether two engines' runs of an algorithm agree: in all but rounding, and the order of rows within an instant."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from desim.arrays import Array
from desim.trace.folder import scan, schema_of
from desim.views.run import Run

_NUMBERINGS = ("algorithm", "seq", "message", "wait")  # These follow the order of the rows.
_SORTED_BY = {  # By default, every column.
    "metrics": ["round", "client"],
    "server_metrics": ["round"],
    "curve": ["time_s", "round"],
    "summary": ["rounds"],
}
_MESSAGES_AT_ONCE = 2**19


def first_disagreement(one: Run, other: Run, label: str) -> str | None:
    """Times and counts must be equal. Scores and models may differ by 1e-6 of their size, or 1e-3 in float32."""
    tolerance = 1e-6 if one.models[label].dtype == np.float64 else 1e-3
    for name in ("events", "waits", *_SORTED_BY):
        for where in _selections(one, label, name):
            tables = (
                pa.Table.from_batches(scan(run, name, filter=where), schema_of(run, name)) for run in (one, other)
            )
            if difference := table_difference(name, next(tables), next(tables), tolerance):
                return difference
    if not _are_close(one.models[label], other.models[label], tolerance).all():
        return f"The final models differ by up to {np.abs(one.models[label] - other.models[label]).max():.3g}."
    left, right = (next(each for each in run.info["algorithms"] if each["label"] == label) for run in (one, other))
    for key in ("gathers", "health", "privacy"):
        if left[key] != right[key]:
            return f"They differ in run.json's {key}:\n  saved: {left[key]}\n  new:   {right[key]}"
    return None


def table_difference(name: str, one: pa.Table, other: pa.Table, tolerance: float) -> str | None:
    difference = _first_unequal(_sorted(name, one), _sorted(name, other), tolerance if name in _SORTED_BY else 0)
    return difference and f"The first difference is in {name}, {difference}"


def _selections(run: Run, label: str, name: str) -> Iterator[Any]:
    """Long tables go a few rounds at a time."""
    own, summary = pc.field("algorithm") == label, run.summary.set_index("algorithm").loc[label]
    if name == "summary":
        yield own
        return
    rounds = int(summary["rounds"]) + 1
    length = max(1, rounds * _MESSAGES_AT_ONCE // max(1, int(summary["messages"])))
    for first in range(0, rounds, length):
        later = own & (pc.field("round") >= first)
        yield later if first + length >= rounds else later & (pc.field("round") < first + length)


def _sorted(name: str, table: pa.Table) -> pa.Table:
    table = table.drop_columns([column for column in _NUMBERINGS if column in table.column_names])
    return table.sort_by([(column, "ascending") for column in _SORTED_BY.get(name, table.column_names)])


def _first_unequal(left: pa.Table, right: pa.Table, tolerance: float) -> str | None:
    length, firsts = min(len(left), len(right)), {}
    for name in dict.fromkeys([*left.column_names, *right.column_names]):
        one, other = (_column(table, name, length) for table in (left, right))
        if one.equals(other):
            continue
        a, b = (column.to_numpy(zero_copy_only=False) for column in (one, other))
        equal = (
            _are_close(a, b, 0 if name == "time_s" else tolerance) if a.dtype.kind == b.dtype.kind == "f" else a == b
        )
        if not equal.all():
            firsts[name] = int(np.argmin(equal))
    if not firsts and len(left) == len(right):
        return None
    row = min(firsts.values(), default=length)
    how = f"in {', '.join(name for name in firsts if firsts[name] == row)}" if firsts else "where one of them ends"
    return f"{how}:\n  saved: {_shown(left, row)}\n  new:   {_shown(right, row)}"


def _column(table: pa.Table, name: str, length: int) -> Any:
    """Another algorithm of the run may have brought a measure that this one lacks."""
    return table[name][:length].combine_chunks() if name in table.column_names else pa.nulls(length, pa.float64())


def _are_close(one: Array, other: Array, tolerance: float) -> Array:
    """A difference of larger numbers, such as a consensus error, rounds as they do."""
    return np.isclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)


def _shown(table: pa.Table, row: int) -> str:
    values: dict[str, Any] = next(iter(table.slice(row, 1).to_pylist()), {})
    return " ".join(f"{column}={value}" for column, value in values.items() if value is not None) or "(no row)"
