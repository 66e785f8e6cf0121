"""Runs on this machine's cores."""

import queue
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from desim.sweeps.job import Job, Outcome, execute
from desim.sweeps.worker import Worker


@contextmanager
def local_workers(at_once: int | None, most: int) -> Iterator[list[Worker]]:
    from joblib import cpu_count  # Unlike os.cpu_count, it respects a container's and a batch job's limits.

    cores = cpu_count()
    count = at_once or cores
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Worker(threads=max(1, cores // count)))) for _ in range(min(count, most))]


def run_locally(
    jobs: Sequence[Job], staging: Path, workers: list[Worker]
) -> Generator[tuple[Job, Outcome], None, None]:
    """Each job as it ends, with its run in `staging / job.name`. Closing the generator stops the rest."""
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def attend(job: Job) -> tuple[Job, Outcome]:
        worker = idle.get()
        try:
            return job, worker.do(execute, job, staging / job.name)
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
