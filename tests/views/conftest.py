"""Runs that the tests of views share and never change, and a browser."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import desim as ds

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
AWKWARD_LABELS = ("</script><img src=x onerror=alert(1)>", "_a_b & 5% $x$", "=1+1 $\\nonsense{$")
AWKWARD_SITES = ("</script>", "a_b & 5%", "$x$", "=1+1", "$\\oops{$", "<!--")


def centres(clients):
    return np.random.default_rng(0).normal(size=(clients, 3))


@pytest.fixture(scope="session")
def lossy(tmp_path_factory):
    """Every kind of message and fault, a leader, a server, and a private algorithm that stays at chance."""
    link = ds.Link(latency_s=ds.LogNormal(median=0.08, sigma=0.8), loss=0.2)
    faults = [ds.Crash(2, at_s=1.0, back_s=2.5), ds.Partition([0, 1], 3.0, 3.5)]
    scenario = ds.Scenario(
        network=ds.Network(ds.random_directed(6, degree=2), link, faults=faults),
        problem=ds.Logistic(ds.digits(classes=(0, 1, 2, 3)), split=ds.Dirichlet(0.5), constraint=ds.L2Ball(5)),
        algorithms={
            "dgd": ds.DGD(step=0.5),
            "noisy": ds.DPDOPFO(round_epsilon=0.1),
            "swarm": ds.Swarm(),
            "fedavg": ds.FedAvg(step=0.5),
        },
        rounds=20,
        patience_s=0.25,
        evaluation=ds.Evaluation(every=1),
    )
    return ds.run(scenario, out=tmp_path_factory.mktemp("lossy") / "run")


@pytest.fixture(scope="session")
def awkward():
    """Names that look like code, no accuracy, and a last algorithm that diverges."""
    algorithms = [ds.DGD(step=0.1), ds.DGD(step=0.2, missing="skip"), ds.DGD(step=1e9)]
    scenario = ds.Scenario(
        network=ds.Network(ds.ring(6), ds.Link(latency_s=0.02, loss=0.2), sites=AWKWARD_SITES),
        problem=ds.Quadratic(centres(6)),
        algorithms=dict(zip(AWKWARD_LABELS, algorithms, strict=True)),
        rounds=40,
        round_s=0.2,
    )
    return ds.run(scenario)


@pytest.fixture(scope="session")
def ring():
    """A scenario function: DGD on a ring, on a timetable."""

    def scenario(loss=0.2, clients=5, rounds=12, step=0.1):
        return ds.Scenario(
            network=ds.Network(ds.ring(clients), ds.Link(latency_s=0.02, loss=loss)),
            problem=ds.Quadratic(centres(clients)),
            algorithms={"reuse": ds.DGD(step=step), "skip": ds.DGD(step=step, missing="skip")},
            rounds=rounds,
            compute_s=0.05,
            round_s=0.2,
        )

    return scenario


@pytest.fixture(scope="module")  # Playwright's event loop must be gone before other tests start theirs.
def browser():
    sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    with sync_api.sync_playwright() as playwright:
        found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
        path = next(filter(None, found), playwright.chromium.executable_path)
        if not Path(path).exists():
            pytest.skip("no Chromium: put one on the PATH, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def visit(tab):
    """Opens a report, and afterwards fails the test on any console message, error, dialog or request."""
    troubles, opened = [], []

    def complain(event):
        troubles.append(event)

    def requested(request):
        if request.url not in opened and not request.url.startswith("data:"):
            troubles.append(request.url)

    listeners = dict.fromkeys(("console", "pageerror", "dialog"), complain) | {"request": requested}
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(path, width=1280, *, afresh=True):
        opened.append(path.as_uri())
        tab.set_viewport_size({"width": width, "height": 900})
        if afresh or tab.url != path.as_uri():
            tab.goto(path.as_uri())
        return tab

    yield open_report
    tab.evaluate("document.getElementById('play')?.textContent === 'Pause' && document.getElementById('play').click()")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert troubles == []


@pytest.fixture(scope="session")
def without_figures(tmp_path_factory):
    """Writes a report without its figures, which take nearly all the time."""

    def write(results):
        with mock.patch("desim.views.report.figures._plates", return_value=[]):
            return results.report(tmp_path_factory.mktemp("report") / "report.html")

    return write
