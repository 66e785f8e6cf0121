"""Many clients' gradients in one pass of a torch module. A GPU gains from that, since it idles on one small batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from desim.arrays import Array
from desim.problems.backend import Records, shared_passes
from desim.problems.device_rows import DeviceRows, uploaded
from desim.problems.modules import GRADIENT_ENTRIES_AT_ONCE, TorchBackend, clippable, seeded

_RECORDS_AT_ONCE = 1024  # Over all clients of a pass.
_FEWEST_CLIENTS = 3  # vmap costs about as much as this many plain passes.
_COPIES_OF_MODELS = 48  # Room for a round's values, the messages kept for reuse, and a pass's activations.


class BatchedTorchBackend(TorchBackend):
    """Falls back to a client at a time for dropout, whose masks are each client's own, and for what vmap refuses."""

    _batches_clients: bool | None = None

    def gradient_sums(self, models: Array, batches: Sequence[Records]) -> Array:
        return self.tensor_sums(self._tensor(models), batches, None).cpu().numpy()

    def clipped_sums(self, models: Array, batches: Sequence[Records], clip: float, norm: int) -> Array:
        return self.tensor_sums(self._tensor(models), batches, (clip, norm)).cpu().numpy()

    def to_device(self, models: Array) -> DeviceRows | None:
        # The whole memory counts, and not what is free, so that a run repeats exactly.
        is_gpu, needed_bytes = self._device.type == "cuda", _COPIES_OF_MODELS * 4 * models.size
        if is_gpu and needed_bytes > torch.cuda.get_device_properties(self._device).total_memory:
            return None
        return DeviceRows(uploaded(models.astype(np.float32, copy=False), self._device))

    def tensor_sums(self, models: Tensor, batches: Sequence[Records], clipping: tuple[float, int] | None) -> Tensor:
        """With a clip and its norm, of clipped gradients."""
        if len(batches) < _FEWEST_CLIENTS or not self._can_batch(models[0], batches[0]):
            return self._in_turn(models, batches, clipping)
        if clipping is not None:
            return self._clipped_sums(models, batches, *clipping)
        sums = torch.empty_like(models)
        for part in shared_passes(batches, lambda size: max(1, _RECORDS_AT_ONCE // size)):
            sums[part] = self._equal_sums(models[part], [batches[position] for position in part])
        return sums

    def _in_turn(self, models: Tensor, batches: Sequence[Records], clipping: tuple[float, int] | None) -> Tensor:
        pairs = zip(models, batches, strict=True)
        if clipping is None:
            return torch.stack([self._gradient_sum(*pair) for pair in pairs])
        return torch.stack([self._clipped_sum(*pair, *clipping) for pair in pairs])

    def _equal_sums(self, models: Tensor, batches: Sequence[Records]) -> Tensor:
        if len(batches) < _FEWEST_CLIENTS:
            return self._in_turn(models, batches, None)
        features, targets, *_ = zip(*batches, strict=True)
        return self._across(models, self._tensor(np.stack(features)), self._tensor(np.stack(targets))) * len(targets[0])

    def _clipped_sums(self, models: Tensor, batches: Sequence[Records], clip: float, norm: int) -> Tensor:
        """Each record goes as a batch of one, with its client's model."""
        features, targets, *_ = zip(*batches, strict=True)
        owners = np.repeat(np.arange(len(batches)), [len(own) for own in targets])
        x, y = np.concatenate(features), np.concatenate(targets)
        sums = torch.zeros_like(models)
        at_once = min(_RECORDS_AT_ONCE, max(1, GRADIENT_ENTRIES_AT_ONCE // models.shape[1]))
        for first in range(0, len(owners), at_once):
            rows = slice(first, first + at_once)
            records = self._tensor(x[rows, None]), self._tensor(y[rows, None])
            gradients = self._across(models[self._tensor(owners[rows])], *records)
            factors, gradients = clippable(gradients, clip, norm)
            gradients *= factors[:, None]
            # index_add_ would add in an order that differs from run to run.
            clients, counts = np.unique(owners[rows], return_counts=True)
            for client, own in zip(clients.tolist(), gradients.split(counts.tolist()), strict=True):
                sums[client] += own.sum(dim=0)
        return sums

    def _across(self, models: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Row k is the mean gradient at models[k] over the records x[k]."""
        named = zip(self._parameters.items(), models.split(self._sizes, dim=1), strict=True)
        parameters = {name: part.reshape(len(models), *parameter.shape) for (name, parameter), part in named}
        self._module.train()
        with seeded(self._device, self._seed, "probe"):  # For cuDNN's settings: nothing here draws a number.
            return self._mapped(parameters, x, y, shared=False, randomness="error")

    def _can_batch(self, model: Tensor, batch: Records) -> bool:
        if self._batches_clients is None:
            try:
                twice = (self._tensor(np.stack([part[:1]] * 2)) for part in (batch.features, batch.targets))
                self._across(torch.stack([model, model]), *twice)
                self._batches_clients = True
            except RuntimeError:
                self._batches_clients = False
        return self._batches_clients
