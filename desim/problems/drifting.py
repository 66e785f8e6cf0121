"""Quadratic losses whose optimum moves: the online problem with closed forms for everything."""

import bisect
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.constraints.settings import finite_array, shown
from desim.errors import SettingError
from desim.problems.base import Batch, Comparators, Objective, checked_constraint, clipped_rows
from desim.problems.problem import Problem
from desim.problems.variation import shift_rounds
from desim.seeds import stream


class DriftingQuadratic(Problem):
    """Client i's loss in round t is ½‖x − centres[i] − offset(t)‖², and the offset starts at zero.

    Each round the offset moves a distance `drift` along a circle of radius `orbit`, in a plane that the seed picks
    (in one dimension, along the circle's shadow). In each round of `shifts` it also jumps `shift_size` in a random
    direction.
    """

    def __init__(
        self,
        centres: ArrayLike,
        constraint: Constraint | None = None,
        *,
        drift: float = 0.01,
        orbit: float = 1.0,
        shifts: Iterable[int] = (),
        shift_size: float = 1.0,
    ) -> None:
        self.centres = finite_array("centres", centres)
        if self.centres.ndim == 0:
            raise SettingError("centres must hold one point for each client, not a single number")
        self.constraint = checked_constraint(constraint)
        self.drift = checks.non_negative("drift", drift)
        self.orbit = checks.positive("orbit", orbit)
        if drift > 2 * orbit:
            raise SettingError(f"a drift of {drift} is wider than a circle of radius {orbit}: raise orbit")
        self.shifts = shift_rounds(shifts)
        self.shift_size = checks.positive("shift_size", shift_size)

    def __repr__(self) -> str:
        return (
            f"DriftingQuadratic(centres={shown(self.centres)}, constraint={self.constraint!r}, drift={self.drift}, "
            f"orbit={self.orbit}, shifts={self.shifts}, shift_size={self.shift_size})"
        )

    def build(self, sites: Sequence[str], seed: int) -> Objective:
        if len(self.centres) != len(sites):
            raise SettingError(f"there are {len(self.centres)} centres for {len(sites)} clients: give one for each")
        return _DriftingObjective(self, seed)


class _DriftingObjective(Objective):
    def __init__(self, problem: DriftingQuadratic, seed: int) -> None:
        self._centres = problem.centres.reshape(len(problem.centres), -1)
        clients, dimension = self._centres.shape
        self.constraint = problem.constraint.fit([np.zeros(problem.centres.shape[1:] or 1)])
        self.initial_model = self.constraint.project(np.zeros(dimension))
        self.records = np.ones(clients, dtype=np.int64)
        self.changes = bool(problem.drift or problem.shifts)
        self.evaluation_flops = 3.0 * dimension
        self._mean = self._centres.mean(axis=0)
        self._spread = 0.5 * float(np.square(self._centres - self._mean).sum(axis=1).mean())

        axes = np.linalg.qr(stream(seed, "drift").standard_normal((dimension, 2)))[0].T
        self._across, self._inward = problem.orbit * axes[0], problem.orbit * axes[1:].sum(axis=0)
        self._turn = 2 * math.asin(problem.drift / (2 * problem.orbit))
        self._shifts = problem.shifts
        jumps = stream(seed, "shift").standard_normal((len(problem.shifts), dimension))
        jumps *= problem.shift_size / np.linalg.norm(jumps, axis=1, keepdims=True)
        self._shifted = np.vstack([np.zeros(dimension), jumps.cumsum(axis=0)])

    def _offset(self, round: int) -> Array:
        angle = self._turn * (round - 1)
        on_circle = math.sin(angle) * self._across + (1 - math.cos(angle)) * self._inward
        return on_circle + self._shifted[bisect.bisect_right(self._shifts, round)]

    def gradients(self, models: Array, batches: Sequence[Batch]) -> Array:
        offsets = {round: self._offset(round) for round in {batch.round for batch in batches}}
        gradients = models - self._centres[[batch.client for batch in batches]]
        gradients -= np.array([offsets[batch.round] for batch in batches])
        gradients[[not len(batch.rows) for batch in batches]] = 0
        return gradients

    def one_record_gradients(self, models: Array, round: int) -> Array:
        return models - self._centres - self._offset(round)

    def clipped_sums(self, models: Array, batches: Sequence[Batch], clip: float, norm: int) -> Array:
        return clipped_rows(self.gradients(models, batches), clip, norm)

    def losses(self, models: Array, round: int) -> Array:
        return 0.5 * np.square(models - (self._mean + self._offset(round))).sum(axis=-1) + self._spread

    def client_loss(self, model: Array, client: int, round: int) -> float:
        return 0.5 * float(np.square(model - self._centres[client] - self._offset(round)).sum())

    def comparators(self, rounds: int) -> Comparators:
        played = range(1, rounds + 1)
        best_fixed = self.constraint.project(self._mean + sum(map(self._offset, played)) / rounds)
        dynamic = [self.losses(self.constraint.project(self._mean + self._offset(t)), t) for t in played]
        return Comparators(np.array(dynamic), np.array([self.losses(best_fixed, t) for t in played]), 0.0)

    def facts(self, rounds: int) -> dict[str, Any]:
        bounded = math.isfinite(self.constraint.diameter)
        loss_variation = gradient_variation = 0.0
        before = self._offset(1)
        for round in range(2, rounds + 2):
            after = self._offset(round)
            move = after - before
            gradient_variation += float(np.linalg.norm(move))
            if bounded and move.any():
                # The change of loss is ⟨move, midpoint − x⟩. That is linear in x, so the oracle finds its extremes.
                midpoints = self._centres @ move + move @ (before + after) / 2
                lowest, highest = move @ self.constraint.oracle(move), move @ self.constraint.oracle(-move)
                loss_variation += float(max(midpoints.max() - lowest, highest - midpoints.min()))
            before = after
        facts = {"D_T": gradient_variation, "variation_exact": True}
        return {"H_T": loss_variation, **facts} if bounded else facts
