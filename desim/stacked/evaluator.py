"""Measures a round's models together, by the rules of measure/evaluator.py."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.measure import evaluator
from desim.measure.consensus import most_open_rounds
from desim.measure.report import Report
from desim.measure.scores import held_out, score, score_columns
from desim.privacy.ledger import Ledger
from desim.setup import Setup
from desim.stacked.columns import Backlog, Columns
from desim.stacked.curve import StackedCurve, Work
from desim.stacked.limits import NotExact
from desim.trace import schema

DIVERGES = "it diverges, and where a run then stops depends on the order of single events"
_PART_ROWS = 2**15


@dataclass
class _Reports:
    """Every client's model. The rest is of the measured clients alone."""

    round: int
    models: Array
    time_s: Array
    told: Columns = field(default_factory=dict)
    scores: Columns = field(default_factory=dict)
    accounts: list[Any] | None = None


class StackedEvaluator:
    def __init__(self, setup: Setup, ledger: Ledger, sink: Callable[[str, pa.Table], None] | None) -> None:
        self._setup, self._ledger, self._sink = setup, ledger, sink
        self._objective, self._plan = objective, plan = setup.objective, setup.evaluation
        self._measured, clients = np.array(plan.clients), setup.network.clients
        self._sites = pa.array([setup.network.sites[client] for client in plan.clients])
        self.measures, self.round = list(plan.metrics), 0
        self._start = Report(clients, 0, 0.0, objective.initial_model)
        score(objective, plan.metrics, [self._start], 1, range(clients))
        self._loss_limit = evaluator.loss_limit(objective, self._start.values["loss"])
        models = np.broadcast_to(objective.initial_model, (clients, len(objective.initial_model)))
        start = {name: np.full(len(plan.clients), value) for name, value in self._start.values.items()}
        start |= self._held_out(models)
        curve_sink = sink and partial(sink, "curve")
        self._curve = StackedCurve(setup.label, clients, plan.clients, start, self.measures, curve_sink)
        zeros = dict.fromkeys(("regret", "static_regret"), np.zeros(len(plan.clients)))
        self._last = _Reports(0, models, np.zeros(len(plan.clients)), scores=start | zeros)  # The last to make a row.
        self._current: _Reports | None = None
        self._passed_over: _Reports | None = None
        self._told: Columns = {}
        self._rows = Backlog("round", {"round": np.int64(0), "place": np.int64(0), "time_s": np.float64(0)})
        most_open = most_open_rounds(len(plan.clients), objective.initial_model.nbytes)
        self._closings_s: deque[float] = deque(maxlen=most_open)

    def report(self, round: int, time_s: Array, models: Array, told: Mapping[str, Array]) -> None:
        if round > self.round:
            self.round = round
            self._curve.reach(round, float(time_s.min()))
        evaluator.learn(told, self.measures, self._plan)
        own = {name: values[self._measured] for name, values in told.items()}
        self._told |= own
        earlier = {} if self._current is None else self._current.told
        self._current = _Reports(round, models, time_s[self._measured], earlier | own)
        if self._is_measured(round):
            self._score(self._current)

    def end_round(self, time_s: Array) -> None:
        if (reports := self._current) is None:
            return
        self._current = self._passed_over = None
        if self._ledger.releases:
            reports.accounts = [(self._ledger.spending(c), self._ledger.guarantee(c)) for c in self._plan.clients]
        if not self._is_measured(reports.round):
            self._passed_over = reports
            return
        if len(self._closings_s) == self._closings_s.maxlen and time_s.min() <= self._closings_s[0]:
            raise NotExact(f"its clients drift more than {len(self._closings_s):,} measured rounds apart")
        self._closings_s.append(time_s.max())
        self._add_rows(reports, np.argsort(time_s[self._measured], kind="stable"))

    def write(self, before_s: float, work: Work) -> None:
        self._curve.write(before_s, work)

    def finish(self, end_s: float, work: Work) -> dict[str, Any]:
        """The summary's columns."""
        if (last := self._passed_over) is not None:
            last.time_s, reported_s = np.full_like(last.time_s, end_s), last.time_s
            self._score(last)
            last.time_s = reported_s
            self._add_rows(last, np.arange(len(reported_s)))
        columns = self._curve.write(math.inf, work, end_s)
        if not self.round:
            for name in columns.keys() - {"time_s", "round", "bytes", "gradients", "clients_up"}:
                columns[name][-1] = np.nan
        results = {name: column[-1].item() for name, column in columns.items()}
        if self.round and self._plan.comparators is not None:
            results |= {name: self._last.scores[name].mean().item() for name in ("regret", "static_regret")}
            results["regret_per_round"] = results["regret"] / self._last.round
        if self.round:
            results["consensus_error"] = self._last.scores["consensus_error"].mean().item()
        return {name: value for name, value in results.items() if not math.isnan(value)}

    def initial_loss(self) -> float:
        if self._objective.changes:
            return float(self._objective.losses(self._start.model[None], max(1, self.round))[0])
        return self._start.values["loss"]

    def flush(self) -> None:
        self._curve.flush()
        self._write_rows()

    def _is_measured(self, round: int) -> bool:
        return round % self._plan.every == 0 or round == self._setup.rounds

    def _score(self, reports: _Reports) -> None:
        round = reports.round if self._objective.changes else 1
        scores = score_columns(self._objective, self._plan.metrics, reports.models[self._measured], round)
        if not (scores["loss"] <= self._loss_limit).all():
            raise NotExact(DIVERGES)
        reports.scores = scores | self._held_out(reports.models)
        self._curve.add(reports.time_s, self._told | reports.scores)

    def _held_out(self, models: Array) -> Columns:
        if not self._objective.holds_out:
            return {}
        each = [held_out(self._objective, Report(c, 0, 0.0, models[c]), ()) for c in self._plan.clients]
        return {name: np.array([scores[name] for scores in each]) for name in schema.HELD_OUT}

    def _add_rows(self, reports: _Reports, order: Array) -> None:
        mean = reports.models.mean(axis=0, dtype=float)
        reports.scores["consensus_error"] = np.linalg.norm(reports.models[self._measured] - mean, axis=1)
        if self._plan.comparators is not None:
            self._charge_regret(reports)
        self._last, columns = reports, reports.scores | reports.told
        if reports.accounts is not None:
            columns["epsilon"] = np.array([self._ledger.epsilon(*account) for account in reports.accounts], float)
        for name in columns:
            self._rows.widen(name, np.float64(np.nan))
        columns = {name: column[order] for name, column in (columns | {"time_s": reports.time_s}).items()}
        self._rows.add(len(order), columns | {"round": reports.round, "place": order})
        if len(self._rows) >= _PART_ROWS:
            self._write_rows()

    def _charge_regret(self, reports: _Reports) -> None:
        """Each round is charged at the model held when it began."""
        assert self._plan.comparators is not None
        before, (dynamic, static, _) = self._last, self._plan.comparators
        if self._objective.changes:
            held = before.models[self._measured]
            loss = sum(self._objective.losses(held, round + 1) for round in range(before.round, reports.round))
        else:
            loss = before.scores["loss"] * (reports.round - before.round)
        for name, best in (("regret", dynamic), ("static_regret", static)):
            excess = loss - best[before.round : reports.round].sum()
            reports.scores[name] = before.scores[name] + len(reports.models) * excess

    def _write_rows(self) -> None:
        columns: dict[str, Any] = self._rows.take(math.inf)
        if len(places := columns.pop("place")) and self._sink is not None:
            columns |= {"client": self._measured[places], "site": self._sites.take(places)}
            columns["algorithm"] = pa.repeat(self._setup.label, len(places))
            self._sink("metrics", schema.table(schema.with_measures(schema.METRICS, self.measures), columns))
