"""Any torch module, trained through a flat vector."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from desim.arrays import Array
from desim.problems.backend import Backend, Records
from desim.seeds import stream

Loss = Callable[[Tensor, Tensor], Tensor]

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


def trained_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    """What the flat vector holds, in its order."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


class TorchBackend(Backend):
    """Autograd, one client at a time. It takes the module over."""

    def __init__(self, module: nn.Module, loss: Loss, device: torch.device, seed: int, classifies: bool) -> None:
        self._module, self._loss, self._device = module.to(device), loss, device
        self._seed, self._classifies = seed, classifies
        self._parameters = trained_parameters(self._module)
        self._sizes = [parameter.numel() for parameter in self._parameters.values()]
        self._vectorises: bool | None = None  # Found out at the first clipped batch.

    def gradient_sums(self, models: Array, batches: Sequence[Records]) -> Array:
        return np.array([self._gradient_sum(*pair) for pair in zip(models, batches, strict=True)])

    def _gradient_sum(self, model: Array, batch: Records) -> Array:
        features, targets, noise_key = batch
        self._load(model, training=True)
        total = torch.zeros(len(model), device=self._device)
        with seeded(self._device, self._seed, "dropout", *noise_key):
            for x, y in self._chunks(features, targets, _RECORDS_AT_ONCE):
                total += self._gradient(x, y) * len(y)
        return total.cpu().numpy()

    def clipped_sum(self, model: Array, batch: Records, clip: float, norm: int) -> Array:
        features, targets, noise_key = batch
        self._load(model, training=True)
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
        return total.cpu().numpy()

    def scores(self, model: Array, features: Array, targets: Array) -> tuple[float, Array]:
        self._load(model, training=False)
        total, outputs = 0.0, []
        with torch.no_grad(), seeded(self._device, self._seed, "evaluation"):
            for x, y in self._chunks(features, targets, _RECORDS_AT_ONCE):
                outputs.append(self._module(x))
                total += float(self._mean_loss(outputs[-1], y)) * len(y)
        return total / len(targets), torch.cat(outputs).cpu().numpy()

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _load(self, model: Array, training: bool) -> None:
        self._module.train(training)
        with torch.no_grad():
            parts = self._tensor(model).split(self._sizes)
            for parameter, part in zip(self._parameters.values(), parts, strict=True):
                parameter.copy_(part.view_as(parameter))

    def _chunks(self, features: Array, targets: Array, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(targets), size):
            rows = slice(start, start + size)
            yield self._tensor(features[rows]), self._tensor(targets[rows])

    def _mean_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return mean_loss(self._loss, outputs, targets, self._classifies)

    def _gradient(self, x: Tensor, y: Tensor) -> Tensor:
        with torch.enable_grad():
            loss = self._mean_loss(self._module(x), y)
        parts = torch.autograd.grad(loss, list(self._parameters.values()), materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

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
        return torch.cat([part.reshape(len(y), -1) for part in mapped(parameters, x, y).values()], dim=1)

    def _can_vectorise(self, features: Array, targets: Array) -> bool:
        """vmap refuses recurrent layers and branches on values, among others. A true fault shows again in the loop."""
        try:
            with seeded(self._device, self._seed, "probe"):
                self._vectorised(*next(self._chunks(features, targets, 2)))
        except RuntimeError:
            return False
        return True


def clippable(gradients: Tensor, clip: float, norm: int) -> tuple[Tensor, Tensor]:
    """The factors that shrink each row to at most `clip`, and the rows, with zeros for those without a finite norm."""
    norms = torch.linalg.vector_norm(gradients, norm, dim=1)
    if not (finite := norms.isfinite()).all():
        norms, gradients = norms.where(finite, 0), gradients.where(finite[:, None], 0)
    return clip / norms.clamp(min=clip), gradients


def mean_loss(loss: Loss, outputs: Tensor, targets: Tensor, classifies: bool) -> Tensor:
    """A regression's column of outputs is flattened, or it would broadcast against the targets."""
    if not classifies and outputs.ndim == 2:
        outputs = outputs.squeeze(1)
    return loss(outputs, targets).mean()
