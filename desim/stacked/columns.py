"""Tables as dicts of equally long arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from desim.arrays import Array

Columns = dict[str, Array]


def picked(columns: Mapping[str, Array], rows: Array) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def extended(columns: Columns | None, more: Columns) -> Columns:
    return more if columns is None else {name: np.concatenate([columns[name], more[name]]) for name in more}


def ranges(starts: Array, lengths: Array) -> Array:
    """The numbers of each range, one range after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def _stable_order(keys: Array) -> Array:
    """NumPy's unstable sorts use the processor's vector units, and two of them are quicker than a stable one."""
    if (keys[1:] >= keys[:-1]).all():
        return np.arange(len(keys))
    order = np.argsort(keys)
    ordered = keys[order]
    order[1:] |= np.cumsum(ordered[1:] != ordered[:-1]) << 32
    order.sort()
    return order & (2**32 - 1)


class Backlog:
    """Rows that come round by round, and leave in order of the column `by`. `blank` has each column's default."""

    def __init__(self, by: str, blank: Mapping[str, np.generic]) -> None:
        self._by, self._blank, self._length = by, dict(blank), 0
        self._columns = {name: np.empty(0, value.dtype) for name, value in blank.items()}

    def __len__(self) -> int:
        return self._length

    def widen(self, name: str, blank: np.generic) -> None:
        if name not in self._blank:
            self._blank[name], self._columns[name] = blank, np.full(len(self._columns[self._by]), blank)

    def add(self, count: int, values: Mapping[str, Any]) -> None:
        """Each value is an array of so many, or one for all."""
        first, end = self._length, self._length + count
        if end > len(self._columns[self._by]):
            self._grow(2 * end)
        for name, value in values.items():
            self._columns[name][first:end] = value
        for name, blank in self._blank.items():
            if name not in values:
                self._columns[name][first:end] = blank
        self._length = end

    def take(self, below: float) -> Columns:
        """The rows below a value, in order. Equal ones stay as they came."""
        keys = self._columns[self._by][: self._length]
        is_due = keys < below
        due, kept = np.flatnonzero(is_due), np.flatnonzero(~is_due)
        due = due[_stable_order(keys[due])]
        taken = {name: column.take(due) for name, column in self._columns.items()}
        self._length = 0  # Ctrl-C must not find half of the columns moved.
        for column in self._columns.values():
            column[: len(kept)] = column.take(kept)
        self._length = len(kept)
        return taken

    def _grow(self, size: int) -> None:
        for name in sorted(self._columns, key=self._by.__eq__):  # The one whose size is looked at goes last.
            grown = np.empty(size, self._columns[name].dtype)
            grown[: self._length] = self._columns[name][: self._length]
            self._columns[name] = grown
