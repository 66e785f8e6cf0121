"""What a neural problem asks of whatever does its arithmetic."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from desim.arrays import Array

if TYPE_CHECKING:
    from desim.problems.device_rows import DeviceRows


class Records(NamedTuple):
    """A batch of at least one record."""

    features: Array
    targets: Array
    noise_key: tuple[int, ...]  # Fixes dropout masks.
    statistics: Array | None = None  # As in a Batch.


def shared_passes(batches: Sequence[Records], most_clients: Callable[[int], int]) -> list[list[int]]:
    """The positions of batches that go together: equally large, and at most `most_clients(their size)` of them."""
    by_size = defaultdict(list)
    for position, batch in enumerate(batches):
        by_size[len(batch.targets)].append(position)
    passes = []
    for size, positions in by_size.items():
        at_once = most_clients(size)
        passes += [positions[first : first + at_once] for first in range(0, len(positions), at_once)]
    return passes


class Backend(ABC):
    concurrent = False  # Whether it is safe, and pays, to work on several models in threads.
    clients_at_once = 1  # How many of them a thread should then be given together.
    initial_statistics: Array | None = None

    @abstractmethod
    def gradient_sums(self, models: Array, batches: Sequence[Records]) -> Array: ...

    @abstractmethod
    def clipped_sum(self, model: Array, batch: Records, clip: float, norm: int) -> Array: ...

    @abstractmethod
    def scores(self, model: Array, features: Array, targets: Array) -> tuple[float, float]:
        """The mean loss, and the accuracy or else NaN."""

    def to_device(self, models: Array) -> "DeviceRows | None":
        return None

    def clipped_sums(self, models: Array, batches: Sequence[Records], clip: float, norm: int) -> Array:
        return np.array([self.clipped_sum(*pair, clip, norm) for pair in zip(models, batches, strict=True)])
