"""Projected stochastic gradient descent, with neighbours."""

from desim.algorithms.local_steps import LocalSteps
from desim.client.algorithm import Program
from desim.client.client import Client
from desim.client.optimizers import State


class PSGD(LocalSteps):
    """Averages models with neighbours, then takes a projected gradient step from the average.

    x̂ = Σ_j A_ij x_j and x ← Π(x̂ − step · ∇l_i(x̂)). With one client it is the classical method.
    """

    stackable = True
    needs_doubly_stochastic = True

    def run(self, client: Client) -> Program:
        x = client.initial_model
        state: State = {}
        for t in client.rounds():
            client.broadcast(x=x)
            inbox = yield client.gather()
            x_hat = inbox.mix("x")
            move = yield from self._move(client, x_hat, t, state)
            x = client.constraint.project(x_hat - move)
            client.report(x)
