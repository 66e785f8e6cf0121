"""Federated averaging (McMahan et al., 2017)."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Unpack

import numpy as np

from desim import checks
from desim.algorithms.leaders import LocalTraining, collect, follow, mean_by_records
from desim.algorithms.unused import warn_of_unused
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client


@lru_cache(maxsize=8)
def _drawn(seed: int, clients: int, size: int) -> dict[int, None]:
    """A sample in ascending order. Every client looks itself up in it, so it is drawn once."""
    return dict.fromkeys(sorted(np.random.default_rng(seed).choice(clients, size, replace=False).tolist()))


class FedAvg(Algorithm):
    """Clients train locally, and a central server averages their models.

    Each round a random `fraction` of the clients trains. The server weights those that meet its deadline by their
    records, and sends the result to the next round's sample; a client that misses it sits that round out.
    The privacy settings are those of RotatingDPFedAvg.
    """

    def __init__(
        self,
        step: Step = 0.1,
        *,
        local_epochs: float = 1,
        fraction: float = 1.0,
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
        invited = client.round == 1 and client.id in self._sample(client, 1)  # All know the first model.
        for t in client.rounds():
            if invited:
                trained = yield self.training(client, x, self.step(t))
                client.send(server, x=trained, records=client.records)
            if t == client.last_round:
                travel_s = 2 * client.patience_s
            else:  # A model that takes longer than the next deadline is of no use.
                travel_s = deadline_s if client.id in self._sample(client, t + 1) else 0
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
        for t in server.rounds():
            uploads = yield from collect(server, self._sample(server, t), self._deadline_s(server))
            if uploads:
                x = server.constraint.project(mean_by_records(uploads))
            server.skip_to(server.latest_round - 1)  # The clients gave up these rounds while it was paused.
            is_last = server.round == server.last_round
            server.send(range(server.clients) if is_last else self._sample(server, server.round + 1), x=x)
            server.report(x)

    def _sample(self, node: Client, t: int) -> Collection[int]:
        if self.fraction == 1:
            return range(node.clients)
        size = max(1, round(self.fraction * node.clients))
        return _drawn(int(node.shared_rng(t).integers(2**63)), node.clients, size)

    def _deadline_s(self, node: Client) -> float:
        """Time for the model to go down, be trained, and come back up."""
        return node.training_time_s(epochs=self.training.epochs) + 2 * node.patience_s
