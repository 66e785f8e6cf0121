"""Who is in which round, and with which neighbours. Nothing else counts this."""

import statistics

from desim.engine.clock import Clock
from desim.engine.liveness import Liveness
from desim.engine.news import News
from desim.network.round_graphs import Graphs, slot_number

_NODES_POLLED = 128


class Rounds:
    """Lists go by node, and only this class writes to them. `slot_s` is a round's length on a timetable."""

    def __init__(self, clock: Clock, liveness: Liveness, graphs: Graphs, last: int, slot_s: float | None) -> None:
        self._clock, self._liveness, self._graphs, self.last, self.slot_s = clock, liveness, graphs, last, slot_s
        nodes, first = len(liveness.down), graphs.numbered(1)
        self._fixed_graph = graphs.topology.period == 1
        self.of = [1] * nodes
        self.graph = [first] * nodes
        self.neighbourhood = [first.neighbourhood(node) for node in range(nodes)]
        self.latest = 1  # The highest that any node has begun; one past the last once a node has run them all.
        self.opened: News[[int]] = News()
        self._resume = [1] * nodes
        self._begun = [False] * nodes  # Whether it has begun a round since it last started.
        liveness.wiped.subscribe(self._give_up)
        liveness.came_back.subscribe(self._rejoin)

    def first(self, node: int) -> int:
        """The round in which a node starts, or starts again. It may be past the last."""
        return self._resume[node]

    def following(self, node: int) -> int:
        """The next round, past any that went by while the node was down. It may be past the last."""
        return self.of[node] + 1 if self.of[node] >= self._resume[node] else self._resume[node]

    def begin(self, node: int, round: int) -> None:
        self.of[node], self._begun[node] = round, True
        if not self._fixed_graph and (graph := self._graphs.at(round, self._clock.now)) is not self.graph[node]:
            self.graph[node], self.neighbourhood[node] = graph, graph.neighbourhood(node)
        if round > self.latest:
            self.open(round)

    def open(self, round: int) -> None:
        if round > self.latest:
            self.latest = round
            self.opened.tell(round)

    def _give_up(self, node: int) -> None:
        """The round that was under way is lost, so none is ever run twice."""
        if self._begun[node]:
            self._resume[node], self._begun[node] = max(self._resume[node], self.of[node] + 1), False

    def _rejoin(self, node: int) -> None:
        """In the median round of the nodes that are up, and at most the timetable's: leaders can fall behind that."""
        down, finished = self._liveness.down, self._liveness.finished
        polled = range(0, len(down), 1 + len(down) // _NODES_POLLED)
        rounds = [self.of[other] + finished[other] for other in polled if other != node and not down[other]]
        if self.slot_s is None:
            round = statistics.median_low(rounds or [1])
        else:
            due = slot_number(self._clock.now, self.slot_s)
            round = min(due, statistics.median_low(rounds or [due]))
        self._resume[node] = max(self._resume[node], round)
