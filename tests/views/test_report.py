"""The report, as a browser shows it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import desim as ds
from desim.cli.main import app
from desim.views.report import replay

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    with sync_api.sync_playwright() as playwright:
        found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        path = next(filter(None, found), playwright.chromium.executable_path)
        if not Path(path).exists():
            pytest.skip("no Chromium: put one on the PATH, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a report, and afterwards fails the test on any console message, error, dialog or request."""
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 900}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, troubles.append)

    def open_report(path):
        page.on("request", lambda r: r.url == path.as_uri() or r.url.startswith("data:") or troubles.append(r.url))
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert troubles == []


@pytest.fixture(scope="module")
def report(lossy, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    result = CliRunner().invoke(app, ["report", str(lossy.folder), "--out", str(path)])
    assert result.exit_code == 0, result.output
    return path


def counts(page):
    names = ("sent", "lost", "late", "reused")
    return [int(page.text_content(f"#count-{name}").replace(",", "")) for name in names]


def expected(events):
    kind = events["kind"]
    lost = (kind == "drop") & (events["reason"] != "run_ended")
    return [(kind == "send").sum(), lost.sum(), (events["reason"] == "late").sum(), (kind == "reuse").sum()]


def picture(page, canvas):
    return page.eval_on_selector(canvas, "canvas => canvas.toDataURL()")


def test_scrubbing_and_switching_give_the_counts_of_the_trace(visit, report, lossy):
    page = visit(report)
    for label, events in lossy.events.groupby("algorithm"):
        page.get_by_role("radio", name=label).check()
        for position in (377, 1000):
            page.fill("#scrub", str(position))
            assert counts(page) == expected(events[events["time_s"] <= events["time_s"].max() * position / 1000])


def test_it_plays_pauses_and_stops_at_the_end(visit, report, lossy):
    page = visit(report)
    start = picture(page, "#stage")
    page.click("#play")
    page.wait_for_function("() => document.getElementById('scrub').value > 5")
    page.click("#play")
    assert picture(page, "#stage") != start
    paused = page.text_content("#time")
    page.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.text_content("#time") == paused

    page.select_option("#speed", "32")
    page.click("#play")
    page.wait_for_function("() => document.getElementById('play').textContent === 'Play'")
    assert counts(page) == expected(lossy.events.query("algorithm == 'dgd'"))


def test_it_works_by_keyboard(visit, report, lossy):
    page = visit(report)
    page.focus("#scrub")
    page.keyboard.press("Shift+ArrowRight")
    assert page.input_value("#scrub") == "50"  # one round of twenty
    for key in ("a", "End", "c"):
        page.keyboard.press(key)
    assert counts(page) == expected(lossy.events.query("algorithm == 'noisy'"))
    assert page.input_value("#client") == "1"
    page.keyboard.press("Space")
    assert page.text_content("#play") == "Pause"


def test_a_click_shows_a_timeline_and_the_state_follows_the_trace(visit, report, lossy):
    page = visit(report)
    page.get_by_role("radio", name="fedavg").check()
    before = picture(page, "#timeline")
    page.click("#stage")  # The server is in the middle.
    assert page.input_value("#client") == "6"
    assert picture(page, "#timeline") != before

    page.get_by_role("radio", name="swarm").check()
    swarm = lossy.events.query("algorithm == 'swarm'")
    page.select_option("#client", "2")
    page.fill("#scrub", str(round(1000 * 1.75 / swarm["time_s"].max())))
    assert "down" in page.text_content("#client-state")
    page.select_option("#client", str(swarm.query("kind == 'election'")["client"].iloc[-1]))
    page.fill("#scrub", "1000")
    assert "leader" in page.text_content("#client-state")


def test_names_stay_text_and_unmeasured_parts_are_left_out(visit, awkward, tmp_path):
    page = visit(awkward.report(tmp_path / "report.html"))
    assert [text.strip() for text in page.locator("#algorithms label").all_text_contents()] == awkward.labels
    assert page.locator("#client option").all_text_contents()[-1] == "server"
    assert set(page.locator("#client option").all_text_contents()[:-1]) == set(awkward.clients["site"])
    page.get_by_role("radio").last.check()
    page.fill("#scrub", "1000")
    assert counts(page) == expected(awkward.events[awkward.events["algorithm"] == awkward.labels[-1]])
    titles = " ".join(page.locator("figcaption h3").all_text_contents())
    assert "Regret" in titles
    assert "Accuracy" not in titles
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_one_client_and_no_time_at_all(visit, tmp_path):
    scenario = ds.Scenario(ds.Network(ds.complete(1)), ds.Quadratic(np.eye(1)), {"dgd": ds.DGD()}, 2, compute_s=0)
    page = visit(ds.run(scenario).report(tmp_path / "report.html"))
    page.fill("#scrub", "500")
    assert counts(page) == [0, 0, 0, 0]


def test_a_large_run_shows_a_stated_sample_and_window(ring, monkeypatch):
    run = ds.run(ring, knobs={"clients": 150, "rounds": 6})
    monkeypatch.setattr(replay, "EVENT_BUDGET", 2000)
    data = replay.replay_data(run)
    first = data["algorithms"][0]
    assert "48 of the 150 clients" in first["scope"]
    assert "the first" in first["scope"]

    shown, events = [int(name) for name in data["names"]], run.events.query("algorithm == 'reuse'")
    events = events[events["src"].isin(shown) | events["dst"].isin(shown)]
    sent = events[(events["kind"] == "send") & (events["time_s"].round(6) <= first["endS"])]
    lost = events[(events["kind"] == "drop") & events["message"].isin(sent["message"])]
    assert 0 < len(first["messages"]["t"]) == len(sent) < (events["kind"] == "send").sum()
    assert first["messages"]["outcome"].count(replay.OUTCOMES["lost"]) == len(lost)
    assert replay.OUTCOMES["unknown"] not in first["messages"]["outcome"]


def test_a_replay_that_fills_its_budget_leaves_room_for_the_figures():
    network = ds.Network(ds.random_directed(100, degree=6), ds.Link(latency_s=ds.Exponential(0.1), loss=0.2))
    run = ds.run(ds.Scenario(network, ds.Quadratic(np.eye(100)[:, :2]), {"dgd": ds.DGD()}, rounds=200, round_s=0.3))
    data = replay.replay_data(run)
    assert "the first" in data["algorithms"][0]["scope"]
    assert len(json.dumps(data, separators=(",", ":"))) < 6e6
