import tracemalloc

import numpy as np
import pytest
from support import centres

import desim as ds
from desim import footprint
from desim.network.round_graphs import Graphs
from desim.planning import Plan


def scenario(method, topology, parameters, rounds, **settings):
    network = ds.Network(topology)
    problem = ds.Quadratic(centres(network.clients, parameters), ds.L2Ball(1))
    return ds.Scenario(network, problem, {"a": method}, rounds, evaluation=ds.Evaluation(rounds), **settings)


@pytest.mark.parametrize(
    ("method", "topology", "rounds"),
    [
        (ds.RobustDPDOPFO(), ds.complete(14), 3),
        (ds.GradientPush(running_sums=True), ds.random_directed(16, 2), 25),
        (ds.DGD(compression=ds.RandomK(0.9)), ds.complete(14), 3),
        (ds.GradientTracking(compression=ds.Quantise(8)), ds.complete(12), 3),
        (ds.DPDOPFO(), ds.random_directed(20, 1), 25),
    ],
    ids=["sums", "sums on changing links", "patches", "rounding errors", "old messages"],
)
def test_the_estimate_is_near_what_a_run_allocates(method, topology, rounds):
    ds.run(scenario(method, topology, 2, 3))  # So that imports are not counted.
    wanted = scenario(method, topology, 10_000, rounds)
    (setup,) = Plan(wanted, 0).setups
    estimate_bytes = footprint.client_bytes(setup.nodes, setup.objective.initial_model) + footprint.link_bytes(setup)
    tracemalloc.start()
    try:
        ds.run(wanted)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 2 / 3 < estimate_bytes / peak_bytes < 3 / 2


@pytest.mark.parametrize("topology", [ds.ring(9), ds.random_directed(100), ds.random_directed(100, period=30)])
def test_links_are_counted_over_the_whole_run(topology):
    network = ds.Network(topology)
    used = sum(network.weights(t).toarray() for t in range(1, 61)) > 0
    assert Graphs(network.topology, 0).links_used(60) == pytest.approx(used.sum() - np.trace(used), rel=0.05)


@pytest.mark.parametrize("method", [ds.RobustDPDOPFO(heal=0), ds.DGD(compression=ds.TopK(0.5))])
def test_links_that_cannot_fit_are_refused_unless_the_run_may_stop_early(method, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 1e9}))
    many = ds.random_directed(500)
    with pytest.raises(ds.DesimError, match=r"keeps for each of about 24\d,\d+ links, needs about \d+\.\d GB"):
        Plan(scenario(method, many, 1000, 1000), 0)
    assert any("GB of memory" in text for _, text in Plan(scenario(method, many, 1000, 1000, stop_s=1), 0).warnings)
    assert not Plan(scenario(ds.RobustDPDOPFO(), many, 1000, 1000), 0).warnings
