import networkx as nx
import numpy as np
import pytest
from support import algorithm, centres, journeys, rows, simulate

import desim as ds


def network(*faults, topology=None, link=None, **settings):
    return ds.Network(topology or ds.complete(6), link or ds.Link(0.02), faults=faults, **settings)


def test_disagreement_grows_under_a_partition_and_falls_after_it_heals():
    sides = np.repeat([[1.0], [-1.0]], 3, axis=0)
    split = network(ds.Partition([0, 1, 2], 20, 40))
    run = simulate(ds.DGD(0.05), network=split, problem=ds.Quadratic(sides), round_s=0.5, rounds=120)
    error = run.metrics.groupby("round").consensus_error.mean()
    assert error[80] > 10 * error[40] and error[120] < error[80] / 10
    assert rows(run, "partition").client.tolist() == rows(run, "heal").client.tolist() == [0, 1, 2]


def test_a_one_way_partition_stops_only_what_leaves_its_side():
    sent = journeys(simulate(ds.DGD(), network=network(ds.Partition([0, 1], 0, one_way=True))).events)
    assert ((sent.kind_end == "drop") == ((sent.src < 2) & (sent.dst >= 2))).all()


def test_a_message_in_flight_does_not_survive_an_outage():
    cut = network(ds.Outage([(0, 1)], 0.1, 0.2), topology=ds.ring(2), link=ds.Link(0.5))
    sent = journeys(simulate(ds.DGD(), network=cut, rounds=2).events)
    assert sent.reason_end.fillna("").tolist() == ["link_down", "", "", ""]


@pytest.mark.parametrize("method", [ds.Swarm(0.3), ds.RotatingDPFedAvg(0.3), ds.Swarm(0.3, election="highest_degree")])
def test_leaders_are_replaced_after_a_crash(method):
    problem = ds.Quadratic(3 + 0.01 * centres(6))
    run = simulate(method, network=network(ds.Crash(0, 0.03), topology=ds.ring(6)), problem=problem, rounds=40)
    leaders = rows(run, "election").client.tolist()
    assert 0 not in leaders[1:] and len(leaders) == 40
    np.testing.assert_allclose(run.models["a"][1:], 3, atol=0.05)


def test_fedavg_stands_still_without_its_server_and_goes_on_when_it_is_back():
    run = simulate(ds.FedAvg(0.2), network=network(ds.Crash("server", 0.5, 8)), rounds=60)
    losses = run.metrics.query("client == 0").set_index("time_s").loss
    assert losses.loc[1:8].nunique() == 1
    assert losses.iloc[-1] == pytest.approx(run.info["problem"]["optimal_loss"])


@pytest.mark.parametrize(("fault", "lives"), [(ds.Crash, [(1, 0.0), (6, 2.0)]), (ds.Pause, [(1, 0.0)])])
def test_a_crash_keeps_only_the_reported_model_and_a_pause_everything(fault, lives):
    started = []

    def body(client):
        x = client.initial_model
        if client.id == 0:
            started.append((client.round, x[0]))
        for _ in client.rounds():
            yield client.gather()
            client.report(x := x + 1)

    run = simulate(algorithm(body), network=network(fault(0, 2.5, 5.5)), round_s=1, rounds=8)
    assert started == lives
    expected = [1, 2, 6, 7, 8] if fault is ds.Crash else [1, 2, 3, 6, 7, 8]
    assert run.metrics.query("client == 0")["round"].tolist() == expected


def test_a_late_joiner_is_silent_until_it_joins():
    run = simulate(ds.DGD(), network=network(ds.Join(2, 3.2)), round_s=1)
    sent = journeys(run.events)
    assert sent[sent.src == 2].iloc[0][["time_s", "round"]].tolist() == [3.2, 4]
    assert set(sent.query("dst == 2 and time_s_end < 3.2").reason_end) == {"receiver_down"}


def test_a_crash_loses_what_has_not_left_the_uplink():
    slow = network(ds.Crash(0, 2.5), link=ds.Link(1.0), uplink_bps={0: 3 * 64})
    sent = journeys(simulate(ds.DGD(), network=slow, rounds=1, patience_s=10).events)
    assert sent[sent.src == 0].reason_end.fillna("").tolist() == ["", "", "sender_down", "sender_down", "sender_down"]


def test_a_pause_stretches_the_computation_under_way():
    run = simulate(ds.DGD(), network=network(ds.Pause(0, 0.25, 10), topology=ds.ring(1)), compute_s=1, rounds=1)
    assert rows(run, "compute").time_s.tolist() == [10.75]


def test_stragglers_and_unequal_devices_compute_for_longer():
    slowed = network(ds.Straggler(1, 4, end_s=1), topology=ds.ring(2))
    computed = rows(simulate(ds.DGD(), network=slowed, compute_s=[0.1, 0.2], round_s=1, rounds=2), "compute")
    assert computed.duration_s.tolist() == [0.1, 0.2, 0.1, 0.2]
    slowed = network(ds.Straggler(1, 4, start_s=1.5), topology=ds.ring(2))
    computed = rows(simulate(ds.DGD(), network=slowed, compute_s=[0.1, 0.2], round_s=1, rounds=2), "compute")
    assert computed.duration_s.tolist() == [0.1, 0.2, 0.1, 0.8]


def test_random_outages_take_their_share_and_are_the_same_for_all_algorithms():
    flaky = network(ds.RandomOutages(mean_up_s=6, mean_down_s=2), link=ds.Link())
    algorithms = {"dgd": ds.DGD(), "tracking": ds.GradientTracking()}
    run = ds.run(ds.Scenario(flaky, ds.Quadratic(centres(6)), algorithms, 300, round_s=1))
    assert run.summary.dropped[0] / run.summary.messages[0] == pytest.approx(0.25, abs=0.04)
    outages = rows(run, "link_down").query("1 < time_s < 299").groupby("algorithm").time_s.apply(list)
    assert outages["dgd"] == outages["tracking"]


def test_a_run_stops_at_a_time_and_drops_what_is_in_flight():
    run = simulate(ds.DGD(), link=ds.Link(0.3), rounds=10**9, stop_s=2.0)
    assert run.summary[["stopped_by", "time_s", "rounds"]].values.tolist() == [["time", 2.0, 5]]
    assert journeys(run.events).reason_end.dropna().tolist() == ["run_ended"] * 10


def test_a_run_stops_when_the_mean_accuracy_reaches_its_target():
    run = simulate(ds.DGD(0.5), problem=ds.Logistic(ds.digits()), rounds=500, stop_accuracy=0.85)
    accuracy = run.metrics.groupby("round").accuracy.mean()
    first = accuracy[accuracy >= 0.85].index[0]
    assert run.summary.stopped_by[0] == "accuracy" and run.summary.rounds[0] == first < 100
    assert run.summary.accuracy[0] >= 0.85


@pytest.mark.parametrize(("method", "paused"), [(ds.FedAvg(), "server"), (ds.RotatingDPFedAvg(), 3), (ds.Swarm(), 3)])
def test_a_short_pause_costs_no_rounds_when_leaders_are_behind_the_timetable(method, paused):
    slow = network(ds.Pause(paused, 4, 4.01), link=ds.Link(0.09))
    run = simulate(method, network=slow, round_s=0.1, rounds=40)
    assert rows(run, "compute")["round"].nunique() >= 38


def test_the_robust_tracker_survives_crashes():
    problem = ds.Quadratic(2 * centres(6), ds.L1Ball(2))

    def gap(*faults):
        run = simulate(ds.RobustDPDOPFO(heal=0), network=network(*faults), problem=problem, round_s=0.5, rounds=300)
        return run.summary.loss[0] - run.info["problem"]["optimal_loss"]

    assert gap(ds.Crash(3, 100, 101), ds.Crash(1, 120, 125)) < 3 * gap()


def test_a_dead_provider_costs_one_short_wait_on_a_long_ring():
    run = simulate(ds.RotatingDPFedAvg(), network=network(ds.Crash(5, 0.01), topology=ds.ring(60)), rounds=4)
    assert run.summary.time_s[0] < 1
    run = simulate(ds.RotatingDPFedAvg(), network=network(ds.Crash(59, 0.01), topology=ds.ring(60)), rounds=4)
    assert run.summary.time_s[0] < 2


def test_retries_with_endless_patience_are_named_as_a_stall():
    lossy = network(ds.RandomOutages(10, 1), link=ds.Link(loss=0.5))
    with pytest.raises(ds.DesimError, match="waits forever"):
        simulate(ds.Swarm(copies=1, retries=1), network=lossy, patience_s=np.inf)


@pytest.mark.parametrize("fault", [ds.Churn(1, 1), ds.RandomOutages(1, 1)])
def test_endless_faults_do_not_play_on_until_a_heavy_tail_has_arrived(fault):
    run = simulate(ds.DGD(), network=network(fault, link=ds.Link(ds.Pareto(0.01, 0.3))), rounds=20, patience_s=0.5)
    assert journeys(run.events).time_s_end.max() > 1e5
    assert run.events[run.events.kind.isin(["crash", "link_down"])].time_s.max() < 2 * run.summary.time_s[0] + 20


def test_routes_through_a_large_failing_graph_are_shortest_and_work():
    graph = nx.random_regular_graph(4, 100, seed=0)
    faults = [ds.RandomOutages(2, 0.5), ds.Churn(5, 0.5), ds.Partition(range(10), 0.5, 0.8)]

    def body(client):
        client.broadcast()  # A link's outages are played from its first use.
        for _ in client.rounds():
            yield client.sleep(client.rng.random())
            client.relay([0] if client.id else range(1, 100))

    run = simulate(algorithm(body), network=network(*faults, topology=graph, link=ds.Link()), rounds=2)
    relayed = journeys(run.events).dropna(subset="relay")
    assert (relayed.kind_end == "deliver").all()
    hops, links, down = relayed.groupby("relay").size().to_dict(), graph.to_directed(), set()

    def distance(row):
        def works(src, dst):
            return not (0.5 <= row.time_s < 0.8 and (src < 10) != (dst < 10))

        view = nx.subgraph_view(links, filter_node=lambda node: node not in down, filter_edge=works)
        return nx.single_source_shortest_path_length(view, row.origin).get(row.target)

    for row in run.events.itertuples():
        if row.kind in ("link_down", "link_up"):
            (links.remove_edge if row.kind == "link_down" else links.add_edge)(row.src, row.dst)
        elif row.kind in ("crash", "recover"):
            down ^= {row.client}
        elif row.kind == "unroutable" or (row.kind == "send" and row.src == row.origin):
            assert distance(row) == hops.get(row.relay)
    assert len(hops) > 200
