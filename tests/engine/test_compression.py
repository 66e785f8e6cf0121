import math

import numpy as np
import pytest
from support import algorithm, centres, journeys, rows, simulate

import desim as ds
from desim.planning import Plan

pytestmark = pytest.mark.filterwarnings("ignore:.*worse than no communication")


@pytest.mark.parametrize(
    ("compression", "size_bytes"),
    [(ds.TopK(0.1), 10 * 8 + 9), (ds.RandomK(0.1), 10 * 8 + 8), (ds.Quantise(4), 50 + 16), (None, 800)],
)
def test_the_wire_carries_the_compressed_size(compression, size_bytes):
    problem = ds.Quadratic(centres(5, 100))
    run = simulate(ds.DGD(compression=compression), link=ds.Link(bandwidth_bps=1e5), problem=problem)
    sent = journeys(run.events)
    assert set(sent.bytes) == {size_bytes}
    np.testing.assert_allclose(sent.delay_s, 8 * size_bytes / 1e5)


def heard(compression, value, rounds):
    received = []

    def body(client):
        for _ in client.rounds():
            client.broadcast(v=value)
            inbox = yield client.gather()
            received.append(inbox.messages[1 - client.id]["v"])
            client.report(client.initial_model)

    simulate(algorithm(body, compression=compression), ds.ring(2), rounds=rounds)
    return np.array(received)


def test_error_feedback_sends_later_what_it_left_out():
    value = np.array([1.0, -4.0, 3.0, 2.0])
    assert heard(ds.TopK(0.5, error_feedback=False), value, 2).tolist() == [[0, -4, 3, 0]] * 4
    assert heard(ds.TopK(0.5), value, 2).tolist() == [[0, -4, 3, 0]] * 2 + [value.tolist()] * 2


def test_quantisation_with_error_feedback_keeps_the_sum_of_what_was_sent():
    value = np.array([0.0, 0.4, 1.7, 3.0])
    np.testing.assert_allclose(heard(ds.Quantise(2), value, 50)[::2].sum(axis=0), 50 * value, atol=0.6)


def test_quantisation_is_unbiased_and_on_its_grid():
    value = np.array([0.0, 0.4, 1.7, 3.0])
    received = heard(ds.Quantise(2, error_feedback=False), value, 1000)
    assert set(received.ravel()) == {0, 1, 2, 3}
    np.testing.assert_allclose(received.mean(axis=0), value, atol=0.04)


@pytest.mark.parametrize("compression", [ds.TopK(0.3), ds.RandomK(0.3), ds.Quantise(6)])
@pytest.mark.parametrize("method", [ds.DGD, ds.FedAvg, ds.Swarm, ds.GossipLearning, ds.PSGD])
def test_methods_learn_through_compression(method, compression):
    points = 1 + 0.1 * centres(5, 10)
    run = simulate(method(compression=compression), problem=ds.Quadratic(points, ds.L2Ball(4)), rounds=150)
    assert np.linalg.norm(run.models["a"] - points.mean(axis=0), axis=1).max() < 0.3


def test_running_sums_survive_quantisation_and_loss():
    points = 1 + 0.1 * centres(5, 10)
    method, problem = ds.RobustDPDOPFO(compression=ds.Quantise(8)), ds.Quadratic(points, ds.L2Ball(4))
    run = simulate(method, link=ds.Link(loss=0.1), problem=problem, rounds=300, round_s=1)
    assert np.linalg.norm(run.models["a"] - points.mean(axis=0), axis=1).max() < 0.3


def test_running_sums_keep_their_precision_as_they_grow():
    points = centres(6, 50)
    best = points.mean(axis=0) / np.linalg.norm(points.mean(axis=0))
    method, problem = ds.RobustDPDOPFO(compression=ds.Quantise(8)), ds.Quadratic(points, ds.L2Ball(1))
    run = simulate(method, ds.random_directed(6, 2), problem=problem, rounds=300)
    assert np.linalg.norm(run.models["a"] - best, axis=1).mean() < 0.01
    sizes = rows(run, "send").groupby("round").bytes.max()
    assert sizes[[1, 256, 257]].tolist() == [(50 + 16) + (math.ceil(50 * bits / 8) + 16) for bits in (8, 16, 17)]


def heard_by_one(values, link, faults=()):
    """What client 1 reads, by the round in which it was sent, when client 0 sends one of `values` each second."""
    read = {}

    def body(client):
        for t in client.rounds():
            if client.id == 0:
                client.broadcast(v=np.array(values[t - 1], float))
            yield client.sleep(1)
            while message := (yield client.receive(0)):
                read[message.round] = message["v"].tolist()
            client.report(client.initial_model)

    method = algorithm(body, compression=ds.TopK(0.5), asynchronous=True)
    simulate(method, network=ds.Network(ds.ring(2), link, faults=faults), rounds=len(values))
    return read


def test_a_late_patch_does_not_overwrite_a_newer_one():
    first_is_slow = ds.LinkSchedule({0: ds.Link(1.5), 0.5: ds.Link(0.1)})
    read = heard_by_one([[1, 1, 0, 0, 0, 0], [2, 1, 3, 4, 0, 0], [2, 1, 9, 4, 5, 6]], first_is_slow)
    assert list(read) == [2, 1, 3] and read[1][0] == 1
    assert read[3] == [2, 1, 9, 4, 5, 6]


def test_the_two_ends_of_a_link_still_agree_after_a_crash():
    values = [[4, 3, 0, 0], [4, 3, 2, 1], [4, 3, 5, 6], [4, 3, 7, 8], [4, 3, 9, 9]]
    read = heard_by_one(values, ds.Link(0.5), [ds.Crash(1, 1.1, 1.2)])
    assert read[3] == values[2]


@pytest.mark.parametrize("error_feedback", [True, False])
def test_sparse_running_sums_lose_nothing_in_a_crash(error_feedback):
    points = centres(5, 10)

    def body(client):
        sums = ds.RunningSums(client, y=points[client.id])
        for t in client.rounds():
            if t <= 20:
                sums.send()
            else:  # Nothing more is shared out, and the patches catch up.
                kept, sums["y"] = sums["y"], np.zeros(10)
                sums.send()
                sums["y"] = kept
            sums.collect((yield client.gather(missing="skip")))
            client.report(sums["y"])

    method = algorithm(body, compression=ds.TopK(0.5, error_feedback=error_feedback))
    network = ds.Network(ds.ring(5), ds.Link(0.5), faults=[ds.Crash(1, 5.1, 5.2)])
    run = simulate(method, network=network, problem=ds.Quadratic(points), round_s=1, rounds=30)
    np.testing.assert_allclose(run.models["a"].sum(axis=0), points.sum(axis=0), atol=1e-9)


@pytest.mark.parametrize(
    ("compression", "rounds", "warning"),
    [
        (ds.TopK(0.01), 100, "once in about 100 rounds, of 100 in all"),
        (ds.RandomK(0.1), 100, "worse than no communication"),
        (ds.TopK(0.5, error_feedback=False), 1000, "read as zero"),
        (ds.TopK(0.1), 200, None),
        (ds.TopK(1, error_feedback=False), 1, None),
        (ds.Quantise(4), 1, None),
    ],
)
def test_messages_too_sparse_to_average_are_warned_of(compression, rounds, warning):
    methods = {"a": ds.DGD(compression=compression), "suited": algorithm(None, suits_sparse_messages=True)}
    methods["suited"].compression = compression
    warnings = Plan(ds.Scenario(ds.Network(ds.ring(5)), ds.Quadratic(centres(5)), methods, rounds), 0).warnings
    assert [label for label, text in warnings if warning in text] == ["a"] if warning else warnings == []
