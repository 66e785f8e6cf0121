"""A stacked value must give, for each client, what that client's own value gives."""

import numpy as np
import pytest

import desim as ds
from desim.constraints import rows
from desim.errors import AlgorithmError
from desim.stacked.values import Stacked

RNG = np.random.default_rng(0)
X, W, MATRIX = RNG.normal(size=(4, 4)).astype(np.float32), RNG.random(4), RNG.normal(size=(4, 4))  # Axes alike.


def with_changes(x, w):
    y, v = np.zeros_like(x), w
    y[1:3] = x[:2]
    y[0] = w
    y += x
    y[x > 0] = 7
    y.reshape(2, 2)[1] *= 2
    v += 1
    return y * v * w


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: w * x - 0.1 * x / (1 + w),
        lambda x, w: x * np.sqrt(w),
        lambda x, w: x / len(x) + MATRIX[0] * w,
        lambda x, w: x * np.minimum(1, 0.5 / np.linalg.norm(x)),
        lambda x, w: np.where(w > 0.3, x, 0) + np.clip(x, -w, 1),
        lambda x, w: MATRIX @ x + x @ MATRIX + x.dot(x),
        lambda x, w: x - x.mean() + np.sum(x) * np.max(x) - x[2],
        lambda x, w: np.concatenate([x[np.argsort(x)[:2]], np.cumsum(x)]),
        lambda x, w: np.outer(x, x).T.sum(axis=0) + (x[:, None] * x).ravel()[:4],
        lambda x, w: sum(x) + np.linalg.svd(x.reshape(2, 2))[1],
        with_changes,
    ],
)
def test_it_acts_as_each_clients_own(function):
    expected = np.array([function(x, float(w)) for x, w in zip(X, W, strict=True)])
    result = function(Stacked(X.copy()), Stacked(W.copy(), plain=True)).rows
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "use", [bool, float, hash, np.array, lambda v: MATRIX[v], lambda v: max(v, 0), lambda v: np.zeros(4).__iadd__(v)]
)
def test_what_needs_one_clients_value_is_refused(use):
    with pytest.raises(AlgorithmError, match="stacked engine"):
        use(Stacked(np.arange(4)))


@pytest.mark.parametrize("constraint", [ds.L2Ball(1.5), ds.L1Ball(2), ds.Simplex(), ds.Box(-0.5, 1).fit([X[0]])])
@pytest.mark.parametrize("odd", [0.0, 1e25, np.nan])
def test_sets_treat_rows_as_they_treat_points(constraint, odd):
    points = np.vstack([X, X / 10, np.full(4, odd, np.float32)])
    with np.errstate(all="ignore"):
        for together, alone in ((rows.project, constraint.project), (rows.oracle, constraint.oracle)):
            result = together(constraint, points)
            assert result.dtype == np.float32
            np.testing.assert_allclose(result, [alone(point) for point in points], atol=1e-6)
