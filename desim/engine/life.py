"""One life of a node, from a start to a crash or the end: what its requests wait on."""

from desim.client.algorithm import Program
from desim.client.turn import Turn
from desim.engine.clock import Clock, Signal
from desim.engine.liveness import Liveness


class Life:
    __slots__ = ("_awaits_return", "_clock", "_down", "node", "signal", "turn")

    def __init__(self, clock: Clock, liveness: Liveness, node: int, turn: Turn) -> None:
        self._clock, self._down, self.node, self.turn = clock, liveness.down, node, turn
        self.signal = Signal(clock)  # Its own, since an earlier life's may still be due.
        self._awaits_return = False

    def recovery(self) -> Program:
        """Wait while the node is down. Every wait ends with this, since a paused node does nothing."""
        while self._down[self.node]:
            self._awaits_return = True
            yield self.signal

    def sleep_until(self, time_s: float) -> Program:
        yield self._clock.until(self.signal, time_s)
        yield from self.recovery()

    def resume(self) -> None:
        if self._awaits_return:
            self._awaits_return = False
            self._clock.fire(self.signal)
