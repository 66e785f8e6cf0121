"""The stacked client's host: it keeps the round, and passes on what the clients do at once."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NoReturn

import numpy as np

from desim.arrays import Array
from desim.client.message import Message
from desim.client.turn import Turn
from desim.engine.elections import ROUNDS_KEPT
from desim.engine.watchdog import Watchdog
from desim.privacy.release import Release
from desim.setup import Setup
from desim.stacked.clocks import Clocks
from desim.stacked.computer import Computer
from desim.stacked.evaluator import StackedEvaluator
from desim.stacked.letters import Letters
from desim.stacked.limits import NotExact, Unsupported
from desim.stacked.links import Links
from desim.stacked.mail import Mail
from desim.stacked.star import Star
from desim.stacked.values import Stacked

_CACHED_GRAPHS = 32
_USES = {"neighbourhood": "deals with its neighbours one by one", "begin_round": "uses client.skip_to"}


class StackedHost:
    """`on_round` is told of each round that begins, after the first."""

    id = 0

    def __init__(
        self,
        setup: Setup,
        turn: Turn,
        clocks: Clocks,
        mail: Mail,
        star: Star | None,
        watchdog: Watchdog,
        computer: Computer,
        evaluator: StackedEvaluator,
        on_round: Callable[[int], None],
    ) -> None:
        self._setup, self._turn, self._clocks, self._mail, self._star = setup, turn, clocks, mail, star
        self._computer, self._evaluator, self._on_round, self._watchdog = computer, evaluator, on_round, watchdog
        period = setup.graphs.topology.period
        self._links_of = lru_cache(maxsize=period if period and period <= _CACHED_GRAPHS else 1)(Links)
        self.seed, self.round, self.links = setup.seed, 1, self._links_of(setup.graphs.numbered(1))
        self._members = tuple(range(setup.network.clients))
        self._asked_round, self._asked_s = (
            0,
            deque[float](maxlen=ROUNDS_KEPT),
        )  # When `members` was last asked, by round.
        start = setup.objective.initial_model
        self.model = Stacked(np.broadcast_to(start, (setup.network.clients, len(start))))

    @property
    def time_s(self) -> Stacked:
        return Stacked(self._clocks.time_s, plain=True)

    @property
    def mean_degree(self) -> float:
        return len(self.links) / self.links.clients

    @property
    def statistics(self) -> Array:
        return np.empty(0, np.float32)

    def set_statistics(self, statistics: Array) -> None:
        """There are none."""

    def next_round(self) -> bool:
        if self.round == self._setup.rounds:
            return False
        self._unwatched(self._evaluator.end_round, self._evaluator.clients, self._clocks.time_s)
        self.round += 1
        self._turn.begin(self.round)
        if self._setup.graphs.topology.period != 1:
            self.links = self._links_of(self._setup.graphs.at(self.round, 0.0))
        self._unwatched(self._on_round, self.round)
        return True

    def report(self, models: Stacked, told: Mapping[str, Array]) -> None:
        self.model = models
        self._unwatched(self._evaluator.report, self._evaluator.clients, self.round, self._clocks.time_s, models, told)

    def send_to_all(self, letters: Letters, size_bytes: int) -> None:
        self._mail.send(self.links, letters, size_bytes)

    def record_release(self, release: Release) -> None:
        self._computer.record_release(self.round, release)

    def members(self) -> tuple[int, ...]:
        """Nobody is down, and nobody has finished when a round's first client asks."""
        if self._asked_round < self.round:
            if len(self._asked_s) == ROUNDS_KEPT and self._clocks.time_s.min() <= self._asked_s[0]:
                raise NotExact(f"it asks who is up, and its clients drift more than {ROUNDS_KEPT} rounds apart")
            self._asked_round = self.round
        else:
            self._asked_s.pop()
        self._asked_s.append(self._clocks.time_s.max())
        return self._members

    def upload(self, first: Message, values: Mapping[str, Stacked]) -> None:
        self._with_star(_USES["neighbourhood"]).upload(first, values)

    @property
    def latest_round(self) -> int:
        return self._with_star("uses client.latest_round").server.latest_round

    def _unwatched(self, call: Callable[..., None], *arguments: object) -> None:
        """Measuring and writing run inside the algorithm's calls, but are not its time."""
        running, self._watchdog.running = self._watchdog.running, False
        call(*arguments)
        self._watchdog.running = running

    def _with_star(self, use: str) -> Star:
        if self._star is None:
            raise Unsupported(f"it {use}")
        return self._star

    def training_time_s(self, epochs: float, batches: int | None) -> float:
        return self._computer.training_time_s(epochs, batches)

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"it {_USES.get(name, f'uses client.{name}')}")
