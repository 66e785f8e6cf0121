"""Who is in which round, and with which neighbours. Nothing else counts this."""

import statistics

from desim.engine.clock import Clock
from desim.engine.liveness import Liveness
from desim.engine.news import News
from desim.network.round_graphs import Graphs, slot_number

_NODES_POLLED = 128


class Rounds:
    """Lists go by node, and only this class writes to them. `slot_s` is a round's length on a timetable.

    A scheduler opens a round when a node moves on to it from the one before, or when the open round's leader (the
    `server`, or one that was elected) leaves it. Any other node that restarts or skips into a later round is only
    ahead. That opens nothing, unless nobody is left in an open round.
    """

    def __init__(
        self, clock: Clock, liveness: Liveness, graphs: Graphs, last: int, slot_s: float | None, server: int | None
    ) -> None:
        self._clock, self._liveness, self._graphs, self.last, self.slot_s = clock, liveness, graphs, last, slot_s
        nodes, first = len(liveness.down), graphs.numbered(1)
        self._server, self._fixed_graph = server, graphs.topology.period == 1
        self.of = [1] * nodes
        self.graph = [first] * nodes
        self.neighbourhood = [first.neighbourhood(node) for node in range(nodes)]
        self.latest = 1  # The highest that is open; one past the last once they are over.
        self.last_completed = 0  # The latest round that its leader saw to the end.
        self._elected: dict[int, int] = {}
        self.opened: News[[int]] = News()
        self._resume = [1] * nodes
        self._begun = [False] * nodes  # Whether it has begun a round since it last started.
        self._ahead: set[int] = set()  # The running nodes whose round is not open yet.
        liveness.came_back.subscribe(self._rejoin)
        liveness.went_down.subscribe(self._leave)
        liveness.retired.subscribe(self._leave)

    def first(self, node: int) -> int:
        """The round in which a node starts, or starts again. It may be past the last."""
        return self._resume[node]

    def following(self, node: int) -> int:
        """The next round, past any that went by while the node was down. It may be past the last."""
        return self.of[node] + 1 if self.of[node] >= self._resume[node] else self._resume[node]

    def begin(self, node: int, round: int, *, moving_on: bool) -> None:
        """`moving_on` is false for a start, a restart or a skip."""
        before, self.of[node], self._begun[node] = self.of[node], round, True
        if not self._fixed_graph and (graph := self._graphs.at(round, self._clock.now)) is not self.graph[node]:
            self.graph[node], self.neighbourhood[node] = graph, graph.neighbourhood(node)
        if round > self.latest:
            if self._leads(node):
                if moving_on and before == self.latest:
                    self.last_completed = before
                self._open(round if node == self._server else self.latest + 1)
            elif moving_on:
                self._open(round)
        if round > self.latest:
            self._ahead.add(node)
            self._open_if_deserted()

    def appoint(self, leader: int, round: int) -> None:
        self._elected[round] = leader

    def finish(self, node: int) -> None:
        """The node's algorithm has returned, or it came back too late to start."""
        if self._begun[node] or (self.latest == self.last and self._leads(node)):
            self._open(self.last + 1)

    def _leads(self, node: int) -> bool:
        return node == self._elected.get(self.latest, self._server)

    def _open(self, round: int) -> None:
        if round > self.latest:
            self.latest = round
            self._ahead = {node for node in self._ahead if self.of[node] > round}
            self.opened.tell(round)

    def open_for_those_ahead(self) -> bool:
        """The earliest round that any of them is in. False if there are none."""
        if not self._ahead:
            return False
        self._open(min(self.of[node] for node in self._ahead))
        return True

    def _open_if_deserted(self) -> None:
        if len(self._ahead) == self._liveness.running:
            self.open_for_those_ahead()

    def _leave(self, node: int) -> None:
        self._ahead.discard(node)
        if node == self._server and self._liveness.finished[node]:
            self._open(self.last + 1)
        self._open_if_deserted()

    def give_up(self, node: int, *, untouched: bool) -> None:
        """The round that was under way is lost, so none is ever run twice. But one that the node was only waiting to
        open is not, or crashes in quick succession would push it ever further ahead."""
        if self._begun[node]:
            lost = not untouched or self.of[node] <= self.latest
            self._resume[node], self._begun[node] = max(self._resume[node], self.of[node] + lost), False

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
        if self._begun[node] and self.of[node] > self.latest:  # It was paused while ahead.
            self._ahead.add(node)
            self._open_if_deserted()
