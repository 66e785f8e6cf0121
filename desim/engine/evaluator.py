"""Measures reported models. It takes no simulated time and, but for stopping a run, changes no event."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.constraints.base import Unconstrained
from desim.engine.evaluation import Diverged
from desim.engine.setup import Setup
from desim.privacy.ledger import Ledger
from desim.privacy.release import Spending
from desim.trace.schema import METRICS

DIVERGED_LOSS_RATIO = 1e10  # Times the initial loss, or times 1 if that is less.
_OPEN_ROUND_BYTES = 2**28
_PART_ROWS = 2**15
_AVERAGED = ("loss", "test_loss", "accuracy", "regret", "static_regret", "consensus_error", "violation")


@dataclass(slots=True)
class _Report:
    """A row of the metrics, in the making."""

    client: int
    round: int
    time_s: float
    model: Array
    account: tuple[Spending, str] | None  # Accounting is slow, so ε waits until the row is written.
    loss: float = math.nan
    test_loss: float = math.nan
    accuracy: float = math.nan
    regret: float = math.nan
    static_regret: float = math.nan
    consensus_error: float = math.nan
    violation: float = 0.0


@dataclass
class _OpenRound:
    """A round that some client has yet to pass. Only the sum of all models is kept, and the sampled ones."""

    total: Array
    awaited: int  # The clients that are up and have yet to pass it.
    models: int = 0
    reports: list[_Report] = field(default_factory=list)


class Evaluator:
    def __init__(
        self, setup: Setup, ledger: Ledger, sink: Callable[[pa.Table], None] | None, on_target: Callable[[], None]
    ) -> None:
        self._setup, self._objective, self._plan = setup, setup.objective, setup.evaluation
        self._ledger, self._sink, self._on_target = ledger, sink, on_target
        self._clients, start = setup.network.clients, setup.objective.initial_model
        self._sampled = set(self._plan.clients)
        self.last_round = [0] * self._clients
        self._away: set[int] = set()
        self._open: dict[int, _OpenRound] = {}
        self._closed_round = 0
        self._max_open = int(np.clip(_OPEN_ROUND_BYTES // ((len(self._sampled) + 2) * (start.nbytes + 400)), 2, 512))
        self._unmeasured: list[_Report] = []
        self._passed_over: dict[int, _Report] = {}  # Each client's last report, if it fell between evaluations.
        self._rows: list[tuple[Any, ...]] = []
        initial_loss = float(self._objective.losses(start[None], 1)[0]) if self._sampled else 0.0
        # With a bounded set, a huge loss comes from added noise. That is a result, and only overflow ends the run.
        bounded = math.isfinite(self._objective.constraint.diameter)
        self._loss_limit = sys.float_info.max if bounded else DIVERGED_LOSS_RATIO * max(1.0, abs(initial_loss))
        self._start = _Report(0, 0, 0.0, start, None, initial_loss, regret=0.0, static_regret=0.0)
        self._latest: dict[int, _Report] = {}

    def add(self, client: int, round: int, time_s: float, model: Array) -> None:
        report = None
        if client in self._sampled:
            report = self._passed_over[client] = _Report(client, round, time_s, model, None)
            if self._ledger.releases:
                report.account = self._ledger.spending(client), self._ledger.guarantee(client)
        if round % self._plan.every == 0 or round == self._setup.rounds:
            self._enter(round, model, report)
        previous, self.last_round[client] = self.last_round[client], round
        if self._open and client not in self._away:
            self._pass([round] if previous == round - 1 else sorted(r for r in self._open if previous < r <= round))
        if len(self._open) > self._max_open:
            self._close(min(self._open))
        if self._setup.stop_accuracy is not None and len(self._unmeasured) >= len(self._sampled):
            self._measure()

    def _enter(self, round: int, model: Array, report: _Report | None) -> None:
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
            self._set_consensus(entry.reports, entry.total / entry.models)
        self._closed_round = max(self._closed_round, round)
        self._write(entry.reports)

    @staticmethod
    def _set_consensus(reports: list[_Report], mean: Array) -> None:
        distances = np.linalg.norm(np.array([report.model for report in reports]) - mean, axis=1)
        for report, distance in zip(reports, distances.tolist(), strict=True):
            report.consensus_error = distance

    def _measure(self) -> None:
        reports, self._unmeasured = self._unmeasured, []
        by_round = defaultdict(list)
        for report in reports:
            by_round[report.round if self._objective.changes else 1].append(report)
        for round, group in by_round.items():
            self._score(group, round)
        if self._plan.comparators is not None:
            self._charge_regret(reports)
        self._latest.update((report.client, report) for report in reports)
        if not all(report.loss <= self._loss_limit for report in reports):
            raise Diverged
        if self._setup.stop_accuracy is not None:
            self._check_target(self._setup.stop_accuracy)

    def _score(self, reports: list[_Report], round: int) -> None:
        objective, models = self._objective, [report.model for report in reports]
        positions = list(range(len(models)))
        if objective.evaluation_flops > 1e6:  # Followers of one leader hold equal models: measure each once.
            first: dict[bytes, int] = {}
            positions = [first.setdefault(model.tobytes(), len(first)) for model in models]
            models = list(dict(zip(positions, models, strict=True)).values())
        stacked = np.array(models)
        scores = (objective.losses(stacked, round), *objective.test_scores(stacked))
        columns = [[math.nan] * len(models) if column is None else column.tolist() for column in scores]
        free = isinstance(objective.constraint, Unconstrained)
        violations = [0.0 if free else objective.constraint.violation(model) for model in models]
        rows = list(zip(*columns, violations, strict=True))
        for report, position in zip(reports, positions, strict=True):
            report.loss, report.test_loss, report.accuracy, report.violation = rows[position]

    def _charge_regret(self, reports: list[_Report]) -> None:
        """Each round is charged at the model held when it began, as online learning defines it."""
        assert self._plan.comparators is not None
        dynamic, static, _ = self._plan.comparators
        latest, befores = dict(self._latest), []
        for report in reports:
            befores.append(latest.get(report.client, self._start))
            latest[report.client] = report
        suffered = self._suffered(reports, befores)
        for report, before, loss in zip(reports, befores, suffered, strict=True):
            if report.round == before.round + 1:
                best, best_fixed = dynamic.item(before.round), static.item(before.round)
            else:
                best, best_fixed = (float(losses[before.round : report.round].sum()) for losses in (dynamic, static))
            report.regret = before.regret + self._clients * (loss - best)
            report.static_regret = before.static_regret + self._clients * (loss - best_fixed)

    def _suffered(self, reports: list[_Report], befores: list[_Report]) -> list[float]:
        """For each report, the loss of the model before it, summed over the rounds in which that was held."""
        if not self._objective.changes:
            return [
                before.loss * (report.round - before.round) for report, before in zip(reports, befores, strict=True)
            ]
        holders = defaultdict(list)
        for position, (report, before) in enumerate(zip(reports, befores, strict=True)):
            for round in range(before.round + 1, report.round + 1):
                holders[round].append(position)
        totals = np.zeros(len(reports))
        for round, positions in holders.items():
            totals[positions] += self._objective.losses(np.array([befores[held].model for held in positions]), round)
        return list(totals.tolist())

    def _check_target(self, target: float) -> None:
        present = [self._latest.get(client) for client in self._sampled - self._away]
        if present and all(present) and np.mean([report.accuracy for report in present if report]) >= target:
            self._on_target()

    def _write(self, reports: list[_Report]) -> None:
        label, sites, ledger = self._setup.label, self._setup.network.sites, self._ledger
        for r in reports:
            epsilon = None if r.account is None else ledger.epsilon(*r.account)
            scores = (r.loss, r.test_loss, r.accuracy, r.regret, r.static_regret, r.consensus_error, r.violation)
            self._rows.append((label, r.client, sites[r.client], r.round, r.time_s, *scores, epsilon))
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
            self._set_consensus(last, final_models.mean(axis=0, dtype=float))
            self._write(last)

    def means(self) -> dict[str, float]:
        """Over each measured client's last row."""
        reports = [self._latest[client] for client in sorted(self._latest)]
        columns = {name: np.array([getattr(report, name) for report in reports]) for name in _AVERAGED}
        return {name: float(np.nanmean(values)) for name, values in columns.items() if not np.isnan(values).all()}
