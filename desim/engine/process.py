"""The SimPy process of one node. It drives the algorithm's generator, and plays each request that it yields."""

from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple

from desim.client.algorithm import Program
from desim.client.client import Client
from desim.engine.clock import Clock
from desim.engine.life import Life
from desim.engine.liveness import Liveness
from desim.engine.node import Node
from desim.engine.rounds import Rounds
from desim.engine.watchdog import Watchdog
from desim.errors import AlgorithmError

Player = Callable[[Life, Any], Program]  # Waits as a request demands, and returns its answer.


class Driver(NamedTuple):
    """What all processes share. `players` goes by the type of request."""

    clock: Clock
    liveness: Liveness
    rounds: Rounds
    watchdog: Watchdog
    players: Mapping[type, Player]
    on_finish: Callable[[int], None]
    on_error: Callable[[int, Exception], None]


class Process:
    def __init__(self, driver: Driver, node: Node, client: Client, body: Callable[[Client], Program]) -> None:
        self._driver, self._node, self._client, self._body = driver, node, client, body
        self.program: Program | None = None  # The algorithm's generator.
        self._living: tuple[Life, Any] | None = None

    def run(self) -> None:
        """Start, start again after a crash, or go on after a pause."""
        if self._living is None:
            life = Life(self._driver.clock, self._driver.liveness, self._node.id, self._node.turn)
            self._living = life, self._live(life)
            self._driver.clock.process(self._living[1])
        else:
            self._living[0].resume()

    def kill(self) -> None:
        if self._living is not None and not self._living[1].gi_running:
            self._living[1].close()  # SimPy then finds it exhausted, and ends the process.
        self._living = self.program = None
        self._driver.rounds.give_up(self._node.id, untouched=self._node.turn.untouched)
        self._node.turn.restart()

    def _live(self, life: Life) -> Program:
        clock, _, rounds, watchdog, players, on_finish, on_error = self._driver
        node, turn, slot_s = life.node, life.turn, rounds.slot_s
        try:
            yield from life.recovery()
            program, answer = self._begin(), None
            while program is not None:
                watchdog.running = True
                watchdog.resumptions += 1
                try:
                    request = program.send(answer)
                except StopIteration:
                    turn.end()
                    break
                finally:
                    watchdog.running = False
                if turn.out_of_rounds:
                    break
                turn.accept(request)
                if slot_s is not None and clock.now < (start_s := (rounds.of[node] - 1) * slot_s):
                    yield from life.sleep_until(start_s)
                steps, request, answer = players[type(request)](life, request), None, None  # Freed while in the cache.
                answer = yield from steps
        except Exception as error:
            on_error(node, error)
        else:
            on_finish(node)

    def _begin(self) -> Program | None:
        rounds = self._driver.rounds
        if (round := rounds.first(self._node.id)) > rounds.last:
            return None
        self._node.begin_round(round)
        self._driver.watchdog.running = True
        program = self._body(self._client)
        if not isinstance(program, Generator):
            raise AlgorithmError("run must be a generator: it needs a yield, such as `g = yield client.gradient(x)`")
        self.program = program
        return program
