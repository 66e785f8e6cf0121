"""A node's life: the SimPy process that drives an algorithm's generator through rounds, pauses and crashes."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from desim.arrays import Array
from desim.distributions import draws
from desim.engine.algorithm import Program
from desim.engine.client import Client, Request
from desim.engine.clock import Signal
from desim.engine.codec import Codec
from desim.engine.mailbox import Mailbox
from desim.engine.message import EXCHANGES_PER_ROUND, Message, freeze
from desim.engine.sampling import Probe, Sampler
from desim.errors import AlgorithmError
from desim.privacy.release import Release
from desim.seeds import stream

if TYPE_CHECKING:
    from desim.engine.simulation import Simulation

MAX_ACTIONS_PER_ROUND = 100_000
_ACTIONS_PER_CLIENT = 10  # A leader hears from and answers every client.
_WHAT_TO_YIELD = (
    "Yield only what takes time: client.gather(), receive(), gradient(), private_gradient(), train(), "
    "private_train() or sleep()"
)


class Node:
    # Python keeps over thirty attributes in a dict of their own, which is slower to read than slots.
    __slots__ = (  # noqa: RUF023
        "simulation", "clock", "setup", "id", "is_server", "records", "sampler", "next_compute_s", "slot_s", "model",
        "slowdowns", "down", "paused_s", "finished", "round", "counts_rounds", "mailbox", "codec", "last_sent",
        "program", "actions", "broadcasts", "sending_exchange", "gathers", "graph", "neighbourhood", "_body", "_probe",
        "_max_actions", "_client", "_process", "_down_since_s", "_slot_start_s", "_reported_s",
        "_resume_round", "_out_of_rounds", "_fixed_graph", "has_request", "signal", "_awaits_return",
    )  # fmt: skip

    def __init__(
        self, simulation: "Simulation", id: int, body: Callable[[Client], Program], probe: Probe | None
    ) -> None:
        self.simulation, self.clock, self.setup = simulation, simulation.clock, simulation.setup
        setup, self.id, self._body, self._probe = simulation.setup, id, body, probe
        self.is_server = id == setup.network.clients
        self.records = 0 if self.is_server else int(setup.objective.records[id])
        self.sampler = Sampler(id, self.records, setup.seed, probe)
        self.next_compute_s = draws(0.0 if self.is_server else setup.compute_s[id], setup.seed, "compute", id)
        self.slot_s = setup.round_s
        self.model = setup.objective.initial_model  # The last one reported, which survives a crash.
        self.slowdowns: list[float] = []
        self.down = 0  # How many faults hold it down.
        self.paused_s = 0.0
        self.finished = False
        self.round = 1
        self.counts_rounds = False  # Whether the algorithm iterates over rounds, rather than ending each by a report.
        self.mailbox = Mailbox(self)
        self.codec: Codec | None = None
        self.last_sent: Message | None = None
        self.program: Program | None = None
        self.actions = self.broadcasts = self.sending_exchange = self.gathers = 0
        self._max_actions = MAX_ACTIONS_PER_ROUND + _ACTIONS_PER_CLIENT * setup.network.clients
        self._client = Client(self)
        self._process: Program | None = None
        self._awaits_return = False
        self._down_since_s = self._slot_start_s = 0.0
        self._reported_s: float | None = None
        self._resume_round = 1
        self._out_of_rounds = self.has_request = False
        self.graph, self._fixed_graph = setup.graphs.numbered(1), setup.graphs.topology.period == 1
        self.neighbourhood = self.graph.neighbourhood(id)

    def start(self) -> None:
        setup = self.setup
        if setup.algorithm.compression is not None:
            rng = stream(setup.seed, "compression", self.id)
            self.codec = Codec(setup.algorithm.compression, setup.objective.initial_model, rng)
        self.signal = Signal(self.clock)  # A new one, since an earlier life's may still be due.
        self._process = self._live()
        self.clock.process(self._process)

    def _live(self) -> Program:
        """The algorithm's generator, with each request that it yields played out in simulated time."""
        simulation, clock, watchdog = self.simulation, self.clock, self.simulation.watchdog
        try:
            yield from self.recovery()
            program, answer = self._begin(), None
            while program is not None:
                watchdog.running = True
                watchdog.resumptions += 1
                try:
                    request = program.send(answer)
                except StopIteration:
                    self.check_yielded()
                    break
                finally:
                    watchdog.running = False
                if self._out_of_rounds:
                    break
                if type(request) is not Request:
                    raise AlgorithmError(f"it yielded {type(request).__name__}. {_WHAT_TO_YIELD}")
                self.has_request = False
                self.count_action()
                if clock.now < self._slot_start_s:
                    yield clock.until(self.signal, self._slot_start_s)
                    yield from self.recovery()
                answer = yield from request.steps
        except Exception as error:
            simulation.fail(self, error)
        else:
            simulation.log.add(clock.now, "finish", self.round, self.id)
            self.retire()
            simulation.open_round(self.setup.rounds + 1)
            simulation.end_if_done()

    def _begin(self) -> Program | None:
        if self._resume_round > self.setup.rounds:
            return None
        self.begin_round(self._resume_round)
        self.simulation.watchdog.running = True
        program = self._body(self._client)
        if not isinstance(program, Generator):
            raise AlgorithmError("run must be a generator: it needs a yield, such as `g = yield client.gradient(x)`")
        self.program = program
        return program

    def check_yielded(self) -> None:
        if self.has_request:
            raise AlgorithmError("an earlier call that takes time, such as client.sleep(), has no `yield` before it")

    def count_action(self) -> None:
        self.actions += 1
        if self.actions > self._max_actions:
            raise AlgorithmError(f"it loops without ending its round: over {self._max_actions:,} requests and sends")

    def sleep(self, duration_s: float) -> Program:
        yield self.clock.until(self.signal, self.clock.now + duration_s)
        yield from self.recovery()

    def recovery(self) -> Program:
        while self.down:
            self._awaits_return = True
            yield self.signal

    def begin_round(self, round: int) -> None:
        self.commit_report()
        self.round, self.last_sent = round, None
        self.actions = self.broadcasts = self.sending_exchange = self.gathers = 0
        if not self._fixed_graph and (graph := self.setup.graphs.at(round, self.clock.now)) is not self.graph:
            self.graph, self.neighbourhood = graph, graph.neighbourhood(self.id)
        if self.slot_s is not None:
            self._slot_start_s = (round - 1) * self.slot_s
        if round > self.simulation.latest_round:
            self.simulation.open_round(round)

    def next_round(self) -> bool:
        """Move on, past any rounds that went by while the node was down. False after the last."""
        following = self.round + 1 if self.round >= self._resume_round else self._resume_round
        if following <= self.setup.rounds:
            self.begin_round(following)
        return following <= self.setup.rounds

    def report(self, model: Array) -> None:
        self.count_action()
        if not self._out_of_rounds:
            self.model, self._reported_s = model, self.clock.now
            if not self.counts_rounds and self.actions > 1:  # A report before all else only states the start.
                self._out_of_rounds = not self.next_round()

    def commit_report(self) -> None:
        """Only a round's last report is measured."""
        if self._reported_s is not None and not self.is_server:
            time_s, self._reported_s = self._reported_s, None
            self.simulation.measure(self.id, self.round, time_s, self.model)

    def seal(self, values: dict[str, Any]) -> Message:
        self.count_action()
        size_bytes = freeze(values)
        stamp = self.round * EXCHANGES_PER_ROUND + self.sending_exchange
        self.last_sent = Message(self.id, self.round, stamp, values, size_bytes)
        if self._probe is not None:
            self._probe.sent.append(self.last_sent)
        return self.last_sent

    def send(self, receivers: list[int], message: Message) -> None:
        if self.codec is None:
            self.simulation.transport.send(self.id, receivers, message)
        else:
            for dst in receivers:
                self.simulation.transport.send(self.id, [dst], self.codec.encode(message, dst))

    def record_release(self, release: Release, count: int) -> None:
        self.simulation.ledger.add(self.id, release, count)
        self.simulation.log.add_release(self.clock.now, self.round, self.id, release, count)

    def go_down(self, *, keeps_state: bool, for_good: bool) -> None:
        if not self.down:
            self._down_since_s = self.clock.now
            self.simulation.transport.drop_unsent(self.id)
            self.simulation.running -= not self.finished
            self.simulation.evaluator.set_away(self.id, True)
        self.down += 1
        if for_good:
            self.retire()
        elif not keeps_state:
            self._stop()

    def come_up(self) -> None:
        self.down -= 1
        if self.down or self.finished:
            return
        self.paused_s += self.clock.now - self._down_since_s
        self.simulation.running += 1
        self.simulation.evaluator.set_away(self.id, False)
        self._resume_round = max(self._resume_round, self.simulation.round_to_rejoin(self))
        if self._process is None:
            self.start()
        elif self._awaits_return:
            self.clock.fire(self.signal)
            self._awaits_return = False

    def _stop(self) -> None:
        """Forget everything volatile. The round that was under way is given up, so none is ever run twice."""
        self.commit_report()
        if self.program is not None:
            self._resume_round = max(self._resume_round, self.round + 1)
        if self._process is not None and not self._process.gi_running:  # type: ignore[attr-defined]
            self._process.close()  # SimPy then finds it exhausted, and ends the process.
        self._process = self.program = None
        self.mailbox, self.counts_rounds, self._awaits_return = Mailbox(self), False, False

    def retire(self) -> None:
        if not self.finished:
            self._stop()
            self.finished = True
            self.simulation.unfinished -= 1
            self.simulation.running -= not self.down
            self.simulation.end_s = self.clock.now
            self.simulation.evaluator.set_away(self.id, True)
