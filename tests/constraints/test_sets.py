"""Every set against cvxpy, and the contract that they share."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pytest

import desim as ds

_rng = np.random.default_rng(0)
LOW, HIGH = -_rng.random(16), _rng.random(16)
A, B = _rng.standard_normal((70, 16)), _rng.random(70) + 0.1
A_FLAT, B_FLAT = np.vstack([-np.eye(16), np.ones(16), -np.ones(16)]), np.r_[np.zeros(16), 1, -1]


def matrix(x, shape):
    return cp.reshape(x, shape, order="C")


def symmetric(x):
    square = cp.Variable((4, 4), PSD=True)
    return [square == matrix(x, (4, 4)), cp.trace(square) <= 1.5]


SETS = {
    "l1": (ds.L1Ball(2), lambda x: [cp.norm1(x) <= 2]),
    "l2": (ds.L2Ball(2), lambda x: [cp.norm2(x) <= 2]),
    "simplex": (ds.Simplex(), lambda x: [x >= 0, cp.sum(x) == 1]),
    "box": (ds.Box(LOW, HIGH), lambda x: [x >= LOW, x <= HIGH]),
    "cube": (ds.Box(-1, 0.5).fit([np.zeros(16)]), lambda x: [x >= -1, x <= 0.5]),
    "nuclear": (ds.NuclearBall(2, (2, 8)), lambda x: [cp.normNuc(matrix(x, (2, 8))) <= 2]),
    "tall nuclear": (ds.NuclearBall(2, (8, 2)), lambda x: [cp.normNuc(matrix(x, (8, 2))) <= 2]),
    "spectral": (ds.SpectralBall(2, (8, 2)), lambda x: [cp.sigma_max(matrix(x, (8, 2))) <= 2]),
    "trace": (ds.TraceBall(1.5, (4, 4)), symmetric),
    "polytope": (ds.Polytope(A, B), lambda x: [A @ x <= B]),
    "flat polytope": (ds.Polytope(A_FLAT, B_FLAT), lambda x: [x >= 0, cp.sum(x) == 1]),
    "product": (
        ds.Product([ds.SpectralBall(1), ds.L1Ball(0.5)]).fit([np.zeros((3, 2, 2)), np.zeros(4)]),
        lambda x: [cp.sigma_max(matrix(x[:12], (3, 4))) <= 1, cp.norm1(x[12:]) <= 0.5],
    ),
}
each_set = pytest.mark.parametrize("name", SETS)


@each_set
def test_oracle_and_projection_agree_with_cvxpy(name):
    constraint, rules = SETS[name]
    x, given = cp.Variable(16), cp.Parameter(16)
    linear = cp.Problem(cp.Minimize(given @ x), rules(x))
    nearest = cp.Problem(cp.Minimize(cp.sum_squares(x - given)), rules(x))
    rng = np.random.default_rng(1)
    for scale, dtype in itertools.product([0.05, 1, 5], [np.float64, np.float32]):
        point = (scale * rng.standard_normal(16)).astype(dtype)
        given.value = point.astype(float)
        vertex = constraint.oracle(point)
        assert vertex @ point == pytest.approx(linear.solve(cp.CLARABEL), rel=1e-5, abs=1e-6)
        assert constraint.violation(vertex) < 1e-5
        nearest.solve(cp.CLARABEL)
        np.testing.assert_allclose(constraint.project(point), x.value, atol=5e-4)


@each_set
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_contract(name, dtype):
    constraint = SETS[name][0]
    point = np.random.default_rng(2).standard_normal(16).astype(dtype)
    point.flags.writeable = False
    vertex = constraint.oracle(point)
    assert vertex.dtype == constraint.project(point).dtype == dtype
    assert constraint.violation(constraint.oracle(np.zeros(16, dtype))) < 1e-6
    assert np.linalg.norm(vertex - constraint.oracle(-point)) <= constraint.diameter * (1 + 1e-6)
    for scale in (1e-30, 1e30):
        np.testing.assert_allclose(constraint.oracle(point * dtype(scale)), vertex, atol=1e-4)
    copy = pickle.loads(pickle.dumps(constraint))
    assert repr(copy) == repr(constraint) and " at 0x" not in repr(copy)
    np.testing.assert_array_equal(copy.oracle(point), vertex)


@each_set
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_diverged_input_comes_back_as_nan(name, poison):
    point = np.ones(16)
    point[3] = poison
    with np.errstate(all="ignore"):
        assert np.isnan(SETS[name][0].oracle(point)).any()
        assert np.isnan(SETS[name][0].project(point)).any()


def test_a_huge_point_still_projects_onto_the_boundary():
    point = np.array([1e20, -3.0, 1e19])
    np.testing.assert_allclose(ds.L1Ball(2).project(point), [2, 0, 0])
    np.testing.assert_allclose(ds.L2Ball(2).project(np.float32([3e30, 4e30])), [1.2, 1.6], rtol=1e-6)


@pytest.mark.parametrize("rank", [1, 3, 150])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_low_rank_oracles_match_full_decompositions_and_repeat(rank, dtype):
    rng = np.random.default_rng(rank)
    direction = (rng.standard_normal((150, rank)) @ rng.standard_normal((rank, 170))).astype(dtype)
    ball = ds.NuclearBall(1, direction.shape)
    vertex = ball.oracle(direction.ravel())
    assert vertex @ direction.ravel() == pytest.approx(-np.linalg.norm(direction, 2), rel=1e-5)
    np.testing.assert_array_equal(vertex, ball.oracle(direction.ravel()))
    square = direction[:, :150]
    lowest = np.linalg.eigvalsh((square + square.T) / 2)[0]
    assert ds.TraceBall(1, square.shape).oracle(square.ravel()) @ square.ravel() == pytest.approx(lowest, rel=1e-5)
    spectral = ds.SpectralBall(1, direction.shape).oracle(direction.ravel())
    assert spectral @ direction.ravel() == pytest.approx(-np.linalg.norm(direction, "nuc"), rel=1e-4)
    assert np.linalg.matrix_rank(spectral.reshape(direction.shape), tol=1e-3) == rank


def test_diameters_are_reached():
    assert ds.Polytope([[-1, 0], [0, -1], [4, 3]], [0, 0, 12]).diameter == pytest.approx(5)
    assert ds.Polytope(A_FLAT, B_FLAT).diameter == pytest.approx(2**0.5)
    for name in ("l1", "l2", "box", "cube", "nuclear", "spectral", "product"):
        constraint, direction = SETS[name][0], np.random.default_rng(3).standard_normal(16)
        apart = np.linalg.norm(constraint.oracle(direction) - constraint.oracle(-direction))
        assert apart == pytest.approx(constraint.diameter)


@pytest.mark.parametrize("kind", ["spectral", "l2", "linf", "l1", "nuclear"])
def test_per_layer_vertices_have_the_stated_length(kind):
    rng = np.random.default_rng(4)
    layers = [rng.standard_normal((4, 2, 3, 3)), rng.standard_normal(4), np.zeros((3, 5)), np.zeros(3)]
    vertex = ds.PerLayer(kind, 6).fit(layers).oracle(rng.standard_normal(94))
    lengths = [np.linalg.norm(part) for part in np.split(vertex, [72, 76, 91])]
    assert lengths == pytest.approx([6 * np.linalg.norm(layers[0]), 6 * np.linalg.norm(layers[1]), 6, 6])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ds.Polytope([[1], [-1]], [0, -1]), "empty"),
        (lambda: ds.Polytope([[1, 0], [-1, 0]], [1, 1]), "unbounded"),
        (lambda: ds.Polytope([[1, 0], [0, 1], [-1, 0]], [1, 1, 1]), "unbounded"),
        (lambda: ds.Polytope([[1], [-1]], [1]), "one b for each"),
        (lambda: ds.Polytope([[1], [-1]], [1, np.nan]), "finite"),
        (lambda: ds.Polytope([[1], [-1]], [1, 1]).fit([np.zeros(2)]), "1 columns"),
        (lambda: ds.L1Ball(0), "positive"),
        (lambda: ds.Box(1, 0), "empty"),
        (lambda: ds.Box([0, 0], [1, 1, 1]), "as many"),
        (lambda: ds.Box([0, 0], 1).fit([np.zeros(3)]), "model has 3"),
        (lambda: ds.NuclearBall(1).fit([np.zeros(4)]), "shape="),
        (lambda: ds.NuclearBall(1).fit([np.zeros((2, 2)), np.zeros(2)]), "PerLayer"),
        (lambda: ds.SpectralBall(1, (2, 3)).fit([np.zeros(4)]), "6 entries"),
        (lambda: ds.TraceBall(1).fit([np.zeros((2, 3))]), "square"),
        (lambda: ds.Product([ds.L2Ball(1)]).fit([np.zeros(2), np.zeros(2)]), "2 parameter arrays"),
        (lambda: ds.PerLayer("spectrum"), "Did you mean 'spectral'"),
        (lambda: ds.PerLayer().oracle(np.ones(3)), "fit"),
    ],
)
def test_refusals_name_the_cause(attempt, message):
    with pytest.raises(ds.DesimError, match=message):
        attempt()
