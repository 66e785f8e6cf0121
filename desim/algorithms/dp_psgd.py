"""The private baseline of the DPDOPFO paper's Table 3."""

from typing import Unpack

from desim import checks
from desim.algorithms.local_steps import LocalOptions
from desim.algorithms.psgd import PSGD
from desim.algorithms.unused import warn_of_unused
from desim.arrays import Array
from desim.client.algorithm import Step
from desim.client.client import Client
from desim.client.requests import Request


class DPPSGD(PSGD):
    """PSGD on gradients with Laplace noise.

    Each round's full-batch gradient is clipped record by record to ℓ1 norm `clip`, and costs `round_epsilon`,
    which several `local_steps` share.
    """

    stackable = True

    def __init__(
        self,
        step: Step = 0.1,
        round_epsilon: float | None = None,
        *,
        delta: float = 1e-5,
        clip: float = 10.0,
        **options: Unpack[LocalOptions],
    ) -> None:
        super().__init__(step, delta=delta, **options)
        self.round_epsilon = checks.optional(checks.positive, "round_epsilon", round_epsilon)
        self.clip = checks.positive("clip", clip)
        if round_epsilon is None:
            warn_of_unused(DPPSGD, missing="round_epsilon", clip=clip, delta=delta)

    def _gradient(self, client: Client, x: Array) -> Request:
        if self.round_epsilon is None:
            return client.gradient(x)
        sensitivity = 2 if self.adjacency == "replace_one" else 1
        noise_multiplier = sensitivity * self.local_steps / self.round_epsilon
        return client.private_gradient(x, clip=self.clip, noise_multiplier=noise_multiplier, mechanism="laplace")
