"""EXTRA (Shi, Ling, Wu and Yin, 2015), with the projection of their PG-EXTRA."""

import numpy as np

from desim.client.algorithm import Algorithm, Program
from desim.client.client import Client


class EXTRA(Algorithm):
    """DGD with a correction that removes the bias of unequal data, at no cost in traffic.

    x ← Π(Σ_j A_ij x_j − step · ∇l_i(x) + c) and c ← c + (Σ_j A_ij x_j − x) / 2, both from the old x.
    """

    stackable = True
    needs_doubly_stochastic = needs_fixed_graph = needs_two_way_links = True

    def run(self, client: Client) -> Program:
        x = client.initial_model
        correction = client.storage.setdefault("correction", np.zeros_like(x))  # They must add up to zero.
        for t in client.rounds():
            client.broadcast(x=x)
            mixed = (yield client.gather()).mix("x")
            stepped = mixed - self.step(t) * (yield client.gradient(x)) + correction
            correction += (mixed - x) / 2
            x = client.constraint.project(stepped)
            client.report(x)
