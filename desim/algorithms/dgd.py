"""Decentralized gradient descent (Nedić and Ozdaglar, 2009)."""

from typing import Unpack

from desim import checks
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client


class DGD(Algorithm):
    """Averages models with neighbours, then takes a local gradient step.

    x ← Π(Σ_j A_ij x_j − step · ∇l_i(x)). `missing` and `max_age` are those of `Client.gather`.
    """

    needs_doubly_stochastic = True

    def __init__(
        self, step: Step = 0.1, *, missing: str = "reuse", max_age: int | None = 2, **options: Unpack[Options]
    ) -> None:
        super().__init__(step, **options)
        self.missing = checks.choice("value of missing", missing, ("reuse", "skip"))
        self.max_age = None if max_age is None else checks.count("max_age", max_age, 0)

    def run(self, client: Client) -> Program:
        x = client.initial_model
        for t in client.rounds():
            client.broadcast(x=x)
            inbox = yield client.gather(missing=self.missing, max_age=self.max_age)
            g = yield client.gradient(x)
            x = client.constraint.project(inbox.mix("x") - self.step(t) * g)
            client.report(x)
