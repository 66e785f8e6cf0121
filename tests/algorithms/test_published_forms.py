"""All-reduce, buffered, compressed and exact methods, against their equations as published."""

import networkx as nx
import numpy as np
import pytest
from support import centres, rows, simulate

import desim as ds

C = centres(6, 12)
GRAPH = nx.Graph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 0), (0, 3)])
W = ds.Network(GRAPH).weights().toarray()
STEP, ROUNDS = 0.3, 12


def models(method, rounds=ROUNDS, link=None, **settings):
    return simulate(method, GRAPH, link, problem=ds.Quadratic(C), rounds=rounds, **settings).models["a"]


def test_extra_is_its_recursion_over_two_rounds():
    before, x = np.zeros_like(C), STEP * C
    for _ in range(ROUNDS - 1):
        before, x = x, x + W @ x - (before + W @ before) / 2 - STEP * (x - before)
    np.testing.assert_allclose(models(ds.EXTRA(STEP)), x, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*ended worse")
def test_many_local_steps_are_rounds_without_links():
    """So they are stable wherever one is."""
    x, mass, weight = np.zeros_like(C), np.zeros_like(C), np.ones((6, 1))
    linked = nx.to_numpy_array(nx.star_graph(5)) + np.eye(6)
    for _ in range(3):
        for weights in [W] + 9 * [np.eye(6)]:
            x = weights @ x - STEP * (x - C)
            mass = mass - STEP * (mass / weight - C)
        mass, weight = (linked / linked.sum(axis=0) @ each for each in (mass, weight))
    np.testing.assert_allclose(models(ds.DGD(STEP, local_steps=10), 3), x, atol=1e-12)
    star = ds.Network(nx.star_graph(5), mixing="uniform")
    np.testing.assert_allclose(
        models(ds.GradientPush(STEP, local_steps=10), 3, network=star), mass / weight, atol=1e-12
    )


def test_exact_diffusion_adapts_corrects_and_combines():
    x = adapted = np.zeros_like(C)
    for _ in range(ROUNDS):
        before, adapted = adapted, x - STEP * (x - C)
        x = (np.eye(6) + W) / 2 @ (adapted + x - before)
    np.testing.assert_allclose(models(ds.ExactDiffusion(STEP)), x, atol=1e-12)


def test_admm_with_enough_local_steps_is_the_relaxed_form_with_an_exact_argmin():
    linked = nx.to_numpy_array(GRAPH, range(6))[:, :, None]
    z = np.zeros((6, 6, 12))
    for _ in range(ROUNDS):
        x = (C + z.sum(axis=1)) / (1 + 0.7 * linked.sum(axis=1))
        z = linked * (0.6 * z - 0.4 * z.swapaxes(0, 1) + 2 * 0.4 * 0.7 * x[None])
    np.testing.assert_allclose(models(ds.ADMM(0.9, penalty=0.7, relaxation=0.4, local_steps=10)), x, atol=1e-10)


def test_admm_reaches_the_optimum_through_loss():
    np.testing.assert_allclose(models(ds.ADMM(0.5), 300, ds.Link(loss=0.3), round_s=1) - C.mean(axis=0), 0, atol=1e-6)


def test_choco_is_its_matrix_form_and_counts_the_compressed_bytes():
    x = public = np.zeros_like(C)
    for _ in range(ROUNDS):
        x = x - STEP * (x - C)
        change = x - public
        public = public + change * (np.abs(change) >= np.sort(np.abs(change))[:, [-3]])
        x = x + 0.4 * (W @ public - public)
    method = ds.CHOCO(STEP, consensus_step=0.4, compression=ds.TopK(0.25))
    run = simulate(method, GRAPH, problem=ds.Quadratic(C), rounds=ROUNDS)
    np.testing.assert_allclose(run.models["a"], x, atol=1e-12)
    assert set(rows(run, "send").bytes) == {3 * 8 + 2}


def test_choco_with_a_tenth_of_the_entries_is_as_good_as_dgd():
    problem = ds.Logistic(ds.digits(), ds.Dirichlet(0.5), ds.L2Ball(10))
    algorithms = {"dgd": ds.DGD(0.5), "choco": ds.CHOCO(0.5, compression=ds.TopK(0.1))}
    network = ds.Network(ds.ring(20), ds.Link(ds.LogNormal(0.04, 0.5)))
    summary = ds.run(ds.Scenario(network, problem, algorithms, evaluation=ds.Evaluation(100))).summary
    assert summary.accuracy[1] > summary.accuracy[0] - 0.02 and summary.bytes[1] < summary.bytes[0] / 8


def test_scaffold_is_the_papers_with_its_second_rule():
    x, own, shared = np.zeros(12), np.zeros_like(C), np.zeros(12)
    run = simulate(ds.SCAFFOLD(STEP, fraction=0.5, server_step=0.8), GRAPH, problem=ds.Quadratic(C), rounds=ROUNDS)
    for _, sample in rows(run, "compute").groupby("round").client.unique().items():
        y = np.tile(x, (3, 1))
        for _ in range(4):
            y = y - STEP * (y - C[sample] - own[sample] + shared)
        change = (x - y) / (4 * STEP) - shared
        own[sample] += change
        x, shared = x + 0.8 * (y - x).mean(axis=0), shared + change.sum(axis=0) / 6
    np.testing.assert_allclose(run.models["a"], np.tile(x, (6, 1)), atol=1e-12)


def test_fedbuff_applies_each_full_buffer_and_discounts_stale_changes():
    times_s = [0.113, 0.131, 0.173, 0.293, 0.419, 0.971]
    run = simulate(ds.FedBuff(STEP, buffer=4), GRAPH, problem=ds.Quadratic(C), rounds=ROUNDS, compute_s=times_s)
    x, held, buffer, t = np.zeros(12), {client: (np.zeros(12), 1) for client in range(6)}, [], 1
    for _, client in sorted((k * time_s, client) for client, time_s in enumerate(times_s) for k in range(1, 30))[:48]:
        start, version = held[client]
        buffer.append(STEP * (start - C[client]) / np.sqrt(1 + t - version))
        if len(buffer) == 4:
            x, buffer, t = x - np.mean(buffer, axis=0), [], t + 1
        held[client] = x, t
    np.testing.assert_allclose(run.models["a"], np.tile(x, (6, 1)), atol=1e-12)


@pytest.mark.parametrize("topology", [ds.ring(6), ds.star(6), ds.random_directed(6, 2)], ids=str)
def test_local_sgd_with_one_step_is_central_gradient_descent(topology):
    data = ds.digits([3, 8])
    shares = np.arange(240).reshape(6, 40)
    features, targets, x = data.features[:240], data.targets[:240], np.zeros(64)
    for _ in range(5):
        x -= 0.5 * features.T @ (1 / (1 + np.exp(-features @ x)) - targets) / 240
    with pytest.warns(ds.DesimWarning, match="to no client"):
        problem = ds.Logistic(data, shares, batch_size=None)
        run = simulate(ds.LocalSGD(0.5), topology, ds.Link(ds.LogNormal(0.02, 0.5)), problem=problem, rounds=5)
    np.testing.assert_allclose(run.models["a"], np.tile(x, (6, 1)), atol=1e-12)


def test_the_all_reduce_takes_the_textbooks_bytes_and_time():
    link = ds.Link(0.01, bandwidth_bps=16 * 8 / 0.1)  # A piece of two numbers takes 0.1 s.
    run = simulate(ds.LocalSGD(), ds.ring(6), link, problem=ds.Quadratic(C), rounds=1)
    assert run.summary[["messages", "bytes"]].values.tolist() == [[6 * 10, 10 * 12 * 8]]
    assert run.summary.time_s[0] == pytest.approx(0.05 + 10 * 0.11)


@pytest.mark.parametrize("method", [ds.LocalSGD(0.3), ds.DiLoCo(0.3, optimizer=ds.SGD())])
def test_the_ring_closes_around_a_dead_client(method):
    network = ds.Network(ds.ring(6), ds.Link(0.02), faults=[ds.Crash(2, 0.7)])
    run = simulate(method, network=network, problem=ds.Quadratic(C), rounds=50)
    np.testing.assert_allclose(np.delete(run.models["a"], 2, 0) - np.delete(C, 2, 0).mean(axis=0), 0, atol=1e-5)


@pytest.mark.parametrize("late", [[0], [2, 3]])
@pytest.mark.parametrize("method", [ds.LocalSGD(0.1), ds.DiLoCo(0.1, local_steps=1, optimizer=ds.SGD())])
def test_late_joiners_take_the_mean_and_do_not_set_it_back(method, late):
    problem, others = ds.Quadratic(np.tile(C[0], (6, 1))), np.delete(range(6), late)
    network = ds.Network(ds.complete(6), faults=[ds.Join(client, 0.42) for client in late])
    joined, unbroken = (simulate(method, ds.complete(6), network=each, problem=problem) for each in (network, None))
    assert set(joined.metrics.query("round == 10").client) == set(range(6))
    np.testing.assert_allclose(joined.models["a"][others], unbroken.models["a"][others], atol=1e-12)
    np.testing.assert_allclose(joined.models["a"][late], unbroken.models["a"][late], rtol=0.1)


@pytest.mark.parametrize(
    ("method", "network", "cause"),
    [
        (ds.LocalSGD(), ds.Network(ds.ring(4), ds.Link(loss=0.01)), "needs every message"),
        (ds.EXTRA(), ds.Network(ds.ring(4, directed=True)), "some are one-way"),
        (ds.CHOCO(), ds.Network(ds.random_directed(6, 2)), "never changes"),
    ],
)
def test_a_broken_assumption_is_warned_of(method, network, cause):
    with pytest.warns(ds.DesimWarning, match=cause):
        simulate(method, network=network, rounds=3)


@pytest.mark.parametrize(
    ("graph", "size", "fraction"), [(ds.complete(8), 100, 0.1), (ds.star(8), 20, 0.3), (ds.ring(8), 10, 0.1)]
)
def test_chocos_default_step_does_not_oscillate(graph, size, fraction):
    """After one step to its own centre, each client only averages."""
    starts = centres(8, size)
    method = ds.CHOCO(lambda t: float(t == 1), compression=ds.TopK(fraction))
    run = simulate(method, graph, problem=ds.Quadratic(starts), rounds=120)
    assert np.square(run.models["a"] - starts.mean(axis=0)).mean() < 0.05
