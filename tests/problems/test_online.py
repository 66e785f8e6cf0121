"""The online problems, against brute force and cvxpy."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import desim as ds
from desim.problems.base import Batch

SITES = ["a", "b", "c"]
_rng = np.random.default_rng(0)
CENTRES = _rng.standard_normal((3, 4))
MATRIX = np.outer(_rng.standard_normal(4), _rng.standard_normal(5))
FEATURES = _rng.standard_normal((60, 4))
NO_TEST = np.empty((0, 4)), np.empty(0)
REGRESSION = ds.Dataset("line", FEATURES, FEATURES @ [1, -2, 0, 1] + _rng.standard_normal(60), *NO_TEST)
CLASSES = ds.Dataset("abc", FEATURES, FEATURES[:, :3].argmax(axis=1), *NO_TEST, classes=("a", "b", "c"))

PROBLEMS = {
    "drifting": ds.DriftingQuadratic(CENTRES, ds.L1Ball(1), drift=0.2, shifts=[3]),
    "completion": ds.MatrixCompletion(MATRIX, ds.NuclearBall(0.5), entries=4),
    "regression": ds.Streamed(ds.LeastSquares(REGRESSION, constraint=ds.L1Ball(1)), records=5, shifts=[3]),
    "softmax": ds.Streamed(ds.Logistic(CLASSES, constraint=ds.L2Ball(2), ridge=0.1), records=5, shifts=[3]),
}


def whole_batches(objective, round):
    return [Batch(client, round, np.arange(count), 0) for client, count in enumerate(objective.records)]


def gradient(objective, model, round):
    return objective.gradients(np.tile(model, (3, 1)), whole_batches(objective, round))


@pytest.mark.parametrize("name", PROBLEMS)
def test_gradients_are_those_of_the_rounds_loss(name):
    objective = PROBLEMS[name].build(SITES, 0)
    model = np.random.default_rng(1).standard_normal(len(objective.initial_model))
    nudges = 1e-6 * np.eye(len(model))
    for round in (1, 4):
        slopes = (objective.losses(model + nudges, round) - objective.losses(model - nudges, round)) / 2e-6
        np.testing.assert_allclose(gradient(objective, model, round).mean(axis=0), slopes, atol=1e-7)
    assert not np.allclose(gradient(objective, model, 1), gradient(objective, model, 2))
    # Clients reach rounds in any order.
    np.testing.assert_array_equal(gradient(PROBLEMS[name].build(SITES, 0), model, 4), gradient(objective, model, 4))


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("norm", [1, 2])
def test_each_record_is_clipped_alone(name, norm):
    objective = PROBLEMS[name].build(SITES, 0)
    model = np.ones((1, len(objective.initial_model)))
    alone = [objective.gradients(model, [Batch(1, 2, np.array([row]), 0)]) for row in range(objective.records[1])]
    alone = [(each - objective.ridge * model)[0] for each in alone]
    expected = sum(each * min(1, 0.3 / np.linalg.norm(each, norm)) for each in alone)
    np.testing.assert_allclose(objective.clipped_sums(model, whole_batches(objective, 2)[1:2], 0.3, norm)[0], expected)
    assert not objective.clipped_sums(model, [Batch(1, 2, np.empty(0, int), 0)], 0.3, norm).any()


@pytest.mark.parametrize("name", ["drifting", "completion", "regression"])
def test_comparators_agree_with_cvxpy(name):
    objective = PROBLEMS[name].build(SITES, 0)
    zero = np.zeros(len(objective.initial_model))
    x = cp.Variable(len(zero))
    feasible = [cp.normNuc(cp.reshape(x, (4, 5), order="C")) <= 0.5 if name == "completion" else cp.norm1(x) <= 1]
    losses = []
    for round in range(1, 5):  # Each loss is quadratic, so gradients at the unit vectors give all of it.
        slope = gradient(objective, zero, round).mean(axis=0)
        hessian = np.array([gradient(objective, axis, round).mean(axis=0) - slope for axis in np.eye(len(zero))])
        curvature = cp.quad_form(x, cp.psd_wrap((hessian + hessian.T) / 2))
        losses.append(objective.losses(zero[None], round)[0] + slope @ x + curvature / 2)
    found = objective.comparators(4)
    each_best = [cp.Problem(cp.Minimize(loss), feasible).solve(cp.CLARABEL) for loss in losses]
    np.testing.assert_allclose(found.dynamic, each_best, atol=1e-6)
    assert found.static.sum() == pytest.approx(cp.Problem(cp.Minimize(sum(losses)), feasible).solve(cp.CLARABEL), 1e-5)


def test_exact_variation_equals_a_search_of_every_vertex():
    objective = PROBLEMS["drifting"].build(SITES, 0)
    centres = [-gradient(objective, np.zeros(4), round) for round in range(1, 8)]
    vertices = np.vstack([np.eye(4), -np.eye(4)])[:, None]
    losses = [0.5 * np.square(vertices - each).sum(axis=2) for each in centres]
    moves = [np.linalg.norm(after - before, axis=1).max() for before, after in itertools.pairwise(centres)]
    np.testing.assert_allclose(centres[0], CENTRES)
    assert moves[2:] == pytest.approx([0.2] * 4) and 0.8 <= moves[1] <= 1.2
    assert objective.facts(6) == {
        "H_T": pytest.approx(np.abs(np.diff(losses, axis=0)).max(axis=(1, 2)).sum()),
        "D_T": pytest.approx(sum(moves)),
        "variation_exact": True,
    }


def test_estimated_variation_is_marked_and_a_little_low():
    objective = PROBLEMS["regression"].build(SITES, 0)
    # The change of gradient is affine in the model, so its norm peaks at a vertex.
    vertices = np.vstack([np.eye(4), -np.eye(4)])
    gradients = np.array([[gradient(objective, vertex, round) for vertex in vertices] for round in range(1, 8)])
    exact = np.linalg.norm(np.diff(gradients, axis=0), axis=3).max(axis=(1, 2)).sum()
    facts = objective.facts(6)
    assert facts["variation_exact"] is False and facts["H_T"] > 0
    assert 0.7 * exact < facts["D_T"] <= exact + 1e-9


def test_a_shift_moves_the_optimum_of_a_stream():
    objective = ds.Streamed(ds.LeastSquares(REGRESSION, intercept=True), shifts=[2, 3]).build(SITES, 0)
    mean_targets = [-gradient(objective, np.zeros(5), round)[:, -1].mean() for round in (2, 3)]
    assert (
        mean_targets[0] < np.quantile(REGRESSION.targets, 0.4) < np.quantile(REGRESSION.targets, 0.6) < mean_targets[1]
    )


def test_corollary_step():
    variation = PROBLEMS["drifting"].build(SITES, 0).facts(400)["H_T"]
    assert ds.corollary_step(PROBLEMS["drifting"], 3, 400, beta=0.5) == pytest.approx(0.025 * (variation + 1) ** 0.5)
    assert ds.corollary_step(ds.Quadratic(CENTRES), 3, 400) == 0.05
    assert ds.corollary_step(PROBLEMS["drifting"], SITES, 2, beta=10) == 1


@pytest.mark.parametrize("dimension", [(), (1,), (2,), (2, 2)])
def test_drift_works_in_any_dimension(dimension):
    objective = ds.DriftingQuadratic(np.ones((3, *dimension)), drift=0.1).build(SITES, 0)
    assert 0.5 < objective.facts(10)["D_T"] <= 1 + 1e-12
    assert objective.comparators(10).dynamic == pytest.approx(0)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ds.corollary_step(ds.DriftingQuadratic(CENTRES), 3, 10), "bounded set"),
        (lambda: ds.DriftingQuadratic(CENTRES).build(["a"], 0), "3 centres for 1"),
        (lambda: ds.DriftingQuadratic(CENTRES, drift=3), "raise orbit"),
        (lambda: ds.DriftingQuadratic(CENTRES, shifts=5), "list of rounds"),
        (lambda: ds.DriftingQuadratic(CENTRES, shifts=[5, 5]), "twice"),
        (lambda: ds.MatrixCompletion([1, 2]), "two axes"),
        (lambda: ds.MatrixCompletion(MATRIX, entries=21), "only 20"),
        (lambda: ds.Streamed(ds.Quadratic(CENTRES)), "Logistic"),
    ],
)
def test_refusals_name_the_cause(attempt, message):
    with pytest.raises(ds.DesimError, match=message):
        attempt()
