"""Keeps the nodes' processes, and ends the run when they are done, stuck or at fault."""

from collections.abc import Mapping

from desim import blame
from desim.client.client import Client
from desim.engine.clock import Clock
from desim.engine.ending import Ending
from desim.engine.liveness import Liveness
from desim.engine.node import Node
from desim.engine.process import Driver, Player, Process
from desim.engine.rounds import Rounds
from desim.engine.watchdog import Watchdog
from desim.engine.wire.path import Path
from desim.errors import AlgorithmError, Diverged
from desim.setup import Setup
from desim.trace.events import EventLog

# Python's own words for common slips, and what they usually mean here.
_HINTS = {
    "'Schedule'": "self.step is a function of the round: write self.step(t)",
    "broadcast() takes 1 positional": "values are sent by name, as in client.broadcast(x=x)",
}


class Supervisor:
    def __init__(
        self,
        setup: Setup,
        clock: Clock,
        log: EventLog,
        liveness: Liveness,
        rounds: Rounds,
        ending: Ending,
        watchdog: Watchdog,
        path: Path,
        players: Mapping[type, Player],
    ) -> None:
        self._setup, self._clock, self._log, self._liveness = setup, clock, log, liveness
        self._rounds, self._ending, self._path = rounds, ending, path
        self._driver = Driver(clock, liveness, rounds, watchdog, players, self._finish, self._fail)
        self._processes: list[Process] = []
        self._someone_finished = False
        liveness.wiped.subscribe(lambda node: self._processes[node].kill())
        liveness.came_back.subscribe(lambda node: self._processes[node].run())
        path.settled.subscribe(self.end_if_done)

    def start(self, node: Node, client: Client) -> None:
        """Nodes come in order of number."""
        body = getattr(self._setup.algorithm, "serve" if node.id == client.clients else "run")
        self._processes.append(Process(self._driver, node, client, body))
        self._processes[-1].run()

    def end_if_done(self) -> None:
        """The run ends once the last message is in. It does not wait for nodes that are down when the rest finish."""
        liveness = self._liveness
        if liveness.running:
            return
        if self._someone_finished and liveness.unfinished:
            for node in range(len(self._processes)):
                liveness.retire(node)
        if not liveness.unfinished and not self._path.busy:
            self._ending.stop("rounds")

    def resolve_stall(self) -> bool:
        """If all wait for ever, open the round that some are waiting in, or else fail. Returns whether to play on.

        Faults can keep the clock going, so an empty schedule is not the only sign.
        """
        if self._path.busy or not self._liveness.unfinished or self._ending.cause:
            return False
        finished = self._liveness.finished
        if all(done or mailbox.waits_forever for done, mailbox in zip(finished, self._path.mailboxes.of, strict=True)):
            if self._rounds.open_for_those_ahead():
                return True
            advice = "Give gather() or receive() a finite patience_s"
            error = AlgorithmError(f"it waits forever for a message that nobody will send. {advice}")
            self._fail(finished.index(False), error)
        return False

    def _finish(self, node: int) -> None:
        self._log.add(self._clock.now, "finish", self._rounds.of[node], node)
        self._someone_finished = True
        self._rounds.finish(node)
        self._liveness.retire(node)
        self.end_if_done()

    def _fail(self, node: int, error: Exception) -> None:
        if isinstance(error, Diverged):
            return self._ending.stop("divergence")
        if isinstance(error, OSError) and not blame.raised_by_user(error):
            return self._ending.fail(error)  # The disk's fault, met while the algorithm's call wrote the trace.
        who = "the server" if node == self._setup.network.clients else f"client {node}"
        failure = AlgorithmError(
            f"algorithm {self._setup.label!r} failed at {who} in round {self._rounds.of[node]}{self._hint(error)}: "
            f"{blame.describe(error, self._processes[node].program)}"
        )
        failure.__cause__ = error
        self._ending.fail(failure)

    def _hint(self, error: Exception) -> str:
        unyielded = "is a `yield` missing before a call on the client?"
        hints = {sign: unyielded for kind in self._driver.players for sign in _mentions(kind)} | _HINTS
        return next((f" ({advice})" for sign, advice in hints.items() if sign in str(error)), "")


def _mentions(kind: type) -> list[str]:
    """How Python, desim and NumPy name an object of the wrong type."""
    return [form.format(kind.__name__) for form in ("'{}'", "not {}", "is a {}", "type {}")]
