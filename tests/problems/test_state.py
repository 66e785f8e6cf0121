"""BatchNorm's statistics through whole runs, and the way back from a run folder into torch."""

import copy

import numpy as np
import pytest
import torch
from small_networks import Recurrent, random_data, token_data
from torch import nn
from torch.nn import functional

import desim as ds

MEAN, VARIANCE = "0.running_mean", "0.running_var"
STATISTICS_BYTES = 4 * (2 * 6 + 1)


def normalised(momentum=0.1):
    """The first layer's statistics are those of the records, whatever the weights do."""
    return nn.Sequential(nn.BatchNorm1d(6, momentum=momentum), nn.Linear(6, 2))


def lopsided():
    """Three owners of 10, 20 and 30 records, far apart."""
    rng, owners = np.random.default_rng(0), np.repeat([0, 1, 2], [10, 20, 30])
    features = (rng.normal(size=(60, 6)) + 3 * owners[:, None]).astype(np.float32)
    targets = (features[:, 0] > features[:, 1]).astype(int)
    return ds.Dataset("lopsided", features, targets, features, targets, ("a", "b"), owners)


OWN_MEANS = np.array([lopsided().features[lopsided().owners == owner].mean(axis=0) for owner in range(3)])


def play(algorithms, model=normalised, rounds=4, network=None, data=None, **options):
    problem = ds.Neural(model, data or lopsided(), **{"batch_size": None, **options})
    return ds.run(ds.Scenario(network or ds.Network(ds.complete(3)), problem, algorithms, rounds=rounds))


def accuracy(module, state, data):
    module.load_state_dict(state)
    features = torch.tensor(data.test_features)
    outputs = module.eval()(features.float() if features.is_floating_point() else features)
    return np.mean((outputs.argmax(-1).numpy() == data.test_targets)[data.test_targets >= 0])


def test_fedavg_equals_averaging_state_dicts_in_torch():
    def make():
        return nn.Sequential(nn.Linear(6, 4), nn.LazyBatchNorm1d(), nn.ReLU(), nn.Linear(4, 2))

    data, run = lopsided(), play({"fedavg": ds.FedAvg(0.3, local_epochs=2)}, make)
    merged = ds.Neural(make, data).module()
    for _ in range(4):
        copies = [copy.deepcopy(merged) for _ in range(3)]
        for owner, module in enumerate(copies):
            sgd, rows = torch.optim.SGD(module.parameters(), 0.3), data.owners == owner
            for _ in range(2):
                sgd.zero_grad()
                outputs = module(torch.tensor(data.features[rows]))
                functional.cross_entropy(outputs, torch.tensor(data.targets[rows])).backward()
                sgd.step()
        for name, value in merged.state_dict().items():
            value.copy_(sum(k * module.state_dict()[name] for k, module in enumerate(copies, 1)) / 6)
    for node in (0, "server"):
        torch.testing.assert_close(run.state_dict("fedavg", node), dict(merged.state_dict()))


class GradientsOnly(ds.Algorithm):
    """Sends only gradients, and only after it has reported."""

    def run(self, client):
        x = client.initial_model
        for _ in client.rounds():
            g = yield client.gradient(x)
            client.report(x)
            client.send("server", g=g)
            x = (yield client.receive())["x"]

    def serve(self, server):
        x = server.initial_model
        for _ in server.rounds():
            for _ in range(3):
                x = x - 0.1 * (yield server.receive())["g"]
            server.broadcast(x=x)
            server.report(x)


@pytest.mark.filterwarnings("ignore:.*(A link carries each entry|ended worse)")
def test_gossip_and_leaders_average_statistics_whatever_happens_to_the_model():
    sparse = {"compression": ds.TopK(0.2)}
    gossip = {
        "dgd": ds.DGD(),
        "sparse": ds.DGD(**sparse),
        "tracking": ds.GradientTracking(),
        "frank_wolfe": ds.FrankWolfe(),
        "push": ds.GradientPush(),
        "push_pull": ds.PushPull(),
        "choco": ds.CHOCO(**sparse),
        "extra": ds.EXTRA(),
        "admm": ds.ADMM(),
    }
    led = {"fedavg": ds.FedAvg(**sparse), "swarm": ds.Swarm(), "gradients": GradientsOnly()}
    led |= {"scaffold": ds.SCAFFOLD(local_steps=1), "fedbuff": ds.FedBuff(buffer=3, rounds=20)}  # Stale, so slower.
    rings = {"local_sgd": ds.LocalSGD(**sparse), "diloco": ds.DiLoCo(local_steps=1)}
    run = play(gossip | led | rings, lambda: normalised(0.5), rounds=10, constraint=ds.L2Ball(3))
    for label in gossip:  # A client's last minibatch may come after its last exchange.
        found = np.array([run.state_dict(label, client)[MEAN] for client in range(3)])
        np.testing.assert_allclose(found.mean(axis=0), OWN_MEANS.mean(axis=0), atol=0.01, err_msg=label)
        assert np.ptp(found, axis=0).max() <= 0.501 * np.ptp(OWN_MEANS, axis=0).max()
    for label in led | rings:
        expected = lopsided().features.mean(axis=0) if label in led else OWN_MEANS.mean(axis=0)
        for client in range(3):
            state = run.state_dict(label, client)
            np.testing.assert_allclose(state[MEAN], expected, atol=0.02, err_msg=label)
            assert state[VARIANCE].min() > 0.3


def test_sent_statistics_are_counted_and_local_ones_stay():
    algorithms = {"dgd": ds.DGD(), "fedavg": ds.FedAvg()}
    sent, local = (play(algorithms, lambda: normalised(1.0), batch_norm=mode) for mode in ("sent", "local"))
    assert list(sent.summary["bytes"] - local.summary["bytes"]) == list(STATISTICS_BYTES * sent.summary["messages"])
    for label, reported in zip(algorithms, local.summary["accuracy"], strict=True):
        states = [local.state_dict(label, client) for client in range(3)]
        np.testing.assert_allclose([state[MEAN] for state in states], OWN_MEANS, atol=1e-5)
        np.testing.assert_array_equal(sent.models[label], local.models[label])
        assert reported == pytest.approx(np.mean([accuracy(normalised(), state, lopsided()) for state in states]))
    with pytest.raises(ds.DesimError, match="no server, or none with a whole model"):
        local.state_dict("fedavg", "server")


def test_a_clients_own_scores_use_its_statistics():
    class Watching(ds.Algorithm):
        def run(self, client):
            x = yield client.train(client.initial_model, 0.1)
            client.report(x, own=(yield client.loss(x)))

    problem = ds.Neural(lambda: normalised(1.0), data := lopsided(), batch_size=None, held_out=0.5, batch_norm="local")
    run = ds.run(ds.Scenario(ds.Network(ds.complete(3)), problem, {"watching": Watching()}, rounds=1))
    (module := normalised().eval()).load_state_dict(run.state_dict("watching", 2))
    rows, scores = data.owners == 2, run.metrics.set_index("client").loc[2]
    loss = functional.cross_entropy(module(torch.tensor(data.features[rows])), torch.tensor(data.targets[rows]))
    assert (scores["own"] + scores["own_loss"]) / 2 == pytest.approx(loss.item(), rel=1e-5)


def test_a_crash_loses_the_statistics_since_the_last_report():
    class Alone(ds.Algorithm):
        def run(self, client):
            x = client.initial_model
            for _ in client.rounds():
                x = yield client.train(x, 0.1)
                yield client.sleep(1)
                client.report(x)

    run = play({"alone": Alone()}, network=ds.Network(ds.complete(3), faults=[ds.Crash(0, at_s=1.5, back_s=1.6)]))
    reports = (run.metrics["client"] == 0).sum()
    assert (run.events.query("client == 0")["kind"] == "compute").sum() == reports + 1
    assert run.state_dict("alone")["0.num_batches_tracked"] == reports


def test_models_in_pieces_need_their_statistics_averaged_by_hand():
    class Halves(ds.Algorithm):
        def run(self, client):
            x = client.initial_model
            for _ in client.rounds():
                x = yield client.train(x, 0.1)
                client.broadcast(half=x[:13], statistics=client.statistics)
                inbox = yield client.gather()
                if self.description:
                    client.statistics = inbox.mix("statistics")
                client.report(np.concatenate([inbox.mix("half"), x[13:]]))

    with pytest.warns(ds.DesimWarning, match="forgets: No message held a whole model"):
        run = play({"forgets": Halves(), "averages": Halves(description="Averages.")}, lambda: normalised(1.0))
    assert ["statistics" in entry["health"] for entry in run.info["algorithms"]] == [True, False]
    np.testing.assert_allclose(run.state_dict("averages")[MEAN], OWN_MEANS.mean(axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "mode", "cause"),
    [
        (ds.FedAvg(noise_multiplier=1), "sent", "voids per-record clipping"),
        (ds.FedAvg(noise_multiplier=1), "local", "voids per-record clipping"),
        (ds.FedAvg(noise_multiplier=1, clipping="difference"), "sent", "sent without noise"),
    ],
)
def test_statistics_may_not_leak_from_a_private_run(algorithm, mode, cause):
    with pytest.raises(ds.DesimError, match=cause):
        play({"private": algorithm}, batch_norm=mode)


@pytest.mark.filterwarnings("ignore:.*ended worse")
def test_a_frozen_backbone_stays_home_and_comes_back_whole():
    module = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Linear(5, 2))
    module(torch.tensor(lopsided().features))
    module[:2].requires_grad_(False)
    run = play({"private": ds.FedAvg(noise_multiplier=1), "dgd": ds.DGD()}, module)
    assert run.summary["bytes"][1] == run.summary["messages"][1] * 4 * 12
    state = run.state_dict("private", "server")
    assert all(torch.equal(state[name], value) != name.startswith("2.") for name, value in module.state_dict().items())
    assert accuracy(module, state, lopsided()) == run.summary["accuracy"][0]


class Residual(nn.Module):
    def __init__(self, width=8):
        super().__init__()

        def block(inputs):
            return nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))

        self.stem, self.first, self.second = block(1), block(width), block(width)
        self.head = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16 * width, 10))

    def forward(self, x):
        x = self.stem(x.view(-1, 1, 8, 8)).relu()
        return self.head((x + self.second(self.first(x).relu())).relu())


@pytest.mark.parametrize(
    ("model", "data", "step"),
    [(Residual, ds.digits, 0.2), (Recurrent, token_data, 1.0), (ds.transformer(8, layers=1, heads=2), token_data, 0.3)],
)
def test_each_kind_of_network_learns_and_gives_the_summarys_accuracy_in_torch(model, data, step):
    data = data()
    algorithms = {"dgd": ds.DGD(step, rounds=2), "fedavg": ds.FedAvg(step, rounds=4)}
    run = play(algorithms, model, data=data, batch_size=len(data.targets) // 24, loss_records=50)
    module = ds.Neural(model, data).module(seed=1)
    of_clients = np.mean([accuracy(module, run.state_dict("dgd", client), data) for client in range(3)])
    of_server = accuracy(module, run.state_dict("fedavg", "server"), data)
    assert list(run.summary["accuracy"]) == pytest.approx([of_clients, of_server])
    assert of_server > 0.85


def test_a_run_that_met_its_target_between_evaluations_saves_the_models_that_did():
    problem = ds.Neural(lambda: normalised(0.5), data := lopsided(), ds.IID(), batch_size=None)
    settings = {"compute_s": [0.03, 0.07, 0.11], "stop_accuracy": 0.8, "evaluation": ds.Evaluation(every=4)}
    run = ds.run(ds.Scenario(ds.Network(ds.complete(3)), problem, {"gossip": ds.GossipLearning(0.5)}, **settings))
    assert run.summary["stopped_by"][0] == "accuracy" and (run.metrics["round"] % 4).any()
    found = [accuracy(normalised(), run.state_dict("gossip", client), data) for client in range(3)]
    assert np.mean(found) == pytest.approx(run.summary["accuracy"][0])


def test_a_state_dict_that_does_not_exist_is_refused_with_the_cause():
    class Silent(ds.DGD):
        def serve(self, server):
            yield server.sleep(0)

    data = random_data((6,))
    with pytest.raises(ds.DesimError, match="it reported none"):
        play({"silent": Silent()}, ds.mlp(3), rounds=1).state_dict("silent", "server")
    scenarios = (
        ds.Scenario(ds.Network(ds.ring(3)), problem, {"dgd": ds.DGD()}, rounds=1)
        for problem in (ds.Neural(ds.mlp(3), data), ds.Logistic(data))
    )
    neural, linear = map(ds.run, scenarios)
    for ask, cause in [
        (lambda: linear.state_dict("dgd"), "no ds.Neural"),
        (lambda: neural.state_dict("dgb"), "dgd"),
        (lambda: neural.state_dict("dgd", 3), "from 0 to 2"),
        (lambda: neural.state_dict("dgd", "server"), "has no server"),
    ]:
        with pytest.raises(ds.DesimError, match=cause):
            ask()
    (neural.folder / "models" / "module.npz").write_bytes(b"other")
    with pytest.raises(ds.DesimError, match="damaged"):
        neural.state_dict("dgd")
