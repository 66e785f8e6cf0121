"""Projected stochastic gradient descent, with neighbours."""

from desim.arrays import Array
from desim.client.algorithm import Algorithm, Program
from desim.client.client import Client
from desim.client.requests import Request


class PSGD(Algorithm):
    """Averages models with neighbours, then takes a projected gradient step from the average.

    x̂ = Σ_j A_ij x_j and x ← Π(x̂ − step · ∇l_i(x̂)). With one client it is the classical method.
    """

    needs_doubly_stochastic = True

    def run(self, client: Client) -> Program:
        x = client.initial_model
        for t in client.rounds():
            client.broadcast(x=x)
            inbox = yield client.gather()
            x_hat = inbox.mix("x")
            g = yield self._gradient(client, x_hat)
            x = client.constraint.project(x_hat - self.step(t) * g)
            client.report(x)

    def _gradient(self, client: Client, x: Array) -> Request:
        return client.gradient(x)
