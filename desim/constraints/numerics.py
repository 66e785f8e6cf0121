"""Arithmetic that several sets share. A diverged model passes through as NaN, for the engine to report."""

import math

import numpy as np

from desim.arrays import Array


def undefined_like(x: Array) -> Array:
    return np.full_like(x, np.nan)


def length(x: Array) -> float:
    """The Euclidean norm, also where the squares overflow or underflow."""
    squared = float(np.vdot(x, x))
    if 1e-30 < squared < math.inf:
        return math.sqrt(squared)
    largest = float(np.abs(x).max())
    if largest == 0 or not math.isfinite(largest):
        return largest
    scaled = x.astype(np.float64) / largest
    return largest * math.sqrt(np.vdot(scaled, scaled))


def onto_simplex(x: Array, total: float) -> Array:
    """The nearest non-negative vector that sums to `total`, in double precision. `x` is finite."""
    # The answer ignores a common shift, and without one a huge entry would round `total` away.
    shifted = x.astype(np.float64) - float(x.max())
    contenders = -np.sort(-shifted[shifted > -total])
    thresholds = (contenders.cumsum() - total) / np.arange(1, len(contenders) + 1)
    return np.maximum(shifted - thresholds.max(), 0)


def onto_capped_simplex(x: Array, total: float) -> Array:
    """The nearest non-negative vector that sums to at most `total`."""
    clipped = np.maximum(x, 0)
    return clipped if clipped.sum(dtype=np.float64) <= total else onto_simplex(x, total)
