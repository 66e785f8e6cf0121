"""SimPy's environment, with events at exact times and a fixed order within an instant."""

from collections.abc import Callable
from heapq import heappush
from typing import Any

import simpy

# SimPy resumes processes at priority 1. Computations come after that, so all that start at one instant share a batch.
FAULT, DELIVERY, COMPUTATION, DEADLINE = -1, 1, 2, 3


class Alarm(simpy.Event):
    """An event that is scheduled from birth, like a Timeout. A process may wait for it, or a callback, or both."""

    _ok = True

    def __init__(self, clock: "Clock", time_s: float, priority: int, callbacks: list[Any], value: Any = None) -> None:
        self.env, self.callbacks, self._value = clock, callbacks, value
        heappush(clock._queue, (time_s, priority, next(clock._eid), self))  # type: ignore[misc]


class Clock(simpy.Environment):
    """Times are absolute, since now + (t − now) can differ from t and scatter clients that share a timetable."""

    def call_at(self, time_s: float, priority: int, function: Callable[..., None], *arguments: Any) -> Alarm:
        return Alarm(self, time_s, priority, [lambda _: function(*arguments)])

    def until(self, time_s: float, priority: int = DEADLINE) -> Alarm:
        return Alarm(self, time_s, priority, [])
