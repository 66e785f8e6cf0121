"""SimPy's environment, with events at exact times and a fixed order within an instant."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

import simpy

# Computations come after deliveries and the waits that those end, so all that start at one instant share a batch.
FAULT, DELIVERY, COMPUTATION, DEADLINE = -1, 1, 2, 3
_SIMPY_ENTRY_LENGTH = 4
_TO_TICK = 2.0**46  # Adding this rounds a time to 1/64 s. Any tick gives the same order; this one is quick.


class Signal(simpy.Event):
    """What one process yields for all its waits, one at a time. It carries nothing and cannot fail."""

    _ok, _value = True, None

    def resume(self) -> None:
        self.callbacks.pop()(self)


class Clock(simpy.Environment):
    """Times are absolute, since now + (t − now) can differ from t and scatter clients that share a timetable.

    A heap of thousands of events misses the processor's cache at every step. So only events set for the current tick go
    on SimPy's heap. Later ones wait in a list for each tick, which is sorted once, when its tick begins.
    """

    now: float = 0.0  # A plain attribute in place of SimPy's property, since every event reads it.
    _queue: list[Any]

    def __init__(self) -> None:
        super().__init__()
        self.playing = True
        self._tick = _TO_TICK
        self._later: dict[float, list[Any]] = {}
        self._later_ticks: list[float] = []  # A heap.

    def call_at(self, time_s: float, priority: int, function: Callable[[Any], None], argument: Any = None) -> None:
        """An event that no process waits for needs no Event object, which halves the cost of a message."""
        entry, tick = (time_s, priority, next(self._eid), function, argument), time_s + _TO_TICK
        if tick <= self._tick:
            heappush(self._queue, entry)
        elif tick in self._later:
            self._later[tick].append(entry)
        else:
            self._later[tick] = [entry]
            heappush(self._later_ticks, tick)

    def until(self, signal: Signal, time_s: float, priority: int = DEADLINE) -> Signal:
        """What a process yields to wait: a Timeout, but for an exact time and priority."""
        self.call_at(time_s, priority, Signal.resume, signal)
        return signal

    def fire(self, signal: Signal) -> None:
        """Resume whoever waits for the signal, after the deliveries of this instant."""
        heappush(self._queue, (self.now, DELIVERY, next(self._eid), Signal.resume, signal))

    def play(self) -> None:
        """Until there are no events, or `playing` is cleared."""
        queue = self._queue
        due: list[Any] = []  # The current tick's list, with the next event last.
        while self.playing:
            if due and not (queue and queue[0] < due[-1]):
                time_s, _, _, function, argument = due.pop()
            elif not queue:
                if not self._later_ticks:
                    return
                self._tick = heappop(self._later_ticks)
                due = sorted(self._later.pop(self._tick), reverse=True)
                continue
            elif len(queue[0]) == _SIMPY_ENTRY_LENGTH:  # A process begins or ends, at the present instant.
                self.step()
                continue
            else:
                time_s, _, _, function, argument = heappop(queue)
            self.now = self._now = time_s
            function(argument)
