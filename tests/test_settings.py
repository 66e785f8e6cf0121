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
