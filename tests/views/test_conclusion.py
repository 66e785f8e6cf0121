"""A scenario's own conclusion."""

from dataclasses import replace

import numpy as np
import pytest

import desim as ds


def scenario(conclusion):
    algorithms = {"slow": ds.DGD(step=0.01), "quick": ds.DGD(step=0.3)}
    problem = ds.Quadratic(np.arange(4.0).reshape(4, 1))
    return ds.Scenario(ds.Network(ds.ring(4)), problem, algorithms, rounds=5, conclusion=conclusion)


def winner(run):
    yield f"<b>{run.summary.set_index('algorithm')['loss'].idxmin()}</b> wins."


@pytest.mark.parametrize(("only", "label"), [(None, "quick"), (["slow"], "slow")])
def test_it_is_of_what_ran_and_is_kept_in_the_folder(only, label):
    run = ds.run(scenario(winner), only=only)
    assert str(ds.load(run.folder)).endswith(f"\n\n<b>{label}</b> wins.")
    assert "conclusion" not in run.info["settings"]
    if only:
        assert "&lt;b&gt;slow&lt;/b&gt; wins." in run.report().read_text(encoding="utf-8")


def test_it_hides_no_sign_of_ill_health():
    with pytest.warns(ds.DesimWarning, match="diverged"):
        run = ds.run(replace(scenario(lambda run: "All is well."), algorithms={"wild": ds.DGD(step=1e9)}))
    assert "wild: It diverged after round" in str(run) and str(run).endswith("All is well.")


@pytest.mark.parametrize(
    ("conclusion", "message"),
    [(lambda run: run.models["absent"], r"(?s)KeyError.*test_conclusion.py, line \d+"), (lambda run: 3, "be text")],
)
def test_a_faulty_one_costs_no_results(conclusion, message):
    with pytest.warns(ds.DesimWarning, match=message):
        run = ds.run(scenario(conclusion))
    assert run.status == "complete" and "simulated" in str(run) and len(run.summary) == 2
