"""Waiting for some neighbours, and FedAvg's choice of clients."""

import numpy as np
import pytest
from support import algorithm, rows, simulate

import desim as ds

# Client 0 hears client k after k seconds.
STAIRS = ds.Network(ds.complete(5), links={(k, 0): ds.Link(k) for k in range(1, 5)})


def gathered(pacing=None, **options):
    seen = []

    def body(client):
        client.broadcast(x=float(client.id))
        if client.id == 0:
            inbox = yield client.gather(missing="skip", **options)
            seen.extend([client.time_s, list(inbox.messages), inbox.missing, inbox.mix("x")])
        yield client.sleep(0)
        client.report(client.initial_model)

    run = simulate(algorithm(body), network=STAIRS, rounds=1, **(pacing or {"patience_s": 10}))
    return (*seen[:3], pytest.approx(seen[3]), len(rows(run, "timeout")))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"count": 2}, (2, [1, 2], [3, 4], 3 / 5, 0)),
        ({"count": 0}, (0, [], [1, 2, 3, 4], 0, 0)),
        ({"count": 9}, (4, [1, 2, 3, 4], [], 2, 0)),
        ({"senders": [3, "1"]}, (3, [1, 3], [], 4 / 5, 0)),
        ({"senders": []}, (0, [], [], 0, 0)),
        ({"senders": [2, 3, 4], "count": 1}, (2, [2], [3, 4], 2 / 5, 0)),
        ({"count": 3, "patience_s": 2.5}, (2.5, [1, 2], [3, 4], 3 / 5, 1)),
        ({"count": 2, "pacing": {"round_s": 3.5}}, (2, [1, 2], [3, 4], 3 / 5, 0)),
        ({"senders": 4, "pacing": {"round_s": 3.5}}, (3.5, [], [4], 0, 1)),
    ],
)
def test_a_gather_waits_for_some_or_for_the_first(options, expected):
    assert gathered(**options) == expected


@pytest.mark.parametrize(
    ("options", "message"), [({"senders": [0]}, "client 0, who is no in-neighbour"), ({"count": 0.5}, "whole number")]
)
def test_a_bad_gather_is_named(options, message):
    with pytest.raises(ds.DesimError, match=message):
        gathered(**options)


def fedavg(method, faults=(), rounds=12, compute_s=1.0):
    network = ds.Network(ds.ring(10), ds.Link(0.1), faults=faults)
    return simulate(method, network=network, problem=ds.Quadratic(range(10)), rounds=rounds, compute_s=compute_s)


def trainers(run):
    return rows(run, "compute").groupby("round").client.agg(set)


def test_fedavg_samples_among_those_online():
    half = ds.Availability({client: [] for client in range(0, 10, 2)})
    run = fedavg(ds.FedAvg(fraction=0.3, online=True), half)
    assert trainers(run).map(len).tolist() == [3] * 12
    assert set.union(*trainers(run)) == {1, 3, 5, 7, 9}
    assert run.summary.time_s[0] == pytest.approx(12 * 1.2)
    assert fedavg(ds.FedAvg(fraction=0.3), half).summary.time_s[0] > 12 * 1.8


@pytest.mark.parametrize("keep_state", [False, True])
def test_a_night_with_nobody_online_uses_up_no_rounds(keep_state):
    days = ds.Availability.daily(1e6, 10, period_s=2e6, keep_state=keep_state)
    run = fedavg(ds.FedAvg(online=True), days)
    assert len(trainers(run)) >= 12 - 3  # Those that nightfall cut short.
    assert 3e6 < run.summary.time_s[0] < 3e6 + 10


def test_a_server_ends_when_all_have_gone_for_good():
    run = fedavg(ds.FedAvg(online=True), ds.Availability({client: [(0, 3)] for client in range(10)}))
    assert run.summary.time_s[0] < 6


def test_a_round_closes_at_a_count_with_the_mean_of_the_fastest():
    run = fedavg(ds.FedAvg(step=1, count=3), rounds=1, compute_s=list(range(1, 11)))
    alone = fedavg(ds.FedAvg(step=1), rounds=1).models["a"][0] / np.mean(range(10))
    assert rows(run, "send").query("src == 10").time_s.min() == pytest.approx(3.1)
    assert run.models["a"][0] == pytest.approx(alone * np.mean([0, 1, 2]))


def test_over_selection_hides_a_straggler():
    slow = [1.0] * 9 + [3.0]
    run = fedavg(ds.FedAvg(fraction=0.5, over_select=1.4), compute_s=slow)
    sent = rows(run, "send").query("src == 10").groupby("round").time_s.agg(["size", "max"])
    assert sent["size"].tolist() == [7] * 11 + [10]
    assert np.diff(sent["max"]) == pytest.approx(1.2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"over_select": 0.3, "count": 2}, "at least 1"),
        ({"over_select": 1.3}, "either count or fraction"),
        ({"count": 0}, "count must be"),
        ({"count": 4, "fraction": 0.2}, "count is 4, but a round invites only 2"),
        ({"online": "yes"}, "True or False"),
    ],
)
def test_bad_choices_are_named(settings, message):
    with pytest.raises(ds.DesimError, match=message):
        fedavg(ds.FedAvg(**settings))
