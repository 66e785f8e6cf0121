import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from support import simulate

import desim as ds
from desim.problems.base import Batch

SITES = ["0", "1", "2"]
RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(90, 4))
TARGETS = FEATURES @ [1, -2, 0, 3] + RNG.normal(size=90)
NUMBERS = ds.Dataset("numbers", FEATURES[:60], TARGETS[:60], FEATURES[60:], TARGETS[60:])
PROBLEMS = [
    ds.Logistic(ds.digits([3, 8]), ds.Dirichlet(1), ridge=0.1),
    ds.Logistic(ds.digits([1, 2, 7]), ds.Dirichlet(1), intercept=True),
    ds.LeastSquares(NUMBERS, ds.Dirichlet(1)),
]


@pytest.mark.parametrize("problem", PROBLEMS)
def test_gradients_are_the_derivative_of_the_loss(problem):
    objective = problem.build(SITES, 0)
    x = 0.1 * np.random.default_rng(1).normal(size=len(objective.initial_model))
    batches = [Batch(client, 1, np.arange(records), 0) for client, records in enumerate(objective.records)]
    expected = approx_fprime(x, lambda point: objective.losses(point[None], 1)[0], 1e-7)
    np.testing.assert_allclose(objective.gradients(np.tile(x, (3, 1)), batches).mean(axis=0), expected, atol=1e-5)


@pytest.mark.parametrize("problem", PROBLEMS[1:])
@pytest.mark.parametrize("norm", [1, 2])
def test_clipped_sums_equal_a_loop_over_records(problem, norm):
    objective = problem.build(SITES, 0)
    x = 0.1 * np.random.default_rng(1).normal(size=(1, len(objective.initial_model)))
    singles = [objective.gradients(x, [Batch(1, 1, np.array([row]), 0)])[0] for row in range(5)]
    expected = sum(g * min(1, 2 / np.linalg.norm(g, norm)) for g in singles)
    batches = [Batch(1, 1, np.arange(5), 0), Batch(0, 1, np.arange(0), 0)]
    sums = objective.clipped_sums(np.vstack([x, x]), batches, 2, norm)
    np.testing.assert_allclose(sums, [expected, 0 * expected], atol=1e-12)


def test_scores_and_the_comparator_equal_scikit_learns():
    data = ds.digits()
    objective = ds.Logistic(data, ridge=0.01).build(["0"], 0)
    fitted = LogisticRegression(C=100 / len(data.targets), fit_intercept=False, tol=1e-10, max_iter=2000)
    x = fitted.fit(data.features, data.targets).coef_.T.reshape(1, -1)
    best = log_loss(data.targets, fitted.predict_proba(data.features)) + 0.005 * (x**2).sum()
    assert objective.losses(x, 1)[0] == pytest.approx(best)
    assert objective.comparators(3).dynamic == pytest.approx([best] * 3, abs=1e-7)
    test_loss, accuracy = objective.test_scores(x)
    assert test_loss[0] == pytest.approx(log_loss(data.test_targets, fitted.predict_proba(data.test_features)))
    assert accuracy[0] == fitted.score(data.test_features, data.test_targets)


def test_the_constrained_comparator_equals_cvxpys():
    import cvxpy as cp

    data, w = ds.digits([3, 8]), cp.Variable(64)
    loss = cp.sum(cp.logistic(-cp.multiply(2 * data.targets - 1, data.features @ w))) / len(data.targets)
    best = cp.Problem(cp.Minimize(loss), [cp.norm1(w) <= 5]).solve()
    found = ds.Logistic(data, constraint=ds.L1Ball(5)).build(["0"], 0).comparators(1)
    assert found.gap < 1e-6 and found.dynamic[0] == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("split", [ds.IID(), ds.Shards(2), *map(ds.Dirichlet, (0.001, 0.5, 10_000))])
def test_a_split_gives_each_record_to_one_client_and_each_client_some(split):
    shares = split.divide(ds.digits(), list(map(str, range(50))), 3)
    assert sorted(np.concatenate(shares)) == list(range(1438)) and min(map(len, shares)) >= 1
    run = simulate(
        ds.RobustDPDOPFO(5.0), ds.ring(50), problem=ds.Logistic(ds.digits([0, 1]), split, ds.L2Ball(3)), rounds=3
    )
    assert np.isfinite(run.metrics.loss).all()


def test_dirichlets_alpha_sets_how_lopsided_clients_are():
    def largest_class_share(split):
        data = ds.digits()
        return np.mean([np.bincount(data.targets[rows]).max() / len(rows) for rows in split.divide(data, SITES * 3, 0)])

    assert largest_class_share(ds.Dirichlet(10_000)) < 0.13 < 0.2 < largest_class_share(ds.Dirichlet(0.5))
    assert largest_class_share(ds.Dirichlet(0.001)) > 0.6


def test_more_clients_than_records_is_refused():
    with pytest.raises(ValueError, match=r"more clients \(61\) than training records \(60\)"):
        simulate(ds.DGD(), ds.ring(61), problem=ds.LeastSquares(NUMBERS))
