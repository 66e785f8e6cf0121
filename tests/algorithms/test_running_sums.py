import networkx as nx
import numpy as np
import pytest
from support import algorithm, centres, rows, simulate

import desim as ds

C = centres(6, 4)
UNBALANCED = nx.DiGraph([(i, (i + 1) % 6) for i in range(6)] + [(0, 3), (0, 4), (5, 2)])
ROUGH = ds.Link(ds.LogNormal(0.1, 1.5), loss=0.3)
CRASHES = [ds.Crash(2, 0.3, 2), ds.Crash(0, 1, 1.2)]


def gathering(client):
    sums = ds.RunningSums(client, z=C[client.id], w=1)
    for _ in client.rounds():
        sums.send()
        sums.collect((yield client.gather(missing="skip")))
        client.report(sums["z"] / sums["w"])


def receiving(client):
    sums = ds.RunningSums(client, z=C[client.id], w=1)
    for _ in client.rounds():
        sums.send(note="hello")
        yield client.sleep(0.2)
        while message := (yield client.receive(0)):
            assert message["note"] == "hello"
            sums.collect(message)
        client.report(sums["z"] / sums["w"])


@pytest.mark.parametrize("method", [algorithm(gathering), algorithm(receiving, asynchronous=True)])
def test_push_sum_finds_the_exact_mean_through_loss_reordering_and_crashes(method):
    network = ds.Network(UNBALANCED, ROUGH, faults=CRASHES)
    run = simulate(method, network=network, problem=ds.Quadratic(C), patience_s=0.2, rounds=300)
    assert (rows(run, "deliver").groupby(["src", "dst"])["round"].diff() < 0).any()
    np.testing.assert_allclose(run.models["a"], np.tile(C.mean(axis=0), (6, 1)), atol=1e-7)


@pytest.mark.parametrize("method", [ds.GradientPush, ds.PushPull])
def test_the_option_changes_nothing_on_perfect_links(method):
    plain, summed = (simulate(method(running_sums=each), UNBALANCED, rounds=30) for each in (False, True))
    np.testing.assert_allclose(summed.models["a"], plain.models["a"], atol=1e-12)
    assert summed.summary.bytes[0] == plain.summary.bytes[0]


@pytest.mark.parametrize(
    ("method", "step", "margin"), [(ds.GradientPush, lambda t: 1 / (t + 10), 0.1), (ds.PushPull, 0.05, 1e-3)]
)
def test_the_option_carries_a_method_through_loss_and_crashes(method, step, margin):
    network, problem = ds.Network(UNBALANCED, ds.Link(0.01, 0.2), faults=CRASHES), ds.Quadratic(C, ds.L2Ball(3))

    def distance(running_sums):
        run = simulate(method(step, running_sums=running_sums), network=network, problem=problem, rounds=300)
        return np.linalg.norm(run.models["a"] - C.mean(axis=0), axis=1).max()

    assert distance(True) < margin and distance(False) > 0.2


def test_the_start_is_not_changed_in_place():
    start = np.ones(3)

    def body(client):
        sums = ds.RunningSums(client, y=start)
        sums["y"] += 1
        yield client.sleep(0)
        client.report(sums["y"])

    assert (simulate(algorithm(body)).models["a"] == 2).all() and (start == 1).all()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda client: ds.RunningSums(client), "needs a starting value"),
        (lambda client: ds.RunningSums(None, w=1), "must be the client"),
        (lambda client: ds.RunningSums(client, w="1"), "'w' is a str"),
        (lambda client: ds.RunningSums(client, w=1)["z"], r"no 'z', only \['w'\]"),
        (lambda client: ds.RunningSums(client, w=1).__setitem__("w", [1, 2]), "began with shape"),
        (lambda client: ds.RunningSums(client, w=1).collect(client.gather()), "what `yield client.gather"),
    ],
)
def test_a_slip_is_named(slip, message):
    def body(client):
        slip(client)
        yield client.sleep(0)

    with pytest.raises(ds.DesimError, match=message):
        simulate(algorithm(body))
