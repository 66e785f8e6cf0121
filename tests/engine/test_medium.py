"""A shared channel, on which a model takes one second."""

import itertools

import networkx as nx
import pytest
from support import journeys, rows, simulate

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")


def on_air(method, topology, rounds=1, stop_s=None, **network):
    network = ds.Network(topology, medium_bps=8e6, **network)
    return simulate(method, network=network, rounds=rounds, model_bytes=1e6, compute_s=0, stop_s=stop_s)


@pytest.mark.parametrize(
    ("method", "topology", "transmissions", "time_s"),
    [
        (ds.DGD(), ds.complete(6), 6, 6),
        (ds.DGD(), ds.star(6), 6, 6),  # The leaves do not hear each other, but share their receiver.
        (ds.DGD(), nx.disjoint_union(*[nx.complete_graph(3)] * 2), 6, 3),
        (ds.DGD(compression=ds.Quantise(16)), ds.complete(6), 1.5, 1.5),
        (ds.GradientPush(), ds.complete(8), 56, 56),
        (ds.FedAvg(), ds.ring(6), 7, 7),
        (ds.LocalSGD(copies=2), ds.complete(4), 12, 12),
    ],
)
def test_nodes_in_range_take_turns_and_a_broadcast_counts_once(method, topology, transmissions, time_s):
    run = on_air(method, topology)
    assert rows(run, "deliver").time_s.max() == pytest.approx(time_s, rel=1e-4)
    assert run.summary["bytes"][0] == run.cost()["bytes"][0] == pytest.approx(transmissions * 1e6, rel=1e-4)
    assert rows(run, "timeout").empty and run.summary.late[0] == 0


def test_no_receiver_hears_two_at_once_and_no_sender_waits_while_it_could_send():
    graph = nx.random_geometric_graph(30, 0.25, seed=1)
    run = on_air(ds.DGD(), graph, rounds=3)
    sent = journeys(run.events).drop_duplicates(["src", "round"])
    spells = list(zip(sent.src, sent.time_s, sent.time_s_end - 1, strict=True))
    hops = dict(nx.all_pairs_shortest_path_length(graph, 2))
    for (a, _, start_a), (b, _, start_b) in itertools.combinations(spells, 2):
        assert start_a != start_b or b not in hops[a]
    for src, ready_s, start_s in spells:
        for time_s in range(int(ready_s), int(start_s)):
            assert any(other in hops[src] and begun_s == time_s for other, _, begun_s in spells)
    assert run.summary.time_s[0] < 0.6 * len(spells)
    assert run.waits().queued_s.sum() > 0 and run.curve()["bytes"].iloc[-1] == len(spells) * 1e6


def test_the_narrowest_rate_on_the_way_holds_the_air():
    slow = {"links": {(0, 1): ds.Link(bandwidth_bps=2e6)}, "uplink_bps": {1: 4e6}}
    assert on_air(ds.DGD(), ds.complete(3), **slow).summary.time_s[0] == 4 + 2 + 1


def test_a_sender_that_goes_down_frees_the_air():
    first = rows(on_air(ds.DGD(), ds.complete(3)), "deliver").src.iloc[0]
    run = on_air(ds.DGD(), ds.complete(3), faults=ds.Crash(int(first), 0.25))
    assert rows(run, "deliver").time_s.tolist() == [1.25, 2.25]
    assert run.cost()["bytes"][0] == 2.25e6
    assert on_air(ds.DGD(), ds.complete(3), stop_s=1.5).cost()["bytes"][0] == 1.5e6


def test_a_full_queue_drops_transmissions():
    run = on_air(ds.GradientPush(), ds.complete(5), queue_messages=3)
    assert rows(run, "drop").reason.tolist() == ["queue_full"] * 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"medium_bps": 0}, "medium_bps must be positive"), ({"medium_bps": 1e6, "transport": ds.TCP()}, "no broadcasts")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ds.DesimError, match=message):
        ds.Network(ds.ring(3), **settings)
