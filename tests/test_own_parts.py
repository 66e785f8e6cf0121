"""A user's problem, split, compressor, distribution and mixing, through public names alone."""

import networkx as nx
import numpy as np
import pytest
from scipy import stats
from support import algorithm, centres, journeys, rows, simulate

import desim as ds

C = centres(5)
SCENARIO = """
import networkx as nx
import numpy as np
import desim as ds

class Bowls(ds.Problem):
    dimension = 4
    def loss(self, client, x):
        return ((x - client) ** 2).sum() / 2
    def gradient(self, client, x):
        return x - client

class Runs(ds.Split):
    def assign(self, data, sites, rng):
        return np.array_split(np.arange(len(data.targets)), len(sites))

class Halves(ds.Compression):
    def encode(self, x, rng):
        return x.astype(np.float16), 2 * len(x)

def timid(round, graph):
    return np.eye(3) - nx.laplacian_matrix(graph) / (3 + round)

def scenario(own_problem: bool = True):
    problem = Bowls() if own_problem else ds.Logistic(ds.digits([0, 1]), Runs())
    return ds.Scenario(ds.Network(ds.ring(3), mixing=timid), problem, {"a": ds.DGD(compression=Halves())}, rounds=3)
"""


class Bowls(ds.Problem):
    """ds.Quadratic, less a constant that makes the loss negative."""

    dimension, convex, constraint = 3, True, ds.L2Ball(0.2)

    def loss(self, client, x):
        return np.square(x - C[client]).sum() / 2 - 100

    def gradient(self, client, x):
        x -= C[client]  # In place, which must harm nothing.
        return x


def test_all_run_from_a_file_in_a_sweep(tmp_path):
    (path := tmp_path / "mine.py").write_text(SCENARIO)
    sweep = ds.sweep(path, {"own_problem": [True, False]}, out=tmp_path / "sweep")
    assert sweep.summary.status.tolist() == ["complete"] * 2
    assert sweep.summary.bytes.tolist() == [3 * 6 * 2 * 4, 3 * 6 * 2 * 64]
    assert sweep.runs[0].graphs.groupby("round").weight.max().tolist() == pytest.approx([1 / 4, 1 / 5, 1 / 6])
    assert not any(" at 0x" in str(run.info) for run in sweep.runs)


@pytest.mark.parametrize("method", [ds.DGD(), ds.FedAvg(), ds.RobustDPDOPFO(epsilon=3)], ids=str)
def test_a_users_problem_gives_what_the_built_in_one_does(method):
    own, built_in = (simulate(method, problem=problem) for problem in (Bowls(), ds.Quadratic(C, ds.L2Ball(0.2))))
    np.testing.assert_allclose(own.models["a"], built_in.models["a"], atol=1e-12)
    np.testing.assert_allclose(own.metrics.loss + 100, built_in.metrics.loss, atol=1e-9)
    np.testing.assert_allclose(own.metrics.regret, built_in.metrics.regret, atol=1e-4)


def test_a_client_can_ask_for_its_own_loss():
    def body(client):
        client.report(client.initial_model, own=(yield client.loss(client.initial_model)))

    run = simulate(algorithm(body), problem=Bowls(), rounds=1)
    assert run.metrics.sort_values("client").own.tolist() == [Bowls().loss(client, np.zeros(3)) for client in range(5)]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dimension": None}, "dimension must be"),
        ({"gradient": None}, "needs a method gradient"),
        ({"gradient": lambda self, client, x: 1.0}, r"array of shape \(3,\)"),
        ({"loss": lambda self, client, x: x}, "one number"),
        ({"clients": 9}, "has 9 clients"),
        ({"accuracy": lambda self, x: 93}, "between 0 and 1"),
    ],
)
def test_a_faulty_problem_is_named(changes, cause):
    with pytest.raises(ds.DesimError, match=cause):
        simulate(ds.DGD(), problem=type("Mine", (Bowls,), changes)())


def test_a_gradient_of_another_loss_is_warned_of():
    doubled = type("Mine", (Bowls,), {"gradient": lambda self, client, x: 2 * (x - C[client])})
    with pytest.warns(ds.DesimWarning, match="gradient is not that of its loss"):
        simulate(ds.DGD(), problem=doubled())


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        ([[0], [1], [2]], "has 3 lists"),
        ([[0], []], "client 1 no record"),
        ([[0, 1], [1]], "record 1 2 times"),
        ([[0], [1438]], "from 0 to 1437"),
        ([[0], [-1]], "position -1"),
        ([[0.5], [1]], "whole positions"),
        ("iid", "a split such as"),
    ],
)
def test_a_faulty_split_is_named(split, cause):
    with pytest.raises(ds.DesimError, match=cause):
        simulate(ds.DGD(), ds.ring(2), problem=ds.Logistic(ds.digits(), split))


def test_records_that_go_to_nobody_are_left_out_of_the_loss():
    data = ds.digits([3, 8])
    with pytest.warns(ds.DesimWarning, match="to no client"):
        run = simulate(ds.DGD(), ds.ring(2), problem=ds.Logistic(data, [range(10), range(20, 30)]))
    used = np.r_[:10, 20:30]
    scores = data.features[used] @ run.models["a"].T
    assert run.summary.loss[0] == pytest.approx(np.mean(np.logaddexp(0, scores) - data.targets[used, None] * scores))


def test_a_faulty_compressor_is_named():
    forgetful = type("Mine", (ds.Compression,), {"encode": lambda self, x, rng: x})
    with pytest.raises(ds.DesimError, match=r"Mine\.encode must return a pair"):
        simulate(ds.DGD(compression=forgetful()))


def test_scipys_distributions_give_the_delays_and_the_computation_times():
    delay, work = stats.gamma(2, scale=0.03), stats.poisson(3)
    run = simulate(ds.DGD(), link=ds.Link(delay), compute_s=work, rounds=100)
    assert stats.kstest(journeys(run.events).delay_s, delay.cdf).pvalue > 1e-3
    assert rows(run, "compute").duration_s.mean() == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("distribution", [stats.norm(0.1, 0.05), stats.gamma])
def test_a_distribution_that_is_negative_or_unfrozen_is_refused(distribution):
    with pytest.raises(ds.DesimError, match="latency_s"):
        ds.Link(distribution)


def test_dgd_follows_the_given_weights_in_each_round():
    def by_round(round):
        return (1 - 0.5 / round) * np.eye(5) + 0.5 / round * np.roll(np.eye(5), 1, axis=1)

    x = np.zeros_like(C)
    for round in range(1, 11):
        x = by_round(round) @ x - 0.1 * (x - C)
    run = simulate(ds.DGD(), network=ds.Network(ds.ring(5), mixing=by_round))
    np.testing.assert_allclose(run.models["a"], x, atol=1e-12)


def test_weights_on_edges_are_used_or_said_to_be_ignored():
    graph = nx.DiGraph([(0, 1, {"weight": 0.1}), (1, 2, {"weight": 0.2}), (2, 0, {"weight": 0.3})])
    with pytest.warns(ds.DesimWarning, match="ignored"):
        ds.Network(graph)
    expected = [[0.7, 0, 0.3], [0.1, 0.9, 0], [0, 0.2, 0.8]]
    np.testing.assert_allclose(ds.Network(graph, mixing="edges").weights().toarray(), expected)
    np.testing.assert_allclose(ds.Network(graph, mixing=expected).weights().toarray(), expected)
    assert ds.Network(graph.to_undirected(), mixing="edges").weights()[0, 1] == 0.1


@pytest.mark.parametrize(
    ("rule", "row"), [("metropolis", [1 / 4, 3 / 4]), ("uniform", [0.5, 0.5]), ("lazy", [1 / 8, 7 / 8])]
)
def test_the_named_rules_at_a_stars_leaf(rule, row):
    np.testing.assert_allclose(ds.Network(nx.star_graph(3), mixing=rule).weights().toarray()[1, :2], row)


@pytest.mark.parametrize(
    ("mixing", "cause"),
    [
        ("metropolos", "Did you mean 'metropolis'"),
        ("edges", "have a `weight`"),
        (np.eye(4), "3 × 3"),
        (2 * np.eye(3), "row 0 has 2"),
        (np.full((3, 3), 1 / 3), "no link leads from 2 to 0"),
        ([[1.5, -0.5, 0], [0, 1, 0], [0, 0, 1]], "from 1 to 0 has -0.5"),
        ([[-0.5, 1.5, 0], [0, 1, 0], [0, 0, 1]], "over 1"),
        (lambda round: None, "mixing in round 1"),
    ],
)
def test_faulty_weights_are_named(mixing, cause):
    with pytest.raises(ds.DesimError, match=cause):
        ds.Network(nx.path_graph(3), mixing=mixing)
