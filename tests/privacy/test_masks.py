"""Masks as the engine deals them, and what the ledger makes of them on and off the default path."""

import json

import networkx as nx
import numpy as np
import pytest
from dp_accounting import get_epsilon_gaussian
from support import algorithm, relist, rows, simulate

import desim as ds

MASKED = {"noise_multiplier": 4.0, "masks": ds.Masks(ratio=3)}
KITE = nx.Graph([(0, 1), (1, 2), (2, 0), (2, 3), (3, 4)])


def covariance(graph, own=4.0, ratio=3):
    return own**2 * (np.eye(len(graph)) + ratio**2 * nx.laplacian_matrix(graph, sorted(graph)).toarray())


def epsilon(graph, releases):
    """By the closed form, at the multiplier that the graph's covariance leaves."""
    return get_epsilon_gaussian((releases * np.linalg.inv(covariance(graph)).diagonal().max()) ** -0.5, 1e-5)


def alone(releases):
    return get_epsilon_gaussian(4 / releases**0.5, 1e-5)


def gossip(client, releases=None, **settings):
    x = client.initial_model
    for t in client.rounds():
        g = yield client.private_gradient(x, **(MASKED | settings))
        if releases is not None:
            releases[client.id, t] = g
        client.broadcast(g=g)
        yield client.gather(missing="skip")
        client.report(x)


def standing(run):
    """The summary's claim, once the audit and the metrics are seen to agree with it."""
    row, ledger = run.summary.iloc[0], ds.privacy_ledger(run)
    assert row.guarantee == "proved" and set(ledger.against) == {row.against}
    assert ledger.pld.max() == pytest.approx(row.epsilon)
    assert ledger.epsilon_all_collude.max() == pytest.approx(row.epsilon_all_collude)
    if row.stopped_by == "rounds":
        assert run.metrics.epsilon.max() == pytest.approx(row.epsilon)
    return row.against, pytest.approx(row.epsilon), pytest.approx(row.epsilon_all_collude)


def test_releases_have_the_covariance_that_is_accounted_for_and_rounds_are_independent():
    releases, size = {}, 40_000
    problem = ds.Quadratic(np.zeros((5, size)))
    run = simulate(algorithm(lambda client: gossip(client, releases, clip=0.5)), KITE, problem=problem, rounds=2)
    noise = np.array([releases[client, t] for t in (1, 2) for client in range(5)]) / 0.5
    expected = np.kron(np.eye(2), covariance(KITE))
    whitened = np.linalg.solve(np.linalg.cholesky(expected), noise)
    np.testing.assert_allclose(np.cov(whitened), np.eye(10), atol=4 * (2 / size) ** 0.5)
    assert standing(run) == ("an eavesdropper", epsilon(KITE, 2), alone(2))
    assert "against an eavesdropper. If all others collude" in " ".join(str(run).split())


@pytest.mark.parametrize("adjacency", ["add_remove", "replace_one"])
@pytest.mark.parametrize("kind", [ds.RobustPush, ds.PrivateDSGD, ds.RobustDPDOPFO])
def test_a_budget_is_met_with_less_noise_of_ones_own(kind, adjacency):
    run = simulate(kind(epsilon=1.0, masks=ds.Masks(1), adjacency=adjacency), ds.complete(5), rounds=4)
    own, ratio = rows(run, "release").noise_multiplier.iloc[0], run.info["algorithms"][0]["privacy"]["masks"]["ratio"]
    effective = np.linalg.inv(covariance(nx.complete_graph(4), own, ratio))[0, 0] ** -0.5
    spent = get_epsilon_gaussian(effective / 4**0.5 / (2 if adjacency == "replace_one" else 1), 1e-5)
    assert spent == pytest.approx(1, abs=1e-5) and own < 0.8 * effective
    assert standing(run)[:2] == ("an eavesdropper and 1 colluder", spent)


@pytest.mark.parametrize("adjacency", ["add_remove", "replace_one"])
def test_sampling_amplifies_as_it_does_without_masks(adjacency):
    def spent(**settings):
        method = algorithm(lambda client: gossip(client, batch_size=20, **settings), adjacency=adjacency)
        return simulate(method, KITE, problem=ds.Logistic(ds.digits([0, 1])), rounds=2).summary.epsilon[0]

    effective = np.linalg.inv(covariance(KITE)).diagonal().max() ** -0.5
    assert spent() == pytest.approx(spent(masks=None, noise_multiplier=effective))


def twice(client):
    for _ in client.rounds():
        for _ in range(1 + (client.id == 3 and client.round == 3)):
            yield client.private_gradient(client.initial_model, **MASKED)
        client.report(client.initial_model)


def after_gathering(client):
    for _ in client.rounds():
        client.broadcast(x=1)
        yield client.gather()
        yield client.private_gradient(client.initial_model, **MASKED)
        client.report(client.initial_model)


def after_hearing_from_ahead(client):
    for t in client.rounds():
        if client.id == 0 and t == 2:
            yield client.receive(where=lambda message: message.round == 3)
        client.broadcast(g=(yield client.private_gradient(client.initial_model, **MASKED)))
        client.report(client.initial_model)


@pytest.mark.parametrize(
    ("body", "releases", "words"),
    [
        (twice, 5, "Client 3 made two masked releases in round 3"),
        (after_gathering, 4, "messages of round 1 before its masked release of round 1"),
        (after_hearing_from_ahead, 4, "Client 0 took in messages of round 3 before its masked release of round 2"),
    ],
)
def test_breaking_a_condition_leaves_only_each_clients_own_noise(body, releases, words, desim_main):
    with pytest.warns(ds.DesimWarning, match=f"masks are not proved.*{words}"):
        run = simulate(algorithm(body), KITE, rounds=4)
    assert standing(run) == ("everyone", alone(releases), alone(releases))
    assert words in " ".join(desim_main("audit", run.folder)[1].split())


@pytest.mark.parametrize("pacing", [{"patience_s": 0.2}, {"round_s": 0.3}])
def test_faults_neither_void_the_proof_nor_reuse_a_mask(pacing):
    faults = [ds.Crash(0, at_s=0.42, back_s=1.4), ds.Crash(4, at_s=0), ds.Pause(1, 1.0, 1.6), ds.Join(3, at_s=1.2)]
    network = ds.Network(KITE, ds.Link(ds.LogNormal(0.05, 1), loss=0.3), faults=faults)
    with pytest.warns(ds.DesimWarning) as warned:
        run = simulate(algorithm(gossip), network=network, rounds=12, compute_s=0.1, **pacing)
    assert not any("mask" in str(warning.message) for warning in warned)
    released = rows(run, "release")
    counts = released.groupby("client").size()
    assert not released.duplicated(["client", "round"]).any() and 4 not in counts and counts[0] < counts[2] == 12
    assert standing(run) == ("an eavesdropper", epsilon(KITE, 12), alone(12))


def test_masks_cancel_in_each_round_whatever_rounds_were_skipped_and_however_links_change():
    releases = {}

    def skipping(client):
        client.skip_to(1 + client.id % 3)
        yield from gossip(client, releases, noise_multiplier=1e-3, masks=ds.Masks(ratio=1000))

    topology, problem = ds.random_directed(6, degree=1), ds.Quadratic(np.zeros((6, 50)))
    run = simulate(algorithm(skipping), topology, problem=problem, rounds=4, patience_s=0.5)
    for t in (3, 4):
        assert releases[0, t].std() > 1 and sum(releases[client, t] for client in range(6)).std() < 4e-3
    assert run.info["algorithms"][0]["privacy"]["masks"]["pairs"] == 6


def test_the_running_epsilon_counts_masks_when_only_a_sample_is_measured():
    run = simulate(algorithm(gossip), KITE, rounds=3, evaluation=ds.Evaluation(clients=2))
    assert run.privacy().epsilon.tolist() == pytest.approx([epsilon(KITE, rounds) for rounds in (1, 2, 3)])


def test_both_engines_deal_the_same_masks():
    method, link = ds.RobustPush(epsilon=9, masks=ds.Masks()), ds.Link(0.01, loss=0.3)
    event, stacked = (simulate(method, KITE, link, rounds=4, engine=engine) for engine in ("event", "stacked"))
    np.testing.assert_allclose(stacked.models["a"], event.models["a"])
    assert standing(stacked) == ("an eavesdropper", event.summary.epsilon[0], event.summary.epsilon_all_collude[0])


def test_a_server_is_only_an_eavesdropper():
    def serve(self, server):
        for _ in server.rounds():
            server.broadcast(x=server.initial_model)
            yield server.gather()
            server.report(server.initial_model)

    def answer(client):
        for _ in client.rounds():
            x = (yield client.receive())["x"]
            client.send("server", g=(yield client.private_gradient(x, **MASKED)))
            client.report(x)

    run = simulate(algorithm(answer, serve=serve), KITE, rounds=3)
    assert standing(run) == ("an eavesdropper", epsilon(KITE, 3), alone(3))


def test_liars_take_the_places_of_colluders_or_void_the_masks():
    def lied_to(liars):
        network = ds.Network(ds.complete(5), faults=[ds.Byzantine(liars, "sign_flip", start_s=1e6)])
        return simulate(algorithm(lambda c: gossip(c, masks=ds.Masks(1, ratio=3))), network=network, rounds=2)

    run = lied_to([4])
    assert standing(run) == ("an eavesdropper and 1 colluder", epsilon(nx.complete_graph(4), 2), alone(2))
    assert "Liars take 1 of the colluders' places." in run.info["algorithms"][0]["notes"]
    with pytest.warns(ds.DesimWarning, match=r"Liars know their masks.*colluders=2"):
        assert standing(lied_to([3, 4])) == ("everyone", alone(2), alone(2))


def test_a_stop_on_accuracy_pays_for_the_plan():
    problem = ds.Logistic(ds.digits([0, 1]), constraint=ds.L2Ball(10))
    run = simulate(ds.RobustPush(epsilon=2, masks=ds.Masks()), problem=problem, rounds=50, stop_accuracy=0.7)
    assert run.summary.rounds[0] < 50 and standing(run)[:2] == ("an eavesdropper", run.summary.epsilon[0])
    own = rows(run, "release").noise_multiplier.iloc[0]
    assert run.summary.epsilon[0] == pytest.approx(2, abs=1e-4)
    assert run.summary.epsilon_all_collude[0] == pytest.approx(get_epsilon_gaussian(own / 50**0.5, 1e-5))


def test_a_folder_that_does_not_vouch_for_its_masks_gets_no_credit_for_them():
    run = simulate(algorithm(gossip), KITE, rounds=2)
    del run.info["algorithms"][0]["privacy"]
    (run.folder / "run.json").write_text(json.dumps(run.info))
    relist(run.folder)
    with pytest.warns(ds.DesimWarning):
        assert ds.privacy_ledger(run.folder).pld.max() == pytest.approx(alone(2))


@pytest.mark.parametrize("colluders", [2, 9])
def test_colluders_who_can_surround_a_client_leave_masks_no_use(colluders):
    with pytest.warns(ds.DesimWarning, match="masks gain nothing.*no honest partner"):
        run = simulate(ds.RobustPush(epsilon=1, masks=ds.Masks(colluders)), rounds=3)
    assert run.summary.against[0] == "everyone"
    np.testing.assert_array_equal(run.models["a"], simulate(ds.RobustPush(epsilon=1), rounds=3).models["a"])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: ds.Masks(-1), "colluders must be a whole number"),
        (lambda: ds.Masks(ratio=0), "ratio must be positive"),
        (lambda: ds.RobustPush(masks=ds.Masks()), "masks need an epsilon"),
        (lambda: ds.RobustPush(epsilon=1, masks=True), "masks must be a ds.Masks"),
        (lambda: ds.PrivateDSGD(1, masks=ds.Masks(), mechanism="laplace"), "need Gaussian noise"),
        (lambda: ds.PrivateDSGD(1, masks=ds.Masks(), local_steps=2), "one private gradient a round"),
        (lambda: simulate(algorithm(lambda client: gossip(client, masks=ds.Masks(ratio=1 + client.id)))), "same masks"),
    ],
)
def test_bad_masks_are_refused(build, words):
    with pytest.raises(ds.DesimError, match=words):
        build()
