"""Builds the parts of one algorithm's stacked run, and drives its one generator."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from desim import blame
from desim.arrays import Array
from desim.client.host import Facts
from desim.client.requests import Gather, Gradient, Loss, Receive, Request, Sleep, Train
from desim.client.turn import Turn
from desim.compute.jobs import Jobs
from desim.engine.simulation import Interrupted, Outcome
from desim.engine.watchdog import Watchdog
from desim.errors import AlgorithmError, Diverged
from desim.measure import health
from desim.measure.scores import MeasureError
from desim.measure.watch import Watch
from desim.privacy.ledger import Ledger
from desim.setup import Setup
from desim.stacked.choice import check_known, is_opted_in_by_user
from desim.stacked.client import StackedClient
from desim.stacked.clocks import DEADLINE, Clocks
from desim.stacked.computer import Computer
from desim.stacked.driver import Driver
from desim.stacked.evaluator import StackedEvaluator
from desim.stacked.events import Events
from desim.stacked.flights import Flights
from desim.stacked.hidden_draws import HiddenDraws
from desim.stacked.host import StackedHost
from desim.stacked.interrupts import uninterrupted
from desim.stacked.limits import DIVERGES, SHARED, NotExact, Unsupported
from desim.stacked.mail import Mail
from desim.stacked.star import Star
from desim.stacked.transport import Transport
from desim.stacked.waits import Waits
from desim.trace.events import EventLog

# Rows wait until the slowest clock has passed them. Beyond both of these, memory would follow the run's length.
_MOST_HELD_ROWS, _MOST_HELD_ROUNDS = 2**22, 16

Sink = Callable[[str, pa.Table], None]


def simulate(setup: Setup, sink: Sink | None = None, on_round: Callable[[int], object] | None = None) -> Outcome:
    """As the event engine's. It may raise NotExact at any point, and all that `sink` got is then void."""
    draws = HiddenDraws(setup.algorithm, setup.objective)
    try:
        return _Simulation(setup, sink, on_round, draws).run()
    except NotExact:
        draws.undo()
        raise


class _Simulation:
    def __init__(
        self, setup: Setup, sink: Sink | None, on_round: Callable[[int], object] | None, draws: HiddenDraws
    ) -> None:
        self._draws = draws
        self._setup, algorithm, network, objective = setup, setup.algorithm, setup.network, setup.objective
        self._on_round, self._watch, self._watchdog = on_round, Watch(setup.nodes), Watchdog(algorithm.cpu_limit_s)
        self._is_users = is_opted_in_by_user(algorithm)
        self._log = EventLog(setup.label, sink and partial(sink, "events"), self._watch.add)
        self._ledger = ledger = Ledger(algorithm.delta, algorithm.adjacency, setup.rounds, objective.breaches)
        self._clocks = clocks = Clocks(network.clients)
        transport = Transport(network, setup.nodes, setup.seed)
        self._events = events = Events(self._log, network.clients, has_rates=transport.has_rates)
        self._waits = waits = Waits(network.clients, setup.label, sink and partial(sink, "waits"))
        self._flights = Flights(transport, clocks, events, setup.horizon_rounds)
        self._mail = mail = Mail(clocks, self._flights, events, waits, setup.patience_s, setup.round_s)
        jobs = Jobs(objective, setup.rounds, algorithm.delta, algorithm.adjacency)
        turn = Turn(0, network.clients, setup.stand_in)
        computer = Computer(setup, turn, clocks, events, ledger, jobs)
        self._evaluator = evaluator = StackedEvaluator(setup, ledger, sink)
        pacing = setup.rounds, setup.patience_s, setup.round_s
        facts = Facts(network, objective, setup.nodes, setup.seed, *pacing, jobs.nominal_records)
        parts = clocks, transport, events, waits, evaluator
        self._star = star = Star(setup, facts, *parts, computer.training_time_s) if setup.has_server else None
        self._host = host = StackedHost(
            setup, turn, clocks, mail, star, self._watchdog, computer, evaluator, self._begin
        )
        self._client = StackedClient(facts, host, turn)
        self._driver = Driver(algorithm.run, turn, self._watchdog if self._is_users else None)
        self._players: dict[type, Callable[[Any], Any]] = {
            Gather: mail.gather,
            Gradient: lambda request: computer.gradient(request, host.round),
            Train: lambda request: computer.train(request, host.round),
            Loss: lambda request: computer.loss(request, host.round),
            Sleep: lambda request: clocks.advance(clocks.time_s + request.duration_s, DEADLINE),
        }
        if star is not None:
            self._players[Receive] = lambda request: star.receive(request, host.round)
        self._next_write_rows, self._rows_before, self._rows_a_round = events.part_rows, 0, 0

    def run(self) -> Outcome:
        with self._watchdog.watching(), np.errstate(all="ignore"):  # Overflow is reported as divergence.
            try:
                self._play()
                return self._outcome()
            except KeyboardInterrupt as interrupt:
                self._write_what_there_is()
                raise Interrupted(*self._models(), self._evaluator.round) from interrupt
            except Diverged:
                raise NotExact(DIVERGES) from None
            except NotExact:
                raise
            except Exception as error:
                if isinstance(error, OSError) and not blame.raised_by_user(error):
                    raise
                raise self._failure(error) from error

    def _play(self) -> None:
        slot_s, answer = self._setup.round_s, None
        while (request := self._driver.next(self._client, answer)) is not None:
            if slot_s is not None:
                self._clocks.sleep_until((self._host.round - 1) * slot_s)
            answer = self._answer(request)

    def _answer(self, request: Request) -> Any:
        if type(request) not in self._players:
            raise Unsupported(f"it uses client.{type(request).__name__.lower()}")
        check_known(request)
        return self._players[type(request)](request)

    def _begin(self, round: int) -> None:
        if round.bit_count() == 1:
            self._draws.check()
        earliest_s = float(self._clocks.time_s.min())
        if self._star is not None:
            earliest_s = min(earliest_s, self._star.server.time_s)
        self._mail.begin_round(round)
        self._flights.begin_round(round, earliest_s)
        self._rows_a_round = max(self._rows_a_round, len(self._events) - self._rows_before)
        if len(self._events) >= self._next_write_rows:
            self._write(earliest_s)
            if (held := len(self._events)) > max(_MOST_HELD_ROWS, _MOST_HELD_ROUNDS * self._rows_a_round):
                raise NotExact("its clients' clocks drift ever further apart")
            self._next_write_rows = held + max(self._events.part_rows, held // 2)
        self._rows_before = len(self._events)
        if self._on_round is not None:
            self._on_round(round - 1)

    @uninterrupted()
    def _write(self, before_s: float) -> None:
        self._evaluator.write(before_s, partial(self._events.write, before_s))
        self._waits.write(before_s)

    def _outcome(self) -> Outcome:
        setup, time_s, clients = self._setup, self._clocks.time_s, range(self._setup.network.clients)
        self._mail.check_gathered()
        self._draws.check()
        if self._star is not None:
            self._star.finish()
        self._evaluator.end_round(self._evaluator.clients, time_s)
        self._events.add("finish", time_s, self._host.round, np.array(clients))
        self._flights.finish()
        with uninterrupted():
            results = self._evaluator.finish(float(time_s.max()), partial(self._events.write, math.inf))
            self._waits.write(math.inf)
            self._evaluator.flush()
        if self._on_round is not None:
            self._on_round(setup.rounds)
        summary: dict[str, Any] = {"algorithm": setup.label, "status": "complete", "stopped_by": "rounds"}
        summary |= {"rounds": results.pop("round"), **results, **self._log.totals, **self._ledger.summary(clients)}
        ended = health.Ended(
            summary,
            self._watch,
            setup.network.sites,
            up=[True] * len(clients),
            has_server=setup.has_server,
            server_down=False,
            gathers=self._mail.gathered,
            patience_s=setup.patience_s,
            on_timetable=setup.round_s is not None,
            initial_loss=self._evaluator.initial_loss(),
        )
        models, rest = self._models()
        return Outcome(summary, models, self._ledger, ended.gathers, health.diagnose(ended), rest)

    def _models(self) -> tuple[Array, dict[str, Array]]:
        has_reported = self._star is not None and self._star.server.model is not self._setup.objective.initial_model
        rest = {"server": self._star.server.model} if self._star and has_reported else {}
        return np.array(self._host.model.rows, order="C"), rest

    def _write_what_there_is(self) -> None:
        """Every round that was begun, so that the trace holds each release behind the latest models."""
        with suppress(IndexError, ValueError):  # Ctrl-C may have come between two lines that belong together.
            self._flights.finish()
            self._write(math.inf)
            self._evaluator.flush()

    def _failure(self, error: Exception) -> Exception:
        """Only those who said that their own code stacks are told of its faults here. Others' may run on events."""
        if not self._is_users:
            return NotExact(
                f"on stacked values it raised {blame.describe(error, self._driver.program).splitlines()[0]}"
            )
        self._write_what_there_is()
        if isinstance(error, MeasureError):
            return MeasureError(str(error))
        where = f"algorithm {self._setup.label!r} failed on the stacked engine in round {self._host.round}"
        if isinstance(error, ValueError) and "read-only" in str(error):
            where += f" ({SHARED})"
        return AlgorithmError(f"{where}: {blame.describe(error, self._driver.program)}")
