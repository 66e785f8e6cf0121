"""Each node's last reported model. It hands the last of each round to the evaluator."""

from desim.arrays import Array
from desim.engine.clock import Clock
from desim.engine.ending import Ending
from desim.engine.liveness import Liveness
from desim.engine.rounds import Rounds
from desim.engine.watchdog import Watchdog
from desim.errors import Diverged
from desim.measure.evaluator import Evaluator
from desim.setup import Setup


class Reports:
    def __init__(
        self,
        setup: Setup,
        clock: Clock,
        liveness: Liveness,
        rounds: Rounds,
        ending: Ending,
        watchdog: Watchdog,
        evaluator: Evaluator,
    ) -> None:
        self._clock, self._rounds, self._ending, self._watchdog = clock, rounds, ending, watchdog
        self._evaluator, self._clients = evaluator, setup.network.clients
        self.models = [setup.objective.initial_model] * setup.nodes  # They survive a crash.
        self._reported_s: list[float | None] = [None] * setup.nodes
        liveness.wiped.subscribe(self.commit)
        for news in (liveness.went_down, liveness.came_back, liveness.retired):
            news.subscribe(lambda node: evaluator.set_away(node, not liveness.is_running(node)))

    def add(self, node: int, model: Array) -> None:
        self.models[node], self._reported_s[node] = model, self._clock.now

    def commit(self, node: int) -> None:
        """The node's round is over. Measuring runs inside the algorithm's call, but is neither its time nor fault."""
        time_s, watchdog = self._reported_s[node], self._watchdog
        if time_s is not None and node < self._clients:
            self._reported_s[node] = None
            running, watchdog.running = watchdog.running, False
            try:
                self._evaluator.add(node, self._rounds.of[node], time_s, self.models[node])
            except Diverged:
                self._ending.stop("divergence")
            watchdog.running = running
            watchdog.resumptions += 1
