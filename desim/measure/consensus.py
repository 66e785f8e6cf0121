"""How far each model is from the mean of its round, which is known only when every client has passed that round."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from desim.arrays import Array
from desim.measure.report import Report

_OPEN_ROUND_BYTES = 2**28


@dataclass
class _OpenRound:
    """A round that some client has yet to pass. Only the sum of all models is kept, and the sampled ones."""

    total: Array
    awaited: int  # The clients that are up and have yet to pass it.
    models: int = 0
    reports: list[Report] = field(default_factory=list)


def most_open_rounds(sampled: int, model_bytes: int) -> int:
    return int(np.clip(_OPEN_ROUND_BYTES // ((sampled + 2) * (model_bytes + 400)), 2, 512))


class OpenRounds:
    """`on_closed` gets the reports of each round, with their consensus error."""

    def __init__(self, clients: int, sampled: int, model_bytes: int, on_closed: Callable[[list[Report]], None]) -> None:
        self._on_closed = on_closed
        self._last_round = [0] * clients
        self._away: set[int] = set()
        self._open: dict[int, _OpenRound] = {}
        self._closed_round = 0
        self.most = most_open_rounds(sampled, model_bytes)

    def enter(self, round: int, model: Array, report: Report | None) -> None:
        if round not in self._open:
            awaited = sum(last < round and client not in self._away for client, last in enumerate(self._last_round))
            self._open[round] = _OpenRound(np.zeros(len(model)), awaited)
        entry = self._open[round]
        entry.total += model
        entry.models += 1
        if report is not None:
            entry.reports.append(report)

    def passed(self, client: int, round: int) -> None:
        previous, self._last_round[client] = self._last_round[client], round
        if self._open and client not in self._away:
            self._pass([round] if previous == round - 1 else sorted(r for r in self._open if previous < r <= round))
        if len(self._open) > self.most:
            self._close(min(self._open))

    def set_away(self, client: int, away: bool) -> None:
        """A round does not stay open for a client that is down or has ended."""
        if away != (client in self._away):
            self._away.add(client) if away else self._away.remove(client)
            for round, entry in self._open.items():
                if self._last_round[client] < round:
                    entry.awaited += -1 if away else 1

    def close_all(self) -> None:
        for round in sorted(self._open):
            self._close(round)

    def _pass(self, rounds: list[int]) -> None:
        for round in rounds:
            if (entry := self._open.get(round)) is not None:
                entry.awaited -= 1
                if not entry.awaited:
                    for earlier in sorted(number for number in self._open if number <= round):
                        self._close(earlier)

    def _close(self, round: int) -> None:
        entry = self._open.pop(round)
        if entry.reports and round > self._closed_round:  # The mean of a round that was closed before is gone.
            set_consensus(entry.reports, entry.total / entry.models)
        self._closed_round = max(self._closed_round, round)
        self._on_closed(entry.reports)


def set_consensus(reports: list[Report], mean: Array) -> None:
    distances = np.linalg.norm(np.array([report.model for report in reports]) - mean, axis=1)
    for report, distance in zip(reports, distances.tolist(), strict=True):
        report.values["consensus_error"] = distance
