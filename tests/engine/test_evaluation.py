import numpy as np
import pandas as pd
import pytest
from support import algorithm, centres, simulate

import desim as ds


def test_metrics_follow_their_definitions():
    points, reported = centres(4) + 2, {}

    def body(client):
        for t in client.rounds():
            yield client.sleep(client.rng.random())
            reported[client.id, t] = x = client.rng.normal(size=3)
            client.report(x)

    def total_loss(x):
        return 0.5 * ((x - points) ** 2).sum()

    run = simulate(algorithm(body), ds.ring(4), problem=ds.Quadratic(points, ds.L2Ball(1)), rounds=6)
    best = total_loss(points.mean(axis=0) / np.linalg.norm(points.mean(axis=0)))
    assert len(run.metrics) == 24
    for row in run.metrics.itertuples():
        x = reported[row.client, row.round]
        played = [np.zeros(3)] + [reported[row.client, t] for t in range(1, row.round)]
        assert row.loss == pytest.approx(total_loss(x) / 4)
        assert row.regret == row.static_regret == pytest.approx(sum(total_loss(z) - best for z in played))
        assert row.violation == pytest.approx(max(0, np.linalg.norm(x) - 1))
        mean = np.mean([reported[client, row.round] for client in range(4)], axis=0)
        assert row.consensus_error == pytest.approx(np.linalg.norm(x - mean))
    assert run.summary.regret[0] == pytest.approx(run.metrics.query("round == 6").regret.mean())
    assert run.metrics[["accuracy", "epsilon"]].isna().all().all()


def test_measuring_changes_no_event_and_sparse_measuring_leaves_regret_null():
    settings = {"link": ds.Link(ds.Exponential(0.1), loss=0.2), "problem": ds.Logistic(ds.digits([3, 8])), "rounds": 10}
    dense = simulate(ds.DGD(), **settings)
    sparse = simulate(ds.DGD(), **settings, evaluation=ds.Evaluation(every=4, clients=2))
    pd.testing.assert_frame_equal(dense.events, sparse.events)
    assert sorted(set(sparse.metrics["round"])) == [4, 8, 10] and sparse.metrics.regret.isna().all()
    assert sorted(set(sparse.metrics.client)) == sparse.info["algorithms"][0]["evaluation"]["clients"]
    shared = sparse.metrics.merge(dense.metrics, on=["client", "round"])
    np.testing.assert_allclose(shared[["loss_x", "consensus_error_x"]], shared[["loss_y", "consensus_error_y"]])


@pytest.mark.parametrize("step", [2.5, 1e200])
def test_a_diverging_algorithm_is_reported_while_the_others_finish(step):
    algorithms = {"wild": ds.DGD(step), "calm": ds.DGD(0.1)}
    run = ds.run(ds.Scenario(ds.Network(ds.ring(5), ds.Link(0.1)), ds.Quadratic(centres(5)), algorithms))
    assert run.summary.status.tolist() == ["diverged", "complete"] and run.status == "complete"
    assert run.summary.loss.isna().tolist() == [True, False]


@pytest.mark.parametrize("read_only_view", [False, True])
def test_a_reported_model_does_not_change_afterwards(read_only_view):
    def body(client):
        x = np.ones(3)
        yield client.sleep(1)
        client.report(np.broadcast_to(x, 3) if read_only_view else x)
        x += 1

    assert (simulate(algorithm(body), rounds=1).models["a"] == 1).all()
