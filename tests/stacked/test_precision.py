"""A value's type sets the size of its messages, so it must be the same on both engines."""

import numpy as np
import pytest
from support import algorithm, centres

import desim as ds
from desim.agreement import first_disagreement
from desim.client.inbox import STACKED_NUMBERS as LONG

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")


def mixing(sent, own):
    """Round 1 sends this type. Later ones send what mixing gave, unless that is half precision throughout."""

    def body(client):
        x = client.initial_model
        for t in client.rounds():
            client.broadcast(x=x.astype(sent) if t == 1 or sent == "f2" else x)
            mixed = (yield client.gather()).mix("x", own=own and x.astype(own))
            x = mixed - 0.1 * (yield client.gradient(x)).astype(sent)
            client.report(x)

    return body


def sharing(first, later):
    def body(client):
        sums = ds.RunningSums(client, y=client.initial_model)
        for t in client.rounds():
            sums["y"] = (sums["y"] - 0.1 * (yield client.gradient(sums["y"]))).astype(first if t == 1 else later)
            sums.send()
            sums.collect((yield client.gather()))
            client.report(sums["y"])

    return body


def both(body, dimension=3):
    network, problem = ds.Network(ds.ring(4), ds.Link(0.01, 0.3)), ds.Quadratic(centres(4, dimension))
    scenario = ds.Scenario(network, problem, {"a": algorithm(body, stackable=True)}, 5)
    event, chosen = ds.run(scenario, engine="event"), ds.run(scenario)
    assert first_disagreement(event, chosen, "a") is None
    np.testing.assert_allclose(chosen.models["a"], event.models["a"], atol=1e-12)
    return chosen


@pytest.fixture(autouse=True)
def small_runs_stack(monkeypatch):
    monkeypatch.setattr("desim.stacked.choice.LEAST_CLIENT_ROUNDS", 0)


@pytest.mark.parametrize(
    ("body", "dimension", "reason"),
    [
        (mixing("f2", "f8"), 3, "stacks exactly"),
        (mixing("f4", "f8"), 3, "stacks exactly"),
        (mixing("f4", "f8"), LONG, "different precisions"),
        (mixing("f8", "f4"), 3, "different precisions"),
        (mixing("f2", None), 3, "half precision"),
        (sharing("f4", "f8"), 3, "stacks exactly"),
        (sharing("f8", "f4"), 3, "lowers the precision"),
        (sharing("f2", "f2"), 3, "half precision"),
    ],
)
def test_other_precisions_agree_or_go_to_the_event_engine(body, dimension, reason):
    assert reason in both(body, dimension).info["algorithms"][0]["engine_reason"]


def test_an_array_of_no_axes_is_sent_at_its_own_size():
    def body(client):
        for _ in client.rounds():
            size = np.linalg.norm((yield client.gradient(client.initial_model))).astype(np.float32)
            chosen = np.where(size > 1, size, 0)
            arrays = {"a": chosen, "b": chosen.astype(bool), "c": np.array(2, np.int16), "d": np.full_like(size, 2)}
            client.broadcast(**arrays, number=2 * chosen)
            yield client.gather()

    run = both(body)
    assert run.info["algorithms"][0]["engine"] == "stacked"
    assert run.summary["bytes"][0] == run.summary["messages"][0] * (4 + 1 + 2 + 4 + 8)
