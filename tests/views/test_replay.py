"""The replay, as Chromium and Firefox show it."""

import json
import shutil
import warnings
from unittest.mock import ANY

import numpy as np
import pytest

import desim as ds
from desim.views.report import replay


@pytest.fixture(scope="module")
def report(lossy, without_figures):
    return without_figures(lossy)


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


def test_one_client_and_no_time_at_all(visit, without_figures):
    scenario = ds.Scenario(ds.Network(ds.complete(1)), ds.Quadratic(np.eye(1)), {"dgd": ds.DGD()}, 2, compute_s=0)
    page = visit(without_figures(ds.run(scenario)))
    page.fill("#scrub", "500")
    assert counts(page) == [0, 0, 0, 0]


@pytest.mark.parametrize(("limit", "value"), [("EVENT_BUDGET", 2000), ("SEARCHED_MESSAGES", 790)])
def test_a_large_run_shows_a_stated_sample_and_window(ring, monkeypatch, limit, value):
    run = ds.run(ring, knobs={"clients": 150, "rounds": 6})
    monkeypatch.setattr(replay, limit, value)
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


# What the stage paints, as a spy on its canvas sees it.

SITES = {"site 10": (51.5, -0.1), "site 2": (50.1, 8.7), "site 1": (39, -77), "Lima": (-12, -77), "Pune": (18, 74)}
SITES["Perth"] = (-32, 116)
WALKERS = ds.RandomWaypoint(6, area_m=100, range_m=80, speed_mps=30, step_s=0.25)
BROKEN, CROWN, INK, LIAR, MESSAGE = "#d55e00", "#f5b800", "#1b2430", "#a3122a", "#0072b2"
SPY = """position => {
  const [context, scrub] = [document.getElementById("stage").getContext("2d"), document.getElementById("scrub")];
  const marks = [];
  let points, radius;
  const spies = {
    beginPath: () => ([points, radius] = [[], null]),
    lineTo: (x, y) => points.push([x, y]),
    arc: (x, y, r) => points.push([x, y]) && (radius = r),
    fill: () => marks.push({ fill: context.fillStyle, points, radius }),
    stroke: () => marks.push({ stroke: context.strokeStyle, points, radius, width: context.lineWidth }),
    fillText: (text, x, y) => {
      const size = context.measureText(text);
      const corners = [[x - size.actualBoundingBoxLeft, y - size.actualBoundingBoxAscent]];
      corners.push([x + size.actualBoundingBoxRight, y + size.actualBoundingBoxDescent]);
      marks.push({ text, points: corners });
    },
  };
  for (const [name, spy] of Object.entries(spies)) {
    context[name] = (...given) => (spy(...given), Object.getPrototypeOf(context)[name].apply(context, given));
  }
  scrub.value = position;
  scrub.dispatchEvent(new Event("input"));
  for (const name in spies) delete context[name];
  return marks;
}"""


@pytest.fixture(scope="module")
def staged():
    def network(topology=None, link=None, **settings):
        return ds.Network(topology or ds.complete(6), link or ds.Link(0.01), sites=list(SITES), **settings)

    sides = [ds.Partition([0, 1], 0.5, 1.5), ds.Partition([2, 3], 0.5, 1.0, one_way=True)]
    algorithms = {
        "split": ds.DGD(round_s=0.25, network=network(faults=sides)),
        "sites": ds.DGD(network=network(coordinates=SITES, faults=[ds.Byzantine(3, "sign_flip", 0.2, 0.4)])),
        "moving": ds.DGD(network=network(WALKERS)),
        "led": ds.Swarm(rounds=12, network=network()),
        "slow": ds.DGD(rounds=2, patience_s=9, network=network(ds.ring(6), ds.Link(0.001, bandwidth_bps=200))),
    }
    scenario = ds.Scenario(network(), ds.Quadratic(np.eye(6)), algorithms, 8, evaluation=ds.Evaluation(clients=[0, 2]))
    with warnings.catch_warnings(action="ignore", category=ds.DesimWarning):
        return ds.run(scenario)


@pytest.fixture(scope="module")
def staged_report(staged, without_figures):
    return without_figures(staged)


def end_s(run, label):
    return run.events.loc[run.events["algorithm"] == label, "time_s"].max()


def painted(page, run, label, time_s):
    page.eval_on_selector(f"#algorithms [value='{run.labels.index(label)}']", "radio => radio.click()")
    return page.evaluate(SPY, round(1000 * time_s / end_s(run, label)))


def nodes(marks):
    outlines = [mark for mark in marks if mark.get("stroke") == INK and mark["radius"] and mark["width"] < 1.4]
    return np.array([mark["points"][0] for mark in outlines])


def broken_links(marks):
    places = nodes(marks)
    lines = [mark["points"] for mark in marks if mark.get("stroke") == BROKEN and mark["width"] < 2]
    return {tuple(int(np.linalg.norm(places - end, axis=1).argmin()) for end in line) for line in lines}


def cut_off(side, *, one_way=False):
    outgoing = {(src, dst) for src in side for dst in range(6) if dst not in side}
    return outgoing if one_way else outgoing | {(dst, src) for src, dst in outgoing}


def test_two_partitions_at_once_cut_the_links_that_lose_their_messages(visit, staged_report, staged):
    page = visit(staged_report, afresh=False)
    drops = staged.events.query("algorithm == 'split' and reason == 'link_down' and round == 3")
    both = broken_links(painted(page, staged, "split", 0.7))
    assert both == cut_off([0, 1]) | cut_off([2, 3], one_way=True) == set(zip(drops["src"], drops["dst"], strict=True))
    assert broken_links(painted(page, staged, "split", 1.2)) == cut_off([0, 1])
    assert broken_links(painted(page, staged, "split", 1.7)) == set()


def test_devices_move_and_sites_are_at_their_places(visit, staged_report, staged):
    page = visit(staged_report, afresh=False)
    times_s = np.array([0, 0.3, 1]) * end_s(staged, "moving")
    drawn = np.concatenate([nodes(painted(page, staged, "moving", time_s)) for time_s in times_s])
    true = np.concatenate([WALKERS.positions(time_s) for time_s in times_s]) * [1, -1]
    scale = drawn[:, 0].std() / true[:, 0].std()
    np.testing.assert_allclose(drawn - drawn.mean(axis=0), scale * (true - true.mean(axis=0)), atol=0.5)

    drawn, (north, east) = nodes(painted(page, staged, "sites", 0)), np.array(list(SITES.values())).T
    assert np.corrcoef(drawn[:, 0], east)[0, 1] > 0.999 and np.corrcoef(drawn[:, 1], north)[0, 1] < -0.999
    assert np.linalg.norm(drawn[0] - drawn[1]) > 24  # Close sites do not hide each other.


@pytest.mark.parametrize("width", [1280, 390])
def test_the_crown_covers_no_name(visit, staged_report, staged, width):
    page, elections = (
        visit(staged_report, width, afresh=False),
        staged.events.query("algorithm == 'led' and kind == 'election'"),
    )
    leaders = elections.drop_duplicates("client")
    assert 0 in set(leaders["client"])  # It is at the top, where its name would be above it.
    for time_s in leaders["time_s"]:
        marks = painted(page, staged, "led", time_s + 0.01)
        (crown,) = (np.array(mark["points"]) for mark in marks if mark.get("fill") == CROWN)
        names = [np.array(mark["points"]) for mark in marks if mark.get("text") in SITES]
        assert len(names) == 6
        assert all((name[0] > crown.max(axis=0)).any() or (name[1] < crown.min(axis=0)).any() for name in names)


def test_liars_and_white_clients_are_marked_and_explained(visit, staged_report, staged):
    page = visit(staged_report, afresh=False)
    page.select_option("#client", label="Lima")
    for time_s, state in ((0.1, "truthful now"), (0.3, "lying (sign flip)"), (0.45, "truthful now")):
        marks = painted(page, staged, "sites", time_s)
        (star,) = (mark for mark in marks if mark.get("fill") == LIAR)
        assert np.linalg.norm(np.mean(star["points"][:16], axis=0) - nodes(marks)[3]) < 1
        assert (len(star["points"]) > 1) == ("lying" in state) and state in page.text_content("#client-state")
    assert "loss not measured" in page.text_content("#client-state")
    assert "liar" in page.inner_text(".key") and "measured 2 of its 6 clients" in page.inner_text("#colour-note")
    at_start = painted(page, staged, "split", 0)
    assert sum(mark.get("fill") == "#ffffff" for mark in at_start) == 4 and "liar" not in page.inner_text(".key")


def test_a_long_transfer_fills_its_link(visit, staged_report, staged):
    page, first = (
        visit(staged_report, afresh=False),
        staged.events.query("algorithm == 'slow' and message == 0")["time_s"],
    )
    for share in (0.25, 0.75):
        marks = painted(page, staged, "slow", first.min() + share * np.ptp(first))
        whole, done = [np.array(mark["points"]) for mark in marks if mark.get("stroke") == MESSAGE][:2]
        assert np.linalg.norm(np.diff(done.T)) / np.linalg.norm(np.diff(whole.T)) == pytest.approx(share, abs=0.01)
    assert "sending 2 · receiving 2" in page.text_content("#client-state")
    assert "long transfer" in page.inner_text(".key")
    painted(page, staged, "split", 0)
    assert "long transfer" not in page.inner_text(".key")


def test_the_menu_is_sorted_and_the_time_survives_a_shorter_algorithm(visit, staged_report, staged):
    page = visit(staged_report)
    in_order = ["Lima", "Perth", "Pune", "site 1", "site 2", "site 10", "server"]
    assert page.locator("#client option").all_text_contents() == in_order
    painted(page, staged, "split", 1.5)
    before = page.text_content("#time")
    assert end_s(staged, "sites") < 1.5
    page.get_by_role("radio", name="sites").check()
    assert "its end" in page.text_content("#round")
    page.get_by_role("radio", name="split").check()
    assert page.text_content("#time") == before
    page.keyboard.press("c")
    assert page.eval_on_selector("#client", "menu => menu.selectedOptions[0].text") == "Perth"


STATE = """() => [document.getElementById("play").textContent, document.querySelector("#algorithms :checked").value,
  document.getElementById("speed").value, document.getElementById("client").selectedIndex,
  Number(document.getElementById("scrub").value), Boolean(document.fullscreenElement)]"""


def test_keys_do_the_same_after_any_control_was_used_unless_tab_led_to_it(visit, staged_report):
    page = visit(staged_report)
    page.click("#algorithms input")
    for control in ("#algorithms input", "#speed", "#client", "#fullscreen"):
        for key, position, button in (("Home", 0, "Play"), ("Shift+ArrowRight", 125, "Play"), ("Space", ANY, "Pause")):
            page.focus(control)
            page.keyboard.press(key)
            assert page.evaluate(STATE) == [button, "0", "1", 0, position, False]
        page.keyboard.press("Space")
    page.keyboard.press("Home")
    page.focus("#play")
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert page.evaluate(STATE) == ["Play", "0", "2", 0, 0, False]


@pytest.fixture
def firefox():
    webdriver = pytest.importorskip("selenium.webdriver", reason="Selenium is not installed")
    binary, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("no Firefox, or no geckodriver, on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("dom.ipc.processPrelaunch.enabled", False)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as opened:
        yield opened


def test_in_firefox_it_draws_plays_obeys_keys_and_sorts(firefox, staged_report, staged):
    from selenium.webdriver import ActionChains, Keys

    def call(function, *arguments):
        return firefox.execute_script(f"return ({function})(...arguments)", *arguments)

    def find(selector):
        return firefox.find_element("css selector", selector)

    firefox.get(staged_report.as_uri())
    firefox.execute_script("window.errors = []; addEventListener('error', event => errors.push(event.message))")
    marks = call(SPY, round(1000 * 0.7 / end_s(staged, "split")))
    assert broken_links(marks) == cut_off([0, 1]) | cut_off([2, 3], one_way=True)

    find("#algorithms input").click()
    ActionChains(firefox).send_keys(Keys.HOME, Keys.ARROW_RIGHT).perform()
    assert call(STATE)[:4] == ["Play", "0", "1", 0] and 0 < call(STATE)[4] < 20
    find("#play").click()
    ActionChains(firefox).send_keys(Keys.SPACE).perform()
    assert call(STATE)[0] == "Play"  # Space acted once, and not also as a click.
    firefox.execute_script("arguments[0].focus()", find("#speed"))
    for label in [*staged.labels[1:], staged.labels[0]]:
        ActionChains(firefox).send_keys("a", Keys.END).perform()
        sent = (staged.events.loc[staged.events["algorithm"] == label, "kind"] == "send").sum()
        assert find("#count-sent").text == str(sent)

    find("#spending th").click()
    assert find("#spending td").text == min(staged.labels)
    assert firefox.execute_script("return errors") == []
