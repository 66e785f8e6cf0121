"""A run's graphs, by round."""

from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from desim.arrays import Array
from desim.network.graph import RoundGraph
from desim.network.topology import Cycle, TimedTopology, Topology, simple_graph

_CACHED_LINKS = 2**20
_RECENT_ROUNDS = 20
_RARE_RECURRENCE = 0.5
_MAX_ROUNDS_SEARCHED = 5000


def slot_number(time_s: float, slot_s: float) -> int:
    """From 1. A time that rounding left just short of a slot's start belongs to that slot."""
    return int(time_s / slot_s + 1e-9) + 1


class Graphs:
    """Draws graphs on demand and keeps the recent ones. Where links follow the clock, there is one for each slot."""

    def __init__(self, topology: Topology, seed: int, slot_s: float | None = None) -> None:
        self.topology, self._seed = topology, seed
        self.slot_s = (slot_s or topology.step_s) if isinstance(topology, TimedTopology) else None
        self.highest = 1  # The highest number that a simulation asked for.
        links = max(len(self._draw(1).src), topology.clients)
        self._cached = lru_cache(maxsize=int(np.clip(_CACHED_LINKS // links, 24, 256)))(self._draw)

    @classmethod
    def around_server(cls, clients: int) -> "Graphs":
        spokes = simple_graph(clients + 1, np.arange(clients), np.full(clients, clients), two_way=True)
        return cls(Cycle("a star around the server", [spokes]), 0)

    def _draw(self, number: int) -> RoundGraph:
        if isinstance(self.topology, TimedTopology) and self.slot_s:
            graph = RoundGraph(self.topology.clients, *self.topology.links_at((number - 1) * self.slot_s, self._seed))
        else:
            graph = self.topology.graph(number, self._seed)
        return self.topology.weighted(graph, number)

    def numbered(self, number: int) -> RoundGraph:
        period = self.topology.period
        return self._cached((number - 1) % period + 1 if period else number)

    def at(self, round: int, time_s: float) -> RoundGraph:
        """The graph for a client that begins `round` now. One that is behind the timetable meets today's links."""
        number = round if self.slot_s is None else max(round, slot_number(time_s, self.slot_s))
        if number > self.highest:
            self.highest = number
        return self.numbered(number)

    def distinct(self, rounds: int) -> range:
        return range(1, min(rounds, self.topology.period or rounds) + 1)

    def groups(self, rounds: int) -> int:
        """Into how many strongly connected groups the union of the graphs splits the clients."""
        size = self.topology.clients
        union, numbers = sparse.csr_array((size, size)), self.distinct(min(rounds, _MAX_ROUNDS_SEARCHED))
        for number in numbers:
            graph = self.numbered(number)
            union += sparse.csr_array((graph.weight, (graph.src, graph.dst)), shape=(size, size))
            worth_a_look = number.bit_count() == 1 or number == numbers[-1]
            if worth_a_look and (groups := connected_components(union, connection="strong")[0]) == 1:
                break
        return int(groups)

    @cached_property
    def links_recur(self) -> bool:
        return self.recurrence() >= _RARE_RECURRENCE

    def recurrence(self) -> float:
        """The share of one round's links that the rounds before it used too."""
        links = self._links_by_round(range(1, _RECENT_ROUNDS + 2))
        return float(np.isin(links[-1], np.concatenate(links[:-1])).mean()) if len(links[-1]) else 1.0

    def links_used(self, rounds: int) -> float:
        """About how many links so many rounds use in all. The first rounds are counted, and later ones are taken to
        use up the remaining pairs of clients at the rate of the second half of those."""
        numbers = self.distinct(rounds)
        links = self._links_by_round(numbers[:_RECENT_ROUNDS])
        used, pairs = len(np.unique(np.concatenate(links))), self.topology.clients * (self.topology.clients - 1)
        if len(numbers) == len(links) or used == pairs:
            return used
        half = _RECENT_ROUNDS // 2
        still_unused = (pairs - used) / (pairs - len(np.unique(np.concatenate(links[:half]))))
        return float(pairs - (pairs - used) * still_unused ** ((len(numbers) - _RECENT_ROUNDS) / half))

    def _links_by_round(self, numbers: range) -> list[Array]:
        return [graph.src * graph.clients + graph.dst for graph in map(self.numbered, numbers)]
