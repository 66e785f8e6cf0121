"""Feasible sets that treat the model as a matrix, stored row by row."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.constraints.numerics import onto_capped_simplex, undefined_like
from desim.constraints.spectra import polar_factor, top_eigenvector, top_singular_pair
from desim.errors import SettingError


def folded_shape(layer: Array) -> tuple[int, int]:
    """A layer as a matrix with a row for each output, as for a convolution's kernels."""
    return len(layer), layer.size // len(layer)


@dataclass(frozen=True)
class _MatrixBall(Constraint):
    radius: float
    shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        name = type(self).__name__
        checks.positive(f"a {name}'s radius", self.radius)
        if self.shape is not None:
            if not isinstance(self.shape, Sequence) or len(self.shape) != 2:
                raise SettingError(f"a {name}'s shape must be (rows, columns), not {self.shape!r}")
            sides = tuple(checks.count(f"each side of a {name}'s shape", side) for side in self.shape)
            object.__setattr__(self, "shape", sides)

    def fit(self, layers: Sequence[Array]) -> Constraint:
        name, dimension = type(self).__name__, sum(layer.size for layer in layers)
        if self.shape is not None:
            if math.prod(self.shape) != dimension:
                raise SettingError(
                    f"a {name} of shape {self.shape} has {math.prod(self.shape)} entries, but the model has {dimension}"
                )
            return self
        if len(layers) > 1:
            raise SettingError(
                f"a {name} bounds one matrix, but the model has {len(layers)} parameter arrays: "
                "use ds.PerLayer, or ds.Product with a set for each"
            )
        if layers[0].ndim < 2:
            raise SettingError(f"a {name} bounds a matrix, but the model is a vector of {dimension}: give its shape=")
        return replace(self, shape=folded_shape(layers[0]))

    def oracle(self, direction: Array) -> Array:
        largest = max(float(direction.max()), -float(direction.min()))
        if not math.isfinite(largest):
            return undefined_like(direction)
        if largest == 0:
            return np.zeros_like(direction)
        # An oracle ignores scale, and squares of extreme entries would leave the dtype's range.
        scaled = direction if 1e-6 < largest < 1e6 else direction / largest
        return self._vertex(scaled.reshape(self._sides)).astype(direction.dtype, copy=False).ravel()

    def project(self, x: Array) -> Array:
        if not np.isfinite(x).all():
            return undefined_like(x)
        try:
            return self._nearest(x.reshape(self._sides)).astype(x.dtype, copy=False).ravel()
        except np.linalg.LinAlgError:  # Entries so large that the decomposition overflows.
            return undefined_like(x)

    @property
    def _sides(self) -> tuple[int, int]:
        if self.shape is None:
            raise SettingError(f"outside a problem, a {type(self).__name__} needs shape=(rows, columns)")
        return self.shape

    @abstractmethod
    def _vertex(self, direction: Array) -> Array:
        """The oracle, for a finite matrix that is not zero."""

    @abstractmethod
    def _nearest(self, matrix: Array) -> Array:
        """The projection, for a finite matrix."""


class NuclearBall(_MatrixBall):
    """The singular values sum to at most `radius`. The oracle needs one singular pair, and the projection all.

    Without `shape`, it is taken from a model that is one matrix.
    """

    def _vertex(self, direction: Array) -> Array:
        left, right = top_singular_pair(direction)
        return np.outer(-self.radius * left, right)

    def _nearest(self, matrix: Array) -> Array:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        if not np.isfinite(values).all():
            return undefined_like(matrix)
        if values.sum() <= self.radius:
            return matrix
        shrunk = onto_capped_simplex(values, self.radius)
        kept = shrunk > 0
        return (left[:, kept] * shrunk[kept]) @ right[kept]

    @property
    def diameter(self) -> float:
        return 2.0 * self.radius


class SpectralBall(_MatrixBall):
    """No singular value exceeds `radius`. Without `shape`, it is taken from a model that is one matrix."""

    def _vertex(self, direction: Array) -> Array:
        return -self.radius * polar_factor(direction)

    def _nearest(self, matrix: Array) -> Array:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        return matrix if values[0] <= self.radius else (left * np.minimum(values, self.radius)) @ right

    @property
    def diameter(self) -> float:
        return 2.0 * self.radius * math.sqrt(min(self._sides))


class TraceBall(_MatrixBall):
    """Symmetric positive semidefinite matrices whose trace is at most `radius`.

    Without `shape`, it is taken from a model that is one square matrix.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shape is not None and self.shape[0] != self.shape[1]:
            raise SettingError(f"a TraceBall holds square matrices, not {self.shape}: ds.NuclearBall takes any shape")

    def _vertex(self, direction: Array) -> Array:
        descent = -(direction + direction.T)
        vector = top_eigenvector(descent)
        if vector @ descent @ vector <= 0:
            return np.zeros_like(direction)
        return self.radius * np.outer(vector, vector)

    def _nearest(self, matrix: Array) -> Array:
        values, vectors = np.linalg.eigh(matrix / 2 + matrix.T / 2)
        if not np.isfinite(values).all():
            return undefined_like(matrix)
        shrunk = onto_capped_simplex(values, self.radius)
        factor = vectors[:, shrunk > 0] * np.sqrt(shrunk[shrunk > 0])
        return factor @ factor.T

    @property
    def diameter(self) -> float:
        return self.radius * (1.0 if self.shape == (1, 1) else math.sqrt(2))
