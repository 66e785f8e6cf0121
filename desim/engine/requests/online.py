"""Asking who is online."""

from desim.client.algorithm import Program
from desim.client.requests import Online
from desim.engine.clock import Clock
from desim.engine.life import Life
from desim.engine.liveness import Liveness


class Register:
    def __init__(self, clock: Clock, liveness: Liveness, clients: int) -> None:
        self._clock, self._liveness, self._clients = clock, liveness, range(clients)
        self._online: tuple[int, ...] = ()
        self._as_of = (-1, -1)
        self._waiting: dict[int, Life] = {}
        liveness.came_back.subscribe(self._wake)
        liveness.retired.subscribe(self._wake)

    def play(self, life: Life, request: Online) -> Program:
        while not self._running() and not all(self._liveness.finished[client] for client in self._clients):
            self._waiting[life.node] = life
            yield life.signal
            yield from life.recovery()
        return self._online

    def _running(self) -> tuple[int, ...]:
        """Listed once for all who ask before the next change."""
        if self._as_of != (state := (self._liveness.changes, self._liveness.unfinished)):
            self._online, self._as_of = tuple(filter(self._liveness.is_running, self._clients)), state
        return self._online

    def _wake(self, node: int) -> None:
        for life in self._waiting.values():
            self._clock.fire(life.signal)
        self._waiting.clear()
