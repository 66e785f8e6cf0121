"""Relaxed ADMM over lossy networks (Bastianello, Carli, Schenato and Todescato, 2021)."""

from typing import Unpack

from desim import checks
from desim.arrays import Array
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client


class ADMM(Algorithm):
    """Each client solves its own problem under a penalty for disagreement, and each link keeps a price for that.

    With the `penalty` ρ and n neighbours: x = argmin l_i(x) − ⟨Σ_j z_ij, x⟩ + ρ n ‖x‖² / 2; send 2ρx − z_ij to j; and
    z_ij ← (1 − relaxation) z_ij + relaxation · (what j sent). The argmin is approached by `local_steps` projected
    steps from the last x, explicit in l_i and implicit in the rest.
    """

    needs_fixed_graph = needs_two_way_links = needs_exact_sums = addresses_each = True
    models_per_link = 1

    def __init__(
        self,
        step: Step = 0.1,
        *,
        penalty: float = 1.0,
        relaxation: float = 0.5,
        local_steps: int = 1,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, **options)
        self.penalty = checks.positive("penalty", penalty)
        self.relaxation = checks.fraction("relaxation", relaxation, allow_one=False)
        self.local_steps = checks.count("local_steps", local_steps)

    def run(self, client: Client) -> Program:
        x, rho = client.initial_model, self.penalty
        prices: dict[int, Array] = {}
        for t in client.rounds():
            peers = sorted(set(client.in_neighbours) & set(client.out_neighbours))
            prices = {j: prices[j] if j in prices else rho * x for j in peers}  # A new link pulls nowhere.
            step, pull = self.step(t), sum(prices.values())
            for _ in range(self.local_steps):
                g = yield client.gradient(x)
                x = client.constraint.project((x - step * (g - pull)) / (1 + step * rho * len(peers)))
            for j in client.out_neighbours:
                client.send(j, **({"z": 2 * rho * x - prices[j]} if j in prices else {}))
            for j, message in (yield client.gather(missing="skip")).messages.items():
                if j in prices:
                    prices[j] = prices[j] + self.relaxation * (message["z"] - prices[j])
            client.report(x)
