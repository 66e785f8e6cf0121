"""How far one record or client can move what is sent, measured on neighbouring files against what the ledger has."""

from itertools import combinations

import numpy as np
import pytest
import torch
from support import algorithm, rows, simulate
from torch import nn

import desim as ds
from desim.client.turn import Turn
from desim.compute.masking import Mask
from desim.privacy import accounting
from desim.privacy.release import Release
from desim.problems.base import Batch
from desim.problems.batched_modules import BatchedTorchBackend
from desim.problems.tasks import Task

PUBLIC = {"bounds": {"dose": (0, 10), "age": (20, 80)}, "categorical": {"smoker": ["no", "yes"]}}
# Counts are public, so a record that is removed stays as a blank one, whose features and gradient are zero.
OUTLIER, OPPOSITE, BLANK = "1e6,50,,1", "1e6,50,,0", ",,,1"


def table(folder, changed, settings=PUBLIC):
    """Three sites of eight records. `changed` takes the place of site 1's first ones."""
    lines = [f"{n % 7 or ''},{25 + 2 * n},{['no', 'yes'][n % 3 % 2]},{n % 2}" for n in range(24)]
    lines[8 : 8 + len(changed)] = changed
    path = folder / "patients.csv"
    path.write_text("\n".join(["site,dose,age,smoker,ill", *(f"{n // 8},{line}" for n, line in enumerate(lines))]))
    return ds.read_data(path, target="ill", owner="site", missing="fill", test_share=0, **settings)


def first_messages(monkeypatch, method, problem, noise):
    """The run, and each client's first message that data can reach, when every draw of noise is `noise`."""
    sent, draws, seal = {}, [], Turn.seal
    rounds = 2 if isinstance(method, ds.DPPSGD) else 1  # It sends before it steps.

    def tapped(self, values):
        message = seal(self, values)
        if message.round == rounds:
            sent.setdefault(message.src, np.concatenate([np.ravel(value) for value in values.values()]))
        return message

    with monkeypatch.context() as patch:
        patch.setattr(Turn, "seal", tapped)
        patch.setattr(Release, "standard_noise", lambda self, rng, size: draws.append(size) or np.full(size, noise))
        run = simulate(method, ds.complete(3), problem=problem, rounds=rounds, evaluation=ds.Evaluation(9))
    assert len(draws) == rows(run, "release").releases.sum()
    return run, sent


def share_of_allowance(monkeypatch, method, problems):
    """The shift of client 1's message in units of its noise, over the shift that the ledger allows for."""
    run, first = first_messages(monkeypatch, method, problems[0], 0.0)
    noised = first_messages(monkeypatch, method, problems[0], 1.0)[1]
    other, second = first_messages(monkeypatch, method, problems[1], 0.0)
    assert run.summary.guarantee[0] == other.summary.guarantee[0] == "proved"
    assert run.events.equals(other.events)  # Times and sizes tell nothing.
    for client in first.keys() & {0, 2}:
        np.testing.assert_array_equal(first[client], second[client])
    release = rows(run, "release").query("client == 1").iloc[0]
    shift = np.linalg.norm(first[1] - second[1], 2 if release.mechanism == "gaussian" else 1)
    shift /= np.abs(noised[1] - first[1]).max()
    if release.sampling_rate == 1:
        measured = ((Release(release.mechanism, 1 / shift, clip=1.0), 1),)
        assert accounting.pld(measured, 1e-5, "add_remove") <= run.summary.epsilon[0] * 1.001
    return shift * release.noise_multiplier / (2 if method.adjacency == "replace_one" else 1)


def from_afar(clipping, adjacency):
    """One step from a model that is not zero, which is where a clipped model can move furthest."""

    def body(client):
        start = np.array([-5e-6, 0, 0, 0]) if clipping == "model" else client.initial_model
        client.broadcast(x=(yield client.private_train(start, 1, epsilon=1, clip=1e-6, clipping=clipping)))
        client.report(start)

    return algorithm(body, adjacency=adjacency)


def sending_its_gradient(**settings):
    def body(client):
        client.broadcast(g=(yield client.private_gradient(client.initial_model, **settings)))
        client.report(client.initial_model)

    return body


def by_gradient(adjacency, **settings):
    return algorithm(sending_its_gradient(**settings), adjacency=adjacency)


METHODS = {
    "gaussian": lambda a: ds.PrivateDSGD(1.0, adjacency=a),
    "laplace": lambda a: ds.PrivateDSGD(1.0, mechanism="laplace", adjacency=a),
    "sampled": lambda a: by_gradient(a, noise_multiplier=3, batch_size=7),
    "robust": lambda a: ds.RobustDPDOPFO(1.0, adjacency=a),
    "examples": lambda a: ds.FedAvg(epsilon=1, adjacency=a),
    "rotating": lambda a: ds.RotatingDPFedAvg(epsilon=1, adjacency=a),
    "differences": lambda a: ds.FedAvg(epsilon=1, clipping="difference", adjacency=a),
    "models": lambda a: from_afar("model", a),
    # With so small a step, no gradient depends on the steps before it.
    "round epsilon": lambda a: ds.DPPSGD(round_epsilon=1, clip=1, adjacency=a),
    "local steps": lambda a: ds.PrivateDSGD(1.0, step=1e-20, local_steps=3, optimizer=ds.SGD(0.9), adjacency=a),
    "epochs": lambda a: ds.RotatingDPFedAvg(1e-20, epsilon=1, turns=1, local_epochs=2, proximal=1, adjacency=a),
}


@pytest.mark.parametrize("adjacency", ["add_remove", "replace_one"])
@pytest.mark.parametrize("kind", METHODS)
def test_the_worst_neighbour_takes_all_of_the_allowance_and_no_more(monkeypatch, tmp_path, kind, adjacency):
    records = 8 if kind in ("differences", "models") else 1
    worlds = [[OUTLIER] * records, [BLANK if adjacency == "add_remove" else OPPOSITE] * records]
    problems = [ds.Logistic(table(tmp_path, world), constraint=ds.L2Ball(1e9)) for world in worlds]
    assert share_of_allowance(monkeypatch, METHODS[kind](adjacency), problems) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("adjacency", ["add_remove", "replace_one"])
@pytest.mark.parametrize("colluders", [0, 1])
def test_under_masks_the_worst_neighbour_takes_all_of_the_allowance(monkeypatch, tmp_path, colluders, adjacency):
    """The messages' covariance is read off the messages, a source of noise at a time. Client 2 is the colluder."""
    method = ds.PrivateDSGD(1.0, masks=ds.Masks(colluders, ratio=2), adjacency=adjacency)
    worlds = [OUTLIER, BLANK if adjacency == "add_remove" else OPPOSITE]
    problems = [ds.Logistic(table(tmp_path, [world]), constraint=ds.L2Ball(1e9)) for world in worlds]
    draw, honest = Mask.draw, range(3 - colluders)

    def heard(problem, noise=0.0, pair=()):
        def one_pair(mask, size):
            partners = [other for other in mask.partners if {mask.client, other} == set(pair)]
            return np.sign(draw(mask._replace(partners=partners), size)) * mask.ratio

        monkeypatch.setattr(Mask, "draw", one_pair)
        run, sent = first_messages(monkeypatch, method, problem, noise)
        return run, np.array([sent[client] for client in honest])

    run, quiet = heard(problems[0])
    other, moved = heard(problems[1])
    assert run.summary.guarantee[0] == "proved" and run.events.equals(other.events)
    own = np.diag((heard(problems[0], 1.0)[1] - quiet)[:, 0])
    masks = [(heard(problems[0], pair=pair)[1] - quiet)[:, 0] for pair in combinations(honest, 2)]
    sources, shift = np.vstack([own, *masks]), moved - quiet
    mu = np.sum(shift * np.linalg.solve(sources.T @ sources, shift)) ** 0.5
    assert accounting.gaussian_epsilon(1 / mu, 1e-5) == pytest.approx(run.summary.epsilon[0], rel=1e-5)


def with_torch():
    return nn.Sequential(nn.Linear(4, 3), nn.ELU(), nn.Linear(3, 2))


@pytest.mark.parametrize(
    "problem",
    [
        lambda data: ds.Streamed(ds.Logistic(data, intercept=True), records=8),
        lambda data: ds.Neural(ds.mlp(), data),
        lambda data: ds.Neural(with_torch, data),
    ],
)
def test_other_problems_stay_within_the_allowance(monkeypatch, tmp_path, problem):
    problems = [problem(table(tmp_path, [line])) for line in (OUTLIER, OPPOSITE)]
    assert 0.4 < share_of_allowance(monkeypatch, by_gradient("replace_one", epsilon=1), problems) < 1 + 1e-5


def with_batch_norm():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))


def test_a_client_stays_within_the_allowance_with_adamw_and_its_own_batch_norm(monkeypatch, tmp_path):
    worlds = [table(tmp_path, [line] * 7) for line in (OUTLIER, OPPOSITE)]
    problems = [ds.Neural(with_batch_norm, data, batch_norm="local") for data in worlds]
    method = ds.FedAvg(1, epsilon=1, clipping="difference", optimizer=ds.AdamW(), adjacency="replace_one")
    assert 0.4 < share_of_allowance(monkeypatch, method, problems) < 1 + 1e-5


class Pulled(ds.Problem):
    dimension = 2

    def __init__(self, pull):
        self.pulls = [1, pull, 1]

    def loss(self, client, x):
        return self.pulls[client] * x.sum()

    def gradient(self, client, x):
        return np.full(2, self.pulls[client])


def test_a_problem_of_ones_own_takes_all_of_the_allowance(monkeypatch):
    method = by_gradient("replace_one", epsilon=1)
    assert share_of_allowance(monkeypatch, method, [Pulled(1e6), Pulled(-1e6)]) == pytest.approx(1)


class InOrder(ds.Split):
    def assign(self, data, sites, rng):
        return np.array_split(np.arange(len(data.targets)), len(sites))


def test_a_text_stays_within_the_allowance(monkeypatch, tmp_path):
    def problem(middle):  # Client 1's first record, but for the character that it shares with the one before.
        (tmp_path / "text").write_text(f"ababababa{middle}ababababababa")
        return ds.Neural(
            ds.transformer(8, layers=1), ds.text(tmp_path / "text", 4, test_share=0, alphabet="abc"), split=InOrder()
        )

    assert (
        0
        < share_of_allowance(monkeypatch, by_gradient("replace_one", epsilon=1), [problem("bab"), problem("ccc")])
        < 1 + 1e-5
    )


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"categorical": PUBLIC["categorical"]}, "Standardizing 'dose', 'age' .* bounds={'dose'"),
        ({"categorical": PUBLIC["categorical"], "standardize": False}, "Gaps in 'dose' .* bounds={'dose'"),
        ({"categorical": "smoker", "bounds": (0, 80)}, "categories of 'smoker' .* categorical={'smoker'"),
    ],
)
def test_a_table_fitted_to_its_records_moves_other_clients_and_is_not_proved(monkeypatch, tmp_path, settings, remedy):
    sent = []
    for line in (OUTLIER, "1,50,no,1"):
        with pytest.warns(ds.DesimWarning, match=f"Not proved.*{remedy}"):
            problem = ds.Logistic(table(tmp_path, [line], settings))
            run, messages = first_messages(monkeypatch, ds.PrivateDSGD(1.0), problem, 0.0)
        sent.append(messages[0])
    assert not np.array_equal(*sent)
    assert run.summary.guarantee[0] == "none" and run.summary.epsilon.isna().all() and run.metrics.epsilon.isna().all()
    assert set(ds.privacy_ledger(run.folder).guarantee) == {"none"}
    assert "Not proved" in run.info["warnings"][0] and "Not proved" in " ".join(str(run).split())


def hostile_objectives():
    features = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    features[:3] = np.array([[np.inf], [3e38], [1e-25]])
    none = features[:0], np.zeros(0, np.int64)
    owners = np.arange(8) // 4
    classes = ds.Dataset("classes", features, np.arange(8) % 2, *none, ("a", "b"), owners)
    numbers = ds.Dataset("numbers", features, np.where(np.arange(8) == 2, 1e30, 1.0), *none, None, owners)
    yield from (ds.Logistic(classes), ds.LeastSquares(numbers), ds.Neural(ds.mlp(), classes))
    yield from (
        ds.Neural(ds.mlp(), numbers),
        ds.Neural(with_torch, classes),
        ds.Neural(with_torch, classes, loss_records=1),
    )
    centres = [[1.7e308, -1.7e308], [1, 2]]
    yield from (ds.Quadratic(centres), ds.DriftingQuadratic(centres))
    yield ds.MatrixCompletion(centres, ds.NuclearBall(1), entries=4)


@pytest.mark.parametrize("problem", list(hostile_objectives()), ids=lambda problem: type(problem).__name__)
@np.errstate(all="ignore")
def test_a_record_that_overflows_stays_within_the_clip(problem):
    objective = problem.build(["0", "1"], 0)
    if getattr(problem, "loss_records", None) == 1:  # The backend of a GPU.
        objective.backend = BatchedTorchBackend(with_torch(), Task(nn.functional.cross_entropy), torch.device("cpu"), 0)
    own = np.arange(objective.records[0])
    batches = [Batch(0, 1, part, 0) for part in (own, *own[:, None])] + [Batch(1, 1, own[:1], 0)]
    for norm, shift in ((1, 0.5), (2, 0.5), (2, -1e308), (2, np.nan)):
        models = np.tile(objective.initial_model + shift, (len(batches), 1))
        sums = objective.clipped_sums(models, batches, 0.1, norm)
        assert (np.linalg.norm(sums[1:], norm, axis=1) <= 0.1 * (1 + 1e-5)).all()
        np.testing.assert_allclose(sums[0], sums[1:-1].sum(axis=0), atol=1e-6)  # It spoils no other record.
        if shift == 0.5:
            assert sums[-1].any() and np.isfinite(objective.gradients(models, batches)[-1]).all()  # Nor another client.


class ScalesItself(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.register_buffer("centre", torch.tensor(torch.nan))

    def forward(self, x):
        if self.centre.isnan():
            self.centre.copy_(x.mean())
        return super().forward(x - self.centre)


class Remembers(nn.Linear):
    def __init__(self, share):
        super().__init__(4, 2)
        self.share, self.centre = share, 0

    def forward(self, x):
        centred, self.centre = x - self.share * self.centre, x.mean(0)
        return super().forward(centred)


def test_whatever_else_is_fitted_to_the_records_is_a_breach(tmp_path):
    def breaches(problem):
        return " ".join(problem.build(["0", "1", "2"], 0).breaches)

    data = table(tmp_path, [])
    assert "first records that it sees" in breaches(ds.Neural(ScalesItself, data))
    assert not breaches(ds.Neural(lambda: nn.LazyLinear(2), data))
    assert "keeps values from one batch" in breaches(ds.Neural(lambda: Remembers(1), data))
    assert not breaches(ds.Neural(lambda: nn.Sequential(Remembers(0), nn.Dropout()), data))
    assert "NuclearBall" in breaches(ds.MatrixCompletion(np.eye(5)))
    assert not breaches(ds.MatrixCompletion(np.eye(5), ds.NuclearBall(5)))
    rare = table(tmp_path, ["1,50,no,2"], PUBLIC | {"task": "classification"})
    assert "Only one record has the class '2'" in breaches(ds.Streamed(ds.Logistic(rare)))
    assert "Only one record" in breaches(ds.Neural(ds.mlp(), rare))
    classes = {"categorical": PUBLIC["categorical"] | {"ill": [3, 2, 1, 0]}}
    listed = table(tmp_path, ["1,50,no,2"], PUBLIC | classes)
    assert (listed.breaches, listed.classes, listed.targets[7:9].tolist()) == ((), tuple("3210"), [2, 1])
    (tmp_path / "sparse").write_text("1 1:2 2:1\n0 1:1 2:3\n1 1:1 9:1\n0 2:1\n")
    assert "last feature" in ds.read_data(tmp_path / "sparse").breaches[0]


def test_bounds_scale_each_record_on_its_own(tmp_path):
    features = table(
        tmp_path, ["0,80,yes,1", "15,,,0"], PUBLIC | {"bounds": {"DOSE": (0, 10), "age": (20, 80)}}
    ).features
    assert features[8:10].tolist() == [[-1, 1, 0, 1], [2, 0, 0, 0]]
    images = ds.dataset(np.full((4, 1, 2, 2), 255), [0, 1, 0, 1], bounds=(0, 255), standardize=True)
    assert (images.features == 1).all() and not images.breaches


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"bounds": {"dosis": (0, 1)}}, "dosis.*dose"),
        ({"bounds": {"smoker": (0, 1)}}, "column of numbers.*smoker"),
        ({"bounds": (1, 1)}, "the lower first"),
        ({"bounds": {"age": 5}}, "bounds of 'age'"),
        ({"categorical": {"smoker": ["no", "Yes"]}}, "line 3: 'yes' .* not among"),
        ({"categorical": {"smoker": ["no", "no"]}}, "each once"),
    ],
)
def test_bad_bounds_and_categories_are_refused(tmp_path, settings, words):
    with pytest.raises(ValueError, match=words):
        table(tmp_path, [], PUBLIC | settings)
