"""How much of a client's noise is left to someone who combines all releases in the best way.

In units of a client's own noise, a round's noise has the covariance I + ratio² L, with L the Laplacian of the mask
graph without the colluders. Given all other clients' noise, client i's has the variance 1 / [(I + ratio² L)⁻¹]_ii.
That diagonal entry is its `exposure` here: 1 without masks, and 1 / clients at best.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import cg, splu

from desim.arrays import Array
from desim.privacy.masks import MAX_RATIO

_SPARSE_CLIENTS, _DENSE_CLIENTS = 10_000, 2_000
_MOST_COALITIONS, _MOST_OPERATIONS = 50_000, 2e10
_PRECISE_RATIO = (
    100.0  # Rounding in low-rank updates grows as ratio⁴. To count less is safe, and costs next to nothing.
)
_COLUMNS = 64  # Solved for at once.


class Weakest(NamedTuple):
    """The client that some coalition learns most about. Unless it is `exact`, the exposure is an upper bound, and the
    client and the coalition are a guess."""

    exposure: float
    client: int
    coalition: tuple[int, ...]
    exact: bool = True


class MaskGraph:
    """Who shares a seed with whom: the two ends of each link `src[k]` → `dst[k]`. Equal graphs share their results."""

    def __init__(self, clients: int, src: Array, dst: Array) -> None:
        links = sparse.csr_array((np.ones(len(src)), (src, dst)), shape=(clients, clients))
        self.adjacency = sparse.csr_array((links + links.T) > 0, dtype=float)
        self.adjacency.sort_indices()
        self.clients, self.pairs = clients, self.adjacency.nnz // 2
        self.degrees = np.diff(self.adjacency.indptr)
        self._key = self.degrees.tobytes() + self.adjacency.indices.tobytes()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MaskGraph) and self._key == other._key

    def partners(self, client: int) -> Array:
        return np.asarray(self.adjacency.indices[self.adjacency.indptr[client] : self.adjacency.indptr[client + 1]])

    def covariance(self, ratio: float, coalition: Sequence[int] = ()) -> sparse.csr_array:
        """Of all clients' noise, once the masks that the coalition knows are taken off."""
        honest = sparse.diags_array(np.isin(np.arange(self.clients), coalition, invert=True).astype(float))
        return sparse.csr_array(sparse.eye_array(self.clients) + ratio**2 * laplacian(honest @ self.adjacency @ honest))

    @property
    def is_circulant(self) -> bool:
        """Whether each client has its partners at the same offsets, so that all are alike."""
        rows, columns = self.adjacency.nonzero()
        return len(np.unique((columns - rows) % self.clients)) * self.clients == len(rows)


def best_weights(covariance: sparse.csr_array, client: int) -> Array:
    """The client's column of the inverse: the combination of releases that hides it least."""
    return np.asarray(cg(covariance, np.eye(1, covariance.shape[0], client)[0], rtol=1e-10)[0])


@lru_cache(maxsize=32)
def weakest(graph: MaskGraph, colluders: int, ratio: float) -> Weakest:
    """The worst case over all clients, and all coalitions of that many others."""
    client, coalition = _likely_weakest(graph, colluders)
    bound = _bound(graph, colluders, ratio)
    if bound == 1 or graph.pairs == math.comb(graph.clients, 2):  # Here the bound is met.
        return Weakest(bound, client, coalition)
    if not _can_solve(graph, colluders):
        return Weakest(bound, client, coalition, exact=False)
    return _against_coalitions(graph, colluders, ratio) if colluders else _against_eavesdropper(graph, ratio)


@lru_cache(maxsize=32)
def best_ratio(graph: MaskGraph, colluders: int, rounds: int) -> float:
    """The one that leaves a model the least noise, if a client's own piles up over all rounds and masks last for one.

    It is 0 if masks cannot help. Any ratio is accounted for soundly, so one likely worst case stands for all.
    """
    if colluders >= graph.degrees.min():
        return 0.0
    exposure = _likely_exposure(graph, colluders)
    found = minimize_scalar(
        lambda log_ratio: exposure(math.exp(log_ratio)) * (rounds + math.exp(2 * log_ratio) * graph.degrees.mean()),
        bounds=(math.log(0.1), math.log(MAX_RATIO)),
        method="bounded",
        options={"xatol": 0.02},
    )
    return float(f"{math.exp(found.x):.2g}")


def _likely_weakest(graph: MaskGraph, colluders: int) -> tuple[int, tuple[int, ...]]:
    client = int(graph.degrees.argmin())
    return client, tuple(graph.partners(client)[:colluders].tolist())


def _likely_exposure(graph: MaskGraph, colluders: int) -> Callable[[float], float]:
    if graph.pairs == math.comb(graph.clients, 2) or not _can_solve(graph, colluders):
        return lambda ratio: _bound(graph, colluders, ratio)
    client, coalition = _likely_weakest(graph, colluders)
    return lambda ratio: float(best_weights(graph.covariance(ratio, coalition), client)[client])


def _bound(graph: MaskGraph, colluders: int, ratio: float) -> float:
    """Counts only a client's masks with its own honest partners. More masks never expose it more."""
    return 1 / (1 + max(0, int(graph.degrees.min()) - colluders) * ratio**2 / (1 + ratio**2))


def _can_solve(graph: MaskGraph, colluders: int) -> bool:
    if not colluders:
        return graph.clients <= _SPARSE_CLIENTS or graph.is_circulant
    if graph.clients > _DENSE_CLIENTS:
        return False
    fixed, pairs = int(graph.is_circulant), colluders * float(graph.degrees.mean())
    coalitions = math.comb(graph.clients - fixed, colluders - fixed)
    return coalitions <= _MOST_COALITIONS and coalitions * pairs**2 * (graph.clients + pairs) <= _MOST_OPERATIONS


def _against_eavesdropper(graph: MaskGraph, ratio: float) -> Weakest:
    covariance = sparse.csc_array(graph.covariance(ratio))
    if graph.is_circulant:  # The eigenvalues are then the Fourier transform of a column.
        return Weakest(float((1 / np.fft.fft(covariance[:, [0]].toarray()[:, 0]).real).mean()), 0, ())
    factors = splu(covariance, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    exposures = np.concatenate(
        [
            factors.solve(np.eye(graph.clients, min(_COLUMNS, graph.clients - first), -first)).diagonal(-first).copy()
            for first in range(0, graph.clients, _COLUMNS)
        ]
    )
    return Weakest(float(exposures.max()), int(exposures.argmax()), ())


def _against_coalitions(graph: MaskGraph, colluders: int, ratio: float) -> Weakest:
    """Taking a coalition's pairs away is a change of low rank, so one inverse serves all (Woodbury's identity)."""
    ratio = min(ratio, _PRECISE_RATIO)
    inverse = np.linalg.inv(graph.covariance(ratio).toarray())
    pairs_of = [{(min(i, j), max(i, j)) for j in graph.partners(i).tolist()} for i in range(graph.clients)]
    fixed = (0,) if graph.is_circulant else ()  # Any coalition can be turned until it holds client 0.
    worst = Weakest(0.0, 0, ())
    for others in combinations(range(len(fixed), graph.clients), colluders - len(fixed)):
        coalition = fixed + others
        first, second = np.array(sorted(set().union(*(pairs_of[member] for member in coalition)))).T
        across = inverse[first] - inverse[second]
        core = np.eye(len(first)) / ratio**2 - (across[:, first] - across[:, second])
        exposures = inverse.diagonal() + (across * np.linalg.solve(core, across)).sum(axis=0)
        exposures[list(coalition)] = 0
        if exposures.max() > worst.exposure:
            worst = Weakest(float(exposures.max()), int(exposures.argmax()), coalition)
    return worst
