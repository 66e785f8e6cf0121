"""Shortest routes. They are granted: they avoid the nodes and links that are down when a message sets out."""

import itertools
from functools import cached_property, lru_cache
from heapq import heappop, heappush

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from desim.engine.clock import Clock
from desim.engine.links import Links
from desim.engine.liveness import Liveness
from desim.network.graph import RoundGraph

_ROUTES_KEPT = 2048  # An all-reduce uses one for each client, over and over.
_SMALL_GRAPH_LINKS = 256  # Searching all of such a graph again is as quick as a detour.
_DETOUR_NODES = 64  # A detour that has looked at this many nodes beyond its length gives way to a whole search.


class _Tree:
    """Shortest routes from or to one node, over the given links."""

    def __init__(self, links: sparse.csr_array, root: int) -> None:
        self.root = root
        self._order, towards_root = breadth_first_order(links, root)
        self._towards_root: list[int] = towards_root.tolist()  # Negative where there is no route.

    def path(self, node: int) -> list[int] | None:
        """From `node` to the root."""
        path = [node]
        while path[-1] != self.root:
            if self._towards_root[path[-1]] < 0:
                return None
            path.append(self._towards_root[path[-1]])
        return path

    @property
    def depth(self) -> int:
        return len(self.path(self._order[-1]) or ()) - 1

    @cached_property
    def hops(self) -> dict[int, int]:
        """For each node that has a route."""
        hops = {self.root: 0}
        for node in self._order[1:].tolist():
            hops[node] = hops[self._towards_root[node]] + 1
        return hops


class Routes:
    """One search serves all messages from a node that fans out, or to one that collects, until something fails.

    A large graph under random faults changes between any two messages. There each takes its fault-free route if that
    works, or else a detour, so that its cost does not grow with the graph.
    """

    def __init__(self, clock: Clock, liveness: Liveness, links: Links) -> None:
        self._clock, self._liveness, self._links = clock, liveness, links
        self._cached_tree = lru_cache(maxsize=64)(self._search)
        self._cached_route = lru_cache(maxsize=_ROUTES_KEPT)(self._route)
        self._searched: tuple[object, ...] = ()

    def find(self, graph: RoundGraph, origin: int, target: int, *, fan_out: bool = False) -> list[int] | None:
        return self._cached_route(graph, origin, target, fan_out, self._changes)

    def _route(self, graph: RoundGraph, origin: int, target: int, fan_out: bool, changes: int) -> list[int] | None:
        if graph.has_link(origin, target) and not (changes and self._is_broken(origin, target)):
            return [origin, target]
        root, far = (origin, target) if fan_out else (target, origin)
        key, path = (graph, root, fan_out, changes), None
        if changes and len(graph.src) > _SMALL_GRAPH_LINKS and key != self._searched:
            # Partitions are few and cut off many, so they count as part of the graph.
            ideal = self._cached_tree(graph, root, fan_out, 0, self._links.split_changes)
            if far not in ideal.hops:
                return None
            path = self._detour(graph, ideal, far, fan_out)
        if path is None:
            self._searched, path = key, self._cached_tree(*key).path(far)
        return path[::-1] if path and fan_out else path

    def longest(self, graph: RoundGraph, node: int) -> int:
        """In hops, to or from `node`, among those that have one."""
        return max(1, *(self._cached_tree(graph, node, outward, self._changes).depth for outward in (True, False)))

    def longest_back(self, graph: RoundGraph, node: int) -> int:
        """In hops, to `node` from its out-neighbours."""
        tree = self._cached_tree(graph, node, False, self._changes)
        return max([1, *(len(tree.path(peer) or ()) - 1 for peer in graph.neighbourhood(node).receivers)])

    @property
    def _changes(self) -> int:
        return self._liveness.changes + self._links.changes

    def _is_broken(self, src: int, dst: int) -> bool:
        down = self._liveness.down
        return bool(down[src] or down[dst]) or self._links.failed(src, dst, self._clock.now)

    def _search(self, graph: RoundGraph, root: int, outward: bool, changes: int, split_changes: int = 0) -> _Tree:
        src, dst = graph.src, graph.dst
        working = self._links.unsevered(src, dst)
        if changes:
            down = np.array(self._liveness.down, dtype=bool)
            working &= ~(down[src] | down[dst]) & self._links.uncut(src, dst, graph.clients)
        src, dst = src[working], dst[working]
        ends = (src.astype(np.int32), dst.astype(np.int32))
        links = sparse.csr_array((np.ones(len(src)), ends if outward else ends[::-1]), shape=(graph.clients,) * 2)
        return _Tree(links, root)

    def _detour(self, graph: RoundGraph, ideal: _Tree, far: int, outward: bool) -> list[int] | None:
        """A shortest working path from `far` to the root, or None if none is near. A*, led by the fault-free hops."""

        def works(node: int, nearer: int) -> bool:
            return not (self._is_broken(nearer, node) if outward else self._is_broken(node, nearer))

        path = ideal.path(far)
        if path is None or all(itertools.starmap(works, itertools.pairwise(path))):
            return path
        hops, frontier = ideal.hops, [(0, 0, far, far)]
        came_from: dict[int, int] = {}
        while frontier and len(came_from) < len(path) + _DETOUR_NODES:
            _, minus_gone, node, before = heappop(frontier)  # Among equals, the one that has gone furthest.
            if node in came_from or (node != far and not works(before, node)):
                continue
            came_from[node] = before
            if node == ideal.root:
                path = [node]
                while path[-1] != far:
                    path.append(came_from[path[-1]])
                return path[::-1]
            around = graph.neighbourhood(node)
            for step in around.senders if outward else around.receivers:
                if step in hops and step not in came_from:
                    heappush(frontier, (1 - minus_gone + hops[step], minus_gone - 1, step, node))
        return None
