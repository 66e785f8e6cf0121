"""Linear models on a data set: logistic regression and least squares."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.data.dataset import Dataset
from desim.data.splits import GivenSplit
from desim.errors import SettingError
from desim.problems.base import Batch, Comparators, Objective, checked_constraint, clip_factors
from desim.problems.comparator import ACCEPTED_GAP, minimise
from desim.problems.partition import Partition, check_data
from desim.problems.problem import Problem

_CACHE_NUMBERS = 2**17  # Work is cut into pieces of about this many numbers, which stay in the processor's cache.
_MINIBATCH_NUMBERS = 2**19  # Minibatches go in larger pieces, since threads take turns between NumPy's calls.
_DOUBLE_PRECISION_NUMBERS = 25e6  # Larger single-precision data sets stay as they are.
_COMPARATOR_FLOPS = 4e11


@dataclass(frozen=True)
class _Linear(Problem):
    data: Dataset
    split: GivenSplit = None
    constraint: Constraint | None = None
    _: KW_ONLY
    batch_size: int | None = 32
    ridge: float = 0.0
    intercept: bool = False
    held_out: float = 0.0

    def __post_init__(self) -> None:
        check_data(self.data, self.split, self.batch_size, self.held_out)
        checked_constraint(self.constraint)
        checks.non_negative("ridge", self.ridge)
        checks.flag("intercept", self.intercept)


class Logistic(_Linear):
    """Logistic regression: a weight per feature for two classes, and a features × classes matrix for more.

    `batch_size=None` makes every gradient a full one. `ridge` adds ½·ridge·‖x‖², and `intercept` a constant feature.
    Each client keeps the share `held_out` of its records out of training, and is measured on them.
    """

    def build(self, sites: Sequence[str], seed: int) -> "LinearObjective":
        classes = self.data.classes
        if classes is None:
            raise SettingError(f"{self.data.name} has numbers to regress on, not classes: use ds.LeastSquares")
        if len(classes) <= 2:
            return _Binary(self, 1, sites, seed)
        return _Softmax(self, len(classes), sites, seed)


class LeastSquares(_Linear):
    """Linear regression with the loss ½(prediction − target)². The arguments are those of Logistic."""

    def build(self, sites: Sequence[str], seed: int) -> "LinearObjective":
        if self.data.classes is not None:
            raise SettingError(f"{self.data.name} has classes, not numbers to regress on: use ds.Logistic")
        return _Squares(self, 1, sites, seed)


class LinearObjective(Objective):
    """Scores are laid out models × outputs × records, so that sums over the few outputs run along whole rows."""

    concurrent = True

    def __init__(self, problem: _Linear, outputs: int, sites: Sequence[str], seed: int) -> None:
        data = problem.data
        self.breaches = data.breaches
        self.partition = Partition(data, problem.split, sites, seed, problem.held_out)
        self.holds_out = problem.held_out > 0
        self.records, self.batch_size, self.ridge = self.partition.records, problem.batch_size, problem.ridge
        large = data.features.dtype == np.float32 and data.features.size > _DOUBLE_PRECISION_NUMBERS
        self.features, self.test_features = (
            _design_matrix(features, np.float32 if large else np.float64, problem.intercept)
            for features in (data.features, data.test_features)
        )
        # Gradients on single-precision data are twice as fast in that precision, and the data has no more to give.
        single = data.features.dtype == np.float32 and not large
        self.batch_features = _design_matrix(data.features, np.float32, problem.intercept) if single else self.features
        self.targets, self.test_targets = data.targets, data.test_targets
        self._width, self._outputs = self.features.shape[1], outputs
        zero = np.zeros((self._width, outputs) if outputs > 1 else self._width)
        self.constraint = checked_constraint(problem.constraint).fit([zero])
        self.initial_model = self.constraint.project(zero.ravel())
        self.evaluation_flops = (2 * self._width + 200) * outputs * (len(self.targets) + len(self.test_targets))
        self._feature_norms: dict[int, Array] = {}

    @abstractmethod
    def _record_losses(self, scores: Array, targets: Array) -> Array:
        """Models × records, for targets that are the same for every model."""

    @abstractmethod
    def _residuals(self, scores: Array, targets: Array) -> Array:
        """The loss's derivative by the scores, for targets that are models × records."""

    def _predictions(self, scores: Array) -> Array | None:
        return None

    def gradients(self, models: Array, batches: Sequence[Batch]) -> Array:
        sums = np.empty(models.shape)
        for part, rows, present in self._padded(batches):
            means = present / np.maximum(present.sum(axis=1, keepdims=True), 1)
            features = self.batch_features.take(rows, axis=0)
            sums[part] = self._weighted(features, self._batch_residuals(models[part], features, rows), means)
        return sums + self.ridge * models if self.ridge else sums

    def clipped_sums(self, models: Array, batches: Sequence[Batch], clip: float, norm: int) -> Array:
        if norm not in self._feature_norms:
            # Tiny features' squares underflow, and a norm of zero would let a huge residual through unclipped.
            least = np.sqrt(np.finfo(self.batch_features.dtype).tiny * self._width)
            self._feature_norms[norm] = np.maximum(np.linalg.norm(self.batch_features, norm, axis=1), least)
        sums = np.empty(models.shape)
        for part, rows, present in self._padded(batches):
            features = self.batch_features.take(rows, axis=0)
            residuals = self._batch_residuals(models[part], features, rows)
            # A record's gradient is an outer product, so its norm is the product of two norms.
            norms = np.linalg.norm(residuals, norm, axis=1) * self._feature_norms[norm][rows]
            if (lost := ~np.isfinite(norms)).any():
                features[lost] = residuals.transpose(0, 2, 1)[lost] = norms[lost] = 0
            sums[part] = self._weighted(features, residuals, present * clip_factors(norms, clip))
        return sums

    def _with_flipped_labels(self) -> "LinearObjective":
        flipped = copy.copy(self)
        flipped.targets = self.partition.flipped(self.targets)
        return flipped

    def _padded(self, batches: Sequence[Batch]) -> Iterator[tuple[slice, Array, Array]]:
        """Groups of batches, as rows of the data set padded to one length, and a mask of the real ones."""
        longest = max(1, *(len(batch.rows) for batch in batches))
        group = max(1, _MINIBATCH_NUMBERS // (longest * self._width))
        for first in range(0, len(batches), group):
            part = slice(first, first + group)
            sizes = np.array([len(batch.rows) for batch in batches[part]])
            present = np.arange(max(1, sizes.max())) < sizes[:, None]
            own = np.concatenate([self.partition.rows[batch.client][batch.rows] for batch in batches[part]])
            if len(own) == present.size:
                rows = own.reshape(present.shape)
            else:  # Each is padded with its own client's record: another's overflow would spoil it even at weight 0.
                firsts = np.array([[self.partition.rows[batch.client][0]] for batch in batches[part]])
                rows = firsts.repeat(present.shape[1], axis=1)
                rows[present] = own
            yield part, rows, present

    def _matrices(self, models: Array, features: Array) -> Array:
        return models.astype(features.dtype, copy=False).reshape(len(models), self._width, self._outputs)

    def _batch_residuals(self, models: Array, features: Array, rows: Array) -> Array:
        scores = np.ascontiguousarray((features @ self._matrices(models, features)).transpose(0, 2, 1))
        return self._residuals(scores, self.targets[rows])

    def _weighted(self, features: Array, residuals: Array, weights: Array) -> Array:
        scaled = (residuals * weights[:, None, :]).astype(features.dtype, copy=False)
        return (features.transpose(0, 2, 1) @ scaled.transpose(0, 2, 1)).reshape(len(features), -1)

    def _scores(self, models: Array, features: Array) -> Iterator[tuple[slice, Array]]:
        stacked = self._matrices(models, features).transpose(0, 2, 1).reshape(-1, self._width)
        length = max(64, _CACHE_NUMBERS // len(stacked))
        for first in range(0, len(features), length):
            part = slice(first, first + length)
            yield part, (stacked @ features[part].T).reshape(len(models), self._outputs, -1)

    def losses(self, models: Array, round: int) -> Array:
        total = 0.5 * self.ridge * np.square(models).sum(axis=1)
        for part, scores in self._scores(models, self.features):
            total += self._record_losses(scores, self.targets[part]) @ self.partition.weights[part]
        return total

    def client_loss(self, model: Array, client: int, round: int) -> float:
        return self.loss_on(model, self.partition.rows[client])

    def loss_on(self, model: Array, rows: Array) -> float:
        losses, _ = self._mean_scores(model[None], self.features[rows], self.targets[rows])
        return float(losses[0] + 0.5 * self.ridge * (model @ model))

    def held_out_scores(self, model: Array, client: int) -> tuple[float, float]:
        if not len(rows := self.partition.held_out[client]):
            return np.nan, np.nan
        losses, accuracies = self._mean_scores(model[None], self.features[rows], self.targets[rows])
        return losses[0], np.nan if accuracies is None else accuracies[0]

    def test_scores(self, models: Array) -> tuple[Array | None, Array | None]:
        if not len(self.test_targets):
            return None, None
        return self._mean_scores(models, self.test_features, self.test_targets)

    def _mean_scores(self, models: Array, features: Array, targets: Array) -> tuple[Array, Array | None]:
        count = len(targets)
        losses, right, predictions = np.zeros(len(models)), np.zeros(len(models)), None
        for part, scores in self._scores(models, features):
            losses += self._record_losses(scores, targets[part]).sum(axis=1)
            if (predictions := self._predictions(scores)) is not None:
                right += (predictions == targets[part]).sum(axis=1)
        return losses / count, None if predictions is None else right / count

    def value_and_gradient(self, model: Array) -> tuple[float, Array]:
        """The global loss and its gradient."""
        value, gradient = 0.5 * self.ridge * float(model @ model), self.ridge * model
        for part, scores in self._scores(model[None], self.features):
            targets, weights = self.targets[part], self.partition.weights[part]
            value += float(self._record_losses(scores, targets)[0] @ weights)
            residuals = self._residuals(scores, targets[None])
            gradient += self._weighted(self.features[None, part], residuals, weights[None])[0]
        return value, gradient

    @cached_property
    def _optimum(self) -> tuple[Array, float, float]:
        iterations = int(np.clip(_COMPARATOR_FLOPS / (4 * self.evaluation_flops), 20, 3000))
        return minimise(self.value_and_gradient, self.initial_model, self.constraint, iterations=iterations)

    def comparators(self, rounds: int) -> Comparators | None:
        _, value, gap = self._optimum
        best = np.broadcast_to(value, rounds)
        return Comparators(best, best, gap) if gap <= ACCEPTED_GAP else None

    def class_counts(self) -> dict[str, Array]:
        return self.partition.class_counts()

    def facts(self, rounds: int) -> dict[str, Any]:
        return self.partition.facts()


def _design_matrix(features: Array, dtype: type, intercept: bool) -> Array:
    flat: Array = np.ascontiguousarray(features.reshape(len(features), np.prod(features.shape[1:], dtype=int)), dtype)
    return np.hstack([flat, np.ones((len(flat), 1), dtype)]) if intercept else flat


class _Binary(LinearObjective):
    def _record_losses(self, scores: Array, targets: Array) -> Array:
        margins = scores[:, 0] * (2 * targets - 1)
        return np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)

    def _residuals(self, scores: Array, targets: Array) -> Array:
        return expit(scores) - targets[:, None, :]

    def _predictions(self, scores: Array) -> Array:
        return scores[:, 0] > 0


class _Softmax(LinearObjective):
    def _record_losses(self, scores: Array, targets: Array) -> Array:
        shifted = scores - scores.max(axis=1, keepdims=True)
        own = shifted[:, targets, np.arange(len(targets))]
        return np.log(np.exp(shifted, out=shifted).sum(axis=1)) - own

    def _residuals(self, scores: Array, targets: Array) -> Array:
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True) - (targets[:, None, :] == np.arange(self._outputs)[:, None])

    def _predictions(self, scores: Array) -> Array:
        return scores.argmax(axis=1)


class _Squares(LinearObjective):
    def _record_losses(self, scores: Array, targets: Array) -> Array:
        return 0.5 * np.square(scores[:, 0] - targets)

    def _residuals(self, scores: Array, targets: Array) -> Array:
        return scores - targets[:, None, :]
