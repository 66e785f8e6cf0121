"""What every algorithm must do."""

import networkx as nx
import numpy as np
import pytest
from support import centres, journeys, rows, simulate

import desim as ds

CLASSES = [
    kind
    for kind in map(ds.__getattr__, ds.__all__)
    if isinstance(kind, type) and issubclass(kind, ds.Algorithm) and kind is not ds.Algorithm
]


@pytest.fixture(params=CLASSES, ids=lambda kind: kind.__name__)
def method(request):
    return made(request.param)


def made(kind):
    return kind(epsilon=1e4) if kind is ds.PrivateDSGD else kind()


POINTS = np.array([2.0, -1.0, 0.0]) + centres(6)


def solved(method, link, **settings):
    """The run, and its worst client's distance to the optimum as a share of that of clients who learn alone."""
    best = ds.L2Ball(1.5).project
    run = simulate(
        method, ds.exponential(6), link, problem=ds.Quadratic(POINTS, ds.L2Ball(1.5)), rounds=200, **settings
    )
    alone, optimum = np.array([best(point) for point in POINTS]), best(POINTS.mean(axis=0))
    return run, np.linalg.norm(run.models["a"] - optimum, axis=1).max() / np.linalg.norm(alone - optimum, axis=1).max()


def test_it_solves_a_small_problem_on_perfect_links(method):
    run, error = solved(method, ds.Link())
    assert error < 0.25
    assert run.metrics.violation.max() < 1e-9
    assert run.summary[["status", "rounds", "dropped", "late"]].values.tolist() == [["complete", 200, 0, 0]]


@pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")
def test_it_cannot_solve_that_problem_without_its_messages(method):
    assert solved(method, ds.Link(loss=1), evaluation=ds.Evaluation(200))[1] > 0.8


@pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")
@pytest.mark.parametrize(
    ("topology", "link", "settings"),
    [
        (ds.ring(1), ds.Link(), {}),
        (ds.ring(4), ds.Link(0.1, loss=1), {}),
        (ds.ring(4), ds.Link(), {"compute_s": 0, "patience_s": 0}),
        (ds.ring(5, directed=True), ds.Link(0.1, loss=0.3), {}),
        (nx.path_graph(5), ds.Link(0.1, loss=0.3), {"round_s": 0.5}),
        (nx.empty_graph(3), ds.Link(), {}),
    ],
    ids=["one client", "all lost", "one instant", "one-way ring", "line", "no links"],
)
def test_each_ends_in_a_corner(topology, link, settings):
    network, methods = ds.Network(topology, link), {kind.__name__: made(kind) for kind in CLASSES}
    run = ds.run(ds.Scenario(network, ds.Quadratic(centres(network.clients), ds.L2Ball(10)), methods, 8, **settings))
    summary, finished, ended = run.summary.set_index("algorithm"), rows(run, "finish"), journeys(run.events)
    for label in methods:
        assert summary.loc[label, ["status", "rounds"]].tolist() == ["complete", 8], label
        assert set(finished.client[finished.algorithm == label]) >= set(run.clients.client), label
        assert (ended.algorithm == label).sum() == summary.messages[label], label


@pytest.mark.parametrize("method", [ds.Swarm(0.3), ds.FedAvg(0.3), ds.RotatingDPFedAvg(0.3, copies=1, retries=2)])
def test_leaders_survive_heavy_loss(method):
    problem = ds.Quadratic(3 + 0.01 * centres(8))
    run = simulate(method, ds.random_directed(8, 2), ds.Link(0.05, loss=0.4), problem=problem, rounds=150)
    np.testing.assert_allclose(run.models["a"], 3, atol=0.05)


@pytest.mark.parametrize(
    ("election", "expected"),
    [
        ("rotating_degree", [1, 3, 4, 0, 2, 1]),
        ("highest_degree", [1] * 6),
        ("round_robin", [0, 1, 2, 3, 4, 0]),
        (lambda ballot: 4 - ballot.round % 2, [3, 4] * 3),
    ],
)
def test_election_rules(election, expected):
    graph = nx.Graph([(1, 2), (1, 5), (2, 3), (2, 4), (2, 5), (3, 4), (4, 5)])
    run = simulate(ds.RotatingDPFedAvg(election=election), graph, ds.Link(0.05), rounds=6)
    assert rows(run, "election").client.tolist() == expected
    trained = rows(run, "compute").groupby("round").client.apply(set).tolist()
    assert trained == [{peer - 1 for peer in graph[leader + 1]} for leader in expected]


def test_the_rotating_model_never_falls_back_to_an_old_one():
    problem = ds.Quadratic(3 + 0.01 * centres(60))
    run = simulate(ds.RotatingDPFedAvg(), ds.random_directed(60, 3, 1), ds.Link(0.02, 0.3), problem=problem, rounds=30)
    merged = run.metrics.merge(rows(run, "election")[["client", "round"]]).sort_values("round")
    assert len(merged) > 25 and merged.loss.is_monotonic_decreasing


def test_a_quorum_that_cannot_be_met_is_refused():
    with pytest.raises(ds.DesimError, match="min_peers is 50, but there are only 5"):
        simulate(ds.Swarm(min_peers=50))
