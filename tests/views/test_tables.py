"""Each table is checked against plain pandas over the whole trace, or against a case worked out on paper."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import desim as ds
from desim.errors import SettingError
from desim.trace import events
from desim.views.tables import scanning

TOTALS = ["messages", "dropped", "late", "bytes"]


@pytest.mark.parametrize("by", ["algorithm", "link", "client", "round", "time"])
def test_every_grouping_of_traffic_adds_up_to_the_summary(lossy, by):
    totals = lossy.traffic(by).groupby("algorithm", sort=False).sum(numeric_only=True)
    assert totals[TOTALS].to_numpy().tolist() == lossy.summary[TOTALS].to_numpy().tolist()
    assert (totals["delivered"] + totals["dropped"] == totals["messages"]).all()


def test_traffic_by_link_client_kind_and_time(lossy):
    trace = lossy.events
    sends, arrivals = trace[trace["kind"] == "send"], trace[trace["kind"] == "deliver"]
    links = lossy.traffic("link").set_index(["algorithm", "src", "dst"])
    assert links["bytes"].to_dict() == sends.groupby(["algorithm", "src", "dst"])["bytes"].sum().to_dict()
    server = lossy.traffic("client").query("site == 'server'")
    assert server["received"].tolist() == [(arrivals["dst"] == 6).sum()]
    kinds = lossy.traffic("kind")
    assert kinds.query("reason == 'loss'")["messages"].sum() == (trace["reason"] == "loss").sum()
    second = lossy.traffic("time", bin_s=1).query("time_s == 2")
    assert second["messages"].sum() == sends["time_s"].between(2, 3, inclusive="left").sum()


def test_results_do_not_depend_on_how_the_trace_is_cut_into_parts(ring, monkeypatch):
    whole = ds.run(ring)
    monkeypatch.setattr(events, "PART_BYTES", events.PART_BYTES // 1024)
    monkeypatch.setattr(scanning, "MERGE_ROWS", 4)
    cut = ds.run(ring)
    assert len(list((cut.folder / "events").iterdir())) > len(list((whole.folder / "events").iterdir()))
    for table in ("progress", "staleness", "time_use", "mixing"):
        pd.testing.assert_frame_equal(getattr(cut, table)(), getattr(whole, table)())
    pd.testing.assert_frame_equal(cut.traffic("link"), whole.traffic("link"))
    assert "events" not in vars(cut)


def test_progress_and_target(lossy):
    means = lossy.metrics.query("algorithm == 'dgd'").groupby("round")[["accuracy", "time_s"]].mean()
    np.testing.assert_allclose(lossy.progress().query("algorithm == 'dgd'")[["accuracy", "time_s"]], means)
    first_s = lossy.curve().query("algorithm == 'dgd' and accuracy >= 0.8")["time_s"].min()
    sent = lossy.events.query("algorithm == 'dgd' and kind == 'send' and time_s <= @first_s")["bytes"].sum()
    target = lossy.to_target(accuracy=0.8).set_index("algorithm")
    assert target.loc["dgd", ["reached", "time_s", "bytes"]].tolist() == [True, first_s, sent]
    assert not target.loc["noisy", "reached"]
    assert target.loc["noisy", ["round", "time_s", "bytes"]].isna().all()


def test_regret_of_the_first_round_is_that_of_the_starting_point():
    centres = np.array([[1.0, 0], [3, 0]])
    run = ds.run(ds.Scenario(ds.Network(ds.complete(2)), ds.Quadratic(centres), {"dgd": ds.DGD(step=0.1)}, rounds=5))
    regret = run.regret().query("client == 0")
    assert regret["round_regret"].iloc[0] == pytest.approx((1 + 9) / 2 - (1 + 1) / 2)
    np.testing.assert_allclose(regret["round_regret"].cumsum(), regret["regret"])


def test_staleness_counts_reuses_by_age(lossy):
    reuses = lossy.events.query("kind == 'reuse'").groupby(["algorithm", "age"]).size()
    table = lossy.staleness()
    assert table.query("use == 'reused'").set_index(["algorithm", "age"])["messages"].to_dict() == reuses.to_dict()
    assert table.query("use == 'late'")["messages"].sum() == lossy.summary["late"].sum() > 0


def test_time_use_of_a_straggler_and_a_crash():
    faults = [ds.Straggler([1], slowdown=3), ds.Crash(2, at_s=0.9, back_s=2.9)]
    network = ds.Network(ds.complete(3), faults=faults)
    scenario = ds.Scenario(network, ds.Quadratic(np.eye(3)), {"dgd": ds.DGD()}, rounds=10, compute_s=0.1, round_s=0.5)
    table = ds.run(scenario).time_use()
    np.testing.assert_allclose(table["computing_s"][:2], [1, 3])
    np.testing.assert_allclose(table["down_s"], [0, 0, 2])
    np.testing.assert_allclose(table[["computing_s", "waiting_s", "down_s"]].sum(axis=1), table["total_s"])


def test_a_pause_during_a_computation_is_not_counted_twice():
    network = ds.Network(ds.complete(1), faults=[ds.Pause(0, at_s=0.5, back_s=2.5)])
    scenario = ds.Scenario(network, ds.Quadratic(np.eye(1)), {"dgd": ds.DGD()}, rounds=3, compute_s=1.0)
    row = ds.run(scenario).time_use().iloc[0]
    assert row["down_s"] == 2
    assert row["computing_s"] + row["waiting_s"] + row["down_s"] == pytest.approx(row["total_s"])


def test_mixing_on_a_ring(ring):
    perfect = ds.run(ring, knobs={"loss": 0.0}).mixing()
    np.testing.assert_allclose(perfect[["nominal", "achieved"]], 1 / 3)

    run = ds.run(ring, knobs={"loss": 0.4})
    table = run.mixing().set_index(["algorithm", "src", "dst"])
    counts = run.events.query("src == 1 and dst == 2").groupby(["algorithm", "kind"]).size()
    assert table.loc[("skip", 1, 2), "achieved"] == pytest.approx(counts["skip", "deliver"] / 12 / 3)
    assert table.loc[("reuse", 1, 2), "reused"] == pytest.approx(counts["reuse", "reuse"] / 12 / 3)
    np.testing.assert_allclose(table.groupby(["algorithm", "dst"])["achieved"].sum(), 1)


def test_mixing_follows_graphs_that_change():
    network = ds.Network(ds.random_directed(6, degree=2, period=3))
    run = ds.run(ds.Scenario(network, ds.Quadratic(np.eye(6)), {"dgd": ds.DGD()}, rounds=6))
    table = run.mixing(clients=[4]).query("src != dst").set_index("src")
    expected = run.graphs.query("dst == 4").groupby("src")["weight"].sum() / 3
    np.testing.assert_allclose(table[["nominal", "achieved"]].T, [expected, expected])


@pytest.mark.filterwarnings("ignore::desim.DesimWarning")
@pytest.mark.parametrize("running_sums", [False, True])
def test_mixing_gives_the_shares_that_each_client_counted(running_sums):
    class Tally(ds.GradientPush):
        """Shares out its own unit vector in each round, and ends with the mean of what it then held."""

        def run(self, client):
            unit, total = np.eye(5)[client.id], np.zeros(5)
            held = self._holding(client, mass=unit)
            for t in client.rounds():
                held["mass"] = unit
                held.send()
                held.collect((yield client.gather(missing="skip")))
                total = total + held["mass"]
                client.report(total / t)

    graph = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (0, 2), (0, 3), (2, 0)])
    network = ds.Network(graph, ds.Link(latency_s=ds.Exponential(0.1), loss=0.3))
    algorithms = {"tally": Tally(running_sums=running_sums), "both": ds.PushPull(), "dgd": ds.DGD()}
    run = ds.run(ds.Scenario(network, ds.Quadratic(np.eye(5)), algorithms, rounds=15, round_s=0.15))
    table = run.mixing()
    assert table.groupby("algorithm")["by"].first().to_dict() == {
        "tally": "shares",
        "both": "weights",
        "dgd": "weights",
    }
    tally = table.query("algorithm == 'tally'")
    assert tally["reused"].sum() > 0
    matrix = tally.pivot(index="dst", columns="src", values="achieved").fillna(0)
    np.testing.assert_allclose(matrix, run.models["tally"], atol=1e-12)
    some = run.mixing(clients=[0], by="shares").set_index(["algorithm", "src"])
    np.testing.assert_allclose(some.loc["tally", "achieved"], run.models["tally"][0, [0, 2, 4]])
    assert some.loc["both", "nominal"].tolist() == pytest.approx([1 / 4, 1 / 3, 1 / 2])


def test_a_run_without_messages_has_empty_tables():
    run = ds.run(ds.Scenario(ds.Network(ds.complete(1)), ds.Quadratic(np.eye(1)), {"dgd": ds.DGD()}, rounds=2))
    assert all(run.traffic(by).empty for by in ("algorithm", "link", "client", "kind", "round", "time"))
    assert run.staleness().empty
    assert run.progress()["bytes"].tolist() == [0, 0]


def test_split_and_privacy(lossy):
    assert lossy.split().groupby("client")["records"].sum().tolist() == lossy.clients["records"].tolist()
    assert lossy.privacy()["epsilon"].max() == lossy.summary["epsilon"].max()


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda run: run.traffic("lnk"), "Did you mean 'link'"),
        (lambda run: run.traffic("time", bin_s=0), "bin_s must be positive"),
        (lambda run: run.traffic("link", bin_s=1), "bin_s applies"),
        (lambda run: run.to_target(), "one target"),
        (lambda run: run.to_target(accuracy=90), "between 0 and 1"),
        (lambda run: run.to_target(accuracy=0.9), "no accuracy"),
        (lambda run: run.mixing(clients=[6]), "from 0 to 5"),
    ],
)
def test_bad_questions(awkward, question, message):
    with pytest.raises(SettingError, match=message):
        question(awkward)
