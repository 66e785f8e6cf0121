"""Shortest routes. They are granted: they avoid the nodes and links that are down when a message sets out."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from desim.arrays import Array
from desim.engine.clock import Clock
from desim.engine.links import Links
from desim.engine.liveness import Liveness
from desim.network.graph import RoundGraph


class _Tree(NamedTuple):
    """Shortest routes from or to one node."""

    towards_root: list[int]  # Each node's next step; negative where there is none.
    depth: int

    def path(self, node: int, root: int) -> list[int] | None:
        path = [node]
        while path[-1] != root:
            if self.towards_root[path[-1]] < 0:
                return None
            path.append(self.towards_root[path[-1]])
        return path


class Routes:
    def __init__(self, clock: Clock, liveness: Liveness, links: Links) -> None:
        self._clock, self._liveness, self._links = clock, liveness, links
        self._cached_tree = lru_cache(maxsize=64)(self._search)

    def find(self, graph: RoundGraph, origin: int, target: int, *, fan_out: bool = False) -> list[int] | None:
        """One search serves all messages from a node that fans out, or to one that collects."""
        if not fan_out:
            return self._tree(graph, target, outward=False).path(origin, target)
        back = self._tree(graph, origin, outward=True).path(target, origin)
        return back and back[::-1]

    def longest(self, graph: RoundGraph, node: int) -> int:
        """In hops, to or from `node`, among those that have one."""
        return max(1, self._tree(graph, node, outward=True).depth, self._tree(graph, node, outward=False).depth)

    def longest_back(self, graph: RoundGraph, node: int) -> int:
        """In hops, to `node` from its out-neighbours."""
        tree = self._tree(graph, node, outward=False)
        return max([1, *(len(tree.path(peer, node) or ()) - 1 for peer in graph.neighbourhood(node).receivers)])

    def _tree(self, graph: RoundGraph, root: int, *, outward: bool) -> _Tree:
        return self._cached_tree(graph, root, outward, self._liveness.changes + self._links.changes)

    def _search(self, graph: RoundGraph, root: int, outward: bool, changes: int) -> _Tree:
        src, dst = graph.src, graph.dst
        if changes:
            working = self._usable(src, dst)
            src, dst = src[working], dst[working]
        ends = (src.astype(np.int32), dst.astype(np.int32))
        links = sparse.csr_array((np.ones(len(src)), ends if outward else ends[::-1]), shape=(graph.clients,) * 2)
        order, towards_root = breadth_first_order(links, root)
        tree = _Tree(towards_root.tolist(), 0)
        return tree._replace(depth=len(tree.path(order[-1], root) or ()) - 1)

    def _usable(self, src: Array, dst: Array) -> Array:
        """Which of these links work now, between nodes that are up."""
        down = np.array(self._liveness.down, dtype=bool)
        working = ~(down[src] | down[dst])
        if self._links.can_fail:
            links = zip(src.tolist(), dst.tolist(), strict=True)
            working &= ~np.array([self._links.failed(*link, self._clock.now) for link in links], dtype=bool)
        return working
