"""Decentralized gradient descent (Nedić and Ozdaglar, 2009)."""

from typing import Unpack

from desim import checks
from desim.algorithms.local_steps import LocalOptions, LocalSteps
from desim.client.algorithm import Program, Step
from desim.client.client import Client
from desim.client.optimizers import State


class DGD(LocalSteps):
    """Averages models with neighbours, then takes a local gradient step.

    x ← Π(Σ_j A_ij x_j − step · ∇l_i(x)). `missing` and `max_age` are those of `Client.gather`.
    """

    stackable = True
    needs_doubly_stochastic = True

    def __init__(
        self, step: Step = 0.1, *, missing: str = "reuse", max_age: int | None = 2, **options: Unpack[LocalOptions]
    ) -> None:
        super().__init__(step, **options)
        self.missing = checks.choice("value of missing", missing, ("reuse", "skip"))
        self.max_age = None if max_age is None else checks.count("max_age", max_age, 0)

    def run(self, client: Client) -> Program:
        x = client.initial_model
        state: State = {}
        for t in client.rounds():
            client.broadcast(x=x)
            inbox = yield client.gather(missing=self.missing, max_age=self.max_age)
            mixed = inbox.mix("x")
            move = yield from self._move(client, x, t, state, onto=mixed)
            x = client.constraint.project(mixed - move)
            client.report(x)
