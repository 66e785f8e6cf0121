"""Turns a request for a gradient or for training into a job, with its sizes and noise resolved."""

import math
from dataclasses import dataclass, replace
from typing import Any

from desim.arrays import Array
from desim.client.requests import Descent, Gradient, Noise, Train
from desim.compute.masking import Mask
from desim.compute.sampling import Sampler, Tapped
from desim.errors import SettingError
from desim.privacy import accounting
from desim.privacy.distributions import check_supported
from desim.privacy.release import Release
from desim.problems.base import Objective

_MOST_STEPS = 10**7


@dataclass(slots=True)
class Job:
    """One gradient at `x` or, with a `step`, `steps` of descent from it.

    `each_gradient` noises every gradient. `final` clips and noises the trained model, or its difference from `x`.
    """

    sampler: Sampler
    round: int
    x: Array
    batch_size: float  # Under `each_gradient`, the expected size, which is public.
    step: float | None = None
    steps: int = 1
    descent: Descent | None = None
    each_gradient: Release | None = None
    final: Release | None = None
    final_clip: float = 0.0
    final_on_difference: bool = True
    budget: float | None = None  # The total ε that the noise was calibrated to.
    statistics: Array | None = None  # The running ones, which its gradients update.
    result: Any = None
    mask: Mask | None = None
    tapped: Tapped | None = None  # For an audit, which gets it only if the job is seen to its end.

    def add_mask(self, mask: Mask, gain: float) -> None:
        """Under a budget, the client's own noise shrinks by as much as masks make it count."""
        assert self.each_gradient is not None
        multiplier = self.each_gradient.noise_multiplier / (1 if self.budget is None else gain)
        self.mask, self.each_gradient = mask, self.each_gradient._replace(noise_multiplier=multiplier, mask_gain=gain)


class Jobs:
    """An `epsilon` is spread over `rounds` such jobs, at this `delta` and `adjacency`."""

    def __init__(self, objective: Objective, rounds: int, delta: float, adjacency: str) -> None:
        self._minibatch, self._rounds, self._delta, self._adjacency = objective.batch_size, rounds, delta, adjacency
        # Private computations are sized by this public figure, so neither their scale nor their time reveals a count.
        self.nominal_records = float(objective.records.mean())
        self._most_records = int(objective.records.max())

    def gradient(self, sampler: Sampler, round: int, request: Gradient) -> Job:
        if request.noise is not None:
            return self._clipping_records(sampler, round, request.x, request.batch_size, request.noise, 1)
        size = request.batch_size or self._minibatch
        return Job(sampler, round, request.x, size if size and size < sampler.records else sampler.records)

    def training(self, sampler: Sampler, round: int, request: Train) -> Job:
        noise = request.noise
        steps = self._steps(request.epochs, request.batches, sampler.records if noise is None else self.nominal_records)
        if noise is not None and noise.clipping == "example":
            job = self._clipping_records(sampler, round, request.x, self._minibatch, noise, steps)
        else:
            job = self.gradient(sampler, round, Gradient(request.x, None))
            if noise is not None:
                job.final, job.final_clip, job.budget = self._client_release(noise), noise.clip, noise.epsilon
                job.final_on_difference = noise.clipping == "difference"
        job.step, job.steps, job.descent = request.step, steps, request.descent
        return job

    def most_steps(self, epochs: float, batches: int | None) -> int:
        """Those of the client with the most records."""
        return self._steps(epochs, batches, self._most_records)

    def minibatches_a_step(self, job: Job) -> int:
        if self._minibatch and job.batch_size > self._minibatch:
            return math.ceil(job.batch_size / self._minibatch - 1e-9)
        return 1

    def _steps(self, epochs: float, batches: int | None, records: float) -> int:
        steps = batches or epochs * max(1, records / (self._minibatch or records))
        if steps > _MOST_STEPS:
            asked = "local_steps or batches" if batches else f"local_epochs or epochs ({epochs:g})"
            raise SettingError(f"one local training may take {_MOST_STEPS:,} steps at most. Ask for fewer {asked}")
        return max(1, math.ceil(steps - 1e-9))

    def _clipping_records(
        self, sampler: Sampler, round: int, x: Array, batch_size: int | None, noise: Noise, steps: int
    ) -> Job:
        rate = 1.0 if batch_size is None else min(1.0, batch_size / self.nominal_records)
        release = self._release(noise, rate, steps)
        return Job(sampler, round, x, rate * self.nominal_records, each_gradient=release, budget=noise.epsilon)

    def _client_release(self, noise: Noise) -> Release:
        """A client without data still has a model, which can lie two clips from its trained one. So the same noise is
        half as many times the bound. Under replace_one, the accountant doubles every bound itself."""
        if noise.clipping == "model" and self._adjacency == "add_remove":
            noise = replace(noise, clip=2 * noise.clip, multiplier=noise.multiplier and noise.multiplier / 2)
        return self._release(noise, 1.0, 1)._replace(unit="client")

    def _release(self, noise: Noise, rate: float, a_round: int) -> Release:
        release = Release(noise.mechanism, noise.multiplier or 1.0, rate, noise.clip)
        check_supported(release, self._adjacency)
        if noise.epsilon is None:
            return release
        rounds = min(noise.rounds or self._rounds, self._rounds)
        budget, count = (noise.epsilon, self._delta, self._adjacency), a_round * noise.per_round * rounds
        return release._replace(noise_multiplier=accounting.calibrate(*budget, noise.mechanism, rate, count))
