"""Leading eigenvectors and singular vectors, without a full decomposition."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.linalg import eigh_tridiagonal

from desim.arrays import Array
from desim.seeds import stream

_DENSE_UP_TO = 100  # Below this side, one LAPACK call beats any iteration that Python drives.
_RESIDUAL = 1e-6  # Relative. The eigenvalue's error is about its square, over the gap to the next one.
_CHECK_EVERY = 4


def top_eigenvector(symmetric: Array) -> Array:
    """A unit eigenvector of the algebraically largest eigenvalue."""
    if len(symmetric) <= _DENSE_UP_TO:
        return np.linalg.eigh(symmetric)[1][:, -1]
    return _lanczos(symmetric.__matmul__, len(symmetric))


def top_singular_pair(matrix: Array) -> tuple[Array, Array]:
    """Unit vectors u and v that maximise uᵀ·matrix·v. The matrix is not zero."""
    if matrix.shape[0] > matrix.shape[1]:
        right, left = top_singular_pair(matrix.T)
        return left, right
    if len(matrix) <= _DENSE_UP_TO:
        left = top_eigenvector(matrix @ matrix.T)
    else:
        left = _lanczos(lambda vector: matrix @ (vector.astype(matrix.dtype) @ matrix), len(matrix))
    right = left.astype(matrix.dtype) @ matrix
    return left, right / np.linalg.norm(right)


def polar_factor(matrix: Array) -> Array:
    """The matrix with each singular value set to 1, except those that are only rounding error."""
    if matrix.shape[0] > matrix.shape[1]:
        return polar_factor(matrix.T).T
    if matrix.dtype == np.float64:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
        kept = values > 1e-12 * values[0]
        return left[:, kept] @ right[kept]
    # The small Gram matrix is several times faster. It squares the error, which double precision has room for.
    wide = matrix.astype(np.float64)
    squares, left = np.linalg.eigh(wide @ wide.T)
    kept = squares > 1e-10 * squares[-1]
    return (left[:, kept] / np.sqrt(squares[kept])) @ left[:, kept].T @ wide


@lru_cache(maxsize=16)
def _start(size: int) -> Array:
    vector = stream(0, "lanczos").standard_normal(size)
    return vector / np.linalg.norm(vector)


def _lanczos(times: Callable[[Array], Array], size: int) -> Array:
    """Lanczos's method with full reorthogonalisation.

    ARPACK is not used because it restarts from a random vector on a matrix of low rank, so runs would not repeat.
    """
    basis = np.empty((size, size))  # Rows that are never written take no memory.
    basis[0] = _start(size)
    diagonal, below = np.empty(size), np.empty(size)
    for steps in range(1, size + 1):
        known = basis[:steps]
        image = times(known[-1]).astype(np.float64)
        diagonal[steps - 1] = image @ known[-1]
        for _ in range(2):
            image -= (known @ image) @ known
        remainder = below[steps - 1] = np.linalg.norm(image)
        tolerance = _RESIDUAL * max(np.abs(diagonal[:steps]).max(), below[:steps].max())
        exhausted = steps == size or remainder <= tolerance
        if exhausted or steps % _CHECK_EVERY == 0:
            last = (steps - 1, steps - 1)
            weights = eigh_tridiagonal(diagonal[:steps], below[: steps - 1], select="i", select_range=last)[1][:, 0]
            if exhausted or remainder * abs(weights[-1]) <= tolerance:
                break
        basis[steps] = image / remainder
    return weights @ known
