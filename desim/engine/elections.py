"""Who leads each round. The simulator grants that all clients agree on it, and that a leader is up when chosen."""

from functools import lru_cache
from numbers import Integral

from desim.client.elections import Ballot, Election, Rule
from desim.engine.clock import Clock
from desim.engine.liveness import Liveness
from desim.engine.rounds import Rounds
from desim.engine.wire.routes import Routes
from desim.errors import AlgorithmError
from desim.seeds import stream
from desim.setup import Setup
from desim.trace.events import EventLog

ROUNDS_KEPT = 16


class Elections:
    """The first client to ask decides a round's election."""

    def __init__(
        self, setup: Setup, clock: Clock, log: EventLog, liveness: Liveness, rounds: Rounds, routes: Routes
    ) -> None:
        self._clock, self._log, self._liveness, self._rounds, self._routes = clock, log, liveness, rounds, routes
        self._graphs, self._seed, self._clients = setup.graphs, setup.seed, setup.network.clients
        self._decided: dict[int, Election] = {}
        self._last_led = [0] * self._clients
        self.members = lru_cache(maxsize=ROUNDS_KEPT)(self._running)  # By round, as of the first time it was asked.

    def _running(self, round: int) -> tuple[int, ...]:
        return tuple(filter(self._liveness.is_running, range(self._clients)))

    def result(self, asker: int, rule: Rule, round: int) -> Election:
        if round not in self._decided:
            now, rounds, routes = self._clock.now, self._rounds, self._routes
            graph = rounds.graph[asker] if round == rounds.of[asker] else self._graphs.at(round, now)
            candidates = list(self._running(round)) or [0]
            rng = stream(self._seed, "election", round)
            leader = rule(Ballot(round, candidates, graph.out_degrees.tolist(), tuple(self._last_led), rng))
            if not isinstance(leader, Integral) or not 0 <= leader < self._clients:
                raise AlgorithmError(f"the election rule must return a client's number, not {leader!r}")
            leader = int(leader)
            self._last_led[leader] = round
            rounds.appoint(leader, round)
            self._decided[round] = Election(leader, routes.longest(graph, leader), routes.longest_back(graph, leader))
            self._log.add(now, "election", round, leader)
        return self._decided[round]
