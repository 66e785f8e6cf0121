"""Measures a round's models together, by the rules of measure/evaluator.py."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.measure.consensus import most_open_rounds
from desim.measure.evaluator import learn
from desim.measure.report import Report
from desim.measure.results import Moment
from desim.measure.scores import score
from desim.privacy.ledger import Ledger
from desim.setup import Setup
from desim.stacked.curve import StackedCurve, Work
from desim.stacked.limits import NotExact
from desim.stacked.measured import Measured, Reports
from desim.stacked.values import Stacked


class StackedEvaluator:
    """A report comes from the `clients`, or from the `server`."""

    def __init__(self, setup: Setup, ledger: Ledger, sink: Callable[[str, pa.Table], None] | None) -> None:
        self._setup, self._ledger, self._plan, objective = setup, ledger, setup.evaluation, setup.objective
        self._measures, self.round, clients = list(self._plan.metrics), 0, setup.network.clients
        self._start = Report(clients, 0, 0.0, objective.initial_model)
        score(objective, self._plan.metrics, [self._start], 1, range(clients))
        self.clients, self.server = (
            Measured(setup, nodes, self._start.values, self._measures, sink and partial(sink, table))
            for nodes, table in ((self._plan.clients, "metrics"), ([clients], "server_metrics"))
        )
        curve_sink = sink and partial(sink, "curve")
        self._curve = StackedCurve(
            setup.label, clients, self._plan.clients, self.clients.start, self._measures, curve_sink
        )
        self._has_server = False
        most_open = most_open_rounds(len(self._plan.clients), objective.initial_model.nbytes)
        self._closings_s: deque[float] = deque(maxlen=most_open)

    def report(self, who: Measured, round: int, time_s: Array, models: Stacked, told: Mapping[str, Array]) -> None:
        if round > self.round:
            self.round = round
            self._curve.reach(round, float(time_s.min()))
        learn(told, self._measures, self._plan)
        own = {name: values[who.rows] for name, values in told.items()}
        who.told |= own
        who.current = Reports(round, models, time_s[who.rows], own if who.current is None else who.current.told | own)
        if self._is_measured(round):
            self._enter(who, who.current, who.current.time_s)
        elif who.is_server and not self._has_server:
            self._curve.add(time_s, who.start, is_server=True)
        self._has_server |= who.is_server

    def end_round(self, who: Measured, time_s: Array) -> None:
        """Their last report in the round becomes a row each."""
        if (reports := who.current) is None:
            return
        who.current, who.passed_over = None, reports
        if self._ledger.releases and not who.is_server:
            reports.account = self._ledger.spending(0), self._ledger.guarantee(0)
        if not self._is_measured(reports.round):
            return
        if not who.is_server:
            if len(self._closings_s) == self._closings_s.maxlen and time_s.min() <= self._closings_s[0]:
                raise NotExact(f"its clients drift more than {len(self._closings_s):,} measured rounds apart")
            self._closings_s.append(time_s.max())
        self._add_rows(who, reports, np.argsort(time_s[who.rows], kind="stable"))

    def write(self, before_s: float, work: Work) -> None:
        self._curve.write(before_s, work)

    def finish(self, end_s: float, work: Work) -> dict[str, Any]:
        """The summary's columns."""
        for who in (self.clients, self.server):
            if (last := who.passed_over) is not None:
                self._enter(who, last, np.full(len(who.rows), end_s))
                self._add_rows(who, last, np.arange(len(who.rows)))
        columns = self._curve.write(math.inf, work, end_s)
        for name in () if self.round else columns.keys() - {*Moment._fields, "clients_up"}:
            columns[name][-1] = np.nan
        results = {name: column[-1].item() for name, column in columns.items()}
        results |= self.clients.by_round() | self.server.by_round()
        return {name: value for name, value in results.items() if not math.isnan(value)}

    def initial_loss(self) -> float:
        if self._setup.objective.changes:
            return float(self._setup.objective.losses(self._start.model[None], max(1, self.round))[0])
        return self._start.values["loss"]

    def flush(self) -> None:
        for table in (self._curve, self.clients, self.server):
            table.flush()

    def _is_measured(self, round: int) -> bool:
        return round % self._plan.every == 0 or round == self._setup.rounds

    def _enter(self, who: Measured, reports: Reports, counts_from_s: Array) -> None:
        who.score(reports)
        self._curve.add(counts_from_s, who.told | reports.scores, is_server=who.is_server)

    def _add_rows(self, who: Measured, reports: Reports, order: Array) -> None:
        who.passed_over = None
        who.add_rows(reports, order, reports.account and self._ledger.epsilon(*reports.account))
