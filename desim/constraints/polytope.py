"""A feasible set given by linear inequalities."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp, nnls
from scipy.sparse import csc_array
from scipy.spatial.distance import pdist

from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.constraints.numerics import undefined_like
from desim.constraints.settings import finite_array, shown
from desim.errors import SettingError

_MOST_ENTRIES_ENUMERATED = 2_000_000
_MOST_VERTICES_COMPARED = 4_000


class Polytope(Constraint):
    """A·x ≤ b, which must be neither empty nor unbounded. Write an equality as two rows.

    The oracle solves a linear program with HiGHS. `diameter` is exact where the vertices are few enough to list, and
    otherwise the diagonal of the bounding box, which is an upper bound.
    """

    def __init__(self, A: ArrayLike, b: ArrayLike) -> None:
        rows, limits = finite_array("a Polytope's A", A), finite_array("a Polytope's b", b)
        if rows.ndim != 2 or limits.shape != rows.shape[:1]:
            raise SettingError(
                f"a Polytope needs a matrix A and one b for each row, not shapes {rows.shape} and {limits.shape}"
            )
        self._repr = f"Polytope(A={shown(rows)}, b={shown(limits)})"
        # With unit normals, the solvers' tolerances are distances.
        lengths = np.linalg.norm(rows, axis=1)
        lengths[lengths == 0] = 1
        self._normals, self._offsets = rows / lengths[:, None], limits / lengths
        self._inequalities = LinearConstraint(csc_array(self._normals), -np.inf, self._offsets)
        self._dimension = rows.shape[1]
        if not self._solve(np.zeros(self._dimension)).success:
            raise SettingError("the Polytope is empty: no x satisfies every row of A·x ≤ b")
        if not self._is_bounded():
            raise SettingError("the Polytope is unbounded: add rows to A·x ≤ b that limit x in every direction")

    def __repr__(self) -> str:
        return self._repr

    def fit(self, layers: Sequence[Array]) -> Constraint:
        dimension = sum(layer.size for layer in layers)
        if dimension != self._dimension:
            raise SettingError(f"the Polytope's A has {self._dimension} columns, but the model has {dimension} numbers")
        return self

    def oracle(self, direction: Array) -> Array:
        largest = float(np.abs(direction).max())
        if not math.isfinite(largest):
            return undefined_like(direction)
        solution = self._solve(direction.astype(np.float64) / (largest or 1))
        if not solution.success:
            raise SettingError(f"HiGHS found no vertex of the Polytope; try rescaling A and b. {solution.message}")
        return solution.x.astype(direction.dtype, copy=False)

    def project(self, x: Array) -> Array:
        excess = self._normals @ x - self._offsets
        if not np.isfinite(excess).all():
            return undefined_like(x)
        if excess.max() <= 0:
            return x
        # The shortest step back is dual to a non-negative least-squares problem. The offsets are eased by a rounding
        # error, since the two rows of an equality could otherwise leave nothing between them.
        scale = max(excess.max(), 1e-3 * np.abs(self._offsets).min(), 1e-3 * np.abs(x).max())
        system = np.vstack([self._normals.T, excess / scale - 1e-11])
        target = np.zeros(len(system))
        target[-1] = 1
        residual = system @ nnls(system, target, maxiter=50 * max(system.shape))[0] - target
        return (x + scale * residual[:-1] / residual[-1]).astype(x.dtype, copy=False)

    @cached_property
    def diameter(self) -> float:
        if math.comb(len(self._offsets), self._dimension) * self._dimension**2 <= _MOST_ENTRIES_ENUMERATED:
            vertices = self._vertices()
            if 0 < len(vertices) <= _MOST_VERTICES_COMPARED:
                return float(pdist(vertices).max(initial=0))
        widths = [axis @ (self.oracle(-axis) - self.oracle(axis)) for axis in np.eye(self._dimension)]
        return float(np.linalg.norm(widths))

    def _solve(self, cost: Array) -> OptimizeResult:
        # With no integer variable, milp is HiGHS's simplex method behind less input checking than linprog's.
        return milp(cost, constraints=self._inequalities, bounds=Bounds(-np.inf, np.inf))

    def _is_bounded(self) -> bool:
        """True when the normals span the space and some strictly positive weights cancel them."""
        if np.linalg.matrix_rank(self._normals) < self._dimension:
            return False
        cancel = LinearConstraint(self._normals.T, 0, 0)
        return bool(milp(np.zeros(len(self._offsets)), constraints=cancel, bounds=Bounds(1, np.inf)).success)

    def _vertices(self) -> Array:
        faces = np.array(list(itertools.combinations(range(len(self._offsets)), self._dimension)))
        faces = faces[np.linalg.matrix_rank(self._normals[faces]) == self._dimension]
        corners = np.linalg.solve(self._normals[faces], self._offsets[faces][..., None])[..., 0]
        slack = 1e-9 * np.abs(corners).max(axis=1, keepdims=True)
        return np.unique(corners[(corners @ self._normals.T <= self._offsets + slack).all(axis=1)], axis=0)
