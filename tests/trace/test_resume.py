import json
import os
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import desim as ds
from desim.cli.main import app
from desim.trace.writer import RunWriter

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")


class Fragile(ds.Algorithm):
    """Is interrupted in round 3 if the environment names it."""

    def run(self, client):
        x = client.initial_model
        for t in client.rounds():
            if t == 3 and os.environ.get("STOP") == self.description:
                raise KeyboardInterrupt
            client.broadcast(x=x)
            x = (yield client.gather()).mix("x") - 0.1 * (yield client.gradient(x))
            client.report(x, **{self.description: t})


def scenario(last_step=0.1, centre=1.0, rounds=6):
    algorithms = {
        "first": Fragile(description="first", rounds=8),
        "private": ds.FedAvg(noise_multiplier=5, rounds=2),
        "second": Fragile(description="second"),
        "last": ds.DGD(last_step, rounds=10),
    }
    network = ds.Network(ds.random_directed(4, 2), ds.Link(0.01, loss=0.2))
    return ds.Scenario(network, ds.Quadratic(centre * np.eye(4)), algorithms, rounds)


def contents(folder):
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    manifest = json.loads(files.pop("run.json"))
    return files, json.dumps(manifest | {"created": None})


def play(built, folder, **options):
    return ds.run(built, folder, overview=False, **options)


def interrupt(monkeypatch, label, folder, **options):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP", label)
        play(scenario(), folder, **options)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return contents(play(scenario(), tmp_path_factory.mktemp("unbroken")).folder)


def test_ctrl_c_saves_the_latest_models(tmp_path, monkeypatch):
    interrupt(monkeypatch, "second", tmp_path)
    with pytest.warns(ds.DesimWarning, match="models of 'second' are those of round 2"):
        run = ds.load(tmp_path)
    assert list(run.summary["algorithm"]) == ["first", "private"]
    after = [ds.run(scenario(rounds=rounds), only="second").models["second"] for rounds in (1, 2)]
    matches = [(run.models["second"] == models).all(axis=1) for models in after]
    assert (matches[0] | matches[1]).all() and matches[1].any()


@pytest.mark.parametrize("stops", [["first"], ["second"], ["first", "second", "second"]])
def test_a_resumed_run_is_an_unbroken_one_byte_for_byte(tmp_path, monkeypatch, unbroken, stops):
    for label in stops:
        interrupt(monkeypatch, label, tmp_path, resume=True)
    monkeypatch.setenv("STOP", "first" if "second" in stops else "")  # It must not run again.
    play(scenario(), tmp_path, resume=True)
    assert contents(tmp_path) == unbroken
    monkeypatch.setenv("STOP", "second")
    assert play(scenario(), tmp_path, resume=True).status == "complete"


@pytest.mark.parametrize("method", ["write_models", "write_table", "_write_part"])
def test_a_kill_between_two_writes_is_resumed_too(tmp_path, monkeypatch, unbroken, method):
    """After the write, the process is taken to be dead: no manifest is written any more."""
    write, manifest, dead = getattr(RunWriter, method), RunWriter.write_manifest, []

    def dying(self, *arguments):
        write(self, *arguments)
        if {"write_models": arguments[0] == 2, "write_table": len(arguments[1]) == 3}.get(method, len(arguments) == 3):
            dead.append(True)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunWriter, method, dying)
        patch.setattr(RunWriter, "write_manifest", lambda self, info: dead or manifest(self, info))
        play(scenario(), tmp_path)
    assert ds.load(tmp_path).status == "running"
    play(scenario(), tmp_path, resume=True)
    assert contents(tmp_path) == unbroken


def test_another_run_is_refused_and_nothing_is_lost(tmp_path, monkeypatch):
    interrupt(monkeypatch, "second", tmp_path)
    before = contents(tmp_path)
    for built, options, cause in [
        (scenario(), {"seed": 1}, "seed was 0, and is now 1"),
        (scenario(rounds=7), {}, "rounds was 6, and is now 7"),
        (scenario(centre=1 + 1e-9), {}, "its problem"),
        (scenario(), {"only": ["first"]}, "list of algorithms"),
        (scenario(), {"overwrite": True}, "not both"),
    ]:
        with pytest.raises(ds.DesimError, match=cause):
            play(built, tmp_path, resume=True, **options)
        assert contents(tmp_path) == before
    mended = play(scenario(last_step=0.2), tmp_path, resume=True)
    np.testing.assert_array_equal(mended.models["last"], ds.run(scenario(last_step=0.2), only="last").models["last"])
    with pytest.raises(ds.DesimError, match="its problem"):  # Nor may a complete run answer for other data.
        play(scenario(last_step=0.2, centre=2), tmp_path, resume=True)


def test_the_command_finds_the_unfinished_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fragile.py").write_text(Path(__file__).read_text(encoding="utf-8"), encoding="utf-8")
    command = ["scenario", "fragile.py", "--only", "private", "--only", "second"]
    assert "no unfinished run" in str(CliRunner().invoke(app, [*command, "--resume"]).exception)
    assert "--resume --out runs/fragile" in CliRunner().invoke(app, command, env={"STOP": "second"}).output
    assert CliRunner().invoke(app, ["verify", "runs/fragile"]).exit_code == 0
    assert CliRunner().invoke(app, [*command, "--resume"]).exit_code == 0
    assert [ds.load(folder).status for folder in Path("runs").iterdir()] == ["complete"]
