"""ds.TCP against closed forms, and under faults."""

import math
import re

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import algorithm, journeys, simulate

import desim as ds
from desim.client.message import Message
from desim.engine import simulation
from desim.engine.clock import Clock
from desim.engine.wire.path import Path
from desim.errors import SettingError
from desim.planning import Plan

MB = 1_000_000
WIRE = 1500 / 1448  # Headers included.
PACKET = 1448


def carried(sends, link=None, *, clients=2, seed=0, stop_s=None, **settings):
    """The journeys of messages given as (time_s, src, dst, bytes). They are only said to be that large."""

    def body(client):
        for time_s, _, dst, size_bytes in (send for send in sends if send[1] == client.id):
            if time_s >= client.time_s:
                yield client.sleep(time_s - client.time_s)
                client.send(dst, size_bytes=size_bytes)

    def send(path, message, receivers):
        path._transmit(message.src, receivers, Message(message.src, 1, message.stamp, {}, message["size_bytes"]))

    graph = nx.compose(nx.empty_graph(clients), nx.Graph([send[1:3] for send in sends]))
    network = ds.Network(graph, link or ds.Link(), **{"transport": ds.TCP()} | settings)
    problem, parts = ds.Quadratic(np.zeros((clients, 1))), []
    scenario = ds.Scenario(network, problem, {"a": algorithm(body, asynchronous=True)}, 1, stop_s=stop_s)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "send", send)
        setup = Plan(scenario, seed).setups[0]
        simulation.simulate(setup, lambda name, part: parts.append(part) if name == "events" else None)
    return journeys(pa.concat_tables(parts).to_pandas())


def delay_s(size_bytes, link, **settings):
    return carried([(0, 0, 1, size_bytes)], link, **settings).delay_s.item()


def many(size_bytes, link, count, **settings):
    return carried([(0, 0, dst, size_bytes) for dst in range(1, count + 1)], link, clients=count + 1, **settings)


@pytest.mark.parametrize(("packets", "round_trips"), [(1, 0), (10, 0), (11, 1), (30, 1), (31, 2), (10 * 1023, 9)])
def test_slow_start_doubles_ten_packets_each_round_trip(packets, round_trips):
    assert delay_s(packets * PACKET, ds.Link(0.05)) == pytest.approx(0.05 + 0.1 * round_trips)


def test_a_round_trip_is_the_way_there_and_the_way_back():
    there = {(0, 1): ds.Link(0.05)}
    assert delay_s(11 * PACKET, ds.Link(0.01), links=there) == pytest.approx(0.06 + 0.05)
    assert delay_s(11 * PACKET, None, links=there) == pytest.approx(0.1 + 0.05)


def test_stages_overlap():
    rates = [{}, {"downlink_bps": 10e6}, {"downlink_bps": 10e6, "link": ds.Link(0.01, bandwidth_bps=10e6)}]
    times_s = [delay_s(10 * MB, **{"link": ds.Link(0.01)} | rate, uplink_bps=10e6) for rate in rates]
    assert times_s == pytest.approx([times_s[0]] * 3, rel=1e-9)
    assert times_s[0] == pytest.approx(8 * WIRE, rel=0.005)


@pytest.mark.parametrize("flows", [2, 5, 100])
@pytest.mark.parametrize("downlink_bps", [None, 10e6])
def test_equal_flows_over_one_uplink_take_as_many_times_as_long(flows, downlink_bps):
    alone_s = delay_s(MB, None, uplink_bps=10e6)
    ends = many(MB, None, flows, uplink_bps=10e6, downlink_bps=downlink_bps)
    assert ends.delay_s.tolist() == pytest.approx([flows * alone_s] * flows, rel=1e-9)
    assert ends.transmit_s_end.tolist() == pytest.approx([alone_s] * flows)
    assert ends.queued_s_end.tolist() == pytest.approx([(flows - 1) * alone_s] * flows)


def test_a_flow_gets_what_a_slower_one_leaves():
    sends = [(0, 0, 1, 10 * MB), (0, 0, 2, 10 * MB), (0, 3, 2, 100 * MB)]
    ends = carried(sends, clients=4, uplink_bps={0: 10e6}, downlink_bps={2: 4e6}).sort_values(["src", "dst"])
    expected_s = np.array([80 / 8, 80 / 2, 880 / 4]) * WIRE
    assert ends.delay_s.tolist() == pytest.approx(expected_s, rel=1e-4)


MULTI_CLOUD = {0.103: 0.21e9, 0.131: 0.16e9, 0.157: 0.13e9, 0.176: 0.12e9, 0.253: 0.08e9, 0.272: 0.07e9}


@pytest.mark.parametrize(("round_trip_s", "rate_bps"), MULTI_CLOUD.items())
def test_one_window_gives_the_rates_measured_between_clouds(round_trip_s, rate_bps):
    link = ds.Link(round_trip_s / 2, bandwidth_bps=5e9)
    assert 8e9 / delay_s(10**9, link, transport=ds.TCP(window_bytes=2.6e6)) == pytest.approx(rate_bps, rel=0.1)


def test_streams_lift_the_windows_limit_up_to_the_links():
    link = ds.Link(0.05, bandwidth_bps=1e9)
    rates = [8e10 / delay_s(10**10, link, transport=ds.TCP(window_bytes=MB, streams=count)) for count in (1, 4, 64)]
    assert rates == pytest.approx([80e6, 320e6, 1e9 / WIRE], rel=0.02)


def test_the_window_binds_many_small_messages_as_it_does_one():
    tcp, link = ds.TCP(window_bytes=20 * PACKET), ds.Link(0.05)
    ends = carried([(0, 0, 1, 5 * PACKET)] * 100, link, transport=tcp)
    assert ends.delay_s.max() == pytest.approx(delay_s(500 * PACKET, link, transport=tcp))


@pytest.mark.parametrize("loss", [1e-5, 1e-4, 1e-3])
def test_reno_follows_the_square_root_law(loss):
    ends = many(10**12, ds.Link(0.05, loss), 20, transport=ds.TCP("reno"))
    # The constant for losses at random is 1.31 (Ott, Kemperman and Mathis).
    assert (10**12 / ends.delay_s).mean() == pytest.approx(1.31 * PACKET / 0.1 / math.sqrt(loss), rel=0.12)
    assert ends.retransmitted_bytes_end.mean() == pytest.approx(loss * 10**12, rel=0.1)


def test_cubic_beats_reno_on_a_long_fast_way():
    cubic, reno = (many(10**10, ds.Link(0.1, 1e-5), 5, transport=ds.TCP(name)).delay_s for name in ("cubic", "reno"))
    assert cubic.max() < reno.min() / 2


def test_a_lone_lost_packet_waits_for_a_probe_and_then_for_time_outs_that_double():
    ends = many(100, ds.Link(0.05, 0.3), 1000)
    assert (ends.kind_end == "deliver").all()
    shares = ends.delay_s.round(6).value_counts(normalize=True)
    assert shares[[0.05, 0.35, 0.65, 1.25]].tolist() == pytest.approx([0.7, 0.21, 0.063, 0.019], abs=0.03)
    assert set(ends.retransmitted_bytes_end[ends.delay_s.between(1.2, 1.3)]) == {300}


def test_losses_in_bursts_cost_fewer_cuts_of_the_window():
    bursts, apart = (many(10**8, ds.Link(0.05, loss), 20) for loss in (ds.GilbertElliott(0.0005, 0.5), 0.001))
    assert bursts.retransmitted_bytes_end.mean() == pytest.approx(10**5, rel=0.15)
    assert bursts.delay_s.mean() < 0.85 * apart.delay_s.mean()


@pytest.mark.parametrize(("second_s", "restart", "trips"), [(0.85, True, 0), (9, True, 6), (9, False, 0)])
def test_an_idle_connection_starts_slowly_again(second_s, restart, trips):
    sends = [(0, 0, 1, 1270 * PACKET), (second_s, 0, 1, 1000 * PACKET)]
    ends = carried(sends, ds.Link(0.05), transport=ds.TCP(idle_restart=restart))
    assert ends.delay_s.tolist() == pytest.approx([0.65, 0.05 + 0.1 * trips])


def test_messages_keep_their_order_under_jitter_and_loss():
    ends = carried([(0.01 * turn, 0, 1, 3000) for turn in range(200)], ds.Link(ds.Exponential(0.1), 0.1))
    assert (ends.kind_end == "deliver").all() and ends.seq_end.is_monotonic_increasing


@pytest.mark.parametrize("loss", [0, 1e-6, 0.01, ds.GilbertElliott(0.001, 0.5)])
def test_ten_gigabytes_take_no_more_events_than_one_megabyte(loss, monkeypatch):
    events, call_at = [], Clock.call_at
    monkeypatch.setattr(Clock, "call_at", lambda *arguments: events.append(None) or call_at(*arguments))
    counts = []
    for size_bytes in (MB, 10**10):
        events.clear()
        assert delay_s(size_bytes, ds.Link(0.05, loss), uplink_bps=1e9) > 8 * size_bytes / 1e9
        counts.append(len(events))
    assert counts[0] == counts[1]


SLOW = ds.Link(0.05, bandwidth_bps=8e6)


@pytest.mark.parametrize(
    "trouble",
    [
        {"faults": [ds.Outage([(0, 1)], 2, 6)]},
        {"faults": [ds.Partition([0], 2, 6)]},
        {"faults": [ds.Pause(0, 2, 6)]},
        {"faults": [ds.Pause(1, 2, 6)]},
        {"link": ds.LinkSchedule({0: SLOW, 2: ds.Link(0.05, 1, 8e6), 6: SLOW})},
    ],
)
def test_an_outage_stalls_a_flow_until_a_probe_gets_through_or_it_times_out(trouble):
    settings, clear_s = {"link": SLOW} | trouble, delay_s(10 * MB, SLOW)
    end = carried([(0, 0, 1, 10 * MB)], **settings).iloc[0]
    probe_s = 0.3 * (1 + 2 + 4 + 8)  # The first after the four seconds.
    assert end.kind_end == "deliver" and clear_s + probe_s < end.delay_s < clear_s + probe_s + 1
    assert end.queued_s_end == pytest.approx(probe_s)
    end = carried([(0, 0, 1, 10 * MB)], **settings, transport=ds.TCP(timeout_s=3)).iloc[0]
    assert (end.kind_end, end.time_s_end) == ("drop", 5)


@pytest.mark.parametrize(
    ("settings", "reason", "time_s"),
    [
        ({"faults": [ds.Outage([(0, 1)], 2, math.inf)]}, "link_down", 62),
        ({"faults": [ds.Crash(0, 2, 3)]}, "sender_down", 2),
        ({"faults": [ds.Crash(1, 2, 3)]}, "receiver_down", 2),
        ({"faults": [ds.Join(1, 1)]}, "receiver_down", 0.05),
        ({"link": ds.Link(0.05, 1)}, "loss", 60),
        ({"stop_s": 1}, "run_ended", 1),
    ],
)
def test_what_ends_a_connection_drops_all_its_messages(settings, reason, time_s):
    ends = carried([(0, 0, 1, 10 * MB), (0, 0, 1, 100), (70, 1, 0, 1)], **{"link": SLOW} | settings).iloc[:2]
    assert ends.reason_end.tolist() == [reason] * 2 and ends.time_s_end.tolist() == [time_s] * 2


def test_what_is_on_the_wire_outlives_its_sender_but_not_its_link():
    assert delay_s(100, ds.Link(1), faults=[ds.Crash(0, 0.5)]) == 1
    end = carried([(0, 0, 1, 100)], ds.Link(1), faults=[ds.Outage([(0, 1)], 0.5, 0.6)]).iloc[0]
    assert (end.delay_s, end.retransmitted_bytes_end) == (pytest.approx(0.5 + 2.2 + 1), 100)


def test_a_repair_that_a_fault_cuts_short_is_not_counted_in_full():
    ends = many(100, ds.Link(0.05, 0.5), 50, faults=[ds.Pause(0, 0.01, 0.02)])
    assert (ends.queued_s_end + ends.transmit_s_end + 0.05).tolist() == pytest.approx(ends.delay_s.tolist())


def test_a_stalled_flow_leaves_its_share_to_the_others():
    sends = [(0, 0, 1, 10 * MB), (0, 0, 2, 10 * MB)]
    ends = carried(sends, clients=3, uplink_bps=8e6, faults=[ds.Outage([(0, 2)], 4, math.inf)])
    assert ends.delay_s[0] == pytest.approx(10 * WIRE + 2, rel=1e-4)


def test_a_flow_follows_its_links_schedule():
    link = ds.LinkSchedule({0: ds.Link(bandwidth_bps=8e6), 4: ds.Link(bandwidth_bps=2e6)})
    assert delay_s(10 * MB, link) == pytest.approx(4 + 4 * (10 * WIRE - 4), rel=1e-3)
    assert delay_s(100, ds.LinkSchedule({0: ds.Link(loss=1), 0.1: ds.Link(3)})) == pytest.approx(0.2 + 3)
    steady = ds.Link(0.1, bandwidth_bps=1e8)
    restated = ds.LinkSchedule({0.5 * step: ds.Link(0.1, bandwidth_bps=1e8) for step in range(40)})
    assert delay_s(100 * MB, restated, uplink_bps=1e8) == pytest.approx(delay_s(100 * MB, steady), rel=0.05)


@pytest.mark.parametrize("method", [ds.DGD(compression=ds.Quantise(8)), ds.FedAvg(), ds.Swarm(retries=1, copies=1)])
def test_loss_changes_when_a_method_ends_but_not_what_it_learns(method):
    lossy, clean = (
        simulate(method, network=ds.Network(ds.ring(5), ds.Link(0.01, loss), transport=ds.TCP()), patience_s=100)
        for loss in (0.1, 0)
    )
    assert (journeys(lossy.events).kind_end == "deliver").all()
    assert lossy.summary.time_s.item() > clean.summary.time_s.item()
    np.testing.assert_allclose(lossy.models["a"], clean.models["a"])


def test_the_default_transport_records_queueing_and_transmission_too():
    lines = {"uplink_bps": 8e6, "downlink_bps": 2e6, "transport": None}
    ends = carried([(0, 0, 1, MB)] * 2, ds.Link(0.5, bandwidth_bps=4e6), **lines)
    expected = pd.DataFrame({"delay_s": [7.5, 11.5], "queued_s_end": [0.0, 4.0], "transmit_s_end": [7.0, 7.0]})
    pd.testing.assert_frame_equal(ends[expected.columns], expected)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ds.TCP("bbr"), "Choose from: cubic, reno"),
        (lambda: ds.TCP(window_bytes=64), "must hold a packet"),
        (lambda: ds.TCP(window_bytes="4 MB"), "window_bytes must be a positive number"),
        (lambda: ds.TCP(streams=0), "streams must be a whole number"),
        (lambda: ds.TCP(streams=10**6), "at most 256"),
        (lambda: ds.TCP(timeout_s=math.inf), "timeout_s must be finite"),
        (lambda: ds.TCP(idle_restart="no"), "True or False"),
        (lambda: ds.Network(ds.ring(3), transport="tcp"), r"transport must be ds.TCP\(\)"),
        (lambda: ds.Network(ds.ring(3), transport=ds.TCP), "call it"),
        (lambda: ds.Network(ds.ring(3), uplink_bps=1, queue_messages=2, transport=ds.TCP()), "queue_messages out"),
    ],
)
def test_bad_settings_are_named(make, words):
    with pytest.raises(SettingError, match=words):
        make()


@pytest.mark.parametrize(
    ("link", "tcp"),
    [
        (ds.Link(0.1), ds.TCP()),
        (ds.Link(0.1), ds.TCP(window_bytes=10_000)),
        (ds.Link(0.05, 0.03), ds.TCP("reno")),
        (ds.Link(0.001, ds.GilbertElliott(0.01, 0.5)), ds.TCP(streams=4)),
    ],
)
def test_default_patience_outlasts_slow_start_the_window_and_losses(link, tcp):
    network = ds.Network(ds.ring(4), links={(0, 1): link, (1, 0): link}, transport=tcp)
    scenario = ds.Scenario(network, ds.Quadratic(np.zeros((4, 25_000))), {"a": ds.DGD()}, 1)
    delays_s = many(200_000, link, 100, transport=tcp).delay_s
    assert delays_s.max() < Plan(scenario, 0).patience_s < 20 * delays_s.max()


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        (ds.DGD(), {"uplink_bps": 8e6, "downlink_bps": 8e6}, "takes 2 s .* it takes 1 s"),
        (ds.DGD(), {"uplink_bps": 8e6, "downlink_bps": 8e6, "link": ds.Link(bandwidth_bps=8e6)}, "takes 3 s"),
        (ds.FedAvg(), {"uplink_bps": {"server": 8e6}, "downlink_bps": {2: 8e6}}, "takes 2 s"),
        (ds.DGD(), {"uplink_bps": {"server": 8e6}, "downlink_bps": {2: 8e6}}, None),
        (ds.DGD(), {"uplink_bps": 8e6, "downlink_bps": 80e6}, None),
        (ds.DGD(), {"uplink_bps": 8e9, "downlink_bps": 8e9, "link": ds.Link(0.05)}, None),
        (ds.DGD(), {"uplink_bps": 8e6, "downlink_bps": 8e6, "transport": ds.TCP()}, None),
    ],
)
def test_stages_that_add_up_to_much_more_than_the_narrowest_are_warned_of(method, settings, words):
    scenario = ds.Scenario(ds.Network(ds.ring(4), **settings), ds.Quadratic(np.zeros((4, MB // 8))), {"a": method}, 1)
    sentences = [sentence for _, sentence in Plan(scenario, 0).warnings]
    assert [bool(re.search(words, sentence)) for sentence in sentences] == ([True] if words else [])
