import copy

import numpy as np
import pytest
import torch
from small_networks import (
    MODULES,
    SITES,
    Branching,
    autograd,
    convolutional,
    dense,
    holding,
    random_data,
    setting,
    strided,
)
from torch import nn
from torch.nn.utils import parameters_to_vector

import desim as ds
from desim.errors import SettingError
from desim.problems.stack import Stack


@pytest.mark.parametrize("make", MODULES)
def test_gradients_and_scores_equal_a_plain_torch_loop(make):
    data = random_data()
    objective, models, batches, records = setting(make, data)
    assert isinstance(objective.backend, Stack) == (make in (convolutional, dense))
    found = zip(objective.gradients(models, batches), *objective.test_scores(models), strict=True)
    for model, (x, y), (gradient, test_loss, accuracy) in zip(models, records, found, strict=True):
        module = holding(make, model)
        np.testing.assert_allclose(gradient, autograd(module, nn.functional.cross_entropy(module(x), y)), atol=1e-5)
        outputs, targets = module(torch.tensor(data.test_features)).detach(), torch.tensor(data.test_targets)
        assert test_loss == pytest.approx(nn.functional.cross_entropy(outputs, targets).item(), rel=1e-5)
        assert accuracy == pytest.approx((outputs.argmax(1) == targets).float().mean().item())


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("make", MODULES)
@pytest.mark.parametrize("norm", [1, 2])
def test_clipped_sums_equal_opacus(make, norm):
    opacus = pytest.importorskip("opacus")
    objective, models, batches, records = setting(make, random_data())
    for model, batch, (x, y) in zip(models, batches, records, strict=True):
        module = opacus.GradSampleModule(holding(make, model))
        nn.functional.cross_entropy(module(x), y).backward()
        gradients = torch.cat([parameter.grad_sample.flatten(1) for parameter in module.parameters()], dim=1)
        norms = gradients.norm(norm, dim=1)
        clip = norms.median().item()  # Half of the records are clipped.
        if norm == 2:
            sgd = torch.optim.SGD(module.parameters(), lr=1)
            optimizer = opacus.optimizers.DPOptimizer(
                sgd, noise_multiplier=0, max_grad_norm=clip, expected_batch_size=1
            )
            optimizer.clip_and_accumulate()
            expected = torch.cat([parameter.summed_grad.flatten() for parameter in module.parameters()])
        else:
            expected = (clip / norms).clamp(max=1) @ gradients
        np.testing.assert_allclose(objective.clipped_sums(model[None], [batch], clip, norm)[0], expected, atol=2e-4)


@pytest.mark.parametrize("loss", [None, nn.L1Loss(), lambda outputs, targets: (outputs - targets[:, None]).abs()])
def test_regression_compares_each_output_with_its_own_target(loss):
    def make():
        return nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 1))

    objective, models, batches, records = setting(make, random_data((6,), None), loss=loss)
    module, (x, y) = holding(make, models[0]), records[0]
    errors = module(x)[:, 0] - y
    expected = autograd(module, (errors.abs() if loss else errors.square()).mean())
    np.testing.assert_allclose(objective.gradients(models, batches)[0], expected, atol=1e-5)
    assert objective.test_scores(models)[1] is None


@pytest.mark.parametrize("make", [convolutional, strided])
def test_a_result_does_not_depend_on_what_is_computed_beside_it(make):
    objective, models, batches, _ = setting(make, random_data())
    batches[1] = batches[1]._replace(rows=np.array([], int))
    together = objective.gradients(models, batches)
    np.testing.assert_array_equal(together[2], objective.gradients(models[2:], batches[2:])[0])
    assert not together[1].any()
    assert not objective.clipped_sums(models, batches, 1.0, 2)[1].any()


@pytest.mark.parametrize("make", [convolutional, dense])
@pytest.mark.parametrize("size", [1, 8, 70])
def test_clients_that_share_a_pass_get_exactly_their_own_gradients(make, size):
    objective, models, batches, _ = setting(make, random_data())
    assert 1 < objective.backend.clients_at_once < 7
    rng = np.random.default_rng(3)
    models = rng.normal(models[0], 0.1, (8, models.shape[1])).astype(np.float32)
    batches = [batches[k % 3]._replace(rows=rng.permutation(80)[: 5 if k == 2 else size]) for k in range(8)]
    alone = [objective.gradients(model[None], [batch])[0] for model, batch in zip(models, batches, strict=True)]
    np.testing.assert_array_equal(objective.gradients(models, batches), alone)


def test_training_loss_weighs_clients_equally_and_a_sample_estimates_it():
    data, split = random_data(), ds.Dirichlet(0.1)
    exact, sampled = (ds.Neural(dense, data, split, loss_records=limit).build(SITES, 3) for limit in (None, 120))
    model = exact.initial_model.copy()
    model[-1] = 5  # Favouring one class makes the clients' losses differ.
    outputs = holding(dense, model)(torch.tensor(data.features)).detach()
    losses = nn.functional.cross_entropy(outputs, torch.tensor(data.targets), reduction="none").numpy()
    expected = np.mean([losses[rows].mean() for rows in split.divide(data, SITES, 3)])
    assert abs(expected - losses.mean()) > 0.2
    assert exact.losses(model[None], 1)[0] == pytest.approx(expected, rel=1e-5)
    assert sampled.losses(model[None], 1)[0] == pytest.approx(expected, abs=0.1)
    assert (exact.facts(1)["loss_records"], sampled.facts(1)["loss_records"]) == (240, 120)


@pytest.mark.parametrize("give", [ds.cnn, ds.mlp, strided, lambda: strided])
def test_initial_weights_come_from_the_seed_alone(give):
    def start(seed, global_seed):
        torch.manual_seed(global_seed)
        problem = ds.Neural(give(), random_data())
        state = torch.get_rng_state()
        model = problem.build(SITES, seed).initial_model
        assert torch.equal(state, torch.get_rng_state())
        assert "0x" not in repr(problem)
        return model

    assert start(0, 1).dtype == np.float32
    np.testing.assert_array_equal(start(0, 1), start(0, 2))
    assert not np.array_equal(start(0, 1), start(1, 1))


def test_a_function_keeps_its_weights_and_frozen_ones_stay_out_of_the_model():
    module = dense()
    module[1].requires_grad_(False)
    before = copy.deepcopy(module.state_dict())
    objective, models, batches, _ = setting(lambda: module, random_data())
    np.testing.assert_array_equal(objective.initial_model, parameters_to_vector(module[3].parameters()).detach())
    assert objective.gradients(models, batches).shape == (3, 32)
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())


def test_a_weight_that_the_seed_cannot_fix_is_named():
    module = Branching()
    module.extra = nn.Parameter(torch.randn(3))
    with pytest.warns(ds.DesimWarning, match="'extra'"):
        ds.Neural(module, random_data()).build(SITES, 0)


def test_dropout_follows_the_draw_and_is_off_in_evaluation():
    objective, models, batches, _ = setting(lambda: nn.Sequential(nn.Dropout(0.5), *dense()), random_data())
    later = [batch._replace(draw=1) for batch in batches]
    state = torch.get_rng_state()
    for compute in (objective.gradients, lambda *request: objective.clipped_sums(*request, 1.0, 2)):
        np.testing.assert_array_equal(compute(models, batches), compute(models, batches))
        assert not np.allclose(compute(models, batches), compute(models, later))
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_allclose(objective.losses(models, 1), setting(dense, random_data())[0].losses(models, 1), 1e-5)


@pytest.mark.parametrize(("shape", "dimension"), [((1, 28, 28), 5994), ((3, 32, 32), 7834), ((1, 8, 8), 4074)])
def test_the_cnn_fits_the_images_and_starts_feasible(shape, dimension):
    objective = ds.Neural(ds.cnn(), random_data(shape, 10), constraint=ds.L2Ball(1)).build(SITES, 0)
    assert objective.initial_model.shape == (dimension,)
    assert np.linalg.norm(objective.initial_model) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (lambda: nn.Sequential(nn.BatchNorm2d(2, track_running_stats=False), *dense()), {}, "tested with it"),
        (lambda: nn.Sequential(*dense(), nn.BatchNorm1d(4)), {"batch_size": 1}, "two records in a batch"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(11, 4)), {"loss": lambda x, y: x}, "buffer.*_u"),
        (lambda: nn.Linear(5, 4), {}, r"cannot take records of the shape \(2, 13, 11\)"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(286, 3)), {}, "each of 4 classes"),
        (nn.Flatten, {}, "no parameters"),
        (lambda: 3, {}, "must return a torch.nn.Module"),
        ("cnn", {}, "model must be"),
        (ds.cnn, {}, r"ds.cnn\(\), with the brackets"),
        (ds.cnn((2, 2, 2, 2)), {}, "too small"),
        (dense, {"loss": nn.MSELoss}, "loss must be a function"),
        (dense, {"loss": lambda outputs, targets: 1.0}, "must give a tensor"),
        (dense, {"loss": lambda outputs, targets: outputs.detach()}, "no gradient"),
        (dense, {"device": "gpu"}, "device must be"),
        (dense, {"device": "cuda:99"}, "not available"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(model, options, cause):
    with pytest.raises(SettingError, match=cause):
        ds.Neural(model, random_data(), **options).build(SITES, 0)


def test_a_cnn_on_flat_records_points_to_the_mlp():
    with pytest.raises(SettingError, match=r"ds\.mlp"):
        ds.Neural(ds.cnn(), random_data((9,))).build(SITES, 0)
