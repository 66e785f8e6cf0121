"""Every built-in method goes on learning once random faults have ended.

DESIM_PROGRESS_CASES=10000 runs the long mode, and DESIM_PROGRESS_FIRST another range of schedules.
"""

import os
from functools import cache
from typing import NamedTuple

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import desim as ds
from desim.engine.simulation import simulate
from desim.planning import Plan

CASES, FIRST = int(os.environ.get("DESIM_PROGRESS_CASES", 120)), int(os.environ.get("DESIM_PROGRESS_FIRST", 0))
ROUNDS, HEALED_S, PATIENCE_S, COMPUTE_S = 60, 3.0, 0.25, 0.1
LAST_ROUNDS = range(ROUNDS - 11, ROUNDS - 1)
# The loss may end above the fault-free run's by this share of what clients lose when each learns alone.
MARGIN = 0.15


def step(t):
    return 4 / (t + 10)


RECOVERING = {
    "dgd": ds.DGD(step),
    "psgd": ds.PSGD(step),
    "dp_psgd": ds.DPPSGD(step, 1e4, clip=20),
    "private_dsgd": ds.PrivateDSGD(1e5, step=step, clip=10),
    "frank_wolfe": ds.FrankWolfe(),
    "gossip": ds.GossipLearning(step),
    "robust": ds.RobustDPDOPFO(),
    "robust_without_sums": ds.RobustDPDOPFO(running_sums=False),
    "push_pull_with_sums": ds.PushPull(running_sums=True),
    "gradient_push_with_sums": ds.GradientPush(step, running_sums=True),
    "robust_push": ds.RobustPush(step),
    "masked_robust_push": ds.RobustPush(step, 1e5, clip=10, masks=ds.Masks()),
    "choco": ds.CHOCO(step),
    "sparse_choco": ds.CHOCO(step, compression=ds.TopK(0.5)),
    "admm": ds.ADMM(0.3),
    "local_sgd": ds.LocalSGD(step),
    "local_sgd_with_retries": ds.LocalSGD(step, retries=1),
    "diloco": ds.DiLoCo(step, local_steps=1, optimizer=ds.SGD(), outer_optimizer=ds.SGD(0.5, nesterov=True)),
    "fedbuff": ds.FedBuff(lambda t: step(t) / 2, buffer=3),
    "scaffold": ds.SCAFFOLD(local_steps=2, fraction=0.7),
    "fedavg": ds.FedAvg(step),
    "sampled_fedavg": ds.FedAvg(lambda t: step(t) / 2, fraction=0.7),
    "online_fedavg": ds.FedAvg(step, online=True),
    "over_selecting_fedavg": ds.FedAvg(lambda t: step(t) / 2, online=True, count=2, over_select=1.5),
    "counting_fedavg": ds.FedAvg(lambda t: step(t) / 2, count=3),
    "swarm": ds.Swarm(step, sync_batches=1, copies=1),
    "swarm_fixed_leader": ds.Swarm(step, sync_batches=1, copies=1, election="highest_degree", min_peers=3),
    "swarm_with_retries": ds.Swarm(step, sync_batches=1, copies=1, retries=1, election="random", by_records=True),
    "rotating": ds.RotatingDPFedAvg(step, copies=1),
    "rotating_fixed_leader": ds.RotatingDPFedAvg(step, copies=1, election="highest_degree"),
}
# Their exchanges resume, but not their loss. docs/algorithms.md says so too.
NOT_RECOVERING = {
    "dpdopfo": (ds.DPDOPFO(), "a reused or skipped tracker adds an error to Σs that nothing removes"),
    "tracking": (ds.GradientTracking(), "the same, to Σy"),
    "extra": (ds.EXTRA(), "a reused or skipped model adds an error to the corrections' sum"),
    "exact_diffusion": (ds.ExactDiffusion(), "the same"),
    "quantised_choco": (ds.CHOCO(step, compression=ds.Quantise()), "a lost change is missing from a copy for good"),
    "push_pull": (ds.PushPull(), "a lost share of y is gone, unless it keeps running sums"),
    "gradient_push": (ds.GradientPush(step), "lost weight makes its steps longer, unless it keeps running sums"),
}
# These keep what a dead client last said, or go on sending it their shares. A fixed aggregator leaves out its own data.
NEEDING_EVERYONE = {"admm", "scaffold", "push_pull_with_sums", "gradient_push_with_sums", "rotating_fixed_leader"}
# A client that is late for one round starts the next late, and only a latency lets it catch up.
CLOSING_EARLY = {"over_selecting_fedavg", "counting_fedavg"}
METHODS = RECOVERING | {name: method for name, (method, _) in NOT_RECOVERING.items()}
GRAPHS = {
    "ring": nx.cycle_graph,
    "complete": nx.complete_graph,
    "star": lambda clients: nx.star_graph(clients - 1),
    "line": nx.path_graph,
    "one-way ring": lambda clients: nx.cycle_graph(clients, nx.DiGraph),
}
LATENCIES = [0.0, 0.05, ds.LogNormal(0.03, 0.5)]
PACINGS = [{"patience_s": PATIENCE_S}, {"round_s": PATIENCE_S}]


class Setting(NamedTuple):
    method: str
    graph: str
    clients: int
    latency: int = 1
    pacing: int = 0


class Result(NamedTuple):
    excess: float  # The mean loss above the optimum, as a share of that of clients who learn alone.
    heard: int  # Messages of the last rounds that were delivered.
    exchanges: int  # Rounds in which any was.
    time_s: float
    idle_s: float  # From the last delivery or computation to the end.


def play(network, method, centres, seed=0, rounds=ROUNDS, **settings):
    problem, evaluation = ds.Quadratic(centres, ds.L2Ball(2.5)), ds.Evaluation(rounds, 1)
    scenario = ds.Scenario(network, problem, {"a": method}, rounds, evaluation=evaluation, **settings)
    parts = []
    outcome = simulate(Plan(scenario, seed).setups[0], lambda name, part: name == "events" and parts.append(part))
    table = pa.concat_tables(parts)
    columns = {name: table[name].to_numpy() for name in ("round", "time_s", "client")}
    return outcome, columns | {"kind": table["kind"].cast(pa.string()).to_numpy()}


def result(setting, numbers, faults=(), loss=0.0, healed_s=HEALED_S):
    """Client i of the setting gets the number `numbers[i]`."""
    angles = 2 * np.pi * np.argsort(numbers) / setting.clients
    centres = np.column_stack([1 + np.cos(angles), 0.5 + np.sin(angles)])
    graph = nx.relabel_nodes(GRAPHS[setting.graph](setting.clients), dict(enumerate(numbers)))
    latency = LATENCIES[setting.latency]
    link = ds.LinkSchedule({0: ds.Link(latency, loss), healed_s: ds.Link(latency)})
    network, method = ds.Network(graph, link, faults=faults), METHODS[setting.method]
    timing = {"compute_s": COMPUTE_S, **PACINGS[setting.pacing]}
    outcome, events = play(network, method, centres, **timing)
    models = outcome.models
    if setting.method == "gossip":  # One that lags runs its last rounds alone, so the loss is taken before that.
        first_end_s = events["time_s"][events["kind"] == "finish"].min()
        models = play(network, method, centres, stop_s=first_end_s, **timing)[0].models
    delivered = events["round"][events["kind"] == "deliver"]
    useful_s = events["time_s"][np.isin(events["kind"], ["deliver", "compute"])].max(initial=0)
    return Result(
        np.square(models - centres.mean(axis=0)).sum(axis=1).mean(),
        np.isin(delivered, LAST_ROUNDS).sum(),
        len(set(delivered)),
        outcome.summary["time_s"],
        outcome.summary["time_s"] - useful_s,
    )


@cache
def fault_free(setting):
    return result(setting, range(setting.clients))


def random_faults(seed, numbers, down):
    """Times are round, so that faults, deliveries and deadlines often fall on one instant."""
    rng, sites, faults = np.random.default_rng(seed), [*numbers, "server"], []
    for kind in rng.integers(9, size=rng.integers(1, 5)):
        start_s, end_s = np.sort(rng.choice([0, 0.05, 0.1, 0.25, 0.5, 1, 1.05, 2, HEALED_S], 2, replace=False)).tolist()
        one, two, three = (sites[position] for position in rng.integers(len(sites), size=3))
        faults += [
            [down(one, start_s, end_s)],
            [down(one, start_s, end_s), down(two, start_s, end_s)],
            [down(site, start_s, end_s) for site in sites],
            [down(one, at_s, at_s + 0.05) for at_s in np.arange(start_s, end_s - 0.04, 0.4).tolist()],
            [ds.Join(one, end_s)],
            [ds.Outage([(one, two), (two, three), (three, one)], start_s, end_s)],
            [ds.Partition([one], start_s, end_s)],
            [ds.Partition([one, two], start_s, end_s, one_way=three == "server")],
            [ds.Straggler(one, 5, start_s, min(end_s, start_s + 0.5))],
        ][kind]
    return faults


def shortfalls(setting, outcome):
    clean, found = fault_free(setting), []
    if outcome.heard < 0.5 * clean.heard:
        found.append("exchanges did not resume")
    stays_behind = setting.method in CLOSING_EARLY and LATENCIES[setting.latency] == 0
    if setting.method in RECOVERING and not stays_behind and outcome.excess > clean.excess + MARGIN:
        found.append("the loss did not recover")
    if outcome.idle_s > 4 * PATIENCE_S:
        found.append("the run went on after its last useful event")
    return found


def rounds_alone(setting, faults):
    """An all-reduce waits for a paused member, but not for a crashed one. Its last member has nobody to send to."""
    if not isinstance(METHODS[setting.method], ds.LocalSGD | ds.DiLoCo):
        return 0
    crashes = [fault for fault in faults if isinstance(fault, ds.Crash) and fault.client != "server"]
    moments_s = np.arange(COMPUTE_S / 2, HEALED_S, COMPUTE_S)
    down = [{each.client for each in crashes if each.at_s <= at_s < each.back_s} for at_s in moments_s]
    return sum(len(clients) == setting.clients - 1 for clients in down)


def check_schedule(case):
    rng = np.random.default_rng([case, 0])
    method, graph = list(METHODS)[case % len(METHODS)], list(GRAPHS)[rng.integers(len(GRAPHS))]
    setting = Setting(method, graph, *map(int, rng.integers([3, 0, 0], [6, len(LATENCIES), len(PACINGS)])))
    loss, numbers, others = (
        rng.choice([0, 0, 0.5, 1]),
        range(setting.clients),
        rng.permutation(setting.clients).tolist(),
    )
    faults = random_faults(case, numbers, ds.Crash)
    crashed = result(setting, numbers, faults, loss)
    paused = result(setting, others, random_faults(case, others, ds.Pause), loss)  # Renumbered, too.
    found = shortfalls(setting, crashed) + shortfalls(setting, paused)
    if crashed.exchanges < paused.exchanges - 3 - 2 * len(faults) - rounds_alone(setting, faults):
        found.append("crashes cost more rounds than pauses")
    return [(case, setting, fault, crashed, paused, fault_free(setting)) for fault in found]


def test_every_built_in_method_is_covered():
    kinds = [getattr(ds, name) for name in ds.__all__]
    built_in = {kind for kind in kinds if isinstance(kind, type) and issubclass(kind, ds.Algorithm)} - {ds.Algorithm}
    assert {type(method) for method in METHODS.values()} == built_in


@pytest.mark.parametrize("method", METHODS)
def test_learning_resumes_whatever_failed_and_however_clients_are_numbered(method):
    cases = [case for case in range(FIRST, FIRST + CASES) if list(METHODS)[case % len(METHODS)] == method]
    assert [found for case in cases for found in check_schedule(case)] == []


@pytest.mark.parametrize("method", RECOVERING)
def test_the_properties_fail_when_every_message_is_lost(method):
    setting = Setting(method, "complete", 5)
    found = shortfalls(setting, result(setting, range(5), loss=1, healed_s=1e9))
    assert {"exchanges did not resume", "the loss did not recover"} <= set(found)


@pytest.mark.parametrize("method", [name for name in RECOVERING if name not in NEEDING_EVERYONE])
def test_the_survivors_of_a_death_go_on_to_their_own_optimum(method):
    centres = np.array([[2, 0], [0, 2], [0, 0], [-2, -1]])
    network = ds.Network(ds.complete(4), ds.Link(0.02), faults=[ds.Crash(3, 1)])
    outcome, _ = play(network, METHODS[method], centres, rounds=100, patience_s=PATIENCE_S)
    # Those who learn alone are 1.8 away, and the optimum of all four 0.6.
    assert np.square(outcome.models[:3] - centres[:3].mean(axis=0)).sum(axis=1).mean() < 0.25


@pytest.mark.parametrize("method", [name for name in METHODS if "fixed" not in name])
def test_no_client_is_favoured_for_its_number_under_lasting_strain(method):
    """All are alike here, so what each hears may differ only by chance. Leaders take equally many turns."""
    network = ds.Network(ds.complete(5), ds.Link(0.01, 0.1), uplink_bps=1e4, downlink_bps=1e4, queue_messages=2)
    heard = []
    for seed in range(6):
        _, events = play(network, METHODS[method], np.ones((5, 2)), seed, rounds=15, patience_s=PATIENCE_S)
        heard.append(np.bincount(events["client"][events["kind"] == "deliver"], minlength=5)[:5])
    assert stats.f_oneway(*np.transpose(heard)).pvalue > 1e-4
