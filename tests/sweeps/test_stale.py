"""A sweep never answers from runs of other data, and never loses a run without a word."""

import contextlib
import datetime
import json
import pickle
import shutil
import sqlite3
import types
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from release_cases import CASES

import desim as ds
from desim.fingerprint import of_value
from desim.sweeps.inputs import Inputs
from desim.sweeps.parcel import pickled
from desim.trace.parts import checksum

VERSION_1 = Path(__file__).parents[1] / "trace" / "version_1_sweep"


def notebook(text, name="<cell 1>", **values):
    namespace = {"__name__": "__main__", "ds": ds, **values}
    exec(compile(text, name, "exec"), namespace)
    return namespace["scenario"]


def test_a_functions_fingerprint_follows_the_code_that_it_uses():
    cell = """
STEP = 0.1
class Mine:
    def run(self): return [STEP * 2 for _ in self.rounds]
def scenario(loss=0.5): return Mine()
"""
    assert of_value(notebook(cell)) == of_value(notebook(f"\n\nrounds = 3{cell}", "<cell 9>"))
    edits = [cell.replace(*edit) for edit in [("0.1", "0.2"), ("* 2", "* 3"), ("* 2", "+ 2"), ("0.5", "0.6")]]
    assert len({of_value(notebook(text)) for text in [cell, *edits]}) == 5


def linear(value):
    layer = torch.nn.Linear(2, 1, bias=False)
    torch.nn.init.constant_(layer.weight, value)
    return layer


def module(value):
    made = types.ModuleType("settings_of_mine")
    made.step = value
    return made


@pytest.mark.parametrize(
    "make",
    [
        lambda n: pd.DataFrame({"a": [1.0, n], "b": ["x", "y"]}),
        lambda n: pd.DataFrame({"b": pd.Categorical(["x", str(n)])}),
        lambda n: pd.DataFrame({f"column {n}": [1]}),
        lambda n: pd.Series([1, None, n], dtype="Int64"),
        lambda n: np.arange(6).reshape(n, -1),
        lambda n: np.ma.masked_equal([1, 2, 3], n),
        lambda n: torch.full([3], n, dtype=torch.bfloat16),
        lambda n: nx.Graph([(0, 1, {"latency": n})]),
        lambda n: ds.Network(ds.ring(4), ds.Link(ds.Exponential(n))),
        lambda n: ds.Network(ds.RandomWaypoint(4, speed_mps=n)),
        lambda n: ds.Quadratic([[0], [n]]),
        lambda n: ds.DGD(lambda t: n / t),
        lambda n: ds.mlp(n),
        lambda n: Path(f"data-{n}.csv"),
        lambda n: datetime.date(2020, 1, n),
        lambda n: np.random.default_rng(n),
        lambda n: {("a", n)},
        linear,
        module,
    ],
)
def test_a_functions_fingerprint_follows_the_values_that_it_uses(make):
    first, same, other = (of_value(notebook("def scenario(): return DATA.step", DATA=make(n))) for n in (2, 2, 3))
    assert first == same != other


def test_a_fingerprint_is_the_same_after_use():
    graph, table = nx.cycle_graph(4), pd.DataFrame({"a": [1.0, 2, 3, 4], "b": 1.0})
    networks = [ds.Network(graph), ds.Network(ds.RandomWaypoint(4, range_m=900))]
    before = of_value([graph, table, networks])
    for network in networks:
        ds.run(ds.Scenario(network, ds.Quadratic(table.to_numpy()), {"a": ds.DGD()}, 3))
    assert len(graph.edges) == len(graph.degree) == len(table.a) == 4
    assert of_value([graph, table, networks]) == before


@pytest.mark.parametrize("name", ["dgd", "push_pull", "moving_clients", "faults_with_server", "streamed", "neural"])
def test_a_scenario_runs_the_same_after_a_trip_to_another_process(name):
    here, there = ds.run(CASES[name]()), ds.run(pickle.loads(pickled(CASES[name](), [])))
    pd.testing.assert_frame_equal(here.events, there.events, check_exact=True)
    np.testing.assert_array_equal(here.models["a"], there.models["a"])


def test_a_worker_has_a_file_if_it_read_a_copy_or_would_find_it(tmp_path, monkeypatch):
    path = tmp_path / "home" / "data.csv"
    path.parent.mkdir()
    path.write_text("1,2")
    home = Inputs({str(path): checksum(path)}, str(path.parent), "", {})
    nothing, a_copy = home._replace(files={}), home._replace(files={"/scratch/copy.csv": checksum(path)})
    monkeypatch.chdir(tmp_path)  # The disk is shared, but a relative path leads elsewhere.
    assert home.missing_file(nothing) == str(path) and home.missing_file(a_copy) is None
    monkeypatch.chdir(path.parent)
    assert home.missing_file(nothing) is None
    path.write_text("1,2,3")
    assert home.missing_file(nothing) == str(path)


def test_a_sweep_over_an_edited_table_is_refused(tmp_path):
    table = pd.DataFrame(np.arange(4000.0).reshape(4, 1000))
    text = "def scenario(): return ds.Scenario(ds.Network(ds.ring(4)), ds.Quadratic(TABLE.to_numpy()), {'a': ds.DGD()})"
    ds.sweep(notebook(text, TABLE=table), out=tmp_path)
    table.iloc[2, 500] *= 100
    with pytest.raises(ds.DesimError, match="scenario has changed, or data"):
        ds.sweep(notebook(text, TABLE=table), out=tmp_path)


def test_data_that_python_does_not_open_is_compared_too_and_unseeded_data_is_not(tmp_path):
    def scenario():
        with contextlib.closing(sqlite3.connect(tmp_path / "centres.db")) as database:
            problem = ds.Quadratic(database.execute("select x from centres").fetchall())
        network = ds.Network(ds.ring(3))  # Compared before the problem.
        network.unseeded = np.random.default_rng().random()
        return ds.Scenario(network, problem, {"a": ds.DGD()}, 2)

    def store(statement):
        with contextlib.closing(sqlite3.connect(tmp_path / "centres.db")) as database:
            database.executescript(statement)

    store("create table centres (x); insert into centres values (0), (1), (2)")
    ds.sweep(scenario, out=tmp_path / "out")
    store("update centres set x = 7 where x = 2")
    with pytest.raises(ds.DesimError, match="changed, in its problem"):
        ds.sweep(scenario, out=tmp_path / "out")


def test_a_damaged_run_is_shown_as_failed_and_made_again(tmp_path):
    def scenario():
        return ds.Scenario(ds.Network(ds.ring(3), ds.Link(loss=0.5)), ds.Quadratic(np.eye(3)), {"a": ds.DGD()}, 3)

    whole = ds.sweep(scenario, out=tmp_path, seeds=4, jobs=1).summary
    (tmp_path / "runs" / "seed-1" / "summary.parquet").unlink()
    shutil.rmtree(tmp_path / "runs" / "seed-2")
    altered = tmp_path / "runs" / "seed-3" / "models" / "0.npy"
    models = np.load(altered)
    np.save(altered, models + 1)
    with pytest.warns(ds.DesimWarning, match="2 of the sweep's 4 runs are damaged"):
        sweep = ds.load(tmp_path)
    rows = sweep.summary.set_index("seed")
    assert sweep.status == "failed" and rows.status.to_dict() == {
        0: "complete",
        1: "failed",
        2: "failed",
        3: "complete",
    }
    assert "summary.parquet is missing" in rows.error[1]
    again = ds.sweep(scenario, out=tmp_path, seeds=4, jobs=1)
    pd.testing.assert_frame_equal(again.summary, whole)
    np.testing.assert_array_equal(again.runs[3].models["a"], models)


def test_a_file_that_changes_during_a_sweep_is_warned_of(tmp_path):
    path = tmp_path / "centres.txt"
    path.write_text("0 1 2")

    def scenario(seed=0):
        if seed:
            path.write_text("0 1 7")
        return ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic(np.loadtxt(path)[:, None]), {"a": ds.DGD()}, 2)

    with pytest.warns(ds.DesimWarning, match=r"centres\.txt changed during the sweep"):
        ds.sweep(scenario, seeds=2, jobs=1)


def test_a_sweep_of_format_1_says_that_it_cannot_be_resumed(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "out")
    info = json.loads((folder / "sweep.json").read_text())
    info["runs"][1]["status"] = "pending"
    (folder / "sweep.json").write_text(json.dumps(info))
    file = folder / "runs" / "loss-0.3_seed-0" / "scenario.py"
    with pytest.raises(ds.DesimError, match="format 1, which cannot be resumed"):
        ds.sweep(file, {"loss": [0.3, 2.0]}, folder, seeds=2, knobs={"step": 0.2})
    with pytest.warns(ds.DesimWarning, match="have not finished.*cannot be resumed"):
        assert len(ds.load(folder).runs) == 2
