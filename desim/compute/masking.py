"""A run's masks: who shares seeds, on what terms, and what each client draws from them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from desim.arrays import Array
from desim.errors import AlgorithmError
from desim.network.round_graphs import Graphs
from desim.privacy import mask_graph
from desim.privacy.mask_graph import MaskGraph
from desim.privacy.masks import Masks, MaskTerms
from desim.seeds import stream

_ROUNDS_TO_MEET = 20


class Mask(NamedTuple):
    """One release's masks. Partners draw the same numbers for the same `round` and `serial` number within it."""

    secret: int
    client: int
    partners: list[int]
    ratio: float
    round: int
    serial: int

    def draw(self, size: int) -> Array:
        """Their sum, in units of the client's own noise. The lower of a pair adds, and the higher subtracts."""
        bits = np.random.Philox(0)  # Counter-based, so that a pair needs no state and may skip rounds.
        rng, state, total = np.random.Generator(bits), bits.state, np.zeros(size)
        state["state"]["key"][0] = self.secret
        for partner in self.partners:
            state["state"]["key"][1] = min(self.client, partner) << 32 | max(self.client, partner)
            state["state"]["counter"][2:] = self.round, self.serial
            bits.state = state
            total += rng.standard_normal(size) if self.client < partner else -rng.standard_normal(size)
        return self.ratio * total


def partners_in(graphs: Graphs, colluders: int) -> MaskGraph:
    """The neighbours of round 1. Changing graphs add those of later rounds, until all clients are connected and each
    has more partners than there are colluders."""
    src = dst = np.zeros(0, np.int64)
    for links in map(graphs.numbered, graphs.distinct(_ROUNDS_TO_MEET)):
        src, dst = np.concatenate([src, links.src]), np.concatenate([dst, links.dst])
        graph = MaskGraph(links.clients, src, dst)
        if graph.degrees.min() > colluders and connected_components(graph.adjacency)[0] == 1:
            break
    return graph


class Masking:
    """The first masked request fixes the graph and the terms for the whole run."""

    def __init__(self, graphs: Graphs, rounds: int, seed: int, masks: Masks, liars: int) -> None:
        self._masks, self._seed = masks, seed
        self.graph = graph = partners_in(graphs, masks.colluders)
        ratio = masks.ratio or mask_graph.best_ratio(graph, masks.colluders, rounds)
        weakest = mask_graph.weakest(graph, masks.colluders, ratio)
        self.terms = MaskTerms(masks.colluders, ratio, weakest.exposure**-0.5, weakest.exact, graph.pairs, liars)

    @cached_property
    def _secret(self) -> int:
        return int(stream(self._seed, "masks").integers(2**63))

    def check_same(self, masks: Masks) -> None:
        """A client with less noise of its own beside the masks would give its partners' masks away."""
        if masks != self._masks:
            raise AlgorithmError(f"all clients must use the same masks in every round, not {self._masks} and {masks}")

    def of(self, client: int, round: int, serial: int) -> Mask:
        return Mask(self._secret, client, self.graph.partners(client).tolist(), self.terms.ratio, round, serial)
