"""Does every client's job on models that stay on a GPU, with the records and the noise that `Batcher` would draw."""

from typing import TYPE_CHECKING

import numpy as np

from desim.client.requests import Gradient, Train
from desim.compute.batching import drawn_batches, drawn_noise
from desim.compute.jobs import Job
from desim.problems.base import Objective

if TYPE_CHECKING:
    from desim.problems.device_rows import DeviceRows


def covers(request: Gradient | Train) -> bool:
    """An optimiser's state and the clipping of a whole model are worked out client by client."""
    if isinstance(request, Gradient):
        return True
    return request.descent is None and (request.noise is None or request.noise.clipping == "example")


def run(objective: Objective, jobs: list[Job], models: "DeviceRows") -> "DeviceRows":
    """There is a job and a row for each client, and all jobs are of one kind."""
    clients, results = [], []
    for group in objective.grouped(sorted(jobs, key=lambda job: -job.steps)):
        own = [job.sampler.client for job in group]
        results.append((_gradients if group[0].step is None else _train)(objective, group, models.take(own)))
        clients += own
    return models.with_rows(clients, results)


def _gradients(objective: Objective, jobs: list[Job], models: "DeviceRows") -> "DeviceRows":
    release, batches = jobs[0].each_gradient, drawn_batches(jobs)
    if release is None or release.clip is None:
        sums = objective.device_sums(models, batches, None)
        return sums.apply(np.divide, sums, [[max(len(batch.rows), 1)] for batch in batches])
    sums = objective.device_sums(models, batches, (release.clip, release.norm))
    noise = np.array([drawn_noise(job, release, len(job.x)) for job in jobs], np.float32)
    return sums.apply(np.divide, sums.apply(np.add, sums, noise), jobs[0].batch_size)


def _train(objective: Objective, jobs: list[Job], models: "DeviceRows") -> "DeviceRows":
    """Jobs come longest first, so those with steps to go are always at the front."""
    for done in range(jobs[0].steps):
        busy = [job for job in jobs if job.steps > done]
        starts = models.take(range(len(busy)))
        moves = starts.apply(np.multiply, _gradients(objective, busy, starts), [[job.step] for job in busy])
        models = models.with_rows(range(len(busy)), [starts.apply(np.subtract, starts, moves)])
    return models
