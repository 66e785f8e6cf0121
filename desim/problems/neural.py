"""A neural network as a problem. torch is imported only when one is set up."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.data.dataset import Dataset
from desim.data.splits import GivenSplit
from desim.errors import SettingError
from desim.problems.architectures import Architecture
from desim.problems.backend import Backend, Records
from desim.problems.base import Batch, Job, Objective, checked_constraint
from desim.problems.partition import Partition, check_data
from desim.problems.problem import Problem
from desim.seeds import stream
from desim.threads import dealt, spread

if TYPE_CHECKING:
    from desim.problems.batched_modules import BatchedTorchBackend
    from desim.problems.device_rows import DeviceRows

_FEATURES_AT_ONCE = 2**24  # Full batches are gathered a few clients at a time, or they would copy the data set.
_REMEMBERING_MODEL = (
    "The model keeps values from one batch for the next, so one client's records reach another's gradients without "
    "noise. Let its forward depend on its input and weights alone."
)
_FITTED_MODEL = (
    "The model sets its weights or buffers from the first records that it sees, without noise. "
    "Start it from random or public values."
)


@dataclass(frozen=True, eq=False, repr=False)
class Neural(Problem):
    """Train a network on `data`, divided by `split`. A model is its trainable parameters as one float32 vector.

    `model` is `ds.mlp()`, `ds.cnn()`, `ds.transformer()`, a `torch.nn.Module`, whose trainable weights are drawn
    afresh from the run's seed, or a function that returns a module, which is called under that seed and whose weights
    are kept. BatchNorm's statistics are "sent" with every model, or stay "local", as `batch_norm` says.
    `loss(outputs, targets)` is a batch's mean loss: by default cross-entropy, or squared error for regression.
    The training loss is measured on a fixed sample of `loss_records` records (None for all), test scores on all.
    Each client keeps the share `held_out` of its records out of training, and is measured on them.
    """

    model: Architecture | Callable[..., Any]
    data: Dataset
    split: GivenSplit = None
    constraint: Constraint | None = None
    _: KW_ONLY
    loss: Callable[..., Any] | None = None
    batch_size: int | None = 32
    device: str = "cpu"
    loss_records: int | None = 2000
    batch_norm: str = "sent"
    held_out: float = 0.0

    def __post_init__(self) -> None:
        if not find_spec("torch"):
            raise SettingError("ds.Neural needs torch 2.6 or later, which is not installed. Intel Macs have none")
        from desim.problems import architectures
        from desim.problems.module_setup import find_device

        if any(self.model is ready for ready in (architectures.mlp, architectures.cnn, architectures.transformer)):
            raise SettingError(f"model must be ds.{_describe(self.model)}(), with the brackets")
        if not isinstance(self.model, Architecture) and not callable(self.model):
            raise SettingError(
                "model must be ds.mlp(), ds.cnn(), ds.transformer(), a torch.nn.Module or a function that returns one, "
                f"not {type(self.model).__name__}"
            )
        check_data(self.data, self.split, self.batch_size, self.held_out, sequences=True)
        checked_constraint(self.constraint)
        if self.loss is not None and (isinstance(self.loss, type) or not callable(self.loss)):
            raise SettingError(
                f"loss must be a function of outputs and targets, such as nn.L1Loss(), not {self.loss!r}"
            )
        if self.loss_records is not None:
            checks.count("loss_records", self.loss_records)
        checks.choice("value of batch_norm", self.batch_norm, ("sent", "local"))
        find_device(self.device)

    def module(self, seed: int = 0) -> Any:
        """A new torch module like the one that a run with this seed starts from, to load `run.state_dict` into."""
        from desim.problems.module_setup import new_module

        return new_module(self.model, self.data, checks.count("seed", seed, 0)).module.train()

    def __repr__(self) -> str:
        local = ", batch_norm='local'" if self.batch_norm == "local" else ""
        return (
            f"Neural({_describe(self.model)}, {self.data!r}, split={self.split!r}, constraint={self.constraint!r}, "
            f"loss={_describe(self.loss)}, batch_size={self.batch_size}, device={self.device!r}, "
            f"loss_records={self.loss_records}, held_out={self.held_out}{local})"
        )

    def build(self, sites: Sequence[str], seed: int) -> Objective:
        return NeuralObjective(self, Partition(self.data, self.split, sites, seed, self.held_out), seed)


def _describe(value: Any) -> str:
    """One line, without the memory address that a function's repr holds."""
    text = " ".join(repr(value).split())
    return str(getattr(value, "__name__", type(value).__name__)) if " at 0x" in text else text


def _loss_groups(partition: Partition, limit: int | None, seed: int) -> list[Array]:
    """Groups of rows, such that the mean of the groups' mean losses is the global loss, or an unbiased estimate."""
    if limit is None or limit >= partition.records.sum():
        return list(partition.rows)
    # Even steps through the weights, by client and then by target, give each client and class its share.
    keys = partition.data.sort_keys
    order = np.concatenate([rows[np.argsort(keys[rows], kind="stable")] for rows in partition.rows])
    ends = np.cumsum(partition.weights[order])
    marks = (np.arange(limit) + stream(seed, "loss sample").random()) / limit * ends[-1]
    return [order[np.searchsorted(ends, marks)]]


class NeuralObjective(Objective):
    convex = False
    numbers_at_once = 2**22

    def __init__(self, problem: Neural, partition: Partition, seed: int) -> None:
        from desim.problems import module_setup, module_state
        from desim.problems.batched_modules import BatchedTorchBackend
        from desim.problems.modules import TorchBackend
        from desim.problems.stack import as_stack

        data, self._partition = problem.data, partition
        classes = len(data.classes) if data.classes else None
        module, input_type, marked, remembers = module_setup.new_module(problem.model, data, seed)
        self.breaches = (*data.breaches, *[_FITTED_MODEL] * marked, *[_REMEMBERING_MODEL] * remembers)
        self.holds_out = problem.held_out > 0
        target_type = np.int64 if classes else np.float32
        self._features, self._targets = np.asarray(data.features, input_type), np.asarray(data.targets, target_type)
        self._test = np.asarray(data.test_features, input_type), np.asarray(data.test_targets, target_type)
        self._loss_groups = _loss_groups(partition, problem.loss_records, seed)
        self._loss_records = sum(len(rows) for rows in self._loss_groups)
        self.records, self.batch_size = partition.records, problem.batch_size

        probe, probe_targets = self._features[: module_setup.PROBE_RECORDS], self._targets[: module_setup.PROBE_RECORDS]
        module_state.settle_norms(module)
        task = module_setup.check_fit(module, problem.loss, probe, probe_targets, classes, seed)
        self._padding = task.padding
        module_setup.warn_of_unsteady_outputs(module, probe, seed)
        for features in (self._features, self._test[0]):
            if input_type is np.int64 and len(features):
                module_setup.check_tokens(module, features, seed)
        has_statistics = bool(module_state.running_statistics(module))
        if has_statistics and (self.batch_size == 1 or self.records.min() == 1):
            why = "batch_size is 1" if self.batch_size == 1 else f"client {self.records.argmin()} has only one"
            module_setup.check_lone_record(module, probe, why, seed)
        flops = module_setup.forward_flops(module, probe, seed)
        self.evaluation_flops = flops * (self._loss_records + len(data.test_targets))

        layers = [parameter.detach().numpy().copy() for parameter in module_state.trained_parameters(module).values()]
        self.constraint = checked_constraint(problem.constraint).fit(layers)
        self.initial_model = self.constraint.project(np.concatenate([layer.ravel() for layer in layers]))
        self._layout = module_state.layout(module)

        device = module_setup.find_device(problem.device)
        on_cpu = device.type == "cpu"
        stack = as_stack(module, probe.shape[1:], bool(classes), flops) if task.plain and on_cpu else None
        with_torch = TorchBackend if on_cpu or has_statistics else BatchedTorchBackend
        self.backend: Backend = stack or with_torch(module, task, device, seed)
        self.concurrent, self.initial_statistics = self.backend.concurrent, self.backend.initial_statistics
        self.keeps_statistics_local = has_statistics and problem.batch_norm == "local"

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
        parts = self._parts(batches)
        if parts and len(parts[0]) == len(batches):  # The usual case needs no copy of the models.
            return compute(models, [self._records(batch) for batch in batches], *options)
        sums = np.zeros_like(models)
        for part in parts:
            sums[part] = compute(models[part], [self._records(batches[position]) for position in part], *options)
        return sums

    def to_device(self, models: Array) -> "DeviceRows | None":
        return self.backend.to_device(models)

    def device_sums(
        self, models: "DeviceRows", batches: Sequence[Batch], clipping: tuple[float, int] | None
    ) -> "DeviceRows":
        backend, sums = cast("BatchedTorchBackend", self.backend), models.tensor.new_zeros(models.tensor.shape)
        for part in self._parts(batches):
            records = [self._records(batches[position]) for position in part]
            sums[part] = backend.tensor_sums(models.tensor[part], records, clipping)
        return type(models)(sums)

    def _parts(self, batches: Sequence[Batch]) -> list[list[int]]:
        """The positions of the batches that are not empty, in groups whose records fit in memory."""
        filled = [position for position, batch in enumerate(batches) if len(batch.rows)]
        longest = max(1, *(len(batch.rows) for batch in batches))
        at_once = max(1, _FEATURES_AT_ONCE // (longest * self._features[0].size))
        return [filled[first : first + at_once] for first in range(0, len(filled), at_once)]

    def _with_flipped_labels(self) -> Objective:
        flipped = copy.copy(self)
        flipped._targets = self._partition.flipped(self._targets)
        return flipped

    def _records(self, batch: Batch) -> Records:
        rows = self._partition.rows[batch.client][batch.rows]
        return Records(self._features[rows], self._targets[rows], (batch.client, batch.draw), batch.statistics)

    def losses(self, models: Array, round: int) -> Array:
        groups = [(self._features[rows], self._targets[rows]) for rows in self._loss_groups]
        scores = self.backend.scores
        return self._measure(models, lambda model: np.mean([scores(model, *group)[0] for group in groups]))

    def client_loss(self, model: Array, client: int, round: int) -> float:
        return self._scores_on(model, self._partition.rows[client])[0]

    def held_out_scores(self, model: Array, client: int) -> tuple[float, float]:
        rows = self._partition.held_out[client]
        return self._scores_on(model, rows) if len(rows) else (np.nan, np.nan)

    def test_scores(self, models: Array) -> tuple[Array | None, Array | None]:
        features, targets = self._test
        if not len(targets):
            return None, None
        losses, accuracies = self._measure(models, lambda model: self.backend.scores(model, features, targets)).T
        return losses, None if np.isnan(accuracies).all() else accuracies

    def _scores_on(self, model: Array, rows: Array) -> tuple[float, float]:
        loss, accuracy = self.backend.scores(np.asarray(model, np.float32), self._features[rows], self._targets[rows])
        return float(loss), float(accuracy)

    @np.errstate(all="ignore")
    def _measure(self, models: Array, score: Callable[[Array], Any]) -> Array:
        rows = list(np.asarray(models, np.float32))
        return np.array(spread(score, rows) if self.concurrent else list(map(score, rows)), np.float64)

    def class_counts(self) -> dict[str, Array]:
        return self._partition.class_counts()

    def state_layout(self) -> dict[str, Array | tuple[int, tuple[int, ...], str]]:
        return self._layout

    def facts(self, rounds: int) -> dict[str, Any]:
        return {**self._partition.facts(self._padding), "loss_records": self._loss_records}
