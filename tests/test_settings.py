"""A bad setting is refused by its name, and a warning points at the user's line."""

import numpy as np
import pytest
from support import algorithm, simulate

import desim as ds

RING, DATA = ds.ring(3), ds.Dataset("few", np.eye(3), np.arange(3), np.eye(3), np.arange(3), ("a", "b", "c"))
SCENARIO = ds.Scenario(ds.Network(RING), ds.Quadratic(np.eye(3)), {"a": ds.DGD()}, 1)
FLAGS = {
    "directed": lambda **flag: ds.ring(3, **flag),
    "one_peer": lambda **flag: ds.exponential(4, **flag),
    "one_way": lambda **flag: ds.Partition([0], 1, **flag),
    "keep_state": lambda **flag: ds.Churn(1, 1, **flag),
    "error_feedback": lambda **flag: (ds.TopK(0.5, **flag), ds.Quantise(**flag)),
    "tracking": lambda **flag: ds.DPDOPFO(**flag),
    "intercept": lambda **flag: ds.Logistic(DATA, **flag),
    "standardize": lambda **flag: ds.dataset(np.arange(20.0)[:, None], np.arange(20) % 2, **flag),
    "overwrite": lambda **flag: ds.run(SCENARIO, **flag),
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_flag_takes_a_truth_value_and_no_text(name):
    for value in (True, np.False_, 0, 1):
        FLAGS[name](**{name: value})
    with pytest.raises(ds.DesimError, match=f"{name} must be True or False, not 'no'"):
        FLAGS[name](**{name: "no"})


def run_of(method, network=SCENARIO.network, rounds=1, **settings):
    problem = ds.Quadratic(np.eye(3), ds.L2Ball(9))
    return ds.run(ds.Scenario(network, problem, {"a": method}, rounds, **settings))


def drowned(client):
    yield client.private_gradient(client.initial_model, noise_multiplier=1e300)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ds.Network(RING, faults=0), "faults must be a list"),
        (lambda: ds.Network(RING, sites=3), "sites must be a list"),
        (lambda: ds.Network(RING, links=[(0, 1)]), "links must be a dict"),
        (lambda: ds.Outage(None, 1), "Outage's links must be a list"),
        (lambda: ds.Partition(None, 1), "Partition's side must be a list"),
        (lambda: ds.Empirical(0.1), "samples must be a list"),
        (lambda: ds.digits(3), "classes must be a list"),
        (lambda: ds.DGD(description=3), "description must be text"),
        (lambda: ds.FedAvg(noise_multiplier=1e300), "noise_multiplier must be between"),
        (lambda: ds.RotatingDPFedAvg(noise_multiplier=1e-300), "noise_multiplier must be between"),
        (lambda: simulate(algorithm(drowned), problem=ds.Logistic(DATA), topology=RING), "noise_multiplier must be"),
        (lambda: ds.Churn(1e-300, 1), "mean_up_s must be a nanosecond or more"),
        (lambda: ds.RandomOutages(1e-300, 1e-300), "less than a nanosecond"),
        (lambda: ds.Swarm(retries=10**12), "copies and retries may be 10,000 at most"),
        (lambda: ds.LocalSGD(copies=10**12), "copies and retries may be 10,000 at most"),
        (lambda: run_of(ds.FedAvg(local_epochs=1e300)), "fewer local_epochs"),
        (lambda: run_of(ds.DPDOPFO(local_epochs=1e308)), "fewer local_epochs"),
        (lambda: run_of(ds.SCAFFOLD(local_steps=10**400)), "fewer local_steps"),
        (lambda: ds.RandomWaypoint(3, area_m=1e300), "area_m must be between"),
        (lambda: ds.RandomWaypoint(3, speed_mps=1e300), "Check their units"),
        (lambda: ds.corollary_step(SCENARIO.problem, 3, 5, seed=-1), "seed must be a whole number"),
        (lambda: ds.read_network("links.csv", directed="no"), "directed must be True or False"),
        (lambda: ds.run(SCENARIO, only=3), "only must be a list of labels"),
        (lambda: ds.run(SCENARIO, 3), "out must be a folder's path"),
        (lambda: ds.run(lambda loss=0: SCENARIO, knobs=["loss"]), "knobs must be a dict"),
        (lambda: ds.sweep(lambda: SCENARIO, overwrite="no"), "overwrite must be True or False"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(ds.DesimError, match=message):
        make()


def test_the_least_local_epochs_are_one_step():
    assert run_of(ds.FedAvg(local_epochs=1e-300)).summary.gradients.item() == 3


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("desim.engine.standstill._CHANGES", 100)
    monkeypatch.setattr("desim.engine.standstill._CHANGES_PER_SOURCE", 0)


@pytest.mark.parametrize(
    ("cause", "network", "compute_s"),
    [
        ("RandomOutages", ds.Network(RING, faults=[ds.RandomOutages(1e-9, 1e-9)]), 1),
        ("RandomOutages", ds.Network(RING, faults=[ds.RandomOutages(1, 1)]), 1e300),
        ("Churn", ds.Network(RING, faults=[ds.Churn(1e-9, 1e-9, keep_state=True)]), 1),
        (
            "Availability",
            ds.Network(RING, faults=[ds.Availability.daily(0, 1e-300, period_s=2e-300, keep_state=True)]),
            1,
        ),
        ("RandomWaypoint", ds.Network(ds.RandomWaypoint(3, range_m=900)), 1e300),
    ],
)
def test_endless_faults_beside_clients_that_stand_still_end_the_run(impatient, cause, network, compute_s):
    with pytest.raises(ds.DesimError, match=f"{cause}.* the run would not end"):
        run_of(ds.PSGD(), network, 2, compute_s=compute_s)


def test_endless_faults_go_on_while_rounds_end_or_stop_s_comes_nearer(impatient):
    network = ds.Network(RING, faults=[ds.RandomOutages(1, 1)])
    assert run_of(ds.DGD(), network, 30, compute_s=5).summary.rounds.item() == 30
    with pytest.warns(ds.DesimWarning, match="Raise stop_s"):
        assert run_of(ds.DGD(), network, compute_s=1e300, stop_s=200).events.time_s.max() > 190


def silent(client):
    yield client.sleep(1)


@pytest.mark.parametrize(
    "cause",
    [
        lambda: ds.FedAvg(clip=3),
        lambda: ds.run(ds.Scenario(SCENARIO.network, SCENARIO.problem, {"a": algorithm(silent)}, 1)),
    ],
)
def test_a_warning_points_at_the_users_line(cause):
    with pytest.warns(ds.DesimWarning) as caught:
        cause()
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, cause.__code__.co_firstlineno)}
