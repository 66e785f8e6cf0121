"""Where the time went, against closed forms and planted faults."""

from pathlib import Path

import numpy as np
import pytest
from support import algorithm, simulate

import desim as ds

PARTS = ["late_s", "queued_s", "transmit_s", "latency_s", "lost_s"]
USUAL, SLOW = ds.Link(ds.LogNormal(0.02, 0.2)), ds.Link(0.2)
METHODS = {"dgd": ds.DGD(), "fedavg": ds.FedAvg(), "swarm": ds.Swarm(sync_batches=1, copies=1)}


def charged(run, by="link"):
    """The parts that are not zero."""
    table = run.waits(by).set_index(["src", "dst"] if by == "link" else "client")[PARTS].stack()
    return table[table > 1e-9].to_dict()


def among_fifty(method, transport, **planted):
    network = ds.Network(ds.grid(50, columns=5), USUAL, uplink_bps=1e7, transport=transport, **planted)
    rounds = 4 if method == "swarm" else 10
    return simulate(METHODS[method], network=network, rounds=rounds, compute_s=ds.LogNormal(0.5, 0.02))


@pytest.mark.parametrize("transport", [None, ds.TCP()])
@pytest.mark.parametrize(
    ("method", "link"), [("dgd", (17, 22)), ("fedavg", (17, "server")), ("fedavg", ("server", 17)), ("swarm", (7, 2))]
)
def test_one_slow_link_among_fifty_is_named_first(method, link, transport):
    run = among_fifty(method, transport, links={link: SLOW, link[::-1]: USUAL})
    worst = run.waits().iloc[0]
    assert (worst.src_site, worst.dst_site) == tuple(map(str, link))
    assert worst.latency_s > 0.8 * worst.waited_s
    assert f"link {link[0]} → {link[1]} (" in str(run)


@pytest.mark.parametrize("transport", [None, ds.TCP()])
@pytest.mark.parametrize("method", METHODS)
def test_one_slow_client_among_fifty_is_named_first(method, transport):
    run = among_fifty(method, transport, faults=ds.Straggler(17, 1.5))
    worst = run.waits("client").iloc[0]
    assert run.waits().src[0] == worst.client == 17
    assert worst.late_s > 0.8 * worst.waited_s


def test_a_slow_client_is_named_all_the_way_round_a_jittery_all_reduce():
    network = ds.Network(ds.ring(50), USUAL, faults=ds.Straggler(17, 10))
    waits = simulate(ds.LocalSGD(), network=network, rounds=1, compute_s=2).waits("client")
    assert waits.client[0] == 17 and waits.late_s[0] == pytest.approx(49 * 18, rel=0.1)


def test_a_wait_is_split_into_lateness_queueing_transmission_and_latency():
    def body(client):
        if client.id == 0:
            yield client.sleep(3)
            client.broadcast(x=np.zeros(125))  # 8,000 bits, twice.
        elif client.id == 2:
            yield client.gather(senders=0)
        client.report(client.initial_model)

    network = ds.Network(ds.complete(3), ds.Link(0.5), uplink_bps=4000)
    run = simulate(algorithm(body), network=network, rounds=1, patience_s=99)
    expected = {"late_s": 3, "queued_s": 2, "transmit_s": 2, "latency_s": 0.5}
    assert charged(run) == pytest.approx({(0, 2, part): seconds for part, seconds in expected.items()})
    assert run.waits()[["waited_s", "direct_s", "waits", "missed"]].to_numpy().tolist() == [[7.5, 7.5, 1, 0]]


def test_lateness_goes_back_round_a_ring_to_its_first_cause():
    network = ds.Network(ds.ring(6, directed=True), links={(0, 1): ds.Link(0.3)})
    run = simulate(ds.DGD(), network=network, rounds=20, compute_s=1)
    assert charged(run) == pytest.approx({(0, 1, "latency_s"): run.time_use().waiting_s.sum()})
    assert (run.waits().direct_s > 0).sum() == 6


@pytest.mark.parametrize("transport", [None, ds.TCP()])
def test_every_second_of_waiting_is_charged_once_under_loss_and_stragglers(transport):
    link = ds.Link(ds.LogNormal(0.1, 1), 0.1, 1e4)
    network = ds.Network(ds.random_directed(8), link, faults=ds.Straggler(None, ds.Uniform(1, 4)), transport=transport)
    run = simulate(ds.DGD(), network=network, rounds=30, patience_s=0.4)
    table = run.waits()
    assert [table.waited_s.sum(), table.direct_s.sum()] == pytest.approx([run.time_use().waiting_s.sum()] * 2)
    assert (table[PARTS] >= 0).all(axis=None)
    assert table.missed.sum() >= (run.events.kind == "timeout").sum() > 0


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"links": {(0, 1): ds.Link(loss=1)}}, "lost_s"),
        ({"links": {(0, 1): ds.Link(5)}}, "latency_s"),
        ({"faults": ds.Crash(0, 0)}, "late_s"),
    ],
)
def test_a_missed_message_is_charged_for_why_it_was_missed(settings, part):
    run = simulate(ds.DGD(), network=ds.Network(ds.ring(4, directed=True), **settings), rounds=1, patience_s=2)
    assert charged(run) == pytest.approx({(0, 1, part): 2})
    assert run.waits().missed.tolist() == [1]


def test_a_servers_time_out_is_charged_to_the_client_that_it_missed():
    run = simulate(ds.FedAvg(), network=ds.Network(ds.ring(5), ds.Link(0.01), faults=ds.Crash(3, 0)), rounds=5)
    worst = run.waits().iloc[0]
    assert (worst.src, worst.dst_site, worst.missed) == (3, "server", 5)
    assert worst.late_s > 0.9 * run.waits().waited_s.sum()


def test_a_relay_charges_each_hop_and_the_link_that_lost_its_first_attempt():
    def body(client):
        if client.id == 0:
            client.relay(2, retries=1, x=1)
        yield client.receive(99) if client.id == 2 else client.sleep(20)
        client.report(client.initial_model)

    links = {(1, 2): ds.LinkSchedule({0: ds.Link(1, loss=1), 3: ds.Link(2)})}
    run = simulate(algorithm(body), network=ds.Network(ds.ring(6), ds.Link(1), links=links), rounds=1, patience_s=1)
    assert charged(run) == pytest.approx({(1, 2, "lost_s"): 4, (0, 1, "latency_s"): 1, (1, 2, "latency_s"): 2})


def test_on_a_timetable_the_rest_of_a_slot_is_nobodys_fault():
    run = simulate(ds.DGD(), network=ds.Network(ds.ring(4), links={(0, 1): ds.Link(0.3)}), rounds=5, round_s=2)
    assert charged(run) == pytest.approx({(0, 1, "latency_s"): 5 * 0.3})


@pytest.mark.filterwarnings("ignore::desim.DesimWarning")
@pytest.mark.parametrize("transport", [None, ds.TCP()])
@pytest.mark.parametrize(("method", "link"), [("dgd", (4, 3)), ("fedavg", (4, 8))])
def test_a_link_that_holds_everyone_up_until_the_stop_is_named(method, link, transport):
    crawling = ds.LinkSchedule({0: ds.Link(0.01), 3: ds.Link(0.01, bandwidth_bps=1)})
    links = {(4, 3): crawling, (4, "server"): crawling}
    network = ds.Network(ds.ring(8), ds.Link(0.01), links=links, transport=transport)
    waits = simulate(METHODS[method], network=network, rounds=100, compute_s=1, stop_s=100).waits()
    assert (waits.src[0], waits.dst[0]) == link
    assert waits.waited_s[0] > 0.99 * waits.waited_s.sum() > 8 * 90


def test_links_that_are_alike_share_the_blame():
    shares = simulate(ds.DGD(), ds.complete(5), ds.Link(0.1), rounds=100).waits("client").waited_s / 50
    assert shares.tolist() == pytest.approx([0.2] * 5, abs=0.06)


def test_a_run_without_waits_says_so():
    run = simulate(ds.GossipLearning())
    assert run.waits().empty
    assert run.waits("client").empty
    assert "run.waits()" not in str(run)
    with pytest.raises(ds.DesimError, match="nobody waited"):
        run.plot("waits")


def test_a_folder_of_format_1_has_a_cost_and_says_why_it_has_no_waits():
    run = ds.load(next((Path(__file__).parents[1] / "trace/version_1").rglob("run.json")).parent)
    assert run.cost(per_gb=1e9).cost.tolist() == pytest.approx(run.summary["bytes"].tolist())
    with pytest.raises(ds.DesimError, match=r"format 1.*Run the scenario again"):
        run.waits()
