"""Links that the file lacks, made from the fastest route over those that it has."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from desim.arrays import Array
from desim.readers.measured import History, Measured, Measurement

# Beyond this, only the best-connected sites are candidates for the server.
_MOST_CANDIDATES = 500
_ROUTE_SAMPLES = 1000


class Routes:
    """Chosen by the latencies at time 0, or by hops where the file has none. They may pass through any site."""

    def __init__(self, measured: Measured) -> None:
        self._measured = measured
        src, dst = np.array(list(measured.links)).T
        costs = [history[0.0].latency_s or 1.0 for history in measured.links.values()]
        self._costs = sparse.csr_array(
            (costs, (src.astype(np.int32), dst.astype(np.int32))), (len(measured.sites),) * 2
        )
        self._trees: dict[tuple[int, bool], list[int]] = {}

    def between(self, src: int, dst: int, *, search_from_dst: bool = False) -> History | None:
        """The pair's own measurement if there is one, and None if there is no route at all."""
        links = self._measured.links
        if (src, dst) in links:
            return links[src, dst]
        root, leaf = (dst, src) if search_from_dst else (src, dst)
        if (root, search_from_dst) not in self._trees:
            costs = self._costs.T if search_from_dst else self._costs
            self._trees[root, search_from_dst] = csgraph.dijkstra(costs, True, root, True)[1].tolist()
        parents, path = self._trees[root, search_from_dst], [leaf]
        while path[-1] != root:
            path.append(parents[path[-1]])
            if path[-1] < 0:
                return None
        return self._in_series([links[hop] for hop in pairwise(path if search_from_dst else path[::-1])])

    def local(self, site: int) -> History:
        """From a site to a server beside it: the matrix's diagonal, or else as fast as the site's fastest link."""
        if site in self._measured.local_s:
            return {0.0: Measurement(self._measured.local_s[site])}
        own = (history[0.0].latency_s for pair, history in self._measured.links.items() if site in pair)
        return {0.0: Measurement(min(filter(None, own), default=None))}

    def most_central(self, sites: Sequence[int]) -> int:
        """The site that reaches the most others, and then whose slowest round trip is shortest."""
        degrees = np.diff(self._costs.indptr)[list(sites)]
        candidates = np.array(sites)[np.argsort(-degrees, kind="stable")[:_MOST_CANDIDATES]]
        trips = self._round_trips(candidates, sites)
        reached = np.isfinite(trips)
        return int(candidates[np.lexsort((np.where(reached, trips, 0).max(axis=1), -reached.sum(axis=1)))[0]])

    def nearest(self, sites: Sequence[int], neighbours: int) -> nx.Graph:
        """Each site's nearest few, and a minimum spanning tree so that continents stay joined."""
        trips = self._round_trips(np.array(sites), sites)
        graph = nx.empty_graph(len(sites))
        tree = csgraph.minimum_spanning_tree(np.where(np.isfinite(trips), trips, 0))
        graph.add_edges_from(np.column_stack(tree.nonzero()).tolist())
        for site, row in enumerate(trips):
            closest = np.argsort(row, kind="stable")[1 : neighbours + 1].tolist()
            graph.add_edges_from((site, other) for other in closest if math.isfinite(row[other]))
        return graph

    def _round_trips(self, sources: Array, sites: Sequence[int]) -> Array:
        """As `between` would have them: a measured pair is not rerouted, even where a detour is faster."""
        total = np.zeros((len(sources), len(sites)))
        for costs in (self._costs, self._costs.T.tocsr()):
            direct = costs[sources].toarray()
            total += np.where(direct > 0, direct, csgraph.dijkstra(costs, True, sources))[:, list(sites)]
        return total

    def _in_series(self, hops: Sequence[History]) -> History:
        """Latencies add up, losses compound, and the narrowest hop sets the bandwidth."""
        route = {}
        for time_s in sorted({time_s for hop in hops for time_s in hop}):
            latencies, losses, bandwidths, samples = zip(*(_at(hop, time_s) for hop in hops), strict=True)
            known_losses = [loss for loss in losses if loss is not None]
            route[time_s] = Measurement(
                sum(filter(None, latencies)) or None,
                1 - math.prod(1 - loss for loss in known_losses) if known_losses else None,
                min(filter(None, bandwidths), default=None),
                _sums(samples, latencies) if any(samples) else (),
            )
        return route


def _sums(samples: Sequence[Sequence[float]], latencies_s: Sequence[float]) -> tuple[float, ...]:
    """Of independent hops. The seed is fixed, since this is part of reading the file."""
    rng = np.random.default_rng(0)
    draws = [rng.choice(own or [fixed], _ROUTE_SAMPLES) for own, fixed in zip(samples, latencies_s, strict=True)]
    return tuple(np.sum(draws, axis=0).tolist())


def _at(history: History, time_s: float) -> Measurement:
    times_s = list(history)
    return history[times_s[bisect_right(times_s, time_s) - 1]]
