"""Runs on a Dask cluster. Jobs go out and run folders come back as bytes, so no disk is shared."""

import contextlib
import itertools
import tempfile
import threading
import uuid
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from desim.errors import DesimError, SettingError, warn
from desim.sweeps.job import Job, Outcome
from desim.sweeps.worker import Worker
from desim.version import __version__

_CONNECT_S = 10
_workers: dict[tuple[str, int], Worker] = {}  # On a Dask worker: a child process for each sweep and thread.


def connect(address: str) -> Any:
    """A Dask client, once every worker that is there has been seen to have this version of desim."""
    try:
        from distributed import Client
    except ImportError:
        raise SettingError('a sweep on a cluster needs Dask: pip install "desim[cluster]"') from None
    place: dict[str, Any] = {"scheduler_file" if address.endswith(".json") else "address": address}
    if "scheduler_file" in place and not Path(address).is_file():  # Dask would wait for it for ever.
        raise SettingError(f"there is no scheduler file {address}. `dask scheduler --scheduler-file` writes it")
    try:
        client = Client(**place, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingError(
            f"no Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "or leave the scheduler out to use this machine's cores"
        ) from None
    try:
        _check_workers(client, address)
    except BaseException:
        client.close()
        raise
    return client


def _check_workers(client: Any, address: str) -> None:
    def installed_version() -> str | None:  # Nested, so that it travels whole to a worker that lacks desim.
        import importlib.util

        return importlib.import_module("desim").__version__ if importlib.util.find_spec("desim") else None

    versions = client.run(installed_version)
    if not versions:
        warn(f"the scheduler at {address} has no workers yet, so the sweep waits for one: dask worker {address}")
    for worker, version in versions.items():
        if version != __version__:
            found = f"desim {version}" if version else "no desim"
            raise SettingError(f"the Dask worker {worker} has {found}. Install desim {__version__} there, as here")


def run_on_cluster(
    jobs: Sequence[Job], staging: Path, at_once: int | None, client: Any
) -> Generator[tuple[Job, Outcome], None, None]:
    """Each job as it ends, with its run in `staging / job.name`. Dask repeats the jobs of a worker that is lost."""
    from distributed import KilledWorker, as_completed

    sweep = uuid.uuid4().hex
    waiting, submitted = iter(jobs), {}
    ending = as_completed(loop=client.loop)

    def submit(count: int | None) -> None:
        for job in itertools.islice(waiting, count):
            future = client.submit(_run_and_pack, job, sweep, __version__, key=f"desim-{sweep}-{job.name}")
            submitted[future.key] = job
            ending.add(future)

    try:
        submit(at_once)
        for future in ending:
            job = submitted.pop(future.key)
            try:
                outcome, files = future.result()
            except KilledWorker:
                outcome, files = Outcome("every Dask worker that took this run was lost"), {}
            except Exception as error:
                if future.status != "error":
                    raise DesimError("the Dask scheduler was lost. Run the sweep again to resume it") from error
                outcome, files = Outcome(f"on the Dask worker, {type(error).__name__}: {error}"), {}
            future.release()
            _unpack(files, staging / job.name)
            submit(1)
            yield job, outcome
    finally:
        if client.status == "running":
            with contextlib.suppress(OSError):
                client.cancel(list(ending.futures))
                client.run(_close_workers, sweep, on_error="ignore")


def _run_and_pack(job: Job, sweep: str, version: str) -> tuple[Outcome, dict[str, bytes]]:
    if version != __version__:  # A worker that joined after the sweep began.
        return Outcome(f"the Dask worker has desim {__version__}, not {version}"), {}
    worker = _workers.setdefault((sweep, threading.get_ident()), Worker(threads=1))
    with tempfile.TemporaryDirectory(prefix="desim-") as scratch:
        folder = Path(scratch) / job.name
        outcome = worker.run(job, folder)
        paths = [] if outcome.error else [path for path in folder.rglob("*") if path.is_file()]
        return outcome, {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _unpack(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise DesimError(f"a Dask worker returned the file {name!r}, which lies outside its run's folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _close_workers(sweep: str) -> None:
    for key in [key for key in list(_workers) if key[0] == sweep]:
        _workers.pop(key).close()
