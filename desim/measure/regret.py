"""Regret. Each round is charged at the model held when it began, as online learning defines it."""

from collections import defaultdict

import numpy as np

from desim.measure.report import Report
from desim.problems.base import Comparators, Objective


class Regret:
    def __init__(self, objective: Objective, comparators: Comparators, initial_loss: float) -> None:
        self._objective, self._comparators, self._clients = objective, comparators, len(objective.records)
        values = {"loss": initial_loss, "regret": 0.0, "static_regret": 0.0}
        self._start = Report(0, 0, 0.0, objective.initial_model, None, values)
        self._latest: dict[int, Report] = {}

    def charge(self, reports: list[Report]) -> None:
        """The reports have their losses, and each client's come in order."""
        dynamic, static, _ = self._comparators
        befores = []
        for report in reports:
            befores.append(self._latest.get(report.client, self._start))
            self._latest[report.client] = report
        for report, before, loss in zip(reports, befores, self._suffered(reports, befores), strict=True):
            if report.round == before.round + 1:
                best, best_fixed = dynamic.item(before.round), static.item(before.round)
            else:
                best, best_fixed = (float(losses[before.round : report.round].sum()) for losses in (dynamic, static))
            report.values["regret"] = before.values["regret"] + self._clients * (loss - best)
            report.values["static_regret"] = before.values["static_regret"] + self._clients * (loss - best_fixed)

    def _suffered(self, reports: list[Report], befores: list[Report]) -> list[float]:
        """For each report, the loss of the model before it, summed over the rounds in which that was held."""
        if not self._objective.changes:
            return [
                before.values["loss"] * (report.round - before.round)
                for report, before in zip(reports, befores, strict=True)
            ]
        holders = defaultdict(list)
        for position, (report, before) in enumerate(zip(reports, befores, strict=True)):
            for round in range(before.round + 1, report.round + 1):
                holders[round].append(position)
        totals = np.zeros(len(reports))
        for round, positions in holders.items():
            totals[positions] += self._objective.losses(np.array([befores[held].model for held in positions]), round)
        return list(totals.tolist())
