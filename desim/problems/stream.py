"""A data set that reaches its clients a few records a round."""

import bisect
import copy
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.problems.base import Batch, Comparators, Objective
from desim.problems.comparator import ACCEPTED_GAP, minimise
from desim.problems.linear import LeastSquares, LinearObjective, Logistic
from desim.problems.problem import Problem
from desim.problems.variation import estimated_variation, shift_rounds
from desim.seeds import stream


class Streamed(Problem):
    """Each round, a client's loss is over `records` fresh draws from its share of a linear problem's data.

    From each round in `shifts` on, a client draws from only half of its share: the records of the classes that a new
    random order puts first, or, in regression, by turns its lowest and its highest targets.
    """

    def __init__(self, problem: Logistic | LeastSquares, *, records: int = 32, shifts: Iterable[int] = ()) -> None:
        checks.instance("the problem to stream", problem, Logistic | LeastSquares, "ds.Logistic or ds.LeastSquares")
        self.problem = problem
        self.records = checks.count("records", records)
        self.shifts = shift_rounds(shifts)

    def __repr__(self) -> str:
        return f"Streamed(problem={self.problem!r}, records={self.records}, shifts={self.shifts})"

    def build(self, sites: Sequence[str], seed: int) -> Objective:
        return _StreamedObjective(self.problem.build(sites, seed), self.records, self.shifts, seed)


class _StreamedObjective(Objective):
    changes = True

    def __init__(self, whole: LinearObjective, records: int, shifts: Sequence[int], seed: int) -> None:
        self._whole, self._shifts, self._seed = whole, shifts, seed
        self.constraint, self.initial_model = whole.constraint, whole.initial_model
        self.batch_size, self.ridge, self.breaches = whole.batch_size, whole.ridge, whole.breaches
        self.holds_out = whole.holds_out
        self._pools = [self._pool(shift) for shift in range(len(shifts) + 1)]
        self.records = np.minimum(records, [len(pool) for pool in self._pools[-1]])
        tested = len(whole.test_targets)
        self.evaluation_flops = whole.evaluation_flops * (self.records.sum() + tested) / (len(whole.targets) + tested)
        self._arrivals = lru_cache(maxsize=64)(self._draw)

    def _pool(self, shift: int) -> list[Array]:
        """For each client, the positions among its own records that it draws from after this many shifts."""
        partition = self._whole.partition
        if not shift:
            return [np.arange(len(rows)) for rows in partition.rows]
        classes, targets = partition.data.classes, self._whole.targets
        if classes is None:
            order = targets if shift % 2 else -targets
        else:
            order = stream(self._seed, "shift", shift).permutation(len(classes))[targets]
        return [np.argsort(order[rows], kind="stable")[: (len(rows) + 1) // 2] for rows in partition.rows]

    def _draw(self, round: int) -> list[Array]:
        """No record repeats within a round, so clipping it bounds all of its influence on a release."""
        rng, pools = stream(self._seed, "arrivals", round), self._pools[bisect.bisect_right(self._shifts, round)]
        return [rng.choice(pool, count, replace=False) for pool, count in zip(pools, self.records, strict=True)]

    def _in_whole(self, batches: Sequence[Batch]) -> list[Batch]:
        return [batch._replace(rows=self._arrivals(batch.round)[batch.client][batch.rows]) for batch in batches]

    def gradients(self, models: Array, batches: Sequence[Batch]) -> Array:
        return self._whole.gradients(models, self._in_whole(batches))

    def clipped_sums(self, models: Array, batches: Sequence[Batch], clip: float, norm: int) -> Array:
        return self._whole.clipped_sums(models, self._in_whole(batches), clip, norm)

    def _with_flipped_labels(self) -> Objective:
        flipped = copy.copy(self)
        flipped._whole = self._whole._with_flipped_labels()
        return flipped

    def _rows(self, round: int) -> list[Array]:
        return [rows[drawn] for rows, drawn in zip(self._whole.partition.rows, self._arrivals(round), strict=True)]

    @property
    def _weights(self) -> Array:
        return np.repeat(1 / (self.records * len(self.records)), self.records)

    def _over(self, rows: Array, weights: Array) -> LinearObjective:
        """The whole problem, with its global loss taken over these rows alone."""
        part = copy.copy(self._whole)
        part.features, part.targets = part.features[rows], part.targets[rows]
        part.partition = copy.copy(part.partition)
        part.partition.weights = weights
        return part

    def _in_round(self, round: int) -> LinearObjective:
        return self._over(np.concatenate(self._rows(round)), self._weights)

    def losses(self, models: Array, round: int) -> Array:
        return self._in_round(round).losses(models, round)

    def client_loss(self, model: Array, client: int, round: int) -> float:
        return self._whole.loss_on(model, self._whole.partition.rows[client][self._arrivals(round)[client]])

    def held_out_scores(self, model: Array, client: int) -> tuple[float, float]:
        return self._whole.held_out_scores(model, client)

    def test_scores(self, models: Array) -> tuple[Array | None, Array | None]:
        return self._whole.test_scores(models)

    def comparators(self, rounds: int) -> Comparators | None:
        dynamic, weights = np.empty(rounds), np.zeros(len(self._whole.targets))
        best, gap = self.initial_model, 0.0
        for round in range(1, rounds + 1):
            best, value, round_gap = minimise(self._in_round(round).value_and_gradient, best, self.constraint)
            if not round_gap <= ACCEPTED_GAP:
                return None
            dynamic[round - 1], gap = value, max(gap, round_gap)
            weights[np.concatenate(self._rows(round))] += self._weights / rounds
        seen = np.flatnonzero(weights)
        best, _, static_gap = minimise(self._over(seen, weights[seen]).value_and_gradient, best, self.constraint)
        if not static_gap <= ACCEPTED_GAP:
            return None
        static = np.array([self.losses(best[None], round)[0] for round in range(1, rounds + 1)])
        return Comparators(dynamic, static, max(gap, static_gap))

    def class_counts(self) -> dict[str, Array]:
        return self._whole.class_counts()

    def facts(self, rounds: int) -> dict[str, Any]:
        return self._whole.facts(rounds) | estimated_variation(self, self._local, rounds, self._shifts)

    def _local(self, model: Array, round: int) -> tuple[Array, Array]:
        own = (self._over(rows, np.full(len(rows), 1 / len(rows))) for rows in self._rows(round))
        losses, gradients = zip(*(part.value_and_gradient(model) for part in own), strict=True)
        return np.array(losses), np.array(gradients)
