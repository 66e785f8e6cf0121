"""Ways to shrink the arrays in messages.

With error feedback, the two ends of a link each keep an estimate of the array, and a message corrects it: what one
message leaves out, a later one sends. The sender cannot tell which messages were lost, so the two estimates may part.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError

_SEED_BYTES = 8
_ESTIMATE_KEPT = 0.9  # Quantised corrections build on this share of the estimate, so that a lost one fades.


class Patch(NamedTuple):
    """A compressed flat array: new values at some `positions`, or a correction to all."""

    values: Array
    positions: Array | None
    size_bytes: int

    def applied_to(self, estimate: Array) -> Array:
        if self.positions is None:
            return _ESTIMATE_KEPT * estimate + self.values
        patched = estimate.copy()
        patched[self.positions] = self.values
        return patched


class Compression(ABC):
    error_feedback: bool

    @abstractmethod
    def patch(self, x: Array, estimate: Array, rng: np.random.Generator) -> Patch:
        """What to send for `x` to a receiver that holds `estimate`, which is zero without error feedback."""


@dataclass(frozen=True)
class _Sparse(Compression):
    fraction: float
    _: KW_ONLY
    error_feedback: bool = True

    def __post_init__(self) -> None:
        checks.fraction(f"{type(self).__name__}'s fraction", self.fraction)

    def _kept(self, x: Array) -> int:
        return max(1, round(self.fraction * len(x)))


class TopK(_Sparse):
    """The `fraction` of entries furthest from the estimate, each with a position of ⌈log₂ d⌉ bits."""

    def patch(self, x: Array, estimate: Array, rng: np.random.Generator) -> Patch:
        kept = self._kept(x)
        positions = np.argpartition(np.abs(x - estimate), -kept)[-kept:]
        position_bits = min(kept * (len(x) - 1).bit_length(), len(x))  # Or a bitmap, where that is shorter.
        return Patch(x[positions], positions, kept * x.itemsize + math.ceil(position_bits / 8))


class RandomK(_Sparse):
    """A random `fraction` of the entries, and the seed that gives their positions."""

    def patch(self, x: Array, estimate: Array, rng: np.random.Generator) -> Patch:
        positions = rng.choice(len(x), self._kept(x), replace=False)
        return Patch(x[positions], positions, len(positions) * x.itemsize + _SEED_BYTES)


@dataclass(frozen=True)
class Quantise(Compression):
    """Each entry in `bits` bits: unbiased random rounding to an even grid, whose two ends are sent too."""

    bits: int = 8
    _: KW_ONLY
    error_feedback: bool = True

    def __post_init__(self) -> None:
        if checks.count("Quantise's bits", self.bits) > 32:
            raise SettingError(f"Quantise's bits must be at most 32, not {self.bits}")

    def patch(self, x: Array, estimate: Array, rng: np.random.Generator) -> Patch:
        correction = x - _ESTIMATE_KEPT * estimate
        low = correction.min()
        spacing = (correction.max() - low) / (2**self.bits - 1)
        if spacing:
            correction = low + spacing * np.floor((correction - low) / spacing + rng.random(len(x)))
        return Patch(correction.astype(x.dtype), None, math.ceil(len(x) * self.bits / 8) + 2 * x.itemsize)
