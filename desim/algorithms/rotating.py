"""Peer-to-peer federated averaging with differential privacy, in which the aggregator's role rotates."""

from collections.abc import Callable
from typing import Any, Unpack

from desim import checks
from desim.algorithms.leaders import LocalTraining, collect, election_rule, mean_by_records
from desim.arrays import Array
from desim.engine.algorithm import Algorithm, Options, Program, Step
from desim.engine.client import Client
from desim.engine.elections import Rule


class _Model:
    """The newest merged model that a client knows, and the round that made it."""

    def __init__(self, x: Array) -> None:
        self.x, self.round = x, 0

    def update(self, x: Array, round: int) -> None:
        if round >= self.round:
            self.x, self.round = x, round


class RotatingDPFedAvg(Algorithm):
    """One client at a time has its neighbours train, averages their models, and hands the result on.

    With a `noise_multiplier`, the clients that `private` picks ("all", "small_data", "high_degree" or a function of the
    client) clip each "example", the model's "difference" or the "model", and add Gaussian noise. `election` is
    "rotating_degree", "highest_degree", "round_robin", "random" or a function of a Ballot. `copies` and `retries` go to
    `Client.relay`. An aggregator whose hand-over is lost goes on from the newest model that it knows.
    """

    def __init__(
        self,
        step: Step = 0.1,
        *,
        local_epochs: float = 1,
        noise_multiplier: float | None = None,
        clip: float = 1.0,
        clipping: str = "example",
        private: str | Callable[[Client], bool] = "all",
        delta: float = 1e-5,
        election: str | Rule = "rotating_degree",
        copies: int = 3,
        retries: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, delta=delta, **options)
        self.training = LocalTraining(local_epochs, noise_multiplier, clip, clipping, private)
        self.election, self._rule = election, election_rule(election)
        self.copies, self.retries = checks.count("copies", copies), checks.count("retries", retries, 0)

    def run(self, client: Client) -> Program:
        model = _Model(client.initial_model)
        for _ in client.rounds():
            aggregator, hops = client.elect(self._rule)
            trip_s = hops * (1 + 2 * self.retries) * client.patience_s
            deadline_s = client.patience_s + client.training_time_s(epochs=self.training.epochs) + trip_s
            if aggregator == client.id:
                yield from self._await_merged(client, model, client.round - 1, 2 * trip_s)
                yield from self._aggregate(client, model, deadline_s)
            else:
                yield from self._provide(client, model, 2 * (trip_s + deadline_s))
            client.skip_to(client.latest_round - 1)
            client.report(model.x)

    def _aggregate(self, client: Client, model: _Model, deadline_s: float) -> Program:
        t, providers = client.round, client.out_neighbours
        if providers:
            self._relay(client, providers, x=model.x, invitation=True)
            uploads = yield from collect(client, providers, deadline_s)
            merged = mean_by_records(uploads) if uploads else model.x
        else:
            merged = yield self.training(client, model.x, self.step(t))
        model.update(client.constraint.project(merged), t)
        successors = [client.elect(self._rule, t + 1).leader] if t < client.last_round else []
        self._relay(client, sorted({*providers, *successors} - {client.id}), x=model.x)

    def _provide(self, client: Client, model: _Model, patience_s: float) -> Program:
        """Train if invited. The others sit idle until the paper's scheduler opens the next round."""
        t = client.round
        while message := (
            yield client.receive(patience_s, where=lambda m: m.round <= t and "records" not in m, until_next_round=True)
        ):
            model.update(message["x"], message.round - ("invitation" in message))
            if "invitation" in message and message.round == t:
                trained = yield self.training(client, message["x"], self.step(t))
                self._relay(client, message.src, x=trained, records=client.records)
                return (yield from self._await_merged(client, model, t, patience_s / 2))

    def _await_merged(self, client: Client, model: _Model, t: int, patience_s: float) -> Program:
        while model.round < t:
            message = yield client.receive(patience_s, where=lambda m: m.round >= t and set(m.values) == {"x"})
            if message is None:
                return
            model.update(message["x"], message.round)

    def _relay(self, client: Client, targets: Any, **values: Any) -> None:
        client.relay(targets, copies=self.copies, retries=self.retries, **values)
