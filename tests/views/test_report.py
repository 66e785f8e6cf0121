"""The pages of a run and of a sweep, as a browser shows them."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import desim as ds
from desim.cli.main import app
from desim.views.folder.run_set import Member, RunSet
from desim.views.report import figures, results, sortable
from desim.views.tables import waits

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")
SITES = ["Oslo", "Rome", "Lima", "Pune", "Kyiv", "Doha"]


@pytest.fixture(scope="module")
def slow():
    """Pune is slow. One algorithm has a proof, one only claims, one has masks, and one ends worse than it began."""
    network = ds.Network(ds.ring(6), ds.Link(0.01), sites=SITES, faults=[ds.Straggler("Pune", 8)])
    algorithms = {
        "dgd": ds.DGD(),
        "proved": ds.PrivateDSGD(50, rounds=3),
        "claimed": ds.DPDOPFO(round_epsilon=1, rounds=3),
        "masked": ds.RobustPush(epsilon=50, masks=ds.Masks(), rounds=3),
        "worse": ds.DGD(1.9),
    }
    problem = ds.Quadratic(np.eye(6), ds.L2Ball(9))
    settings = {"patience_s": 5, "model_bytes": 1e9, "conclusion": lambda run: "The scenario's own words."}
    return ds.run(ds.Scenario(network, problem, algorithms, 12, **settings))


@pytest.fixture(scope="module")
def slow_report(slow, without_figures):
    return without_figures(slow)


def cells(table):
    rows = table.evaluate("table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent.trim()))")
    return pd.DataFrame([dict(zip(rows[0], row, strict=False)) for row in rows[1:]], columns=rows[0])


def downloaded(page, name):
    return base64.b64decode(page.get_attribute(f"a[download='{name}']", "href").partition(",")[2])


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_slow_client_is_named_with_those_who_waited_for_it(visit, slow_report, slow):
    page = visit(slow_report)
    assert "Pune caused most of the waiting under dgd" in page.inner_text("header")
    finding = page.inner_text("#spending dd")
    assert "Pune is slow: a computation took it 0.400 s, against the median client's 0.0500 s" in finding
    assert "its own lateness" in finding and "Lima (" in finding and "Kyiv (" in finding
    by_client, by_link = (page.locator("#spending details table").nth(number) for number in (0, 1))
    caused = slow.waits("client").query("algorithm == 'dgd'")
    assert cells(by_client)["client"][0] == "Pune"
    assert float(cells(by_client)["waiting caused"][0].removesuffix(" s")) == pytest.approx(
        caused["waited_s"].max(), 0.01
    )
    assert set(map(tuple, cells(by_link)[["from", "to"]][:2].values)) == {("Pune", "Lima"), ("Pune", "Kyiv")}

    by_client.get_by_role("button", name="client").click()
    assert cells(by_client)["client"].tolist() == sorted(SITES)
    by_client.locator("th").nth(list(cells(by_client)).index("waiting")).click(click_count=2)
    waiting_s = cells(by_client)["waiting"].str.removesuffix(" s").astype(float)
    assert waiting_s.is_monotonic_increasing and cells(by_client)["client"][0] == "Pune"


def test_prices_give_the_bill_of_cost(visit, slow_report, slow):
    page = visit(slow_report, afresh=False)
    bill = page.locator("#spending table").first
    assert set(cells(bill)["cost"]) == {"-"}
    page.fill("#per-gb", "0.09")
    page.fill("#per-hour", "400")
    np.testing.assert_allclose(
        cells(bill)["cost"].astype(float), slow.cost(per_gb=0.09, per_hour=400)["cost"], atol=0.005
    )
    assert "The model's size is a stand-in" in page.inner_text("#spending")
    page.fill("#per-gb", "-1")
    assert set(cells(bill)["cost"]) == {"-"}


def test_the_conclusion_and_the_warnings_lead_and_each_epsilon_is_explained(visit, slow_report):
    page = visit(slow_report, 390, afresh=False)
    assert page.inner_text("h1 + p") == "The scenario's own words."
    assert "worse: It ended worse than it began" in page.inner_text("header")
    said = dict(zip(*(page.locator(f"#privacy {part}").all_inner_texts() for part in ("dt", "dd")), strict=True))
    assert "An empty ε is not zero" in said["dgd and worse"]
    assert "ε is proved" in said["proved"] and "against everyone" in said["proved"]
    assert "not proved" in said["claimed"]
    assert "against an eavesdropper only. If all other clients collude, ε is" in said["masked"]
    assert "The algorithms differ in privacy" in page.inner_text("header")
    epsilons = cells(page.locator("#results table")).dropna()["ε"]
    assert [text.partition(" ")[2] for text in epsilons] == ["", "", "(not proved)", "(against an eavesdropper)", ""]
    assert fits(page)


def test_a_downloaded_table_says_whom_its_epsilon_holds_against(slow):
    markdown = results.comparison_table(RunSet([Member(slow)], {}))["downloads"][0].uri.partition(",")[2]
    text = base64.b64decode(markdown).decode()
    assert "50.0 (against an eavesdropper)" in text and "δ=1e-5. An empty ε means no guarantee." in text


def test_a_large_run_s_tables_say_what_they_leave_out(slow, without_figures, monkeypatch):
    monkeypatch.setattr(waits, "MOST_FOLLOWED", 30)
    monkeypatch.setattr(sortable, "MAX_ROWS", 5)
    monkeypatch.setattr(sortable, "KEPT_BY_COLUMN", 1)
    page = without_figures(ds.load(slow.folder)).read_text(encoding="utf-8")
    assert "Only its first 30 waits were followed" in page and "of 6 nodes: the 1 largest in each column" in page


class Stopped(ds.Algorithm):
    """Does best of all, until it is stopped."""

    def run(self, client):
        for t in client.rounds():
            if t == 4:
                raise self.error
            client.broadcast(x=client.initial_model)
            yield client.gather()
            client.report(np.full(3, 1 / 3))


@pytest.mark.parametrize(
    ("error", "order", "headline", "states"),
    [
        (KeyboardInterrupt, "abc", "1 of its 3", "Completed: a. Interrupted after round 3: b. Not started: c."),
        (KeyboardInterrupt, "b", "nothing", "Interrupted after round 3: b."),
        (ValueError("oops"), "ba", "none of its 2", "Failed: b. Not started: a."),
    ],
)
def test_an_unfinished_run_says_what_was_completed_and_gives_no_verdict(
    visit, without_figures, tmp_path, error, order, headline, states
):
    algorithms = {"a": ds.DGD(0.01), "b": type("Stopped", (Stopped,), {"error": error})(), "c": ds.DGD()}
    scenario = ds.Scenario(
        ds.Network(ds.ring(3), ds.Link(0.1)), ds.Quadratic(np.eye(3)), {k: algorithms[k] for k in order}, 6
    )
    with pytest.raises((KeyboardInterrupt, ds.DesimError)):
        ds.run(scenario, tmp_path / "run")
    run = ds.load(tmp_path / "run")
    page = visit(without_figures(run))
    assert f"This run is unfinished: it completed {headline}" in page.inner_text("h1")
    assert page.inner_text("h1 + p") == f"{states} So there is no verdict."
    assert ("oops" in page.inner_text("header")) == (order == "ba")
    assert "lowest loss" not in page.inner_text("body") and "No algorithm" not in page.inner_text("body")
    assert page.locator("#results tbody th").count() == len(order)
    if order == "abc":
        assert cells(page.locator("#spending table").first)["algorithm"].tolist() == ["a"]
        page.get_by_role("radio", name="b").check()
        assert "did not end" in page.inner_text("#scope")
        assert [text.get_text() for text in run.plot("loss").legends[0].texts] == ["a", "b (unfinished)"]


def test_a_folder_of_format_1_gets_a_report(without_figures):
    page = without_figures(ds.load(Path(__file__).parents[1] / "trace" / "version_1")).read_text(encoding="utf-8")
    assert "does not say who waited for whom" in page and "replay-data" in page


def test_names_stay_text_and_unmeasured_parts_are_left_out(visit, awkward, tmp_path):
    result = CliRunner().invoke(app, ["report", str(awkward.folder), "--out", str(tmp_path / "report.html")])
    assert result.exit_code == 0, result.output
    page = visit(tmp_path / "report.html", 390)
    assert [text.strip() for text in page.locator("#algorithms label").all_text_contents()] == awkward.labels
    assert set(page.locator("#client option").all_text_contents()[:-1]) == set(awkward.clients["site"])
    assert set(cells(page.locator("#spending details table").first)["client"]) == set(awkward.clients["site"])
    page.get_by_role("radio").last.check()
    page.fill("#scrub", "1000")
    assert page.text_content("#count-sent") == str(awkward.summary["messages"].iloc[-1])
    titles = " ".join(page.locator("figcaption h3").all_text_contents())
    assert "Regret" in titles
    assert "Accuracy" not in titles
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)") and fits(page)


def knobbed(step=0.1, clients=3, missing="reuse", lazy=False, sizes=(1,), limit=None, epsilon=20.0):
    algorithms = {"dgd": ds.DGD(step, missing=missing), "half": ds.DGD(step / 2), "private": ds.PrivateDSGD(epsilon)}
    network = ds.Network(ds.ring(clients), ds.Link(0.01, loss=0.3))
    return ds.Scenario(network, ds.Quadratic(np.eye(clients)[:, :2] + 5), algorithms, 3, stop_s=limit)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return ds.sweep(knobbed, {"step": [0.1, 0.5], "clients": [3, 4]}, tmp_path_factory.mktemp("sweep"), seeds=3, jobs=1)


@pytest.fixture
def one_figure(monkeypatch):
    """Of each section, the loss."""
    plates = figures._plates

    def only_loss(members, wanted, **options):
        return plates(members, [each for each in wanted if each[0] == "loss" and each[1] != "time"], **options)

    monkeypatch.setattr(figures, "_plates", only_loss)


def test_a_sweep_s_page_has_the_best_knobs_downloads_and_privacy(visit, tuned, one_figure):
    page = visit(path := tuned.report())
    opening = "With the best step for each algorithm but private (not tuned), dgd has the lowest mean loss"
    assert page.inner_text("h1").startswith(opening)
    best, expected = cells(page.locator("#best table")).dropna(), tuned.best(over="step").table()
    assert best[["chosen", "loss"]].values.tolist() == expected[["chosen", "loss"]].values.tolist()
    assert "at the edge of those tried" in page.inner_text("#best")
    assert "against everyone" in page.inner_text("#privacy") and "An empty ε" in page.inner_text("#privacy")
    assert page.eval_on_selector(
        "#results .scroll", "box => box.scrollHeight <= box.clientHeight && box.clientHeight > 600"
    )

    with page.expect_download() as download:
        page.get_by_role("link", name="CSV of every run").click()
    np.testing.assert_allclose(pd.read_csv(download.value.path())["loss"], tuned.summary["loss"], rtol=1e-12)
    assert len(pd.read_csv(io.BytesIO(downloaded(page, "intervals.csv")))) == len(tuned.intervals())
    assert expected.to_markdown().encode() in downloaded(page, "best.md")
    assert b"95% confidence" in downloaded(page, "results.tex") and rb"$\pm$" in downloaded(page, "results.tex")
    assert downloaded(page, "loss_by_knob_clients.pdf").startswith(b"%PDF")
    assert downloaded(page, "loss_by_knob_step.svg").startswith(b"<?xml")
    assert fits(visit(path, 390, afresh=False))


def test_intervals_of_several_algorithms_stand_side_by_side(tuned):
    figure = tuned.where(clients=4).plot("loss", x="step")
    figure.draw_without_rendering()
    whiskers = figure.axes[0].collections
    assert [each.get_segments()[0][0, 0] for each in whiskers] == [0.1] * 3
    assert np.diff([each.get_transform().transform((0.1, 1))[0] for each in whiskers]).min() > 3
    interval = tuned.intervals().query("result == 'loss' and knob_clients == 4 and knob_step == 0.1")
    np.testing.assert_allclose([each.get_segments()[0][:, 1] for each in whiskers], interval[["low", "high"]])


@pytest.mark.parametrize(
    ("grid", "seeds", "words"),
    [
        ({"epsilon": [1, 50.0]}, 2, "no fair comparison"),
        ({"missing": ["reuse", "skip"]}, 1, "two seeds at least"),
        ({"lazy": [False, True]}, 1, "Against the knob lazy"),
        ({"sizes": [[1], [1, 2]]}, 1, "Against the knob sizes"),
        ({"limit": [None, 0.5]}, 1, "Against the knob limit"),
        ({"step": [0.1]}, 1, "on one seed"),
    ],
)
def test_every_type_of_knob_gets_a_report(grid, seeds, words, tmp_path, one_figure):
    ((knob, values),) = grid.items()
    runs = [
        ds.run(knobbed, seed=seed, knobs={knob: value}, only=["private"]) for value in values for seed in range(seeds)
    ]
    page = ds.compare(runs).report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert words in page and ("Plot: Loss" in page) == ("step" not in grid)


def test_failed_runs_are_named_and_an_unfinished_sweep_has_no_verdict(visit, tuned, without_figures, tmp_path):
    folder = shutil.copytree(tuned.runs[0].folder.parents[1], tmp_path / "sweep")
    info = json.loads((folder / "sweep.json").read_text(encoding="utf-8"))
    for entry in info["runs"][-3:]:
        entry.update(status="failed", error="<b>no</b>")
    (folder / "sweep.json").write_text(json.dumps(info), encoding="utf-8")
    page = visit(without_figures(ds.load(folder)))
    header = page.inner_text("header")
    where = "with step=0.1, clients=4; step=0.5, clients=3; step=0.5, clients=4"
    assert f"3 of the runs failed ({where}), and no mean counts them: <b>no</b>" in header and "12 runs" in header
    assert "Runs that failed are left out." in header
    assert page.locator("#results .flag").all_inner_texts() == ["1 failed"] * 9
    assert set(page.locator("#best .flag").all_inner_texts()) == {"1 failed"}
    info["runs"][0]["status"] = "pending"
    (folder / "sweep.json").write_text(json.dumps(info), encoding="utf-8")
    page = visit(without_figures(ds.load(folder)))
    assert page.inner_text("h1") == "This sweep is unfinished: it completed 8 of its 12 runs."
    assert page.locator("#best table").count() == 0
