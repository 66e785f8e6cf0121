"""The server's host. Its generator is one node's, as on the event engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import numpy as np

from desim.arrays import Array
from desim.client.message import Message
from desim.client.turn import Turn
from desim.setup import Setup
from desim.stacked.evaluator import StackedEvaluator
from desim.stacked.limits import Unsupported
from desim.stacked.values import Stacked


class ServerHost:
    def __init__(
        self,
        setup: Setup,
        turn: Turn,
        evaluator: StackedEvaluator,
        training_time_s: Callable[[float, int | None], float],
        send: Callable[[Sequence[int], Message], None],
    ) -> None:
        self._last_round, self._turn, self._evaluator = setup.rounds, turn, evaluator
        self.training_time_s, self.send = training_time_s, send
        self.id, self.seed, self.model = setup.network.clients, setup.seed, setup.objective.initial_model
        self.neighbourhood = setup.graphs.numbered(1).neighbourhood(self.id)
        self.time_s, self.round, self.latest_round = 0.0, 1, 1

    def next_round(self) -> bool:
        if self.round == self._last_round:
            return False
        self.end_round()
        self.round = self.latest_round = self.round + 1
        self._turn.begin(self.round)
        return True

    def end_round(self) -> None:
        self._evaluator.end_round(self._evaluator.server, np.array([self.time_s]))

    def report(self, model: Array, measures: Mapping[str, float]) -> None:
        self.model, told = model, {name: np.array([value]) for name, value in measures.items()}
        self._evaluator.report(self._evaluator.server, self.round, np.array([self.time_s]), Stacked(model[None]), told)

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"its server uses server.{name}")
