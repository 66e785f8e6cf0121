import os
from pathlib import Path

import numpy as np
import pytest
from support import centres, simulate

import desim as ds

LATENCY = ds.LogNormal(0.04, 0.5)


def test_without_healing_the_tracking_invariant_holds_under_loss_delay_and_reordering():
    programs, errors = {}, []

    class Watched(ds.RobustDPDOPFO):
        def run(self, client):
            program = programs[client.id] = super().run(client)
            answer = None
            while True:
                try:
                    request = program.send(answer)
                except StopIteration:
                    return
                states = {id: waiting.gi_frame and waiting.gi_frame.f_locals for id, waiting in programs.items()}
                if len(states) == 8 and all(states.values()):
                    links = [state["sums"]._links for state in states.values()]
                    sent = sum(sums["y"] for each in links for sums in each.sent.values())
                    seen = sum(sums["y"] for each in links for _, sums in each.seen.values())
                    held = sum(state["sums"]["y"] - state["v"] for state in states.values())
                    errors.append(np.abs(held + sent - seen).max())
                answer = yield request

    link = ds.Link(ds.LogNormal(0.1, 1.5), loss=0.3)
    problem = ds.Quadratic(3 * centres(8, 5), ds.L1Ball(2))
    run = simulate(Watched(heal=0), ds.random_directed(8, 3), link, problem=problem, patience_s=0.2, rounds=100)
    arrivals = run.events[run.events.kind == "deliver"].groupby(["src", "dst"])["round"]
    assert (arrivals.diff() < 0).any() and len(errors) > 1000
    assert max(errors) < 1e-9
    assert run.metrics.violation.max() < 1e-12


def test_loss_hardly_hurts_it_but_ruins_the_published_method():
    points, ball = centres(20, 10, seed=1) * 2 + centres(1, 10, seed=2), ds.L1Ball(3)
    optimal_loss = np.square(ball.project(points.mean(axis=0)) - points).sum(axis=1).mean() / 2
    settings = {"problem": ds.Quadratic(points, ball), "rounds": 1000, "round_s": 1, "evaluation": ds.Evaluation(1000)}

    def gap(method, loss):
        run = simulate(method, ds.random_directed(20, 3), ds.Link(loss=loss), **settings)
        return run.summary.loss[0] - optimal_loss

    robust = gap(ds.RobustDPDOPFO(), 0.3)
    assert robust < 3 * gap(ds.RobustDPDOPFO(), 0.0)
    assert robust < gap(ds.DPDOPFO(step=lambda t: 2 / (t + 20)), 0.3) / 100


def test_it_reads_mnist_zero_against_one_at_a_total_epsilon_of_a_tenth():
    if not (Path(os.environ.get("DESIM_DATA", "")) / "mnist").is_dir():
        pytest.skip("MNIST is not under $DESIM_DATA")
    problem = ds.Logistic(ds.mnist(classes=(0, 1)), ds.Dirichlet(0.5), ds.L1Ball(10))
    method, link = ds.RobustDPDOPFO(epsilon=0.1), ds.Link(loss=0.2)
    run = simulate(method, ds.random_directed(20, 3), link, problem=problem, rounds=100, evaluation=ds.Evaluation(100))
    assert run.summary.accuracy[0] >= 0.985
    assert 0.0999 < run.summary.epsilon[0] <= 0.1 and run.summary.guarantee[0] == "proved"


def on_digits(method, topology, rounds, loss=0.0, faults=(), engine="auto"):
    network = ds.Network(topology, ds.Link(LATENCY, loss), faults=faults)
    problem = ds.Logistic(ds.digits(), ds.Dirichlet(0.5), ds.L2Ball(10))
    return simulate(
        method, network=network, problem=problem, rounds=rounds, evaluation=ds.Evaluation(rounds), engine=engine
    )


def test_a_dead_client_does_not_harm_the_others_for_good():
    run = on_digits(ds.RobustDPDOPFO(), ds.random_directed(20), 1000, 0.2, [ds.Crash(3, at_s=2)])
    assert run.metrics.query("round == 1000").loss.mean() <= 0.32


def test_it_learns_on_a_one_way_ring():
    assert on_digits(ds.RobustDPDOPFO(), ds.ring(20, directed=True), 100).summary.accuracy[0] >= 0.89


def test_healing_helps_a_drifting_problem_on_a_one_way_ring():
    problem, ring = ds.DriftingQuadratic(centres(8, 4), ds.L2Ball(2), shifts=[50]), ds.ring(8, directed=True)
    healed, unhealed = (simulate(ds.RobustDPDOPFO(heal=heal), ring, problem=problem, rounds=100) for heal in (None, 0))
    assert healed.summary.regret[0] < 0.8 * unhealed.summary.regret[0]


@pytest.mark.parametrize("running_sums", [True, False])
def test_its_matrix_form(running_sums):
    points, topology = centres(8, 5), ds.random_directed(8, 2)
    x, y, v = np.zeros((3, 8, 5))
    for t in range(1, 21):
        a, change = ds.Network(topology).weights(t).toarray(), 2 / (t + 1) * (x - points - v)
        v, y = v + change, y + change
        y = a @ (y + 2 / (t + 1) * (v - y))
        x = a @ x + 2 / (t + 20) * (-y / np.linalg.norm(y, axis=1, keepdims=True) - a @ x)
    method, problem = ds.RobustDPDOPFO(running_sums=running_sums), ds.Quadratic(points, ds.L2Ball(1))
    np.testing.assert_allclose(simulate(method, topology, problem=problem, rounds=20).models["a"], x, atol=1e-9)


@pytest.mark.filterwarnings("error::desim.errors.DesimWarning")
def test_where_links_rarely_recur_it_does_better_without_sums_and_warns_of_them():
    def loss(**settings):
        return on_digits(
            ds.RobustDPDOPFO(**settings), ds.random_directed(100, 2), 50, 0.3, engine="stacked"
        ).summary.loss[0]

    with pytest.warns(ds.DesimWarning, match="rarely recur"):
        with_sums = loss(running_sums=True)
    assert loss() < 0.9 * with_sums


def test_step_is_the_one_in_use():
    assert ds.RobustDPDOPFO(step=0.5).step(1) == 0.5 and ds.RobustDPDOPFO().step(20) == 0.05


@pytest.mark.parametrize("setting", [{"heal": 1.5}, {"heal": -1}, {"running_sums": "no"}])
def test_bad_settings_are_named(setting):
    with pytest.raises(ds.DesimError, match=f"{next(iter(setting))} must be"):
        ds.RobustDPDOPFO(**setting)
