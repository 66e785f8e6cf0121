"""Who leads each round. The simulator grants that all clients agree on it, and that a leader is up when chosen."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from desim.errors import AlgorithmError
from desim.seeds import stream

if TYPE_CHECKING:
    from desim.engine.node import Node
    from desim.engine.simulation import Simulation


class Ballot(NamedTuple):
    """What an election rule knows. `degrees` and `last_led` (a round; 0 for never) go by client number."""

    round: int
    candidates: Sequence[int]
    degrees: Sequence[int]
    last_led: Sequence[int]
    rng: np.random.Generator


class Election(NamedTuple):
    """The `leader`, and the hops of the longest route: to or from it, and back to it from an out-neighbour."""

    leader: int
    hops: int
    hops_back: int


Rule = Callable[[Ballot], int]


class Elections:
    """The first client to ask decides a round's election."""

    def __init__(self, simulation: "Simulation") -> None:
        self._simulation = simulation
        self._decided: dict[int, Election] = {}
        self._last_led = [0] * simulation.setup.network.clients

    def result(self, asker: "Node", rule: Rule, round: int) -> Election:
        if round not in self._decided:
            simulation, setup = self._simulation, self._simulation.setup
            graph = asker.graph if round == asker.round else setup.graphs.at(round, simulation.clock.now)
            clients = simulation.nodes[: setup.network.clients]
            candidates = [node.id for node in clients if not node.down and not node.finished] or [0]
            rng = stream(setup.seed, "election", round)
            leader = rule(Ballot(round, candidates, graph.out_degrees.tolist(), tuple(self._last_led), rng))
            if not isinstance(leader, Integral) or not 0 <= leader < len(clients):
                raise AlgorithmError(f"the election rule must return a client's number, not {leader!r}")
            leader, relays = int(leader), simulation.relays
            self._last_led[leader] = round
            self._decided[round] = Election(
                leader, relays.longest_route(graph, leader), relays.longest_way_back(graph, leader)
            )
            simulation.log.add(simulation.clock.now, "election", round, leader)
        return self._decided[round]
