"""What was written stays readable, whatever stops a run and whichever release wrote it."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from support import centres, journeys

import desim as ds
from desim.trace.folder import SCHEMAS

VERSION_1 = Path(__file__).parent / "version_1"
ENDLESS = """
import numpy as np
import desim as ds

def scenario():
    algorithms = {"short": ds.DGD(rounds=3), "endless": ds.DGD(rounds=10**7)}
    return ds.Scenario(ds.Network(ds.complete(40), ds.Link(0.1)), ds.Quadratic(np.eye(40)), algorithms)
"""


def small():
    return ds.Scenario(ds.Network(ds.ring(4)), ds.Quadratic(centres(4)), {"one": ds.DGD(), "two": ds.DGD()}, 5)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", "interrupted"), ("SIGKILL", "running")])
def test_a_stopped_run_opens_and_is_marked_unfinished(tmp_path, name, status):
    (tmp_path / "endless.py").write_text(ENDLESS)
    folder = tmp_path / "run"
    process = subprocess.Popen(
        [sys.executable, "-m", "desim", "scenario", "endless.py", "--out", folder],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits "ignore".
    )
    try:
        while not (folder / "events" / "part-000001.parquet").exists():
            assert process.poll() is None
            time.sleep(0.05)
        with pytest.raises(ds.DesimError, match="another run is writing"):
            ds.run(small(), folder, overwrite=True)
        process.send_signal(getattr(signal, name))
        assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode != 0
    finally:
        process.kill()
    with pytest.warns(ds.DesimWarning):
        run = ds.load(folder)
    assert run.status == status and run.summary.algorithm.tolist() == ["short"]
    assert set(pd.read_parquet(folder / "events").algorithm) == set(run.traffic().algorithm) == {"short", "endless"}
    assert ds.run(small(), folder, overwrite=True, overview=False).status == "complete"


def test_a_full_disk_leaves_whole_files_and_a_clear_message(tmp_path, monkeypatch):
    write = pq.write_table

    def write_until_full(table, path, **options):
        if "two" in table.to_pydict().get("algorithm", ()):
            path.write_bytes(b"PAR1 and no more")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(table, path, **options)

    monkeypatch.setattr(pq, "write_table", write_until_full)
    with pytest.raises(ds.DesimError, match=r"cannot write to .*No space left"):
        ds.run(small(), tmp_path / "run")
    with pytest.warns(ds.DesimWarning):
        run = ds.load(tmp_path / "run")
    assert run.status == "failed" and set(run.events.algorithm) == set(run.summary.algorithm) == {"one"}


def test_the_parquet_has_the_documented_schema(tmp_path):
    folder = ds.run(small(), tmp_path / "run", overview=False).folder
    for name, schema in SCHEMAS.items():
        assert pq.read_table(folder / name if (folder / name).is_dir() else folder / f"{name}.parquet").schema == schema
    manual = (Path(__file__).parents[2] / "docs" / "trace.md").read_text(encoding="utf-8")
    assert [name for schema in SCHEMAS.values() for name in schema.names if f"`{name}`" not in manual] == []


def test_a_folder_of_format_version_1_opens_whole():
    run = ds.load(VERSION_1)
    assert run.info["format_version"] == 1 and run.status == "complete"
    assert run.summary.algorithm.tolist() == list(run.models) == ["robust", "swarm", "fedavg"]
    assert journeys(run.events).groupby("algorithm", sort=False).size().tolist() == run.summary.messages.tolist()
    assert len(run.clients) == 4 and len(run.graphs) and run.models["swarm"].shape == (4, 64)
    last = run.metrics.groupby(["algorithm", "client"], sort=False).last().groupby("algorithm", sort=False)
    np.testing.assert_allclose(last.loss.mean(), run.summary.loss)
    assert ds.privacy_ledger(run).pld.max() == pytest.approx(run.summary.epsilon[0])


def test_loading_executes_nothing_and_refuses_a_newer_format(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "run")
    (folder / "scenario.py").write_text("raise SystemExit('executed')")
    np.save(folder / "models" / "0.npy", np.array([print], dtype=object))
    assert len(ds.privacy_ledger(ds.load(folder))) == 12
    with pytest.raises(ds.DesimError):
        ds.load(folder).models["robust"]
    (folder / "run.json").write_text(json.dumps(ds.load(folder).info | {"format_version": 99}))
    with pytest.raises(ds.DesimError, match=r"format version 99.*newer"):
        ds.load(folder)
