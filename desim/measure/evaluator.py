"""Measures reported models. It takes no simulated time and, but for stopping a run, changes no event."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.errors import Diverged
from desim.measure.evaluation import EvaluationPlan
from desim.measure.regret import Regret
from desim.measure.report import Report
from desim.measure.scores import score, set_consensus
from desim.privacy.ledger import Ledger
from desim.problems.base import Objective
from desim.trace.schema import METRICS

DIVERGED_LOSS_RATIO = 1e10  # Times the initial loss, or times 1 if that is less.
_OPEN_ROUND_BYTES = 2**28
_PART_ROWS = 2**15
_MEASURED = METRICS.names[METRICS.names.index("time_s") + 1 :]


@dataclass
class _OpenRound:
    """A round that some client has yet to pass. Only the sum of all models is kept, and the sampled ones."""

    total: Array
    awaited: int  # The clients that are up and have yet to pass it.
    models: int = 0
    reports: list[Report] = field(default_factory=list)


class Evaluator:
    """`on_target` is called when the mean accuracy reaches `stop_accuracy`."""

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
        sink: Callable[[pa.Table], None] | None,
        on_target: Callable[[], None],
    ) -> None:
        self._label, self._sites, self._objective, self._plan, self._ledger = label, sites, objective, plan, ledger
        self._rounds, self._stop_accuracy, self._sink, self._on_target = rounds, stop_accuracy, sink, on_target
        self._clients, start = len(sites), objective.initial_model
        self._sampled = set(self._plan.clients)
        self.last_round = [0] * self._clients
        self._away: set[int] = set()
        self._open: dict[int, _OpenRound] = {}
        self._closed_round = 0
        self._max_open = int(np.clip(_OPEN_ROUND_BYTES // ((len(self._sampled) + 2) * (start.nbytes + 400)), 2, 512))
        self._unmeasured: list[Report] = []
        self._passed_over: dict[int, Report] = {}  # Each client's last report, if it fell between evaluations.
        self._rows: list[tuple[Any, ...]] = []
        initial_loss = float(self._objective.losses(start[None], 1)[0]) if self._sampled else 0.0
        # With a bounded set, a huge loss comes from added noise. That is a result, and only overflow ends the run.
        bounded = math.isfinite(self._objective.constraint.diameter)
        self._loss_limit = sys.float_info.max if bounded else DIVERGED_LOSS_RATIO * max(1.0, abs(initial_loss))
        self._regret = plan.comparators and Regret(objective, plan.comparators, initial_loss)
        self._latest: dict[int, Report] = {}

    def add(self, client: int, round: int, time_s: float, model: Array) -> None:
        report = None
        if client in self._sampled:
            report = self._passed_over[client] = Report(client, round, time_s, model)
            if self._ledger.releases:
                report.account = self._ledger.spending(client), self._ledger.guarantee(client)
        if round % self._plan.every == 0 or round == self._rounds:
            self._enter(round, model, report)
        previous, self.last_round[client] = self.last_round[client], round
        if self._open and client not in self._away:
            self._pass([round] if previous == round - 1 else sorted(r for r in self._open if previous < r <= round))
        if len(self._open) > self._max_open:
            self._close(min(self._open))
        if self._stop_accuracy is not None and len(self._unmeasured) >= len(self._sampled):
            self._measure()

    def _enter(self, round: int, model: Array, report: Report | None) -> None:
        if report is not None:
            del self._passed_over[report.client]
            self._unmeasured.append(report)
        if round not in self._open:
            awaited = sum(last < round and client not in self._away for client, last in enumerate(self.last_round))
            self._open[round] = _OpenRound(np.zeros(len(model)), awaited)
        entry = self._open[round]
        entry.total += model
        entry.models += 1
        if report is not None:
            entry.reports.append(report)

    def set_away(self, client: int, away: bool) -> None:
        """A round does not stay open for a client that is down or has ended."""
        if client < self._clients and away != (client in self._away):
            self._away.add(client) if away else self._away.remove(client)
            for round, entry in self._open.items():
                if self.last_round[client] < round:
                    entry.awaited += -1 if away else 1

    def _pass(self, rounds: list[int]) -> None:
        for round in rounds:
            if (entry := self._open.get(round)) is not None:
                entry.awaited -= 1
                if not entry.awaited:
                    for earlier in sorted(number for number in self._open if number <= round):
                        self._close(earlier)

    def _close(self, round: int) -> None:
        self._measure()
        entry = self._open.pop(round)
        if entry.reports and round > self._closed_round:  # The mean of a round that was closed before is gone.
            set_consensus(entry.reports, entry.total / entry.models)
        self._closed_round = max(self._closed_round, round)
        self._write(entry.reports)

    def _measure(self) -> None:
        reports, self._unmeasured = self._unmeasured, []
        by_round = defaultdict(list)
        for report in reports:
            by_round[report.round if self._objective.changes else 1].append(report)
        for round, group in by_round.items():
            score(self._objective, group, round)
        if self._regret is not None:
            self._regret.charge(reports)
        self._latest.update((report.client, report) for report in reports)
        if not all(report.values["loss"] <= self._loss_limit for report in reports):
            raise Diverged
        if self._stop_accuracy is not None:
            self._check_target(self._stop_accuracy)

    def _check_target(self, target: float) -> None:
        present = [self._latest.get(client) for client in self._sampled - self._away]
        if present and all(present) and np.mean([report.values["accuracy"] for report in present if report]) >= target:
            self._on_target()

    def _write(self, reports: list[Report]) -> None:
        for report in reports:
            values = report.values
            if report.account is not None and (epsilon := self._ledger.epsilon(*report.account)) is not None:
                values = values | {"epsilon": epsilon}
            who = self._label, report.client, self._sites[report.client]
            self._rows.append((*who, report.round, report.time_s, *map(values.get, _MEASURED)))
        if len(self._rows) >= _PART_ROWS:
            self.flush()

    def flush(self) -> None:
        rows, self._rows = self._rows, []
        if rows and self._sink is not None:
            columns = zip(zip(*rows, strict=True), METRICS.types, strict=True)
            self._sink(pa.table([pa.array(values, kind, from_pandas=True) for values, kind in columns], schema=METRICS))

    def finish(self, final_models: Array) -> None:
        """Close what is open, and measure each sampled client's last model if it fell between evaluations."""
        for round in sorted(self._open):
            self._close(round)
        last = self._unmeasured = list(self._passed_over.values())
        if last:
            self._measure()
            set_consensus(last, final_models.mean(axis=0, dtype=float))
            self._write(last)

    def means(self) -> dict[str, float]:
        """Over each measured client's last row."""
        reports = [self._latest[client] for client in sorted(self._latest)]
        columns = {name: np.array([report.values.get(name, math.nan) for report in reports]) for name in _MEASURED}
        return {name: float(np.nanmean(values)) for name, values in columns.items() if not np.isnan(values).all()}
