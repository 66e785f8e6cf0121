"""The two engines, on random scenarios. DESIM_ENGINE_CASES=2000 makes it the long check."""

import dataclasses
import os
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
import random_scenarios
from support import algorithm, centres, journeys

import desim as ds
from desim.agreement import first_disagreement, table_difference
from desim.engine import simulation as event_engine
from desim.planning import Plan
from desim.stacked import simulation as stacked_engine
from desim.stacked.choice import choose
from desim.stacked.limits import NotExact, Unsupported
from desim.trace.folder import SCHEMAS, read_table

CASES = int(os.environ.get("DESIM_ENGINE_CASES", "50"))
pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")


def both(scenario, seed=0):
    event, stacked = (ds.run(scenario, seed=seed, engine=engine) for engine in ("event", "stacked"))
    assert [run.info["algorithms"][0]["engine"] for run in (event, stacked)] == ["event", "stacked"]
    assert first_disagreement(event, stacked, "a") is None
    return event, stacked


def played(simulate, setup):
    """The outcome and its tables. They stay in memory, which takes a third of the time."""
    parts = defaultdict(list)
    outcome = simulate(setup, lambda name, part: parts[name].append(part))
    tables = {name: pa.concat_tables(each) for name, each in parts.items()}
    tables |= {name: tables[name].cast(SCHEMAS[name]) for name in tables.keys() & {"events", "waits"}}
    return outcome, tables | {"summary": pa.Table.from_pylist([outcome.summary])}


def compare(seed):
    """The reason, if the stacked engine hands the run over."""
    scenario = dataclasses.replace(random_scenarios.scenario(seed), engine="stacked")
    (setup,) = Plan(scenario, seed).setups
    assert choose(scenario, setup).engine == "stacked"
    try:
        stacked, stacked_tables = played(stacked_engine.simulate, setup)
    except NotExact as obstacle:
        assert not isinstance(obstacle, Unsupported) and "raised" not in str(obstacle)
        return str(obstacle)
    event, event_tables = played(event_engine.simulate, setup)
    assert event_tables.keys() == stacked_tables.keys()
    for name, table in event_tables.items():
        assert table_difference(name, table, stacked_tables[name], 1e-8) is None
    np.testing.assert_allclose(stacked.models, event.models, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(stacked.rest.get("server", 0), event.rest.get("server", 0), rtol=1e-8, atol=1e-9)
    assert (stacked.health, stacked.gathers, stacked.rest.keys()) == (event.health, event.gathers, event.rest.keys())
    for kept in ("releases", "budgets", "touched_raw", "breaches", "masks", "mask_breach"):
        assert getattr(stacked.ledger, kept) == getattr(event.ledger, kept)
    return None


def test_random_scenarios_agree():
    ends = Counter()
    while ends[None] < CASES:
        try:
            ends[compare(ends.total())] += 1
        except Exception as error:
            raise AssertionError(f"random_scenarios.scenario({ends.total()})") from error
    assert ends.total() < 1.15 * CASES + 2, ends


def test_a_run_of_many_parts_agrees_and_is_in_order(monkeypatch):
    for name in ("events._LEAST_PART_ROWS", "curve._PART_ROWS", "measured._PART_ROWS"):
        monkeypatch.setattr(f"desim.stacked.{name}", 400)
    network = ds.Network(ds.random_directed(12, 3, 2), ds.Link(ds.Pareto(0.02, 1.0), 0.2, 1e4))
    scenario = ds.Scenario(network, ds.Quadratic(centres(12)), {"a": ds.DGD(max_age=None)}, 80, patience_s=0.1)
    event, stacked = both(scenario)
    events = stacked.events
    assert len(list((stacked.folder / "events").iterdir())) > 10
    assert events.time_s.is_monotonic_increasing and (events.seq == np.arange(len(events))).all()
    assert (events.message[events.kind == "send"] == np.arange(stacked.summary.messages[0])).all()
    ways = [journeys(run.events).sort_values(["round", "src", "dst"]) for run in (event, stacked)]
    assert (ways[0].delay_s.to_numpy() == ways[1].delay_s.to_numpy()).all() and (ways[1].seq < ways[1].seq_end).all()
    assert event.summary.late[0] > 50 and event.summary.reused[0] > 50
    waits = [run.waits().set_index(["src", "dst"]).sort_index().waited_s for run in (event, stacked)]
    np.testing.assert_allclose(*waits)


@pytest.mark.parametrize("method", [ds.GradientPush(0.05), ds.PrivateDSGD(4.0), ds.FedAvg(optimizer=ds.SGD(0.5))])
def test_a_neural_problem_agrees(method):
    network = ds.Network(ds.ring(4), ds.Link(ds.LogNormal(0.05, 0.5), 0 if hasattr(method, "serve") else 0.2))
    features = centres(120, 6)
    problem = ds.Neural(ds.mlp(), ds.dataset(features, (features[:, 0] > 0).astype(int)), batch_size=8)
    event, stacked = both(ds.Scenario(network, problem, {"a": method}, 5, patience_s=0.2))
    np.testing.assert_allclose(stacked.models["a"], event.models["a"], atol=1e-5)
    assert stacked.models["a"].dtype == np.float32 and stacked.info["parts"].keys() == event.info["parts"].keys()


def test_bursts_strike_the_same_long_messages():
    network = ds.Network(ds.ring(5), ds.Link(0.05, random_scenarios.RARE, packet_bytes=1500))
    event, _ = both(ds.Scenario(network, ds.Quadratic(centres(5)), {"a": ds.DGD()}, 10, model_bytes=2e6))
    assert 10 < event.summary.lost[0] < 90


def test_what_is_lost_or_follows_the_last_report_does_not_count():
    def body(client):
        x = client.initial_model
        for t in client.rounds():
            x = x - (yield client.private_gradient(x, noise_multiplier=1.0))
            client.broadcast(x=x, flag=np.where(client.id == 0, np.nan, 1))
            inbox = yield client.gather()
            if t == 1:
                client.report(x, flag=inbox.mix("flag"), is_ball=isinstance(client.constraint, ds.L2Ball))

    network = ds.Network(ds.ring(3), ds.Link(0.05), links={(0, 1): ds.Link(loss=1)})
    problem, methods = ds.Quadratic(centres(3), ds.L2Ball(9)), {"a": algorithm(body, stackable=True)}
    _, stacked = both(ds.Scenario(network, problem, methods, 3, evaluation=ds.Evaluation(2)))
    assert stacked.metrics.flag.count() == 1 and (stacked.metrics.epsilon < stacked.summary.epsilon[0]).all()


def test_a_missed_message_is_followed_equally_far(monkeypatch):
    monkeypatch.setattr("desim.trace.waits.most_held", lambda nodes: 30)
    network, slow_s = ds.Network(ds.ring(5), ds.Link(ds.Pareto(0.02, 0.6), 0.1)), ds.Exponential(0.05)
    settings = {"compute_s": slow_s, "patience_s": 0.1}
    event, _ = both(ds.Scenario(network, ds.Quadratic(centres(5)), {"a": ds.EXTRA()}, 60, **settings))
    assert "unsent" in read_table(event, "waits")["fate"].to_pylist()


@pytest.mark.parametrize(
    ("link", "step", "table"),
    [(ds.Link(0.05 + 1e-15), 0.1, "events"), (ds.Link(0.05), 0.1 + 1e-4, "metrics")],
)
def test_the_comparison_sees_small_differences(link, step, table):
    def run(link, step):
        return ds.run(ds.Scenario(ds.Network(ds.ring(3), link), ds.Quadratic(centres(3)), {"a": ds.DGD(step)}, 3))

    assert f"is in {table}" in first_disagreement(run(ds.Link(0.05), 0.1), run(link, step), "a")
