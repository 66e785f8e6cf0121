import networkx as nx
import numpy as np
import pytest
from scipy import stats
from support import algorithm, rows, simulate

import desim as ds
from desim.client.client import Client

FLAT = ds.Quadratic(np.zeros((5, 400)), ds.L2Ball(1))  # Its gradients at the start are zero.


def test_a_users_algorithm_is_proved_until_it_touches_a_raw_gradient():
    def body(client, raw_in=None):
        x = client.initial_model
        for t in client.rounds():
            yield client.gradient(x) if (client.id, t) == raw_in else client.private_gradient(x, epsilon=2.0)
            client.report(x)

    clean = simulate(algorithm(body)).summary.iloc[0]
    assert clean[["guarantee", "privacy_unit", "adjacency", "delta"]].tolist() == [
        "proved",
        "record",
        "add_remove",
        1e-5,
    ]
    assert 1.9999 < clean.epsilon <= 2
    tainted = simulate(algorithm(lambda client: body(client, raw_in=(3, 7))))
    assert tainted.summary.guarantee[0] == "none" and tainted.summary.epsilon.isna().all()
    assert tainted.metrics[tainted.metrics.epsilon.isna()][["client", "round"]].values.tolist() == [
        [3, round] for round in (7, 8, 9, 10)
    ]


@pytest.mark.parametrize(("mechanism", "shape"), [("gaussian", stats.norm), ("laplace", stats.laplace)])
def test_the_noise_in_messages_has_the_scale_in_the_trace(monkeypatch, mechanism, shape):
    sent, broadcast = [], Client.broadcast
    monkeypatch.setattr(Client, "broadcast", lambda self, x: sent.append(x) or broadcast(self, x=x))
    run = simulate(ds.PrivateDSGD(1.0, step=1, clip=3, mechanism=mechanism), problem=FLAT, rounds=1)
    release = rows(run, "release").iloc[0]
    assert stats.kstest(np.concatenate(sent), shape(scale=release.noise_multiplier * 3).cdf).pvalue > 1e-3


@pytest.mark.parametrize("clipping", ["example", "difference", "model"])
def test_each_clipping_mode_bounds_and_noises_the_update(clipping):
    results = []

    def body(client):
        start = np.full(400, 0.5)
        for noise in (1e-9, 2.0):
            results.append((yield client.private_train(start, 1, clip=3, noise_multiplier=noise, clipping=clipping)))
        client.report(start)

    problem = ds.Quadratic(np.full((1, 400), 10.0))
    run = simulate(algorithm(body), ds.ring(1), problem=problem, rounds=1)
    np.testing.assert_allclose(results[0], 3 / 20 + (0 if clipping == "model" else 0.5), atol=1e-6)
    assert stats.kstest(results[1] - results[0], stats.norm(scale=6).cdf).pvalue > 1e-3
    assert run.summary.privacy_unit[0] == ("record" if clipping == "example" else "client")


def test_poisson_batches_vary_in_size_and_are_divided_by_the_expected_size():
    sizes = []

    def body(client):
        for _ in client.rounds():
            g = yield client.private_gradient(client.initial_model, noise_multiplier=1e-9, batch_size=20)
            sizes.append(round(-20 * g[0]))
            client.report(client.initial_model)

    ones = ds.Dataset("ones", np.ones((100, 1)), np.ones(100), np.ones((0, 1)), np.ones(0))
    simulate(algorithm(body), ds.ring(1), problem=ds.LeastSquares(ones), rounds=1000, evaluation=ds.Evaluation(1000))
    assert np.mean(sizes) == pytest.approx(20, abs=0.4) and np.var(sizes) == pytest.approx(16, rel=0.15)


def test_a_client_that_sits_out_pays_less_and_the_trace_gives_the_same_ledger():
    graph = nx.Graph([(1, 2), (1, 5), (2, 3), (2, 4), (2, 5), (3, 4), (4, 5)])
    run = simulate(ds.RotatingDPFedAvg(noise_multiplier=2.0), graph, rounds=5)
    ledger = ds.privacy_ledger(run)
    assert ledger.releases.tolist() == [2, 4, 2, 3, 3]
    assert ledger.pld.rank(method="dense").tolist() == [1, 3, 1, 2, 2]
    np.testing.assert_allclose(run.metrics.query("round == 5").sort_values("client").epsilon, ledger.pld)
    assert run.summary.epsilon[0] == ledger.pld.max()


def test_the_scheduler_decides_who_has_a_guarantee():
    run = simulate(ds.RotatingDPFedAvg(noise_multiplier=2.0, private="high_degree"), ds.star(4), rounds=4)
    assert ds.privacy_ledger(run).guarantee.tolist() == ["proved", "none", "none", "none"]
    assert run.summary.guarantee[0] == "none"


def test_lost_messages_earn_no_privacy_back():
    spent = [simulate(ds.RobustDPDOPFO(1.0), link=ds.Link(loss=loss)).summary.epsilon[0] for loss in (0, 1)]
    assert spent[0] == spent[1] == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("settings", [{"delta": 0}, {"delta": 1}, {"epsilon": 0}, {"epsilon": -1}, {"clip": 0}])
def test_bad_budgets_are_refused(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must"):
        ds.RobustDPDOPFO(**settings)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "method, noise, settings",
    [
        (ds.FedAvg, "noise_multiplier", {"clip": 3, "private": "small_data"}),
        (ds.RotatingDPFedAvg, "noise_multiplier", {"clipping": "model"}),
        (ds.RobustDPDOPFO, "epsilon", {"clip": 1, "delta": 1e-6}),
        (ds.DPPSGD, "round_epsilon", {"clip": 1}),
        (ds.DPDOPFO, "round_epsilon", {"delta": 1e-6}),
    ],
)
def test_privacy_settings_without_noise_are_warned_of(method, noise, settings):
    method()
    method(**settings, **{noise: 1.0})
    with pytest.warns(ds.DesimWarning, match=f"without .*{noise}, {method.__name__} .* ignores {', '.join(settings)}$"):
        method(**settings)
