"""Does many clients' jobs at once, on several cores where that pays."""

from collections import defaultdict
from functools import partial

import numpy as np

from desim.arrays import Array
from desim.compute.jobs import Job
from desim.compute.sampling import Tapped
from desim.privacy.release import Release
from desim.problems.base import Batch, Objective, clip_factors
from desim.threads import spread

_SHARED_NUMBERS = 2**17  # Above this, results are copied, or one kept row would hold a large batch in memory.


class Batcher:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def run(self, jobs: list[Job], into: Array | None = None) -> None:
        """Set each job's `result` or, while that is still in the cache, its client's row of `into`."""
        kinds: defaultdict[tuple[Release | None, bool], list[Job]] = defaultdict(list)
        for job in jobs:
            kinds[job.each_gradient, job.step is None].append(job)
        groups = []
        for (_, gradient_only), alike in kinds.items():
            if not gradient_only:
                alike.sort(key=lambda job: -job.steps)
            groups += self._objective.grouped(alike)
        # A client that crashed and came back can have two jobs, which must draw their records in order.
        if len(groups) > 1 and self._objective.concurrent and len({job.sampler for job in jobs}) == len(jobs):
            spread(partial(self._run_group, into), groups)
        else:
            for group in groups:
                self._run_group(into, group)

    def _run_group(self, into: Array | None, group: list[Job]) -> None:
        models = np.array([job.x for job in group], dtype=self._objective.initial_model.dtype)
        results = self._gradients(group, models) if group[0].step is None else self._train(group, models)
        for job, result in zip(group, results, strict=True):
            if job.final is not None:
                result = self._noised(job, job.final, result)
            if into is None:
                job.result = result if results.size <= _SHARED_NUMBERS else result.copy()
            else:
                into[job.sampler.client] = result

    def _gradients(self, jobs: list[Job], models: Array) -> Array:
        release, batches = jobs[0].each_gradient, drawn_batches(jobs)
        if release is None or release.clip is None:
            return self._objective.gradients(models, batches)
        sums = self._objective.clipped_sums(models, batches, release.clip, release.norm)
        for job, x, batch, row in zip(jobs, models, batches, sums, strict=True):
            row += drawn_noise(job, release, len(row))
            if job.mask is not None and job.sampler.tap is not None:
                job.tapped = Tapped(x.copy(), batch, release, job.mask, row.copy())
        sums /= jobs[0].batch_size
        return sums + self._objective.ridge * models if self._objective.ridge else sums

    def _train(self, jobs: list[Job], models: Array) -> Array:
        """Jobs come longest first, so those with steps to go are always at the front."""
        step_sizes, busy = np.array([[job.step] for job in jobs], dtype=models.dtype), len(jobs)
        plain = not any(job.descent for job in jobs)
        for done in range(jobs[0].steps):
            while jobs[busy - 1].steps <= done:
                busy -= 1
            moves = self._gradients(jobs[:busy], models[:busy])
            if plain:
                moves *= step_sizes[:busy]
            else:
                for job, model, move in zip(jobs[:busy], models, moves, strict=False):
                    move[:] = _move(job, model, move)
            models[:busy] -= moves
        return models

    @staticmethod
    def _noised(job: Job, release: Release, trained: Array) -> Array:
        base = job.x if job.final_on_difference else 0
        term = trained - base
        # Training that overflowed counts as none: a NaN would pass through the noise and give itself away.
        if job.sampler.absent_row is not None or not np.isfinite(term).all():
            term = (job.x - base).astype(trained.dtype)
        term *= clip_factors(np.linalg.norm(term.astype(float), release.norm), job.final_clip)
        return (base + term + drawn_noise(job, release, len(term))).astype(trained.dtype)


def _move(job: Job, model: Array, gradient: Array) -> Array:
    assert job.step is not None
    if job.descent is None:
        return job.step * gradient
    if job.descent.proximal:
        gradient = gradient + job.descent.proximal * (model - job.x)
    return job.descent.optimizer.move(model, gradient, job.step, job.descent.state)


def drawn_batches(jobs: list[Job]) -> list[Batch]:
    """The next of each job's. They all have the same release, or none."""
    release = jobs[0].each_gradient
    if release is None or release.clip is None:
        return [job.sampler.minibatch(job.round, int(job.batch_size), job.statistics) for job in jobs]
    return [job.sampler.poisson(job.round, release.sampling_rate) for job in jobs]


def drawn_noise(job: Job, release: Release, size: int) -> Array:
    sampler = job.sampler
    scale = release.noise_multiplier * (release.clip or 0.0) * sampler.noise_scale
    noise = release.standard_noise(sampler.noise_rng, size)
    return scale * (noise if job.mask is None else noise + sampler.mask_scale * job.mask.draw(size))
