"""Relaxed ADMM over lossy networks (Bastianello, Carli, Schenato and Todescato, 2021)."""

from typing import Unpack

from desim import checks
from desim.client.algorithm import Algorithm, Options, Program, Step
from desim.client.client import Client
from desim.client.link_values import LinkValues


class ADMM(Algorithm):
    """Each client solves its own problem under a penalty for disagreement, and each link keeps a price for that.

    With the `penalty` ρ and n neighbours: x = argmin l_i(x) − ⟨Σ_j z_ij, x⟩ + ρ n ‖x‖² / 2; send 2ρx − z_ij to j; and
    z_ij ← (1 − relaxation) z_ij + relaxation · (what j sent). The argmin is approached by `local_steps` projected
    steps from the last x, explicit in l_i and implicit in the rest.
    """

    stackable = True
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
        prices = LinkValues(client)
        for t in client.rounds():
            peers = prices.keep_two_way(rho * x)  # A new link pulls nowhere.
            step, pull = self.step(t), prices.total()
            for _ in range(self.local_steps):
                g = yield client.gradient(x)
                x = client.constraint.project((x - step * (g - pull)) / (1 + step * rho * peers))
            prices.send("z", lambda price, x: 2 * rho * x - price, x)
            inbox = yield client.gather(missing="skip")
            prices.update(inbox, "z", lambda price, z: price + self.relaxation * (z - price))
            client.report(x)

    def _stacking_obstacle(self, fixed_two_way: bool) -> str | None:
        return None if fixed_two_way else "it keeps a price for each link, and the links change or go one way"
