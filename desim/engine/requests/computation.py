"""Computations take simulated time. When the first falls due, all that are outstanding run as one batch."""

import math
from collections.abc import Sequence

import numpy as np

from desim.arrays import Array
from desim.client.algorithm import Program
from desim.client.requests import Gradient, Train
from desim.compute.batching import Batcher
from desim.compute.jobs import Job, Jobs
from desim.compute.sampling import Sampler
from desim.distributions import draws, slowest
from desim.engine.clock import COMPUTATION, Clock
from desim.engine.life import Life
from desim.engine.liveness import Liveness
from desim.engine.masks import MaskDealer
from desim.engine.rounds import Rounds
from desim.engine.statistics import Statistics
from desim.privacy.ledger import Ledger
from desim.privacy.release import Release
from desim.setup import Setup
from desim.trace.events import REASON, EventLog

_RAW, _PRIVATE = REASON["raw"], REASON["private"]
_NO_MODEL = np.zeros(0)
_ROUNDING_S = 1e-12


class Computer:
    def __init__(
        self,
        setup: Setup,
        clock: Clock,
        log: EventLog,
        liveness: Liveness,
        rounds: Rounds,
        ledger: Ledger,
        jobs: Jobs,
        samplers: Sequence[Sampler],
        statistics: Statistics | None,
        dealer: MaskDealer,
    ) -> None:
        self._statistics, self._dealer = statistics, dealer
        self._clock, self._log, self._liveness, self._rounds, self._ledger = clock, log, liveness, rounds, ledger
        self._jobs, self._samplers, self._batcher = jobs, samplers, Batcher(setup.objective)
        self._next_minibatch_s = [draws(each, setup.seed, "compute", id) for id, each in enumerate(setup.compute_s)]
        self._slow_minibatch_s = slowest(setup.compute_s)
        self._slowdowns: dict[int, list[float]] = {}
        self._objective = setup.objective
        self._flipping: dict[int, Batcher] = {}  # For each node that works on flipped labels.
        self._outstanding: list[Job] = []
        self.gradients = 0  # Those that have ended, in minibatches.
        self._began_s: dict[int, float] = {}  # Of each computation under way, in the time that its node has been up.
        liveness.wiped.subscribe(self._abandon)

    def gradient(self, life: Life, request: Gradient) -> Program:
        job = self._jobs.gradient(self._samplers[life.node], self._rounds.of[life.node], request)
        if request.noise is not None and request.noise.masks is not None:
            job.add_mask(*self._dealer.deal(request.noise.masks, life.node, job.round, life.turn))
        return self._perform(life, job)

    def train(self, life: Life, request: Train) -> Program:
        return self._perform(life, self._jobs.training(self._samplers[life.node], self._rounds.of[life.node], request))

    def pass_over_records(self, life: Life) -> Program:
        """The time and the privacy that it costs to read all of a client's records, for no gradient."""
        sampler = self._samplers[life.node]
        job = Job(sampler, self._rounds.of[life.node], _NO_MODEL, sampler.records, result=_NO_MODEL)
        return self._perform(life, job)

    def state(self, node: int, model: Array) -> Array:
        """The model as it is scored: with the statistics, if any, that go with it at this node."""
        if self._statistics is None:
            return model
        return np.concatenate([model, self._statistics.going_with(node, [model])])

    def training_time_s(self, epochs: float, batches: int | None) -> float:
        return self._jobs.most_steps(epochs, batches) * self._slow_minibatch_s

    def switch_slowdown(self, node: int, factor: float, begins: bool) -> float:
        """Returns the product of the node's slowdowns."""
        factors = self._slowdowns.setdefault(node, [])
        factors.append(factor) if begins else factors.remove(factor)
        return math.prod(factors)

    def flip_labels(self, node: int, flipped: bool) -> None:
        if flipped:
            self._flipping[node] = Batcher(self._objective.with_flipped_labels)
        else:
            self._flipping.pop(node, None)

    def record_release(self, node: int, release: Release, count: int, budget: float | None = None) -> None:
        self._ledger.add(node, self._rounds.of[node], release, count, budget)
        self._log.add_release(self._clock.now, self._rounds.of[node], node, release, count)

    def abandon_all(self) -> None:
        for node in sorted(self._began_s):
            self._abandon(node)

    def _abandon(self, node: int) -> None:
        """A computation that is cut short has still used the processor."""
        if node in self._began_s and (spent_s := self._liveness.up_s(node) - self._began_s.pop(node)) > _ROUNDING_S:
            self._log.add(self._clock.now, "abandon", self._rounds.of[node], node, value=spent_s)

    def _perform(self, life: Life, job: Job) -> Program:
        node, clock, down, down_s = life.node, self._clock, self._liveness.down, self._liveness.down_s
        minibatches = self._jobs.minibatches_a_step(job)
        duration_s = job.steps * self._next_minibatch_s[node]() * minibatches
        if node in self._slowdowns:
            duration_s *= math.prod(self._slowdowns[node])
        if is_gradient := job.result is None:
            if self._statistics is not None:
                self._statistics.lend(node, job)
            if node in self._flipping:
                self._flipping[node].run([job])
            else:
                self._outstanding.append(job)
        due_s, paused_s = clock.now + duration_s, down_s[node]
        self._began_s[node] = clock.now - paused_s
        yield clock.until(life.signal, due_s, COMPUTATION)
        while down[node] or down_s[node] != paused_s:  # Time spent paused is made up for.
            yield from life.recovery()
            due_s, paused_s = due_s + down_s[node] - paused_s, down_s[node]
            if due_s > clock.now + _ROUNDING_S:
                yield clock.until(life.signal, due_s, COMPUTATION)
        del self._began_s[node]
        if job.result is None:
            jobs, self._outstanding = self._outstanding, []
            self._batcher.run(jobs)
        self.gradients += is_gradient * job.steps * minibatches
        if self._statistics is not None:
            self._statistics.keep(node, job)
        release = job.each_gradient or job.final
        self._log.add_compute(clock.now, job.round, node, _PRIVATE if release else _RAW, duration_s)
        if release is None:
            self._ledger.touched_raw.add(node)
        else:
            self.record_release(node, release, job.steps if job.each_gradient else 1, job.budget)
            if job.tapped is not None and job.sampler.tap is not None:
                job.sampler.tap.append(job.tapped)
        return job.result
