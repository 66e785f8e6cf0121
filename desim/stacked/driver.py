"""Steps an algorithm's generator from request to request."""

from collections.abc import Callable, Generator
from typing import Any

from desim.client.algorithm import Program
from desim.client.client import Client
from desim.client.requests import Request
from desim.client.turn import Turn
from desim.engine.watchdog import Watchdog
from desim.errors import AlgorithmError


class Driver:
    def __init__(self, body: Callable[[Client], Program], turn: Turn, watchdog: Watchdog | None = None) -> None:
        self._body, self._turn, self._watchdog = body, turn, watchdog or Watchdog(0)
        self.program: Program | None = None

    def next(self, client: Client, answer: Any = None) -> Request | None:
        """The request that follows this answer, or None once the algorithm has ended."""
        self._watchdog.running = True
        self._watchdog.resumptions += 1
        try:
            request = (self.program or self._begin(client)).send(answer)
        except StopIteration:
            self._turn.end()
            return None
        finally:
            self._watchdog.running = False
        if self._turn.out_of_rounds:
            return None
        self._turn.accept(request)
        return request

    def _begin(self, client: Client) -> Program:
        if not isinstance(program := self._body(client), Generator):
            raise AlgorithmError("run must be a generator: it needs a yield, such as `g = yield client.gradient(x)`")
        self.program = program
        return program
