"""What is said of a run's privacy, and whether the folder gives the same answer."""

import json

import numpy as np
import pandas as pd
import pytest
from support import algorithm, simulate

import desim as ds
from desim.audit.text import ledger_text

DIGITS = ds.Logistic(ds.digits([0, 1]), constraint=ds.L2Ball(10))


def privacy_warnings(run):
    """So much noise rightly draws a warning about the loss."""
    return [text for text in run.info["warnings"] if "worse than it began" not in text]


def descent(*calls):
    """Each of `calls` gives a private gradient's settings for a round."""

    def body(client):
        x = client.initial_model
        for t in client.rounds():
            for settings in calls:
                x = x - 0.3 * (yield client.private_gradient(x, **settings(t)))
            client.report(x)

    return algorithm(body)


def assert_said_everywhere(run, words):
    assert words in " ".join(json.loads((run.folder / "run.json").read_text())["warnings"])
    assert words in " ".join(str(run).split())


@pytest.mark.parametrize(
    ("clipping", "adjacency", "clips"),
    [("difference", "add_remove", 1), ("model", "add_remove", 2), ("model", "replace_one", 2)],
)
def test_a_clipped_model_can_move_by_two_clips(clipping, adjacency, clips):
    run = simulate(ds.FedAvg(noise_multiplier=1, clipping=clipping, adjacency=adjacency), rounds=1)
    assert (
        run.summary.epsilon[0]
        == pytest.approx({1: 4.3772, 2: 9.9973}[clips], abs=1e-4)
        == ds.privacy_ledger(run).pld.max()
    )


def test_spending_more_than_was_asked_for_is_warned_of():
    with pytest.warns(ds.DesimWarning, match="spent ε = 1.47, more than the epsilon=1 .* 20 releases in 10 rounds"):
        run = simulate(descent(*[lambda t: {"epsilon": 1.0}] * 2))
    assert_said_everywhere(run, "more than the epsilon=1")
    assert not privacy_warnings(simulate(descent(lambda t: {"epsilon": 1.0})))


def test_claims_cost_at_most_their_sum():
    run = simulate(ds.DPDOPFO(round_epsilon=1))
    summary = run.summary.iloc[0]
    assert 9.99 < summary.epsilon <= 10 and summary.epsilon == run.metrics.epsilon.max()
    assert (summary.guarantee, summary.adjacency) == ("as published", "replace_one")
    assert "advanced composition gives 32.4" in run.info["algorithms"][0]["notes"][0]


@pytest.mark.parametrize("epsilon", [1, 1000])
@pytest.mark.parametrize(("clipping", "adjacency"), [("example", "add_remove"), ("model", "replace_one")])
def test_federated_averaging_meets_a_total_epsilon(epsilon, clipping, adjacency):
    settings = {"epsilon": epsilon, "clipping": clipping, "adjacency": adjacency}
    run = simulate(ds.FedAvg(**settings), ds.ring(3), problem=DIGITS, rounds=4)
    assert 0.999 * epsilon < run.summary.epsilon[0] <= epsilon and not privacy_warnings(run)
    rotating = simulate(ds.RotatingDPFedAvg(**settings), ds.ring(3), problem=DIGITS, rounds=4).summary
    assert rotating.guarantee[0] == "proved" and 0.5 * epsilon < rotating.epsilon[0] <= epsilon


@pytest.mark.parametrize("faults", [[], [ds.Churn(2, 0.1)]])
def test_a_budget_spread_over_turns_is_spent_and_never_passed(faults):
    network = ds.Network(ds.ring(6), ds.Link(0.01), faults=faults)
    run = simulate(ds.RotatingDPFedAvg(epsilon=2.0, turns=3), network=network, rounds=24)
    assert run.events.query("kind == 'release'").client.value_counts().max() == 3
    assert run.summary.epsilon[0] == pytest.approx(2, rel=1e-4) and run.summary.rounds[0] == 24
    assert not privacy_warnings(run)


def test_a_budget_and_a_noise_contradict_each_other():
    with pytest.raises(ValueError, match="not both"):
        ds.FedAvg(epsilon=1, noise_multiplier=1)


@pytest.mark.parametrize(
    "method", [ds.PrivateDSGD(3.0, step=1), ds.FedAvg(1, epsilon=3, clipping="difference", clip=1e-9)]
)
def test_a_stop_on_accuracy_pays_for_the_planned_rounds(method):
    run = simulate(method, problem=DIGITS, rounds=50, stop_accuracy=0.55)
    assert run.summary.stopped_by[0] == "accuracy" and run.metrics.epsilon.max() < 2.5
    np.testing.assert_allclose([run.summary.epsilon[0], *ds.privacy_ledger(run).pld], 3, rtol=1e-5)
    assert "all 50 planned rounds" in run.info["algorithms"][0]["notes"][0] and "planned" in ledger_text(
        run.folder, None
    )


@pytest.mark.parametrize("ending", [{}, {"stop_s": 0.4}, {"stop_accuracy": 0.9}])
def test_tables_and_plots_show_the_epsilon_of_all_clients_and_end_at_the_summarys(ending):
    method = ds.FedAvg(1, fraction=0.2, epsilon=200, clipping="difference")
    whole, sampled = (
        simulate(method, ds.ring(10), problem=DIGITS, rounds=12, evaluation=ds.Evaluation(clients=clients), **ending)
        for clients in (None, [1])
    )
    total = sampled.summary.epsilon[0]
    assert sampled.metrics.epsilon.max() < total == whole.summary.epsilon[0] == sampled.privacy().epsilon.iloc[-1]
    np.testing.assert_allclose(sampled.progress().epsilon, whole.progress().epsilon)
    assert sampled.plot("privacy").axes[0].lines[0].get_xdata()[-1] == total
    assert sampled.plot("epsilon", x="time").axes[0].lines[0].get_ydata()[-1] == total


def test_a_stop_at_a_set_time_pays_for_what_was_released():
    assert simulate(ds.PrivateDSGD(3.0), rounds=50, stop_s=0.3).summary.epsilon[0] < 1.5


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        (descent(lambda t: {"noise_multiplier": 1 / t}), {"problem": DIGITS, "stop_accuracy": 0.99}, "fixed number"),
        (ds.PrivateDSGD(1.0, step=1e6), {"problem": ds.Quadratic(np.zeros((5, 2)))}, "Lower the step"),
    ],
)
def test_a_stop_that_cannot_be_accounted_for_voids_the_proof(method, settings, words):
    with pytest.warns(ds.DesimWarning, match=f"Not proved.*{words}"):
        run = simulate(method, rounds=50, **settings)
    assert run.summary.guarantee[0] == "none" and run.summary.epsilon.isna().all()
    assert set(ds.privacy_ledger(run).guarantee) == {"none"} and words in " ".join(
        ledger_text(run.folder, None).split()
    )
    assert_said_everywhere(run, words)


def test_clients_without_noise_are_named_as_the_reason():
    run = simulate(ds.RotatingDPFedAvg(epsilon=2.0, private="high_degree"), ds.star(4), rounds=4)
    assert "Not proved: 3 of 4 clients used records without noise" in " ".join(str(run).split())


def test_a_folder_that_does_not_state_its_terms_is_audited_with_a_warning():
    run = simulate(ds.PrivateDSGD(1.0))
    info = json.loads((run.folder / "run.json").read_text())
    del info["algorithms"][0]["privacy"]
    (run.folder / "run.json").write_text(json.dumps(info))
    with pytest.warns(ds.DesimWarning, match="does not say how its data was prepared"):
        assert ds.privacy_ledger(run.folder).pld.max() == run.summary.epsilon[0]


def test_a_table_read_with_the_defaults_is_not_proved_until_it_has_bounds():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.normal(size=400), "ill": rng.choice(["yes", "no"], 400)})

    def private_run(**settings):
        return simulate(ds.PrivateDSGD(1), problem=ds.Logistic(ds.dataset(frame, target="ill", **settings)), rounds=5)

    with pytest.warns(ds.DesimWarning, match="Not proved.*Standardizing 'dose'.*bounds="):
        run = private_run()
    assert run.summary.guarantee[0] == "none"
    assert_said_everywhere(run, "or pass standardize=False")
    for remedy in ({"bounds": {"dose": (-3, 3)}}, {"standardize": False}):
        assert private_run(**remedy).summary.guarantee[0] == "proved"
