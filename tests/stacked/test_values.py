"""A stacked value must give, for each client, what that client's own value gives."""

import copy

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


def with_views(x, w):
    y, twin = x.copy(), copy.copy(x)
    (head, tail), flipped = np.split(y, 2), np.flip(y)
    head += 1
    y *= 2
    twin += 1
    np.add(w, 1, out=twin)
    return flipped + np.tile(tail, 2) + x + twin


def with_a_view_of_its_own(x):
    half = x.reshape(2, 2)[x.argmax() % 2]
    x += 1
    return half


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
        lambda x, w: x * ((w > 0.2) + (w > 0.1) - ((w > 0.3) & (w < 0.9))) * abs(-w) * round(w, 1),
        lambda x, w: x * np.add(w, 1) * 2 ** -round(3 * w) + x.sum().item(),
        lambda x, w: np.where(x, w, 0),
        lambda x, w: 2 * x if isinstance(x, np.ndarray) and np.isscalar(w) else x,
        with_changes,
        with_views,
    ],
)
def test_it_acts_as_each_clients_own(function):
    expected = np.array([function(x, float(w)) for x, w in zip(X, W, strict=True)])
    result = function(Stacked(X.copy()), Stacked(W.copy(), plain=True)).rows
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "use",
    [
        *(bool, float, hash, np.array, lambda v: MATRIX[v], lambda v: max(v, 0), lambda v: 2 ** (30 * v)),
        *(lambda v: np.zeros(4).__iadd__(v), lambda v: np.add.at(np.zeros(4), v, 1)),
    ],
)
def test_what_needs_one_clients_value_is_refused(use):
    with pytest.raises(AlgorithmError, match="stacked engine"):
        use(Stacked(np.arange(4), plain=True))


@pytest.mark.parametrize(
    "change", [lambda x: np.copyto(np.zeros(4), x), lambda x: x.cumsum(out=np.zeros(4)), with_a_view_of_its_own]
)
def test_a_change_that_would_reach_the_wrong_clients_is_refused(change):
    with pytest.raises(ValueError, match="read-only"):
        change(Stacked(np.eye(4)))


@pytest.mark.parametrize("constraint", [ds.L2Ball(1.5), ds.L1Ball(2), ds.Simplex(), ds.Box(-0.5, 1).fit([X[0]])])
@pytest.mark.parametrize("odd", [0.0, 1e25, np.nan])
def test_sets_treat_rows_as_they_treat_points(constraint, odd):
    points = np.vstack([X, X / 10, np.full(4, odd, np.float32)])
    with np.errstate(all="ignore"):
        for together, alone in ((rows.project, constraint.project), (rows.oracle, constraint.oracle)):
            result = together(constraint, points)
            assert result.dtype == np.float32
            np.testing.assert_allclose(result, [alone(point) for point in points], atol=1e-6)
