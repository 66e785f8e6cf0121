"""A set's methods for many points at once, one a row. Where no quicker way is known, the rows take turns."""

from collections.abc import Callable

import numpy as np

from desim.arrays import Array
from desim.constraints.base import Constraint, Unconstrained
from desim.constraints.vector import Box, L1Ball, L2Ball, Simplex

_SAFE_NORMS = 1e-15, 1e15  # Beyond these, squares may not fit.


def project(constraint: Constraint, points: Array) -> Array:
    """Types must match exactly here, since a subclass may be another set."""
    if type(constraint) is Unconstrained:
        return points
    if _are_plain(points):
        if type(constraint) is Box:
            return np.minimum(np.maximum(points, constraint.low), constraint.high).astype(points.dtype, copy=False)
        if type(constraint) is L2Ball and (norms := _norms(points)).max() < _SAFE_NORMS[1]:
            return _scaled(points, constraint.radius / np.maximum(norms, constraint.radius))
        if type(constraint) is Simplex:
            return _onto_simplices(points, 1.0).astype(points.dtype, copy=False)
        if type(constraint) is L1Ball:
            sizes, projected = np.abs(points), points.copy()
            outside = sizes.sum(axis=1, dtype=np.float64) > constraint.radius
            projected[outside] = np.copysign(_onto_simplices(sizes[outside], constraint.radius), points[outside])
            return projected
    return _in_turn(constraint.project, points)


def oracle(constraint: Constraint, directions: Array) -> Array:
    if _are_plain(directions):
        if type(constraint) is Box:
            return constraint.oracle(directions)
        if type(constraint) is L2Ball:
            norms = _norms(directions)
            if _SAFE_NORMS[0] < norms.min() and norms.max() < _SAFE_NORMS[1]:
                return _scaled(directions, -constraint.radius / norms)
        rows, vertices = np.arange(len(directions)), np.zeros_like(directions)
        if type(constraint) is Simplex:
            vertices[rows, directions.argmin(axis=1)] = 1
            return vertices
        if type(constraint) is L1Ball:
            steepest = np.abs(directions).argmax(axis=1)
            vertices[rows, steepest] -= constraint.radius * np.sign(directions[rows, steepest])
            return vertices
    return _in_turn(constraint.oracle, directions)


def violations(constraint: Constraint, points: Array) -> Array:
    if type(constraint) is Unconstrained:
        return np.zeros(len(points))
    if type(constraint) in (Box, L1Ball, L2Ball, Simplex):
        return np.linalg.norm(points - project(constraint, points), axis=1).astype(float)
    return _in_turn(constraint.violation, points)


def _in_turn(method: Callable[[Array], Array | float], points: Array) -> Array:
    return np.array([method(point) for point in points])


def _are_plain(points: Array) -> bool:
    return points.ndim == 2 and points.dtype.kind == "f" and bool(np.isfinite(points).all())


def _norms(points: Array) -> Array:
    return np.sqrt(np.vecdot(points, points), dtype=np.float64)


def _scaled(points: Array, factors: Array) -> Array:
    return points * factors.astype(points.dtype)[:, None]


def _onto_simplices(points: Array, total: float) -> Array:
    shifted = points.astype(np.float64) - points.max(axis=1, keepdims=True, initial=-np.inf)
    descending = -np.sort(-shifted, axis=1)
    thresholds = (descending.cumsum(axis=1) - total) / np.arange(1, points.shape[1] + 1)
    return np.maximum(shifted - thresholds.max(axis=1, keepdims=True), 0)
