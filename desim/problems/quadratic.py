"""The simplest problem, whose answers have closed forms."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.errors import SettingError
from desim.problems.base import Batch, Comparators, Objective, checked_constraint, clipped_rows
from desim.problems.problem import Problem


class Quadratic(Problem):
    """Client i has the loss ½‖x − centres[i]‖². Its centre is its one record."""

    def __init__(self, centres: ArrayLike, constraint: Constraint | None = None) -> None:
        try:
            values = np.array(centres, dtype=float)
        except (TypeError, ValueError) as error:
            raise SettingError(f"centres must be numbers, with an equally long row a client: {error}") from None
        if values.ndim == 0 or values.size == 0 or not np.isfinite(values).all():
            raise SettingError("centres must be finite numbers, with a row a client")
        self.centres = values[:, None] if values.ndim == 1 else values
        self.constraint = checked_constraint(constraint)

    def build(self, sites: Sequence[str], seed: int) -> Objective:
        if len(self.centres) != len(sites):
            raise SettingError(f"the problem has {len(self.centres)} centres, but the network {len(sites)} clients")
        return _QuadraticObjective(self.centres, self.constraint)

    def __repr__(self) -> str:
        return f"Quadratic(centres of shape {self.centres.shape}, constraint={self.constraint})"


class _QuadraticObjective(Objective):
    def __init__(self, centres: Array, constraint: Constraint) -> None:
        self._centres = centres.reshape(len(centres), -1)
        self._mean = self._centres.mean(axis=0)
        self._spread = 0.5 * np.square(self._centres - self._mean).sum(axis=1).mean()
        self.constraint = constraint.fit([np.zeros(centres.shape[1:])])
        self.initial_model = self.constraint.project(np.zeros_like(self._mean))
        self.records = np.ones(len(centres), dtype=np.int64)
        self.evaluation_flops = 3 * len(self._mean)

    def gradients(self, models: Array, batches: Sequence[Batch]) -> Array:
        present = np.array([len(batch.rows) for batch in batches])
        return (models - self._centres[[batch.client for batch in batches]]) * present[:, None]

    def one_record_gradients(self, models: Array, round: int) -> Array:
        return models - self._centres

    def clipped_sums(self, models: Array, batches: Sequence[Batch], clip: float, norm: int) -> Array:
        return clipped_rows(self.gradients(models, batches), clip, norm)

    def losses(self, models: Array, round: int) -> Array:
        return 0.5 * np.square(models - self._mean).sum(axis=1) + self._spread

    def client_loss(self, model: Array, client: int, round: int) -> float:
        return 0.5 * float(np.square(model - self._centres[client]).sum())

    def comparators(self, rounds: int) -> Comparators:
        best = np.broadcast_to(self.losses(self.constraint.project(self._mean)[None], 1), rounds)
        return Comparators(best, best, 0.0)
