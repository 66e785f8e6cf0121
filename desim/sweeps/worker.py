"""A child process that does one run after another, so that a crash costs one run and nothing else.

multiprocessing will not do, since it re-imports the user's script. Nor will joblib's loky: its processes go on after
a kill -9 of the sweep, and Dask's workers, being daemons, may not start them.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

from desim.sweeps.job import Outcome

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Worker:
    """Starts its process when first needed, and again after a crash. The process never outlives this one."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def do(self, task: Callable[..., Outcome], *arguments: Any) -> Outcome:
        with self._lock:
            if self._closed:
                return Outcome("the sweep was stopped")
            if self._process is None or self._process.poll() is not None:
                self._stop()
                self._process = self._start()
            process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((task, arguments), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            return Outcome(_cause_of_death(process.wait()))

    def close(self) -> None:
        """End the process, in the middle of a run if need be. Any thread may call this."""
        with self._lock:
            self._closed = True
            self._stop()

    def _start(self) -> subprocess.Popen[bytes]:
        limits = dict.fromkeys(_THREAD_LIMITS, str(self._threads))
        search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | limits | {"PYTHONPATH": search_path},
            start_new_session=True,  # Ctrl-C is for the sweep alone, which then closes its workers.
        )

    def _stop(self) -> None:
        if self._process is not None:
            with contextlib.suppress(OSError), self._process:
                self._process.kill()
            self._process = None


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"the run's process exited with code {code}"
    hint = ", which usually means that memory ran out: try fewer --jobs" if -code == signal.SIGKILL else ""
    return f"the run's process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"


def _serve() -> None:
    # The pipes move to other descriptors, so that a scenario may print.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, waiting), daemon=True).start()
    while True:
        task, arguments = waiting.get()
        outcome = task(*arguments)
        sys.stdout.flush()
        pickle.dump(outcome, replies)
        replies.flush()


def _listen(requests: IO[bytes], waiting: "queue.SimpleQueue[Any]") -> None:
    try:
        while True:
            waiting.put(pickle.load(requests))
    finally:  # The pipe closes when the parent ends, even by kill -9.
        os._exit(1)


if __name__ == "__main__":
    _serve()
