"""One algorithm's run, from the first event to the last."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from desim import blame
from desim.arrays import Array
from desim.engine.clock import DEADLINE, Clock
from desim.engine.compute import Computer
from desim.engine.elections import Elections
from desim.engine.evaluation import Diverged
from desim.engine.evaluator import Evaluator
from desim.engine.faults import Faults
from desim.engine.graphs import slot_number
from desim.engine.mailbox import Mailbox
from desim.engine.node import Node
from desim.engine.relay import Relays
from desim.engine.sampling import Probe
from desim.engine.setup import Setup
from desim.engine.transport import Transport
from desim.engine.watchdog import Watchdog
from desim.errors import AlgorithmError
from desim.privacy.ledger import Ledger
from desim.trace.events import EventLog

_NODES_POLLED = 128
# Python's own words for common slips, and what they usually mean here.
_HINTS = {
    "Request": "is a `yield` missing before a call on the client?",
    "'Schedule'": "self.step is a function of the round: write self.step(t)",
    "broadcast() takes 1 positional": "values are sent by name, as in client.broadcast(x=x)",
}


class Outcome(NamedTuple):
    summary: dict[str, Any]
    models: Array


class Simulation:
    """`sink` takes a table's name and a part of it; without one, nothing is kept."""

    def __init__(
        self,
        setup: Setup,
        sink: Callable[[str, pa.Table], None] | None = None,
        on_round: Callable[[int], None] | None = None,
        probe: Probe | None = None,
    ) -> None:
        self.setup, self._on_round, algorithm = setup, on_round, setup.algorithm
        self.clock = Clock()
        self.log = EventLog(setup.label, sink and partial(sink, "events"))
        self.ledger = Ledger(algorithm.delta, algorithm.adjacency)
        self.watchdog = Watchdog(algorithm.cpu_limit_s)
        metrics_sink = sink and partial(sink, "metrics")
        self.evaluator = Evaluator(setup, self.ledger, metrics_sink, partial(self.stop, "accuracy"))
        self.computer = Computer(self)
        bodies = [algorithm.run] * setup.network.clients + ([getattr(algorithm, "serve")] if setup.has_server else [])  # noqa: B009
        self.nodes = [
            Node(self, id, body, probe if probe and probe.client == id else None) for id, body in enumerate(bodies)
        ]
        self.faults = Faults(self)
        self.transport = Transport(self)
        self.relays, self.elections = Relays(self), Elections(self)
        self.unfinished = self.running = len(self.nodes)  # Running nodes are unfinished and up.
        self.latest_round = 1
        self.idle: dict[Mailbox, None] = {}  # Those that wait for the next round, in a fixed order.
        self.gathers = False
        self.end_s = 0.0
        self._stopped_by: str | None = None
        self._failure: BaseException | None = None

    def run(self) -> Outcome:
        self.faults.start()
        for node in self.nodes:
            node.start()
        if self.setup.stop_s is not None:
            self.clock.call_at(self.setup.stop_s, DEADLINE + 1, self.stop, "time")
        try:
            with self.watchdog.watching(), np.errstate(all="ignore"):  # Overflow is reported as divergence.
                self.clock.play()
                self.fail_if_stalled()
                self.transport.drop_all()
                if self._failure is not None:
                    raise self._failure
                return self._outcome()
        finally:
            self.transport.drop_all()
            self.log.flush()
            self.evaluator.flush()

    def _outcome(self) -> Outcome:
        clients = self.nodes[: self.setup.network.clients]
        models = np.array([node.model for node in clients])
        if self._stopped_by != "divergence":
            for node in clients:
                node.commit_report()
        try:
            self.evaluator.finish(models)
        except Diverged:
            self._stopped_by = "divergence"
        self.log.flush()
        diverged = self._stopped_by == "divergence"
        summary = {
            "algorithm": self.setup.label,
            "status": "diverged" if diverged else "complete",
            "stopped_by": self._stopped_by,
            "rounds": max(self.evaluator.last_round),
            "time_s": self.end_s,
            **({} if diverged else self.evaluator.means()),
            **self.log.totals,
            **self.ledger.summary(range(len(clients))),
        }
        return Outcome(summary, models)

    def measure(self, client: int, round: int, time_s: float, model: Array) -> None:
        """Runs inside the algorithm's own call, but is neither its time nor its fault."""
        running, self.watchdog.running = self.watchdog.running, False
        try:
            self.evaluator.add(client, round, time_s, model)
        except Diverged:
            self.stop("divergence")
        self.watchdog.running = running
        self.watchdog.resumptions += 1

    def open_round(self, round: int) -> None:
        if round > self.latest_round:
            self.latest_round = round
            for mailbox in self.idle:
                mailbox.wake()
            self.idle.clear()
            if self._on_round is not None:
                self._on_round(round - 1)

    def round_to_rejoin(self, node: Node) -> int:
        """The median round of the nodes that are up, and at most the timetable's: leaders can fall behind that."""
        polled = self.nodes[:: 1 + len(self.nodes) // _NODES_POLLED]
        rounds = [other.round + other.finished for other in polled if other is not node and not other.down]
        if node.slot_s is None:
            return statistics.median_low(rounds or [1])
        due = slot_number(self.clock.now, node.slot_s)
        return min(due, statistics.median_low(rounds or [due]))

    def stop(self, cause: str) -> None:
        self.clock.playing = False
        if self._stopped_by is None or cause == "divergence":
            self.end_s = self.clock.now if self.unfinished else self.end_s
            self._stopped_by = cause if self.unfinished or cause == "divergence" else "rounds"

    def end_if_done(self) -> None:
        """The run ends once the last message is in. It does not wait for nodes that are down when the rest finish."""
        if self.running:
            return
        if self.latest_round > self.setup.rounds and self.unfinished:
            for node in self.nodes:
                node.retire()
        if not self.unfinished and not self.transport.in_flight and not self.relays.unacknowledged:
            self.stop("rounds")

    def fail_if_stalled(self) -> None:
        """Faults can keep the clock going for ever, so an empty schedule is not the only sign."""
        if self.transport.in_flight or self.relays.unacknowledged or not self.unfinished or self._stopped_by:
            return
        waiting = (node for node in self.nodes if not node.finished)
        if all(node.mailbox.waits_forever for node in waiting):
            node = next(node for node in self.nodes if not node.finished)
            advice = "Give gather() or receive() a finite patience_s"
            self.fail(node, AlgorithmError(f"it waits forever for a message that nobody will send. {advice}"))

    def fail(self, node: Node, error: Exception) -> None:
        if isinstance(error, Diverged | OverflowError):
            return self.stop("divergence")
        self.stop("failure")
        if isinstance(error, OSError) and not blame.raised_by_user(error):
            self._failure = error  # The disk's fault, met while the algorithm's call wrote the trace.
            return
        who = "the server" if node.is_server else f"client {node.id}"
        hint = next((f" ({advice})" for sign, advice in _HINTS.items() if sign in str(error)), "")
        self._failure = AlgorithmError(
            f"algorithm {self.setup.label!r} failed at {who} in round {node.round}{hint}: "
            f"{blame.describe(error, node.program)}"
        )
        self._failure.__cause__ = error
