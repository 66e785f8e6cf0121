"""Leaders and their followers stay together through faults."""

import numpy as np
import pytest
from scipy import stats
from support import algorithm, centres, rows, simulate

import desim as ds

LINK = ds.Link(ds.LogNormal(0.04, 0.5))


def digits():
    return ds.Logistic(ds.digits(), ds.Dirichlet(0.5), ds.L2Ball(10))


def test_short_crashes_cost_the_rotating_aggregator_about_what_pauses_do():
    def under_churn(keep_state):
        network = ds.Network(ds.random_directed(100), LINK, faults=[ds.Churn(60, 1, keep_state=keep_state)])
        return simulate(
            ds.RotatingDPFedAvg(0.5), network=network, problem=digits(), rounds=60, evaluation=ds.Evaluation(60)
        )

    paused, crashed = under_churn(True), under_churn(False)
    assert rows(crashed, "compute")["round"].nunique() >= 57
    assert crashed.summary.accuracy[0] > paused.summary.accuracy[0] - 0.05 > 0.7
    assert crashed.summary.time_s[0] < 1.5 * paused.summary.time_s[0]


@pytest.mark.parametrize("back_s", [2.2, np.inf])
def test_the_model_is_handed_over_again_when_its_aggregator_fails(back_s):
    """On a long ring, the next aggregator and its neighbours have never seen a trained model."""
    method = ds.RotatingDPFedAvg(election=lambda ballot: 4 * ballot.round)
    problem = ds.Quadratic(np.ones((60, 1)))
    clean = simulate(method, ds.ring(60), ds.Link(0.05), problem=problem, rounds=12)
    at_s, victim = rows(clean, "election").query("round == 6")[["time_s", "client"]].iloc[0]
    network = ds.Network(ds.ring(60), ds.Link(0.05), faults=[ds.Crash(int(victim), at_s + 0.01, at_s + back_s)])
    run = simulate(method, network=network, problem=problem, rounds=12)
    assert run.models["a"][48] == pytest.approx(1 - 0.9**11)


@pytest.mark.parametrize(
    ("fault", "min_peers"), [(ds.Partition([0], 1, 4), None), (ds.Pause(3, 1, 4), 8), (ds.Pause(0, 1, 9), 8)]
)
def test_a_fixed_swarm_leader_merges_again_after_a_fault(fault, min_peers):
    method = ds.Swarm(election=lambda ballot: 0, min_peers=min_peers)
    run = simulate(method, network=ds.Network(ds.complete(8), LINK, faults=[fault]), rounds=40)
    assert set(rows(run, "send").query("origin == 0")["round"]) >= set(range(10, 41))
    np.testing.assert_allclose(run.models["a"], np.tile(centres(8).mean(axis=0), (8, 1)), atol=1e-3)


def test_sampled_fedavg_ends_when_its_server_does():
    run = simulate(ds.FedAvg(fraction=0.05), ds.ring(100), ds.Link(0.04, 0.05), rounds=60, patience_s=0.5)
    assert 0 <= run.summary.time_s[0] - rows(run, "send").time_s.max() <= 1 + 1e-9
    assert (rows(run, "timeout").client < 100).sum() <= run.summary.dropped[0]


def test_fedavg_ends_when_its_server_has_gone_for_good():
    network = ds.Network(ds.ring(5), ds.Link(0.1), faults=[ds.Crash("server", 1)])
    with pytest.warns(ds.DesimWarning, match="server went down"):
        summary = simulate(ds.FedAvg(), network=network, rounds=100).summary.iloc[0]
    assert summary.time_s < 4 and summary.rounds <= 5


def test_fedavgs_first_sample_is_as_random_as_any():
    def gaps(seed):
        trained = rows(simulate(ds.FedAvg(fraction=0.1), ds.ring(100), rounds=1, seed=seed), "compute").client
        return np.diff(np.sort(trained))

    neighbours = sum((gaps(seed) == 1).sum() for seed in range(10))
    assert stats.binomtest(neighbours, 90, 0.1).pvalue > 1e-3


@pytest.mark.parametrize("trouble", ["restart", "skip"])
def test_one_clients_jump_ahead_opens_no_round_for_the_others(trouble):
    ended_s = []

    def body(client):
        if client.id == 0 and trouble == "skip":
            client.skip_to(3)
        for t in client.rounds():
            if client.id == 1:
                yield client.sleep(10)
            else:
                yield client.receive(15, until_next_round=True)
                ended_s.append((client.id, t, client.time_s))

    faults = [ds.Crash(0, 1, 2)] if trouble == "restart" else []
    simulate(algorithm(body), network=ds.Network(ds.ring(3), faults=faults), rounds=3)
    assert [entry[1:] for entry in ended_s if entry[0] == 2] == [(1, 10), (2, 20), (3, 30)]
    assert all(time_s == 10 * t for _, t, time_s in ended_s)


@pytest.mark.parametrize(
    "method",
    [
        ds.FedAvg(),
        ds.FedBuff(),
        ds.Swarm(election=lambda ballot: 0),
        ds.RotatingDPFedAvg(election=lambda ballot: ballot.round % 2),
    ],
    ids=lambda method: type(method).__name__,
)
def test_a_follower_that_keeps_crashing_costs_no_round_and_is_soon_back(method):
    faults = [ds.Crash(3, at_s, at_s + 0.1) for at_s in np.arange(0.5, 8, 0.4)]
    network = ds.Network(ds.complete(6), ds.Link(0.05), faults=faults)
    computed = rows(simulate(method, network=network, rounds=30, compute_s=1), "compute")
    assert computed["round"].nunique() == 30 or method.asynchronous  # There, one training may span several rounds.
    assert computed.query("client == 3 and time_s > 8").time_s.min() < 18


def test_swarm_uses_results_that_take_longer_than_its_patience():
    run = simulate(ds.Swarm(0.3), ds.complete(6), ds.Link(0.3), rounds=20, round_s=0.25)
    np.testing.assert_allclose(run.models["a"], np.tile(centres(6).mean(axis=0), (6, 1)), atol=0.05)


@pytest.mark.parametrize(("leaders_s", "followers_s"), [(1, np.inf), (1, 30), (np.inf, np.inf)])
def test_a_users_unelected_leader_meets_its_followers_after_a_crash(leaders_s, followers_s):
    answered = []

    def body(client):
        for t in client.rounds():
            if client.id == 0:
                client.broadcast()
                if (yield client.receive(leaders_s, where=lambda m, t=t: m.round == t)):
                    answered.append(t)
                continue
            while (yield client.receive(followers_s, where=lambda m, t=t: m.round == t, until_next_round=True)):
                client.send(0)

    network = ds.Network(ds.ring(2), ds.Link(0.04), faults=[ds.Crash(0, 0.21, 0.3)])
    assert simulate(algorithm(body), network=network, rounds=10).summary.time_s[0] < 3
    assert answered[-5:] == [6, 7, 8, 9, 10]
