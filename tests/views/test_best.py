"""Choosing knobs on some seeds and reporting on others; the table of means and deviations."""

import gc

import numpy as np
import pandas as pd
import pytest

import desim as ds
from desim.errors import SettingError

pytestmark = pytest.mark.filterwarnings("ignore:.*(ended worse|diverged)")
STEPS, LOSSES, SEEDS = (0, 1, 2), (0.0, 0.3), range(3)


class Fixed(ds.Algorithm):
    """Reports a given point, so that its loss is known."""

    def __init__(self, place):
        super().__init__()
        self._place = place

    def run(self, client):
        for _ in client.rounds():
            client.broadcast(x=client.initial_model)
            yield client.gather()
            client.report(np.array([self._place]))


def scenario(step=0, loss=0.0, seed=0):
    """Step 0 is lucky for "a" on seed 0 alone, and step 2 diverges for "b" on seed 1."""
    a = [[0.1, 3, 4], [1, 1, 2], [5, 5, 5]][step][seed]
    b = [[9, 9, 9], [6 - 19 * loss, 7, 8], [0.5, np.inf, 0.5]][step][seed]
    return ds.Scenario(
        ds.Network(ds.ring(3), ds.Link(loss=loss)),
        ds.Quadratic(np.zeros((3, 1))),
        {"a": Fixed(a), "b & c": Fixed(b)},
        rounds=2,
        evaluation=ds.Evaluation(metrics={"place": lambda x: x[0]}),
    )


@pytest.fixture(scope="module")
def grid():
    knobs = [{"step": step, "loss": loss} for step in STEPS for loss in LOSSES]
    return ds.compare([ds.run(scenario, seed=seed, knobs=each) for each in knobs for seed in SEEDS])


def picks(comparison):
    return set(comparison.summary[["algorithm", "knob_loss", "knob_step"]].itertuples(index=False, name=None))


def test_the_choice_is_made_on_some_seeds_and_reported_on_the_others(grid):
    best = grid.where(loss=0.0).best(by="loss")
    assert picks(best) == {("a", 0, 0), ("b & c", 0, 2)} and set(best.summary["seed"]) == {1, 2}
    assert best.summary.query("algorithm == 'a'")["place"].tolist() == [3, 4]
    assert "knob_step" in str(best) and "variant" not in str(best)
    assert best.table("place").to_dict("list") == {
        "chosen": ["step=0", "step=2"],
        "place": ["3.50 ± 0.71", "0.500 (1 of 2)"],
        "seeds": [2, 2],
    }


def test_a_setting_that_diverged_on_one_seed_cannot_win(grid):
    assert picks(grid.where(loss=0.0).best(seeds=[0, 1])) == {("a", 0, 1), ("b & c", 0, 1)}


def test_a_run_that_diverged_is_not_cheap(grid):
    assert picks(grid.where(loss=0.0).best("bytes", seeds=[0, 1])) == {("a", 0, 0), ("b & c", 0, 0)}
    cells = grid.where(loss=0.0, step=2).table("bytes")["bytes"]
    assert cells.to_dict() == {"a": "96 B", "b & c": "96 B (2 of 3)"}


def test_each_setting_of_the_other_knobs_has_its_own_choice(grid):
    best = grid.best(over="step")
    assert picks(best) == {("a", 0, 0), ("a", 0.3, 0), ("b & c", 0, 2), ("b & c", 0.3, 1)}
    assert list(best.table().index) == [(f"loss={loss}", label) for loss in LOSSES for label in ("a", "b & c")]


def test_every_table_holds_only_the_chosen_runs(grid):
    best, keys = grid.best(over="step"), ["algorithm", "knob_loss", "knob_step", "seed"]
    for table in (lambda c: c.metrics, lambda c: c.curve(), lambda c: c.traffic(), lambda c: c.time_use()):
        expected = table(grid).merge(best.summary[keys]).drop(columns=["variant"])
        pd.testing.assert_frame_equal(table(best)[expected.columns], expected, check_dtype=False)


def test_an_own_measure_needs_its_direction(grid):
    with pytest.raises(SettingError, match="maximise=True"):
        grid.best("place")
    assert picks(grid.where(loss=0.0).best("place", maximise=True)) == {("a", 0, 2), ("b & c", 0, 0)}


def test_named_variants_keep_their_names_and_their_temporary_folders():
    groups = {f"v{step}": [ds.run(scenario(step, seed=seed), seed=seed) for seed in (0, 2)] for step in (0, 2)}
    best = ds.compare(groups).best()
    del groups
    gc.collect()
    assert list(best.table().index) == [("v0", "a"), ("v2", "b & c")] and len(best.metrics) == 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "Loss"}, "unknown result"),
        ({"by": "accuracy"}, "no run here has a value of accuracy"),
        ({"over": "steps"}, "Did you mean 'step'"),
        ({"seeds": SEEDS}, "leave at least one"),
        ({"seeds": [7]}, "must be some of"),
        ({"seeds": 2}, "a list of the seeds"),
    ],
)
def test_a_bad_request_names_its_cause(grid, arguments, message):
    with pytest.raises(ds.DesimError, match=message):
        grid.best(**arguments)


def test_one_seed_is_refused(grid):
    with pytest.raises(SettingError, match="at least two"):
        ds.compare(grid.runs[::3]).best()


def test_the_table_has_the_sample_deviation_in_every_format(grid, tmp_path):
    table = grid.where(loss=0.0, step=1).table("place")
    assert f"{np.mean([1, 1, 2]):.2f} ± {np.std([1, 1, 2], ddof=1):.2f}" in str(table)
    assert "| b \\& c | 7.00 ± 1.00 | 3 |" in ds.export(table, tmp_path / "t.md").read_text(encoding="utf-8")
    assert r"b \& c & 7.00 $\pm$ 1.00 & 3 \\" in ds.export(table, tmp_path / "t.tex").read_text()
    assert table.to_latex() == (tmp_path / "t.tex").read_text() and "| b \\& c |" in table.to_markdown()
    assert r"b \& c & 7.00 $\pm$ 1.00 & 3 \\" in table.to_latex(caption="Places")
    assert "..." not in str(grid.table("place", "loss", "regret", "bytes", "time_s", "messages", "consensus_error"))


def test_an_epsilon_without_a_proof_or_against_fewer_than_all_says_so():
    algorithms = {"published": ds.DPDOPFO(round_epsilon=1e4), "proved": ds.PrivateDSGD(1.0), "raw": ds.DGD()}
    algorithms["masked"] = ds.PrivateDSGD(1.0, masks=ds.Masks())
    problem = ds.Logistic(ds.digits(), constraint=ds.L2Ball(1))
    comparison = ds.compare([ds.run(ds.Scenario(ds.Network(ds.ring(3)), problem, algorithms, 1))])
    cells, printed = comparison.table()["epsilon"], {line.split()[0]: line for line in str(comparison).splitlines()}
    assert cells["masked"] == "1.00 (against an eavesdropper)" and cells["masked"] in printed["masked"]
    assert "(not proved)" in printed["published"] and "(" not in printed["proved"] + printed["raw"]
    assert cells["published"].endswith("(not proved)") and cells["proved"] == "1.00"
