"""Federated averaging (McMahan et al., 2017)."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Unpack

import numpy as np

from desim import checks
from desim.algorithms.leaders import LocalTraining, collect, follow, mean_by_records
from desim.algorithms.unused import warn_of_unused
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client
from desim.errors import SettingError


@lru_cache(maxsize=8)
def _drawn(seed: int, clients: int, size: int) -> dict[int, None]:
    """A sample in ascending order. Every client looks itself up in it, so it is drawn once."""
    return dict.fromkeys(sorted(np.random.default_rng(seed).choice(clients, size, replace=False).tolist()))


class FedAvg(Algorithm):
    """Clients train locally, and a central server averages their models.

    Each round a random `fraction` of the clients trains. The server weights those that meet its deadline by their
    records, and sends the result to the next round's sample; a client that misses it sits that round out.
    With `online`, the sample is drawn among the clients that are up. With `count`, a round closes once that many
    uploads are in. With `over_select`, such as 1.3, that many times as many clients are invited as are wanted (the
    `count`, or the `fraction`), and the round closes once the wanted number is in.
    The privacy settings are those of RotatingDPFedAvg.
    """

    def __init__(
        self,
        step: Step = 0.1,
        *,
        local_epochs: float = 1,
        fraction: float = 1.0,
        online: bool = False,
        count: int | None = None,
        over_select: float | None = None,
        epsilon: float | None = None,
        noise_multiplier: float | None = None,
        clip: float = 1.0,
        clipping: str = "example",
        private: str | Callable[[Client], bool] = "all",
        delta: float = 1e-5,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, delta=delta, **options)
        self.fraction = checks.fraction("fraction", fraction)
        self.online = checks.flag("online", online)
        self.count = checks.optional(checks.count, "count", count)
        self.over_select = checks.optional(checks.positive, "over_select", over_select)
        if over_select is not None and over_select < 1:
            raise SettingError(f"over_select is a factor of at least 1, such as 1.3 for 30% more, not {over_select!r}")
        if over_select is not None and (count is None) == (fraction == 1):
            raise SettingError("over_select needs the number of clients that a round wants: either count or fraction")
        self.training = LocalTraining(local_epochs, noise_multiplier, clip, clipping, private, epsilon)
        if noise_multiplier is None and epsilon is None:
            warn_of_unused(
                FedAvg,
                missing="epsilon or noise_multiplier",
                clip=clip,
                clipping=clipping,
                private=private,
                delta=delta,
            )

    def run(self, client: Client) -> Program:
        x, server, deadline_s = client.initial_model, client.clients, self._deadline_s(client)
        invited = False
        if client.round == 1:  # All know the first model.
            pool = yield from self._pool(client)
            invited = bisect_left(pool, client.id) in self._places(client, 1, len(pool))
        for t in client.rounds():
            if invited:
                trained = yield self.training(client, x, self.step(t))
                client.send(server, x=trained, records=client.records)
            if t == client.last_round:
                travel_s = 2 * client.patience_s
            else:  # A model that takes longer than the next deadline is of no use.
                expects = self.online or client.id in self._places(client, t + 1, client.clients)
                travel_s = deadline_s if expects else 0
            merged = yield from follow(client, 2 * deadline_s, travel_s)
            invited = merged is not None
            if invited:
                x = merged
            elif client.latest_round > client.last_round > t + 1:  # The server has gone for good.
                return client.report(x)
            else:
                client.skip_to(client.latest_round - 1)
            client.report(x)

    def serve(self, server: Client) -> Program:
        x = server.initial_model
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
                x = server.constraint.project(mean_by_records(uploads))
            server.skip_to(server.latest_round - 1)  # The clients gave up these rounds while it was paused.
            is_last = server.round == server.last_round
            server.report(x)
            sample = range(server.clients) if is_last else (yield from self._sample(server, server.round + 1))
            server.send(sample, x=x)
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

    def _places(self, node: Client, t: int, candidates: int) -> Collection[int]:
        """Those of a round's sample, among the candidates in ascending order."""
        size = self._sizes(node.clients)[0]
        if size >= candidates:
            return range(candidates)
        return _drawn(int(node.shared_rng(t).integers(2**63)), candidates, size)

    def _deadline_s(self, node: Client) -> float:
        """Time for the model to go down, be trained, and come back up."""
        return node.training_time_s(epochs=self.training.epochs) + 2 * node.patience_s
