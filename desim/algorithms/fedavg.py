"""Federated averaging (McMahan et al., 2017)."""

from collections.abc import Callable, Sequence
from typing import Unpack

from desim import checks
from desim.algorithms.leaders import LocalTraining, collect, follow, mean_by_records
from desim.algorithms.unused import warn_of_unused
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client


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
        x, server = client.initial_model, client.clients
        invited = client.round == 1 and self._in_first_sample(client, client.id)
        patience_s = 2 * self._deadline_s(client)
        for t in client.rounds():
            if invited:
                trained = yield self.training(client, x, self.step(t))
                client.send(server, x=trained, records=client.records)
            merged = yield from follow(client, patience_s)
            invited = merged is not None
            x = merged if invited else x
            client.report(x)

    def serve(self, server: Client) -> Program:
        x = server.initial_model
        for t in server.rounds():
            uploads = yield from collect(server, self._sample(server, t), self._deadline_s(server))
            if uploads:
                x = server.constraint.project(mean_by_records(uploads))
            server.send(self._sample(server, t + 1) if t < server.last_round else range(server.clients), x=x)
            server.report(x)

    def _sample(self, node: Client, t: int) -> Sequence[int]:
        if self.fraction == 1:
            return range(node.clients)
        if t == 1:
            return [client for client in range(node.clients) if self._in_first_sample(node, client)]
        return sorted(node.shared_rng(t).choice(node.clients, self._sample_size(node), replace=False).tolist())

    def _in_first_sample(self, node: Client, client: int) -> bool:
        """All know the first model, so nobody is sent it. A run of numbers from a random start is quick to check."""
        start = 0 if self.fraction == 1 else int(node.shared_rng(1).integers(node.clients))
        return (client - start) % node.clients < self._sample_size(node)

    def _sample_size(self, node: Client) -> int:
        return max(1, round(self.fraction * node.clients))

    def _deadline_s(self, node: Client) -> float:
        """Time for the model to go down, be trained, and come back up."""
        return node.training_time_s(epochs=self.training.epochs) + 2 * node.patience_s
