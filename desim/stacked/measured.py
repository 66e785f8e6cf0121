"""The reports of the clients, or of the server, from their scores to their rows of the metrics."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.measure.evaluator import loss_limit
from desim.measure.report import Report
from desim.measure.scores import held_out, score_columns
from desim.privacy.running import Account
from desim.setup import Setup
from desim.stacked.columns import Backlog, Columns
from desim.stacked.limits import DIVERGES, NotExact
from desim.stacked.values import Stacked
from desim.trace import schema

_PART_ROWS = 2**15


@dataclass
class Reports:
    """The models of all clients, or of the server. The rest is of the measured nodes alone."""

    round: int
    reported: Stacked
    time_s: Array
    told: Columns = field(default_factory=dict)
    scores: Columns = field(default_factory=dict)
    account: tuple[Account | None, str] | None = None  # Each client's spending and guarantee when the round ended.

    @property
    def models(self) -> Array:
        """Those on a GPU leave it only if they are measured."""
        return self.reported.rows


class Measured:
    """`start` has the initial model's scores, and `own` lists the user's measures."""

    def __init__(
        self,
        setup: Setup,
        nodes: Sequence[int],
        start: Mapping[str, float],
        own: list[str],
        sink: Callable[[pa.Table], None] | None,
    ) -> None:
        self._setup, self._objective, self._own, self._sink = setup, setup.objective, own, sink
        self._clients, self.nodes = setup.network.clients, np.array(nodes)
        self.is_server = nodes[0] == self._clients
        self.rows = np.zeros(1, int) if self.is_server else self.nodes  # Theirs, among the models.
        self._sites = pa.array(["server"] if self.is_server else [setup.network.sites[node] for node in nodes])
        self._loss_limit = loss_limit(self._objective, start["loss"])
        model = self._objective.initial_model
        models = np.broadcast_to(model, (self._clients, len(model)))
        self.start = {name: np.full(len(nodes), value) for name, value in start.items()} | self._held_out(models)
        zeros = dict.fromkeys(("regret", "static_regret"), np.zeros(len(nodes)))
        # The last to make a row.
        self._last = Reports(0, Stacked(models), np.zeros(len(nodes)), scores=self.start | zeros)
        self._table = Backlog("round", {"round": np.int64(0), "place": np.int64(0), "time_s": np.float64(0)})
        self.told: Columns = {}  # The latest value of each measure that they report.
        self.current: Reports | None = None  # The last of the round under way.
        self.passed_over: Reports | None = None  # The last of all, if it fell between evaluations.

    def score(self, reports: Reports) -> None:
        are_equal, round = not reports.models.strides[0], reports.round if self._objective.changes else 1
        models = reports.models[self.rows[:1] if are_equal else self.rows]
        scores = score_columns(self._objective, self._setup.evaluation.metrics, models, round)
        if not (scores["loss"] <= self._loss_limit).all():
            raise NotExact(DIVERGES)
        if are_equal:
            scores = {name: column.repeat(len(self.rows)) for name, column in scores.items()}
        reports.scores = scores | self._held_out(reports.models)

    def add_rows(self, reports: Reports, order: Array, epsilon: float | None) -> None:
        if not self.is_server:
            reports.scores["consensus_error"] = self._distances(reports.models)
        if self._setup.evaluation.comparators is not None:
            self._charge_regret(reports)
        self._last, columns = reports, reports.scores | reports.told
        if epsilon is not None:
            columns["epsilon"] = np.full(len(order), epsilon)
        for name in columns:
            self._table.widen(name, np.float64(np.nan))
        columns = {name: column[order] for name, column in (columns | {"time_s": reports.time_s}).items()}
        self._table.add(len(order), columns | {"round": reports.round, "place": order})
        if len(self._table) >= _PART_ROWS:
            self.flush()

    def by_round(self) -> dict[str, float]:
        """The summary's columns that go by round, of those that are measured."""
        scores, means = self._last.scores, {}
        if self._last.round and self._setup.evaluation.comparators is not None:
            means = {name: scores[name].mean().item() for name in ("regret", "static_regret")}
            means["regret_per_round"] = means["regret"] / self._last.round
        if "consensus_error" in scores:
            means["consensus_error"] = scores["consensus_error"].mean().item()
        return means

    def flush(self) -> None:
        columns: dict[str, Any] = self._table.take(math.inf)
        if len(places := columns.pop("place")) and self._sink is not None:
            columns |= {"client": self.nodes[places], "site": self._sites.take(places)}
            columns["algorithm"] = pa.repeat(self._setup.label, len(places))
            self._sink(schema.table(schema.with_measures(schema.METRICS, self._own), columns))

    def _distances(self, models: Array) -> Array:
        if not models.strides[0]:
            return np.zeros(len(self.rows))
        return np.linalg.norm(models[self.rows] - models.mean(axis=0, dtype=float), axis=1)

    def _held_out(self, models: Array) -> Columns:
        if not self._objective.holds_out:
            return {}
        reports = (Report(node, 0, 0.0, models[row]) for node, row in zip(self.nodes.tolist(), self.rows, strict=True))
        each = [held_out(self._objective, report, range(self._clients)) for report in reports]
        return {name: np.array([scores[name] for scores in each]) for name in schema.HELD_OUT}

    def _charge_regret(self, reports: Reports) -> None:
        """Each round is charged at the model held when it began."""
        assert self._setup.evaluation.comparators is not None
        before, (dynamic, static, _) = self._last, self._setup.evaluation.comparators
        if self._objective.changes:
            held = before.models[self.rows]
            loss = sum(self._objective.losses(held, round + 1) for round in range(before.round, reports.round))
        else:
            loss = before.scores["loss"] * (reports.round - before.round)
        for name, best in (("regret", dynamic), ("static_regret", static)):
            excess = loss - best[before.round : reports.round].sum()
            reports.scores[name] = before.scores[name] + self._clients * excess
