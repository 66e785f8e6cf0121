"""Rounds in which a server invites a sample of the clients, and merges what they upload."""

import math
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from desim import checks
from desim.algorithms.leaders import collect, follow
from desim.algorithms.server_step import ServerStep
from desim.arrays import Array
from desim.client.algorithm import Algorithm, Program, Step
from desim.client.client import Client
from desim.client.message import Message
from desim.client.optimizers import State
from desim.errors import SettingError


@lru_cache(maxsize=8)
def _drawn(seed: int, clients: int, size: int) -> dict[int, None]:
    """A sample in ascending order. Every client looks itself up in it, so it is drawn once."""
    return dict.fromkeys(sorted(np.random.default_rng(seed).choice(clients, size, replace=False).tolist()))


class ServerLed(Algorithm):
    # As FedAvg describes them.
    online = False
    count: int | None = None
    over_select: float | None = None

    def __init__(self, step: Step, fraction: float, server_step: ServerStep, **options: Any) -> None:
        super().__init__(step, **options)
        self.fraction, self.server_step = checks.fraction("fraction", fraction), server_step

    @abstractmethod
    def _work(self, client: Client, invitation: Mapping[str, Any], t: int, state: State) -> Program:
        """The values to upload, given those of the server's last message. The first has only the model `x`."""

    @abstractmethod
    def _mean(self, server: Client, uploads: Sequence[Message], x: Array) -> Array:
        """What the server moves its model `x` towards."""

    @abstractmethod
    def _training_time_s(self, node: Client) -> float: ...

    def _extras(self, server: Client) -> dict[str, Any]:
        """What the server sends beside its model."""
        return {}

    def run(self, client: Client) -> Program:
        x, server, deadline_s = client.initial_model, client.clients, self._deadline_s(client)
        state: State = {}
        invitation = None
        if client.round == 1:  # All know the first model.
            pool = yield from self._pool(client)
            invitation = {"x": x} if self._is_drawn(client, 1, pool) else None
        for t in client.rounds():
            if invitation:
                client.send(server, **(yield from self._work(client, invitation, t, state)), records=client.records)
            if t == client.last_round:
                travel_s, least_s = 2 * client.patience_s, 0.0
            else:  # A model that takes longer than the next deadline is of no use.
                expects = self.online or self._is_drawn(client, t + 1, range(client.clients))
                travel_s, least_s = deadline_s if expects else 0, 2 * deadline_s
            owed = travel_s and not self.online
            merged = yield from follow(client, 2 * deadline_s, travel_s, client.clients if owed else None, least_s)
            invitation = merged and merged.values
            if invitation:
                x = invitation["x"]
            elif client.latest_round > client.last_round > t + 1:  # The server has gone for good.
                return client.report(x)
            else:
                client.skip_to(client.latest_round - 1)
            client.report(x)

    def serve(self, server: Client) -> Program:
        x = server.initial_model
        state: State = {}
        invited, wanted = self._sizes(server.clients)
        if wanted > invited:
            raise SettingError(f"count is {wanted}, but a round invites only {invited} clients")
        sample: Collection[int] = ()
        drawn_for = 0
        for t in server.rounds():
            if t != drawn_for:  # At the start, or after it was down and invited nobody.
                sample = () if self.online and t > 1 else (yield from self._sample(server, t))
            uploads = yield from collect(server, sample, self._deadline_s(server), enough=wanted)
            if uploads:
                x = server.constraint.project(self.server_step.towards(x, self._mean(server, uploads, x), t, state))
            server.skip_to(server.latest_round - 1)  # The clients gave up these rounds while it was paused.
            is_last = server.round == server.last_round
            server.report(x)
            sample = range(server.clients) if is_last else (yield from self._sample(server, server.round + 1))
            server.send(sample, x=x, **self._extras(server))
            drawn_for = server.round + 1

    def _sizes(self, clients: int) -> tuple[int, int]:
        """How many clients a round invites, and how many uploads close it."""
        share = max(1, round(self.fraction * clients))
        wanted = self.count or share
        if self.over_select is None:
            return share, wanted
        return min(clients, math.ceil(round(self.over_select * wanted, 9))), wanted

    def _pool(self, node: Client) -> Program:
        return (yield node.online()) if self.online else range(node.clients)

    def _sample(self, server: Client, t: int) -> Program:
        pool: Sequence[int] = yield from self._pool(server)
        return [pool[place] for place in self._places(server, t, len(pool))]

    def _is_drawn(self, client: Client, t: int, pool: Sequence[int]) -> bool:
        places = self._places(client, t, len(pool))
        return len(places) == len(pool) or bisect_left(pool, client.id) in places

    def _stacking_obstacle(self, fixed_two_way: bool) -> str | None:
        takes_all = self.fraction == 1 and not self.online and self.count is None
        return None if takes_all else "its server picks among the clients"

    def _places(self, node: Client, t: int, candidates: int) -> Collection[int]:
        """Those of a round's sample, among the candidates in ascending order."""
        size = self._sizes(node.clients)[0]
        if size >= candidates:
            return range(candidates)
        return _drawn(int(node.shared_rng(t).integers(2**63)), candidates, size)

    def _deadline_s(self, node: Client) -> float:
        """Time for the model to go down, be trained, and come back up."""
        return self._training_time_s(node) + 2 * node.patience_s
