import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import relist

import desim as ds
from desim.errors import FileError
from desim.views import formatting


def test_tables_are_what_pandas_reads(lossy):
    run = ds.load(lossy.folder)
    pd.testing.assert_frame_equal(run.events, pd.read_parquet(run.folder / "events"))
    pd.testing.assert_frame_equal(run.metrics, pd.read_parquet(run.folder / "metrics"))
    pd.testing.assert_frame_equal(run.summary, pd.read_parquet(run.folder / "summary.parquet"))
    assert run.models["dgd"].shape == (6, run.info["settings"]["dimension"])


def test_loading_and_summarising_import_no_heavy_library(lossy):
    code = "import sys, desim; str(desim.load(sys.argv[1])); print({'seaborn', 'matplotlib', 'torch'} & {*sys.modules})"
    result = subprocess.run([sys.executable, "-c", code, lossy.folder], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "set()"


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(FileError, match="not a run folder"):
        ds.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sweep.json", "{", "damaged"),
        ("sweep.json", '{"format_version": 1}', "damaged"),
        ("sweep.json", '{"format_version": 99}', "Upgrade"),
        ("run.json", '{"format_version": 1}', "damaged"),
    ],
)
def test_a_damaged_or_newer_manifest_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(FileError, match=message):
        ds.load(tmp_path)


def test_a_pickled_model_is_not_loaded(lossy, tmp_path):
    folder = shutil.copytree(lossy.folder, tmp_path / "run")
    np.save(folder / "models" / "0.npy", np.array([{}], dtype=object))
    relist(folder)
    with pytest.raises(FileError, match=r"0\.npy"):
        ds.load(folder).models["dgd"]


def test_an_interrupted_run_opens_with_a_warning_and_has_a_report(tmp_path):
    class Interrupted(ds.Algorithm):
        def run(self, client):
            yield client.gradient(client.initial_model)
            raise KeyboardInterrupt

    algorithms = {"first": ds.DGD(), "second": Interrupted()}
    scenario = ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic(np.eye(3)), algorithms, rounds=3)
    with pytest.raises(KeyboardInterrupt):
        ds.run(scenario, out=tmp_path / "run")
    with pytest.warns(ds.DesimWarning, match="unfinished"):
        run = ds.load(tmp_path / "run")
    assert list(run.summary["algorithm"]) == list(run.models) == ["first"]
    assert "This run is unfinished" in run.report().read_text(encoding="utf-8")


def test_the_summary_explains_chance_and_privacy(lossy):
    text = str(lossy)
    words = " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 80
    assert f"{lossy.summary['accuracy'][0]:.1%}" in text
    assert words.count("At chance") == 1
    assert words.index("noisy:") < words.index("At chance") < words.index("swarm:")
    assert "as published, not proved" in words


def test_the_summary_fits_with_long_labels_and_huge_numbers(lossy, tmp_path):
    folder = shutil.copytree(lossy.folder, tmp_path / "run")
    label = "a label that is far longer than anyone would want to see in a table of this width"
    huge = {
        "loss": -1.234e250,
        "regret": 9.9e300,
        "messages": 10**15,
        "reused": 10**14,
        "bytes": 10**18,
        "time_s": 1e12,
    }
    lossy.summary.assign(**huge).replace({"dgd": label}).to_parquet(folder / "summary.parquet")
    (folder / "run.json").write_text(json.dumps(lossy.info).replace('"dgd"', json.dumps(label)))
    relist(folder)
    text = str(ds.load(folder))
    assert max(map(len, text.splitlines())) <= 80
    assert "-1.2e250" in text
    assert label in text.replace("\n", "")


def test_the_summary_names_divergence_and_samples(awkward):
    assert "It diverged" in " ".join(str(awkward).split())
    evaluation = ds.Evaluation(every=2, clients=3)
    scenario = ds.Scenario(ds.Network(ds.ring(5)), ds.Quadratic(np.eye(5)), {"a": ds.DGD()}, 4, evaluation=evaluation)
    assert "Models were measured on 3 of 5 clients, every 2 rounds." in str(ds.run(scenario))


def test_jupyter_shows_labels_as_text(awkward):
    html = awkward._repr_html_()
    assert "&lt;/script&gt;" in html
    assert "<img" not in html


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (formatting.number, 999.7, "1,000"),
        (formatting.number, 0.5, "0.500"),
        (formatting.number, 1.26e-7, "1.3e-7"),
        (formatting.number, None, "-"),
        (formatting.size, 999_900, "1.00 MB"),
        (formatting.count, 4_000_000, "4.00M"),
        (formatting.duration, 36_000, "10.0 h"),
    ],
)
def test_numbers_are_short(write, value, text):
    assert write(value) == text
