import os
from pathlib import Path

import numpy as np
import pytest
from support import centres, simulate

import desim as ds


def test_the_tracking_invariant_holds_under_loss_delay_and_reordering():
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
                    sent = sum(total for state in states.values() for total in state["sent"].values())
                    seen = sum(total for state in states.values() for _, total in state["seen"].values())
                    errors.append(np.abs(sum(state["y"] - state["v"] for state in states.values()) + sent - seen).max())
                answer = yield request

    link = ds.Link(ds.LogNormal(0.1, 1.5), loss=0.3)
    problem = ds.Quadratic(3 * centres(8, 5), ds.L1Ball(2))
    run = simulate(Watched(), ds.random_directed(8, 3), link, problem=problem, patience_s=0.2, rounds=100)
    arrivals = run.events[run.events.kind == "deliver"].groupby(["src", "dst"])["round"]
    assert (arrivals.diff() < 0).any() and len(errors) > 1000
    assert max(errors) < 1e-9
    assert run.metrics.violation.max() < 1e-12


def test_loss_hardly_hurts_it_but_ruins_the_published_method():
    problem = ds.Quadratic(centres(20, 10, seed=1) * 2 + centres(1, 10, seed=2), ds.L1Ball(3))

    def gap(method, loss):
        run = simulate(method, ds.random_directed(20, 3), ds.Link(loss=loss), problem=problem, rounds=2000, round_s=1)
        return run.summary.loss[0] - run.info["problem"]["optimal_loss"]

    robust = gap(ds.RobustDPDOPFO(), 0.3)
    assert robust < 3 * gap(ds.RobustDPDOPFO(), 0.0)
    assert robust < gap(ds.DPDOPFO(step=lambda t: 2 / (t + 20)), 0.3) / 100


def test_it_reads_mnist_zero_against_one_at_a_total_epsilon_of_a_tenth():
    if not (Path(os.environ.get("DESIM_DATA", "")) / "mnist").is_dir():
        pytest.skip("MNIST is not under $DESIM_DATA")
    problem = ds.Logistic(ds.mnist(classes=(0, 1)), ds.Dirichlet(0.5), ds.L1Ball(10))
    method, link = ds.RobustDPDOPFO(epsilon=0.1), ds.Link(loss=0.2)
    run = simulate(method, ds.random_directed(20, 3), link, problem=problem, rounds=100, evaluation=ds.Evaluation(100))
    assert run.summary.accuracy[0] > 0.98
    assert 0.0999 < run.summary.epsilon[0] <= 0.1 and run.summary.guarantee[0] == "proved"


def test_it_warns_when_links_rarely_recur():
    with pytest.warns(ds.DesimWarning, match="rarely recur"):
        simulate(ds.RobustDPDOPFO(), ds.random_directed(300, 3), rounds=2)
