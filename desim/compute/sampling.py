"""One client's random choices of records and noise."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from desim.arrays import Array
from desim.client.message import Message
from desim.compute.masking import Mask
from desim.privacy.release import Release
from desim.problems.base import Batch
from desim.seeds import stream

_NO_ROWS = np.arange(0)


class Tapped(NamedTuple):
    """A masked release: the `noised` sum of the batch's clipped gradients at `x`."""

    x: Array
    batch: Batch
    release: Release
    mask: Mask
    noised: Array


@dataclass
class Probe:
    """An audit's hold on one client: a seed of its own, a record to leave out, and a tap on what it sends.

    With a list for `releases`, the seed and the scales are every client's, and all masked releases are tapped.
    """

    client: int
    seed: int
    absent_row: int | None = None
    noise_scale: float = 1.0  # Below 1 it breaks the mechanism, as a control.
    sent: list[Message] = field(default_factory=list)
    mask_scale: float = 1.0
    releases: list[Tapped] | None = None

    def holds(self, client: int) -> bool:
        return client == self.client or self.releases is not None


class Sampler:
    def __init__(self, client: int, records: int, seed: int, probe: Probe | None) -> None:
        self.client, self.records = client, records
        self.seed = seed if probe is None else probe.seed
        self.absent_row = None if probe is None or probe.client != client else probe.absent_row
        self.noise_scale = 1.0 if probe is None else probe.noise_scale
        self.mask_scale = 1.0 if probe is None else probe.mask_scale
        self.tap = None if probe is None else probe.releases
        self._all_rows = np.arange(records)
        self._unused = _NO_ROWS
        self._draws = 0

    @cached_property
    def _rng(self) -> np.random.Generator:
        return stream(self.seed, "batch", self.client)

    @cached_property
    def noise_rng(self) -> np.random.Generator:
        return stream(self.seed, "noise", self.client)

    def _batch(self, round: int, rows: Array, statistics: Array | None = None) -> Batch:
        self._draws += 1
        if self.absent_row is not None:
            rows = rows[rows != self.absent_row]
        # Twice as quick as Batch(…).
        return tuple.__new__(Batch, (self.client, round, rows, self._draws - 1, statistics))

    def minibatch(self, round: int, size: int, statistics: Array | None = None) -> Batch:
        """The next of a shuffled pass. A remainder too small for a batch waits for its luck in the next pass."""
        if size >= self.records:
            return self._batch(round, self._all_rows, statistics)
        if len(self._unused) < size:
            self._unused = self._rng.permutation(self.records)
        rows, self._unused = self._unused[:size], self._unused[size:]
        return self._batch(round, rows, statistics)

    def poisson(self, round: int, rate: float) -> Batch:
        """Each record on its own with probability `rate`, which is what amplification by sampling assumes."""
        if rate >= 1:
            return self._batch(round, self._all_rows)
        size = self._rng.binomial(self.records, rate)
        return self._batch(round, self._rng.choice(self.records, size, replace=False))
