"""Rules that merge values of which some may be lies."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from desim import checks
from desim.arrays import Array
from desim.settings_text import Described

_MOST_ITERATIONS, _TOLERANCE = 200, 1e-6


class Aggregator(Described, ABC):
    """Subclass this and write `combine`. With fewer than `fewest` values, a node keeps what it has."""

    @property
    def fewest(self) -> int:
        """The fewest values that it can combine, the client's own included."""
        return 1

    @abstractmethod
    def combine(self, values: Array, weights: Array, own: Array) -> Array:
        """One flat array from the rows of `values`, which are finite, and whose `weights` add up to 1.

        `own` is what the node holds. It is among the rows, unless the node merges only the work of others.
        """

    def _having_caught(self, liars: int) -> Self:
        """The rule for the rest, once so many values have given themselves away."""
        return self


class _Allowing(Aggregator):
    def __init__(self, b: int) -> None:
        self.b = checks.count(f"{type(self).__name__}'s b, the liars to allow for,", b, 0)

    @property
    def fewest(self) -> int:
        return 2 * self.b + 1

    def _having_caught(self, liars: int) -> Self:
        rule = copy(self)
        rule.b = max(0, self.b - liars)
        return rule


class TrimmedMean(_Allowing):
    """In each coordinate, the weighted mean without the `b` highest and the `b` lowest (Yin et al., 2018)."""

    def combine(self, values: Array, weights: Array, own: Array) -> Array:
        kept = slice(self.b, len(values) - self.b)
        if np.ptp(weights) < 1e-12:  # Sorting alone is several times as quick.
            return np.sort(values, axis=0)[kept].mean(axis=0)
        order = np.argsort(values, axis=0, kind="stable")[kept]
        totals = weights[order].sum(axis=0)
        sums = (np.take_along_axis(values, order, 0) * weights[order]).sum(axis=0)
        return np.divide(sums, totals, out=own.astype(float), where=totals > 0)


class NearestNeighbours(_Allowing):
    """The weighted mean without the `b` values furthest from the node's own (Farhadkhani et al., 2023)."""

    @property
    def fewest(self) -> int:
        return self.b + 2 if self.b else 1  # With one left, there is nothing to merge.

    def combine(self, values: Array, weights: Array, own: Array) -> Array:
        kept = np.argsort(_distances(values, own), kind="stable")[: len(values) - self.b]
        return weights[kept] @ values[kept] / total if (total := weights[kept].sum()) > 0 else own


class Clipped(_Allowing):
    """The weighted mean, once no difference from the node's own value is longer than that of the 2`b`-th furthest.

    After github.com/renaudgaucher/Byzantine-Robust-Gossip.
    """

    def combine(self, values: Array, weights: Array, own: Array) -> Array:
        distances = _distances(values, own)
        radius = np.sort(distances)[-max(1, 2 * self.b)]
        shrink = np.divide(radius, distances, out=np.ones(len(values)), where=distances > radius)
        return own + (weights * shrink) @ (values - own)


class Krum(_Allowing):
    """The one value with the least sum of squared distances to its n − `b` − 1 nearest (Blanchard et al., 2017)."""

    def combine(self, values: Array, weights: Array, own: Array) -> Array:
        nearest = np.sort(cdist(values, values, "sqeuclidean"), axis=1)[:, : len(values) - self.b]
        return values[nearest.sum(axis=1).argmin()]


class _Majority(Aggregator):
    @property
    def fewest(self) -> int:
        return 3  # Of two values, a median is the mean.


class Median(_Majority):
    """The median of each coordinate (Yin et al., 2018). Each value counts once, whatever its weight."""

    def combine(self, values: Array, weights: Array, own: Array) -> Array:
        return _median(values)


class GeometricMedian(_Majority):
    """The point with the least sum of distances to the values. Each counts once, whatever its weight."""

    def combine(self, values: Array, weights: Array, own: Array) -> Array:
        """Weiszfeld's iteration, with the step of Vardi and Zhang for a centre that lies on a value."""
        centre = _median(values).astype(float)
        for _ in range(_MOST_ITERATIONS):
            differences = values - centre
            distances = np.sqrt(np.einsum("ij,ij->i", differences, differences))
            negligible = _TOLERANCE * np.sort(distances)[(len(values) - 1) // 2]
            pulls = np.divide(1, distances, out=np.zeros(len(values)), where=distances > negligible)
            force, holding = pulls @ differences, np.count_nonzero(distances <= negligible)
            if (size := np.linalg.norm(force)) <= holding:
                break
            centre += (1 - holding / size) * force / pulls.sum()
            if (size - holding) / pulls.sum() <= negligible:
                break
        return centre


def _median(values: Array) -> Array:
    """np.median partitions, which is slower for a few long rows."""
    return np.sort(values, axis=0)[(len(values) - 1) // 2 : len(values) // 2 + 1].mean(axis=0)


def _distances(values: Array, own: Array) -> Array:
    return cdist(values, own[None])[:, 0]
