"""Stops an algorithm that computes forever between two yields, which no count of events can notice."""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from desim.errors import AlgorithmError

_LOOKS_PER_LIMIT = 20


class Spinning(AlgorithmError):
    def __str__(self) -> str:
        return "it loops without yielding, so simulated time stands still. If it is only slow, raise its cpu_limit_s"


class Watchdog:
    """Counts processor time, so a debugger's prompt or a busy machine does not set it off."""

    def __init__(self, limit_s: float) -> None:
        self.running = False  # Whether an algorithm has control.
        self.resumptions = 0
        self._limit_s = limit_s

    @contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=self._watch, args=(threading.get_ident(), done), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _watch(self, watched_thread: int, done: threading.Event) -> None:
        seen, since_s = -1, 0.0
        while not done.wait(min(self._limit_s / _LOOKS_PER_LIMIT, 1.0)):
            if not self.running or self.resumptions != seen:
                seen, since_s = self.resumptions, time.process_time()
            elif time.process_time() - since_s > self._limit_s:
                seen = -1
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(watched_thread), ctypes.py_object(Spinning))
