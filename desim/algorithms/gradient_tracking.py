"""Gradient tracking, in the form of DIGing (Nedić, Olshevsky and Shi, 2017)."""

from desim.client.algorithm import Algorithm, Program
from desim.client.client import Client


class GradientTracking(Algorithm):
    """Steps along a running estimate of the network's mean gradient, so unequal data causes no bias.

    x ← Π(Σ_j A_ij x_j − step · y) and y ← Σ_j A_ij y_j + ∇l_i(new x) − ∇l_i(old x).
    """

    stackable = True
    needs_doubly_stochastic = True
    models_per_message = 2

    def run(self, client: Client) -> Program:
        x = client.initial_model
        y = g = yield client.gradient(x)
        for t in client.rounds():
            client.broadcast(x=x, y=y)
            inbox = yield client.gather()
            x = client.constraint.project(inbox.mix("x") - self.step(t) * y)
            previous_g, g = g, (yield client.gradient(x))
            y = inbox.mix("y") + g - previous_g
            client.report(x)
