"""Measures reported models. It takes no simulated time and, but for stopping a run, changes no event.

An engine tells it, in order of time, of each `report`, of each `end_round`, and of who is up. When all of an instant
has been told, it calls `mark` for a point of the curve.
"""

import math
import sys
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from desim.arrays import Array
from desim.errors import AlgorithmError
from desim.measure.consensus import OpenRounds, set_consensus
from desim.measure.curve import Curve
from desim.measure.evaluation import EvaluationPlan
from desim.measure.regret import Regret
from desim.measure.report import Report
from desim.measure.results import Moment, Results
from desim.measure.rows import Rows
from desim.measure.scores import held_out, score
from desim.privacy.ledger import Ledger
from desim.problems.base import Objective

DIVERGED_LOSS_RATIO = 1e10  # Times the initial loss, or times 1 if that is less.
_MOST_MEASURES = 100
_BY_ROUND = ("regret", "static_regret", "regret_per_round", "consensus_error")  # Known only once a round is over.


class Evaluator:
    """The server's number is that of the clients. `sink` takes a table's name and a part of it."""

    def __init__(
        self,
        label: str,
        sites: Sequence[str],
        objective: Objective,
        plan: EvaluationPlan,
        ledger: Ledger,
        *,
        rounds: int,
        stop_accuracy: float | None,
        sink: Callable[[str, pa.Table], None] | None,
        on_diverged: Callable[[], None],
    ) -> None:
        self._objective, self._plan, self._ledger, self._rounds = objective, plan, ledger, rounds
        self._server, self._on_diverged = len(sites), on_diverged
        self._sampled = {*plan.clients, self._server} if plan.clients else set()
        if objective.keeps_statistics_local:  # Then the server lacks part of a model, and the clients' are the result.
            self._sampled.discard(self._server)
        self._sampled -= plan.liars
        self._honest = [client for client in range(len(sites)) if client not in plan.liars]
        self.measures = list(plan.metrics)  # The user's own, with those that reports bring.
        self.round = 0  # The latest that any honest node has reported.
        self._start = Report(self._server, 0, 0.0, objective.initial_model, statistics=objective.initial_statistics)
        if self._sampled:
            score(objective, plan.metrics, [self._start], 1, self._honest)
        initial_loss = self._start.values.get("loss", 0.0)
        self._loss_limit = loss_limit(objective, initial_loss)
        self._regret = plan.comparators and Regret(objective, plan.comparators, initial_loss)
        self._open = OpenRounds(len(sites), len(plan.clients), objective.initial_model.nbytes, self._write)
        for liar in plan.liars - {self._server}:
            self._open.set_away(liar, True)
        self._most_unscored = (self._open.most + 1) * (len(self._sampled) + 1)
        curve_sink = sink and partial(sink, "curve")
        self._results = Results(
            label, len(sites), plan.clients, self._start.values, self.measures, stop_accuracy, self._score, curve_sink
        )
        if objective.holds_out:
            for client in plan.clients:
                first = Report(client, 0, 0.0, objective.initial_model)
                self._results.report(client, self._start.values | held_out(objective, first, self._honest))
        self._current: dict[int, tuple[int, Array, Report | None]] = {}  # The last report of each round under way.
        self._told: dict[int, dict[str, float]] = {}  # Each node's latest value of each measure that it reports.
        self._unscored: list[Report] = []
        self._uncharged: list[Report] = []
        self._unwritten: list[Report] = []  # The server's, which wait for no round to close.
        self._passed_over: dict[int, Report] = {}  # Each node's last report, if it fell between evaluations.
        self._last: dict[int, Report] = {}
        self._in_curve = dict.fromkeys(self._sampled, self._start)
        self.on_target: dict[int, Report] = {}  # Each measured node's report that counted when `stop_accuracy` was met.
        self._client_rows, self._server_rows = (
            Rows(label, [*sites, "server"], self.measures, sink and partial(sink, name))
            for name in ("metrics", "server_metrics")
        )

    def report(
        self,
        node: int,
        round: int,
        time_s: float,
        model: Array,
        told: Mapping[str, float],
        statistics: Array | None = None,
    ) -> bool:
        """`told` holds the node's own measures. True if the curve needs a point."""
        if node in self._plan.liars:
            return False
        if round > self.round:
            self.round = round
        if told:
            learn(told, self.measures, self._plan)
        if node not in self._sampled:
            self._current[node] = round, model, None
            return False
        report = Report(node, round, time_s, model, statistics=statistics)
        if (told or self._told) and (earlier := self._current.get(node)) and earlier[2]:
            report.told = earlier[2].told
        if told:
            report.told = {**(report.told or {}), **told}
            self._told[node] = {**self._told.get(node, {}), **told}
        self._current[node] = round, model, report
        if self._is_measured(round):
            self._enter(report)
            if len(self._unscored) > self._most_unscored:
                self._score()
            return True
        if node == self._server and not self._results.curve.has_server:
            self._results.report(node, self._start.values)
            return True
        return False

    def end_round(self, node: int) -> None:
        """Its last report in the round becomes a row."""
        if node not in self._current:
            return
        round, model, report = self._current.pop(node)
        measured = self._is_measured(round)
        if report is not None:
            if self._ledger.releases and node != self._server:
                report.account = self._ledger.spending(node), self._ledger.guarantee(node)
            if measured:
                self._passed_over.pop(node, None)
                self._uncharged.append(report)
            else:
                self._passed_over[node] = report
        if node != self._server:
            if measured:
                self._open.enter(round, model, report)
            self._open.passed(node, round)
        elif measured and report is not None:
            self._unwritten.append(report)
            if len(self._unwritten) >= self._open.most:
                self._write([])

    def set_up(self, client: int, up: bool) -> None:
        self._results.set_up(client, up)

    def set_away(self, client: int, away: bool) -> None:
        """Whether it is down or has ended, so that no round waits for it."""
        self._open.set_away(client, away or client in self._plan.liars)

    def mark(self, moment: Moment) -> bool:
        """True if the curve has reached `stop_accuracy`."""
        if met := self._results.mark(moment):
            self.on_target = dict(self._in_curve)
        return met

    def settle(self, final_models: Array) -> None:
        """Close what is open, and measure each node's last model if it fell between evaluations."""
        self._open.close_all()
        last = list(self._passed_over.values())
        for report in last:
            self._enter(report)
        self._uncharged += last
        if clients := [report for report in last if report.client != self._server]:
            set_consensus(
                clients, (final_models[self._honest] if self._plan.liars else final_models).mean(axis=0, dtype=float)
            )
        self._write(last)

    def finish(self, moment: Moment, *, has_result: bool) -> dict[str, Any]:
        """The summary's columns: the curve's last point and, by the same rule, those that go by round."""
        point = self._results.finish(moment, has_result=has_result)
        if not has_result:
            return point
        ends = Curve(self._server, self._plan.clients, {})
        for node, report in self._last.items():
            ends.report(
                node, report.values | {"regret_per_round": report.values.get("regret", math.nan) / report.round}
            )
        for client in self._plan.clients:
            ends.set_up(client, self.is_up(client))
        ends.mark()
        by_round = ends.take(_BY_ROUND)
        return point | {name: by_round[name].item() for name in _BY_ROUND if not math.isnan(by_round[name].item())}

    def initial_loss(self) -> float:
        """What the initial model would lose in the latest round."""
        if self._objective.changes:
            return float(self._objective.losses(self._start.model[None], max(1, self.round))[0])
        return self._start.values.get("loss", math.nan)

    def is_up(self, client: int) -> bool:
        return self._results.curve.is_up(client)

    def flush(self) -> None:
        for table in (self._results, self._client_rows, self._server_rows):
            table.flush()

    def _is_measured(self, round: int) -> bool:
        return round % self._plan.every == 0 or round == self._rounds

    def _enter(self, report: Report) -> None:
        self._unscored.append(report)
        self._in_curve[report.client] = report
        told = self._told.get(report.client)
        self._results.report(report.client, report.values if told is None else ChainMap(report.values, told))

    def _score(self) -> bool:
        """False if a loss has run away."""
        reports, self._unscored = self._unscored, []
        by_round = defaultdict(list)
        for report in reports:
            by_round[report.round if self._objective.changes else 1].append(report)
        for round, group in by_round.items():
            score(self._objective, self._plan.metrics, group, round, self._honest)
        if wild := [report for report in reports if not report.values["loss"] <= self._loss_limit]:
            for report in wild:
                if math.isnan(report.values["loss"]):  # A mean would pass over it.
                    report.values["loss"] = math.inf
            self._on_diverged()
        return not wild

    def _write(self, reports: list[Report]) -> None:
        self._score()
        ended, self._uncharged = self._uncharged, []
        if self._regret is not None:
            self._regret.charge(ended)
        self._last.update((report.client, report) for report in ended)
        reports, self._unwritten = [*self._unwritten, *reports], []
        for report in reports:
            values = report.values if report.told is None else report.values | report.told
            if report.account is not None and (epsilon := self._ledger.epsilon(*report.account)) is not None:
                values = values | {"epsilon": epsilon}
            rows = self._server_rows if report.client == self._server else self._client_rows
            rows.add(report.client, report.round, report.time_s, values)


def loss_limit(objective: Objective, initial_loss: float) -> float:
    """With a bounded set, a huge loss comes from added noise. That is a result, and only overflow ends the run."""
    bounded = math.isfinite(objective.constraint.diameter)
    return sys.float_info.max if bounded else DIVERGED_LOSS_RATIO * max(1.0, abs(initial_loss))


def learn(told: Iterable[str], measures: list[str], plan: EvaluationPlan) -> None:
    """Add the names that a report brings to the run's `measures`."""
    for name in told:
        if name in plan.metrics:
            raise AlgorithmError(f"{name!r} is one of Evaluation's metrics already: report it under another name")
        if name not in measures:
            if len(measures) >= _MOST_MEASURES:
                raise AlgorithmError(f"a run has at most {_MOST_MEASURES} measures: use one name in every round")
            measures.append(name)
