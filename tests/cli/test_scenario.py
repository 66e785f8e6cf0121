"""desim scenario, list and verify, as a user types them."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import command, relist

import desim as ds

OWN = '''"""An algorithm of my own."""
import numpy as np
import desim as ds

class Mine(ds.Algorithm):
    def run(self, client):
        x = client.initial_model
        for t in client.rounds():
            client.broadcast(x=x)
            inbox = yield client.gather()
            g = yield client.gradient(x)
            x = client.constraint.project(inbox.mix("x") - self.step(t) * g)
            client.report(x)

def scenario(loss: float = 0.2, latency=0.01, rounds: int = 10, seed=None):
    centres = np.random.default_rng(seed).normal(size=(4, 2))
    network = ds.Network(ds.ring(4), ds.Link(latency, loss))
    return ds.Scenario(network, ds.Quadratic(centres), {"mine": Mine(step=0.3), "dgd": ds.DGD(step=0.3)}, rounds)
'''


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


def test_the_bundled_scenario_learns_and_repeats_itself_in_another_process(tmp_path):
    finished = command("scenario", "lossy_directed.py", cwd=tmp_path)
    assert finished.returncode == 0
    assert all(line.startswith("warning: dpdopfo: It ended worse") for line in finished.stderr.splitlines())
    assert max(map(len, finished.stdout.splitlines())) <= 80 and "At chance" in finished.stdout
    full = ds.load(tmp_path / "runs" / "lossy_directed")
    accuracy = full.summary.set_index("algorithm").accuracy
    assert (accuracy[["dgd", "swarm", "fedavg", "robust"]] > 0.85).all() and accuracy["dpdopfo"] < 0.2
    proved = full.summary.query("guarantee == 'proved'").set_index("algorithm")
    assert list(proved.index) == ["robust_private", "private_dsgd", "rotating_dp"]
    assert proved.epsilon.tolist() == pytest.approx([4] * 3, rel=1e-3)
    assert len(finished.stdout.splitlines()) <= 24 and f"private_dsgd {accuracy['private_dsgd']:.1%}" in finished.stdout
    assert (full.folder / "overview.png").stat().st_size > 10_000
    part = ds.run("lossy_directed.py", only=["dgd", "rotating_dp"])
    for table in ("events", "metrics", "summary"):
        expected = getattr(full, table).query("algorithm in ('dgd', 'rotating_dp')").reset_index(drop=True)
        pd.testing.assert_frame_equal(getattr(part, table), expected, check_exact=True)


def test_an_algorithm_in_a_scenario_file_runs_like_a_built_in_one(own):
    run = ds.run(own, seed=3, knobs={"loss": 0.4})
    for table in (run.events, run.metrics):
        mine, dgd = (
            table[table.algorithm == label].drop(columns="algorithm").reset_index(drop=True) for label in run.labels
        )
        pd.testing.assert_frame_equal(mine, dgd)
    assert run.info["scenario"]["knobs"] == {"loss": 0.4, "latency": 0.01, "rounds": 10}
    assert (run.folder / "scenario.py").read_text() == OWN
    assert not run.metrics.equals(ds.run(own, seed=4, knobs={"loss": 0.4}).metrics)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["own.py", "--set", "los=0.1"], ["unknown knob 'los'", "Did you mean 'loss'"]),
        (["own.py", "--only", "dgb"], ["unknown algorithm 'dgb'", "Did you mean 'dgd'"]),
        (["own.py", "--set", "loss=1.5"], ["loss must be a probability", "own.py, line 17"]),
        (["own.py", "--set", "latency=-1"], ["latency_s must not be negative"]),
        (["own.py", "--set", "rounds=2.5"], ["'rounds' takes a whole number"]),
        (["own.py", "--set", "loss"], ["KEY=VALUE"]),
        (["own.py", "--set", "seed=1"], ["--seed"]),
        (["own.py", "--seed", "-1"], ["seed must be a whole number of at least 0"]),
        (["lossy_directed.py", "--set", "clients=2000"], ["more clients (2000) than training records"]),
        (["own.py", "loss=0.3"], ["--set loss=0.3"]),
        (["own.py", "--set", "loss=0,0.3"], ["desim sweep FILE loss=0,0.3"]),
        (["own.py", "--set", "loss=0.3,rounds=5"], ["a --set of its own"]),
        (["onw.py"], ["Did you mean 'own.py'"]),
        (["lossy_direct.py"], ["no file or bundled scenario", "Did you mean 'lossy_directed.py'"]),
    ],
)
def test_bad_input_gets_a_short_message_and_leaves_nothing(desim_main, own, arguments, expected):
    code, printed = desim_main("scenario", *arguments)
    assert code == 1 and all(words in printed for words in expected), printed
    assert len(printed.splitlines()) <= 2 and not list(own.parent.glob("runs/*"))


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        ("self.step(t) * g", "self.step(t) * gg", ["NameError", "algorithm 'mine'", "own.py, line 12"]),
        ("for t in client.rounds():", "for t in client.rounds()", ["SyntaxError", "own.py, line 8"]),
        ("ds.DGD(step=0.3)", "ds.DGD(stepp=0.3)", ["stepp", "own.py, line 18"]),
        ("ds.Link(latency, ", "ds.Link(latency=latency, loss=", ["Did you mean 'latency_s'?", "own.py, line 17"]),
        ("ds.Quadratic(centres)", "ds.Logistic(ds.digits(), batchsize=3)", ["Did you mean 'batch_size'?"]),
        ("ds.DGD(step=0.3)", "ds.DGD", ["the class DGD: call it"]),
        ("def scenario(", "def other(", ["must define a function `scenario`"]),
        ("return ds.Scenario", "ds.Scenario", ["must be a ds.Scenario, not NoneType"]),
    ],
)
def test_a_fault_in_the_users_file_is_named(desim_main, own, right, wrong, expected):
    own.write_text(OWN.replace(right, wrong))
    code, printed = desim_main("scenario", "own.py")
    assert code == 1 and all(words in printed for words in expected) and "Traceback" not in printed, printed


def test_earlier_results_are_never_overwritten_unasked(desim_main, own, monkeypatch):
    monkeypatch.setattr("desim.views.overview.save_overview", lambda run: None)
    assert [desim_main("scenario", "own.py")[0] for _ in range(2)] == [0, 0]
    first = own.parent / "runs" / "own"
    assert sorted(path.name for path in first.parent.iterdir()) == ["own", "own-2"]
    (first / "notes.txt").write_text("mine")
    code, printed = desim_main("scenario", "own.py", "--out", first, "--seed", 1)
    assert code == 1 and "--overwrite" in printed and ds.load(first).info["seed"] == 0
    assert desim_main("scenario", "own.py", "--out", first, "--only", "dgd", "--overwrite")[0] == 0
    assert set(ds.load(first).events.algorithm) == {"dgd"} and (first / "notes.txt").read_text() == "mine"
    code, printed = desim_main("scenario", "own.py", "--out", own.parent, "--overwrite")
    assert code == 1 and "is no run folder" in printed


def test_verify_names_the_first_differing_event(desim_main, own):
    folder = ds.run(own, own.parent / "run", seed=2, knobs={"loss": 0.5}, only=["dgd"], overview=False).folder
    own.unlink()
    assert desim_main("verify", folder)[0] == 0
    part = next((folder / "events").glob("part-*"))
    events = pd.read_parquet(part)
    events.loc[17, "time_s"] += 1e-9
    events.to_parquet(part)
    relist(folder)
    code, printed = desim_main("verify", folder)
    assert code == 1 and "row 17 of events, in time_s" in printed and "seq=17" in printed


def test_list_help_and_version(desim_main):
    code, printed = desim_main("list")
    assert code == 0 and "lossy_directed.py" in printed and "loss=0.2 clients=20 rounds=100" in printed
    assert max(map(len, printed.splitlines())) <= 80
    assert desim_main("--version") == (0, f"desim {ds.__version__}\n")
    assert all(
        name in desim_main("--help")[1] for name in ("scenario", "report", "sweep", "inspect", "audit", "verify")
    )


def test_slow_libraries_load_only_when_used(own):
    program = (
        "import json, sys, desim.cli.main; early = list(sys.modules); import desim;"
        f"desim.run({str(own)!r}); print(json.dumps([early, list(sys.modules)]))"
    )
    for_help, for_a_run = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout)
    assert not {"numpy", "pandas"} & set(for_help)
    assert not {"torch", "seaborn", "matplotlib", "dp_accounting", "dask"} & set(for_a_run)


def test_the_ending_may_be_left_out_and_a_repeated_knob_is_warned_of(desim_main, own, monkeypatch):
    monkeypatch.setattr("desim.views.overview.save_overview", lambda run: None)
    with pytest.warns(ds.DesimWarning, match="0.1 replaces 0.3"):
        assert desim_main("scenario", "own", "--set", "loss=0.3", "--set", "loss=0.1", "--out", "run")[0] == 0
    assert ds.load(own.parent / "run").info["scenario"]["knobs"]["loss"] == 0.1
    assert "Its scenario is run" in desim_main("scenario", "run")[1]


@pytest.mark.parametrize("name", ["verify", "audit", "export"])
def test_a_command_for_one_run_points_into_a_sweep(desim_main, tmp_path, name):
    (tmp_path / "sweep.json").write_text("{}")
    code, printed = desim_main(name, tmp_path)
    assert code == 1 and f"one of its runs, which are in {tmp_path / 'runs'}" in printed


def test_a_lesson_names_its_own_picture(desim_main):
    _, printed = desim_main("scenario", "lessons/01_topology.py", "--only", "ring", "--out", "here")
    assert f"Picture:    {Path('here', 'picture.png')}" in printed and "overview.png" not in printed
    assert Path("here", "picture.png").is_file()
