"""A sweep folder that release 1.0.0 wrote. Only the paths of the machine that wrote it were taken out."""

from pathlib import Path

import numpy as np
from support import journeys

import desim as ds

VERSION_1 = Path(__file__).parent / "version_1_sweep"


def test_a_sweep_of_format_version_1_opens_whole():
    sweep = ds.load(VERSION_1)
    assert sweep.info["format_version"] == 1 and sweep.status == "failed"
    ended, failed = (sweep.summary.query(f"status == '{status}'") for status in ("complete", "failed"))
    assert ended[["seed", "algorithm"]].to_numpy().tolist() == [[0, "reuse"], [0, "skip"], [1, "reuse"], [1, "skip"]]
    assert set(ended.knob_loss) == {0.3} and set(sweep.summary.knob_step) == {0.2}
    assert failed.knob_loss.tolist() == [2, 2] and failed.error.str.contains("must be a probability").all()
    assert len(sweep.metrics) == 2 * 2 * 3 * 4 and set(sweep.intervals().seeds) == {2}
    assert sweep.traffic().messages.tolist() == ended.messages.tolist() == [24] * 4
    centres = np.array([[0.0, 1.0], [2.0, 0.0], [1.0, 3.0]])
    for run in sweep.runs:
        assert len(journeys(run.events)) == 48 and len(run.clients) == 3 and len(run.graphs)
        losses = [((models[:, None] - centres) ** 2).sum(axis=2).mean() / 2 for models in run.models.values()]
        np.testing.assert_allclose(losses, run.summary.loss)
