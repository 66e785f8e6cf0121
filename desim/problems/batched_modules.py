"""Many clients' gradients in one pass of a torch module. A GPU gains from that, since it idles on one small batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from desim.arrays import Array
from desim.problems.backend import Records, shared_passes
from desim.problems.modules import GRADIENT_ENTRIES_AT_ONCE, TorchBackend, clippable, seeded

_RECORDS_AT_ONCE = 1024  # Over all clients of a pass.
_FEWEST_CLIENTS = 3  # vmap costs about as much as this many plain passes.


class BatchedTorchBackend(TorchBackend):
    """Falls back to a client at a time for dropout, whose masks are each client's own, and for what vmap refuses."""

    _batches_clients: bool | None = None

    def gradient_sums(self, models: Array, batches: Sequence[Records]) -> Array:
        if len(batches) < _FEWEST_CLIENTS or not self._can_batch(models[0], batches[0]):
            return super().gradient_sums(models, batches)
        passes = shared_passes(batches, lambda size: max(1, _RECORDS_AT_ONCE // size))
        if len(passes) == 1:
            return self._equal_sums(models, batches)
        sums = np.empty_like(models)
        for part in passes:
            sums[part] = self._equal_sums(models[part], [batches[position] for position in part])
        return sums

    def _equal_sums(self, models: Array, batches: Sequence[Records]) -> Array:
        if len(batches) < _FEWEST_CLIENTS:
            return super().gradient_sums(models, batches)
        features, targets, *_ = zip(*batches, strict=True)
        means = self._across(*map(self._tensor, (models, np.stack(features), np.stack(targets))))
        return (means * len(targets[0])).cpu().numpy()

    def clipped_sums(self, models: Array, batches: Sequence[Records], clip: float, norm: int) -> Array:
        """Each record goes as a batch of one, with its client's model."""
        if len(batches) < _FEWEST_CLIENTS or not self._can_batch(models[0], batches[0]):
            return super().clipped_sums(models, batches, clip, norm)
        features, targets, *_ = zip(*batches, strict=True)
        owners = np.repeat(np.arange(len(batches)), [len(own) for own in targets])
        x, y, stacked = np.concatenate(features), np.concatenate(targets), self._tensor(models)
        sums = torch.zeros_like(stacked)
        at_once = min(_RECORDS_AT_ONCE, max(1, GRADIENT_ENTRIES_AT_ONCE // models.shape[1]))
        for first in range(0, len(owners), at_once):
            rows = slice(first, first + at_once)
            records = self._tensor(x[rows, None]), self._tensor(y[rows, None])
            gradients = self._across(stacked[self._tensor(owners[rows])], *records)
            factors, gradients = clippable(gradients, clip, norm)
            gradients *= factors[:, None]
            # index_add_ would add in an order that differs from run to run.
            clients, counts = np.unique(owners[rows], return_counts=True)
            for client, own in zip(clients.tolist(), gradients.split(counts.tolist()), strict=True):
                sums[client] += own.sum(dim=0)
        return sums.cpu().numpy()

    def _across(self, models: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Row k is the mean gradient at models[k] over the records x[k]."""
        named = zip(self._parameters.items(), models.split(self._sizes, dim=1), strict=True)
        parameters = {name: part.reshape(len(models), *parameter.shape) for (name, parameter), part in named}
        self._module.train()
        with seeded(self._device, self._seed, "probe"):  # For cuDNN's settings: nothing here draws a number.
            return self._mapped(parameters, x, y, shared=False, randomness="error")

    def _can_batch(self, model: Array, batch: Records) -> bool:
        if self._batches_clients is None:
            try:
                twice = (np.stack([part, part]) for part in (model, batch.features[:1], batch.targets[:1]))
                self._across(*map(self._tensor, twice))
                self._batches_clients = True
            except RuntimeError:
                self._batches_clients = False
        return self._batches_clients
