"""The bill, against sums done by hand."""

import numpy as np
import pytest
from support import simulate

import desim as ds


@pytest.fixture(scope="module")
def run():
    """Four rounds of 3 s, of which 2 s are training. Each has uploads of 1,008 bytes and models of 1,000."""
    network = ds.Network(ds.ring(3), ds.Link(0.5), sites=["a", "b", "c"])
    return simulate(ds.FedAvg(), network=network, problem=ds.Quadratic(np.ones((3, 125))), rounds=4, compute_s=2)


def test_traffic_time_and_energy_add_up(run):
    bill = run.cost(per_gb=1e6, per_hour=3600, compute_w=100, idle_w=10, joules_per_gb=1e9, per_joule=0.5).iloc[0]
    sent_bytes, server_s = 12 * 2008, 11.5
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
    assert run.cost().up_s[0] == pytest.approx(run.time_use().total_s.sum() - 1)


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
