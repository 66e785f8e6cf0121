"""Feasible sets that treat the model as one flat vector."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.constraints.numerics import length, onto_simplex, undefined_like
from desim.constraints.settings import finite_array, shown
from desim.errors import SettingError


@dataclass(frozen=True)
class L1Ball(Constraint):
    """‖x‖₁ ≤ radius. Its vertices have one non-zero entry, so Frank–Wolfe steps keep a model sparse."""

    radius: float

    def __post_init__(self) -> None:
        checks.positive("an L1Ball's radius", self.radius)

    def oracle(self, direction: Array) -> Array:
        steepest = np.abs(direction).argmax()  # A NaN counts as the largest.
        slope = float(direction[steepest])
        if not math.isfinite(slope):
            return undefined_like(direction)
        vertex = np.zeros(direction.shape, direction.dtype)
        if slope:
            vertex[steepest] = -math.copysign(self.radius, slope)
        return vertex

    def project(self, x: Array) -> Array:
        sizes = np.abs(x)
        if sizes.sum(dtype=np.float64) <= self.radius:
            return x
        if not math.isfinite(sizes.max()):
            return undefined_like(x)
        return np.copysign(onto_simplex(sizes, self.radius), x).astype(x.dtype, copy=False)

    @property
    def diameter(self) -> float:
        return 2.0 * self.radius


@dataclass(frozen=True)
class L2Ball(Constraint):
    """‖x‖₂ ≤ radius."""

    radius: float

    def __post_init__(self) -> None:
        checks.positive("an L2Ball's radius", self.radius)

    def oracle(self, direction: Array) -> Array:
        norm = length(direction)
        return _rescaled(direction, norm, -float(self.radius)) if norm else np.zeros_like(direction)

    def project(self, x: Array) -> Array:
        norm = length(x)
        return x if norm <= self.radius else _rescaled(x, norm, float(self.radius))

    @property
    def diameter(self) -> float:
        return 2.0 * self.radius


def _rescaled(x: Array, norm: float, target: float) -> Array:
    if 1e-15 < norm < 1e15:
        return x * (target / norm)
    if not math.isfinite(norm):
        return undefined_like(x)
    return (x.astype(np.float64) / norm * target).astype(x.dtype)  # The factor alone might not fit in x's dtype.


@dataclass(frozen=True)
class Simplex(Constraint):
    """The probability simplex: x ≥ 0 and Σx = 1."""

    def oracle(self, direction: Array) -> Array:
        if not np.isfinite(direction).all():
            return undefined_like(direction)
        vertex = np.zeros(direction.shape, direction.dtype)
        vertex[direction.argmin()] = 1
        return vertex

    def project(self, x: Array) -> Array:
        if not np.isfinite(x).all():
            return undefined_like(x)
        return onto_simplex(x, 1.0).astype(x.dtype, copy=False)

    @property
    def diameter(self) -> float:
        return math.sqrt(2)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Box(Constraint):
    """low ≤ x ≤ high. Each bound is one number for all coordinates, or one for each."""

    low: Array
    high: Array
    _dimension: int | None = field(default=None)

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        lows, highs = finite_array("a Box's low", low), finite_array("a Box's high", high)
        lows, highs = (bound.ravel() if bound.ndim else bound for bound in (lows, highs))
        sizes = {bound.size for bound in (lows, highs) if bound.ndim}
        if len(sizes) > 1:
            raise SettingError(f"a Box's low has {lows.size} numbers and its high {highs.size}: give as many of each")
        if (lows > highs).any():
            raise SettingError(f"the Box is empty: low is above high at coordinate {np.argmax(lows > highs)}")
        object.__setattr__(self, "low", lows)
        object.__setattr__(self, "high", highs)
        object.__setattr__(self, "_dimension", sizes.pop() if sizes else None)

    def __repr__(self) -> str:
        return f"Box(low={shown(self.low)}, high={shown(self.high)})"

    def fit(self, layers: Sequence[Array]) -> "Box":
        dimension = sum(layer.size for layer in layers)
        if (self.low.ndim or self.high.ndim) and self._dimension != dimension:
            raise SettingError(f"the Box bounds {self._dimension} coordinates, but the model has {dimension}")
        fitted = copy.copy(self)
        object.__setattr__(fitted, "_dimension", dimension)
        return fitted

    def oracle(self, direction: Array) -> Array:
        if not np.isfinite(direction).all():
            return undefined_like(direction)
        # The middle on a tie, so that a weight with no gradient is not driven to a corner.
        middle, half_width = (self.low + self.high) / 2, (self.high - self.low) / 2
        return (middle - half_width * np.sign(direction)).astype(direction.dtype, copy=False)

    def project(self, x: Array) -> Array:
        if not np.isfinite(x).all():
            return undefined_like(x)
        return np.minimum(np.maximum(x, self.low), self.high).astype(x.dtype, copy=False)

    @property
    def diameter(self) -> float:
        if self._dimension is None:
            raise SettingError("this Box's diameter depends on the model's size: give its bounds for each coordinate")
        return float(np.linalg.norm(np.broadcast_to(self.high - self.low, self._dimension)))
