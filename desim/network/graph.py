"""One round's directed graph and its mixing weights."""

from array import array
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from desim.arrays import Array

_DENSE_CLIENTS = 600


class Neighbourhood(NamedTuple):
    """One client's part of a graph, in order of client number."""

    senders: list[int]
    weights: Array  # What the client gives to each sender's value and, last, to its own. They add up to 1.
    receivers: list[int]
    shares: Array  # What it hands to each receiver. With its own, they add up to 1.


class RoundGraph:
    """Links `src[k]` → `dst[k]`, each given once, where `dst[k]` gives `weight[k]` to what it hears.

    Without weights, two-way graphs get Metropolis weights, and others equal ones over a client and its senders.
    """

    edge_weights: sparse.csr_array | None = None  # Those of the user's graph, by dst and src, if it had any.

    def __init__(self, clients: int, src: Array, dst: Array, weight: Array | None = None) -> None:
        src, dst = np.asarray(src, dtype=np.int64), np.asarray(dst, dtype=np.int64)
        order = np.argsort(src * clients + dst)
        self.clients = clients
        self.src, self.dst = src[order], dst[order]
        self._inward = np.argsort(self.dst * clients + self.src)
        self.out_degrees = np.bincount(src, minlength=clients)
        in_degrees = np.bincount(dst, minlength=clients)
        inward = self._inward
        self.two_way = np.array_equal(self.dst[inward], self.src) and np.array_equal(self.src[inward], self.dst)
        if weight is not None:
            self.weight = weight[order]
        elif self.two_way:
            self.weight = 1 / (1 + np.maximum(in_degrees[self.src], in_degrees[self.dst]))
        else:
            self.weight = 1 / (1 + in_degrees[self.dst])
        heard, told = np.bincount(self.dst, self.weight, clients), np.bincount(self.src, self.weight, clients)
        self.doubly_stochastic = bool(np.abs(heard - told).max() < 1e-12)
        self.shares = self.weight if self.doubly_stochastic else 1 / (1 + self.out_degrees[self.src])
        self._senders = self.src[self._inward]
        self._weights = np.insert(self.weight[self._inward], np.cumsum(in_degrees), 1 - heard)
        # Indexed faster than NumPy's arrays. Memoryviews would be too, but cloudpickle turns them into bytes.
        self._in_starts, self._out_starts = (
            array("q", np.concatenate([[0], np.cumsum(degrees)]).astype(np.int64).tobytes())
            for degrees in (in_degrees, self.out_degrees)
        )

    def neighbourhood(self, client: int) -> Neighbourhood:
        first, end = self._in_starts[client], self._in_starts[client + 1]
        outward = slice(self._out_starts[client], self._out_starts[client + 1])
        weights = self._weights[first + client : end + client + 1]
        return Neighbourhood(
            self._senders[first:end].tolist(), weights, self.dst[outward].tolist(), self.shares[outward]
        )

    def has_link(self, src: int, dst: int) -> bool:
        receivers = self.dst[self._out_starts[src] : self._out_starts[src + 1]]
        return bool((place := receivers.searchsorted(dst)) < len(receivers) and receivers[place] == dst)

    def matrix(self) -> sparse.csr_array:
        """A, where A[i, j] is the weight that i gives to j. Rows add up to 1."""
        links = sparse.csr_array((self.weight, (self.dst, self.src)), shape=(self.clients, self.clients))
        return sparse.csr_array(links + sparse.diags_array(1 - links.sum(axis=1)))

    @cached_property
    def spectral_gap(self) -> float:
        """1 − σ₂(A)²: the least share of the clients' squared disagreement that one round removes."""
        if self.clients == 1:
            return 1.0
        weights = self.matrix()
        gram = weights.T @ weights
        if self.clients <= _DENSE_CLIENTS:
            second = np.linalg.eigvalsh(gram.toarray())[-2]
        else:
            start = np.random.default_rng(0).random(self.clients)
            second = eigsh(gram, k=2, v0=start, tol=1e-9, return_eigenvectors=False).min()
        return float(np.clip(1 - second, 0, 1))
