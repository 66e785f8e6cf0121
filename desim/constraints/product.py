"""A feasible set for each layer of a model."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint, Unconstrained
from desim.constraints.matrix import NuclearBall, SpectralBall, folded_shape
from desim.constraints.vector import Box, L1Ball, L2Ball
from desim.errors import SettingError

_KINDS = ("spectral", "l2", "linf", "l1", "nuclear")


@dataclass(frozen=True, init=False)
class Product(Constraint):
    """One set for each of a model's parameter arrays, in order: a weight and its bias are two. None leaves one free."""

    sets: tuple[Constraint, ...]
    _spans: tuple[slice, ...] = field(default=(), repr=False, compare=False)

    def __init__(self, sets: Sequence[Constraint | None]) -> None:
        checks.instance("a Product's sets", sets, list | tuple, "a list, such as [ds.SpectralBall(2), ds.L2Ball(1)]")
        for part in sets:
            checks.instance("each of a Product's sets", part, Constraint | None, "a set, such as ds.L2Ball(1)")
        object.__setattr__(self, "sets", tuple(Unconstrained() if part is None else part for part in sets))

    def fit(self, layers: Sequence[Array]) -> "Product":
        if len(layers) != len(self.sets):
            shapes = ", ".join(str(layer.shape) for layer in layers)
            raise SettingError(
                f"the Product has {len(self.sets)} sets, but the model has {len(layers)} parameter arrays: {shapes}"
            )
        fitted = Product([part.fit([layer]) for part, layer in zip(self.sets, layers, strict=True)])
        ends = itertools.accumulate((layer.size for layer in layers), initial=0)
        object.__setattr__(fitted, "_spans", tuple(itertools.starmap(slice, itertools.pairwise(ends))))
        return fitted

    def oracle(self, direction: Array) -> Array:
        return np.concatenate([part.oracle(direction[span]) for part, span in self._parts()])

    def project(self, x: Array) -> Array:
        return np.concatenate([part.project(x[span]) for part, span in self._parts()])

    @property
    def diameter(self) -> float:
        return math.hypot(*(part.diameter for part in self.sets))

    def _parts(self) -> "zip[tuple[Constraint, slice]]":
        if not self._spans:
            raise _unfitted(self)
        return zip(self.sets, self._spans, strict=True)


@dataclass(frozen=True)
class PerLayer(Constraint):
    """A ball around zero for each parameter array, whose vertices have `scale` times that array's initial length.

    `kind` is the norm: "spectral", "l2", "linf", "l1" or "nuclear". Length is the Frobenius norm, and counts as 1 for
    an array that starts at zero. For a vector, such as a bias, the spectral and nuclear norms are the ℓ2 norm.
    """

    kind: str = "spectral"
    scale: float = 6.0

    def __post_init__(self) -> None:
        checks.choice("kind of PerLayer ball", self.kind, _KINDS)
        checks.positive("a PerLayer's scale", self.scale)

    def fit(self, layers: Sequence[Array]) -> Product:
        return Product([self._ball(layer) for layer in layers]).fit(layers)

    def _ball(self, layer: Array) -> Constraint:
        vertex_length = self.scale * (float(np.linalg.norm(layer.astype(np.float64))) or 1.0)
        if self.kind == "linf":
            half_width = vertex_length / math.sqrt(layer.size)
            return Box(-half_width, half_width)
        if self.kind == "l1":
            return L1Ball(vertex_length)
        if self.kind == "l2" or layer.ndim < 2:
            return L2Ball(vertex_length)
        if self.kind == "nuclear":
            return NuclearBall(vertex_length)
        return SpectralBall(vertex_length / math.sqrt(min(folded_shape(layer))))

    def oracle(self, direction: Array) -> Array:
        raise _unfitted(self)

    def project(self, x: Array) -> Array:
        raise _unfitted(self)

    @property
    def diameter(self) -> float:
        raise _unfitted(self)


def _unfitted(constraint: Constraint) -> SettingError:
    return SettingError(f"{constraint!r} takes its sizes from a model: use client.constraint, or call fit(layers)")
