"""Random networks, faults and algorithms, against what must hold in any run.

DESIM_FAULT_CASES=10000 runs the long mode, and DESIM_FAULT_SEED another set of cases.
"""

import math
import os
from collections import Counter

import networkx as nx
import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import desim as ds
from desim.engine.simulation import simulate
from desim.network.contacts import Contacts
from desim.planning import Plan
from desim.views.tables.causes import PARTS, ROW, TOTALS, Causes

CASES = int(os.environ.get("DESIM_FAULT_CASES", 300))
METHODS = [
    lambda **options: ds.DGD(0.2, **options),
    lambda **options: ds.PSGD(0.2, **options),
    lambda **options: ds.FrankWolfe(**options),
    lambda **options: ds.GossipLearning(0.2, **options),
    lambda **options: ds.RobustDPDOPFO(**options),
    lambda **options: ds.FedAvg(0.3, **options),
    lambda **options: ds.FedAvg(0.3, fraction=0.5, **options),
    lambda **options: ds.Swarm(0.2, copies=2, **options),
    lambda **options: ds.Swarm(0.2, copies=1, retries=1, election="random", merge="geometric_median", **options),
    lambda **options: ds.RotatingDPFedAvg(0.3, copies=1, **options),
    lambda **options: ds.RotatingDPFedAvg(0.3, retries=2, election="highest_degree", **options),
    lambda **options: ds.DPDOPFO(round_epsilon=1.0, **options),
    lambda **options: ds.RobustDPDOPFO(2.0, **options),
    lambda **options: ds.PrivateDSGD(2.0, **options),
    lambda **options: ds.DPPSGD(round_epsilon=1.0, **options),
    lambda **options: ds.RotatingDPFedAvg(noise_multiplier=1.0, clipping="difference", **options),
    lambda **options: ds.FedAvg(noise_multiplier=1.0, **options),
    lambda **options: ds.DGD(local_steps=2, optimizer=ds.AdamW(), **options),
    *(ds.LocalSGD, ds.DiLoCo, ds.FedBuff, ds.SCAFFOLD, ds.CHOCO, ds.EXTRA, ds.ExactDiffusion, ds.ADMM),
    ds.GradientTracking,
    ds.PushPull,
    ds.GradientPush,
]
# Round numbers, so that faults, deliveries and deadlines often fall on one instant.
TIMES = st.sampled_from([0.0, 0.05, 0.1, 0.25, 0.5, 1.0])
LENGTHS = st.sampled_from([0.05, 0.1, 0.25, 0.5, 1.0])


def cases(test):
    limits = settings(max_examples=CASES, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    return seed(int(os.environ.get("DESIM_FAULT_SEED", 0)))(limits(test))


def connected_graphs(clients):
    makers = [ds.ring, ds.star, ds.complete, ds.exponential, nx.path_graph, lambda n: ds.random_directed(n, 2)]
    return st.sampled_from([*makers, lambda n: ds.ring(n, directed=True)]).map(lambda make: make(clients))


@st.composite
def any_graphs(draw, clients):
    pairs = draw(st.lists(st.tuples(st.integers(0, clients - 1), st.integers(0, clients - 1)), max_size=10))
    kind = draw(st.sampled_from(["connected", "connected", "arbitrary", "contacts", "moving"]))
    if kind == "arbitrary":
        return nx.compose(nx.empty_graph(clients, nx.DiGraph), nx.DiGraph(pairs))
    if kind == "contacts":
        starts = np.array([draw(TIMES) for _ in pairs])
        ends = starts + [draw(LENGTHS) for _ in pairs]
        return Contacts(list(map(str, range(clients))), *np.reshape(pairs, (-1, 2)).T, starts, ends, 0.25)
    if kind == "moving":
        return ds.RandomWaypoint(clients, area_m=100, range_m=np.linspace(30, 90, clients), speed_mps=60, step_s=0.25)
    return draw(connected_graphs(clients))


@st.composite
def faults(draw, clients):
    site = st.sampled_from([*range(clients), "server"])
    start_s = draw(TIMES)
    end_s = start_s + draw(LENGTHS | st.just(math.inf))
    options = [
        st.builds(ds.Crash, site, st.just(start_s), st.just(end_s)),
        st.builds(ds.Pause, site, st.just(start_s), st.just(end_s)),
        st.builds(ds.Join, site, LENGTHS),
        st.builds(ds.Outage, st.lists(st.tuples(site, site), max_size=4), st.just(start_s), st.just(end_s)),
        st.builds(ds.Partition, st.lists(site, max_size=3), st.just(start_s), st.just(end_s), st.booleans()),
        st.builds(ds.Straggler, site, st.just(5.0), st.just(start_s), st.just(end_s)),
        st.builds(ds.Churn, LENGTHS, LENGTHS, keep_state=st.booleans()),
        st.builds(ds.RandomOutages, LENGTHS, LENGTHS),
    ]
    return draw(st.one_of(options))


@st.composite
def any_scenarios(draw):
    clients = draw(st.integers(1, 5))
    link = ds.Link(
        draw(st.sampled_from([0, 0.05, 0.25, ds.Exponential(0.1), ds.Pareto(0.02, 1.2)])),
        draw(st.sampled_from([0, 0, 0.3, 1, ds.GilbertElliott(0.2, 0.3)])),
        draw(st.sampled_from([math.inf, 2560])),
        draw(st.sampled_from([None, 8])),
    )
    lines = draw(st.sampled_from([{}, {}, {"uplink_bps": 2560}, {"downlink_bps": 2560, "queue_messages": 2}]))
    lines = lines | draw(st.sampled_from([{}, {}, {"medium_bps": 5120}]))
    if draw(st.sampled_from([False, False, True])):
        tcp = ds.TCP(draw(st.sampled_from(["cubic", "reno"])), streams=draw(st.integers(1, 2)), timeout_s=draw(LENGTHS))
        lines = {name: 25_600 for name in ("uplink_bps", "downlink_bps") if draw(st.booleans())} | {"transport": tcp}
        link = draw(st.sampled_from([link, ds.Link(0.05, 0.1, packet_bytes=1)]))
        link = draw(st.sampled_from([link, ds.LinkSchedule({0: link, 0.25: ds.Link(loss=1), 0.5: link})]))
    network = ds.Network(draw(any_graphs(clients)), link, faults=draw(st.lists(faults(clients), max_size=4)), **lines)
    method = draw(st.sampled_from(METHODS))(
        compression=draw(st.sampled_from([None, None, ds.TopK(0.5), ds.Quantise(4)]))
    )
    return ds.Scenario(
        network,
        ds.Quadratic(np.arange(2.0 * clients).reshape(-1, 2) * draw(st.sampled_from([0, 1])), ds.L2Ball(3)),
        {"a": method},
        draw(st.integers(1, 6)),
        compute_s=draw(st.sampled_from([0, 0.05, ds.Exponential(0.1)])),
        stop_s=draw(st.sampled_from([None, None, None, 0.5])),
        horizon_rounds=draw(st.sampled_from([1, 64])),
        **draw(st.sampled_from([{"patience_s": 0}, {"patience_s": 0.25}, {"round_s": 0.25}, {}])),
    )


def play(scenario, run_seed):
    """In memory, since ten thousand run folders would take most of the time."""
    tables = {name: [] for name in ("events", "metrics", "server_metrics", "curve", "waits")}
    outcome = simulate(Plan(scenario, run_seed).setups[0], lambda name, part: tables[name].append(part))
    return tables, outcome


def check_events(events, network, has_server):
    in_flight, down, cut, changed_s, time_s = {}, set(), set(), {}, 0.0
    delivered = {}
    timed = hasattr(network.topology, "step_s") and not has_server
    sides = [(f, {network.number(site) for site in f.side}) for f in network.faults if isinstance(f, ds.Partition)]
    for seq, row in enumerate(events):
        kind, link = row["kind"], (row["src"], row["dst"])
        assert row["seq"] == seq and row["time_s"] >= time_s
        time_s = row["time_s"]
        if kind in ("send", "deliver", "compute", "release", "reuse", "timeout", "finish"):
            assert row["client"] not in down
        if kind == "send":
            assert row["message"] not in in_flight
            in_flight[row["message"]] = row
        elif kind in ("deliver", "drop"):
            sent = in_flight.pop(row["message"])
            assert link == (sent["src"], sent["dst"]) and (row["unsent_bytes"] or 0) <= sent["bytes"]
            assert row["bytes"] == sent["bytes"] or (network.medium_bps and row["bytes"] > sent["bytes"])
            if kind == "deliver":
                spent_s = row["queued_s"] + row["transmit_s"]
                assert min(row["queued_s"], row["transmit_s"]) >= 0 and spent_s <= time_s - sent["time_s"] + 1e-9
                since_s = sent["time_s"]
                if network.transport:  # It outlasts an outage, and keeps the order.
                    assert row["message"] > delivered.get(link, -1)
                    delivered[link], since_s = row["message"], time_s
                assert link not in cut and changed_s.get(link, math.inf if timed else 0) <= since_s
                for fault, side in sides:
                    crosses = (link[0] in side) != (link[1] in side) and (link[0] in side or not fault.one_way)
                    assert not (crosses and fault.start_s <= time_s and since_s < fault.end_s)
        elif kind in ("crash", "pause", "absent", "recover"):
            down.discard(row["client"]) if kind == "recover" else down.add(row["client"])
        elif kind in ("link_down", "link_up"):
            cut.discard(link) if kind == "link_up" else cut.add(link)
            changed_s[link] = time_s
    assert not in_flight


def check_waits(parts):
    """Following lateness back neither makes nor loses a second."""
    causes = Causes(0.05, 0.05)
    causes.follow(tuple(row[name] for name in ROW) for part in parts for row in part.to_pylist())
    totals = np.reshape(list(causes.totals.values()), (-1, len(TOTALS)))
    assert (totals >= 0).all() and all(min(link) >= 0 for link in causes.totals)
    assert math.isclose(totals[:, : len(PARTS)].sum(), totals[:, TOTALS.index("direct_s")].sum(), abs_tol=1e-6)


@cases
@given(any_scenarios(), st.integers(0, 3))
def test_any_run_ends_and_keeps_the_rules(scenario, run_seed):
    tables, outcome = play(scenario, run_seed)
    events, metrics = ([row for part in tables[name] for row in part.to_pylist()] for name in ("events", "metrics"))
    check_events(events, scenario.network, hasattr(scenario.algorithms["a"], "serve"))
    check_waits(tables["waits"])
    kinds = Counter(row["kind"] for row in events)
    assert (outcome.summary["messages"], outcome.summary["dropped"]) == (kinds["send"], kinds["drop"])
    for client in range(scenario.network.clients):
        own = [row for row in metrics if row["client"] == client]
        rounds, times, spent = (
            [row[name] for row in own if row[name] is not None] for name in ("round", "time_s", "epsilon")
        )
        assert rounds == sorted(set(rounds)) and times == sorted(times) and spent == sorted(spent)
    if (budget := getattr(getattr(scenario.algorithms["a"], "gradient", None), "epsilon", None)) is not None:
        assert outcome.summary.get("epsilon", 0) <= budget
    again, repeated = play(scenario, run_seed)
    assert again == tables and repeated.summary == outcome.summary
    np.testing.assert_array_equal(repeated.models, outcome.models)
