"""Robust rules: against SciPy, scikit-learn and ByzFL, and in the methods that take them."""

import importlib.util
import sys
from types import ModuleType

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.neighbors import NearestNeighbors
from support import algorithm, centres, simulate

import desim as ds
from desim.client.merging import Merging

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")
RULES = [ds.TrimmedMean(1), ds.NearestNeighbours(1), ds.Clipped(1), ds.Median(), ds.GeometricMedian(), ds.Krum(1)]


def merged(rule, values, weights=None, own=None):
    weights = np.ones(len(values)) if weights is None else weights
    return Merging(None).merge(rule, list(values), weights, values[0] if own is None else own)


def cases():
    for seed, (count, b) in enumerate([(3, 1), (6, 0), (8, 2), (9, 4), (20, 4)]):
        values = centres(count, 7, seed)
        values[count - b :] = 30 * values[-1]  # Liars often agree.
        yield values, b


@pytest.mark.parametrize(("values", "b"), list(cases()))
def test_the_rules_agree_with_scipy_and_scikit_learn(values, b):
    count = len(values)
    assert merged(ds.TrimmedMean(b), values) == pytest.approx(stats.trim_mean(values, (b + 1e-9) / count))
    assert merged(ds.Median(), values) == pytest.approx(np.median(values, axis=0))
    distances, nearest = NearestNeighbors(n_neighbors=count - b).fit(values).kneighbors(values)
    assert merged(ds.NearestNeighbours(b), values) == pytest.approx(values[nearest[0]].mean(0))
    assert merged(ds.Krum(b), values) == pytest.approx(values[np.square(distances).sum(1).argmin()])

    def total_distance(point):
        return np.linalg.norm(values - point, axis=1).sum()

    best = optimize.minimize(total_distance, values.mean(0))
    assert total_distance(merged(ds.GeometricMedian(), values)) <= best.fun * (1 + 1e-6)


@pytest.fixture
def byzfl(monkeypatch):
    """Its rules alone, after `pip install --no-deps byzfl`. The package's own __init__ imports much more."""
    if (spec := importlib.util.find_spec("byzfl")) is None:
        pytest.skip("needs byzfl")
    package = ModuleType("byzfl")
    package.__path__ = spec.submodule_search_locations
    monkeypatch.setitem(sys.modules, "byzfl", package)
    return importlib.import_module("byzfl.aggregators.aggregators")


@pytest.mark.parametrize(("values", "b"), list(cases()))
def test_the_rules_agree_with_byzfl(byzfl, values, b):
    radius = float(np.sort(np.linalg.norm(values - values[0], axis=1))[-max(1, 2 * b)])
    clipping = byzfl.CenteredClipping(tau=radius)
    clipping.m = values[0] + 1e-300  # Its constructor refuses every centre.
    for ours, theirs in [
        (ds.TrimmedMean(b), byzfl.TrMean(b)),
        (ds.Median(), byzfl.Median()),
        (ds.NearestNeighbours(b), byzfl.MoNNA(b)),
        (ds.Krum(b), byzfl.Krum(b)),
        (ds.Clipped(b), clipping),
    ]:
        with np.errstate(divide="ignore"):
            assert merged(ours, values) == pytest.approx(theirs(values), abs=1e-12)
    converged = byzfl.GeometricMedian(nu=1e-12, T=3000)(values)
    assert merged(ds.GeometricMedian(), values) == pytest.approx(converged, abs=1e-3)


def test_weights_count_among_the_values_that_are_kept():
    values, weights = np.array([[0.0], [1], [-2], [4], [100]]), [5, 1, 2, 1, 1]
    assert merged(ds.TrimmedMean(1), values, weights) == pytest.approx((1 + 4) / 7)
    assert merged(ds.NearestNeighbours(1), values, weights) == pytest.approx((1 - 4 + 4) / 9)
    assert merged(ds.Clipped(1), values, weights) == pytest.approx((1 - 4 + 4 + 4) / 10)
    assert merged(ds.Median(), values, weights) == merged(ds.GeometricMedian(), values, weights) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_wild_values_leave_the_result_near_the_honest_ones(rule, dtype):
    honest = centres(4, 6).astype(dtype).reshape(4, 2, 3)
    for wild in (np.nan, np.inf, -np.inf, np.finfo(dtype).max, np.finfo(dtype).max ** 0.49, 1e9):
        result = merged(rule, [*honest, np.full((2, 3), wild, dtype)])
        assert (result.dtype, result.shape) == (dtype, (2, 3))
        assert np.abs(result).max() <= np.abs(honest).max()


def test_a_value_that_gives_itself_away_counts_as_one_of_the_b():
    values = np.array([0.0, 1, 5, np.nan])
    for rule in (ds.TrimmedMean(1), ds.NearestNeighbours(1)):
        assert merged(rule, values) == pytest.approx(2)


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_with_too_few_values_a_node_keeps_its_own_and_the_run_says_so(rule):
    run = simulate(ds.DGD(1.0, aggregator=rule), ds.complete(2), rounds=3)
    assert run.models["a"] == pytest.approx(centres(2))
    assert "too few values in 100% of its merges" in run.info["algorithms"][0]["health"]["aggregator"]


def methods(rule):
    kinds = [ds.DGD, ds.PSGD, ds.DPPSGD, ds.CHOCO, ds.FrankWolfe, ds.GradientTracking, ds.EXTRA, ds.ExactDiffusion]
    kinds += [ds.DPDOPFO, ds.FedAvg, ds.Swarm, ds.RotatingDPFedAvg]
    return {kind.__name__: kind(aggregator=rule) for kind in kinds} | {
        "PrivateDSGD": ds.PrivateDSGD(50.0, aggregator=rule),
        "RobustDPDOPFO": ds.RobustDPDOPFO(running_sums=False, aggregator=rule),
    }


def play(algorithms, *faults, rounds=6):
    network, problem = ds.Network(ds.complete(6), faults=faults), ds.Quadratic(centres(6) + 3, ds.L2Ball(10))
    return ds.run(ds.Scenario(network, problem, algorithms, rounds))


def test_allowing_for_no_liars_is_the_plain_mean_in_every_method():
    plain, ruled = (play(methods(rule), rounds=3) for rule in (None, ds.TrimmedMean(0)))
    for label in plain.labels:
        assert ruled.models[label] == pytest.approx(plain.models[label]), label


@pytest.mark.parametrize("wild", [np.nan, 1e200])
def test_a_wild_liar_ends_plain_methods_in_good_order_and_not_those_with_a_rule(wild):
    liar, rule = ds.Byzantine(1, lambda x: wild), ds.NearestNeighbours(1)  # It leads in the second round.
    ruled = play(methods(rule) | {"gossip": ds.GossipLearning(aggregator=rule)}, liar)
    assert (ruled.summary.status == "complete").all()
    assert (ruled.summary.loss < ruled.curve().loss[0]).all()
    if np.isnan(wild):
        others = [ds.ADMM, ds.PushPull, ds.GradientPush, ds.SCAFFOLD, ds.FedBuff, ds.LocalSGD, ds.DiLoCo]
        plain = play(methods(None) | {kind.__name__: kind() for kind in others}, liar)
        assert (plain.summary.status == "diverged").all()
        assert "Liars may be the cause" in plain.info["algorithms"][0]["health"]["no_result"]


def test_four_liars_of_twenty_ruin_the_mean_and_not_nearest_neighbours():
    def dgd(rule, attack=None):
        faults = [ds.Byzantine(range(4), attack)] if attack else []
        return ds.DGD(0.5, aggregator=rule, network=ds.Network(ds.complete(20), faults=faults))

    attacks = ["noise", "dissensus"]  # benchmarks/liars.py has every attack, over a whole run.
    algorithms = {attack: dgd(ds.NearestNeighbours(4), attack) for attack in attacks}
    algorithms |= {"clean": dgd(None), "mean, noise": dgd(None, "noise"), "mean, dissensus": dgd(None, "dissensus")}
    problem = ds.Logistic(ds.digits(), ds.Dirichlet(1.0))
    run = ds.run(ds.Scenario(ds.Network(ds.complete(20)), problem, algorithms, 30, evaluation=ds.Evaluation(every=30)))
    accuracy = run.summary.set_index("algorithm").accuracy
    assert (accuracy[["mean, noise", "mean, dissensus"]] < 0.5).all()
    assert accuracy["clean"] > 0.8
    assert (accuracy[attacks] > accuracy["clean"] - 0.03).all()


class Highest(ds.Aggregator):
    def combine(self, values, weights, own):
        return values.max(axis=0)


def test_your_own_rule_serves_your_own_algorithm():
    def body(client):
        client.broadcast(x=centres(3)[client.id], number=client.id)
        inbox = yield client.gather()
        assert inbox.mix("number", aggregator=ds.Median()) == 1
        assert client.aggregate(ds.Median(), [1, 2, 9], own=0) == 2
        client.report(inbox.mix("x"))

    run = simulate(type(algorithm(body))(aggregator=Highest()), ds.complete(3), rounds=1)
    assert (run.models["a"] == centres(3).max(0)).all()
    assert "aggregator=Highest()" in run.info["algorithms"][0]["settings"]


def test_an_aggregator_that_is_never_applied_is_a_sign_of_trouble():
    def body(client):
        client.report((yield client.train(client.initial_model, 0.1)))

    run = simulate(algorithm(body, aggregator=ds.Median()))
    assert "Median() was never applied" in run.info["algorithms"][0]["health"]["aggregator"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ds.DGD(aggregator="median"), "a ds.Aggregator"),
        (lambda: ds.DGD(aggregator=ds.Median), "a ds.Aggregator"),
        (lambda: ds.Krum(0.2), "the liars to allow for"),
        (lambda: ds.GradientPush(aggregator=ds.Median()), "exact sums"),
        (lambda: ds.LocalSGD(aggregator=ds.Median()), "exact sums"),
        (lambda: ds.RobustDPDOPFO(aggregator=ds.Median()), "running_sums=False"),
        (lambda: ds.Swarm(merge="median", aggregator=ds.Median()), "not both"),
        (lambda: ds.DGD(aggregator=type("Bad", (Highest,), {"combine": lambda *_: None})()), "Bad.combine must return"),
    ],
)
def test_a_bad_aggregator_is_named(make, message):
    with pytest.raises(ds.DesimError, match=message):
        simulate(make())


@pytest.mark.parametrize("in_mix", [True, False])
def test_the_stacked_engine_refuses_a_rule_and_never_passes_over_it(in_mix):
    def body(client):
        x, rule = client.initial_model, ds.Median()
        client.broadcast(x=x)
        inbox = yield client.gather()
        client.report(inbox.mix("x", aggregator=rule) if in_mix else client.aggregate(rule, [x, x, x], own=x))

    with pytest.raises(ds.DesimError, match=r"stacked engine.*aggregat"):
        simulate(algorithm(body, stackable=True), engine="stacked")
