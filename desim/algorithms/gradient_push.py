"""Stochastic gradient push (Nedić and Olshevsky, 2016; Assran, Loizou, Ballas and Rabbat, 2019)."""

from desim.client.algorithm import Algorithm, Program
from desim.client.client import Client


class GradientPush(Algorithm):
    """Gradient descent with push-sum averaging, whose weight undoes the bias of one-way links.

    Each client shares out its weight w and the mass w·x − step · ∇l_i(x). Then x ← Π(mass / w).
    """

    def run(self, client: Client) -> Program:
        x, weight = client.initial_model, 1.0
        for t in client.rounds():
            g = yield client.gradient(x)
            mass = weight * x - self.step(t) * g
            for j, share in client.shares.items():
                client.send(j, mass=share * mass, weight=share * weight)
            inbox = yield client.gather(missing="skip")
            kept = 1 - sum(client.shares.values())
            mass = kept * mass + sum(message["mass"] for message in inbox.fresh)
            weight = kept * weight + sum(message["weight"] for message in inbox.fresh)
            x = client.constraint.project(mass / weight)
            client.report(x)
