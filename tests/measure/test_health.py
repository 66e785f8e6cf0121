import warnings

import networkx as nx
import numpy as np
import pytest
from support import centres, simulate

import desim as ds

PROBLEM = ds.Quadratic(centres(6, 640) + 1)  # A model is 5 kB.
LINK = ds.Link(0.01)


def signs(algorithm, network, rounds=20, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = simulate(algorithm, network=network, problem=PROBLEM, rounds=rounds, **settings)
    health = run.info["algorithms"][0]["health"]
    for sentence in health.values():
        assert f"a: {sentence}" in run.info["warnings"] and f"a: {sentence}" in [str(each.message) for each in caught]
        assert sentence in " ".join(str(run).split())
    return health


@pytest.mark.parametrize("algorithm", [ds.FedAvg(0.5), ds.Swarm(0.5, retries=1), ds.RotatingDPFedAvg(0.5)])
def test_a_leader_whose_every_upload_is_late_says_so(algorithm):
    network = ds.Network(ds.ring(6), LINK, uplink_bps=2e3)
    health = signs(algorithm, network, patience_s=0.1)
    assert "patience_s, which is 0.1 s" in health["no_merge"]


def test_losing_every_message_is_blamed_on_loss():
    health = signs(ds.DGD(), ds.Network(ds.ring(6), ds.Link(0.01, loss=1)))
    assert list(health) == ["no_merge"] and "loss" in health["no_merge"]


@pytest.mark.parametrize("settings", [{"round_s": 1}, {"round_s": 1, "stop_s": 25}, {"patience_s": 1}])
@pytest.mark.parametrize("rates", [5e4, {0: 5e4}])
def test_rounds_that_outrun_a_line_are_warned_of(rates, settings):
    health = signs(ds.DGD(), ds.Network(ds.complete(6), LINK, uplink_bps=rates), 30, **settings)
    assert next(iter(settings)) in health["growing_queues"]


def test_a_slow_link_or_a_bounded_queue_is_late_but_does_not_grow():
    slow = ds.Network(ds.ring(6), ds.Link(3.5))
    bounded = ds.Network(ds.complete(6), LINK, uplink_bps=5e4, queue_messages=5)
    for network in (slow, bounded):
        assert list(signs(ds.DGD(), network, 60, round_s=1)) == ["mostly_late"]


class Burst(ds.Algorithm):
    asynchronous = True

    def run(self, client):
        for _ in client.rounds():
            client.broadcast(x=0.0)
            yield client.sleep(1e-4)
            client.report(client.initial_model)


def test_the_stragglers_of_a_burst_are_no_queue():
    assert not signs(Burst(), ds.Network(ds.ring(6), ds.Link(ds.Uniform(0, 1))))


@pytest.mark.parametrize("algorithm", [ds.DGD(), ds.GossipLearning(), ds.FedAvg(), ds.Swarm()])
@pytest.mark.parametrize("one_way", [False, True])
def test_a_client_that_is_cut_off_is_named(algorithm, one_way):
    cut = ds.Partition(["c"], 0.2, 1e6, one_way=one_way)
    network = ds.Network(ds.complete(6), LINK, faults=[cut], sites=list("abcdef"))
    assert "1 of 6 clients was isolated (c)" in signs(algorithm, network, 40)["isolated"]


def test_a_client_without_links_is_isolated_and_a_dead_one_is_not():
    graph = nx.path_graph(5)
    graph.add_node(5)
    assert "(5)" in signs(ds.DGD(), ds.Network(graph, LINK))["isolated"]
    assert not signs(ds.DGD(), ds.Network(ds.complete(6), LINK, faults=[ds.Crash(2, 0.2)]))


def test_ending_worse_than_the_start_and_diverging_are_told_apart():
    network = ds.Network(ds.complete(6), LINK)
    assert list(signs(ds.DGD(1.2), network)) == ["worse_than_start"]
    assert "diverged" in signs(ds.DGD(50), network)["no_result"]


HEALTHY = [ds.DGD(), ds.GossipLearning(), ds.FedAvg(fraction=0.2), ds.Swarm(retries=1), ds.RotatingDPFedAvg()]


@pytest.mark.parametrize("algorithm", HEALTHY)
def test_ordinary_loss_churn_and_heavy_tails_raise_no_alarm(algorithm):
    link = ds.Link(ds.Pareto(0.02, 1.5), loss=0.2)
    assert not signs(algorithm, ds.Network(ds.ring(6), link, uplink_bps=1e7, faults=[ds.Churn(20, 1)]), 40)


def test_the_signs_do_not_depend_on_how_the_events_are_cut_into_parts(monkeypatch):
    network = ds.Network(ds.complete(6), LINK, uplink_bps=5e4, faults=[ds.Partition([1], 3, 1e6)])
    whole = signs(ds.DGD(), network, 30, round_s=1)
    monkeypatch.setattr("desim.engine.wire.flights.PART_BYTES", 3000)
    assert signs(ds.DGD(), network, 30, round_s=1) == whole and {"growing_queues", "isolated"} <= set(whole)


class Wide(ds.Algorithm):
    models_per_message = 8

    def run(self, client):
        for _ in client.rounds():
            client.broadcast(x=np.zeros((8, 640)))
            yield client.gather()
            client.report(client.initial_model)


@pytest.mark.parametrize("algorithm", [Wide(), ds.GradientTracking(), ds.DGD(compression=ds.Quantise(4)), ds.Swarm()])
@pytest.mark.parametrize("limit", [{"link": ds.Link(0.01, bandwidth_bps=1e4)}, {"link": LINK, "uplink_bps": 1e4}])
def test_the_default_patience_lets_every_message_arrive(algorithm, limit):
    topology = ds.ring(6) if isinstance(algorithm, ds.Swarm) else ds.complete(6)
    run = simulate(algorithm, network=ds.Network(topology, **limit), problem=PROBLEM, rounds=4)
    assert run.summary.late[0] == 0 and not (run.events.kind == "timeout").any()


def test_each_algorithm_has_its_own_patience_in_the_manifest():
    algorithms = {"full": ds.DGD(), "8 bits": ds.DGD(compression=ds.Quantise(8)), "own": ds.DGD(round_s=3)}
    network = ds.Network(ds.ring(6), ds.Link(0, bandwidth_bps=1e4))
    full, small, own = ds.run(ds.Scenario(network, PROBLEM, algorithms, 1, compute_s=0)).info["algorithms"]
    assert full["patience_s"] == pytest.approx(2 * 2 * 8 * 5120 / 1e4)
    assert small["patience_s"] == pytest.approx(2 * 2 * 8 * (640 + 16) / 1e4)
    assert (own["patience_s"], own["round_s"]) == (None, 3)
