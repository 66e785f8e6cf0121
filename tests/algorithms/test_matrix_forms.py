"""On perfect links, each method equals its textbook matrix form."""

import networkx as nx
import numpy as np
import pytest
from scipy import stats
from support import centres, rows, simulate

import desim as ds
from desim.client.client import Client

C = centres(8, 5)
PROBLEM = ds.Quadratic(C, ds.L1Ball(1.5))
ONE_WAY = nx.DiGraph([(i, (i + 1) % 8) for i in range(8)] + [(0, 3), (0, 5), (6, 2)])


def vertices(directions, radius=1.5):
    steepest = np.abs(directions).argmax(axis=1)
    return -radius * np.sign(directions) * np.eye(directions.shape[1])[steepest]


def matrices(topology, rounds):
    return [ds.Network(topology).weights(t).toarray() for t in range(1, rounds + 1)]


@pytest.mark.parametrize("topology", [ds.random_directed(8, 2), nx.lollipop_graph(4, 4)])
@pytest.mark.parametrize("pacing", [{}, {"round_s": 1}, {"patience_s": 0, "compute_s": 0}])
def test_dgd_and_dpdopfo(topology, pacing):
    x, z, s, previous = np.zeros_like(C), np.zeros_like(C), None, None
    for t, a in enumerate(matrices(topology, 40), 1):
        x = a @ x - 0.5 / t * (x - C)
        z_hat = a @ z
        s = z_hat - C if t == 1 else a @ s + (z_hat - C) - previous
        previous = z_hat - C
        z = z_hat + 0.05 * (vertices(s) - z_hat)
    dgd = simulate(ds.DGD(lambda t: 0.5 / t), topology, problem=ds.Quadratic(C), rounds=40, **pacing)
    np.testing.assert_allclose(dgd.models["a"], x, rtol=0, atol=1e-9)
    dpdopfo = simulate(ds.DPDOPFO(0.05), topology, problem=PROBLEM, rounds=40, **pacing)
    np.testing.assert_allclose(dpdopfo.models["a"], z, rtol=0, atol=1e-9)


@pytest.mark.parametrize("pacing", [{}, {"round_s": 1}, {"patience_s": 0, "compute_s": 0}])
def test_dpdopfo_in_two_exchanges_is_equations_8_to_12_of_the_paper(pacing):
    topology = ds.random_directed(8, 2)
    z, p, previous = np.zeros_like(C), 0, 0
    for a in matrices(topology, 40):
        z_hat = a @ z
        s, previous = p + (z_hat - C) - previous, z_hat - C
        p = a @ s
        z = z_hat + 0.05 * (vertices(s) - z_hat)
    one, two = (simulate(ds.DPDOPFO(exchanges=n), topology, problem=PROBLEM, rounds=40, **pacing) for n in (1, 2))
    np.testing.assert_allclose(two.models["a"], z, rtol=0, atol=1e-9)
    assert not np.allclose(one.models["a"], z)
    assert two.summary.messages[0] == 2 * one.summary.messages[0] and two.summary.bytes[0] == one.summary.bytes[0]


def test_two_exchanges_claim_one_release_a_round_and_three_are_refused():
    one, two = (simulate(ds.DPDOPFO(0.05, 0.1, exchanges=n)).summary.epsilon[0] for n in (1, 2))
    assert one == two
    with pytest.raises(ds.DesimError, match="exchanges must be 1 or 2"):
        ds.DPDOPFO(exchanges=3)


def test_dgd_reaches_its_closed_form_fixed_point():
    (a,) = matrices(ds.ring(8), 1)
    run = simulate(ds.DGD(0.2), ds.ring(8), problem=ds.Quadratic(C), rounds=200)
    np.testing.assert_allclose(run.models["a"], np.linalg.solve(1.2 * np.eye(8) - a, 0.2 * C), rtol=0, atol=1e-9)


def test_dpdopfo_ablations():
    untracked, projected, s, previous = np.zeros_like(C), np.zeros_like(C), 0 * C, 0
    for a in matrices(ds.ring(8), 20):
        untracked = a @ untracked + 0.05 * (vertices(a @ untracked - C) - a @ untracked)
        s, previous = a @ s + (a @ projected - C) - previous, a @ projected - C
        projected = np.clip(a @ projected - 0.1 * s, -0.2, 0.2)
    run = simulate(ds.DPDOPFO(tracking=False), ds.ring(8), problem=PROBLEM, rounds=20)
    np.testing.assert_allclose(run.models["a"], untracked, atol=1e-9)
    run = simulate(ds.DPDOPFO(projection_step=0.1), ds.ring(8), problem=ds.Quadratic(C, ds.Box(-0.2, 0.2)), rounds=20)
    np.testing.assert_allclose(run.models["a"], projected, atol=1e-9)


def test_dpdopfo_sends_the_papers_noise_and_claims_its_theorem(monkeypatch):
    sent, broadcast = [], Client.broadcast
    monkeypatch.setattr(Client, "broadcast", lambda self, **values: sent.append(values) or broadcast(self, **values))
    problem = ds.Quadratic(centres(5, 784), ds.L1Ball(10))
    run = simulate(ds.DPDOPFO(0.05, round_epsilon=0.1), problem=problem, rounds=100)
    for name in ("x", "s"):  # Both are zero in round 1, so all that is sent is noise.
        noise = np.concatenate([values[name] for values in sent[:5]])
        assert stats.kstest(noise, stats.laplace(scale=280).cdf).pvalue > 1e-3
    summary = run.summary.iloc[0]
    theorem_1 = 0.1 * np.sqrt(200 * np.log(1e5)) + 10 * np.expm1(0.1)
    assert summary.epsilon < ds.privacy_ledger(run).advanced.max() == pytest.approx(theorem_1)
    assert summary.guarantee == "as published" and summary.violation > 1000


def test_push_pull_and_gradient_push_on_an_unbalanced_graph():
    links = nx.to_numpy_array(ONE_WAY, nodelist=range(8)).T + np.eye(8)
    pull, push = links / links.sum(axis=1, keepdims=True), links / links.sum(axis=0)
    x, y, mass, weight = np.zeros_like(C), -C, np.zeros_like(C), np.ones((8, 1))
    for _ in range(30):
        x, before = pull @ (x - 0.1 * y), x
        y = push @ y + x - before
        mass, weight = push @ (mass - 0.1 * (mass / weight - C)), push @ weight
    for method, expected in ((ds.PushPull(0.1), x), (ds.GradientPush(0.1), mass / weight)):
        run = simulate(method, ONE_WAY, problem=ds.Quadratic(C), rounds=30)
        np.testing.assert_allclose(run.models["a"], expected, atol=1e-9)


@pytest.mark.parametrize(("method", "topology"), [(ds.GradientTracking(0.1), ds.ring(8)), (ds.PushPull(0.1), ONE_WAY)])
def test_tracking_reaches_the_exact_optimum(method, topology):
    run = simulate(method, topology, problem=ds.Quadratic(C), rounds=500)
    np.testing.assert_allclose(run.models["a"], np.tile(C.mean(axis=0), (8, 1)), atol=1e-9)


def test_methods_that_need_balanced_weights_warn_without_them():
    with pytest.warns(ds.DesimWarning, match="doubly stochastic"):
        simulate(ds.DGD(), ONE_WAY)


def test_frank_wolfe_on_a_complete_graph_is_the_classical_method():
    x = np.zeros((1, 5))
    for t in range(1, 21):
        x += 2 / (t + 2) * (vertices(x - C.mean(axis=0)) - x)
    run = simulate(ds.FrankWolfe(), ds.complete(8), problem=PROBLEM, rounds=20)
    np.testing.assert_allclose(run.models["a"], np.tile(x, (8, 1)), atol=1e-9)


@pytest.mark.parametrize("method", [ds.FrankWolfe(), ds.DPDOPFO(), ds.RobustDPDOPFO()])
def test_frank_wolfe_steps_need_a_bounded_set(method):
    with pytest.raises(ds.DesimError, match="need a bounded feasible set"):
        simulate(method, problem=ds.Quadratic(centres(5)))


def test_fedavg_with_one_full_step_is_gradient_descent_on_the_pooled_data():
    data = ds.digits([3, 8])
    x = np.zeros(64)
    for _ in range(10):
        x -= 0.5 * data.features.T @ (1 / (1 + np.exp(-data.features @ x)) - data.targets) / len(data.targets)
    run = simulate(ds.FedAvg(0.5), problem=ds.Logistic(data, ds.Dirichlet(0.5), batch_size=None))
    np.testing.assert_allclose(run.models["a"], np.tile(x, (5, 1)), atol=1e-9)
    assert run.summary.messages[0] == 2 * 5 * 10


def test_fedavg_trains_only_its_sample():
    run = simulate(ds.FedAvg(fraction=0.25), ds.ring(8), rounds=30)
    assert rows(run, "compute").groupby("round").size().tolist() == [2] * 30
    assert rows(run, "compute").client.nunique() == 8 and np.ptp(run.models["a"], axis=0).max() == 0


def test_swarms_median_weighs_by_records_as_if_each_record_had_a_vote():
    problem = ds.Logistic(ds.digits([3, 8]), ds.Dirichlet(0.5), batch_size=None)
    alone = simulate(ds.Swarm(), nx.empty_graph(5), problem=problem, rounds=1)
    run = simulate(ds.Swarm(merge="median", by_records=True), problem=problem, rounds=1)
    votes = np.repeat(alone.models["a"], run.clients.records, axis=0)
    np.testing.assert_allclose(run.models["a"][0], np.median(votes, axis=0))
    assert not np.allclose(run.models["a"][0], np.median(alone.models["a"], axis=0))


def test_swarm_merges():
    from scipy.optimize import minimize

    middle = minimize(lambda x: np.linalg.norm(C - x, axis=1).sum(), C.mean(axis=0), tol=1e-12).x
    for merge, expected in {"mean": C.mean(axis=0), "median": np.median(C, axis=0), "geometric_median": middle}.items():
        run = simulate(ds.Swarm(1.0, merge=merge), ds.ring(8), problem=ds.Quadratic(C), rounds=1)
        np.testing.assert_allclose(run.models["a"], np.tile(expected, (8, 1)), atol=1e-5)
