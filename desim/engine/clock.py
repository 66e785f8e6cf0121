"""A SimPy environment with events at exact times, and a fixed order within an instant."""

import itertools
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

import simpy

# Computations come after deliveries and the waits that those end, so all that start at one instant share a batch.
# SimPy's own events, which begin and end a process, have the priorities 0 and 1.
FAULT, DELIVERY, COMPUTATION, DEADLINE, STOP = -1, 1, 2, 3, 4
_TO_TICK = 2.0**46  # Adding this rounds a time to 1/64 s. Any tick gives the same order; this one is quick.


class Signal(simpy.Event):
    """What one process yields for all its waits, one at a time. It has succeeded already, and carries nothing."""

    def __init__(self, clock: "Clock") -> None:
        super().__init__(clock)
        self.succeed()

    def resume(self) -> None:
        self.callbacks.pop()(self)


class Clock(simpy.Environment):
    """It overrides `schedule` to keep an agenda of its own, which `play` goes through in place of SimPy's `run`.

    Times are absolute, since now + (t − now) can differ from t and scatter clients that share a timetable.
    A heap of thousands of events misses the processor's cache at every step. So only events set for the current tick go
    on a heap. Later ones wait in a list for each tick, which is sorted once, when its tick begins.
    """

    now: float = 0.0  # A plain attribute in place of SimPy's property, since every event reads it.

    def __init__(self) -> None:
        super().__init__()
        self.playing = True
        self._order = itertools.count()
        self._tick = _TO_TICK
        self._soon: list[Any] = []  # A heap.
        self._later: dict[float, list[Any]] = {}
        self._later_ticks: list[float] = []  # A heap.

    def schedule(self, event: simpy.Event, priority: int = DELIVERY, delay: float = 0) -> None:
        if not isinstance(event, Signal):  # That is resumed by `until` and `fire`.
            self.call_at(self.now + delay, priority, _happen, event)

    def call_at(self, time_s: float, priority: float, function: Callable[[Any], None], argument: Any = None) -> None:
        """An event that no process waits for needs no Event object, which halves the cost of a message."""
        entry, tick = (time_s, priority, next(self._order), function, argument), time_s + _TO_TICK
        if tick <= self._tick:
            heappush(self._soon, entry)
        elif (waiting := self._later.get(tick)) is not None:
            waiting.append(entry)
        else:
            self._later[tick] = [entry]
            heappush(self._later_ticks, tick)

    def until(self, signal: Signal, time_s: float, priority: int = DEADLINE) -> Signal:
        """What a process yields to wait: a Timeout, but for an exact time and priority."""
        self.call_at(time_s, priority, Signal.resume, signal)
        return signal

    def fire(self, signal: Signal) -> None:
        """Resume whoever waits for the signal, after the deliveries of this instant."""
        heappush(self._soon, (self.now, DELIVERY, next(self._order), Signal.resume, signal))

    def play(self) -> None:
        """Until there are no events, or `playing` is cleared."""
        soon = self._soon
        due: list[Any] = []  # The current tick's list, with the next event last.
        while self.playing:
            if due and not (soon and soon[0] < due[-1]):
                self.now, _, _, function, argument = due.pop()
            elif soon:
                self.now, _, _, function, argument = heappop(soon)
            elif self._later_ticks:
                self._tick = heappop(self._later_ticks)
                due = sorted(self._later.pop(self._tick), reverse=True)
                continue
            else:
                return
            function(argument)


def _happen(event: Any) -> None:
    """SimPy's contract for an event: its callbacks run once, and a failure that nobody took up is raised."""
    callbacks, event.callbacks = event.callbacks, None
    for callback in callbacks:
        callback(event)
    if not event.ok and not event.defused:
        raise event.value
