"""A client's host: it passes each thing that the client does at once to the part that owns it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from desim.arrays import Array
from desim.client.elections import Election, Rule
from desim.client.message import Message
from desim.client.turn import Turn
from desim.engine.clock import Clock
from desim.engine.elections import Elections
from desim.engine.reports import Reports
from desim.engine.requests.computation import Computer
from desim.engine.rounds import Rounds
from desim.engine.statistics import Statistics
from desim.engine.wire.path import Path
from desim.network.graph import Neighbourhood
from desim.privacy.release import Release


class Services(NamedTuple):
    clock: Clock
    rounds: Rounds
    reports: Reports
    path: Path
    computer: Computer
    elections: Elections
    statistics: Statistics | None


class Node:
    __slots__ = (
        "_clock",
        "_computer",
        "_elections",
        "_path",
        "_reports",
        "_rounds",
        "_statistics",
        "id",
        "seed",
        "turn",
    )

    def __init__(self, id: int, seed: int, turn: Turn, services: Services) -> None:
        self.id, self.seed, self.turn = id, seed, turn
        self._clock, self._rounds, self._reports, self._path, self._computer, self._elections, _ = services
        self._statistics = services.statistics

    @property
    def time_s(self) -> float:
        return self._clock.now

    @property
    def round(self) -> int:
        return self._rounds.of[self.id]

    @property
    def latest_round(self) -> int:
        return self._rounds.latest

    @property
    def completed_round(self) -> int:
        return self._rounds.last_completed

    @property
    def neighbourhood(self) -> Neighbourhood:
        return self._rounds.neighbourhood[self.id]

    @property
    def mean_degree(self) -> float:
        graph = self._rounds.graph[self.id]
        return len(graph.src) / graph.clients

    @property
    def model(self) -> Array:
        return self._reports.models[self.id]

    @property
    def statistics(self) -> Array:
        return np.empty(0, np.float32) if self._statistics is None else self._statistics.held(self.id)

    def set_statistics(self, statistics: Array) -> None:
        if self._statistics is not None:
            self._statistics.replace(self.id, statistics)

    def begin_round(self, round: int, *, moving_on: bool = False) -> None:
        self._reports.commit(self.id)
        self.turn.begin(round)
        self._rounds.begin(self.id, round, moving_on=moving_on)

    def next_round(self) -> bool:
        following = self._rounds.following(self.id)
        if following > self._rounds.last:
            return False
        self.begin_round(following, moving_on=True)
        return True

    def report(self, model: Array, measures: Mapping[str, float]) -> None:
        statistics = None if self._statistics is None else self._statistics.report(self.id, model)
        self._reports.add(self.id, model, measures, statistics)

    def send(self, receivers: Sequence[int], message: Message) -> None:
        if self._statistics is not None:
            self._statistics.attach(message)
        self._path.send(message, receivers)

    def relay(self, targets: Sequence[int], message: Message, copies: int, retries: int) -> None:
        if self._statistics is not None:
            self._statistics.attach(message)
        self._path.relay(message, targets, copies, retries)

    def record_release(self, release: Release) -> None:
        if self._statistics is not None:
            self._statistics.check_private()
        self._computer.record_release(self.id, release, 1)

    def elect(self, rule: Rule, round: int) -> Election:
        return self._elections.result(self.id, rule, round)

    def hops(self, origin: int, target: int) -> int:
        route = self._path.routes.find(self._rounds.graph[self.id], origin, target)
        return 1 if route is None else len(route) - 1

    def members(self) -> tuple[int, ...]:
        return self._elections.members(self.round)

    def training_time_s(self, epochs: float, batches: int | None) -> float:
        return self._computer.training_time_s(epochs, batches)
