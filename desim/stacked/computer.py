"""Every client's gradient or training as one batch, however far apart their clocks are."""

from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from desim.arrays import Array
from desim.client.requests import Gradient, Loss, Train
from desim.client.turn import Turn
from desim.compute import on_device
from desim.compute.batching import Batcher
from desim.compute.jobs import Job, Jobs
from desim.compute.sampling import Sampler
from desim.distributions import slowest
from desim.engine.masks import MaskDealer
from desim.privacy.ledger import Ledger
from desim.privacy.release import Release
from desim.setup import Setup
from desim.stacked.clocks import COMPUTED, Clocks
from desim.stacked.events import Events
from desim.stacked.limits import Unsupported
from desim.stacked.settings import fixed
from desim.stacked.streams import Streams
from desim.stacked.values import Stacked
from desim.trace.events import REASON

if TYPE_CHECKING:
    from desim.problems.device_rows import DeviceRows


class Computer:
    def __init__(self, setup: Setup, turn: Turn, clocks: Clocks, events: Events, ledger: Ledger, jobs: Jobs) -> None:
        self._turn, self._dealer, self._masked_round = turn, MaskDealer(setup, ledger, setup.seed), 0
        self._setup, self._clocks, self._events, self._ledger, self._jobs = setup, clocks, events, ledger, jobs
        self._objective, self._batcher = setup.objective, Batcher(setup.objective)
        self._clients = np.arange(setup.network.clients)
        self._slow_minibatch_s = slowest(setup.compute_s)
        self._fixed_s = np.array([fixed(each) for each in setup.compute_s])
        self._drawing, self._streams = np.flatnonzero(np.isnan(self._fixed_s)), Streams(setup.seed, "compute")
        drawing = self._drawing.tolist()
        self._streams.open([(client,) for client in drawing], [setup.compute_s[client] for client in drawing])

    @cached_property
    def _samplers(self) -> list[Sampler]:
        records = self._objective.records.tolist()
        return [Sampler(client, count, self._setup.seed, None) for client, count in enumerate(records)]

    def gradient(self, request: Gradient, round: int) -> Stacked:
        rows, held = self._placed(request)
        models = rows.astype(self._objective.initial_model.dtype, copy=False)
        if request.noise is None and (gradients := self._objective.one_record_gradients(models, round)) is not None:
            self._spend(round, 1, 1, is_private=False)
            return Stacked(gradients)
        own = zip(self._samplers, rows, strict=True)
        if request.noise is None:
            jobs = [self._jobs.gradient(each, round, Gradient(x, request.batch_size)) for each, x in own]
            return self._perform(jobs, held)
        like = self._jobs.gradient(self._samplers[0], round, request)
        size, release, budget = like.batch_size, like.each_gradient, like.budget
        jobs = [Job(sampler, round, x, size, each_gradient=release, budget=budget) for sampler, x in own]
        if (masks := request.noise.masks) is not None:
            if self._turn.heard_round >= round:
                raise Unsupported("it makes a masked release after that round's gather")
            if self._masked_round == round:  # That voids the masks, at a moment that is not the same round for all.
                raise Unsupported("it makes two masked releases in a round")
            self._masked_round = round
            for client, job in enumerate(jobs):
                job.add_mask(*self._dealer.deal(masks, client, round, self._turn))
        return self._perform(jobs, held)

    def train(self, request: Train, round: int) -> Stacked:
        terms = request.step, request.epochs, request.batches, request.noise
        rows, held = self._placed(request)
        requests = [Train(x, *terms) for x in rows]
        if (descent := request.descent) is not None:
            for own, state in zip(requests, descent.state.setdefault("each", [{} for _ in requests]), strict=True):
                own.descent = replace(descent, state=state)
        return self._perform(list(map(self._jobs.training, self._samplers, repeat(round), requests)), held)

    def loss(self, request: Loss, round: int) -> Stacked:
        jobs = [Job(sampler, round, request.x, sampler.records) for sampler in self._samplers]
        self._spend(round, 1, np.array([self._jobs.minibatches_a_step(job) for job in jobs]), counts=False)
        models: Any = request.x  # The client has made it a stacked value.
        losses = [self._objective.client_loss(x, client, round) for client, x in enumerate(models.rows)]
        return Stacked(np.array(losses), plain=True)

    def training_time_s(self, epochs: float, batches: int | None) -> float:
        return self._jobs.most_steps(epochs, batches) * self._slow_minibatch_s

    def record_release(self, round: int, release: Release) -> None:
        self._record(round, release, 1, None)

    def _placed(self, request: Gradient | Train) -> tuple[Array, "DeviceRows | None"]:
        """The models or, if the work can stay on a GPU, their outline and the models there."""
        x: Any = request.x
        held = (x.held or self._objective.to_device(x.rows)) if on_device.covers(request) else None
        return (x.rows if held is None else held.outline), held

    def _perform(self, jobs: list[Job], held: "DeviceRows | None") -> Stacked:
        round = jobs[0].round
        if held is None:
            results = Stacked(np.empty((len(jobs), *jobs[0].x.shape), self._objective.initial_model.dtype))
            self._batcher.run(jobs, results.rows)
        else:
            results = Stacked.holding(on_device.run(self._objective, jobs, held))
        steps, minibatches = np.array([(job.steps, self._jobs.minibatches_a_step(job)) for job in jobs]).T
        release = jobs[0].each_gradient or jobs[0].final
        self._spend(round, steps, minibatches, is_private=release is not None)
        if release is not None:  # A release is sized by public figures alone, so it is the same for all.
            self._record(round, release, jobs[0].steps if jobs[0].each_gradient else 1, jobs[0].budget)
        return results

    def _spend(self, round: int, steps: Any, minibatches: Any, is_private: bool = False, counts: bool = True) -> None:
        minibatch_s = self._fixed_s
        if len(self._drawing):
            places, minibatch_s = self._streams.read(np.ones_like(self._drawing)), minibatch_s.copy()
            minibatch_s[self._drawing] = self._streams.values[places]
        duration_s, reason = steps * minibatch_s * minibatches, REASON["private" if is_private else "raw"]
        self._clocks.advance(self._clocks.time_s + duration_s, COMPUTED)
        work = {"value": duration_s, "reason": reason, "detail": steps * minibatches * counts}
        self._events.add("compute", self._clocks.time_s, round, self._clients, **work)
        if not is_private and len(self._ledger.touched_raw) < len(self._clients):
            self._ledger.touched_raw.update(self._clients.tolist())

    def _record(self, round: int, release: Release, count: int, budget: float | None) -> None:
        self._ledger.add_for_all(len(self._clients), round, release, count, budget)
        self._events.add_release(self._clocks.time_s, round, self._clients, release, count)
