"""Links against theory, from the Parquet alone."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import algorithm, centres, journeys, rows, simulate

import desim as ds


@pytest.fixture(scope="module")
def lossy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lossy") / "run"
    link = ds.Link(ds.LogNormal(0.04, 0.8), loss=0.3, bandwidth_bps=1e6)
    algorithms = {"dgd": ds.DGD(), "dpdopfo": ds.DPDOPFO(), "swarm": ds.Swarm(), "rotating": ds.RotatingDPFedAvg()}
    problem = ds.Quadratic(centres(12, 7), ds.L1Ball(2))
    scenario = ds.Scenario(ds.Network(ds.random_directed(12, 3), link), problem, algorithms, 80, patience_s=0.15)
    ds.run(scenario, folder, overview=False)
    return folder, pd.read_parquet(folder / "events")


def test_every_send_ends_once_on_its_own_link(lossy):
    sent = journeys(lossy[1])
    for column in ("src", "dst", "bytes", "round"):
        assert (sent[column] == sent[f"{column}_end"]).all()
    assert sent[sent.kind_end == "drop"].reason_end.notna().all()


def test_loss_and_latency_follow_their_settings(lossy):
    sent = journeys(lossy[1]).query("algorithm == 'dgd'")
    assert stats.binomtest(int((sent.kind_end == "drop").sum()), len(sent), 0.3).pvalue > 1e-3
    assert stats.kstest(sent.delay_s - 8 * sent.bytes / 1e6, stats.lognorm(0.8, scale=0.04).cdf).pvalue > 1e-3


def test_no_message_crosses_an_absent_link(lossy):
    folder, events = lossy
    graphs = pd.read_parquet(folder / "graphs")
    keys = ["round", "src", "dst"]
    assert (
        events[events.kind == "send"].merge(graphs[keys], on=keys, how="left", indicator=True)._merge.eq("both").all()
    )
    assert len(graphs) == 80 * 12 * 3


def test_reuse_names_the_age_of_the_newest_delivered_message(lossy):
    for label, limit in (("dgd", 2), ("dpdopfo", 80)):
        delivered, ages = {}, []
        for row in lossy[1].query("algorithm == @label and kind in ('deliver', 'reuse')").itertuples():
            if row.kind == "deliver":
                delivered.setdefault((row.src, row.dst), []).append(row.round)
            else:
                assert row.age == row.round - max(sent for sent in delivered[row.src, row.dst] if sent <= row.round)
                ages.append(row.age)
        assert min(ages) == 1 and max(ages) <= limit and (max(ages) > 2) == (label == "dpdopfo")


def test_bytes_and_counts_add_up(lossy):
    folder, events = lossy
    sends = events[events.kind == "send"]
    assert set(sends.query("algorithm == 'dgd'").bytes) == {7 * 8}
    assert set(sends.query("algorithm == 'dpdopfo'").bytes) == {2 * 7 * 8}
    for row in pd.read_parquet(folder / "summary.parquet").itertuples():
        own = events[events.algorithm == row.algorithm]
        counts = [(own.kind == kind).sum() for kind in ("send", "drop", "reuse")] + [(own.reason == "late").sum()]
        assert [row.messages, row.dropped, row.reused, row.late] == counts
        assert row.bytes == own[own.kind == "send"].bytes.sum()


def stream_of_messages(count, gaps=lambda client: 0.0, size=1):
    def body(client):
        for _ in client.rounds():
            yield client.sleep(gaps(client))
            if client.id == 0:
                client.send(1, x=np.zeros(size))
            client.report(client.initial_model)

    return {"algorithm": algorithm(body, asynchronous=True), "rounds": count, "evaluation": ds.Evaluation(every=count)}


@pytest.mark.parametrize(
    ("latency", "reference"),
    [
        (ds.Uniform(0.1, 0.3), stats.uniform(0.1, 0.2)),
        (ds.Exponential(0.2), stats.expon(scale=0.2)),
        (ds.Pareto(0.1, 2.5), stats.pareto(2.5, scale=0.1)),
        (ds.Empirical(np.linspace(0, 1, 1000)), stats.uniform()),
    ],
)
def test_latency_distributions_equal_scipys(latency, reference):
    run = simulate(**stream_of_messages(1500), topology=ds.ring(2), link=ds.Link(latency))
    assert stats.kstest(journeys(run.events).delay_s, reference.cdf).pvalue > 1e-3


def test_gilbert_elliott_has_its_loss_rate_and_burst_length():
    link = ds.Link(loss=ds.GilbertElliott(p_bad=0.05, p_good=0.25))
    lost = journeys(simulate(**stream_of_messages(20_000), topology=ds.ring(2), link=link).events).kind_end == "drop"
    bursts = [len(list(group)) for is_lost, group in itertools.groupby(lost) if is_lost]
    assert lost.mean() == pytest.approx(0.05 / 0.3, rel=0.1)
    assert np.mean(bursts) == pytest.approx(1 / 0.25, rel=0.1)


@pytest.mark.parametrize("packets", [1, 10])
def test_loss_per_packet_hits_large_messages_harder(packets):
    link = ds.Link(loss=0.05, packet_bytes=80)
    summary = simulate(**stream_of_messages(3000, size=10 * packets), topology=ds.ring(2), link=link).summary.iloc[0]
    assert stats.binomtest(summary.dropped, summary.messages, 1 - 0.95**packets).pvalue > 1e-3


@pytest.mark.parametrize("line", ["uplink_bps", "downlink_bps"])
def test_a_busy_line_has_the_waiting_time_of_an_md1_queue(line):
    service_s, load = 0.01, 0.6
    network = ds.Network(ds.ring(2), **{line: 64 / service_s})
    run = simulate(
        **stream_of_messages(20_000, lambda client: client.rng.exponential(service_s / load)), network=network
    )
    waited_s = journeys(run.events).delay_s.mean() - service_s
    assert waited_s == pytest.approx(load * service_s / (2 * (1 - load)), rel=0.1)


def test_a_bounded_queue_refuses_what_it_cannot_hold():
    network = ds.Network(ds.ring(2), uplink_bps=64, queue_messages=3)
    sent = journeys(simulate(**stream_of_messages(5), network=network).events)
    assert sent.delay_s.tolist() == [1, 2, 3, 0, 0]
    assert sent.reason_end.tolist()[3:] == ["queue_full"] * 2


def test_fedavg_rounds_grow_linearly_with_the_clients_behind_one_server_link():
    def round_time_s(clients):
        network = ds.Network(ds.ring(clients), uplink_bps={"server": 64_000}, downlink_bps={"server": 64_000})
        problem = ds.Quadratic(centres(clients, 99))
        ends_s = simulate(ds.FedAvg(), network=network, problem=problem).metrics.groupby("round").time_s.max()
        return ends_s.diff().iloc[-1]

    # Uploads of 800 bytes fill the downlink, while downloads to the later clients are still going out.
    for clients in (4, 8, 16):
        assert round_time_s(clients) == pytest.approx(0.099 + 0.05 + 0.1 * clients)


def test_links_differ_by_direction_and_time():
    schedule = ds.LinkSchedule({0: ds.Link(0.1), 2: ds.Link(0.3)})
    network = ds.Network(nx.path_graph(["a", "b"]), ds.Link(0.02), links={("a", "b"): schedule})
    sent = journeys(simulate(ds.DGD(), network=network, round_s=1, rounds=4).events)
    np.testing.assert_allclose(sent[sent.src == 0].delay_s, [0.1, 0.1, 0.3, 0.3])
    np.testing.assert_allclose(sent[sent.src == 1].delay_s, 0.02)


def relayed(**delivery):
    def body(client):
        for _ in client.rounds():
            if client.id == 0:
                client.relay(3, **delivery, x=np.ones(4))
            yield client.sleep(100)
            client.report(client.initial_model)

    return algorithm(body)


def test_a_relay_goes_hop_by_hop_and_its_acknowledgement_round_the_ring():
    run = simulate(relayed(retries=1), ds.ring(5, directed=True), ds.Link(0.1), rounds=1)
    hops = rows(run, "send")[["src", "dst", "origin", "target", "relay", "bytes"]].astype(int).values.tolist()
    assert hops == [
        [0, 1, 0, 3, 0, 32],
        [1, 2, 0, 3, 0, 32],
        [2, 3, 0, 3, 0, 32],
        [3, 4, 3, 0, 0, 8],
        [4, 0, 3, 0, 0, 8],
    ]
    np.testing.assert_allclose(rows(run, "send").time_s, [0, 0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    ("delivery", "chance"), [({}, 0.7**3), ({"copies": 2}, 0.91**3), ({"retries": 2}, 1 - (1 - 0.7**3) ** 3)]
)
def test_repeats_and_retries_raise_delivery_as_theory_says(delivery, chance):
    run = simulate(relayed(**delivery), nx.path_graph(4), ds.Link(0.01, loss=0.3), rounds=800)
    arrived = rows(run, "deliver").query("dst == 3 and target == 3 and reason != 'duplicate'")
    assert arrived.relay.is_unique
    assert stats.binomtest(len(arrived), 800, chance).pvalue > 1e-3


@pytest.mark.parametrize("line", ["uplink_bps", "downlink_bps"])
@pytest.mark.parametrize("method", [ds.DGD(), ds.PushPull()], ids=["a broadcast", "a send for each neighbour"])
def test_a_full_queue_treats_all_links_alike(line, method):
    network = ds.Network(ds.complete(6), queue_messages=3, **{line: 1e6})
    delivered = rows(simulate(method, network=network, rounds=100, round_s=1), "deliver").groupby(["src", "dst"]).size()
    # Three of five get through, so each link's count is binomial with a deviation of 5.
    assert len(delivered) == 30 and delivered.sum() == 1800 and delivered.between(42, 78).all()
