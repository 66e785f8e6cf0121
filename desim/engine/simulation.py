"""Builds the parts of one algorithm's run, hands each what it needs, and plays it from the first event to the last."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.client.client import Client
from desim.client.host import Facts
from desim.client.merging import Merging
from desim.client.requests import Gather, Gradient, Loss, Online, Receive, Sleep, Train
from desim.client.turn import Turn
from desim.compute.jobs import Jobs
from desim.compute.sampling import Probe, Sampler
from desim.engine.clock import STOP, Clock
from desim.engine.elections import Elections
from desim.engine.ending import Ending
from desim.engine.faults import Faults
from desim.engine.links import Links
from desim.engine.liveness import Liveness
from desim.engine.masks import MaskDealer
from desim.engine.node import Node, Services
from desim.engine.process import Player
from desim.engine.reports import Reports
from desim.engine.requests.computation import Computer
from desim.engine.requests.gather import Gatherer
from desim.engine.requests.loss import loss
from desim.engine.requests.online import Register
from desim.engine.requests.receive import Receiver
from desim.engine.requests.sleep import sleep
from desim.engine.rounds import Rounds
from desim.engine.statistics import STRANDED, Statistics
from desim.engine.supervisor import Supervisor
from desim.engine.watchdog import Watchdog
from desim.engine.wire.path import Path
from desim.engine.wire.waits import Waits
from desim.measure import health
from desim.measure.evaluator import Evaluator
from desim.measure.watch import Watch
from desim.privacy import verdict
from desim.privacy.ledger import Ledger
from desim.setup import Setup
from desim.trace.events import EventLog


class Outcome(NamedTuple):
    summary: dict[str, Any]
    models: Array
    ledger: Ledger
    gathers: bool  # Whether any node mixed with its neighbours.
    health: dict[str, str]  # A sentence for each sign of trouble.
    rest: Mapping[str, Array] = MappingProxyType({})  # Any `statistics`, a row a node, and the `server`'s model.


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the latest models as in an Outcome, and the latest round that was reported."""

    def __init__(self, models: Array, rest: Mapping[str, Array], round: int) -> None:
        super().__init__()
        self.models, self.rest, self.round = models, rest, round


def simulate(
    setup: Setup,
    sink: Callable[[str, pa.Table], None] | None = None,
    on_round: Callable[[int], object] | None = None,
    probe: Probe | None = None,
    stop_after_round: int | None = None,
) -> Outcome:
    """`sink` takes a table's name and a part of it; without one, nothing is kept. `on_round` gets the rounds done."""
    return _Simulation(setup, sink, on_round, probe, stop_after_round).run()


class _Simulation:
    def __init__(
        self,
        setup: Setup,
        sink: Callable[[str, pa.Table], None] | None,
        on_round: Callable[[int], object] | None,
        probe: Probe | None,
        stop_after_round: int | None,
    ) -> None:
        self._setup, algorithm, network, objective = setup, setup.algorithm, setup.network, setup.objective
        self._clock = clock = Clock()
        self._watch = Watch(setup.nodes)
        self._log = log = EventLog(setup.label, sink and partial(sink, "events"), self._watch.add)
        self._ledger = ledger = Ledger(algorithm.delta, algorithm.adjacency, setup.rounds, objective.breaches)
        ledger.liars = liars = frozenset(setup.liars)
        self._watchdog = watchdog = Watchdog(algorithm.cpu_limit_s)
        self._liveness = liveness = Liveness(clock, setup.nodes)
        server = network.clients if setup.has_server else None
        rounds = Rounds(clock, liveness, setup.graphs, setup.rounds, setup.round_s, server)
        links = Links(clock, cut_by_default=setup.graphs.slot_s is not None)
        self._ending = ending = Ending(clock, liveness)
        self._waits = waits = Waits(clock, liveness, rounds, setup.label, sink and partial(sink, "waits"))
        self._path = path = Path(setup, clock, log, liveness, rounds, links, waits, probe)

        self._evaluator = Evaluator(
            setup.label,
            network.sites,
            objective,
            setup.evaluation,
            ledger,
            rounds=setup.rounds,
            stop_accuracy=setup.stop_accuracy,
            sink=sink,
            on_diverged=partial(ending.stop, "divergence"),
        )
        self._reports = Reports(
            setup,
            clock,
            liveness,
            rounds,
            ending,
            watchdog,
            self._evaluator,
            lambda: (path.sent_bytes, computer.gradients),
        )

        jobs = Jobs(objective, setup.rounds, algorithm.delta, algorithm.adjacency)
        samplers = [
            Sampler(node, records, setup.seed, probe if probe and probe.holds(node) else None)
            for node, records in enumerate([*objective.records.tolist(), 0][: setup.nodes])
        ]
        start = objective.initial_statistics
        self._statistics = statistics = None if start is None else Statistics(objective, start, setup.nodes, liveness)
        dealer = MaskDealer(setup, ledger, setup.seed if probe is None else probe.seed)
        self._computer = computer = Computer(
            setup, clock, log, liveness, rounds, ledger, jobs, samplers, statistics, dealer
        )
        self._merging, unheeded = Merging(algorithm.aggregator), Merging(algorithm.aggregator)
        mergings = [unheeded if node in liars else self._merging for node in range(setup.nodes)]
        players: dict[type, Player] = {
            Gather: Gatherer(clock, log, liveness, rounds, path.mailboxes, waits, setup.patience_s, mergings).play,
            Receive: Receiver(clock, log, rounds, path.mailboxes, waits, asynchronous=algorithm.asynchronous).play,
            Online: Register(clock, liveness, network.clients).play,
            Sleep: partial(sleep, clock),
            Gradient: computer.gradient,
            Train: computer.train,
            Loss: partial(loss, objective, rounds, computer),
        }
        if statistics is not None:
            players |= {kind: partial(statistics.reading, players[kind]) for kind in (Gather, Receive)}
        self._supervisor = Supervisor(setup, clock, log, liveness, rounds, ending, watchdog, path, players)

        faults = Faults(clock, log, liveness, rounds, links, computer, path.liars, setup.stop_s)
        faults.struck.subscribe(self._supervisor.end_if_done)
        faults.struck.subscribe(self._supervisor.resolve_stall)
        faults.start(network, setup.seed)

        elections = Elections(setup, clock, log, liveness, rounds, path.routes)
        services = Services(clock, rounds, self._reports, path, computer, elections, statistics)
        facts = Facts(
            network,
            objective,
            setup.nodes,
            setup.seed,
            setup.rounds,
            setup.patience_s,
            setup.round_s,
            jobs.nominal_records,
            liars,
            self._merging,
        )
        liars_facts = replace(facts, merging=unheeded)
        for id, sampler in enumerate(samplers):
            node = Node(id, sampler.seed, Turn(id, network.clients, setup.stand_in), services)
            self._supervisor.start(node, Client(liars_facts if id in liars else facts, node, node.turn))

        if on_round is not None:
            rounds.opened.subscribe(lambda round: on_round(round - 1))
        if stop_after_round is not None:
            rounds.opened.subscribe(lambda round: ending.stop("rounds") if round > stop_after_round else None)
        if setup.stop_s is not None:
            clock.call_at(setup.stop_s, STOP, ending.stop, "time")

    def run(self) -> Outcome:
        try:
            with self._watchdog.watching(), np.errstate(all="ignore"):  # Overflow is reported as divergence.
                self._clock.play()
                while self._supervisor.resolve_stall():
                    self._clock.play()
                self._path.drop_all()
                self._computer.abandon_all()
                results = {} if self._ending.failure else self._reports.finish()
                if self._ending.failure is not None:
                    raise self._ending.failure
                return self._outcome(results)
        except KeyboardInterrupt as interrupt:
            raise Interrupted(*self._models(), self._evaluator.round) from interrupt
        finally:
            self._path.drop_all()
            self._log.flush()
            self._waits.flush()
            self._evaluator.flush()

    def _outcome(self, results: dict[str, Any]) -> Outcome:
        clients, cause = self._setup.honest_clients, self._ending.cause
        self._log.flush()
        verdict.close(self._ledger, cause)
        any_up = any(map(self._evaluator.is_up, clients))
        status = "diverged" if cause == "divergence" else "complete" if any_up else "all_down"
        summary = {
            "algorithm": self._setup.label,
            "status": status,
            "stopped_by": "crashes" if status == "all_down" and cause == "rounds" else cause,
            "rounds": results.pop("round"),
            **results,
            **self._log.totals,
            **self._ledger.summary(clients),
        }
        models, rest = self._models()
        return Outcome(summary, models, self._ledger, self._path.mailboxes.gathered, self._health(summary), rest)

    def _models(self) -> tuple[Array, dict[str, Array]]:
        """The last that were reported or, under `stop_accuracy`, those whose scores met it."""
        setup, met = self._setup, self._evaluator.on_target
        models, rest = [met[node].model if node in met else last for node, last in enumerate(self._reports.models)], {}
        if self._statistics is not None:
            reported = enumerate(self._statistics.reported)
            rest["statistics"] = np.array([met[node].statistics if node in met else last for node, last in reported])
        has_reported = models[-1] is not setup.objective.initial_model
        if setup.has_server and has_reported and not setup.objective.keeps_statistics_local:
            rest["server"] = models[-1]
        return np.array(models[: setup.network.clients]), rest

    def _health(self, summary: dict[str, Any]) -> dict[str, str]:
        setup, evaluator = self._setup, self._evaluator
        ended = health.Ended(
            summary,
            self._watch,
            setup.network.sites,
            up=[evaluator.is_up(client) for client in range(setup.network.clients)],
            has_server=setup.has_server,
            server_down=setup.has_server and self._liveness.down[-1] > 0,
            gathers=self._path.mailboxes.gathered,
            patience_s=setup.patience_s,
            on_timetable=setup.round_s is not None,
            initial_loss=evaluator.initial_loss(),
            liars=setup.liars,
            has_rule=self._merging.rule is not None,
        )
        stranded = self._statistics is not None and self._statistics.stranded and summary["messages"]
        return (
            health.diagnose(ended)
            | self._merging.health(summary["rounds"])
            | (self._path.liars.health() if self._path.liars and summary["messages"] else {})
            | ({"statistics": STRANDED} if stranded else {})
        )
