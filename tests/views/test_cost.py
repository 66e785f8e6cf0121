"""The bill, against sums done by hand."""

import numpy as np
import pytest
from support import algorithm, simulate

import desim as ds


@pytest.fixture(scope="module")
def run():
    """Four rounds of 3 s, of which 2 s are training. Each has uploads of 1,008 bytes and models of 1,000."""
    network = ds.Network(ds.ring(3), ds.Link(0.5), sites=["a", "b", "c"])
    return simulate(ds.FedAvg(), network=network, problem=ds.Quadratic(np.ones((3, 125))), rounds=4, compute_s=2)


def test_traffic_time_and_energy_add_up(run):
    bill = run.cost(per_gb=1e6, per_hour=3600, compute_w=100, idle_w=10, joules_per_gb=1e9, per_joule=0.5).iloc[0]
    sent_bytes, server_s = 12 * 2008, 12
    energy_j = 3 * (8 * 100 + 4 * 10) + server_s * 10 + sent_bytes
    assert bill[["bytes", "up_s", "energy_j"]].tolist() == pytest.approx([sent_bytes, 36 + server_s, energy_j])
    assert bill.cost == pytest.approx(sent_bytes / 1000 + 36 + server_s + energy_j / 2)


def test_prices_go_by_pair_then_by_site_then_for_all_others(run):
    per_gb = {("server", "a"): 0, ("a", "server"): 0, "server": 1e9, 1: 2e9, "*": 3e9}
    bill = run.cost(per_gb=per_gb, per_hour={"c": 3600, "*": 0}, by="client").set_index("site")
    assert bill.traffic_cost.to_dict() == pytest.approx({"a": 0, "b": 2 * 4032, "c": 3 * 4032, "server": 8000})
    assert bill.time_cost.tolist() == pytest.approx([0, 0, 12, 0])


def test_retransmissions_are_paid_for_and_time_down_is_not():
    network = ds.Network(ds.ring(3), ds.Link(0.01, 0.05), faults=ds.Pause(0, 0.1, 1.1), transport=ds.TCP())
    run = simulate(ds.DGD(), network=network, problem=ds.Quadratic(np.ones((3, 5000))))
    again = run.events.retransmitted_bytes.sum()
    assert again > 0
    assert run.cost()["bytes"][0] == run.summary["bytes"][0] + again
    ends = run.events.query("kind in ('finish', 'deliver')")
    assert run.cost().up_s[0] == pytest.approx(ends.groupby(ends.src.fillna(ends.client)).time_s.max().sum() - 1)


def flood(client):
    """Client 0 queues ten models of 1 MB, which take a second each, and has then finished."""
    for _ in range(10 * (client.id == 0)):
        client.send(1, x=client.initial_model)
    yield client.sleep(20 * client.id)


@pytest.mark.filterwarnings("ignore::desim.DesimWarning")
@pytest.mark.parametrize(
    ("transport", "network", "stop_s", "sent_mb", "up_s"),
    [
        *((kind, {}, None, 10, 10) for kind in (None, ds.TCP())),
        *((kind, {}, 2.5, 2.5, 2.5) for kind in (None, ds.TCP())),
        *((kind, {"faults": ds.Crash(0, 2.5)}, None, 2.5, 2.5) for kind in (None, ds.TCP())),
        (None, {"queue_messages": 3}, None, 3, 3),
        (None, {"faults": ds.Crash(1, 2.5)}, None, 10, 10),
        (ds.TCP(), {"faults": ds.Crash(1, 2.5)}, None, 2.5, 2.5),
        (ds.TCP(), {"faults": ds.Crash(1, 0)}, None, 0, 0),
        (ds.TCP(timeout_s=5), {"faults": ds.Outage([(0, 1)], 2.5)}, None, 2.5, 7.5),
    ],
)
def test_a_sender_pays_for_what_leaves_it_and_until_that_is_through(transport, network, stop_s, sent_mb, up_s):
    network = ds.Network(ds.ring(3), uplink_bps=8e6, transport=transport, **network)
    bill = simulate(algorithm(flood), network=network, model_bytes=1e6, stop_s=stop_s).cost(by="client").iloc[0]
    headers = 0.04 if transport else 1e-9
    assert [bill["bytes"] / 1e6, bill.up_s] == pytest.approx([sent_mb, up_s], rel=headers)


@pytest.mark.filterwarnings("ignore::desim.DesimWarning")
def test_a_computation_that_is_cut_short_has_used_its_energy():
    faults = [ds.Availability({0: [(0, 30), (40, 60)]}), ds.Pause(1, 10, 20), ds.Pause(2, 45)]
    run = simulate(ds.DGD(), network=ds.Network(ds.ring(4), faults=faults), compute_s=100, patience_s=0, stop_s=70)
    assert run.cost(compute_w=1, by="client").energy_j.tolist() == pytest.approx([50, 60, 45, 70])


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        ({"per_gb": -1}, "per_gb must not be negative"),
        ({"per_gb": "0.09"}, "must be a number"),
        ({"per_hour": {"a": 1, "b": 1, "c": 1}}, "no value for 'server'"),
        ({"per_hour": {"aa": 1}}, "Did you mean 'a'"),
        ({"per_hour": {("a", "b"): 1}}, "goes by site, not"),
        ({"per_joule": 1}, "compute_w, idle_w or joules_per_gb"),
        ({"by": "link"}, "unknown grouping"),
    ],
)
def test_bad_prices_are_named(run, prices, message):
    with pytest.raises(ds.DesimError, match=message):
        run.cost(**prices)
