"""Optimisers against torch.optim, wherever a method takes one."""

import numpy as np
import pytest
import torch
from support import algorithm, centres, rows, simulate

import desim as ds

CENTRE = centres(1, 4)
PAIRS = {
    "momentum": (ds.SGD(0.9), torch.optim.SGD, {"momentum": 0.9}),
    "nesterov": (ds.SGD(0.8, True, 0.1), torch.optim.SGD, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    "adamw": (ds.AdamW(), torch.optim.AdamW, {}),
    "adam": (ds.AdamW((0.5, 0.9), 1e-3, 0), torch.optim.Adam, {"betas": (0.5, 0.9), "eps": 1e-3}),
}
# Each takes twelve steps of 0.1 in four rounds.
LOCAL = {
    "fedavg": lambda optimizer: ds.FedAvg(local_epochs=3, optimizer=optimizer),
    "private": lambda optimizer: ds.FedAvg(local_epochs=3, optimizer=optimizer, noise_multiplier=1e-14, clip=10),
    "swarm": lambda optimizer: ds.Swarm(sync_batches=3, optimizer=optimizer),
    "rotating": lambda optimizer: ds.RotatingDPFedAvg(local_epochs=3, optimizer=optimizer),
    "fedbuff": lambda optimizer: ds.FedBuff(local_epochs=3, optimizer=optimizer),
    **{
        kind.__name__: lambda optimizer, kind=kind: kind(local_steps=3, optimizer=optimizer)
        for kind in (ds.DGD, ds.PSGD, ds.GossipLearning, ds.GradientPush, ds.CHOCO, ds.LocalSGD, ds.SCAFFOLD)
    },
}


def in_torch(kind, settings, steps, step=0.1, gradient=lambda x: x - torch.tensor(CENTRE[0])):
    x = torch.zeros(4, dtype=torch.float64)
    optimizer = kind([x], lr=step, **settings)
    for _ in range(steps):
        x.grad = gradient(x)
        optimizer.step()
    return x.numpy()


def alone(method, rounds=4):
    return simulate(method, ds.ring(1), problem=ds.Quadratic(CENTRE), rounds=rounds).models["a"][0]


@pytest.mark.parametrize(
    ("name", "method"), [(name, "fedavg") for name in PAIRS] + [("adamw", method) for method in list(LOCAL)[1:]]
)
def test_one_clients_training_is_torchs(name, method):
    ours, *theirs = PAIRS[name]
    np.testing.assert_allclose(alone(LOCAL[method](ours)), in_torch(*theirs, 12), atol=1e-10)


@pytest.mark.parametrize("name", PAIRS)
def test_a_servers_step_is_torchs_on_the_mean_change(name):
    ours, *theirs = PAIRS[name]
    expected = in_torch(*theirs, 4, 0.3, lambda x: 0.5 * (x - torch.tensor(CENTRE[0])))
    np.testing.assert_allclose(alone(ds.FedAvg(0.5, server_step=0.3, server_optimizer=ours)), expected, atol=1e-12)


def test_diloco_is_adamw_inside_nesterov():
    points = torch.tensor(centres(3, 4))
    copies = [torch.zeros(4, dtype=torch.float64) for _ in points]
    inner = [torch.optim.AdamW([copy], lr=0.01) for copy in copies]

    def mean_change(x):
        for copy, optimizer, point in zip(copies, inner, points, strict=True):
            copy.copy_(x)
            for _ in range(10):
                copy.grad = copy - point
                optimizer.step()
        return x - torch.stack(copies).mean(0)

    expected = in_torch(torch.optim.SGD, {"momentum": 0.9, "nesterov": True}, 5, 0.7, mean_change)
    run = simulate(ds.DiLoCo(), ds.ring(3), problem=ds.Quadratic(points.numpy()), rounds=5)
    np.testing.assert_allclose(run.models["a"], np.tile(expected, (3, 1)), atol=1e-12)


def test_long_proximal_training_ends_at_the_proximal_point():
    np.testing.assert_allclose(alone(ds.FedAvg(0.2, local_epochs=100, proximal=3), 1), CENTRE[0] / 4)


@pytest.mark.parametrize(("fault", "moves"), [(ds.Pause, [1, 1.5, 1.75]), (ds.Crash, [1, 1.5, 1])])
def test_a_crash_loses_the_optimizers_state_and_a_pause_does_not(fault, moves):
    found = []

    def body(client):
        for _ in client.rounds():
            found.append((yield client.train(np.zeros(1), 1, optimizer=ds.SGD(0.5)))[0])
            yield client.sleep(1)

    network = ds.Network(ds.ring(1), faults=[fault(0, 1.5, 1.6)])
    with pytest.warns(ds.DesimWarning, match="No client reported"):
        simulate(algorithm(body), network=network, problem=ds.Quadratic([[1.0]]), rounds=3)
    assert found == moves


@pytest.mark.parametrize(
    "method",
    [
        ds.PrivateDSGD(2.0, local_steps=3, optimizer=ds.AdamW()),
        ds.FedAvg(epsilon=2.0, local_epochs=3, optimizer=ds.SGD(0.9)),
    ],
)
def test_several_private_steps_a_round_share_the_budget(method):
    run = simulate(method)
    assert run.summary.guarantee[0] == "proved" and run.summary.epsilon[0] == pytest.approx(2, rel=1e-4)
    assert rows(run, "release").groupby("client").releases.sum().tolist() == [30] * 5


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ds.SGD(momentum=1), "below 1"),
        (lambda: ds.SGD(nesterov=True), "needs a momentum"),
        (lambda: ds.AdamW(1e-3), "A step is given to the algorithm"),
        (lambda: ds.FedAvg(optimizer=ds.AdamW), "the class AdamW: call it"),
        (lambda: ds.DGD(optimizer="adam"), r"ds\.AdamW"),
        (lambda: ds.DPDOPFO(optimizer=ds.AdamW()), "local_epochs"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises(ds.DesimError, match=cause):
        make()


def test_the_summary_says_when_a_first_argument_is_epsilon():
    assert "0.1, is ε and not the step" in " ".join(str(simulate(ds.RobustDPDOPFO(0.1))).split())
    assert "not the step" not in " ".join(str(simulate(ds.RobustDPDOPFO(epsilon=0.1))).split())


@pytest.mark.parametrize("make", [lambda x: ds.SGD(x, True, x), lambda x: ds.AdamW((x, x), x, x)])
def test_settings_from_a_numpy_grid_keep_a_model_in_single_precision(make):
    x = np.ones(3, np.float32)
    assert make(np.linspace(0, 1, 3)[1]).move(x, x, 0.1, {}).dtype == np.float32
