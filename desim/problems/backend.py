"""What a neural problem asks of whatever does its arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from desim.arrays import Array


class Records(NamedTuple):
    """A batch of at least one record."""

    features: Array
    targets: Array
    noise_key: tuple[int, ...]  # Fixes dropout masks.


class Backend(ABC):
    concurrent = False  # Whether it is safe, and pays, to work on several models in threads.
    clients_at_once = 1  # How many of them a thread should then be given together.

    @abstractmethod
    def gradient_sum(self, model: Array, batch: Records) -> Array: ...

    @abstractmethod
    def clipped_sum(self, model: Array, batch: Records, clip: float, norm: int) -> Array: ...

    @abstractmethod
    def scores(self, model: Array, features: Array, targets: Array) -> tuple[float, Array]:
        """The mean loss, and each record's row of outputs."""

    def gradient_sums(self, models: Array, batches: Sequence[Records]) -> Array:
        return np.array([self.gradient_sum(*pair) for pair in zip(models, batches, strict=True)])

    def clipped_sums(self, models: Array, batches: Sequence[Records], clip: float, norm: int) -> Array:
        return np.array([self.clipped_sum(*pair, clip, norm) for pair in zip(models, batches, strict=True)])
