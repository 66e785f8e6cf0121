"""One round's links as arrays, and what is kept for links from round to round."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from desim.arrays import Array
from desim.network.graph import RoundGraph


class Links:
    """They go by sender and then by receiver, which is the order of sending. A link has one key in all graphs."""

    def __init__(self, graph: RoundGraph) -> None:
        self.graph, self.clients, self.src, self.dst = graph, graph.clients, graph.src, graph.dst
        self.keys = self.src * self.clients + self.dst
        self.starts = np.concatenate([[0], np.cumsum(graph.out_degrees)])
        self._mixing: dict[np.dtype, sparse.csr_array] = {}

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def inward(self) -> Array:
        """Their positions, by receiver and then by sender."""
        return np.argsort(self.dst, kind="stable")

    @cached_property
    def turns(self) -> list[Array]:
        """The positions of every sender's first link, then of every second one, and so on."""
        places = np.arange(len(self)) - self.starts[self.src]
        return np.split(np.argsort(places, kind="stable"), np.cumsum(np.bincount(places))[:-1])

    def matrix(self, weights: Array, flags: Array | None) -> sparse.csc_array:
        """Receivers × senders, of the flagged links or of all. A weight of zero would let a missing NaN through."""
        parts = weights, self.dst, self.starts
        if flags is not None:
            chosen = np.flatnonzero(flags)
            parts = weights[chosen], self.dst[chosen], np.concatenate([[0], np.cumsum(flags)])[self.starts]
        return sparse.csc_array(parts, shape=(self.clients, self.clients))

    def mixing(self, dtype: np.dtype) -> sparse.csr_array:
        """With the clients' own weights."""
        if dtype not in self._mixing:
            self._mixing[dtype] = self.graph.matrix().astype(dtype)
        return self._mixing[dtype]


def added_up(owners: Array, rows: Array, clients: int, weights: Array | None = None) -> Array:
    """For each client, the weighted sum of the rows that it owns."""
    data = np.ones(len(rows), rows.dtype) if weights is None else weights.astype(rows.dtype)
    matrix = sparse.csc_array((data, owners, np.arange(len(rows) + 1)), shape=(clients, len(rows)))
    return product(matrix, rows)


def product(matrix: Any, rows: Array) -> Array:
    if rows.ndim <= 2:
        return matrix @ rows
    return (matrix @ rows.reshape(len(rows), np.prod(rows.shape[1:]))).reshape(-1, *rows.shape[1:])


class ByLink:
    """A number or an array for each link that has been given one, by key. All others have the `blank` one."""

    def __init__(self, blank: Any) -> None:
        self._blank = np.asarray(blank)
        self.keys, self.values = np.zeros(0, np.int64), np.zeros((0, *self._blank.shape), self._blank.dtype)

    def get(self, keys: Array) -> Array:
        if keys is self.keys:
            return self.values.copy()
        if not len(self.keys):
            return np.repeat(self._blank[None], len(keys), axis=0)
        places, found = self._find(keys)
        values = self.values.take(places, axis=0, mode="clip")
        values[~found] = self._blank
        return values

    def put(self, keys: Array, values: Array) -> None:
        """The keys rise."""
        if keys is self.keys or not len(self.keys):
            self.keys, self.values = keys, values.astype(self.values.dtype)
            return
        places, found = self._find(keys)
        self.values[places[found]] = values[found]
        if not found.all():
            self.keys = np.insert(self.keys, places[~found], keys[~found])
            self.values = np.insert(self.values, places[~found], values[~found], axis=0)

    @property
    def dtype(self) -> np.dtype:
        return self._blank.dtype

    def widen(self, dtype: np.dtype) -> None:
        self._blank, self.values = self._blank.astype(dtype), self.values.astype(dtype)

    def keep(self, wanted: Array) -> None:
        """A flag for each of `keys`."""
        if not wanted.all():
            self.keys, self.values = self.keys[wanted], self.values[wanted]

    def _find(self, keys: Array) -> tuple[Array, Array]:
        places = np.searchsorted(self.keys, keys)
        return places, self.keys.take(places, mode="clip") == keys
