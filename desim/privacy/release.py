"""A noised release, as the trace records it."""

from typing import NamedTuple

import numpy as np

from desim.arrays import Array

MECHANISMS = ("gaussian", "laplace")
ADJACENCIES = ("add_remove", "replace_one")


class Release(NamedTuple):
    """A sum of terms, each clipped to norm `clip`, plus noise of scale `noise_multiplier` × `clip`.

    Each unit's term is in the sum with probability `sampling_rate`. Gaussian noise goes with the ℓ2 norm, and Laplace
    noise with the ℓ1 norm. Without a clip, the sensitivity is only the algorithm's claim. Masks make the noise count
    `mask_gain` times over.
    """

    mechanism: str
    noise_multiplier: float
    sampling_rate: float = 1.0
    clip: float | None = None
    unit: str = "record"
    mask_gain: float | None = None

    @property
    def norm(self) -> int:
        return 2 if self.mechanism == "gaussian" else 1

    @property
    def is_claim(self) -> bool:
        return self.clip is None

    @property
    def is_plain_gaussian(self) -> bool:
        """Any number of these compose into one Gaussian release."""
        return self.mechanism == "gaussian" and self.sampling_rate == 1

    @property
    def effective_multiplier(self) -> float:
        return self.noise_multiplier * (self.mask_gain or 1)

    def unmasked(self) -> "Release":
        """As it is to those who know all of the client's masks."""
        return self if self.mask_gain is None else self._replace(mask_gain=None)

    def noise(self, adjacency: str) -> float:
        """Noise per unit of sensitivity. Replacing a unit moves a clipped sum twice as far as removing it."""
        return self.effective_multiplier / (2 if adjacency == "replace_one" and not self.is_claim else 1)

    def standard_noise(self, rng: np.random.Generator, size: int) -> Array:
        return rng.standard_normal(size) if self.mechanism == "gaussian" else rng.laplace(size=size)


Spending = tuple[tuple[Release, int], ...]  # Each kind of release that a client made, and how often.


def unmasked(spending: Spending) -> Spending:
    return tuple((release.unmasked(), count) for release, count in spending)
