"""Lies on the path of a message: what is sent, when, and whom the results cover."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian
from scipy.stats import norm
from support import algorithm, centres, rows, simulate

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")
VALUES = centres(10, 4, seed=3)


def lying(topology, *faults, link=None):
    return ds.Network(topology, link or ds.Link(), faults=faults)


def heard(network, rounds=1, **settings):
    """What each (round, receiver, sender) read, when client i broadcasts round × VALUES[i] at a time of its own."""
    read = {}

    def body(client):
        for t in client.rounds():
            yield client.sleep(0.01 * client.id)
            client.broadcast(x=t * VALUES[client.id], count=7, time_s=0.5)
            for src, message in (yield client.gather(10)).messages.items():
                assert (message["count"], message["time_s"]) == (7, 0.5)
                read[t, client.id, src] = message["x"]

    simulate(algorithm(body), network=network, rounds=rounds, **settings)
    return read


HONEST = VALUES[3:]


@pytest.mark.parametrize(
    ("attack", "strength", "expected"),
    [
        ("sign_flip", None, -VALUES[0]),
        ("sign_flip", 4, -4 * VALUES[0]),
        ("ipm", None, -HONEST.mean(0)),
        ("ipm", 0.1, -0.1 * HONEST.mean(0)),
        ("alie", None, HONEST.mean(0) - norm.ppf((7 - 3) / 7) * HONEST.std(0, ddof=1)),
        ("alie", 1.5, HONEST.mean(0) - 1.5 * HONEST.std(0, ddof=1)),
        ("dissensus", None, VALUES[5] - 1.5 * (HONEST - VALUES[5]).sum(0) / 3),
        (np.negative, None, -VALUES[0]),
        (lambda x: 3, None, np.full(4, 1.5)),
        (lambda x, view: view.honest.max(0) + view.round * view.dst * view.liars, None, HONEST.max(0) + 15),
    ],
)
def test_the_first_to_send_still_sees_all_honest_messages_of_its_round(attack, strength, expected):
    read = heard(lying(ds.complete(10), ds.Byzantine(range(3), attack, strength=strength)), rounds=2)
    assert read[2, 5, 0] == pytest.approx(2 * expected)
    assert (read[2, 5, 4] == 2 * VALUES[4]).all()
    assert (read[2, 1, 0] == 2 * VALUES[0]).all()  # Liars tell each other the truth.


def test_dissensus_at_strength_one_cancels_the_honest_pull_under_unequal_weights():
    network = lying(nx.lollipop_graph(5, 2), ds.Byzantine([0, 5], "dissensus", strength=1))
    read, weights = heard(network), network.weights().toarray()
    for client in (1, 4, 6):
        pull = sum(weights[client, src] * (x - VALUES[client]) for (_, dst, src), x in read.items() if dst == client)
        assert pull == pytest.approx(np.zeros(4), abs=1e-12)


def test_noise_has_its_strength_and_follows_the_seed():
    network = lying(ds.complete(10), ds.Byzantine(0, "noise", strength=3))
    first, again, other = (
        np.array([x for key, x in heard(network, 10, seed=seed).items() if key[2] == 0]) for seed in (0, 0, 1)
    )
    assert first.std() == pytest.approx(3, rel=0.15)
    assert (first == again).all()
    assert (first != other).all()


def test_spells_bound_the_lies_and_are_marked_in_the_trace():
    faults = ds.Byzantine(0, "sign_flip", 1, 4), ds.Byzantine(0, lambda x: 0, 2, 3)
    sent = []

    def body(client):
        for _ in client.rounds():
            yield client.sleep(0.5)
            client.broadcast(x=1.0)  # With no array in the message, a plain number is the lie.
            inbox = yield client.gather()
            sent.extend([inbox.messages[0]["x"]] if client.id == 1 else [])

    run = simulate(algorithm(body), network=lying(ds.ring(3), *faults), rounds=5, round_s=1.0)
    assert sent == [1, -1, 0, -1, 1]
    marks = run.events[run.events.kind.isin(["lying", "truthful"])]
    assert list(zip(marks.time_s, marks.kind, marks.reason.fillna(""), strict=True)) == [
        (1, "lying", "sign_flip"),
        (2, "lying", "function"),
        (3, "lying", "sign_flip"),
        (4, "truthful", ""),
    ]
    assert run.info["algorithms"][0]["liars"] == [0]


@pytest.mark.parametrize(
    ("method", "medium_bps"), [(ds.DGD(), None), (ds.Swarm(), None), (ds.FedAvg(), None), (ds.DGD(), 1e4)]
)
def test_lies_change_no_other_event(method, medium_bps):
    link = ds.Link(latency_s=ds.LogNormal(0.02, 1), loss=0.2)
    clean, attacked = (
        simulate(method, network=ds.Network(ds.ring(6), link, faults=faults, medium_bps=medium_bps)).events
        for faults in ([], [ds.Byzantine([1, 2], "alie", tamper=True)])
    )
    clean, attacked = clean.drop(columns="seq"), attacked.drop(columns="seq")
    pd.testing.assert_frame_equal(clean, attacked[attacked.kind != "lying"].reset_index(drop=True))


def test_liars_to_a_server_see_all_uploads_however_early_their_own_came():
    points = centres(5)
    network = lying(ds.ring(5), ds.Byzantine(0, "ipm"))
    run = simulate(ds.FedAvg(1.0), network=network, rounds=1, compute_s=[0.01, 0.02, 0.03, 0.04, 0.05])
    assert run.models["a"][1] == pytest.approx(3 / 5 * points[1:].mean(0))


@pytest.mark.parametrize("compression", [None, ds.TopK(1.0)])
@pytest.mark.parametrize(
    ("liars", "tamper", "sign"), [([0], False, -1), ([1], False, 1), ([1, 2], True, -1), ([0, 1], True, -1)]
)
def test_a_relay_is_rewritten_by_its_origin_or_by_those_that_tamper(liars, tamper, sign, compression):
    got = []

    def body(client):
        if client.id == 0:
            client.relay(3, retries=1, x=VALUES[0])
        if client.id == 3:
            got.append((yield client.receive(5))["x"])
        yield client.sleep(1)

    network = lying(nx.path_graph(4), ds.Byzantine(liars, "sign_flip", tamper=tamper))
    simulate(algorithm(body, compression=compression), network=network)
    assert got == [pytest.approx(sign * VALUES[0])]


def test_results_are_those_of_the_honest_clients_alone():
    def body(client):
        for t in client.rounds():
            yield client.sleep(1 + client.id / 10)
            client.report(np.full(3, np.nan) if client.id == 1 else centres(5)[client.id] / t, mine=client.id)

    run = simulate(algorithm(body), network=lying(ds.ring(5), ds.Byzantine(1, "noise", start_s=2)), rounds=3)
    last, result = centres(5)[[0, 2, 3, 4]] / 3, run.summary.iloc[0]
    assert set(run.metrics.client) == {0, 2, 3, 4}
    assert result.status == "complete"
    assert result.mine == 9 / 4
    assert result.loss == pytest.approx(0.5 * np.square(last[:, None] - centres(5)).sum(2).mean())
    assert result.loss == run.curve().loss.iloc[-1]
    assert result.consensus_error == pytest.approx(np.linalg.norm(last - last.mean(0), axis=1).mean())
    assert result.regret == pytest.approx(run.metrics.query("round == 3").regret.mean())
    assert "leave out the liars: 1 of 5 clients" in " ".join(str(run).split())
    assert "were measured on" not in str(run)


def test_a_sample_is_drawn_among_the_honest_and_epsilon_is_theirs():
    def body(client):
        x = client.initial_model
        yield client.gradient(x) if client.id < 3 else client.private_gradient(x, epsilon=1.0)
        client.report(x)

    network = lying(ds.ring(5), ds.Byzantine(range(3), "noise"))
    run = simulate(algorithm(body), network=network, rounds=1, evaluation=ds.Evaluation(clients=2))
    assert set(run.metrics.client) == {3, 4}
    assert run.summary.epsilon[0] == pytest.approx(1, rel=0.02)


def test_no_statement_of_privacy_counts_a_liar(desim_main):
    def body(client):
        x = client.initial_model
        for _ in client.rounds():
            for _ in range(1 + (client.id == 1)):  # So it overspends.
                yield client.gradient(x) if client.id == 0 else client.private_gradient(x, epsilon=1.0)
            client.report(x)

    run = simulate(algorithm(body), network=lying(ds.ring(5), ds.Byzantine([0, 1], "noise")), rounds=3)
    sigma = get_sigma_gaussian(1, 1e-5) * 3**0.5
    expected = [get_epsilon_gaussian(sigma / rounds**0.5, 1e-5) for rounds in (1, 2, 3)]
    assert run.privacy().epsilon.tolist() == pytest.approx(expected, rel=1e-4)
    assert run.summary.guarantee[0] == "proved" and not run.info["algorithms"][0]["notes"]
    assert ds.privacy_ledger(run).client.tolist() == [2, 3, 4]
    assert "no guarantee" not in " ".join(desim_main("audit", run.folder)[1].split())


def test_liars_neither_count_the_rounds_nor_keep_a_run_alive():
    liar = ds.Byzantine(0, "sign_flip")
    racing = {"compute_s": [0.01, 0.1, 0.1], "rounds": 50, "stop_s": 0.35}
    run = simulate(ds.GossipLearning(), network=lying(ds.ring(3), liar), **racing)
    assert run.summary.rounds[0] == run.curve()["round"].max() == 3
    run = simulate(ds.DGD(), network=lying(ds.ring(3), liar, ds.Crash(1, at_s=0.2), ds.Crash(2, at_s=0.2)))
    assert run.summary.status[0] == "all_down"
    assert "No honest client was up" in run.info["algorithms"][0]["health"]["no_result"]


def test_a_rule_that_starves_only_at_liars_is_no_sign_of_trouble():
    network = lying(nx.lollipop_graph(3, 1), ds.Byzantine(3, "noise"))
    run = simulate(ds.DGD(aggregator=ds.Median()), network=network, rounds=2)
    assert "aggregator" not in run.info["algorithms"][0]["health"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (ds.Byzantine(0, "noise", start_s=99), "No lie reached"),
        (ds.Byzantine(0, "alie"), "Every lie was the mean"),
        (ds.Byzantine(0, "alie", strength=1.5), ""),
    ],
)
def test_an_attack_that_is_none_is_a_sign_of_trouble(fault, words):
    health = simulate(ds.DGD(), network=lying(ds.ring(5), fault), rounds=2).info["algorithms"][0]["health"]
    assert words in health["attack"] if words else "attack" not in health


def test_under_a_lying_server_the_clients_models_are_the_result():
    run = simulate(ds.FedAvg(1.0), network=lying(ds.ring(5), ds.Byzantine("server", "sign_flip")), rounds=2)
    assert run.models["a"][0] == pytest.approx(-centres(5).mean(0))
    assert run.summary.loss[0] == run.summary.client_loss[0]
    without = simulate(ds.DGD(), network=lying(ds.ring(5), ds.Byzantine("server", "sign_flip")), rounds=2)
    assert rows(without, "lying").empty


@pytest.mark.parametrize("kind", ["logistic", "streamed", "neural"])
def test_label_flip_is_honest_work_on_flipped_labels(kind):
    features, labels = centres(60, 5), np.arange(60) % 3

    def models(labels, *faults):
        data = ds.dataset(features, labels, test=(features, labels))
        problem = ds.Neural(ds.mlp(4), data) if kind == "neural" else ds.Logistic(data)
        problem = ds.Streamed(problem, records=8) if kind == "streamed" else problem

        def body(client):
            client.report((yield client.train(client.initial_model, 0.5, batches=3)))

        return simulate(algorithm(body), network=lying(ds.ring(3), *faults), problem=problem, rounds=1).models["a"]

    attacked = models(labels, ds.Byzantine(0, "label_flip"))
    assert attacked[0] == pytest.approx(models(2 - labels)[0], abs=1e-6)
    assert attacked[1:] == pytest.approx(models(labels)[1:], abs=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ds.Byzantine(0, "signflip"), "sign_flip"),
        (lambda: ds.Byzantine(0, "noise", 2, 1), "must be after"),
        (lambda: ds.Byzantine(0, "label_flip", strength=2), "no strength"),
        (lambda: ds.Byzantine(0, "label_flip", tamper=True), "cannot tamper"),
        (lambda: ds.Byzantine("server", "label_flip"), "no labels to flip"),
        (lambda: ds.Byzantine(0, lambda a, b, c: a), r"attack\(value, view\)"),
        (lambda: ds.Byzantine(9, "noise"), "no client 9"),
        (lambda: ds.Byzantine(range(5), "noise"), "every client is Byzantine"),
        (lambda: ds.Byzantine(0, "label_flip"), "needs a data set with classes"),
        (lambda: ds.Byzantine(0, lambda x: x[:2]), r"shape \(3,\), not one of shape \(2,\)"),
        (lambda: ds.Byzantine(0, lambda x: None), "not None"),
        (lambda: ds.Byzantine(0, lambda x: x.nothing), "the attack <lambda> failed.*nothing"),
    ],
)
def test_a_bad_attack_is_named(make, message):
    with pytest.raises(ds.DesimError, match=message):
        simulate(ds.DGD(), network=lying(ds.ring(5), make()))
