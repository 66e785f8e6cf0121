"""Tokens, sequences, tied weights and single outputs, each against plain torch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from small_networks import SITES, Recurrent, autograd, holding, random_data, setting, token_data
from torch import nn
from torch.nn import functional

import desim as ds
from desim.errors import SettingError


def attention():
    return ds.Neural(ds.transformer(8, layers=1, heads=2), token_data()).module()


class ClassesFirst(Recurrent):
    def forward(self, tokens):
        return super().forward(tokens).transpose(1, 2)


def by_position(outputs, targets):
    return functional.cross_entropy(outputs.transpose(1, 2), targets)


@pytest.mark.parametrize(
    ("make", "loss"),
    [(Recurrent, None), (attention, None), (Recurrent, nn.CrossEntropyLoss()), (Recurrent, by_position)],
)
def test_sequences_of_tokens_give_torchs_gradients_and_scores(make, loss):
    data = token_data()
    objective, models, batches, records = setting(make, data, loss=loss)
    module, (x, y) = holding(make, models[2]), records[2]
    expected = autograd(module, by_position(module(x), y))
    np.testing.assert_allclose(objective.gradients(models, batches)[2], expected, atol=1e-5)

    each = torch.stack([autograd(module, by_position(module(x[[row]]), y[[row]])) for row in range(len(y))])
    clip = each.norm(dim=1).median().item()
    expected = (clip / each.norm(dim=1)).clamp(max=1) @ each
    np.testing.assert_allclose(objective.clipped_sums(models[2:], batches[2:], clip, 2)[0], expected, atol=1e-4)

    outputs, targets = module(torch.tensor(data.test_features)).detach(), torch.tensor(data.test_targets)
    (test_loss,), (accuracy,) = objective.test_scores(models[2:])
    assert test_loss == pytest.approx(by_position(outputs, targets).item(), rel=1e-5)
    assert accuracy == pytest.approx((outputs.argmax(2) == targets)[targets >= 0].float().mean().item())


@pytest.mark.parametrize(
    ("loss", "pad"),
    [
        (nn.CrossEntropyLoss(ignore_index=5), 5),
        (lambda outputs, targets: functional.cross_entropy(outputs.transpose(1, 2), targets, ignore_index=0), 0),
    ],
)
def test_a_token_that_the_loss_leaves_out_counts_in_no_score(loss, pad):
    def padded_with(mark):
        data = token_data()
        parts = data.targets, data.test_targets
        targets, test_targets = (np.where((part < 0) | (part == pad), mark, part) for part in parts)
        return replace(data, targets=targets, test_targets=test_targets)

    own, models = setting(Recurrent, padded_with(pad), loss=loss)[:2]
    usual = setting(Recurrent, padded_with(-100))[0]
    np.testing.assert_allclose(own.test_scores(models), usual.test_scores(models), rtol=1e-6)
    assert own.facts(1) == usual.facts(1)


def test_classes_may_come_before_positions_as_torchs_losses_have_them():
    usual, turned = (setting(make, token_data())[:2] for make in (Recurrent, ClassesFirst))
    np.testing.assert_allclose(usual[0].test_scores(usual[1]), turned[0].test_scores(turned[1]), rtol=1e-6)


def test_the_transformer_cannot_see_what_it_is_to_predict():
    module, tokens = attention().eval(), torch.tensor([[1, 2, 3, 4, 5], [1, 2, 3, 0, 0]])
    for mode in (torch.no_grad, torch.enable_grad):  # torch has a faster path for the first.
        with mode():
            first, second = module(tokens).detach()
        np.testing.assert_allclose(first[:3], second[:3], atol=1e-6)
        assert not np.allclose(first[3], second[3])


def test_whole_numbers_stay_floats_for_a_model_that_takes_floats():
    rng = np.random.default_rng(0)
    counts, targets = rng.integers(7, size=(60, 5)), rng.integers(2, size=60)
    whole, real = (ds.Neural(ds.mlp(4), ds.dataset(x, targets)).build(SITES, 0) for x in (counts, 1.0 * counts))
    assert whole.losses(whole.initial_model[None], 1) == real.losses(real.initial_model[None], 1)


def squeezing(outputs, targets):
    return functional.binary_cross_entropy_with_logits(outputs[:, 0], targets.float())


def broadcasting(outputs, targets):
    return functional.softplus(outputs) - outputs * targets


class Clamped(nn.Module):
    def forward(self, x):
        return x.sigmoid().clamp(1e-6, 1 - 1e-6)


def squared(outputs, targets):
    return (outputs[:, 0] - targets).square()


@pytest.mark.parametrize(
    ("last", "loss", "threshold"),
    [
        (nn.Identity(), None, 0),
        (nn.Flatten(0), None, 0),
        (nn.Identity(), nn.BCEWithLogitsLoss(), 0),
        (nn.Identity(), squeezing, 0),
        (nn.Identity(), broadcasting, 0),
        (nn.Sigmoid(), None, 0.5),
        (Clamped(), None, 0.5),
        (nn.Sigmoid(), nn.BCELoss(), 0.5),
        (nn.Identity(), squared, 0.5),
    ],
)
def test_one_output_tells_two_classes_apart(last, loss, threshold):
    def make():
        return nn.Sequential(nn.Linear(6, 1), last)

    data = random_data((6,), 2)
    objective = setting(make, data, loss=loss)[0]
    model = np.array([0, 0, 0, 0, 3, -3, 0.1], np.float32)
    outputs = holding(make, model)(torch.tensor(data.test_features)).detach().flatten()
    (test_loss,), (accuracy,) = objective.test_scores(model[None])
    assert accuracy == np.mean((outputs.numpy() > threshold) == data.test_targets)
    if loss is not squared:
        probabilities = outputs if threshold else outputs.sigmoid()
        expected = functional.binary_cross_entropy(probabilities, torch.tensor(data.test_targets).float())
        assert test_loss == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(), nn.SoftMarginLoss()])
def test_a_loss_that_cannot_learn_from_one_output_is_refused(loss):
    with pytest.raises(SettingError, match="same for any output of class 0"):
        ds.Neural(nn.Linear(6, 1), random_data((6,), 2), loss=loss).build(SITES, 0)


def test_a_summed_loss_is_warned_of():
    with pytest.warns(ds.DesimWarning, match="sum over a batch"):
        ds.Neural(nn.Linear(6, 4), random_data((6,)), loss=nn.CrossEntropyLoss(reduction="sum")).build(SITES, 0)


def test_several_quantities_a_record_are_a_regression():
    rng = np.random.default_rng(0)
    problem = ds.Neural(ds.mlp(4), data := ds.dataset(rng.normal(size=(60, 5)), rng.normal(size=(60, 3))))
    objective = problem.build(SITES, 0)
    outputs = problem.module()(torch.tensor(data.test_features).float()).detach().numpy()
    (test_loss,), accuracy = objective.test_scores(objective.initial_model[None])
    assert (test_loss, accuracy) == (pytest.approx(np.mean((outputs - data.test_targets) ** 2), rel=1e-5), None)


@pytest.mark.parametrize("split", [ds.Shards(1), ds.Dirichlet(0.5)])
def test_sequences_are_split_by_their_place(split):
    rows = split.divide(token_data(), SITES, 0)
    assert sorted(np.concatenate(rows)) == list(range(240))
    assert isinstance(split, ds.Dirichlet) or all(np.ptp(own) == 79 for own in rows)


class WithoutPositions(nn.GRU):
    def forward(self, x):
        return super().forward(x)[0]


class AlwaysDropping(nn.Linear):
    def forward(self, x):
        return super().forward(functional.dropout(x))


@pytest.mark.parametrize(
    ("make", "data", "cause"),
    [
        (lambda: Recurrent(batch_first=False), token_data(), "batch_first=True"),
        (lambda: WithoutPositions(6, 4, batch_first=True), random_data((6,)), "three axes"),
        (lambda: AlwaysDropping(6, 4), random_data((6,)), "random in evaluation"),
    ],
)
def test_outputs_that_do_not_follow_from_the_record_are_named(make, data, cause):
    with pytest.warns(ds.DesimWarning, match=cause):
        ds.Neural(make, data).build(SITES, 0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ds.Neural(lambda: Recurrent(6), token_data()), "tokens from 0 to 6"),
        (lambda: ds.Neural(ds.mlp(), token_data()), "ds.transformer"),
        (lambda: ds.Neural(ds.transformer(), random_data()), "token numbers"),
        (lambda: ds.Neural(ds.transformer(), ds.dataset(np.eye(8), [0, 1] * 4)), "vocabulary="),
        (lambda: ds.transformer(10), "multiple of heads"),
        (lambda: ds.Logistic(token_data()), "only ds.Neural"),
        (lambda: ds.dataset(np.eye(3), np.eye(3, dtype=int)), "one-hot"),
        (lambda: ds.dataset(np.eye(2), [[1, -1], [0, 1]]), "-100 for padding"),
        (lambda: ds.dataset(np.eye(2), [[1, 0], [-100, -100]]), "record 1 .* only padding"),
    ],
)
def test_what_does_not_fit_is_refused(make, cause):
    with pytest.raises(SettingError, match=cause):
        make().build(SITES, 0)
