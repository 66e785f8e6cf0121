"""Any torch module, trained through a flat vector."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from desim.arrays import Array
from desim.errors import SettingError
from desim.problems.backend import Backend, Records
from desim.problems.base import MIXES_RECORDS
from desim.problems.module_state import flattened, running_statistics, trained_parameters
from desim.problems.tasks import Task
from desim.seeds import stream

_RECORDS_AT_ONCE = 256
GRADIENT_ENTRIES_AT_ONCE = 2**24  # 64 MB of per-record gradients.


@contextmanager
def seeded(device: torch.device, seed: int, purpose: str, *place: int) -> Iterator[None]:
    """Layers draw from torch's global generators, so set these from the run's seed and put them back afterwards."""
    value = int(stream(seed, purpose, *place).integers(2**63))
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(value)
        if not gpus:
            yield
            return
        cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)
        with torch.cuda.device(device), cudnn:
            torch.cuda.manual_seed(value)
            yield


def outputs_of(answer: Any) -> Any:
    """Hugging Face's models wrap theirs."""
    return getattr(answer, "logits", answer)


class TorchBackend(Backend):
    """Autograd, one client at a time. It takes the module over."""

    def __init__(self, module: nn.Module, task: Task, device: torch.device, seed: int) -> None:
        self._module, self._task, self._device, self._seed = module.to(device), task, device, seed
        self._parameters = trained_parameters(self._module)
        self._sizes = [parameter.numel() for parameter in self._parameters.values()]
        self._statistics = running_statistics(self._module)
        self.initial_statistics = flattened(self._statistics) if self._statistics else None
        self._vectorises: bool | None = None  # Found out at the first clipped batch.

    def gradient_sums(self, models: Array, batches: Sequence[Records]) -> Array:
        return np.array([self._gradient_sum(*pair).cpu().numpy() for pair in zip(models, batches, strict=True)])

    def _gradient_sum(self, model: Array | Tensor, batch: Records) -> Tensor:
        features, targets, noise_key, statistics = batch
        self._load(model, statistics, training=True)
        total, counted = torch.zeros(len(model), device=self._device), 0
        at_once = len(targets) if self._statistics else _RECORDS_AT_ONCE  # BatchNorm must see the whole batch.
        with seeded(self._device, self._seed, "dropout", *noise_key):
            for x, y in self._chunks(features, targets, at_once):
                count = self._task.counted(y)
                total += self._gradient(x, y) * count
                counted += count
        if statistics is not None:
            statistics[:] = flattened(self._statistics)
        return total * (len(targets) / counted)

    def clipped_sum(self, model: Array, batch: Records, clip: float, norm: int) -> Array:
        return self._clipped_sum(model, batch, clip, norm).cpu().numpy()

    def _clipped_sum(self, model: Array | Tensor, batch: Records, clip: float, norm: int) -> Tensor:
        if self._statistics:
            raise SettingError(MIXES_RECORDS)
        features, targets, noise_key, _ = batch
        self._load(model, None, training=True)
        if self._vectorises is None:
            self._vectorises = self._can_vectorise(features, targets)
        per_record = self._vectorised if self._vectorises else self._looped
        total = torch.zeros(len(model), device=self._device)
        at_once = min(_RECORDS_AT_ONCE, max(1, GRADIENT_ENTRIES_AT_ONCE // len(model)))
        with seeded(self._device, self._seed, "dropout", *noise_key):
            for x, y in self._chunks(features, targets, at_once):
                gradients = per_record(x, y)
                factors, gradients = clippable(gradients, clip, norm)
                total += factors @ gradients
        return total

    def scores(self, model: Array, features: Array, targets: Array) -> tuple[float, float]:
        size, predict, padding = sum(self._sizes), self._task.predict, self._task.padding
        self._load(model[:size], model[size:] if len(model) > size else None, training=False)
        total, counted, right = 0.0, 0, 0
        with torch.no_grad(), seeded(self._device, self._seed, "evaluation"):
            for x, y in self._chunks(features, targets, _RECORDS_AT_ONCE):
                outputs, count = outputs_of(self._module(x)), self._task.counted(y)
                total += float(self._task.loss(outputs, y)) * count
                counted += count
                if predict is not None:
                    hits = predict(outputs) == y
                    right += int((hits if padding is None else hits[y != padding]).sum())
        return total / counted, np.nan if predict is None else right / counted

    def _tensor(self, array: Array | Tensor) -> Tensor:
        return array if isinstance(array, Tensor) else torch.tensor(array, device=self._device)

    def _load(self, model: Array | Tensor, statistics: Array | None, training: bool) -> None:
        self._module.train(training)
        self._fill(list(self._parameters.values()), model)
        if self.initial_statistics is not None:
            self._fill(self._statistics, self.initial_statistics if statistics is None else statistics)

    @torch.no_grad()
    def _fill(self, tensors: Sequence[Tensor], flat: Array | Tensor) -> None:
        for tensor, part in zip(tensors, self._tensor(flat).split([each.numel() for each in tensors]), strict=True):
            tensor.copy_((part if tensor.is_floating_point() else part.round()).view_as(tensor))

    def _chunks(self, features: Array, targets: Array, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(targets), size):
            rows = slice(start, start + size)
            yield self._tensor(features[rows]), self._tensor(targets[rows])

    def _mean_loss(self, answer: Any, targets: Tensor) -> Tensor:
        return self._task.loss(outputs_of(answer), targets)

    def _gradient(self, x: Tensor, y: Tensor) -> Tensor:
        with torch.enable_grad():
            loss = self._mean_loss(self._module(x), y)
        parts = torch.autograd.grad(loss, list(self._parameters.values()), materialize_grads=True)
        return torch.cat([part.to_dense().reshape(-1) for part in parts])

    def _looped(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.stack([self._gradient(x[row : row + 1], y[row : row + 1]) for row in range(len(y))])

    def _vectorised(self, x: Tensor, y: Tensor) -> Tensor:
        detached = {name: parameter.detach() for name, parameter in self._parameters.items()}
        return self._mapped(detached, x[:, None], y[:, None], shared=True, randomness="different")

    def _mapped(self, parameters: dict[str, Tensor], x: Tensor, y: Tensor, *, shared: bool, randomness: str) -> Tensor:
        """Row k is the mean gradient over the records x[k], at `shared` parameters or else at the kth of each."""

        def loss(own: dict[str, Tensor], features: Tensor, targets: Tensor) -> Tensor:
            return self._mean_loss(torch.func.functional_call(self._module, own, (features,)), targets)

        mapped = torch.func.vmap(torch.func.grad(loss), (None if shared else 0, 0, 0), randomness=randomness)
        with sdpa_kernel(SDPBackend.MATH):  # vmap would loop over the fused kernels of attention, and warn.
            return torch.cat([part.reshape(len(y), -1) for part in mapped(parameters, x, y).values()], dim=1)

    def _can_vectorise(self, features: Array, targets: Array) -> bool:
        """vmap refuses recurrent layers and branches on values, among others. A true fault shows again in the loop."""
        try:
            with seeded(self._device, self._seed, "probe"), warnings.catch_warnings():
                warnings.filterwarnings("error", "There is a performance drop")  # It would loop, and say so each time.
                self._vectorised(*next(self._chunks(features, targets, 2)))
        except (RuntimeError, UserWarning):
            return False
        return True


def clippable(gradients: Tensor, clip: float, norm: int) -> tuple[Tensor, Tensor]:
    """The factors that shrink each row to at most `clip`, and the rows, with zeros for those without a finite norm."""
    norms = torch.linalg.vector_norm(gradients, norm, dim=1)
    if not (finite := norms.isfinite()).all():
        norms, gradients = norms.where(finite, 0), gradients.where(finite[:, None], 0)
    return clip / norms.clamp(min=clip), gradients
