"""The papers' scenarios, on scikit-learn's 8 × 8 digits in place of each image data set."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import desim as ds

ROOT = Path(__file__).parents[1]
PAPERS = sorted(path.name for path in (ROOT / "scenarios" / "papers").glob("*.py"))


@pytest.fixture(autouse=True)
def tiny_images(monkeypatch):
    def load(classes=None, *, records=None):
        data = ds.digits(classes)
        train, test = (features[:200].reshape(-1, 1, 8, 8) for features in (data.features, data.test_features))
        return replace(
            data, features=train, targets=data.targets[:200], test_features=test, test_targets=data.test_targets[:200]
        )

    for name in ("mnist", "fashion_mnist", "cifar10"):
        monkeypatch.setattr(ds, name, load)


@pytest.mark.parametrize("name", PAPERS)
def test_each_experiment_runs_quickly_under_loss_and_delay(name):
    run = ds.run(f"papers/{name}", knobs={"quick": True, "loss": 0.2, "latency_s": 0.05})
    assert (run.summary["dropped"] > 0).all()
    # The published noise can overflow a network, so that alone may diverge.
    assert run.summary[run.summary["guarantee"] != "as published"]["loss"].notna().all()
    sent, delivered = (run.events[run.events["kind"] == kind]["time_s"].min() for kind in ("send", "deliver"))
    assert delivered >= sent + 0.049


def test_the_aggregators_and_those_who_sit_out_are_the_published_ones():
    round_table = runpy.run_path(str(ROOT / "analysis" / "rotating_tables.py"))["round_table"]
    run = ds.run("papers/rotating_aggregator.py", only=["central", "peer", "peer_dp"])
    for label in ("peer", "peer_dp"):
        rounds = [row for _, row in round_table(run, label).iterrows()]
        assert ["".join(row.index[row.str.endswith("*")]) for row in rounds] == ["2", "4", "5", "1", "3"]
        assert ["".join(row.index[row == "DNP"]) for row in rounds] == ["", "1", "3", "34", "15"]
    assert not (round_table(run, "central") == "DNP").any(axis=None)


@pytest.mark.parametrize("feasible_set", ["simplex", "l1", "l2", "nuclear", "trace", "polytope"])
def test_oracle_and_projection_approach_the_same_optimum(feasible_set):
    run = ds.run("papers/dpdopfo_sets.py", knobs={"feasible_set": feasible_set, "side": 2, "rounds": 40})
    np.testing.assert_allclose(run.summary["loss"], run.info["problem"]["optimal_loss"], atol=0.01)
    assert run.summary["violation"].max() < 1e-6
