"""A folder that is not as it was written says so."""

import json
import os
import shutil
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import centres

import desim as ds
from desim.trace import folder as folders

VERSION_1 = Path(__file__).parent / "version_1"


def small(step=0.1):
    return ds.Scenario(ds.Network(ds.ring(4)), ds.Quadratic(centres(4)), {"a": ds.DGD(step), "b": ds.DGD()}, 5)


@pytest.fixture
def folder(tmp_path):
    return ds.run(small(), tmp_path / "run", overview=False).folder


def test_the_loss_of_any_table_or_model_is_noticed_on_opening(folder):
    files = [*folder.rglob("*.parquet"), *folder.rglob("*.npy")]
    assert len(files) >= 10
    for path in files:
        content, name = path.read_bytes(), path.relative_to(folder).as_posix()
        path.unlink()
        with pytest.raises(ds.DesimError, match=f"{name} is missing"):
            ds.load(folder)
        path.write_bytes(content[:-1])
        with pytest.raises(ds.DesimError, match=f"{name} has .* bytes"):
            ds.load(folder)
        path.write_bytes(content)
    assert ds.load(folder).status == "complete"


@pytest.mark.parametrize(("name", "table"), [("events/part-000001.parquet", "events"), ("models/1.npy", "models")])
def test_one_altered_bit_is_noticed_when_its_file_is_read_and_no_sooner(folder, name, table):
    content = bytearray((folder / name).read_bytes())
    content[len(content) - 40] ^= 1
    (folder / name).write_bytes(content)
    run = ds.load(folder)
    assert len(run.summary) == 2
    with pytest.raises(ds.DesimError, match=f"{name} does not match its checksum"):
        getattr(run, table)


def test_a_part_of_another_run_is_noticed(folder):
    shutil.copy(folder / "events" / "part-000001.parquet", folder / "events" / "part-000002.parquet")
    with pytest.raises(ds.DesimError, match=r"part-000002\.parquet is not among"):
        ds.load(folder)


def test_an_open_run_does_not_show_the_run_that_replaced_it(folder):
    first = ds.load(folder)
    ds.run(small(step=0.5), folder, overwrite=True, overview=False)
    with pytest.raises(ds.DesimError, match="load the folder again"):
        first.progress()


@pytest.mark.parametrize("parts", [None, [], {"summary.parquet": 3}])
def test_a_damaged_list_is_refused(folder, parts):
    (folder / "run.json").write_text(json.dumps(ds.load(folder).info | {"parts": parts}))
    with pytest.raises(ds.DesimError, match="list of parts"):
        ds.load(folder)


@pytest.mark.filterwarnings("ignore::desim.DesimWarning")
def test_a_kill_at_any_write_leaves_a_folder_that_opens_and_only_parts_among_the_parts(tmp_path, monkeypatch):
    folder, replace, copies, lock = tmp_path / "run", os.replace, [], threading.Lock()

    def copy_and_replace(source, target):
        with lock:  # Parts are written by a thread of their own.
            if (folder / "run.json").exists():
                copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))
            replace(source, target)

    monkeypatch.setattr(os, "replace", copy_and_replace)
    ds.run(small(), folder, overview=False)
    assert len(copies) > 12
    for copy in copies:
        run = ds.load(copy)
        assert run.status == "running" and set(run.summary.algorithm) <= set(run.events.algorithm) & set(run.models)
        assert {path.suffix for path in copy.glob("*/*")} <= {".parquet", ".npy"}


def test_a_folder_name_is_not_taken_for_a_column(tmp_path):
    plain, odd = (ds.run(small(), tmp_path / name / "run", overview=False) for name in ("plain", "loss=0.2/round=7"))
    assert odd.metrics.equals(plain.metrics) and odd.events.equals(plain.events)


@pytest.mark.parametrize("name", ["events/part-000000.parquet", "metrics/part-000001.parquet", "summary.parquet"])
def test_a_gap_in_a_folder_of_format_1_is_noticed(tmp_path, name):
    folder = shutil.copytree(VERSION_1, tmp_path / "run")
    (folder / name).unlink()
    with pytest.raises(ds.DesimError, match=f"{name} is missing"):
        ds.load(folder)


def test_format_1_reads_later_columns_as_null_and_later_tables_as_empty(monkeypatch):
    before = ds.load(VERSION_1).events
    monkeypatch.setitem(folders.SCHEMAS, "events", folders.SCHEMAS["events"].append(pa.field("later", pa.int64())))
    monkeypatch.setitem(folders.SCHEMAS, "novel", pa.schema({"value": pa.float64()}))
    run = ds.load(VERSION_1)
    assert run.events.later.isna().all() and run.events.drop(columns="later").equals(before)
    assert not list(folders.scan(run, "events", ["later"], pc.field("later") > 0))
    assert folders.read_table(run, "novel").to_pydict() == {"value": []}
    assert "later" not in folders.stored_columns(run, "events")


def test_a_new_table_is_listed_and_checked_like_the_others(tmp_path, monkeypatch):
    monkeypatch.setitem(folders.SCHEMAS, "novel", pa.schema({"value": pa.float64()}))
    folder = ds.run(small(), tmp_path / "run", overview=False).folder
    shutil.rmtree(folder / "novel")
    with pytest.raises(ds.DesimError, match=r"novel/part-000000\.parquet is missing"):
        ds.load(folder)
