import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import algorithm, centres, simulate

import desim as ds
from desim.measure.curve import Curve

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")
LATENCY = ds.LogNormal(median=0.04, sigma=0.5)


@pytest.fixture(scope="module")
def digits():
    return ds.Logistic(ds.digits(), split=ds.Dirichlet(0.5), constraint=ds.L2Ball(10))


def test_sampled_fedavg_scores_the_same_at_one_moment_however_it_ends(digits):
    settings = {"topology": ds.ring(60), "link": ds.Link(LATENCY), "problem": digits}
    whole = simulate(ds.FedAvg(0.5, fraction=0.05), rounds=12, **settings)
    cut = simulate(ds.FedAvg(0.5, fraction=0.05), rounds=100, stop_s=whole.server_metrics.time_s.max(), **settings)
    assert whole.summary.accuracy[0] == cut.summary.accuracy[0] == whole.server_metrics.accuracy.iloc[-1]
    assert cut.summary.client_accuracy[0] < cut.summary.accuracy[0] - 0.1
    assert cut.metrics.client.max() < 60 and set(cut.server_metrics.site) == {"server"}
    served = cut.progress().merge(cut.server_metrics, on="round")
    assert len(served) == 12 and (served.loss_x == served.loss_y).all()


def test_to_target_and_stop_accuracy_name_one_moment_without_shared_rounds(digits):
    network = ds.Network(ds.complete(20), ds.Link(LATENCY), faults=[ds.Straggler([0, 1, 2, 3], 10)])
    settings = {"network": network, "problem": digits, "rounds": 30}
    whole = simulate(ds.GossipLearning(0.5), **settings)
    stopped = simulate(ds.GossipLearning(0.5), stop_accuracy=0.4, **settings)
    assert whole.to_target(accuracy=0.4).time_s[0] == stopped.summary.time_s[0] < whole.summary.time_s[0]
    assert stopped.progress().time_s.is_monotonic_increasing


def test_losing_clients_does_not_look_like_progress():
    def with_dead(count):
        network = ds.Network(ds.complete(6), ds.Link(0.05), faults=[ds.Crash(c, at_s=0.25) for c in range(count)])
        return simulate(ds.DGD(0.1), network=network, problem=ds.Quadratic(centres(6) + 1), rounds=40)

    none, half, everyone = map(with_dead, (0, 3, 6))
    assert [run.summary.clients_up[0] for run in (none, half, everyone)] == [6, 3, 0]
    assert half.summary.regret[0] > none.summary.regret[0]
    assert half.summary.regret[0] == pytest.approx(half.metrics.query("round == 40").regret.mean())
    assert half.summary.regret_per_round[0] == pytest.approx(half.summary.regret[0] / 40)
    assert half.plot("regret", x="time").axes[0].lines[0].get_ydata()[-1] == pytest.approx(half.summary.regret[0])
    assert " up " in str(half).splitlines()[0] + " " and " up " not in str(none).splitlines()[0] + " "
    assert everyone.summary[["status", "stopped_by"]].iloc[0].tolist() == ["all_down", "crashes"]
    assert everyone.summary[["loss", "regret", "regret_per_round"]].isna().all(axis=None)
    assert "No client was up at the end" in " ".join(str(everyone).split())


@pytest.mark.parametrize("method", [ds.FedAvg(), ds.FedBuff()])
def test_rounds_that_a_dead_server_never_held_are_not_counted(method):
    network = ds.Network(ds.ring(4), ds.Link(0.05), faults=[ds.Crash("server", at_s=0.5)])
    with pytest.warns(ds.DesimWarning, match="server went down"):
        run = simulate(method, network=network, rounds=50)
    assert run.summary.rounds[0] <= run.server_metrics["round"].max() + 1 < 20


class BelowZero(ds.Problem):
    dimension = 1

    def loss(self, client, x):
        return (x[0] - 1) ** 2 - 5

    def gradient(self, client, x):
        return 2 * (x - 1)


def test_a_loss_below_zero_can_be_a_target():
    assert simulate(ds.DGD(0.25), problem=BelowZero()).to_target(loss=0.5**4 - 5)["round"][0] == 2


def test_messages_under_way_at_the_end_are_not_lost():
    run = simulate(ds.DGD(), link=ds.Link(0.2, loss=0.3), stop_s=1.5)
    reasons = run.events.query("kind == 'drop'").reason.value_counts()
    assert reasons["run_ended"] > 0
    for table in (run.summary, run.traffic()):
        assert (table.lost[0], table.dropped[0]) == (reasons["loss"], reasons.sum())


def test_gradients_count_minibatches():
    problem = ds.Logistic(ds.digits([3, 8]), batch_size=16)
    dgd, fedavg = (simulate(each, problem=problem, rounds=3) for each in (ds.DGD(), ds.FedAvg(local_epochs=2)))
    assert dgd.summary.gradients[0] == 5 * 3
    assert fedavg.summary.gradients[0] == 3 * np.ceil(2 * fedavg.clients.records / 16).sum()


def test_rounds_that_take_no_time_get_a_point_each():
    settings = {"problem": ds.Logistic(ds.digits([3, 8])), "compute_s": 0}
    run = simulate(ds.GossipLearning(0.05, rest_s=0), **settings)
    assert run.curve()["round"].tolist() == list(range(1, 11)) and not run.curve().time_s.any()
    endless = simulate(ds.DGD(0.1), rounds=10**6, stop_accuracy=0.8, **settings)
    assert endless.summary.rounds[0] < 100 and endless.summary.accuracy[0] >= 0.8


def test_a_server_that_never_reports_leaves_the_result_to_the_clients():
    def body(client):
        yield client.sleep(1)
        client.report(np.full(3, client.id))

    def serve(self, server):
        yield server.sleep(0.5)

    run = simulate(algorithm(body, serve=serve))
    assert run.server_metrics.empty and run.summary.loss[0] == pytest.approx(run.metrics.loss.mean())


def test_a_small_loss_is_exact_after_a_huge_one():
    curve = Curve(2, [0, 1], {"loss": 1e20})
    for client in (0, 1):
        curve.report(client, {"loss": 1e-20})
        curve.mark()
    assert curve.take(["loss"])["loss"].tolist() == [5e19, 1e-20]


def test_memory_does_not_grow_with_the_points(monkeypatch):
    from desim.engine.simulation import simulate as play
    from desim.planning import Plan

    for name in ("results._PART_ROWS", "results._POINTS_HELD", "rows._PART_ROWS"):
        monkeypatch.setattr(f"desim.measure.{name}", 64)
    for module in ("engine.wire.flights", "trace.waits"):
        monkeypatch.setattr(f"desim.{module}.PART_BYTES", 4096)

    def peak_bytes(rounds):
        network = ds.Network(ds.ring(3), ds.Link(LATENCY))
        setup = Plan(ds.Scenario(network, ds.Quadratic(centres(3)), {"a": ds.FedAvg()}, rounds), 0).setups[0]
        tracemalloc.start()
        play(setup)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(5)
    assert peak_bytes(240) < 1.5 * peak_bytes(60)


def test_a_curve_that_was_not_stored_is_worked_out_alike(tmp_path):
    network = ds.Network(ds.ring(5), ds.Link(LATENCY, 0.1), faults=[ds.Churn(2, 0.5)])
    algorithms = {"dgd": ds.DGD(), "fedavg": ds.FedAvg()}
    run = ds.run(ds.Scenario(network, ds.Quadratic(centres(5)), algorithms, 20), tmp_path, overview=False)
    stored = run.curve()
    for part in (tmp_path / "curve").iterdir():
        part.unlink()
        del run.info["parts"][f"curve/{part.name}"]
    all_reported_s = run.metrics.groupby(["algorithm", "client"]).time_s.min().max()
    stored, again = (
        table[table.time_s >= all_reported_s].drop(columns="gradients").reset_index(drop=True)
        for table in (stored, run.curve())
    )
    assert len(stored) > 50
    pd.testing.assert_frame_equal(again, stored)


def test_a_folder_of_format_1_has_a_curve():
    run = ds.load(Path(__file__).parents[1] / "trace" / "version_1")
    curve = run.curve()
    assert curve.gradients.isna().all() and run.server_metrics.empty
    for row in run.summary.itertuples():
        own, metrics = curve[curve.algorithm == row.algorithm], run.metrics[run.metrics.algorithm == row.algorithm]
        assert (own.time_s.diff().dropna() > 0).all()
        assert own[["time_s", "bytes", "clients_up"]].iloc[-1].tolist() == [row.time_s, row.bytes, 4]
        assert own.loss.iloc[-1] == pytest.approx(metrics.groupby("client").loss.last().mean())
    assert run.to_target(loss=10).reached.all() and "regret/round" in str(run)
