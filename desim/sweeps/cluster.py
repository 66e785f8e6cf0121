"""Runs on a Dask cluster. Jobs go out and run folders come back as bytes, so no disk is shared.

A worker calls the scenario itself if it can. If it lacks a file, or has another version of one, the scenario is called
here and sent with its data inside, which works for any reader and any path.
"""

import contextlib
import hashlib
import math
import tempfile
import threading
import uuid
import warnings
import weakref
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from desim.errors import DesimError, SettingError, warn
from desim.sweeps.built import Packed
from desim.sweeps.job import Job, Outcome, execute, pack
from desim.sweeps.worker import Worker
from desim.version import __version__

_CONNECT_S = 10
_LOST = "the Dask scheduler was lost. Run the sweep again to resume it"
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
    jobs: Sequence[Job], staging: Path, at_once: int | None, client: Any, builder: Worker
) -> Generator[tuple[Job, Outcome], None, None]:
    """Each job as it ends, with its run in `staging / job.name`. Dask repeats the jobs of a worker that is lost."""
    tasks, waiting = _Tasks(client), deque(jobs)
    lacking: deque[tuple[Job, Outcome]] = deque()
    try:
        while waiting or lacking or tasks.count:
            if lacking and tasks.count < (at_once or math.inf) and tasks.has_room_for_data():
                job, there = lacking.popleft()
                here = builder.do(pack, job._replace(expected=None))
                if here.error is None:
                    tasks.submit(job, here)
                else:
                    both = f"{here.error}\nOn the Dask worker: {there.error}"
                    yield job, here if there.error in (None, here.error) else here._replace(error=both)
            elif waiting and tasks.count < (at_once or math.inf):
                tasks.submit(waiting.popleft())
            else:
                job, packed, outcome, files = tasks.next_ended()
                if not packed and (outcome.unbuilt or (outcome.error is None and outcome.value.changed_file())):
                    lacking.append((job, outcome))
                else:
                    _unpack(files, staging / job.name)
                    yield job, outcome
    finally:
        tasks.close()


class _Tasks:
    def __init__(self, client: Any) -> None:
        from distributed import as_completed

        self._client, self._sweep = client, uuid.uuid4().hex
        self._ending = as_completed(loop=client.loop)
        self._plain: dict[str, Job] = {}
        self._packed: dict[str, tuple[Job, tuple[str, ...], list[Any]]] = {}  # With its warnings and its arrays.
        self._arrays: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    @property
    def count(self) -> int:
        return len(self._plain) + len(self._packed)

    def has_room_for_data(self) -> bool:
        """The scheduler holds the data of every task, so no more are sent than can run, and one to follow."""
        try:
            return len(self._packed) <= sum(self._client.nthreads().values())
        except Exception as error:
            raise DesimError(_LOST) from error

    def submit(self, job: Job, built: Outcome | None = None) -> None:
        key = f"desim-{self._sweep}-{job.name}{'-packed' if built else ''}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # Scattered data would be lost with its worker.
            if built is None:
                self._plain[key], rest, arrays = job, None, []
            else:
                rest, arrays = built.value.rest, [self._shared(array) for array in built.value.arrays]
                self._packed[key] = job, built.warnings, arrays
            self._ending.add(self._client.submit(_run_and_pack, job, self._sweep, __version__, rest, *arrays, key=key))

    def _shared(self, array: bytes) -> Any:
        key = f"desim-{self._sweep}-data-{hashlib.sha256(array).hexdigest()}"
        future = self._arrays[key] = self._arrays.get(key) or self._client.submit(bytes, array, key=key)
        return future

    def next_ended(self) -> tuple[Job, bool, Outcome, dict[str, bytes]]:
        """A job, whether it went with its data, how it ended, and the files of its run."""
        from distributed import KilledWorker

        future = next(self._ending)
        packed = future.key in self._packed
        job, of_building, _ = self._packed.pop(future.key) if packed else (self._plain.pop(future.key), (), [])
        try:
            outcome, files = future.result()
        except KilledWorker:
            outcome, files = Outcome("every Dask worker that took this run was lost"), {}
        except Exception as error:
            if future.status != "error":
                raise DesimError(_LOST) from error
            outcome, files = Outcome(f"on the Dask worker, {type(error).__name__}: {error}"), {}
        future.release()
        return job, packed, outcome._replace(warnings=(*of_building, *outcome.warnings)), files

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.cancel(list(self._ending.futures))
                self._client.run(_close_workers, self._sweep, on_error="ignore")


def _run_and_pack(
    job: Job, sweep: str, version: str, rest: bytes | None, *arrays: bytes
) -> tuple[Outcome, dict[str, bytes]]:
    if version != __version__:  # A worker that joined after the sweep began.
        return Outcome(f"the Dask worker has desim {__version__}, not {version}"), {}
    if rest is not None:
        job = job._replace(packed=Packed(rest, list(arrays)))
    worker = _workers.setdefault((sweep, threading.get_ident()), Worker(threads=1))
    with tempfile.TemporaryDirectory(prefix="desim-") as scratch:
        folder = Path(scratch) / job.name
        outcome = worker.do(execute, job, folder)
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
