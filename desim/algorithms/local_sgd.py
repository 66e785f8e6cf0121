"""Local SGD (Stich, 2019)."""

from typing import Unpack

from desim.algorithms.all_reduce import AllReducing
from desim.client.algorithm import Options, Program, Step
from desim.client.client import Client
from desim.client.optimizers import Optimizer


class LocalSGD(AllReducing):
    """Clients take a few steps each, and then average their models exactly by a ring all-reduce.

    x ← Π(mean_i y_i), where y_i is x after `local_steps` steps at client i. With one step it is data-parallel SGD.
    `copies` and `retries` go to `Client.relay`.
    """

    def __init__(
        self,
        step: Step = 0.1,
        *,
        local_steps: int = 1,
        optimizer: Optimizer | None = None,
        copies: int = 1,
        retries: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, local_steps, optimizer, copies, retries, **options)

    def run(self, client: Client) -> Program:
        x = client.initial_model
        for _ in client.rounds():
            mean, _ = yield from self._trained_mean(client, x)
            x = client.constraint.project(mean)
            client.report(x)
