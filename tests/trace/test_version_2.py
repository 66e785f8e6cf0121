"""A run and a sweep that release 1.1.0 wrote. Only the pictures, and the paths of the machine, were taken out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import journeys

import desim as ds

HERE = Path(__file__).parent


def test_a_run_of_format_version_2_opens_whole():
    run = ds.load(HERE / "version_2")
    summary = run.summary.set_index("algorithm")
    assert run.info["format_version"] == 2 and run.status == "complete" and list(run.models) == ["private", "fedavg"]
    assert journeys(run.events).groupby("algorithm", sort=False).size().tolist() == summary.messages.tolist()
    assert run.clients.site.tolist() == ["Oslo", "Rome", "Lima", "Pune"] and len(run.graphs) and len(run.waits())
    assert pd.read_parquet(run.folder / "places").latitude.tolist() == [60, 42, -12, 19] * 2
    np.testing.assert_allclose(run.curve().groupby("algorithm", sort=False).loss.last(), summary.loss)
    assert ds.privacy_ledger(run).pld.max() == pytest.approx(summary.epsilon["private"])
    largest = np.abs(run.models["private"]).max(axis=1)
    np.testing.assert_allclose(
        run.metrics.query("algorithm == 'private'").groupby("client").largest_weight.last(), largest
    )
    server = torch.cat([weights.ravel() for weights in run.state_dict("fedavg", "server").values()])
    assert server.abs().max().item() == pytest.approx(run.server_metrics.largest_weight.iloc[-1])


def test_a_sweep_of_format_version_2_opens_whole():
    sweep, earlier = (ds.load(HERE / f"version_{version}_sweep") for version in (2, 1))
    assert sweep.info["format_version"] == 2 and sweep.status == "failed"
    # Both are sweeps of one scenario.
    columns = ["knob_loss", "knob_step", "seed", "algorithm", "status", "messages", "loss"]
    pd.testing.assert_frame_equal(sweep.summary[columns], earlier.summary[columns])
    assert len(sweep.metrics) == 2 * 2 * 3 * 4 and set(sweep.intervals().seeds) == {2}
    for run in sweep.runs:
        assert len(journeys(run.events)) == 48 and len(run.waits())
        np.testing.assert_allclose(run.curve().groupby("algorithm", sort=False).loss.last(), run.summary.loss)
