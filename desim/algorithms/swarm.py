"""Swarm Learning, after HPE's documentation: a star whose centre moves."""

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from desim import checks
from desim.algorithms.leaders import PeerLed, await_opening, believes, collect, follow, relay_time_s, weighted_mean
from desim.arrays import Array
from desim.client import optimizers
from desim.client.algorithm import Options, Program, Step
from desim.client.client import Client
from desim.client.elections import Rule
from desim.client.optimizers import Optimizer
from desim.errors import SettingError


def _geometric_median(models: Sequence[Array], weights: Sequence[float]) -> Array:
    """Weiszfeld's iteration."""
    points, centre = np.array(models), weighted_mean(models, weights)
    for _ in range(200):
        distances = np.linalg.norm(points - centre, axis=1)
        if not distances.max() > 0:
            break
        previous, centre = centre, weighted_mean(models, weights / np.maximum(distances, 1e-9 * distances.max()))
        if np.linalg.norm(centre - previous) <= 1e-7 * distances.mean():
            break
    return centre


def _coordinate_median(models: Sequence[Array], weights: Sequence[float]) -> Array:
    """In each coordinate, the value with half of the weight on either side; between two such values, their mean."""
    order = np.argsort(models, axis=0)
    ranked, below = np.take_along_axis(np.array(models), order, 0), np.cumsum(np.array(weights)[order], axis=0)
    low, high = (
        np.take_along_axis(ranked, past.argmax(0)[None], 0)[0]
        for past in (2 * below >= below[-1], 2 * below > below[-1])
    )
    return (low + high) / 2


_MERGES: dict[str, Callable[[Sequence[Array], Sequence[float]], Array]] = {
    "mean": weighted_mean,
    "median": _coordinate_median,
    "geometric_median": _geometric_median,
}


class Swarm(PeerLed):
    """Clients train locally and take turns as the leader, who merges all models and sends the result back.

    A round is `sync_batches` minibatches. The leader waits for `min_peers` models (by default half), its own included,
    and then for `grace_s` (by default the patience). At its deadline it merges what it has, unless a `min_peers` that
    was given is not met. Weights are equal unless `by_records`.
    The documentation names no election rule, so the default is a choice. `copies` and `retries` go to `Client.relay`.
    """

    def __init__(
        self,
        step: Step = 0.1,
        *,
        sync_batches: int = 4,
        merge: str = "mean",
        by_records: bool = False,
        min_peers: int | None = None,
        grace_s: float | None = None,
        election: str | Rule = "round_robin",
        copies: int = 3,
        retries: int = 0,
        optimizer: Optimizer | None = None,
        proximal: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(step, election, copies, retries, **options)
        self.sync_batches = checks.count("sync_batches", sync_batches)
        self.merge = checks.choice("merge", merge, _MERGES)
        if merge != "mean" and self.aggregator is not None:
            raise SettingError("give Swarm a merge or an aggregator, not both")
        self.by_records = checks.flag("by_records", by_records)
        self.optimizer = optimizers.checked("optimizer", optimizer)
        self.proximal = checks.non_negative("proximal", proximal)
        self.min_peers = checks.optional(checks.count, "min_peers", min_peers)
        self.grace_s = checks.optional(checks.non_negative, "grace_s", grace_s)

    def run(self, client: Client) -> Program:
        if (self.min_peers or 0) > client.clients:
            raise SettingError(f"min_peers is {self.min_peers}, but there are only {client.clients} clients")
        x, training_s = client.initial_model, client.training_time_s(batches=self.sync_batches)
        for t in client.rounds():
            yield from await_opening(client)
            trained = yield client.train(
                x, self.step(t), batches=self.sync_batches, optimizer=self.optimizer, proximal=self.proximal
            )
            x = client.constraint.project(trained)
            was_late = client.latest_round > t
            client.skip_to(client.latest_round)
            leader, hops, _ = client.elect(self._rule)
            # A peer may wait out the last round's result, which was lost, before it trains and uploads.
            travel_s = relay_time_s(client, hops, self.retries)
            deadline_s = training_s + 2 * travel_s
            if leader == client.id:
                x = yield from self._lead(client, x, deadline_s)
            else:
                if not was_late:
                    self._relay(client, leader, x=x, records=client.records)
                merged = yield from follow(client, 2 * deadline_s, travel_s, leader, 2 * (training_s + travel_s))
                x = merged["x"] if merged and believes(self.aggregator, merged["x"], x) else x
            client.report(x)

    def _lead(self, client: Client, x: Array, deadline_s: float) -> Program:
        peers = [peer for peer in range(client.clients) if peer != client.id]
        quorum = self.min_peers or (client.clients + 1) // 2
        grace_s = client.patience_s if self.grace_s is None else self.grace_s
        uploads = yield from collect(client, peers, deadline_s, enough=quorum - 1, grace_s=grace_s)
        if len(uploads) + 1 < (self.min_peers or 2):
            return x
        models = [x, *(upload["x"] for upload in uploads)]
        records = [client.records, *(upload["records"] for upload in uploads)]
        weights = records if self.by_records else [1] * len(models)
        if self.aggregator is None:
            x = client.constraint.project(_MERGES[self.merge](models, weights))
        else:
            x = client.constraint.project(client.aggregate(self.aggregator, models, own=x, weights=weights))
        self._relay(client, peers, x=x)
        return x
