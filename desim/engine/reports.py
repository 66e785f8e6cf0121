"""Each node's last reported model. It tells the evaluator what happens, and when an instant is over."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from desim.arrays import Array
from desim.engine.clock import STOP, Clock
from desim.engine.ending import Ending
from desim.engine.liveness import Liveness
from desim.engine.rounds import Rounds
from desim.engine.watchdog import Watchdog
from desim.measure.evaluator import Evaluator
from desim.measure.results import COINCIDING_ROUNDS, Moment
from desim.measure.scores import MeasureError
from desim.setup import Setup


class Reports:
    """`work` gives the bytes sent and the gradients computed so far."""

    def __init__(
        self,
        setup: Setup,
        clock: Clock,
        liveness: Liveness,
        rounds: Rounds,
        ending: Ending,
        watchdog: Watchdog,
        evaluator: Evaluator,
        work: Callable[[], tuple[int, int]],
    ) -> None:
        self._clock, self._liveness, self._rounds, self._ending = clock, liveness, rounds, ending
        self._watchdog, self._evaluator, self._work, self._clients = watchdog, evaluator, work, setup.network.clients
        self.models = [setup.objective.initial_model] * setup.nodes  # They survive a crash.
        self._liars, self._point_due = setup.evaluation.liars, False
        self._new_round_s, self._new_rounds = 0.0, 0  # When a round was last reported first, and how many were then.
        liveness.wiped.subscribe(self.commit)
        for news in (liveness.went_down, liveness.came_up, liveness.retired):
            news.subscribe(self._liveness_changed)
        self._plan_point()

    def add(self, node: int, model: Array, measures: Mapping[str, float], statistics: Array | None) -> None:
        self.models[node], round, now = model, self._rounds.of[node], self._clock.now
        if round > self._evaluator.round and node not in self._liars:
            earlier = self._new_rounds if now == self._new_round_s else 0
            if earlier >= (COINCIDING_ROUNDS if now else 1):  # Rounds that take no time get a point each.
                self._point()
            self._new_round_s, self._new_rounds = now, earlier + 1
        if self._measuring(self._evaluator.report, node, round, now, model, measures, statistics):
            self._plan_point()

    def commit(self, node: int) -> None:
        """The node's round is over."""
        self._measuring(self._evaluator.end_round, node)

    def finish(self) -> dict[str, Any]:
        """The results at the run's end, by column."""
        if self._ending.cause != "divergence":
            for node in range(len(self.models)):
                self.commit(node)
        self._measuring(self._evaluator.settle, np.array(self.models[: self._clients]))
        cause = self._ending.cause
        has_result = cause == "accuracy" or (cause != "divergence" and self._evaluator.round > 0)
        return self._evaluator.finish(self._moment(self._ending.time_s), has_result=has_result)

    def _liveness_changed(self, node: int) -> None:
        liveness, up = self._liveness, not self._liveness.down[node]
        if node < self._clients:
            self._evaluator.set_away(node, not liveness.is_running(node))
            # Faults go on while the last messages arrive, but the run has ended.
            if up != self._evaluator.is_up(node) and (liveness.unfinished or self._clock.now <= self._ending.time_s):
                self._evaluator.set_up(node, up)
                self._plan_point()

    def _plan_point(self) -> None:
        if not self._point_due:
            self._point_due = True
            self._clock.call_at(self._clock.now, STOP, self._point)

    def _point(self, _: None = None) -> None:
        due, self._point_due = self._point_due, False
        going_on = self._liveness.unfinished and not self._ending.cause  # The last point is for `finish` to add.
        if due and going_on and self._measuring(self._evaluator.mark, self._moment(self._clock.now)):
            self._ending.stop("accuracy")

    def _moment(self, time_s: float) -> Moment:
        return Moment(time_s, self._evaluator.round, *self._work())

    def _measuring(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Measuring may run inside the algorithm's call, but is neither its time nor its fault."""
        watchdog = self._watchdog
        running, watchdog.running = watchdog.running, False
        try:
            return call(*arguments)
        except MeasureError as error:
            self._ending.fail(error)
        finally:
            watchdog.running = running
            watchdog.resumptions += 1
