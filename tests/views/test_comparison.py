import json

import numpy as np
import pytest
from scipy import stats

import desim as ds
from desim.errors import SettingError


@pytest.fixture(scope="module")
def sweep_folder(tmp_path_factory, ring):
    """Two losses by three seeds, then a run that failed and one that has not begun."""
    folder, entries = tmp_path_factory.mktemp("sweep"), []
    for loss in (0.1, 0.5):
        for seed in range(3):
            entry = {"folder": f"runs/{loss}-{seed}", "knobs": {"loss": loss}, "seed": seed, "status": "complete"}
            ds.run(ring, folder / entry["folder"], seed, knobs=entry["knobs"], overview=False)
            entries.append(entry)
    entries.append({"folder": "runs/bad", "knobs": {"loss": 1.5}, "seed": 0, "status": "failed", "error": "<b>no</b>"})
    entries.append({"folder": "runs/next", "knobs": {"loss": 1.5}, "seed": 1, "status": "pending"})
    manifest = {"format_version": 1, "status": "interrupted", "scenario": {"name": "ring", "description": "A ring."}}
    manifest |= {"grid": {"loss": [0.1, 0.5, 1.5]}, "fixed": {"rounds": 12}, "seeds": [0, 1, 2], "runs": entries}
    (folder / "sweep.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture(scope="module")
def sweep(sweep_folder):
    with pytest.warns(ds.DesimWarning, match="1 of the sweep's 8 runs"):
        return ds.load(sweep_folder)


def interval(values):
    return stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))


def test_the_summary_has_a_row_per_run_and_algorithm_and_one_per_failure(sweep):
    table = sweep.summary
    assert table["seed"].tolist() == [0, 0, 1, 1, 2, 2] * 2 + [0]
    assert table["knob_loss"].tolist() == [0.1] * 6 + [0.5] * 6 + [1.5]
    assert table.iloc[-1][["status", "error", "knob_rounds"]].tolist() == ["failed", "<b>no</b>", 12]
    assert table["loss"][:2].tolist() == sweep.runs[0].summary["loss"].tolist()


def test_intervals_and_bands_are_students(sweep):
    values = sweep.summary.query("knob_loss == 0.5 and algorithm == 'reuse'")["consensus_error"]
    row = sweep.intervals().query("knob_loss == 0.5 and algorithm == 'reuse' and result == 'consensus_error'")
    np.testing.assert_allclose(row[["low", "high"]].iloc[0], interval(values))

    ax = sweep.plot("consensus", only="reuse").axes[0]
    corners = ax.collections[0].get_paths()[0].vertices
    assert ax.get_xlabel() == "Knob: loss"
    np.testing.assert_allclose(np.unique(corners[corners[:, 0] == 0.5, 1]), interval(values))


def test_curves_get_a_panel_per_variant(sweep):
    assert [ax.get_title("left") for ax in sweep.plot("loss", x="round").axes] == ["loss=0.1", "loss=0.5"]
    assert len(sweep.where(loss=0.5).plot("loss").axes) == 1


def test_tables_say_which_run_a_row_is_from(sweep):
    lost = sweep.traffic().groupby("knob_loss")["dropped"].sum()
    assert lost.tolist() == sweep.summary.groupby("knob_loss")["dropped"].sum().tolist()[:2]


def test_compare_pools_only_runs_that_differ_in_seed_alone(sweep, awkward):
    comparison = ds.compare([run.folder for run in sweep.runs])
    assert comparison.summary.groupby("variant")["seed"].nunique().to_dict() == {"loss=0.1": 3, "loss=0.5": 3}
    assert ds.compare([awkward, *sweep.runs[:3]]).summary["variant"].nunique() == 2
    named = ds.compare({"few": sweep.runs[:3], "many": sweep.runs[3]})
    assert named.intervals().groupby("variant")["seeds"].max().to_dict() == {"few": 3, "many": 1}


def test_a_knob_that_is_not_a_number_gets_named_ticks():
    def scenario(missing="reuse"):
        return ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic(np.eye(3)), {"dgd": ds.DGD(missing=missing)}, 3)

    comparison = ds.compare(ds.run(scenario, knobs={"missing": missing}) for missing in ("reuse", "skip"))
    assert [tick.get_text() for tick in comparison.plot().axes[0].get_xticklabels()] == ["reuse", "skip"]


def test_the_report_has_the_plots_and_says_what_is_missing(sweep):
    page = sweep.report().read_text(encoding="utf-8")
    assert "Against the knob loss" in page
    assert "1 of its 8 runs are still to do" in page
    assert "&lt;b&gt;no&lt;/b&gt;" in page
    assert "±" in sweep._repr_html_()


def test_a_sweep_in_which_every_run_failed_still_has_a_summary_and_a_report(sweep, tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps(sweep.info | {"runs": sweep.info["runs"][6:7]}))
    failed = ds.load(tmp_path)
    assert failed.summary["status"].tolist() == ["failed"]
    assert "No run ended with a result" in failed.report().read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda sweep: ds.compare([]), "at least one"),
        (lambda sweep: ds.compare([3]), "a run or its folder"),
        (lambda sweep: ds.compare([sweep.runs[0]] * 2), "one seed"),
        (lambda sweep: sweep.where(los=0.1), "Did you mean 'loss'"),
        (lambda sweep: sweep.where(loss=0.2), "no run has loss=0.2"),
        (lambda sweep: sweep.plot("mixing"), "shows one run"),
        (lambda sweep: ds.compare(sweep.runs).report(), "give a path"),
    ],
)
def test_bad_questions(sweep, question, message):
    with pytest.raises(SettingError, match=message):
        question(sweep)


def test_a_comparison_prints_its_means(sweep):
    part = sweep.where(knob_loss=0.5)
    mean = part.summary.query("algorithm == 'reuse'")["loss"].mean()
    for comparison in (part, ds.compare(part.runs)):
        (row,) = [line.split() for line in str(comparison).splitlines() if "reuse" in line]
        seeds, loss = row[row.index("reuse") + 1 :][:2]
        assert (int(seeds), float(loss)) == (3, pytest.approx(mean, rel=0.01))


def test_a_figure_for_print_fits_its_column_and_embeds_truetype(sweep, tmp_path):
    figure = sweep.plot("consensus", width_in=3.4)
    content = ds.export(figure, tmp_path / "figure.pdf").read_bytes()
    assert b"/Type3" not in content and b"/FontFile2" in content and b"/MediaBox [ 0 0 244.8 " in content
    drawn = figure.get_tightbbox()
    assert drawn.x0 >= 0 and drawn.x1 <= 3.4 and figure.axes[0].xaxis.label.get_size() == pytest.approx(8)
    with pytest.raises(SettingError, match="in inches"):
        sweep.plot(width_in=800)
    with pytest.raises(SettingError, match="second argument"):
        ds.export("figure.pdf", figure)
