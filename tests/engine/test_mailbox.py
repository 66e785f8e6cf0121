"""Rounds, waiting and missing neighbours, against hand-worked cases."""

import networkx as nx
import numpy as np
import pytest
from support import algorithm, journeys, rows, simulate

import desim as ds


def mixes(network, rounds=4, gather=None, **settings):
    """What client 1 of a pair gets from mixing, when client 0 sends 10 × the round and it holds 0."""
    seen = []

    def body(client):
        for t in client.rounds():
            client.broadcast(value=0.0 if client.id else 10.0 * t)
            inbox = yield client.gather(**gather or {})
            if client.id:
                seen.append((inbox.mix("value"), [message.round for message in inbox.fresh]))
            client.report(client.initial_model)

    return seen, simulate(algorithm(body), network=network, rounds=rounds, **settings)


@pytest.mark.parametrize(
    ("gather", "expected"),
    [
        ({}, [5, 5, 5, 0, 0]),
        ({"max_age": 1}, [5, 5, 0, 0, 0]),
        ({"max_age": None}, [5, 5, 5, 5, 5]),
        ({"missing": "skip"}, [5, 0, 0, 0, 0]),
    ],
)
def test_a_missing_neighbour_is_reused_up_to_an_age_or_skipped(gather, expected):
    seen, _ = mixes(ds.Network(ds.ring(2), faults=[ds.Outage([(0, 1)], 0.5)]), 5, gather, round_s=1)
    assert [value for value, _ in seen] == expected


def test_a_late_message_refreshes_the_cache_but_never_replaces_a_newer_one():
    schedule = ds.LinkSchedule({0: ds.Link(2.5), 1: ds.Link(0.1), 2: ds.Link(1.5), 3: ds.Link(loss=1)})
    seen, run = mixes(ds.Network(ds.ring(2), links={(0, 1): schedule}), round_s=1)
    assert seen == [(0, []), (10, [2]), (10, [1]), (15, [3])]
    assert rows(run, "reuse").age.tolist() == [1, 1]
    assert run.summary.late[0] == 2


def test_a_delivery_comes_before_a_deadline_at_the_same_instant():
    seen, run = mixes(ds.Network(ds.ring(2), ds.Link(0.5)), patience_s=0.5)
    assert [value for value, _ in seen] == [5, 10, 15, 20]
    assert rows(run, "timeout").empty


def test_early_messages_wait_for_their_round_up_to_the_horizon():
    faults = [ds.Straggler(1, 1000)]
    run = simulate(ds.DGD(), network=ds.Network(ds.ring(2), faults=faults), patience_s=0, horizon_rounds=3, rounds=8)
    ends = journeys(run.events).query("src == 0")
    assert ends.reason_end.fillna("").tolist() == [""] * 4 + ["too_early"] * 4
    assert rows(run, "timeout").query("client == 1")["round"].tolist() == [5, 6, 7, 8]


def test_time_outs_cascade_but_a_timetable_has_no_late_messages():
    link = ds.Link(ds.LogNormal(0.04, 0.5), loss=0.3)
    patient = simulate(ds.DGD(), ds.random_directed(20), link, patience_s=0.5, rounds=40).summary.iloc[0]
    timetabled = simulate(ds.DGD(), ds.random_directed(20), link, round_s=0.5, rounds=40).summary.iloc[0]
    assert patient.late > 0.03 * patient.messages
    assert timetabled.late == 0 and timetabled.time_s == pytest.approx(40 * 0.5 + 0.05)


def test_two_exchanges_in_a_round_stay_apart():
    results = []

    def body(client):
        for t in client.rounds():
            client.broadcast(a=float(client.id))
            first = (yield client.gather()).mix("a")
            client.broadcast(b=float(t * client.id))
            results.append((first, (yield client.gather()).mix("b") / t))
            client.report(client.initial_model)

    simulate(algorithm(body), ds.complete(3), ds.Link(ds.Uniform(0, 0.2)))
    np.testing.assert_allclose(results, np.ones((30, 2)))


def test_changing_a_sent_array_does_not_change_the_message():
    received = []

    def body(client):
        x = client.initial_model
        client.broadcast(x=x)
        x += 1
        received.append((yield client.receive())["x"])
        client.report(x)

    simulate(algorithm(body), ds.ring(2), ds.Link(0.1), rounds=1)
    assert not np.any(received) and not received[0].flags.writeable


def test_an_algorithm_without_rounds_ends_after_as_many_reports():
    def body(client):
        x = client.initial_model
        client.report(x)
        while True:
            x = x - 0.5 * (yield client.gradient(x))
            client.report(x)

    run = simulate(algorithm(body), problem=ds.Quadratic(np.ones((5, 1))), rounds=6)
    np.testing.assert_allclose(run.models["a"], 1 - 0.5**6)
    assert run.summary.rounds[0] == 6


def test_a_client_reaches_the_server_by_name():
    senders = []

    def body(client):
        client.send("server", x=1)
        client.report(client.initial_model)
        yield client.sleep(0)

    def serve(self, server):
        for _ in range(server.clients):
            senders.append((yield server.receive()).src)

    simulate(algorithm(body, serve=serve), rounds=1)
    assert senders == [0, 1, 2, 3, 4]


def test_a_client_knows_who_can_send_to_it_and_whom_it_can_reach():
    graph, seen = nx.DiGraph([(0, 1), (1, 2), (2, 0), (0, 2)]), {}

    def body(client):
        yield client.sleep(1)
        seen[client.id] = client.in_neighbours, client.out_neighbours
        client.report(client.initial_model)

    simulate(algorithm(body), graph, rounds=1)
    assert seen == {node: (tuple(sorted(graph.pred[node])), tuple(sorted(graph.succ[node]))) for node in graph}


@pytest.mark.parametrize("compression", [None, ds.TopK(1.0)])
@pytest.mark.parametrize(("silent_round", "computes"), [(1, False), (2, False), (2, True)])
def test_a_skipped_broadcast_leaves_the_next_exchange_its_own_label(silent_round, computes, compression):
    heard = []

    def body(client):
        for t in client.rounds():
            if (client.id, t) != (0, silent_round):
                client.broadcast(first=np.ones(2))
            first = yield client.gather(1, missing="skip")
            client.broadcast(second=np.ones(2))
            if computes:
                yield client.gradient(client.initial_model)
            second = yield client.gather(5, missing="skip")
            if client.id == 1:
                heard.append(
                    [[name for m in inbox.messages.values() for name in m.values] for inbox in (first, second)]
                )

    simulate(algorithm(body, compression=compression), ds.ring(2), ds.Link(0.01), rounds=3)
    assert heard == [[[] if t == silent_round else ["first"], ["second"]] for t in (1, 2, 3)]


def test_a_broadcast_after_a_rounds_only_gather_answers_it():
    heard = []

    def body(client):
        for t in client.rounds():
            asks = client.id == t % 2
            if asks:
                client.broadcast(question=t)
            inbox = yield client.gather(missing="skip")
            if asks:
                heard.append(inbox.messages[1 - client.id]["answer"])
            else:
                client.broadcast(answer=-inbox.messages[1 - client.id]["question"])

    simulate(algorithm(body), ds.ring(2), ds.Link(0.01), rounds=4)
    assert heard == [-1, -2, -3, -4]


def test_a_leaf_between_two_gathers_answers_its_hub():
    results = []

    def body(client):
        for t in client.rounds():
            if client.id == 0:
                client.broadcast(x=t)
                client.broadcast(x=sum(m["x"] for m in (yield client.gather()).messages.values()))
            else:
                client.broadcast(x=(yield client.gather()).messages[0]["x"])
                results.append((yield client.gather()).messages[0]["x"])

    simulate(algorithm(body), ds.star(3), ds.Link(0.01), rounds=2)
    assert results == [2, 2, 4, 4]
