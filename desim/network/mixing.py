"""The user's own mixing weights, checked against the links that each round has."""

import copy
import inspect
import zlib
from collections.abc import Callable
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError, warn
from desim.network.graph import RoundGraph
from desim.network.topology import Cycle, Topology

_ROUNDING = 1e-6


def _heard(graph: RoundGraph) -> Array:
    return np.bincount(graph.dst, minlength=graph.clients)


def _metropolis(graph: RoundGraph) -> Array:
    heard = _heard(graph)
    return 1 / (1 + np.maximum(heard[graph.src], heard[graph.dst]))


def _edges(graph: RoundGraph) -> Array:
    if not len(graph.src):
        return np.zeros(0)
    if graph.edge_weights is None:
        raise SettingError('mixing="edges" needs a networkx graph whose edges have a `weight`')
    return graph.edge_weights[graph.dst, graph.src]


# Each gives the weight of every link. The rest of 1 stays with the receiver.
_RULES: dict[str, Callable[[RoundGraph], Array]] = {
    "metropolis": _metropolis,
    "uniform": lambda graph: 1 / (1 + _heard(graph)[graph.dst]),
    "lazy": lambda graph: graph.weight / 2,
    "edges": _edges,
}


class _Mixing:
    def __init__(self, given: Any) -> None:
        self._given = checks.choice("mixing", given, _RULES) if isinstance(given, str) else given
        self.takes: tuple[str, ...] = ()
        if callable(given):
            needed = [name for name, each in inspect.signature(given).parameters.items() if each.default is each.empty]
            if not 1 <= len(needed) <= 2:
                raise SettingError("a function for mixing takes the round, the graph or both, and gives a matrix")
            self.takes = (("graph", "round") if needed[0] == "graph" else ("round", "graph"))[: len(needed)]

    def __call__(self, graph: RoundGraph, round: int) -> RoundGraph:
        where = f"mixing in round {round}" if callable(self._given) or round > 1 else "mixing"
        if isinstance(self._given, str):
            weights = _RULES[self._given](graph)
        elif callable(self._given):
            arguments = [round if name == "round" else _as_networkx(graph) for name in self.takes]
            weights = _link_weights(self._given(*arguments), graph, where)
        else:
            weights = _link_weights(self._given, graph, where)
        if len(bad := np.flatnonzero(~(weights >= 0))):
            link = f"from {graph.src[bad[0]]} to {graph.dst[bad[0]]}"
            raise SettingError(
                f"{where}: a weight is a number from 0 to 1, but the link {link} has {weights[bad[0]]:g}"
            )
        given = np.bincount(graph.dst, weights, graph.clients)
        if given.max() > 1 + _ROUNDING:
            raise SettingError(f"{where}: client {given.argmax()} gives others {given.max():g} in all, which is over 1")
        return RoundGraph(graph.clients, graph.src, graph.dst, weights)

    def __repr__(self) -> str:
        if isinstance(self._given, str) or callable(self._given):
            return repr(self._given) if isinstance(self._given, str) else getattr(self._given, "__name__", "a function")
        matrix = sparse.csr_array(self._given, dtype=float)
        return f"a matrix with checksum {zlib.crc32(matrix.data.tobytes() + matrix.indices.tobytes()):08x}"


def _as_networkx(graph: RoundGraph) -> nx.Graph:
    converted = nx.empty_graph(graph.clients, nx.Graph if graph.two_way else nx.DiGraph)
    converted.add_edges_from(zip(graph.src.tolist(), graph.dst.tolist(), strict=True))
    return converted


def _link_weights(given: Any, graph: RoundGraph, where: str) -> Array:
    size = graph.clients
    try:
        matrix = sparse.csr_array(given if sparse.issparse(given) else np.asarray(given, dtype=float), dtype=float)
    except (TypeError, ValueError):
        raise SettingError(f"{where} must be a rule's name, a matrix or a function, not {given!r:.60}") from None
    if matrix.shape != (size, size):
        raise SettingError(f"{where} needs a matrix of {size} × {size}, not one of shape {matrix.shape}")
    totals = matrix.sum(axis=1)
    if len(bad := np.flatnonzero(~(np.abs(totals - 1) <= _ROUNDING))):
        raise SettingError(f"{where}: a client's row must add up to 1, but row {bad[0]} has {totals[bad[0]]:g}")
    dst, src = matrix.nonzero()
    absent = (src != dst) & ~np.isin(src.astype(np.int64) * size + dst, graph.src * size + graph.dst)
    if absent.any():
        src, dst = src[absent][0], dst[absent][0]
        raise SettingError(f"{where}: client {dst} gives weight to client {src}, but no link leads from {src} to {dst}")
    return matrix[graph.dst, graph.src] if len(graph.src) else np.zeros(0)


def with_mixing(topology: Topology, mixing: Any) -> Topology:
    """A copy of the topology that carries these weights. Those of the first round are checked at once."""
    if mixing is None:
        if topology.mixing is None and topology.has_edge_weights:
            warn('the weights on the graph\'s edges are ignored: use them with mixing="edges", or name another mixing')
        return topology
    is_fixed = isinstance(topology, Cycle)
    topology = copy.copy(topology)
    topology.mixing = rule = _Mixing(mixing)
    if "round" in rule.takes:
        topology.period = None
    if is_fixed:  # Other graphs depend on the run's seed.
        rule(topology.graph(1, 0), 1)
    return topology
