"""Online matrix completion."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.constraints.matrix import NuclearBall
from desim.constraints.settings import finite_array, shown
from desim.errors import SettingError
from desim.problems.base import Batch, Comparators, Objective
from desim.problems.comparator import ACCEPTED_GAP, minimise
from desim.problems.problem import Problem
from desim.problems.variation import estimated_variation
from desim.seeds import stream

_FITTED_BALL = (
    "The feasible set's radius is the nuclear norm of the whole matrix, taken without noise. "
    "Give a public one, as in ds.MatrixCompletion(matrix, ds.NuclearBall(10))."
)


class MatrixCompletion(Problem):
    """Each round every client sees `entries` random entries of `matrix`; its loss is half their mean squared error.

    The test loss is the same over the whole matrix. The default set is the smallest nuclear-norm ball that holds it.
    """

    def __init__(self, matrix: ArrayLike, constraint: Constraint | None = None, *, entries: int = 20) -> None:
        self.matrix = finite_array("the matrix to complete", matrix)
        if self.matrix.ndim != 2 or not self.matrix.any():
            raise SettingError(f"the matrix to complete must have two axes and not be all zero: {shown(self.matrix)}")
        checks.instance("constraint", constraint, Constraint | None, "a feasible set, such as ds.NuclearBall(10)")
        self.constraint = constraint or NuclearBall(float(np.linalg.norm(self.matrix, "nuc")))
        self.fits_constraint = constraint is None
        self.entries = checks.count("entries", entries)
        if entries > self.matrix.size:
            raise SettingError(f"entries is {entries}, but the matrix has only {self.matrix.size}")

    def __repr__(self) -> str:
        return f"MatrixCompletion(matrix={shown(self.matrix)}, constraint={self.constraint!r}, entries={self.entries})"

    def build(self, sites: Sequence[str], seed: int) -> Objective:
        return _CompletionObjective(self, len(sites), seed)


class _CompletionObjective(Objective):
    changes = True

    def __init__(self, problem: MatrixCompletion, clients: int, seed: int) -> None:
        self._truth, self._entries, self._seed = problem.matrix.ravel(), problem.entries, seed
        self.constraint = problem.constraint.fit([np.zeros_like(problem.matrix)])
        self.initial_model = self.constraint.project(np.zeros_like(self._truth))
        self.breaches = (_FITTED_BALL,) if problem.fits_constraint else ()
        self.records = np.full(clients, problem.entries)
        self.evaluation_flops = 3.0 * (clients * problem.entries + self._truth.size)
        self._seen = lru_cache(maxsize=64)(self._draw)

    def _draw(self, round: int) -> Array:
        """Each client's entries. None repeats within a client, so clipping a record bounds all of its influence."""
        rng = stream(self._seed, "entries", round)
        return np.array([rng.choice(self._truth.size, self._entries, replace=False) for _ in self.records])

    def _sums(self, models: Array, batches: Sequence[Batch], clip: float) -> Array:
        sums = np.zeros_like(models)
        for total, model, batch in zip(sums, models, batches, strict=True):
            seen = self._seen(batch.round)[batch.client, batch.rows]
            total[seen] = np.clip(model[seen] - self._truth[seen], -clip, clip)
        return sums

    def gradients(self, models: Array, batches: Sequence[Batch]) -> Array:
        return self._sums(models, batches, np.inf) / np.array([[max(len(batch.rows), 1)] for batch in batches])

    def clipped_sums(self, models: Array, batches: Sequence[Batch], clip: float, norm: int) -> Array:
        return np.nan_to_num(self._sums(models, batches, clip))  # A record's gradient has one entry: all norms agree.

    def losses(self, models: Array, round: int) -> Array:
        seen = self._seen(round).ravel()
        return 0.5 * np.square(models[..., seen] - self._truth[seen]).mean(axis=-1)

    def client_loss(self, model: Array, client: int, round: int) -> float:
        seen = self._seen(round)[client]
        return 0.5 * float(np.square(model[seen] - self._truth[seen]).mean())

    def test_scores(self, models: Array) -> tuple[Array, None]:
        return 0.5 * np.square(models - self._truth).mean(axis=-1), None

    def comparators(self, rounds: int) -> Comparators | None:
        nearest = self.constraint.project(self._truth)
        worst_error = 0.5 * float(np.square(nearest - self._truth).max())
        if worst_error <= 1e-18 * np.square(self._truth).max():  # The matrix itself is feasible, and loses nothing.
            return Comparators(np.zeros(rounds), np.zeros(rounds), worst_error)
        played = range(1, rounds + 1)
        best_fixed, _, gap = self._minimise(sum(map(self._weights, played), np.zeros_like(nearest)) / rounds, nearest)
        dynamic = np.empty(rounds)
        for round in played:
            _, dynamic[round - 1], round_gap = self._minimise(self._weights(round), best_fixed)
            gap = max(gap, round_gap)
            if not gap <= ACCEPTED_GAP:
                return None
        return Comparators(dynamic, np.array([self.losses(best_fixed, round) for round in played]), gap)

    def _weights(self, round: int) -> Array:
        seen = self._seen(round).ravel()
        return np.bincount(seen, minlength=self._truth.size) / len(seen)

    def _minimise(self, weights: Array, start: Array) -> tuple[Array, float, float]:
        def value_and_gradient(x: Array) -> tuple[float, Array]:
            gradient = weights * (x - self._truth)
            return 0.5 * float(gradient @ (x - self._truth)), gradient

        return minimise(value_and_gradient, start, self.constraint)

    def facts(self, rounds: int) -> dict[str, Any]:
        return estimated_variation(self, self._local, rounds)

    def _local(self, model: Array, round: int) -> tuple[Array, Array]:
        seen = self._seen(round)
        errors = model[seen] - self._truth[seen]
        gradients = np.zeros((len(seen), model.size))
        np.put_along_axis(gradients, seen, errors / self._entries, axis=1)
        return 0.5 * np.square(errors).mean(axis=1), gradients
