"""Computations take simulated time. When the first falls due, all that are outstanding run as one batch."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from desim.arrays import Array
from desim.engine.algorithm import Program
from desim.engine.clock import COMPUTATION
from desim.privacy.release import Release
from desim.problems.base import clip_factors
from desim.threads import spread
from desim.trace.events import REASON

if TYPE_CHECKING:
    from desim.engine.node import Node
    from desim.engine.simulation import Simulation

_SHARED_NUMBERS = 2**17  # Above this, results are copied, or one kept row would hold a large batch in memory.
_RAW, _PRIVATE = REASON["raw"], REASON["private"]
_ROUNDING_S = 1e-12


@dataclass(slots=True)
class Computation:
    """One gradient at `x` or, with a `step`, `steps` of descent from it.

    `each_gradient` noises every gradient. `final` clips and noises the trained model, or its difference from `x`.
    """

    node: "Node"
    round: int
    x: Array
    batch_size: float  # Under `each_gradient`, the expected size, which is public.
    step: float | None = None
    steps: int = 1
    each_gradient: Release | None = None
    final: Release | None = None
    final_on_difference: bool = True
    result: Any = None


class Computer:
    def __init__(self, simulation: "Simulation") -> None:
        self._clock, self._log, self._ledger = simulation.clock, simulation.log, simulation.ledger
        self._objective = objective = simulation.setup.objective
        self._outstanding: list[Computation] = []
        # Private computations are sized by this public figure, so neither their scale nor their time reveals a count.
        self.nominal_records = float(objective.records.mean())
        self.most_records = int(objective.records.max())
        self.slow_minibatch_s = float(max(compute_s.quantile(0.99) for compute_s in set(simulation.setup.compute_s)))

    def perform(self, job: Computation) -> Program:
        node, clock = job.node, self._clock
        duration_s, minibatch = job.steps * node.next_compute_s(), self._objective.batch_size
        if minibatch and job.batch_size > minibatch:
            duration_s *= math.ceil(job.batch_size / minibatch - 1e-9)
        if node.slowdowns:
            duration_s *= math.prod(node.slowdowns)
        self._outstanding.append(job)
        due_s, paused_s = clock.now + duration_s, node.paused_s
        yield clock.until(node.signal, due_s, COMPUTATION)
        while node.down or node.paused_s != paused_s:  # Time spent paused is made up for.
            yield from node.recovery()
            due_s, paused_s = due_s + node.paused_s - paused_s, node.paused_s
            if due_s > clock.now + _ROUNDING_S:
                yield clock.until(node.signal, due_s, COMPUTATION)
        if job.result is None:
            self._run_outstanding()
        release = job.each_gradient or job.final
        self._log.add_compute(clock.now, job.round, node.id, _PRIVATE if release else _RAW, duration_s)
        if release is None:
            self._ledger.touched_raw.add(node.id)
        else:
            node.record_release(release, job.steps if job.each_gradient else 1)
        return job.result

    def _run_outstanding(self) -> None:
        kinds: defaultdict[tuple[Release | None, bool], list[Computation]] = defaultdict(list)
        for job in self._outstanding:
            kinds[job.each_gradient, job.step is None].append(job)
        groups = []
        for (_, gradient_only), jobs in kinds.items():
            if not gradient_only:
                jobs.sort(key=lambda job: -job.steps)
            groups += self._objective.grouped(jobs)
        jobs, self._outstanding = self._outstanding, []
        # A client that crashed and came back can have two jobs, which must draw their records in order.
        if len(groups) > 1 and self._objective.concurrent and len({job.node for job in jobs}) == len(jobs):
            spread(self._run_group, groups)
        else:
            for group in groups:
                self._run_group(group)

    def _run_group(self, group: list[Computation]) -> None:
        models = np.array([job.x for job in group], dtype=self._objective.initial_model.dtype)
        results = self._gradients(group, models) if group[0].step is None else self._train(group, models)
        for job, result in zip(group, results, strict=True):
            if job.final is not None:
                result = self._noised(job, job.final, result)
            job.result = result if results.size <= _SHARED_NUMBERS else result.copy()

    def _gradients(self, jobs: list[Computation], models: Array) -> Array:
        release = jobs[0].each_gradient
        if release is None or release.clip is None:
            batches = [job.node.sampler.minibatch(job.round, int(job.batch_size)) for job in jobs]
            return self._objective.gradients(models, batches)
        batches = [job.node.sampler.poisson(job.round, release.sampling_rate) for job in jobs]
        sums = self._objective.clipped_sums(models, batches, release.clip, release.norm)
        for job, row in zip(jobs, sums, strict=True):
            row += _noise(job, release, len(row))
        sums /= jobs[0].batch_size
        return sums + self._objective.ridge * models if self._objective.ridge else sums

    def _train(self, jobs: list[Computation], models: Array) -> Array:
        """Jobs come longest first, so those with steps to go are always at the front."""
        step_sizes, busy = np.array([[job.step] for job in jobs], dtype=models.dtype), len(jobs)
        for done in range(jobs[0].steps):
            while jobs[busy - 1].steps <= done:
                busy -= 1
            moves = self._gradients(jobs[:busy], models[:busy])
            moves *= step_sizes[:busy]
            models[:busy] -= moves
        return models

    @staticmethod
    def _noised(job: Computation, release: Release, trained: Array) -> Array:
        base = job.x if job.final_on_difference else 0
        # Training that overflowed contributes nothing: a NaN would pass through the noise and give itself away.
        silent = job.node.sampler.absent_row is not None or not np.isfinite(trained).all()
        term = np.zeros_like(trained) if silent else trained - base
        term *= clip_factors(np.linalg.norm(term.astype(float), release.norm), release.clip or 0.0)
        return (base + term + _noise(job, release, len(term))).astype(trained.dtype)


def _noise(job: Computation, release: Release, size: int) -> Array:
    sampler = job.node.sampler
    scale = release.noise_multiplier * (release.clip or 0.0) * sampler.noise_scale
    return scale * release.standard_noise(sampler.noise_rng, size)
