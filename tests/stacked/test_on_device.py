"""Stacked values that stay on a GPU. Without one, the CPU's tensors stand in, and refuse what a GPU's would."""

import numpy as np
import pytest
import torch
from support import algorithm, centres

import desim as ds
from desim.agreement import first_disagreement
from desim.problems import batched_modules, modules, stack
from desim.problems.device_rows import DeviceRows
from desim.stacked.values import Stacked

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
ROUNDS = 6


def local_training(client):
    x = client.initial_model
    for t in client.rounds():
        x = yield (client.train(x, 0.1) if t % 2 else client.private_train(x, 0.1, noise_multiplier=1.0))
        client.broadcast(x=x)
        inbox = yield client.gather()
        x += 0.5 * (inbox.mix("x") - x)
        client.report(x)
        x *= 0.9  # Neither the message nor the report may change with it.


STAYING = {
    "dgd": ds.DGD(0.2),
    "adam": ds.DGD(0.01, local_steps=2, optimizer=ds.AdamW(eps=1e-3)),
    "tracking": ds.GradientTracking(0.1),
    "private": ds.PrivateDSGD(4.0, batch_size=2),  # Some batches are empty.
    "masked": ds.PrivateDSGD(4.0, masks=ds.Masks()),
    "training": algorithm(local_training, stackable=True),
}
LEAVING = {"sums": ds.RobustPush(0.05), "fedavg": ds.FedAvg(), "fedprox": ds.FedAvg(proximal=0.1)}


def run(method, engine, device="cpu"):
    network = ds.Network(ds.ring(4), ds.Link(ds.LogNormal(0.05, 0.5), 0 if hasattr(method, "serve") else 0.2))
    features = centres(90, 6)
    data = ds.dataset(features, (features[:, 0] > 0).astype(int))
    problem = ds.Neural(ds.mlp((5,)), data, ds.Dirichlet(1.0), batch_size=8, device=device)
    evaluation = ds.Evaluation(every=ROUNDS // 2)
    return ds.run(ds.Scenario(network, problem, {"a": method}, ROUNDS, evaluation=evaluation), engine=engine)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", STAYING | LEAVING)
def test_a_run_agrees_with_the_event_engine_on_the_cpu(name, device, monkeypatch):
    method, fetch, fetched = (STAYING | LEAVING)[name], DeviceRows.fetch, []
    expected = run(method, "event")
    monkeypatch.setattr(DeviceRows, "fetch", lambda rows: fetched.append(1) or fetch(rows))
    if device == "cpu":
        monkeypatch.setattr(stack, "as_stack", lambda *given: None)
        monkeypatch.setattr(modules, "TorchBackend", batched_modules.BatchedTorchBackend)
        monkeypatch.setattr(torch.Tensor, "__array__", lambda *given, **named: pytest.fail("NumPy met a tensor"))
    found = run(method, "stacked", device)
    assert found.info["algorithms"][0]["engine"] == "stacked"
    assert first_disagreement(expected, found, "a") is None
    np.testing.assert_allclose(found.models["a"], expected.models["a"], atol=2e-5)
    assert len(fetched) == {"sums": ROUNDS, "fedavg": ROUNDS, "fedprox": 0}.get(name, 2)  # Two evaluations.


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "stays"),
    [
        (lambda x, number: 2 - x / 3 * -x, True),
        (lambda x, number: number * np.sqrt(abs(x)) + np.maximum(x, np.float32(0.5)), True),
        (lambda x, number: x * np.arange(3, dtype=np.float32)[::-1] - (np.arange(3) > 1), True),
        (lambda x, number: x * np.float64(2), False),
        (lambda x, number: x + np.ones((2, 3), np.float32), False),
        (lambda x, number: x + [1, 2, 3], False),  # noqa: RUF005
        (lambda x, number: x / np.linalg.norm(x), False),
        (lambda x, number: x[1:] ** 2, False),
    ],
)
def test_a_held_value_behaves_as_each_clients_array(function, stays, device):
    rows, numbers = centres(3, 3).astype(np.float32), [0.5, 1.0, 3.0]
    found = function(Stacked.holding(DeviceRows(torch.tensor(rows, device=device))), Stacked(np.array(numbers), True))
    expected = np.array(list(map(function, rows, numbers)))
    assert (found.held is not None, found.dtype, found.shape) == (stays, expected.dtype, expected.shape[1:])
    np.testing.assert_allclose(found.rows, expected, rtol=1e-6)


def test_a_change_to_a_held_value_spares_its_copies():
    x = Stacked.holding(DeviceRows(torch.ones(2, 3)))
    same, first, second = x, x.copy(), x.copy()
    x += 1
    first[0] = 5
    assert same.rows.tolist() == [[2, 2, 2]] * 2 and first.rows.tolist() == [[5, 1, 1]] * 2 and (second.rows == 1).all()
