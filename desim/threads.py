"""Spreads independent pieces of NumPy work over cores. No result depends on how many there are."""

import contextvars
import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

Piece = TypeVar("Piece")

_MOST_THREADS = 4  # More would mostly wait for the interpreter's lock.


@cache
def _helpers(process_id: int) -> ThreadPoolExecutor:
    """A pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "desim")


def _thread_count() -> int:
    """Sweeps and batch systems state a process's share of the cores in OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(_MOST_THREADS, cores, int(share) if share.isdecimal() else cores)


def dealt(items: list[Piece], most: int) -> list[list[Piece]]:
    """Hands of at most `most` items, in order, that share out evenly. They are the same on any number of cores."""
    hands = min(len(items), _MOST_THREADS * math.ceil(len(items) / (most * _MOST_THREADS)))
    return [items[first::hands] for first in range(hands)]


def spread(work: Callable[[Piece], Any], pieces: Sequence[Piece]) -> list[Any]:
    """`work(piece)` for each piece, in order. The caller takes pieces too."""
    results: list[Any] = [None] * len(pieces)
    waiting = deque(enumerate(pieces))

    def take_pieces() -> None:
        while True:
            try:
                position, piece = waiting.popleft()
            except IndexError:
                return
            results[position] = work(piece)

    # NumPy keeps its error settings in the context.
    helpers = range(min(_thread_count(), len(pieces)) - 1)
    futures = [_helpers(os.getpid()).submit(contextvars.copy_context().run, take_pieces) for _ in helpers]
    try:
        take_pieces()
    finally:
        waiting.clear()
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return results
