"""Runs on this machine's cores."""

import queue
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from desim.sweeps.job import Job, Outcome
from desim.sweeps.worker import Worker


def run_locally(jobs: Sequence[Job], staging: Path, at_once: int | None) -> Generator[tuple[Job, Outcome], None, None]:
    """Each job as it ends, with its run in `staging / job.name`. Closing the generator stops the rest."""
    from joblib import cpu_count  # Unlike os.cpu_count, it respects a container's and a batch job's limits.

    cores = cpu_count()
    at_once = at_once or cores
    workers = [Worker(threads=max(1, cores // at_once)) for _ in range(min(at_once, len(jobs)))]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def attend(job: Job) -> tuple[Job, Outcome]:
        worker = idle.get()
        try:
            return job, worker.run(job, staging / job.name)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    try:
        for future in as_completed([pool.submit(attend, job) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()
        pool.shutdown()
