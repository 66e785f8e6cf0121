"""Turns a request for a gradient or for training into a job, with its sizes and noise resolved."""

import math
from dataclasses import dataclass
from typing import Any

from desim.arrays import Array
from desim.client.requests import Gradient, Noise, Train
from desim.compute.sampling import Sampler
from desim.privacy import accounting
from desim.privacy.release import Release
from desim.problems.base import Objective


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
    each_gradient: Release | None = None
    final: Release | None = None
    final_on_difference: bool = True
    result: Any = None


class Jobs:
    """An `epsilon` is spread over `rounds` releases, at this `delta` and `adjacency`."""

    def __init__(self, objective: Objective, rounds: int, delta: float, adjacency: str) -> None:
        self._minibatch, self._rounds, self._delta, self._adjacency = objective.batch_size, rounds, delta, adjacency
        # Private computations are sized by this public figure, so neither their scale nor their time reveals a count.
        self.nominal_records = float(objective.records.mean())
        self._most_records = int(objective.records.max())

    def gradient(self, sampler: Sampler, round: int, request: Gradient) -> Job:
        if request.noise is not None:
            return self._clipping_records(sampler, round, request.x, request.batch_size, request.noise)
        size = request.batch_size or self._minibatch
        return Job(sampler, round, request.x, size if size and size < sampler.records else sampler.records)

    def training(self, sampler: Sampler, round: int, request: Train) -> Job:
        noise = request.noise
        if noise is not None and noise.clipping == "example":
            job = self._clipping_records(sampler, round, request.x, self._minibatch, noise)
        else:
            job = self.gradient(sampler, round, Gradient(request.x, None))
            if noise is not None:
                job.final = self._release(noise, 1.0)._replace(unit="client")
                job.final_on_difference = noise.clipping == "difference"
        records = sampler.records if noise is None else self.nominal_records
        job.step, job.steps = request.step, self._steps(request.epochs, request.batches, records)
        return job

    def most_steps(self, epochs: float, batches: int | None) -> int:
        """Those of the client with the most records."""
        return self._steps(epochs, batches, self._most_records)

    def minibatches_a_step(self, job: Job) -> int:
        if self._minibatch and job.batch_size > self._minibatch:
            return math.ceil(job.batch_size / self._minibatch - 1e-9)
        return 1

    def _steps(self, epochs: float, batches: int | None, records: float) -> int:
        return batches or math.ceil(epochs * max(1, records / (self._minibatch or records)) - 1e-9)

    def _clipping_records(self, sampler: Sampler, round: int, x: Array, batch_size: int | None, noise: Noise) -> Job:
        rate = 1.0 if batch_size is None else min(1.0, batch_size / self.nominal_records)
        return Job(sampler, round, x, rate * self.nominal_records, each_gradient=self._release(noise, rate))

    def _release(self, noise: Noise, rate: float) -> Release:
        release = Release(noise.mechanism, noise.multiplier or 1.0, rate, noise.clip)
        accounting.check_supported(release, self._adjacency)
        if noise.epsilon is None:
            return release
        budget = noise.epsilon, self._delta, self._adjacency
        return release._replace(noise_multiplier=accounting.calibrate(*budget, noise.mechanism, rate, self._rounds))
