"""A neural network as a problem. torch is imported only when one is set up."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.data.dataset import Dataset
from desim.data.splits import Split
from desim.errors import SettingError
from desim.problems.architectures import Architecture
from desim.problems.backend import Backend, Records
from desim.problems.base import Batch, Job, Objective, Problem, checked_constraint
from desim.problems.partition import Partition, check_data
from desim.seeds import stream
from desim.threads import dealt, spread

_PROBE_RECORDS = 3
_FEATURES_AT_ONCE = 2**24  # Full batches are gathered a few clients at a time, or they would copy the data set.
_FITTED_MODEL = (
    "The model sets its weights or buffers from the first records that it sees, without noise. "
    "Start it from random or public values."
)


@dataclass(frozen=True, eq=False, repr=False)
class Neural(Problem):
    """Train a network on `data`, divided by `split`. A model is its trainable parameters as one float32 vector.

    `model` is `ds.mlp(...)`, `ds.cnn(...)`, a `torch.nn.Module`, whose trainable weights are drawn afresh from the
    run's seed, or a function that returns a module, which is called under that seed and whose weights are kept.
    `loss(outputs, targets)` is a batch's mean loss: by default cross-entropy, or squared error for regression.
    The training loss is measured on a fixed sample of `loss_records` records (None for all), test scores on all.
    """

    model: Architecture | Callable[..., Any]
    data: Dataset
    split: Split | None = None
    constraint: Constraint | None = None
    _: KW_ONLY
    loss: Callable[..., Any] | None = None
    batch_size: int | None = 32
    device: str = "cpu"
    loss_records: int | None = 2000

    def __post_init__(self) -> None:
        if not find_spec("torch"):
            raise SettingError("ds.Neural needs torch 2.6 or later, which is not installed. Intel Macs have none")
        from desim.problems import architectures
        from desim.problems.module_setup import find_device

        if self.model is architectures.mlp or self.model is architectures.cnn:
            raise SettingError(f"model must be ds.{_describe(self.model)}(), with the brackets")
        if not isinstance(self.model, Architecture) and not callable(self.model):
            raise SettingError(
                "model must be ds.mlp(), ds.cnn(), a torch.nn.Module or a function that returns one, "
                f"not {type(self.model).__name__}"
            )
        check_data(self.data, self.split, self.batch_size)
        checked_constraint(self.constraint)
        if self.loss is not None and (isinstance(self.loss, type) or not callable(self.loss)):
            raise SettingError(
                f"loss must be a function of outputs and targets, such as nn.L1Loss(), not {self.loss!r}"
            )
        if self.loss_records is not None:
            checks.count("loss_records", self.loss_records)
        find_device(self.device)

    def __repr__(self) -> str:
        return (
            f"Neural({_describe(self.model)}, {self.data!r}, split={self.split!r}, constraint={self.constraint!r}, "
            f"loss={_describe(self.loss)}, batch_size={self.batch_size}, device={self.device!r}, "
            f"loss_records={self.loss_records})"
        )

    def build(self, sites: Sequence[str], seed: int) -> Objective:
        return NeuralObjective(self, Partition(self.data, self.split, sites, seed), seed)


def _describe(value: Any) -> str:
    """One line, without the memory address that a function's repr holds."""
    text = " ".join(repr(value).split())
    return str(getattr(value, "__name__", type(value).__name__)) if " at 0x" in text else text


def _loss_groups(partition: Partition, limit: int | None, seed: int) -> list[Array]:
    """Groups of rows, such that the mean of the groups' mean losses is the global loss, or an unbiased estimate."""
    if limit is None or limit >= len(partition.weights):
        return list(partition.rows)
    # Even steps through the weights, by client and then by target, give each client and class its share.
    order = np.concatenate([rows[np.argsort(partition.data.targets[rows], kind="stable")] for rows in partition.rows])
    ends = np.cumsum(partition.weights[order])
    marks = (np.arange(limit) + stream(seed, "loss sample").random()) / limit * ends[-1]
    return [order[np.searchsorted(ends, marks)]]


class NeuralObjective(Objective):
    convex = False
    numbers_at_once = 2**22

    def __init__(self, problem: Neural, partition: Partition, seed: int) -> None:
        from torch.nn import functional

        from desim.problems import module_setup, modules
        from desim.problems.batched_modules import BatchedTorchBackend
        from desim.problems.stack import as_stack

        data = problem.data
        classes = len(data.classes) if data.classes else None
        self._partition, self._classes = partition, classes
        target_type = np.int64 if classes else np.float32
        self._features, self._targets = np.asarray(data.features, np.float32), np.asarray(data.targets, target_type)
        self._test = np.asarray(data.test_features, np.float32), np.asarray(data.test_targets, target_type)
        self._loss_groups = _loss_groups(partition, problem.loss_records, seed)
        self._loss_records = sum(len(rows) for rows in self._loss_groups)
        self.records, self.batch_size = partition.records, problem.batch_size

        probe, probe_targets = self._features[:_PROBE_RECORDS], self._targets[:_PROBE_RECORDS]
        own_loss = problem.loss is not None
        loss = problem.loss or (functional.cross_entropy if classes else functional.mse_loss)
        module, marked = module_setup.new_module(problem.model, probe, classes or 1, seed)
        self.breaches = (*data.breaches, _FITTED_MODEL) if marked else data.breaches
        module_setup.check_fit(module, loss, probe, probe_targets, classes, own_loss, seed)
        measured_records = self._loss_records + len(data.test_targets)
        flops = module_setup.forward_flops(module, probe, seed)
        self.evaluation_flops = flops * measured_records

        layers = [parameter.detach().numpy().copy() for parameter in modules.trained_parameters(module).values()]
        self.constraint = checked_constraint(problem.constraint).fit(layers)
        self.initial_model = self.constraint.project(np.concatenate([layer.ravel() for layer in layers]))

        device = module_setup.find_device(problem.device)
        stack = None if own_loss or device.type != "cpu" else as_stack(module, probe.shape[1:], bool(classes), flops)
        with_torch = modules.TorchBackend if device.type == "cpu" else BatchedTorchBackend
        self.backend: Backend = stack or with_torch(module, loss, device, seed, bool(classes))
        self.concurrent = self.backend.concurrent

    def grouped(self, jobs: list[Job]) -> list[list[Job]]:
        return dealt(jobs, self.backend.clients_at_once) if self.concurrent else super().grouped(jobs)

    def gradients(self, models: Array, batches: Sequence[Batch]) -> Array:
        sums = self._sums(self.backend.gradient_sums, models, batches)
        sums /= np.array([[max(len(batch.rows), 1)] for batch in batches], np.float32)
        return sums

    def clipped_sums(self, models: Array, batches: Sequence[Batch], clip: float, norm: int) -> Array:
        return self._sums(self.backend.clipped_sums, models, batches, clip, norm)

    @np.errstate(all="ignore")  # A run that diverges says so itself.
    def _sums(self, compute: Callable[..., Array], models: Array, batches: Sequence[Batch], *options: Any) -> Array:
        models = np.asarray(models, np.float32)
        filled = [position for position, batch in enumerate(batches) if len(batch.rows)]
        longest = max(1, *(len(batch.rows) for batch in batches))
        at_once = max(1, _FEATURES_AT_ONCE // (longest * self._features[0].size))
        if len(filled) == len(batches) <= at_once:  # The usual case needs no copy of the models.
            return compute(models, [self._records(batch) for batch in batches], *options)
        sums = np.zeros_like(models)
        for first in range(0, len(filled), at_once):
            part = filled[first : first + at_once]
            sums[part] = compute(models[part], [self._records(batches[position]) for position in part], *options)
        return sums

    def _records(self, batch: Batch) -> Records:
        rows = self._partition.rows[batch.client][batch.rows]
        return Records(self._features[rows], self._targets[rows], (batch.client, batch.draw))

    def losses(self, models: Array, round: int) -> Array:
        groups = [(self._features[rows], self._targets[rows]) for rows in self._loss_groups]
        scores = self.backend.scores
        return self._measure(models, lambda model: np.mean([scores(model, *group)[0] for group in groups]))

    def test_scores(self, models: Array) -> tuple[Array | None, Array | None]:
        features, targets = self._test
        if not len(targets):
            return None, None

        def score(model: Array) -> tuple[float, float]:
            loss, outputs = self.backend.scores(model, features, targets)
            if outputs.shape != (len(targets), self._classes):
                return loss, np.nan  # Regression, or outputs that only the user's loss reads.
            return loss, np.mean(outputs.argmax(axis=1) == targets)

        losses, accuracies = self._measure(models, score).T
        return losses, None if np.isnan(accuracies).all() else accuracies

    @np.errstate(all="ignore")
    def _measure(self, models: Array, score: Callable[[Array], Any]) -> Array:
        rows = list(np.asarray(models, np.float32))
        return np.array(spread(score, rows) if self.concurrent else list(map(score, rows)), np.float64)

    def class_counts(self) -> dict[str, Array]:
        return self._partition.class_counts()

    def facts(self, rounds: int) -> dict[str, Any]:
        return {**self._partition.facts(), "loss_records": self._loss_records}
