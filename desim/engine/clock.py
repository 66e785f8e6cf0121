"""SimPy's environment, with events at exact times and a fixed order within an instant."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

import simpy

# Computations come after deliveries and the waits that those end, so all that start at one instant share a batch.
FAULT, DELIVERY, COMPUTATION, DEADLINE = -1, 1, 2, 3
_SIMPY_ENTRY_LENGTH = 4


class Signal(simpy.Event):
    """An event that carries nothing and cannot fail, and so needs little of SimPy's bookkeeping."""

    _ok, _value = True, None


def _resume(signal: Signal) -> None:
    callbacks, signal.callbacks = signal.callbacks, None  # type: ignore[assignment]
    for callback in callbacks:
        callback(signal)


class Clock(simpy.Environment):
    """Times are absolute, since now + (t − now) can differ from t and scatter clients that share a timetable."""

    now: float = 0.0  # A plain attribute in place of SimPy's property, since every event reads it.
    playing = True
    _queue: list[Any]

    def call_at(self, time_s: float, priority: int, function: Callable[[Any], None], argument: Any = None) -> None:
        """An event that no process waits for needs no Event object, which halves the cost of a message."""
        heappush(self._queue, (time_s, priority, next(self._eid), function, argument))

    def until(self, time_s: float, priority: int = DEADLINE) -> simpy.Event:
        """What a process yields to wait: a Timeout, but for an exact time and priority."""
        signal = Signal(self)
        heappush(self._queue, (time_s, priority, next(self._eid), _resume, signal))
        return signal

    def fire(self, signal: Signal) -> None:
        """Resume whoever waits for the signal, after the deliveries of this instant."""
        heappush(self._queue, (self.now, DELIVERY, next(self._eid), _resume, signal))

    def play(self) -> None:
        """Until there are no events, or `playing` is cleared."""
        queue, step = self._queue, self.step
        while queue and self.playing:
            if len(queue[0]) == _SIMPY_ENTRY_LENGTH:
                self.now = queue[0][0]
                step()
            else:
                time_s, _, _, function, argument = heappop(queue)
                self.now = self._now = time_s
                function(argument)
