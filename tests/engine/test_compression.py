import numpy as np
import pytest
from support import algorithm, centres, journeys, simulate

import desim as ds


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
