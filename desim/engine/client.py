"""All that an algorithm sees and can do."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint
from desim.engine import jobs
from desim.engine.algorithm import Program
from desim.engine.compute import Computation
from desim.engine.elections import Election, Rule
from desim.engine.evaluation import Diverged
from desim.engine.message import EXCHANGES_PER_ROUND, Message, is_frozen
from desim.errors import AlgorithmError
from desim.network.faults import Site
from desim.privacy.release import Release
from desim.seeds import stream

if TYPE_CHECKING:
    from desim.engine.node import Node


class Request:
    """Something that takes simulated time. It does nothing until it is yielded."""

    __slots__ = ("steps",)

    def __init__(self, node: "Node", steps: Program) -> None:
        node.check_yielded()
        node.has_request, self.steps = True, steps


class Client:
    """One node's view of the world. Methods that return a Request are yielded: `g = yield client.gradient(x)`."""

    def __init__(self, node: "Node") -> None:
        self._node, self._setup, self._computer = node, node.setup, node.simulation.computer
        objective = node.setup.objective
        self.id: int = node.id
        self.clients: int = node.setup.network.clients  # How many there are, which is also the server's id.
        self.last_round: int = node.setup.rounds
        self.patience_s: float = node.setup.patience_s
        self.constraint: Constraint = objective.constraint
        self.records: int = node.records
        self.loss_is_convex: bool = objective.convex
        self.loss_changes: bool = objective.changes
        self.storage: dict[str, Any] = {}  # As if on disk: it survives a crash.

    @property
    def initial_model(self) -> Array:
        """A copy of the common start or, after a crash, of the model that this client last reported."""
        return self._node.model.copy()

    @property
    def round(self) -> int:
        return self._node.round

    @property
    def time_s(self) -> float:
        return self._node.clock.now

    @property
    def in_neighbours(self) -> Sequence[int]:
        """Who can send to this client in this round."""
        return tuple(self._node.neighbourhood.senders)

    @property
    def out_neighbours(self) -> Sequence[int]:
        """Whom this client can send to in this round."""
        return tuple(self._node.neighbourhood.receivers)

    @property
    def shares(self) -> dict[int, float]:
        """Column-stochastic weights: the share for each out-neighbour. The rest of 1 is the client's own."""
        _, _, receivers, shares = self._node.neighbourhood
        return dict(zip(receivers, shares.tolist(), strict=True))

    @property
    def mean_records(self) -> float:
        """Records per client over the network: the public size by which private gradients are scaled."""
        return self._computer.nominal_records

    @property
    def mean_degree(self) -> float:
        """Out-neighbours per node in this round."""
        return len(self._node.graph.src) / self._node.graph.clients

    @cached_property
    def rng(self) -> np.random.Generator:
        """This client's own random stream."""
        return stream(self._node.sampler.seed, "algorithm", self.id)

    def shared_rng(self, key: int) -> np.random.Generator:
        """A new generator that gives every node the same draws for the same `key`, such as a round."""
        return stream(self._setup.seed, "shared", key)

    def rounds(self) -> Iterator[int]:
        """The rounds, from 1. A client that was down, or used `skip_to`, misses some."""
        node = self._node
        if node.counts_rounds:
            raise AlgorithmError("a client goes through the rounds once: use one loop over client.rounds()")
        node.counts_rounds = True
        yield node.round
        while node.next_round():
            yield node.round

    def report(self, x: Array) -> None:
        """Declare the model that ends this round. Without a loop over `rounds`, each report starts the next round."""
        model, dtype = jobs.checked_model(self._node, x), self._node.model.dtype
        if model.dtype is not dtype or not is_frozen(model):
            model = model.astype(dtype)
        if not math.isfinite(model.dot(model)):
            raise Diverged
        self._node.report(model)

    def broadcast(self, **values: Any) -> None:
        """Send named arrays and numbers to every out-neighbour."""
        node = self._node
        node.broadcasts += 1
        node.send(node.neighbourhood.receivers, node.seal(values))

    def send(self, dst: Site | Iterable[Site], /, **values: Any) -> None:
        """Send to one out-neighbour or to several, by number or by name, such as "server"."""
        node, receivers = self._node, self._numbers(dst)
        known = node.neighbourhood.receivers
        for receiver in receivers:
            if bisect_left(known, receiver) == bisect_right(known, receiver):
                raise AlgorithmError(f"client {receiver} is no out-neighbour in this round. Use relay() for a far peer")
        node.send(receivers, node.seal(values))

    def relay(self, dst: Site | Iterable[Site], /, *, copies: int = 1, retries: int = 0, **values: Any) -> None:
        """Send to far peers hop by hop, with `copies` of each hop. With `retries`, the target acknowledges, and the
        message sets out again when no acknowledgement has come after `patience_s` for each hop there and back."""
        node, targets = self._node, self._numbers(dst)
        for target in targets:
            if target == self.id or not 0 <= target < len(node.simulation.nodes):
                raise AlgorithmError(f"cannot relay to {target}: a target must be another node")
        copies, retries = checks.count("copies", copies), checks.count("retries", retries, 0)
        node.simulation.relays.send(node, targets, node.seal(values), copies, retries)

    def gather(self, patience_s: float | None = None, missing: str = "reuse", max_age: float | None = 2) -> Request:
        """Wait for this round's message from each in-neighbour, until patience runs out. Gives an Inbox.

        A `missing` neighbour is skipped or, by default, its newest message is reused if that is at most `max_age`
        rounds old (None for no limit). On a timetable the wait ends with the round's slot.
        """
        node = self._node
        if missing != "reuse":
            checks.choice("value of missing", missing, ("reuse", "skip"))
        if patience_s is not None:
            checks.non_negative("patience_s", patience_s, allow_inf=True)
        if max_age != 2:
            max_age = math.inf if max_age is None else checks.non_negative("max_age", max_age, allow_inf=True)
        if node.broadcasts > 1:
            raise AlgorithmError("a gather takes one message a neighbour: send all values in one broadcast(x=…, y=…)")
        stamp = node.round * EXCHANGES_PER_ROUND + node.gathers
        node.broadcasts, node.gathers = 0, node.gathers + 1
        node.sending_exchange += node.last_sent is not None
        node.simulation.gathers = True
        return Request(node, node.mailbox.gather(stamp, patience_s, missing == "reuse", max_age))

    def receive(
        self,
        patience_s: float = math.inf,
        *,
        where: Callable[[Message], bool] | None = None,
        until_next_round: bool = False,
    ) -> Request:
        """Gives the oldest unread Message, waiting for one if need be, or None once `patience_s` has passed.

        `where` picks among messages; the others stay unread, unless their round is past. `until_next_round` also gives
        None when any node has begun a later round, as a scheduler would announce.
        """
        checks.non_negative("patience_s", patience_s, allow_inf=True)
        return Request(self._node, self._node.mailbox.receive(patience_s, where, until_next_round))

    def sleep(self, duration_s: float) -> Request:
        """Let simulated time pass."""
        return Request(self._node, self._node.sleep(checks.non_negative("duration_s", duration_s)))

    def gradient(self, x: Array, *, batch_size: int | None = None) -> Request:
        """Gives the mean gradient of this client's loss over a minibatch, by default of the problem's size."""
        return self._compute(jobs.raw(self._node, x, batch_size))

    def private_gradient(
        self,
        x: Array,
        *,
        clip: float = 1.0,
        epsilon: float | None = None,
        noise_multiplier: float | None = None,
        batch_size: int | None = None,
        mechanism: str = "gaussian",
    ) -> Request:
        """Gives a gradient that is clipped record by record, noised, and entered in the ledger.

        Give the `noise_multiplier`, or the total `epsilon` that one such gradient a round may spend. It uses all of the
        client's records or, with `batch_size`, a Poisson sample of that expected size.
        """
        return self._compute(jobs.private(self._node, x, clip, epsilon, noise_multiplier, batch_size, mechanism))

    def train(self, x: Array, step: float, *, epochs: float = 1, batches: int | None = None) -> Request:
        """Gives the model after local gradient descent from `x`, for `epochs` or else for `batches` minibatches."""
        return self._compute(jobs.training(self._node, x, step, epochs, batches))

    def private_train(
        self,
        x: Array,
        step: float,
        *,
        noise_multiplier: float,
        clip: float = 1.0,
        clipping: str = "example",
        epochs: float = 1,
    ) -> Request:
        """Like `train`, with Gaussian noise. Clipping each "example" (DP-SGD) protects a record; clipping the
        "difference" from `x`, or the "model", protects the client."""
        return self._compute(jobs.private_training(self._node, x, step, epochs, noise_multiplier, clip, clipping))

    def training_time_s(self, *, epochs: float = 1, batches: int | None = None) -> float:
        """How long `train` takes the slowest client, but for stragglers and a 1% tail: an allowance for deadlines."""
        return jobs.training_time_s(self._node, epochs, batches)

    def claim_release(self, epsilon: float) -> None:
        """Enter a release that the algorithm noised itself, and that its source claims to be ε-private."""
        self._node.record_release(Release("laplace", 1 / checks.positive("epsilon", epsilon)), 1)

    def elect(self, rule: Rule, round: int | None = None) -> Election:
        """The leader of this round or another, the same for all clients. `rule` picks one from a Ballot."""
        return self._node.simulation.elections.result(self._node, rule, round or self.round)

    @property
    def latest_round(self) -> int:
        """The highest round that any node has begun, as a scheduler would announce; one past the last at the end."""
        return self._node.simulation.latest_round

    def skip_to(self, round: int) -> None:
        """Catch up: go straight to a later round. An earlier one changes nothing."""
        if min(round, self.last_round) > self.round:
            self._node.begin_round(min(round, self.last_round))

    def _compute(self, job: Computation) -> Request:
        return Request(self._node, self._computer.perform(job))

    def _numbers(self, given: Any) -> list[int]:
        if type(given) is int:
            return [given]
        sites = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return [int(site) if isinstance(site, int | Integral) else self._setup.network.number(site) for site in sites]
