"""Which engine plays a run, and what a user sees of that."""

import dataclasses
import json
import random
import signal
from types import ModuleType

import numpy as np
import pytest
import torch
from support import algorithm, centres, journeys, simulate

import desim as ds
from desim.agreement import first_disagreement
from desim.errors import AlgorithmError, SettingError
from desim.planning import Plan
from desim.stacked.choice import choose
from desim.trace.events import EventLog

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")
RING = ds.ring(5)
FILE = """
import itertools
import desim as ds

class Counting(ds.Algorithm):
    stackable = True

    def run(self, client):
        x = client.initial_model
        for t in client.rounds():
            x = x - {step} * (yield client.gradient(x))
            client.report(x)

CALLS = itertools.count(2)

def scenario():
    algorithms = {{"own": Counting(), "gossip": ds.GossipLearning()}}
    return ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic([1, 2, 3]), algorithms, 4)
"""


def choice(run):
    entry = json.loads((run.folder / "run.json").read_text())["algorithms"][0]
    return entry["engine"], entry["engine_reason"]


def clipped(client):
    """It has no loop over the rounds, draws its own noise, and reports measures."""
    x = client.initial_model
    client.report(x)
    while True:
        g = yield client.gradient(x)
        size = np.linalg.norm(g)
        client.broadcast(x=x - 0.2 * g * np.minimum(1, 1 / size) + client.rng.normal(0, 0.01, len(x)), size=size)
        yield client.sleep(0.01)
        inbox = yield client.gather()
        x = inbox.mix("x")
        client.report(x, size=inbox.mix("size"), mine=(yield client.loss(x)) + client.id)


def branching(client):
    for _ in client.rounds():
        if np.linalg.norm((yield client.gradient(client.initial_model))) > 1:
            client.report(client.initial_model)


def masked_twice(client):
    for _ in range(2):
        yield client.private_gradient(client.initial_model, noise_multiplier=1.0, masks=ds.Masks())


def mixing_in_round_two(client):
    for t in client.rounds():
        if t == 2:
            client.broadcast(x=client.initial_model)
            yield client.sleep(1)
            yield client.gather()


def test_auto_stacks_from_twenty_thousand_client_rounds():
    large = simulate(ds.DGD(), ds.ring(200), rounds=100, evaluation=ds.Evaluation(100, 1))
    assert choice(large) == ("stacked", "it stacks exactly, and has 20,000 client-rounds")
    assert choice(simulate(ds.DGD())) == ("event", "it has 50 client-rounds, fewer than 20,000")


@pytest.mark.parametrize(
    ("method", "settings", "named"),
    [
        (ds.GossipLearning(), {}, "GossipLearning does not say `stackable = True`"),
        (ds.DGD(compression=ds.TopK(0.5)), {}, "compression"),
        (ds.DGD(aggregator=ds.Median()), {}, "aggregator"),
        (ds.FedAvg(fraction=0.5), {}, "its server picks among the clients"),
        (ds.ADMM(), {"topology": ds.exponential(5)}, "go one way"),
        (ds.DGD(), {"stop_s": 3}, "stop_s"),
        (ds.DGD(), {"network": ds.Network(RING, faults=[ds.Crash(0, 1)])}, "faults"),
        (ds.DGD(), {"network": ds.Network(RING, transport=ds.TCP(), link=ds.Link(0.01, 0, 1e6))}, "transport"),
        (ds.DGD(), {"network": ds.Network(RING, downlink_bps=1e6)}, "downlink_bps"),
        (ds.DGD(), {"network": ds.Network(RING, medium_bps=1e6)}, "medium_bps"),
        (ds.DGD(), {"link": type("Tidal", (ds.LinkSchedule,), {})({0: ds.Link()})}, "a link is a Tidal"),
        (algorithm(masked_twice, stackable=True), {}, "two masked releases"),
        (algorithm(lambda client: (yield client.receive(1)), stackable=True), {}, "it uses client.receive"),
    ],
)
def test_what_prevents_stacking_is_named(method, settings, named, monkeypatch):
    with pytest.raises(SettingError, match=f"cannot run on the stacked engine, since .*{named}"):
        simulate(method, rounds=2, engine="stacked", **settings)
    monkeypatch.setattr("desim.stacked.choice.LEAST_CLIENT_ROUNDS", 0)
    engine, reason = choice(simulate(method, rounds=2, **settings))
    assert engine == "event" and named in reason


@pytest.mark.parametrize("kind", [kind for name in ds.__all__ if getattr(kind := getattr(ds, name), "stackable", 0)])
def test_no_declaration_keeps_a_built_in_method_off_it(kind):
    method = kind(1.0) if kind is ds.PrivateDSGD else kind()
    scenario = ds.Scenario(ds.Network(RING), ds.Quadratic(centres(5), ds.L2Ball(1)), {"a": method}, 4000)
    assert choose(scenario, Plan(scenario, 0).setups[0]).engine == "stacked"


def test_a_setting_that_it_has_never_heard_of_prevents_stacking():
    network = ds.Network(RING)
    network.weather = "rain"
    with pytest.raises(SettingError, match="the network has weather"):
        simulate(ds.DGD(), network=network, engine="stacked")
    wider = dataclasses.make_dataclass("Wider", [("tide", int, 0)], bases=(ds.Scenario,), frozen=True)
    scenario = wider(ds.Network(RING), ds.Quadratic(centres(5)), {"a": ds.DGD()}, 2, engine="stacked")
    assert choice(ds.run(scenario))[0] == "stacked"
    with pytest.raises(SettingError, match="the scenario has tide"):
        ds.run(dataclasses.replace(scenario, tide=1))


def test_a_subclass_that_overrides_a_method_is_not_stackable():
    class Mixin:
        def run(self, client): ...

    assert type("Tuned", (ds.DGD,), {"__init__": lambda self: None}).stackable
    assert not type("Changed", (ds.DGD,), {"run": Mixin.run}).stackable
    assert not type("Mixed", (Mixin, ds.DGD), {}).stackable


def test_a_users_algorithm_stacks():
    settings = {"link": ds.Link(ds.Exponential(0.1), 0.2), "patience_s": 0.2, "evaluation": ds.Evaluation(3)}
    event, stacked = (simulate(algorithm(clipped, stackable=True), engine=e, **settings) for e in ("event", "stacked"))
    assert choice(stacked)[0] == "stacked" and first_disagreement(event, stacked, "a") is None
    assert stacked.metrics["mine"].notna().all()


def test_a_lone_client_stacks():
    event, stacked = (simulate(ds.GradientPush(), ds.ring(1), engine=engine) for engine in ("event", "stacked"))
    assert choice(stacked)[0] == "stacked" and first_disagreement(event, stacked, "a") is None


def test_branching_on_a_clients_value_names_the_line():
    with pytest.raises(AlgorithmError, match=r"(?s)branches on a client's value.*np\.where.*if np\.linalg\.norm"):
        simulate(algorithm(branching, stackable=True), engine="stacked")


@pytest.mark.parametrize(
    ("method", "settings", "named"),
    [
        (ds.DGD(lambda t: 0.1 if t < 30 else 40), {"topology": ds.random_directed(5, 2)}, "it diverges"),
        (algorithm(mixing_in_round_two, stackable=True), {"link": ds.Link(0.1, 0.5)}, "dropped before any client"),
        (ds.DGD(), {"compute_s": 0}, "its rounds take no time"),
        (ds.FedAvg(), {"link": ds.Link(ds.Pareto(0.02, 1)), "patience_s": 0.5}, "misses its deadline"),
        (ds.DGD(), {"compute_s": [0.01] * 4 + [9], "patience_s": 0.1}, "drift ever further apart"),
    ],
)
def test_a_run_that_turns_out_not_to_stack_begins_again_on_events(method, settings, named, monkeypatch):
    for name in ("events._LEAST_PART_ROWS", "simulation._MOST_HELD_ROWS"):
        monkeypatch.setattr(f"desim.stacked.{name}", 50)
    monkeypatch.setattr("desim.stacked.simulation._MOST_HELD_ROUNDS", 3)
    settings = settings | {"problem": ds.Quadratic(centres(5)), "rounds": 50}
    with pytest.warns(ds.DesimWarning, match=f"ran on the event engine, since .*{named}"):
        handed = simulate(method, engine="stacked", **settings)
    event = simulate(method, engine="event", **settings)
    assert choice(handed)[0] == "event" and named in choice(handed)[1]
    assert handed.info["parts"] == event.info["parts"]


@pytest.mark.parametrize("source", [np.random.default_rng, random.Random, lambda seed: random.seed(seed) or random])
def test_draws_from_a_shared_generator_are_left_to_the_event_engine(source):
    def run(engine):
        rng = source(0)
        return simulate(ds.DGD(lambda t: 0.2 * rng.random()), rounds=3, engine=engine)

    event, handed = run("event"), run("stacked")
    assert "not from client.rng" in choice(handed)[1] and handed.info["parts"] == event.info["parts"]


@pytest.mark.parametrize(
    "text",
    [
        "step = lambda t: helpers.rng.random()",
        "step = lambda t: helpers.draw()",
        "rng = helpers.rng\nstep = lambda t: sum(rng.random() for _ in range(1))",
        "step = lambda t, *, rng=helpers.rng: rng.random()",
        "class Own:\n    draw = staticmethod(helpers.draw)\nstep = lambda t: Own.draw()",
        "class Own:\n    size = property(lambda self: helpers.draw())\nstep = lambda t: Own().size",
    ],
)
def test_a_shared_generator_is_found_wherever_it_is_kept(text):
    helpers = ModuleType("helpers")
    exec(compile("draw = lambda: rng.random()", "helpers.py", "exec"), vars(helpers))
    helpers.rng, names = np.random.default_rng(0), {"helpers": helpers}
    exec(compile(text, "own.py", "exec"), names)
    assert "not from client.rng" in choice(simulate(ds.DGD(names["step"]), rounds=2, engine="stacked"))[1]


@pytest.mark.parametrize("is_own", [False, True])
def test_so_are_draws_from_torchs(is_own):
    def run(engine):
        generator = (torch.Generator() if is_own else torch.default_generator).manual_seed(0)
        own = generator if is_own else None
        return simulate(ds.DGD(lambda t: 0.2 * torch.rand(1, generator=own).item()), rounds=3, engine=engine)

    with torch.random.fork_rng(devices=[]):
        event, handed = run("event"), run("stacked")
    assert "not from client.rng" in choice(handed)[1] and (handed.models["a"] == event.models["a"]).all()


def test_ctrl_c_saves_the_latest_models_and_resume_finishes(tmp_path):
    interrupts = [True]

    def step(t):
        if t == 7 and interrupts and interrupts.pop():
            raise KeyboardInterrupt
        return 0.1

    network = ds.Network(RING, ds.Link(ds.Exponential(0.1)))
    scenario = ds.Scenario(network, ds.Quadratic(centres(5)), {"a": ds.DGD(step)}, 10, engine="stacked")
    with pytest.raises(KeyboardInterrupt):
        ds.run(scenario, tmp_path, overview=False)
    cut, six = ds.load(tmp_path), ds.run(dataclasses.replace(scenario, rounds=6))
    assert cut.status == "interrupted" and cut.info["algorithms"][0]["interrupted_in_round"] == 6
    assert (cut.models["a"] == six.models["a"]).all() and len(journeys(cut.events)) == 70
    assert ds.run(scenario, tmp_path, overview=False, resume=True).info["parts"] == ds.run(scenario).info["parts"]


def test_ctrl_c_while_rows_are_written_loses_none(tmp_path, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    write, interrupts = EventLog.write, [signal.SIGINT]

    def interrupted(*arguments):
        if interrupts:
            signal.raise_signal(interrupts.pop())
        write(*arguments)

    monkeypatch.setattr(EventLog, "write", interrupted)
    monkeypatch.setattr("desim.stacked.events._LEAST_PART_ROWS", 100)
    scenario = ds.Scenario(ds.Network(RING), ds.Quadratic(centres(5)), {"a": ds.DGD()}, 10, engine="stacked")
    with pytest.raises(KeyboardInterrupt):
        ds.run(scenario, tmp_path, overview=False)
    cut = ds.load(tmp_path)
    assert len(journeys(cut.events)) == 10 * cut.info["algorithms"][0]["interrupted_in_round"] > 0


@pytest.mark.parametrize(("step", "code", "said"), [("0.1", 0, "gives the same"), ("1 / next(CALLS)", 1, "disagrees")])
def test_verify_compares_the_engines(step, code, said, desim_main, tmp_path):
    (tmp_path / "own.py").write_text(FILE.format(step=step))
    ds.run(tmp_path / "own.py", tmp_path / "run", overview=False)
    exit_code, printed = desim_main("verify", "run", "--engines")
    assert exit_code == code and f"own: the stacked engine {said}" in printed and "gossip: not compared" in printed


def test_the_command_overrides_the_engine_and_verify_repeats_it(desim_main, tmp_path, monkeypatch):
    monkeypatch.setattr("desim.views.overview.save_overview", lambda run: None)
    (tmp_path / "own.py").write_text(FILE.format(step=0.1))
    assert desim_main("scenario", "own.py", "--only", "own", "--engine", "stacked", "--out", "run")[0] == 0
    assert choice(ds.load("run")) == ("stacked", "it was asked for") and desim_main("verify", "run")[0] == 0
    assert "'stacked'" in desim_main("scenario", "own.py", "--engine", "staked")[1]
