import numpy as np
import pandas as pd
import pytest
from support import algorithm, centres, rows, simulate

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")
SITES = ("a", "b", "c", "d")


def counting(client):
    for t in client.rounds():
        yield client.sleep(1)
        client.report(np.full(3, t + client.id), **({"mean": np.float32(10 * t)} if t % 2 == 0 else {}))


def test_measures_reach_every_table_plot_and_page(tmp_path):
    name = "top.5 <b> $x$"

    def scenario(rounds: int = 5):
        evaluation = ds.Evaluation(clients=["b", 3], metrics={name: lambda x: x[0], "time": lambda x: x[0] > 0 or 0})
        algorithms = {"dgd": ds.DGD(), "counting": algorithm(counting)}
        return ds.Scenario(
            ds.Network(ds.ring(4), sites=SITES), ds.Quadratic(centres(4)), algorithms, rounds, evaluation=evaluation
        )

    run = ds.run(scenario, tmp_path / "run", overview=False)
    assert run.info["measures"] == [name, "time", "mean"] and set(run.metrics.site) == {"b", "d"}
    curve, metrics = (table.query("algorithm == 'counting'") for table in (run.curve(), run.metrics))
    assert curve[name].tolist() == [0, 3, 4, 5, 6, 7]
    np.testing.assert_array_equal(curve["mean"], [np.nan, np.nan, 20, 20, 40, 40])
    np.testing.assert_array_equal(metrics.query("client == 1")["mean"], [np.nan, 20, np.nan, 40, np.nan])
    np.testing.assert_array_equal(run.summary["mean"], [np.nan, 40])
    assert run.plot("mean", x="round").axes[0].lines[0].get_xydata().tolist() == [[2, 20], [4, 40]]
    run.plot(name).draw_without_rendering()
    assert name in str(run) and "top.5 &lt;b&gt;" in run._repr_html_()
    for table in ("metrics", "curve"):  # The first algorithm's parts were written before the name was known.
        assert pd.read_parquet(tmp_path / "run" / table)["mean"].max() == 40

    both = ds.compare([run, ds.run(scenario, knobs={"rounds": 7})])
    assert both.intervals().query("result == 'mean'")["mean"].tolist() == [40, 60]
    assert both.plot("mean", x="rounds").axes[0].lines[0].get_ydata().tolist() == [40, 60]
    assert name in str(both) and "top.5 &lt;b&gt;" in both._repr_html_()


def test_a_measure_is_inert_even_if_it_writes_to_the_model():
    plain = simulate(ds.DGD())
    measured = simulate(ds.DGD(), evaluation=ds.Evaluation(metrics={"wipe": lambda x: x.fill(0) or 0, "sum": np.sum}))
    pd.testing.assert_frame_equal(plain.events, measured.events)
    assert measured.summary["sum"][0] == pytest.approx(plain.models["a"].sum(axis=1).mean())


@pytest.mark.parametrize("fails_from", [0, 0.01])
def test_a_measure_that_raises_names_itself_and_its_line(fails_from):
    def fragile(x):
        return {}["missing"] if np.abs(x).max() >= fails_from else 0

    with pytest.raises(ds.DesimError, match=r"(?s)^the metric 'fragile' failed: KeyError.*test_own_measures.py, line"):
        simulate(ds.DGD(), evaluation=ds.Evaluation(metrics={"fragile": fragile}))


@pytest.mark.parametrize(
    ("measures", "words"),
    [({"loss": 1}, "'my_loss'"), ({"g": np.ones(2)}, "one number"), ({"g": "1"}, "not str"), ({"sum": 1}, "already")],
)
def test_a_bad_report_names_the_cause(measures, words):
    def body(client):
        yield client.sleep(1)
        client.report(client.initial_model, **measures)

    with pytest.raises(ds.DesimError, match=f"(?s){words}.*line"):
        simulate(algorithm(body), evaluation=ds.Evaluation(metrics={"sum": np.sum}))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"clients": []}, "empty"),
        ({"clients": [9]}, "no client 9"),
        ({"clients": ["server"]}, "server"),
        ({"metrics": [np.sum]}, "a dict"),
        ({"metrics": {"a": 1}}, "a function"),
        ({"metrics": {"Accuracy": np.sum}}, "desim's columns"),
        ({"metrics": {"a": lambda x: None}}, "one number"),
    ],
)
def test_a_bad_evaluation_names_the_cause(settings, words):
    with pytest.raises(ds.DesimError, match=words):
        simulate(ds.DGD(), evaluation=ds.Evaluation(**settings))


def logistic(**options):
    return ds.Logistic(ds.digits([3, 5, 8]), ds.Dirichlet(1), ridge=0.1, **options)


PROBLEMS = {
    "quadratic": lambda: ds.Quadratic(centres(4)),
    "drifting": lambda: ds.DriftingQuadratic(centres(4), drift=0.3),
    "completion": lambda: ds.MatrixCompletion(centres(4), entries=5),
    "logistic": lambda: logistic(held_out=0.3),
    "streamed": lambda: ds.Streamed(logistic(), records=5),
    "neural": lambda: ds.Neural(ds.mlp(4), ds.digits([3, 8]), held_out=0.2),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_clients_losses_average_to_the_global_one(name):
    def body(client):
        x = client.initial_model + 0.1 * client.shared_rng(0).normal(size=client.initial_model.shape)
        for _ in client.rounds():
            client.report(x, local=(yield client.loss(x)))

    run = simulate(algorithm(body), ds.ring(4), problem=PROBLEMS[name](), rounds=2, evaluation=ds.Evaluation(2))
    assert run.metrics.local.nunique() == 4
    assert run.summary.local[0] == pytest.approx(run.summary.loss[0], rel=1e-5)
    minibatches = np.ceil(run.clients.records / 32) if name in ("logistic", "neural") else np.ones(4)
    np.testing.assert_allclose(rows(run, "compute").groupby("client").duration_s.mean(), 0.05 * minibatches)
    assert run.summary.gradients[0] == 0


@pytest.mark.parametrize(("reads_loss", "guarantee"), [(False, "proved"), (True, "none")])
def test_reading_a_loss_ends_a_proof_and_reporting_a_number_does_not(reads_loss, guarantee):
    def body(client):
        x = client.initial_model
        for _ in client.rounds():
            g = yield client.private_gradient(x, noise_multiplier=5)
            client.report(x, seen=(yield client.loss(x)) if reads_loss else g[0])

    run = simulate(algorithm(body), rounds=2)
    assert {run.summary.guarantee[0], *ds.privacy_ledger(run).guarantee} == {guarantee}


@pytest.mark.parametrize("method", [ds.DGD(0.5), ds.FedAvg(0.5)])
def test_held_out_accuracy_is_that_of_each_clients_own_records(method):
    problem, network = logistic(held_out=0.25), ds.Network(ds.ring(4), ds.Link(0.01))
    run = simulate(method, network=network, problem=problem, rounds=3)
    partition, data = problem.build(network.sites, 0).partition, problem.data
    assert sorted(np.concatenate([*partition.rows, *partition.held_out])) == list(range(len(data.targets)))
    held = np.array([len(each) for each in partition.held_out])
    np.testing.assert_allclose(held, 0.25 * (held + run.clients.records), atol=0.5)

    def accuracies(models):
        scores = (
            data.features[own].reshape(len(own), -1) @ x.reshape(-1, 3)
            for own, x in zip(partition.held_out, models, strict=True)
        )
        return [
            np.mean(each.argmax(axis=1) == data.targets[own])
            for each, own in zip(scores, partition.held_out, strict=True)
        ]

    for point, models in ((0, 0 * run.models["a"]), (-1, run.models["a"])):
        row, expected = run.curve().iloc[point], accuracies(models)
        assert [row.own_accuracy, row.worst_accuracy] == pytest.approx([np.mean(expected), min(expected)])
    assert run.summary.worst_accuracy[0] == run.progress().worst_accuracy.iloc[-1] == pytest.approx(min(expected))
    assert "worst" in str(run).splitlines()[0]
