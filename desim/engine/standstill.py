"""Stops a run in which endless faults go on, and nothing else does."""

from collections.abc import Callable

from desim.engine.clock import Clock
from desim.errors import SettingError

_CHANGES, _CHANGES_PER_SOURCE = 100_000, 1000
_STRETCHES = 1000


class Standstill:
    """`progress` gives whatever changes as the nodes get on, or None once they are done.

    A run with a `stop_s` also gets on by time alone, as long as it covers a thousandth of that.
    """

    def __init__(self, clock: Clock, progress: Callable[[], object], stop_s: float | None) -> None:
        self._clock, self._progress, self._stop_s = clock, progress, stop_s
        self._allowed, self._changes = _CHANGES, 0.0
        self._seen, self._since_s = self._state(), 0.0

    def add_source(self) -> None:
        self._allowed += _CHANGES_PER_SOURCE

    def count(self, cause: object, changes: float = 1) -> None:
        self._changes += changes
        if self._changes < self._allowed:
            return
        state = self._state()
        if state == self._seen and state[0] is not None:
            raise SettingError(
                f"{cause} makes change after change from {self._since_s:g} s to {self._clock.now:g} s, in which no "
                "client ends a computation or a round, so the run would not end. Check the units of its times, and of "
                "compute_s and the latencies"
            )
        self._seen, self._since_s, self._changes = state, self._clock.now, 0

    def _state(self) -> tuple[object, float | None]:
        return self._progress(), self._stop_s and _STRETCHES * self._clock.now // self._stop_s
