"""What a scenario names as its problem, and how a user's loss and gradient become an objective."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError, warn
from desim.problems.base import Batch, Comparators, Objective, checked_constraint, clipped_rows
from desim.problems.comparator import ACCEPTED_GAP, minimise
from desim.seeds import stream
from desim.settings_text import Described

_CALL_FLOPS = 1e5  # What one call of the user's Python is taken to cost, which sets how often to measure.
_SLOPE_TOLERANCE = 0.01


class Problem(Described):
    """Subclass this with a `dimension`, `loss(self, client, x)` and `gradient(self, client, x)`.

    The global loss is the mean over clients, and for privacy a client's loss is one record. It may also have a
    `constraint`; `initial_model(self, rng)` in place of `dimension` and zeros; `accuracy(self, x)`; `convex = True`, so
    that regret is measured; and `clients`, so that a network of another size is refused.
    """

    def build(self, sites: Sequence[str], seed: int) -> Objective:
        """Divide the problem among the clients with these names. The built-in problems replace this."""
        return _OwnObjective(self, len(sites), seed)


class _OwnObjective(Objective):
    def __init__(self, problem: Any, clients: int, seed: int) -> None:
        self._problem, self._name, self._clients = problem, type(problem).__name__, range(clients)
        for method in ("loss", "gradient"):
            if not callable(getattr(problem, method, None)):
                raise SettingError(f"{self._name} needs a method {method}(self, client, x)")
        if getattr(problem, "clients", None) not in (None, clients):
            raise SettingError(f"{self._name} has {problem.clients} clients, but the network has {clients}")
        if (start := getattr(problem, "initial_model", None)) is None:
            start = np.zeros(checks.count(f"{self._name}'s dimension", getattr(problem, "dimension", None)))
        start = np.array(start(stream(seed, "initial model")) if callable(start) else start, dtype=float)
        if start.ndim != 1 or not start.size or not np.isfinite(start).all():
            raise SettingError(f"{self._name}'s initial_model must be a flat array of numbers, not {start!r:.60}")
        self.constraint = checked_constraint(getattr(problem, "constraint", None)).fit([start])
        self.initial_model = self.constraint.project(start)
        self.records = np.ones(clients, dtype=np.int64)
        self.convex = checks.flag(f"{self._name}'s convex", getattr(problem, "convex", False))
        self.evaluation_flops = clients * _CALL_FLOPS
        self._check_slope(stream(seed, "slope"))

    def _loss(self, client: int, x: Array) -> float:
        loss = self._problem.loss(client, x.copy())  # A copy, since the user's code may work in place.
        if loss is None or np.ndim(loss):
            raise SettingError(f"{self._name}.loss must return one number, not {loss!r:.60}")
        return float(loss)

    def _gradient(self, client: int, x: Array) -> Array:
        gradient = np.array(self._problem.gradient(client, x.copy()), dtype=float)
        if gradient.shape != x.shape:
            raise SettingError(f"{self._name}.gradient must return an array of shape {x.shape}, not {gradient.shape}")
        return gradient

    def _check_slope(self, rng: np.random.Generator) -> None:
        """A gradient of another loss would give plausible curves that mean nothing."""
        client, size = self._clients[-1], len(self.initial_model)
        for _ in range(3):  # One point may lie on a kink.
            x = self.constraint.project(self.initial_model + 0.1 * rng.standard_normal(size))
            claimed = self._gradient(client, x)
            move = 1e-5 * (claimed / (np.linalg.norm(claimed) or 1) + rng.standard_normal(size) / (2 * math.sqrt(size)))
            found = (self._loss(client, x + move) - self._loss(client, x - move)) / 2
            if not abs(found - claimed @ move) > _SLOPE_TOLERANCE * abs(found) + 1e-12:
                return
        warn(
            f"{self._name}'s gradient is not that of its loss: in one direction, client {client}'s gives a slope of "
            f"{claimed @ move / 1e-5:.4g}, and its loss one of {found / 1e-5:.4g}"
        )

    def gradients(self, models: Array, batches: Sequence[Batch]) -> Array:
        pairs = zip(models, batches, strict=True)
        return np.array(
            [self._gradient(batch.client, x) if len(batch.rows) else np.zeros_like(x) for x, batch in pairs]
        )

    def clipped_sums(self, models: Array, batches: Sequence[Batch], clip: float, norm: int) -> Array:
        return clipped_rows(self.gradients(models, batches), clip, norm)

    def losses(self, models: Array, round: int) -> Array:
        return np.array([np.mean([self._loss(client, x) for client in self._clients]) for x in models])

    def client_loss(self, model: Array, client: int, round: int) -> float:
        return self._loss(client, model)

    def test_scores(self, models: Array) -> tuple[None, Array | None]:
        if not hasattr(self._problem, "accuracy"):
            return None, None
        scores = [self._problem.accuracy(x.copy()) for x in models]
        return None, np.array([checks.probability(f"{self._name}'s accuracy", score) for score in scores])

    @cached_property
    def _best(self) -> tuple[Array, float, float]:
        def value_and_gradient(x: Array) -> tuple[float, Array]:
            return self.losses(x[None], 1)[0], np.mean([self._gradient(client, x) for client in self._clients], axis=0)

        return minimise(value_and_gradient, self.initial_model, self.constraint, floor=-math.inf)

    def comparators(self, rounds: int) -> Comparators | None:
        if not self.convex or not self._best[2] <= ACCEPTED_GAP:
            return None
        best = np.broadcast_to(self._best[1], rounds)
        return Comparators(best, best, self._best[2])
