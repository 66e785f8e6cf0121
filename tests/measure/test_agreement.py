"""On random scenarios, every figure agrees with the others, and with a recomputation from the reported models.

DESIM_CURVE_CASES=1000 runs more of them.
"""

import dataclasses
import os

import numpy as np
import pandas as pd
import pytest

import desim as ds
from desim.data.dataset import Dataset

# In case 24 two rounds end at one instant. In 210 a server reports again before its measured model has been scored.
CASES = [*range(int(os.environ.get("DESIM_CURVE_CASES", 10))), 24, 210]
pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")

_rng = np.random.default_rng(0)
FEATURES = _rng.normal(size=(160, 6))
TARGETS = (FEATURES @ _rng.normal(size=6) + _rng.normal(size=160) > 0).astype(np.int64)
TRAINING = 120  # Any number of clients from 2 to 6 gets equal shares, so the global loss is the plain mean.
DATA = Dataset("toy", FEATURES[:TRAINING], TARGETS[:TRAINING], FEATURES[TRAINING:], TARGETS[TRAINING:], ("no", "yes"))


class ReportsEarly(ds.Algorithm):
    """It reports twice a round, and neither time at the round's end."""

    asynchronous = True

    def run(self, client):
        x = client.initial_model
        for _ in client.rounds():
            for _ in range(2):
                x = x - 0.3 * (yield client.gradient(x))
                client.report(x)
            yield client.sleep(0.3 * client.rng.random())


ALGORITHMS = [
    lambda: ds.FedAvg(0.3, fraction=0.5),
    lambda: ds.GossipLearning(0.3),
    lambda: ds.DGD(0.3),
    lambda: ds.FedBuff(0.3),
    lambda: ds.FedAvg(0.3),
    lambda: ds.SCAFFOLD(0.3, fraction=0.5),
    lambda: ds.LocalSGD(0.3, local_steps=2, retries=1),
    lambda: ds.Swarm(0.3, sync_batches=2, retries=1),
    lambda: ds.RotatingDPFedAvg(0.3),
    ReportsEarly,
]


def random_scenario(case):
    rng = np.random.default_rng(case)
    clients, algorithm = int(rng.integers(2, 7)), ALGORITHMS[case % len(ALGORITHMS)]()
    someone, at_s = (lambda: int(rng.integers(clients))), lambda: float(rng.uniform(0.01, 1.5))
    faults = [
        ds.Crash(someone(), at_s=at_s()),
        ds.Crash(someone(), at_s=at_s(), back_s=1.5 + at_s()),
        ds.Churn(2, 0.5, keep_state=bool(rng.integers(2))),
        ds.Join(someone(), at_s=at_s()),
        ds.Straggler([someone()], 5),
        *([ds.Crash("server", at_s=at_s(), back_s=1.5 + at_s())] if hasattr(algorithm, "serve") else []),
    ]
    link = ds.Link(ds.LogNormal(0.04, 0.5) if rng.random() < 0.7 else 0.05, loss=rng.choice([0, 0.2]))
    network = ds.Network(ds.complete(clients), link, faults=[fault for fault in faults if rng.random() < 0.3])
    sample = [None, None, int(rng.integers(1, clients)), [someone(), someone()]][rng.integers(4)]
    return ds.Scenario(
        network,
        ds.Logistic(DATA, ds.IID(), batch_size=4),
        {"a": algorithm},
        rounds=int(rng.integers(3, 12)),
        evaluation=ds.Evaluation(int(rng.choice([1, 1, 3])), sample, {"norm": np.linalg.norm}),
        stop_s=at_s() + 0.3 if rng.random() < 0.3 else None,
    )


def scores(x):
    margins = (FEATURES[:TRAINING] @ x) * (2 * TARGETS[:TRAINING] - 1)
    right = (FEATURES[TRAINING:] @ x > 0) == TARGETS[TRAINING:]
    return np.array([np.logaddexp(0, -margins).mean(), right.mean(), np.sqrt(x @ x)])


def recomputed(run, reports, time_s, is_end):
    """The definition, the slow way."""
    clients, evaluation = len(run.clients), run.info["algorithms"][0]["evaluation"]
    past = run.events[run.events.time_s <= time_s]
    last_change = past[past.kind.isin(["crash", "pause", "absent", "recover"])].groupby("client").kind.last()
    up = [client for client in range(clients) if last_change.get(client, "recover") == "recover"]
    so_far = [report for report in reports if report[0] <= time_s]
    models = {}
    for _, node, round, x in so_far:
        if is_end or round % evaluation["every"] == 0 or round == run.info["settings"]["rounds"]:
            models[node] = x
    own = [scores(models.get(client, np.zeros(6))) for client in evaluation["clients"] if client in up]
    own = np.mean(own, axis=0) if own else np.full(3, np.nan)
    result = scores(models.get(clients, np.zeros(6))) if any(node == clients for _, node, _, _ in so_far) else own
    if is_end and not so_far:
        result = own = np.full(3, np.nan)
    sends = (run.events if is_end else past).query("kind == 'send'")
    computes = past[past.kind == "compute"]
    slowdowns = dict(zip(*(past[past.kind == "slowdown"][name] for name in ("client", "slowdown")), strict=True))
    gradients = (computes.duration_s / 0.05 / computes.client.map(slowdowns).fillna(1)).sum()
    return [*result, own[1], len(up), sends["bytes"].sum(), gradients, max((r[2] for r in so_far), default=0)]


COLUMNS = ["loss", "accuracy", "norm", "client_accuracy", "clients_up", "bytes", "gradients", "round"]


@pytest.mark.parametrize("case", sorted(set(CASES)))
def test_all_figures_agree(case, monkeypatch):
    reports, report = [], ds.Client.report

    def noted(client, x):
        reports.append((client.time_s, client.id, client.round, np.array(x)))
        report(client, x)

    scenario = random_scenario(case)
    with monkeypatch.context() as patch:
        patch.setattr(ds.Client, "report", noted)
        run = ds.run(scenario, seed=case)
    curve, summary = run.curve(), run.summary.rename(columns={"rounds": "round"}).iloc[0]

    assert curve.time_s.iloc[0] == 0 and (curve.time_s.diff().dropna() > 0).all()
    assert run.progress().time_s.is_monotonic_increasing
    shared = [name for name in curve if name != "algorithm"]
    np.testing.assert_array_equal(curve[shared].iloc[-1].to_numpy(float), summary[shared].to_numpy(float))
    assert summary.status == ("complete" if summary.clients_up else "all_down")

    # Between its points too, so that no change lacks a point.
    rng = np.random.default_rng(case)
    for time_s in [*rng.choice(curve.time_s, 3), *rng.uniform(0, summary.time_s, 3), summary.time_s]:
        point = curve[curve.time_s <= time_s].iloc[-1]
        expected = recomputed(run, reports, time_s, time_s == summary.time_s)
        checked = len(COLUMNS) if time_s == point.time_s else COLUMNS.index("bytes")
        np.testing.assert_allclose(point[COLUMNS[:checked]].to_numpy(float), expected[:checked], rtol=1e-9)

    if len(run.progress()):
        name = str(rng.choice(["accuracy", "norm"]))
        times_s, drawn = run.plot(name, x="time").axes[0].lines[0].get_data()
        at = pd.merge_asof(pd.DataFrame({"time_s": np.asarray(times_s) * (1 + 1e-12)}), curve, on="time_s")
        np.testing.assert_array_equal(drawn, at[name])
        np.testing.assert_array_equal([times_s[-1], drawn[-1]], [summary.time_s, summary[name]])

    earlier = curve.iloc[:-1].dropna(subset="accuracy")
    if len(earlier):
        target = rng.choice(earlier.accuracy)
        first = earlier[earlier.accuracy >= target - 1e-12].iloc[0]
        stopped = ds.run(dataclasses.replace(scenario, stop_accuracy=target), seed=case)
        assert stopped.summary.stopped_by[0] == "accuracy"
        assert stopped.summary.accuracy[0] == pytest.approx(first.accuracy)
        ending = stopped.summary.rename(columns={"rounds": "round"})
        for table in (run.to_target(accuracy=target), stopped.to_target(accuracy=target), ending):
            for name in ("time_s", "round", "bytes", "gradients"):
                assert table[name][0] == first[name], name
