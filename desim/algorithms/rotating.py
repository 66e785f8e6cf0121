"""Peer-to-peer federated averaging with differential privacy, in which the aggregator's role rotates."""

from collections.abc import Callable
from typing import Unpack

from desim.algorithms.leaders import (
    LocalTraining,
    PeerLed,
    await_result,
    believes,
    collect,
    merged_by_records,
    relay_time_s,
)
from desim.algorithms.unused import warn_of_unused
from desim.arrays import Array
from desim.client.algorithm import Options, Program, Step
from desim.client.client import Client
from desim.client.elections import Rule
from desim.client.message import Message
from desim.client.optimizers import Optimizer

_HAND_OVER_RETRIES = 2  # At least, since the hand-over may hold the only up-to-date model.


class _Model:
    """The newest merged model that a client knows, and the round that made it."""

    def __init__(self, x: Array) -> None:
        self.x, self.round = x, 0
        self.own_round: int | None = None  # The last one in which this client was the aggregator.

    def update(self, x: Array, round: int) -> None:
        if round >= self.round:
            self.x, self.round = x, round


def _made_in(message: Message) -> int:
    """The round of the model in an invitation, a repeated hand-over, or a result."""
    return int(message.values.get("made_in", message.values.get("merged_in", message.round)))


class RotatingDPFedAvg(PeerLed):
    """One client at a time has its neighbours train, averages their models, and hands the result on.

    With a total `epsilon` or a `noise_multiplier`, the clients that `private` picks ("all", "small_data", "high_degree"
    or a function of the client) clip each "example", the model's "difference" or the "model", and add Gaussian noise.
    `epsilon` allows for training in every round or, with `turns`, in that many, after which a client declines.
    `election` is "rotating_degree", "highest_degree", "round_robin", "random" or a function of a Ballot. `copies` and
    `retries` go to `Client.relay`. The hand-over is always acknowledged and retried, and repeated if the aggregator
    that got it fails.
    """

    def __init__(
        self,
        step: Step = 0.1,
        *,
        local_epochs: float = 1,
        epsilon: float | None = None,
        turns: int | None = None,
        noise_multiplier: float | None = None,
        clip: float = 1.0,
        clipping: str = "example",
        private: str | Callable[[Client], bool] = "all",
        delta: float = 1e-5,
        election: str | Rule = "rotating_degree",
        copies: int = 3,
        retries: int = 0,
        optimizer: Optimizer | None = None,
        proximal: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, election, copies, retries, delta=delta, **options)
        self.training = LocalTraining(
            local_epochs, noise_multiplier, clip, clipping, private, epsilon, optimizer, proximal, turns
        )
        if noise_multiplier is None and epsilon is None:
            warn_of_unused(
                RotatingDPFedAvg,
                missing="epsilon or noise_multiplier",
                clip=clip,
                clipping=clipping,
                private=private,
                delta=delta,
            )
        self._hand_over_retries = max(retries, _HAND_OVER_RETRIES)

    def run(self, client: Client) -> Program:
        model = client.storage.setdefault("model", _Model(client.initial_model))
        for t in client.rounds():
            if client.latest_round < t:  # It has restarted ahead of the others.
                yield from self._provide(client, model, 0)
            aggregator, hops, hops_back = client.elect(self._rule)
            hand_over_s = relay_time_s(client, hops + 1, self._hand_over_retries)
            deadline_s = client.training_time_s(epochs=self.training.epochs) + relay_time_s(
                client, 1 + hops_back, self.retries
            )
            if model.own_round == client.completed_round < t - 1 and t == client.latest_round:
                self._hand_over(client, aggregator, model)  # The aggregator that got it first has failed.
            if aggregator == client.id:
                yield from self._await_merged(client, model, client.completed_round, hand_over_s, 0)
                if client.latest_round <= t:  # Otherwise the others have given this aggregator up.
                    yield from self._aggregate(client, model, deadline_s)
            elif (yield from self._provide(client, model, 2 * (hand_over_s + deadline_s))):
                yield from self._await_merged(client, model, t, 2 * deadline_s, relay_time_s(client, 1, self.retries))
            client.skip_to(client.latest_round - 1)
            client.report(model.x)

    def _aggregate(self, client: Client, model: _Model, deadline_s: float) -> Program:
        t, providers = client.round, client.out_neighbours
        if providers:
            self._relay(client, providers, x=model.x, made_in=model.round)
            uploads = yield from collect(client, providers, deadline_s)
            merged = merged_by_records(client, uploads, self.aggregator, model.x) if uploads else model.x
        elif self.training.take_turn(client):
            merged = yield self.training(client, model.x, self.step(t))
        else:
            merged = model.x
        model.update(client.constraint.project(merged), t)
        model.own_round = t
        successor = client.elect(self._rule, t + 1).leader if t < client.last_round else client.id
        self._hand_over(client, successor, model)
        self._relay(client, [provider for provider in providers if provider != successor], x=model.x)

    def _hand_over(self, client: Client, successor: int, model: _Model) -> None:
        if successor != client.id:
            made = {} if model.round == client.round else {"merged_in": model.round}
            client.relay(successor, copies=self.copies, retries=self._hand_over_retries, x=model.x, **made)

    def _provide(self, client: Client, model: _Model, patience_s: float) -> Program:
        """Train if invited, while turns last, and say whether it was invited. The others idle until a round opens."""
        t = client.round
        while message := (
            yield client.receive(patience_s, where=lambda m: m.round <= t and "records" not in m, until_next_round=True)
        ):
            self._take(message, model)
            if (
                "made_in" in message and message.round == t
            ):  # If the hand-over failed, this client's model may be the newer.
                if self.training.take_turn(client):
                    trained = yield self.training(client, model.x, self.step(t))
                    self._relay(client, message.src, x=trained, records=client.records)
                return True
        return False

    def _await_merged(self, client: Client, model: _Model, t: int, silence_s: float, travel_s: float) -> Program:
        def is_merged(message: Message) -> bool:
            return "records" not in message and "made_in" not in message and _made_in(message) >= t

        if model.round < t and (message := (yield from await_result(client, is_merged, silence_s, travel_s))):
            self._take(message, model)

    def _take(self, message: Message, model: _Model) -> None:
        if believes(self.aggregator, message["x"], model.x):
            model.update(message["x"], _made_in(message))
