"""The choice between a raw and a private gradient, which several algorithms offer alike."""

from dataclasses import dataclass

from desim import checks
from desim.arrays import Array
from desim.client.client import Client
from desim.client.requests import Request
from desim.errors import SettingError
from desim.privacy.masks import Masks, check_usable
from desim.privacy.release import MECHANISMS


@dataclass(frozen=True)
class GradientSource:
    """Without `epsilon`, a minibatch. With it, a full batch or a Poisson sample, with its share of the noise."""

    epsilon: float | None
    clip: float
    batch_size: int | None
    mechanism: str = "gaussian"
    masks: Masks | None = None

    def __post_init__(self) -> None:
        checks.optional(checks.positive, "epsilon", self.epsilon)
        checks.positive("clip", self.clip)
        checks.optional(checks.count, "batch_size", self.batch_size)
        checks.choice("mechanism", self.mechanism, MECHANISMS)
        check_usable(self.masks, self.mechanism, 1)
        if self.masks is not None and self.epsilon is None:
            raise SettingError("masks need an epsilon, from which their noise follows")

    def __call__(self, client: Client, x: Array, per_round: int = 1) -> Request:
        if self.epsilon is None:
            return client.gradient(x, batch_size=self.batch_size)
        return client.private_gradient(
            x,
            epsilon=self.epsilon,
            clip=self.clip,
            batch_size=self.batch_size,
            mechanism=self.mechanism,
            per_round=per_round,
            masks=self.masks,
        )
