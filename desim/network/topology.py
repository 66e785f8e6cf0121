"""Who may talk to whom in each round."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError
from desim.network.coordinates import of_node
from desim.network.graph import RoundGraph

_BYTES_PER_CLIENT = 8_000
_BYTES_PER_LINK = 400  # With the message on it.

LinkChange = tuple[float, int, int, bool]  # time_s, src, dst, and whether the link now works


def check_size(clients: int, links: int) -> None:
    what = f"a network of {clients:,} clients and {links:,} links"
    checks.fits_in_memory(what, clients * _BYTES_PER_CLIENT + links * _BYTES_PER_LINK)


class Topology(ABC):
    """A graph for each round."""

    clients: int
    period: int | None = None  # After how many rounds the graphs repeat, if they do.
    mixing: Callable[[RoundGraph, int], RoundGraph] | None = None  # Gives a round's graph the user's weights.
    has_edge_weights = False

    @cached_property
    def sites(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.clients)))

    @cached_property
    def coordinates(self) -> dict[int, tuple[float, float]]:
        """The latitude and longitude of each client whose node had them."""
        return {}

    def waypoints(self, until_s: float, seed: int) -> list[tuple[int, float, float, float]]:
        """If the clients move: (client, time_s, x_m, y_m), between which each goes straight and at one speed."""
        return []

    @abstractmethod
    def graph(self, round: int, seed: int) -> RoundGraph: ...

    def weighted(self, graph: RoundGraph, round: int) -> RoundGraph:
        return graph if self.mixing is None else self.mixing(graph, round)


class TimedTopology(Topology):
    """Links that come and go with simulated time. Its graphs are snapshots, which the engine takes once a slot."""

    step_s: float  # The natural length of a slot.

    @abstractmethod
    def links_at(self, time_s: float, seed: int) -> tuple[Array, Array]: ...

    @abstractmethod
    def changes(self, seed: int) -> Iterator[LinkChange]:
        """In order of time. Every link starts down. A change with src == dst only marks the passing of time."""

    def graph(self, round: int, seed: int) -> RoundGraph:
        return RoundGraph(self.clients, *self.links_at((round - 1) * self.step_s, seed))


class Cycle(Topology):
    """Fixed graphs, taken in turn."""

    def __init__(self, name: str, graphs: Sequence[RoundGraph], sites: tuple[str, ...] | None = None) -> None:
        self._name, self._graphs = name, graphs
        self.clients, self.period = graphs[0].clients, len(graphs)
        self.has_edge_weights = any(graph.edge_weights is not None for graph in graphs)
        if sites is not None:
            self.sites = sites

    def graph(self, round: int, seed: int) -> RoundGraph:
        return self._graphs[(round - 1) % len(self._graphs)]

    def __repr__(self) -> str:
        return self._name


class _ByFunction(Topology):
    def __init__(self, function: Callable[[int], nx.Graph]) -> None:
        self._function = function
        self._numbers = _number_nodes([first := function(1)])
        self.has_edge_weights = _convert(first, self._numbers).edge_weights is not None
        self.clients, self.sites = len(self._numbers), site_names(list(self._numbers))
        self.coordinates = _coordinates([first], self._numbers)

    def graph(self, round: int, seed: int) -> RoundGraph:
        graph = self._function(round)
        strangers = [node for node in _number_nodes([graph]) if node not in self._numbers]
        if strangers:
            raise SettingError(f"the graph of round {round} has the node {strangers[0]!r}, which round 1's lacks")
        return _convert(graph, self._numbers)

    def __repr__(self) -> str:
        return f"a graph a round from {getattr(self._function, '__name__', 'a function')}"


def as_topology(topology: Any) -> Topology:
    """A Topology from a networkx graph, a sequence of them, or a function from the round to one."""
    if isinstance(topology, Topology):
        return topology
    if callable(topology):
        return _ByFunction(topology)
    graphs = list(topology) if isinstance(topology, list | tuple) else [topology]
    if graphs and all(isinstance(graph, Cycle) and graph.period == 1 for graph in graphs):
        if len({graph.clients for graph in graphs}) > 1:
            raise SettingError(f"the graphs of a sequence need the same clients, unlike {graphs}")
        return Cycle(repr(graphs), [graph.graph(1, 0) for graph in graphs])
    numbers = _number_nodes(graphs)
    name = str(graphs[0]) if len(graphs) == 1 else f"{len(graphs)} graphs in turn"
    cycle = Cycle(name, [_convert(graph, numbers) for graph in graphs], site_names(list(numbers)))
    cycle.coordinates = _coordinates(graphs, numbers)
    return cycle


def site_names(nodes: Sequence[Hashable]) -> tuple[str, ...]:
    names = tuple(map(str, nodes))
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise SettingError(f"two sites are both called {name!r}")
        seen.add(name)
    return names


def _number_nodes(graphs: Sequence[nx.Graph]) -> dict[Hashable, int]:
    """Whole-number nodes are taken in ascending order, and others in order of appearance."""
    for graph in graphs:
        checks.instance("topology", graph, nx.Graph, "a networkx graph, a list of them, or one like ds.ring(8)")
    nodes = list(dict.fromkeys(node for graph in graphs for node in graph))
    if not nodes:
        raise SettingError("the topology has no clients")
    if all(isinstance(node, Integral) for node in nodes):
        nodes.sort()
    return {node: number for number, node in enumerate(nodes)}


def _coordinates(graphs: Sequence[nx.Graph], numbers: dict[Hashable, int]) -> dict[int, tuple[float, float]]:
    nodes = ((node, attributes) for graph in graphs for node, attributes in graph.nodes(data=True) if attributes)
    return {numbers[node]: place for node, attributes in nodes if (place := of_node(attributes))}


def _convert(graph: nx.Graph, numbers: dict[Hashable, int]) -> RoundGraph:
    pairs = [(numbers[src], numbers[dst]) for src, dst in graph.edges()]
    src, dst = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    converted = simple_graph(len(numbers), src, dst, two_way=not graph.is_directed())
    weights = [weight for *_, weight in graph.edges(data="weight")]
    if any(weight is not None for weight in weights):
        values = [weight if isinstance(weight, Real) else np.nan for weight in weights]
        given = sparse.csr_array((np.array(values, dtype=float), (dst, src)), shape=(len(numbers),) * 2)
        converted.edge_weights = given if graph.is_directed() else given + given.T
    return converted


def simple_graph(clients: int, src: Array, dst: Array, *, two_way: bool) -> RoundGraph:
    """Loops and repeated links are left out: a client always hears itself, and a link is one link."""
    if two_way:
        src, dst = np.concatenate([src, dst]), np.concatenate([dst, src])
    return RoundGraph(clients, *np.divmod(np.unique((src * clients + dst)[src != dst]), clients))
