"""The named topologies."""

import math

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.network.graph import RoundGraph
from desim.network.topology import Cycle, Topology, check_size, simple_graph
from desim.seeds import stream

_REPAIRS = 60


def _numbers(clients: int, degree: int) -> Array:
    check_size(checks.count("clients", clients), clients * degree)
    return np.arange(clients)


def _circulant(clients: int, offsets: list[int], *, two_way: bool = False) -> RoundGraph:
    src = np.repeat(_numbers(clients, len(offsets)), len(offsets))
    dst = (src + np.tile(np.array(offsets, dtype=np.int64), clients)) % clients
    return simple_graph(clients, src, dst, two_way=two_way)


def ring(clients: int, *, directed: bool = False) -> Topology:
    """Each client is linked to the next: both ways, or only forwards."""
    checks.flag("directed", directed)
    return Cycle(f"ring({clients}, directed={directed})", [_circulant(clients, [1], two_way=not directed)])


def grid(clients: int, *, columns: int | None = None) -> Topology:
    """Rows of `columns` clients, by default near a square, each linked both ways to those beside, above and below."""
    numbers = _numbers(clients, 4)
    width = math.ceil(math.sqrt(clients)) if columns is None else checks.count("columns", columns)
    left = numbers[(numbers % width < width - 1) & (numbers + 1 < clients)]
    upper = numbers[numbers + width < clients]
    src, dst = np.concatenate([left, upper]), np.concatenate([left + 1, upper + width])
    return Cycle(f"grid({clients}, columns={width})", [simple_graph(clients, src, dst, two_way=True)])


def star(clients: int) -> Topology:
    """Client 0 is linked both ways to each of the others."""
    numbers = _numbers(clients, 2)
    return Cycle(f"star({clients})", [simple_graph(clients, numbers * 0, numbers, two_way=True)])


def complete(clients: int) -> Topology:
    """Every client is linked to every other."""
    check_size(checks.count("clients", clients), clients * (clients - 1))
    return Cycle(f"complete({clients})", [_circulant(clients, list(range(1, clients)))])


def exponential(clients: int, *, one_peer: bool = False) -> Topology:
    """One-way links to the clients 1, 2, 4, … places ahead: all at once or, with `one_peer`, one a round."""
    checks.flag("one_peer", one_peer)
    offsets = [2**power for power in range(max(1, (checks.count("clients", clients) - 1).bit_length()))]
    graphs = [_circulant(clients, [offset]) for offset in offsets] if one_peer else [_circulant(clients, offsets)]
    return Cycle(f"exponential({clients}, one_peer={one_peer})", graphs)


def random_directed(clients: int, degree: int = 3, period: int | None = None) -> Topology:
    """`degree` random directed cycles through all clients: drawn anew each round, or `period` such graphs in turn.

    Each graph is strongly connected and doubly stochastic. A degree of clients − 1 or more gives the complete graph.
    """
    checks.count("degree", degree)
    if period is not None:
        checks.count("period", period)
    if degree >= checks.count("clients", clients) - 1:
        return complete(clients)
    check_size(clients, clients * degree)
    return _RandomDirected(clients, degree, period)


class _RandomDirected(Topology):
    def __init__(self, clients: int, degree: int, period: int | None) -> None:
        self.clients, self.degree, self.period = clients, degree, period

    def graph(self, round: int, seed: int) -> RoundGraph:
        rng = stream(seed, "graph", (round - 1) % self.period + 1 if self.period else round)
        successors = np.empty((self.degree, self.clients), dtype=np.int64)
        for cycle in range(self.degree):
            order = rng.permutation(self.clients)
            # Swap clients until no link repeats an earlier cycle's. Where that fails, the link counts twice.
            for _ in range(_REPAIRS):
                following = np.concatenate([order[1:], order[:1]])
                successors[cycle, order] = following
                repeated = np.flatnonzero((successors[:cycle, order] == following).any(axis=0))
                if not len(repeated):
                    break
                for place, other in zip(repeated, rng.integers(self.clients, size=len(repeated)), strict=True):
                    order[place], order[other] = order[other], order[place]
        links, uses = np.unique(np.arange(self.clients) * self.clients + successors, return_counts=True)
        src, dst = np.divmod(links, self.clients)
        return RoundGraph(self.clients, src, dst, uses / (self.degree + 1))

    def __repr__(self) -> str:
        return f"random_directed({self.clients}, degree={self.degree}, period={self.period})"
