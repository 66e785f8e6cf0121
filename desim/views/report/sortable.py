"""Tables that the reader can sort, and that stay short however large the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

MAX_ROWS = 120
KEPT_BY_COLUMN = 20  # Of a longer table, so that sorting by any number still puts the true largest first.


class Column(NamedTuple):
    name: str
    heading: str
    write: Callable[[Any], str] | None = None  # None for text.


def sortable(table: pd.DataFrame, columns: Sequence[Column], things: str) -> dict[str, Any]:
    """Columns that are absent or all zero are left out. Rows carry their `bytes` and `up_s`, if any, to be priced."""
    shown = [column for column in columns if column.name in table and table[column.name].fillna(0).astype(bool).any()]
    note = ""
    if len(table) > MAX_ROWS:
        numbers = [table[column.name].astype(float) for column in shown if column.write]
        kept = table[table.index.isin([row for values in numbers for row in values.nlargest(KEPT_BY_COLUMN).index])]
        note = f"These are {len(kept):,} of {len(table):,} {things}: the {KEPT_BY_COLUMN} largest in each column."
        table = kept
    rows = [
        {"bytes": row.get("bytes"), "up_s": row.get("up_s"), "cells": [_cell(row[each.name], each) for each in shown]}
        for row in table.to_dict("records")
    ]
    return {"columns": shown, "rows": rows, "note": note, "priced": "up_s" in table}


def _cell(value: Any, column: Column) -> tuple[str, str | None]:
    """Its text, and the number to sort it by."""
    if column.write is None:
        return value, None
    return column.write(value), "-Infinity" if pd.isna(value) else f"{value:.9g}"
