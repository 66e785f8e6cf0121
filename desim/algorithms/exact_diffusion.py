"""Exact diffusion (Yuan, Ying, Zhao and Sayed, 2019), also known as D² and NIDS."""

import numpy as np

from desim.client.algorithm import Algorithm, Program
from desim.client.client import Client


class ExactDiffusion(Algorithm):
    """Takes a gradient step, corrects it for the bias of unequal data, and then averages with neighbours.

    ψ = x − step · ∇l_i(x), φ = ψ + c, z = (φ + Σ_j A_ij φ_j) / 2, c ← z − ψ and x ← Π(z).
    """

    stackable = True
    needs_doubly_stochastic = needs_fixed_graph = needs_two_way_links = True

    def run(self, client: Client) -> Program:
        x = client.initial_model
        correction = client.storage.setdefault("correction", np.zeros_like(x))  # They must add up to zero.
        for t in client.rounds():
            stepped = x - self.step(t) * (yield client.gradient(x))
            corrected = stepped + correction
            client.broadcast(x=corrected)
            mixed = (corrected + (yield client.gather()).mix("x")) / 2
            correction[:] = mixed - stepped
            x = client.constraint.project(mixed)
            client.report(x)
