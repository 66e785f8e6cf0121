"""Sweeps, with real processes and a real Dask cluster on loopback. Single runs are the reference."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from forked_workers import start_dask

import desim as ds
from desim.cli.sweep import split_axes
from desim.scenario_file import ScenarioFunction
from desim.sweeps.grid import Grid

# Each build for a run is logged. The run with loss 0.2 and seed 0 waits while the file `hold` exists.
SCENARIO = '''"""A ring."""
import os, pathlib, time, traceback
import desim as ds
from ring_parts.centres import CENTRES

def scenario(loss: float = 0.0, rounds: int = 8, seed: int = 0):
    signals = pathlib.Path({signals!r})
    print("a scenario may print")
    if "execute" in [frame.name for frame in traceback.extract_stack()]:
        with (signals / "log").open("a") as log:
            print(loss, seed, os.environ["OMP_NUM_THREADS"], file=log)
        if loss == 0.9:
            os.kill(os.getpid(), 9)
        if (loss, seed) == (0.2, 0) and (signals / "hold").exists():
            (signals / f"held-{{os.getpid()}}").touch()
            while (signals / "hold").exists():
                time.sleep(0.02)
    step = float(os.environ.get("RING_STEP", 0.1))
    network = ds.Network(ds.ring(3), ds.Link(latency_s=ds.Exponential(0.1), loss=loss))
    return ds.Scenario(network, ds.Quadratic(CENTRES), {{"dgd": ds.DGD(step=step)}}, rounds=rounds)
'''


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "project" / "ring.py"
    (path.parent / "ring_parts").mkdir(parents=True)
    (path.parent / "ring_parts" / "centres.py").write_text("CENTRES = [[0.0], [1.0], [5.0]]")
    path.write_text(SCENARIO.format(signals=str(tmp_path)))
    return path


@pytest.fixture
def start(tmp_path):
    processes = []

    def started(*arguments):
        command = [sys.executable, "-m", *map(str, arguments)]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        return processes[-1]

    yield started
    for process in processes:
        process.kill()
        process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def held_process(tmp_path):
    return psutil.Process(int(wait_for(lambda: list(tmp_path.glob("held-*")))[0].name.removeprefix("held-")))


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def builds(tmp_path):
    return [line.rsplit(" ", 1)[0] for line in (tmp_path / "log").read_text().splitlines()]


def assert_equals_single_runs(sweep, file):
    for run in sweep.runs:
        single = ds.run(file, seed=run.info["seed"], knobs=run.info["scenario"]["knobs"])
        for table in ("events", "metrics", "summary"):
            pd.testing.assert_frame_equal(getattr(run, table), getattr(single, table), check_exact=True)
        np.testing.assert_array_equal(run.models["dgd"], single.models["dgd"])


@pytest.mark.real_workers
def test_failures_are_recorded_and_the_rest_equal_single_runs(file, tmp_path):
    with pytest.warns(ds.DesimWarning, match="2 of 4 runs failed"):
        sweep = ds.sweep(file, {"loss": [0.9, 2.0, 0.1, 0.3]}, seeds=[4], knobs={"rounds": 5})
    rows = sweep.summary.set_index("knob_loss")
    assert rows.status.to_dict() == {0.1: "complete", 0.3: "complete", 0.9: "failed", 2.0: "failed"}
    assert "signal 9" in rows.error[0.9] and "probability" in rows.error[2.0]
    assert set(rows.seed) == {4} and rows.rounds[0.1] == 5 and sweep.status == "failed"
    assert {line[-2:] for line in (tmp_path / "log").read_text().splitlines()} == {" 1"}
    assert_equals_single_runs(sweep, file)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, "running"), (signal.SIGINT, "interrupted")])
def test_an_interrupted_sweep_resumes_with_nothing_lost_or_repeated(file, tmp_path, start, stop, status):
    out, grid = tmp_path / "out", {"loss": [0.0, 0.1, 0.2, 0.3]}
    (tmp_path / "hold").touch()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A child inherits an ignored signal.
    command = start("desim", "sweep", file, "loss=0,0.1,0.2,0.3", "--jobs", 1, "--out", out)
    signal.signal(signal.SIGINT, before)
    worker = held_process(tmp_path)
    wait_for(lambda: len(list(out.glob("runs/*"))) == 2)
    with pytest.raises(ds.DesimError, match="another sweep"):
        ds.sweep(file, grid, out, overwrite=True)
    command.send_signal(stop)
    assert command.wait(60) != 0
    wait_for(lambda: has_ended(worker))
    assert json.loads((out / "sweep.json").read_text())["status"] == status
    (tmp_path / "hold").unlink()

    sweep = ds.sweep(file, grid, out, jobs=1)
    assert builds(tmp_path) == ["0.0 0", "0.1 0", "0.2 0", "0.2 0", "0.3 0"]
    assert sweep.status == "complete" and list(sweep.summary.knob_loss) == grid["loss"]
    assert_equals_single_runs(sweep, file)


def test_a_sweep_may_grow_but_not_change(file, tmp_path, monkeypatch):
    out, helper = tmp_path / "out", file.parent / "ring_parts" / "centres.py"
    ds.sweep(file, {"loss": [0.1]}, out)
    assert len(ds.sweep(file, {"loss": [0.1, 0.3]}, out).summary) == 2
    assert len(ds.sweep(file, {"loss": [0.3]}, out).summary) == 1
    assert builds(tmp_path) == ["0.1 0", "0.3 0"]
    saved = (out / "sweep.json").read_text()
    for options, message in [({"knobs": {"rounds": 3}}, "fixed knobs"), ({"only": ["dgd"]}, "every algorithm")]:
        with pytest.raises(ds.DesimError, match=message):
            ds.sweep(file, {"loss": [0.1]}, out, **options)
    with pytest.raises(ds.DesimError, match="varied loss"):
        ds.sweep(file, {"rounds": [3]}, out)
    for edited in (file, helper):
        original = edited.read_text()
        edited.write_text(original.replace("0.1", "0.2").replace("5.0", "6.0"))
        with pytest.raises(ds.DesimError, match="scenario has changed"):
            ds.sweep(file, {"loss": [0.1]}, out)
        edited.write_text(original)
    monkeypatch.setenv("RING_STEP", "0.2")
    with pytest.raises(ds.DesimError, match="changed, in its algorithm 'dgd'"):
        ds.sweep(file, {"loss": [0.1]}, out)
    assert (out / "sweep.json").read_text() == saved
    with pytest.raises(ds.DesimError, match="no sweep folder"):
        ds.sweep(file, {}, file.parent, overwrite=True)


@pytest.fixture
def cluster(tmp_path):
    """Starts a scheduler and some workers, in tmp_path. Gives its address and their processes."""
    distributed = pytest.importorskip("distributed", reason="needs desim[cluster]")

    processes = []

    def start(*arguments):
        processes.append(start_dask(tmp_path, *arguments))
        return processes[-1]

    def started(count):
        address = tmp_path / "scheduler.json"
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        start("scheduler", *loopback, "--port", 0, "--scheduler-file", address)
        joining = ["--scheduler-file", address, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path / "dask"]
        workers = [start("worker", *loopback, *joining) for _ in range(count)]
        url = json.loads(wait_for(lambda: address.exists() and address.read_text()))["address"]
        with distributed.Client(url, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=120)
        return url, workers

    yield started
    for process in processes:
        process.kill()
        process.join()


def test_data_and_network_files_reach_a_worker_that_lacks_them(tmp_path, cluster, monkeypatch):
    url, _ = cluster(1)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.chdir(home)
    (home / "study.py").write_text(
        """
import numpy as np
import desim as ds

class Mine(ds.DGD): ...

def scenario(name: str):
    network = ds.read_network(f"{name}.csv", directed=False)
    return ds.Scenario(network, ds.Quadratic(np.load(f"{name}.npy")), {"dgd": Mine()}, rounds=2)
"""
    )
    # The worker, in tmp_path, has one pair of files as they are at home, one out of date, and lacks the third.
    for folder, seeds in {home: {"same": 1, "stale": 2, "absent": 3}, tmp_path: {"same": 1, "stale": 7}}.items():
        for name, seed in seeds.items():
            (folder / f"{name}.csv").write_text(f"src,dst,latency_ms\na,b,{seed}\nb,c,20\nc,a,30\n")
            np.save(folder / f"{name}.npy", np.random.default_rng(seed).normal(size=(3, 50_000)))  # These go apart.
    with pytest.warns(ds.DesimWarning, match=r"(?s)2 of 8 runs failed.*nowhere\.csv"):
        sweep = ds.sweep("study.py", {"name": ["same", "stale", "absent", "nowhere"]}, seeds=2, scheduler=url)
    assert len(sweep.runs) == 6
    assert_equals_single_runs(sweep, "study.py")
    inputs = [json.loads((run.folder / "inputs.json").read_text()) for run in sweep.runs]
    assert str(tmp_path / "same.npy") in inputs[0] and str(home / "absent.csv") in inputs[2]
    assert [run.info["scenario"]["directory"] for run in sweep.runs[:3]] == [str(tmp_path), str(home), str(home)]

    def listing(seed=0):  # Builds without its file too, from the worker's other directory.
        found = [np.load(path) for path in Path().glob("absent.npy")] or [np.eye(3)]
        return ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic(found[0]), {"dgd": ds.DGD()}, rounds=2)

    runs = ds.sweep(listing, seeds=2, scheduler=url, jobs=1).runs
    assert [run.models["dgd"].shape for run in runs] == [(3, 50_000)] * 2


def test_a_dask_cluster_survives_the_loss_of_a_worker(file, tmp_path, start, cluster):
    url, workers = cluster(2)
    (tmp_path / "hold").touch()
    out = tmp_path / "out"
    command = start("desim", "sweep", file, "loss=0,0.2,0.4", "--seeds", 2, "--scheduler", url, "--out", out)
    wait_for((out / "sweep.json").exists)
    moved = file.parent.rename(tmp_path / "moved")  # From here on, a worker has only what was sent to it.
    held = held_process(tmp_path)
    next(worker for worker in workers if worker.pid == held.ppid()).kill()
    wait_for(lambda: has_ended(held))
    (tmp_path / "hold").unlink()
    assert command.wait(120) == 0
    shutil.move(moved, file.parent)

    sweep = ds.load(out)
    assert sweep.status == "complete" and len(sweep.summary) == 6
    assert builds(tmp_path).count("0.2 0") == 2
    assert_equals_single_runs(sweep, file)


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "centres.txt").write_text("0 1 2")
    (tmp_path / "script.py").write_text(
        """
import numpy as np
import desim as ds

class Still(ds.Algorithm):
    def run(self, client):
        for t in client.rounds():
            yield client.sleep(1)
            client.report(client.initial_model)

def scenario(rounds=1):
    problem = ds.Quadratic(np.loadtxt("centres.txt")[:, None])
    return ds.Scenario(ds.Network(ds.ring(3)), problem, {"still": Still()}, rounds=rounds)

for again in range(2):
    print(list(ds.sweep(scenario, {"rounds": np.arange(2, 4)}, "out", jobs=1).summary.time_s))
open("centres.txt", "w").write("0 1 7")
ds.sweep(scenario, {"rounds": [2]}, "out")
"""
    )
    ended = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ended.stdout == "[2.0, 3.0]\n" * 2, ended.stderr
    assert f"changed, since it reads {tmp_path / 'centres.txt'}" in ended.stderr


def test_every_point_has_a_safe_folder_of_its_own():
    values = [1, "1", "a", "A", "a/b", "ab", "../x", None, "none", [1, 2], [12], float("inf"), "x" * 300, "x" * 301]
    names = [point.name for point in Grid(ScenarioFunction(lambda k=0: None), {"k": values}, {}, 1).points()]
    assert len({name.lower() for name in names}) == len(values)
    assert not any(os.sep in name or "=" in name or len(name) > 130 for name in names)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"los": [0]}, {}, "Did you mean 'loss'"),
        ({"seed": [0]}, {}, "no knob"),
        ({"loss": 0.1}, {}, "list of values"),
        ({"loss": []}, {}, "at least one"),
        ({"loss": [0, 0.0]}, {}, "twice"),
        ({"loss": [ds.GilbertElliott(0.1, 0.1)]}, {}, "inside the scenario"),
        ({"loss": [0]}, {"knobs": {"loss": 0}}, "both"),
        ({}, {"seeds": 0}, "seeds"),
        ({}, {"seeds": 10**9}, "at most"),
        ({}, {"jobs": 0}, "jobs"),
        ({"loss": [2.0, 0.1]}, {"only": ["dgb"]}, "Did you mean 'dgd'"),
        ({}, {"only": 3}, "list of labels"),
        ({}, {"scheduler": "missing.json"}, "scheduler file|needs Dask"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(file, tmp_path, grid, options, message):
    with pytest.raises(ds.DesimError, match=message):
        ds.sweep(file, grid, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_splits_values_and_fails_with_a_run(file, tmp_path):
    assert split_axes(["a=1,2", "b=(1,2),[3]"]) == {"a": ["1", "2"], "b": ["(1,2)", "[3]"]}
    for axes, message in [(["a"], "KEY=V1"), (["a=1,"], "empty value"), (["a=1", "a=2"], "twice")]:
        with pytest.raises(ds.DesimError, match=message):
            split_axes(axes)
    command = [sys.executable, "-m", "desim", "sweep", file, "loss=0.1,7", "--jobs", "1"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1 and "1 of 2 runs failed" in ended.stderr and "Traceback" not in ended.stderr
    assert "dgd" in ended.stdout and ds.load(tmp_path / "runs" / "ring-sweep").status == "failed"
