import networkx as nx
import numpy as np
import pytest
from support import journeys, simulate

import desim as ds


def links(topology, round=1, seed=0):
    weights = ds.Network(topology).weights(round, seed).toarray()
    return {(src, dst) for dst, src in zip(*np.nonzero(weights), strict=True) if src != dst}


@pytest.mark.parametrize(
    ("topology", "expected"),
    [
        (ds.ring(6), nx.cycle_graph(6)),
        (ds.ring(2), nx.path_graph(2)),
        (ds.ring(1), nx.empty_graph(1)),
        (ds.ring(4, directed=True), nx.cycle_graph(4, nx.DiGraph)),
        (ds.star(5), nx.star_graph(4)),
        (ds.complete(5), nx.complete_graph(5)),
        (ds.grid(12), nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 4))),
        (ds.exponential(8), nx.DiGraph([(src, (src + offset) % 8) for src in range(8) for offset in (1, 2, 4)])),
        (ds.random_directed(3, degree=3), nx.complete_graph(3)),
    ],
)
def test_named_graphs_equal_networkx(topology, expected):
    assert links(topology) == set(expected.to_directed().edges)


def test_two_way_graphs_get_metropolis_weights():
    graph = nx.lollipop_graph(4, 3)
    expected = np.zeros((7, 7))
    for a, b in graph.edges:
        expected[a, b] = expected[b, a] = 1 / (1 + max(graph.degree[a], graph.degree[b]))
    expected += np.diag(1 - expected.sum(axis=1))
    np.testing.assert_allclose(ds.Network(graph).weights().toarray(), expected)


@pytest.mark.parametrize("clients", [12, 700])
def test_spectral_gap_of_a_ring_has_its_closed_form(clients):
    second = (1 + 2 * np.cos(2 * np.pi / clients)) / 3
    assert ds.Network(ds.ring(clients)).spectral_gap() == pytest.approx(1 - second**2, rel=1e-3)


def test_random_graphs_are_regular_connected_doubly_stochastic_and_new_each_round():
    network = ds.Network(ds.random_directed(20, degree=3))
    for round in range(1, 30):
        weights = network.weights(round).toarray()
        np.testing.assert_allclose([weights.sum(axis=0), weights.sum(axis=1)], 1)
        assert set(np.unique(weights)) == {0, 0.25}
        assert nx.is_strongly_connected(nx.DiGraph(weights))
    assert links(network.topology, 1) != links(network.topology, 2) != links(network.topology, 2, seed=1)


def test_a_period_repeats_the_graphs():
    topology = ds.random_directed(10, 2, period=3)
    assert links(topology, 1) == links(topology, 4) != links(topology, 2)


@pytest.mark.parametrize("as_function", [False, True])
def test_messages_follow_a_users_sequence_of_graphs(as_function):
    graphs = [nx.DiGraph([("a", "b"), ("b", "c"), ("c", "a")]), nx.DiGraph([("a", "c"), ("c", "b"), ("b", "a")])]
    run = simulate(ds.DGD(), (lambda round: graphs[(round - 1) % 2]) if as_function else graphs, rounds=4)
    names = run.clients.site.tolist()
    for round, sent in journeys(run.events).groupby("round"):
        used = {(names[int(src)], names[int(dst)]) for src, dst in zip(sent.src, sent.dst, strict=True)}
        assert used == set(graphs[(round - 1) % 2].edges)


def test_graphs_that_never_connect_are_warned_of():
    with pytest.warns(ds.DesimWarning, match="never connect.*2 groups"):
        simulate(ds.DGD(), nx.Graph([(0, 1), (2, 3)]))


@pytest.mark.filterwarnings("error")
def test_graphs_that_connect_only_together_are_not():
    assert simulate(ds.DGD(), [nx.Graph([(0, 1), (2, 3)]), nx.Graph([(1, 2), (3, 0)])]).status == "complete"


def test_moving_radios_reach_exactly_those_in_their_own_range():
    ranges = [60, 120, 200, 300, 90, 150]
    model = ds.RandomWaypoint(6, area_m=300, range_m=ranges, speed_mps=20)
    sent = journeys(simulate(ds.PushPull(), model, rounds=30).events)
    used = set(zip(sent["round"], sent.src, sent.dst, strict=True))
    expected = set()
    for round in range(1, 31):
        points = model.positions(round - 1.0)
        assert np.linalg.norm(model.positions(float(round)) - points, axis=1).max() <= 20 + 1e-9
        distances = np.linalg.norm(points[:, None] - points, axis=2)
        expected |= {(round, a, b) for a in range(6) for b in range(6) if a != b and distances[a, b] <= ranges[a]}
    assert used == expected
    assert any((round, b, a) not in used for round, a, b in used)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ds.Link(loss=1.5), "loss must be a probability"),
        (lambda: ds.Link(latency_s=-1), "latency_s must not be negative"),
        (lambda: ds.Link(latency_s=float("nan")), "latency_s must be a number"),
        (lambda: ds.Link(bandwidth_bps=0), "bandwidth_bps must be positive"),
        (lambda: ds.ring(0), "clients must be a whole number"),
        (lambda: ds.Network(5), "topology must be a networkx graph"),
        (lambda: ds.Network(nx.Graph()), "no clients"),
        (lambda: ds.Network(ds.ring(3), faults=[ds.Crash(3, 1)]), "no client 3"),
        (lambda: ds.Network(nx.path_graph(["Oslo", "Rome"]), faults=[ds.Crash("Rom", 1)]), "Did you mean 'Rome'"),
        (lambda: ds.Crash(0, 5, 2), "must be after"),
        (lambda: ds.complete(10**6), "needs about .* GB"),
        (lambda: ds.random_directed(10**10), "needs about .* GB"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
