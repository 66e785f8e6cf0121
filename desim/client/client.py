"""All that an algorithm sees and can do."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise, starmap
from numbers import Integral
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.client import merging, optimizers
from desim.client.aggregators import Aggregator
from desim.client.elections import Election, Rule
from desim.client.host import Facts, Host
from desim.client.message import Message, is_frozen
from desim.client.optimizers import Optimizer
from desim.client.requests import (
    CLIPPINGS,
    Descent,
    Gather,
    Gradient,
    Loss,
    Noise,
    Online,
    Receive,
    Request,
    Sleep,
    Train,
)
from desim.client.turn import Turn
from desim.constraints.base import Constraint
from desim.errors import AlgorithmError, Diverged, SettingError
from desim.network.effects import Site
from desim.privacy.masks import Masks, check_usable
from desim.privacy.release import MECHANISMS, Release
from desim.seeds import stream
from desim.trace.names import check_measure_name


class Client:
    """One node's view of the world. Methods that return a Request are yielded: `g = yield client.gradient(x)`."""

    _counterparts: Mapping[type, type] = {}  # An engine's own kinds of the helpers that work link by link.

    def __init__(self, facts: Facts, host: Host, turn: Turn) -> None:
        self._facts, self._host, self._turn, objective = facts, host, turn, facts.objective
        self._start = objective.initial_model
        self.id: int = host.id
        self.clients: int = facts.network.clients  # How many there are, which is also the server's id.
        self.last_round: int = facts.last_round
        self.patience_s: float = facts.patience_s
        self.round_s: float | None = facts.round_s  # A slot's length, on a timetable.
        self.constraint: Constraint = objective.constraint
        self.records: int = 0 if self.id == self.clients else int(objective.records[self.id])
        self.loss_is_convex: bool = objective.convex
        self.loss_changes: bool = objective.changes
        self.storage: dict[str, Any] = {}  # As if on disk: it survives a crash.

    @property
    def initial_model(self) -> Array:
        """A copy of the common start or, after a crash, of the model that this client last reported."""
        return self._host.model.copy()

    @property
    def statistics(self) -> Array:
        """BatchNorm's running statistics; empty if there are none to send. They go with every whole model by
        themselves, so only a method that sends models in pieces has to average them, and set this to the result."""
        return self._host.statistics

    @statistics.setter
    def statistics(self, values: Array) -> None:
        if np.shape(values) != (shape := self._host.statistics.shape):
            raise AlgorithmError(f"the statistics are an array of shape {shape}, not {np.shape(values)}")
        self._host.set_statistics(np.array(values, np.float32))

    @property
    def round(self) -> int:
        """The round that this client is in, from 1."""
        return self._host.round

    @property
    def time_s(self) -> float:
        """The simulated time."""
        return self._host.time_s

    @property
    def in_neighbours(self) -> Sequence[int]:
        """Who can send to this client in this round."""
        return tuple(self._host.neighbourhood.senders)

    @property
    def out_neighbours(self) -> Sequence[int]:
        """Whom this client can send to in this round."""
        return tuple(self._host.neighbourhood.receivers)

    @property
    def shares(self) -> dict[int, float]:
        """Column-stochastic weights: the share for each out-neighbour. The rest of 1 is the client's own."""
        _, _, receivers, shares = self._host.neighbourhood
        return dict(zip(receivers, shares.tolist(), strict=True))

    @property
    def mean_records(self) -> float:
        """Records per client over the network: the public size by which private gradients are scaled."""
        return self._facts.mean_records

    @property
    def mean_degree(self) -> float:
        """Out-neighbours per node in this round."""
        return self._host.mean_degree

    @property
    def max_degree(self) -> int:
        """The most in-neighbours that any client has in the topology's first graph."""
        return self._facts.max_degree

    @property
    def links_recur(self) -> bool:
        """Whether at least half of a round's links were used in the 20 rounds before, as is known of the topology."""
        return self._facts.links_recur

    @cached_property
    def rng(self) -> np.random.Generator:
        """This client's own random stream."""
        return stream(self._host.seed, "algorithm", self.id)

    def shared_rng(self, key: int) -> np.random.Generator:
        """A new generator that gives every node the same draws for the same `key`, such as a round."""
        return stream(self._facts.seed, "shared", key)

    def rounds(self) -> Iterator[int]:
        """The rounds, from 1. A client that was down, or used `skip_to`, misses some."""
        if self._turn.counts_rounds:
            raise AlgorithmError("a client goes through the rounds once: use one loop over client.rounds()")
        self._turn.counts_rounds, host = True, self._host
        yield host.round
        while host.next_round():
            yield host.round

    def report(self, x: Array, **measures: float) -> None:
        """Declare the model that ends this round. Without a loop over `rounds`, each report starts the next round.

        Each named number becomes a column of the results. No other node sees it.
        """
        for name, value in measures.items():
            check_measure_name(name)
            measures[name] = checks.measured(name, value)
        model, dtype = self._checked_model(x), self._start.dtype
        if model.dtype is not dtype or not is_frozen(model):
            model = model.astype(dtype)
        if not math.isfinite(model.dot(model)) and self.id not in self._facts.liars:
            raise Diverged
        self._declare(model, measures)

    def _declare(self, model: Array, measures: Mapping[str, Any]) -> None:
        turn = self._turn
        turn.count_action()
        if not turn.out_of_rounds:
            self._host.report(model, measures)
            if not turn.counts_rounds and turn.actions > 1:  # A report before all else only states the start.
                turn.out_of_rounds = not self._host.next_round()

    def broadcast(self, **values: Any) -> None:
        """Send named arrays and numbers to every out-neighbour."""
        turn, host = self._turn, self._host
        turn.broadcasts += 1
        # Protocols of questions and answers run on stars, trees and one-way rings, where degrees average under 2.
        if turn.seems_an_answer(values) and (self._facts.nodes == self.clients == 2 or host.mean_degree >= 2):
            turn.hold(partial(host.send, host.neighbourhood.receivers, turn.seal(values)))
        else:
            host.send(host.neighbourhood.receivers, turn.seal(values))

    def send(self, dst: Site | Iterable[Site], /, **values: Any) -> None:
        """Send to one out-neighbour or to several, by number or by name, such as "server"."""
        receivers, known = self._numbers(dst), self._host.neighbourhood.receivers
        for receiver in receivers:
            if bisect_left(known, receiver) == bisect_right(known, receiver):
                raise AlgorithmError(f"client {receiver} is no out-neighbour in this round. Use relay() for a far peer")
        self._host.send(receivers, self._turn.seal(values))

    def relay(self, dst: Site | Iterable[Site], /, *, copies: int = 1, retries: int = 0, **values: Any) -> None:
        """Send to far peers hop by hop, with `copies` of each hop. With `retries`, the target acknowledges, and the
        message sets out again when no acknowledgement has come after `patience_s` for each hop there and back."""
        targets = self._numbers(dst)
        for target in targets:
            if target == self.id or not 0 <= target < self._facts.nodes:
                raise AlgorithmError(f"cannot relay to {target}: a target must be another node")
        copies, retries = checks.repeats(copies, retries)
        self._host.relay(targets, self._turn.seal(values), copies, retries)

    def gather(
        self,
        patience_s: float | None = None,
        missing: str = "reuse",
        max_age: float | None = 2,
        *,
        senders: Site | Iterable[Site] | None = None,
        count: int | None = None,
    ) -> Request:
        """Wait for this round's message from each in-neighbour, until patience runs out. Gives an Inbox.

        A `missing` neighbour is skipped or, by default, its newest message is reused if that is at most `max_age`
        rounds old (None for no limit). On a timetable the wait ends with the round's slot.
        With `senders`, only those in-neighbours count. With `count`, the wait ends once that many are in.
        """
        if missing != "reuse":
            checks.choice("value of missing", missing, ("reuse", "skip"))
        if patience_s is not None:
            checks.non_negative("patience_s", patience_s, allow_inf=True)
        if max_age != 2:
            max_age = math.inf if max_age is None else checks.non_negative("max_age", max_age, allow_inf=True)
        chosen = None if senders is None else sorted(set(self._numbers(senders)))
        if chosen and (strangers := set(chosen).difference(self._host.neighbourhood.senders)):
            raise AlgorithmError(f"gather's senders has client {min(strangers)}, who is no in-neighbour in this round")
        if count is not None:
            count = checks.count("gather's count", count, 0)
        stamp = self._turn.close_exchange()
        return self._turn.offer(Gather(stamp, patience_s, missing == "reuse", max_age, chosen, count))

    def receive(
        self,
        patience_s: float = math.inf,
        *,
        where: Callable[[Message], bool] | None = None,
        until_next_round: bool = False,
        awaited: Collection[int] = (),
    ) -> Request:
        """Gives the oldest unread Message, waiting for one if need be, or None once `patience_s` has passed.

        `where` picks among messages; the others stay unread, unless their round is past. `until_next_round` also gives
        None once a later round is open (see `latest_round`), and counts patience only from the opening of this one.
        `awaited` changes nothing in the run. It names the nodes that `run.waits()` charges if no message comes.
        """
        checks.non_negative("patience_s", patience_s, allow_inf=True)
        if type(awaited) not in (tuple, set):
            checks.instance("awaited", awaited, Collection, "a list of nodes' numbers")
        return self._turn.offer(Receive(patience_s, where, until_next_round, awaited))

    def online(self) -> Request:
        """Gives the clients that are up and have not finished, in order, as a scheduler would know them.

        While there is none, it waits for one. It gives none once all have finished or gone for good.
        """
        return self._turn.offer(Online())

    def sleep(self, duration_s: float) -> Request:
        """Let simulated time pass."""
        return self._turn.offer(Sleep(checks.non_negative("duration_s", duration_s)))

    def loss(self, x: Array) -> Request:
        """Gives this client's mean loss over all its records. It takes a gradient's time, and is not private."""
        return self._turn.offer(Loss(self._operand(x)))

    def gradient(self, x: Array, *, batch_size: int | None = None) -> Request:
        """Gives the mean gradient of this client's loss over a minibatch, by default of the problem's size."""
        if batch_size is not None:
            batch_size = checks.count("batch_size", batch_size)
        return self._turn.offer(Gradient(self._operand(x), batch_size))

    def private_gradient(
        self,
        x: Array,
        *,
        clip: float = 1.0,
        epsilon: float | None = None,
        noise_multiplier: float | None = None,
        batch_size: int | None = None,
        mechanism: str = "gaussian",
        per_round: int = 1,
        masks: Masks | None = None,
    ) -> Request:
        """Gives a gradient that is clipped record by record, noised, and entered in the ledger.

        Give the `noise_multiplier`, or the total `epsilon` that `per_round` such gradients a round may spend. It uses
        all of the client's records or, with `batch_size`, a Poisson sample of that expected size. With `masks`, most of
        the noise cancels between clients; `noise_multiplier` is then the part that is the client's own.
        """
        noise = _checked_noise("a private gradient", clip, noise_multiplier, epsilon, mechanism)
        noise.per_round = checks.count("per_round", per_round)
        check_usable(masks, mechanism, per_round)
        noise.masks = masks
        batch_size = checks.optional(checks.count, "batch_size", batch_size)
        return self._turn.offer(Gradient(self._operand(x), batch_size, noise))

    def train(
        self,
        x: Array,
        step: float,
        *,
        epochs: float = 1,
        batches: int | None = None,
        optimizer: Optimizer | None = None,
        proximal: float = 0.0,
    ) -> Request:
        """Gives the model after local descent from `x`, for `epochs` or else for `batches` minibatches.

        The client keeps an `optimizer`'s state from call to call, until it crashes. `proximal` is FedProx's μ: it adds
        μ/2 · ‖y − x‖² to the loss.
        """
        step, descent = checks.non_negative("step", step), self._descent(optimizer, proximal)
        return self._turn.offer(Train(self._operand(x), step, *_length(epochs, batches), None, descent))

    def private_train(
        self,
        x: Array,
        step: float,
        *,
        noise_multiplier: float | None = None,
        epsilon: float | None = None,
        clip: float = 1.0,
        clipping: str = "example",
        turns: int | None = None,
        epochs: float = 1,
        batches: int | None = None,
        optimizer: Optimizer | None = None,
        proximal: float = 0.0,
    ) -> Request:
        """Like `train`, with Gaussian noise. Clipping each "example" (DP-SGD) protects a record; clipping the
        "difference" from `x`, or the "model", protects the client. `epsilon` is the total for one such call a round,
        or for so many `turns` of them."""
        noise = _checked_noise("private training", clip, noise_multiplier, epsilon, "gaussian")
        noise.clipping = checks.choice("clipping", clipping, CLIPPINGS)
        noise.rounds = checks.optional(checks.count, "turns", turns)
        step, descent = checks.non_negative("step", step), self._descent(optimizer, proximal)
        return self._turn.offer(Train(self._operand(x), step, *_length(epochs, batches), noise, descent))

    def aggregate(
        self, aggregator: Aggregator, values: Sequence[Any], *, own: Any, weights: Sequence[float] | None = None
    ) -> Any:
        """Merge `values` by a robust rule, at once. With too few, it gives `own`, which is what this node holds."""
        weights = [1.0] * len(values) if weights is None else weights
        if len(weights) != len(values):
            raise AlgorithmError(f"aggregate has {len(weights)} weights for {len(values)} values")
        return self._facts.merging.merge(
            merging.checked("aggregate's first argument", aggregator), values, weights, own
        )

    def training_time_s(self, *, epochs: float = 1, batches: int | None = None) -> float:
        """How long `train` takes the slowest client, but for stragglers and a 1% tail: an allowance for deadlines."""
        return self._host.training_time_s(*_length(epochs, batches))

    def claim_release(self, epsilon: float) -> None:
        """Enter a release that the algorithm noised itself, and that its source claims to be ε-private."""
        self._host.record_release(Release("laplace", 1 / checks.positive("epsilon", epsilon)))

    def elect(self, rule: Rule, round: int | None = None) -> Election:
        """The leader of this round or another, the same for all clients. `rule` picks one from a Ballot."""
        return self._host.elect(rule, round or self.round)

    def hops(self, nodes: Sequence[int]) -> int:
        """The length of a relay's way through these nodes, for deadlines. A step with no route counts as one."""
        for node in nodes:
            if not 0 <= checks.count("a node's number", node, 0) < self._facts.nodes:
                raise AlgorithmError(f"there is no node {node}")
        return sum(starmap(self._host.hops, pairwise(nodes)))

    def members(self) -> tuple[int, ...]:
        """The clients that were up when a node first asked in this round. All are told the same, as by a scheduler."""
        return self._host.members()

    @property
    def latest_round(self) -> int:
        """The highest round that is open, as a scheduler would announce; one past the last at the end.

        A round opens when a node moves on to it from the one before. Only a leader's restart or skip opens one too.
        """
        return self._host.latest_round

    @property
    def completed_round(self) -> int:
        """The latest round that its leader saw to the end, with no crash and before it was given up; or 0."""
        return self._host.completed_round

    def skip_to(self, round: int) -> None:
        """Catch up: go straight to a later round. An earlier one changes nothing."""
        if min(round, self.last_round) > self.round:
            self._host.begin_round(min(round, self.last_round))

    def _descent(self, optimizer: Optimizer | None, proximal: float) -> Descent | None:
        """Equal optimisers share their state, so one that is made anew in each round keeps it too."""
        optimizer, proximal = optimizers.checked("optimizer", optimizer), checks.non_negative("proximal", proximal)
        if optimizer == optimizers.PLAIN and not proximal:
            return None
        return Descent(optimizer, self._turn.optimizer_states.setdefault(optimizer, {}), proximal)

    def _checked_model(self, x: Array) -> Array:
        if type(x) is not np.ndarray:
            x = np.asarray(x)
        if x.shape != self._start.shape or x.dtype.hasobject:
            found = type(x.flat[0]).__name__ if x.dtype.hasobject else f"shape {x.shape}"
            raise AlgorithmError(f"a model is an array of shape {self._start.shape}, not {found}")
        return x

    def _operand(self, x: Array) -> Array:
        if self.id == self.clients:
            raise AlgorithmError("the server has no data to compute on")
        return self._checked_model(x)

    def _numbers(self, given: Any) -> list[int]:
        if type(given) is int:
            return [given]
        sites = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return [int(site) if isinstance(site, int | Integral) else self._facts.network.number(site) for site in sites]


def _checked_noise(what: str, clip: float, multiplier: float | None, epsilon: float | None, mechanism: str) -> Noise:
    if (epsilon is None) == (multiplier is None):
        raise SettingError(f"{what} needs either epsilon or noise_multiplier")
    check = checks.gaussian_noise if mechanism == "gaussian" else checks.positive
    return Noise(
        checks.positive("clip", clip),
        checks.optional(check, "noise_multiplier", multiplier),
        checks.optional(checks.positive, "epsilon", epsilon),
        checks.choice("mechanism", mechanism, MECHANISMS),
    )


def _length(epochs: float, batches: int | None) -> tuple[float, int | None]:
    """How long to train. `batches` takes the place of `epochs`."""
    return (checks.positive("epochs", epochs), None) if batches is None else (1, checks.count("batches", batches))
