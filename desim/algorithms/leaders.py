"""What the algorithms with a leader share: election rules, collecting uploads, and following the leader."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.client import optimizers
from desim.client.aggregators import Aggregator
from desim.client.algorithm import Algorithm, Program, Step
from desim.client.client import Client
from desim.client.elections import Rule
from desim.client.message import Message
from desim.client.optimizers import Optimizer
from desim.client.requests import CLIPPINGS, Request
from desim.errors import SettingError

_ABSURD_GROWTH = 1e6
# Candidates are in ascending order, so ties go to the lowest number.
_RULES: dict[str, Rule] = {
    "rotating_degree": lambda ballot: min(ballot.candidates, key=lambda c: (ballot.last_led[c], -ballot.degrees[c])),
    "highest_degree": lambda ballot: min(ballot.candidates, key=lambda c: -ballot.degrees[c]),
    "round_robin": lambda ballot: min(ballot.candidates, key=lambda c: ballot.last_led[c]),
    "random": lambda ballot: int(ballot.rng.choice(ballot.candidates)),
}
_SCHEDULERS: dict[str, Callable[[Client], bool]] = {
    "all": lambda client: True,
    "small_data": lambda client: client.records <= client.mean_records,
    "high_degree": lambda client: len(client.out_neighbours) >= client.mean_degree,
}


class PeerLed(Algorithm):
    """An algorithm whose leader is one of the clients, and is reached by relays."""

    def __init__(self, step: Step, election: str | Rule, copies: int, retries: int, **options: Any) -> None:
        super().__init__(step, **options)
        self.election = election
        self._rule = election if callable(election) else _RULES[checks.choice("election", election, _RULES)]
        self.copies, self.retries = checks.repeats(copies, retries)
        self.relay_copies = self.copies

    def _relay(self, client: Client, targets: int | Iterable[int], **values: Any) -> None:
        client.relay(targets, copies=self.copies, retries=self.retries, **values)


def relay_time_s(client: Client, hops: int, retries: int) -> float:
    """Time for a last try to arrive, when each earlier one waited for a trip there and back."""
    return hops * (1 + 2 * retries) * client.patience_s


@dataclass(frozen=True)
class LocalTraining:
    """A provider's work in a round: plain descent or, for those whom `private` picks, clipped and noised."""

    epochs: float
    noise_multiplier: float | None
    clip: float
    clipping: str
    private: str | Callable[[Client], bool]
    epsilon: float | None = None
    optimizer: Optimizer | None = None
    proximal: float = 0.0
    turns: int | None = None

    def __post_init__(self) -> None:
        optimizers.checked("optimizer", self.optimizer)
        checks.non_negative("proximal", self.proximal)
        checks.positive("local_epochs", self.epochs)
        checks.optional(checks.gaussian_noise, "noise_multiplier", self.noise_multiplier)
        checks.optional(checks.positive, "epsilon", self.epsilon)
        if self.epsilon is not None and self.noise_multiplier is not None:
            raise SettingError("give epsilon (the total budget) or noise_multiplier, not both")
        checks.positive("clip", self.clip)
        checks.optional(checks.count, "turns", self.turns)
        checks.choice("clipping", self.clipping, CLIPPINGS)
        if not callable(self.private):
            checks.choice("value of private", self.private, _SCHEDULERS)

    def take_turn(self, client: Client) -> bool:
        """False once the client has had all its turns. They are counted in advance and stored, so no crash adds one."""
        taken = client.storage["turns"] = client.storage.get("turns", 0) + 1
        return self.turns is None or taken <= self.turns

    def __call__(self, client: Client, x: Array, step: float) -> Request:
        uses_privacy = self.private if callable(self.private) else _SCHEDULERS[self.private]
        if (self.noise_multiplier is None and self.epsilon is None) or not uses_privacy(client):
            return client.train(x, step, epochs=self.epochs, optimizer=self.optimizer, proximal=self.proximal)
        return client.private_train(
            x,
            step,
            epochs=self.epochs,
            noise_multiplier=self.noise_multiplier,
            epsilon=self.epsilon,
            clip=self.clip,
            clipping=self.clipping,
            turns=self.turns,
            optimizer=self.optimizer,
            proximal=self.proximal,
        )


def await_opening(client: Client) -> Program:
    """A client that has restarted can be a round ahead of the others. It waits for them."""
    if client.latest_round < client.round:
        yield client.receive(0, where=lambda message: False, until_next_round=True)


def collect(
    client: Client, senders: Collection[int], patience_s: float, *, enough: float = math.inf, grace_s: float = 0.0
) -> Program:
    """This round's uploads, in sender order: all, or those within `patience_s`, or within `grace_s` of `enough`."""
    yield client.sleep(0)  # On a timetable, patience starts with the slot.
    uploads: dict[int, Message] = {}
    deadline_s, awaited, wanted = client.time_s + patience_s, set(senders), enough
    while awaited:
        if len(uploads) >= enough:
            deadline_s, enough = min(deadline_s, client.time_s + grace_s), math.inf
        remaining_s = max(0.0, deadline_s - client.time_s)
        message = yield client.receive(
            remaining_s,
            where=lambda m: "records" in m and m.round == client.round and m.src in awaited,
            until_next_round=True,
            awaited=awaited if grace_s or len(uploads) < wanted else (),
        )
        if message is None:
            break
        uploads[message.src] = message
        awaited.remove(message.src)
    return [uploads[src] for src in sorted(uploads)]


def await_result(
    client: Client,
    where: Callable[[Message], bool],
    silence_s: float,
    travel_s: float,
    leader: int | None = None,
    least_s: float = 0,
) -> Program:
    """The leader's message that ends this round, or None.

    Once the round is over, the message has `travel_s` to arrive, or what is left of `least_s` in all. A leader that has
    not ended it after `silence_s` is given up, which ends it for everyone. So that must be longer than any leader that
    is well could take. A wait in vain is charged to `leader`, which is given if it owes this client a message.
    """
    awaited, until_s = () if leader is None else (leader,), client.time_s + least_s
    message = yield client.receive(silence_s, where=where, until_next_round=True, awaited=awaited)
    if message is None and travel_s and client.latest_round > client.round:
        message = yield client.receive(np.maximum(travel_s, until_s - client.time_s), where=where, awaited=awaited)
    return message


def follow(client: Client, silence_s: float, travel_s: float, leader: int | None = None, least_s: float = 0) -> Program:
    """The newest result that a leader sent in this round or a later one, which the client then joins; or None."""

    def is_result(message: Message) -> bool:
        return "records" not in message and message.round >= client.round

    newest, message = None, (yield from await_result(client, is_result, silence_s, travel_s, leader, least_s))
    while message:
        newest = message
        client.skip_to(message.round)
        message = yield client.receive(0, where=is_result)
    return newest


def weighted_mean(models: Sequence[Array], weights: Sequence[float]) -> Array:
    total, mean = sum(weights), np.zeros_like(models[0])
    for model, weight in zip(models, weights, strict=True):
        mean += float(weight / total) * model
    return mean


def merged_by_records(node: Client, uploads: Sequence[Message], rule: Aggregator | None, own: Array) -> Array:
    models, records = [upload["x"] for upload in uploads], [upload["records"] for upload in uploads]
    return weighted_mean(models, records) if rule is None else node.aggregate(rule, models, own=own, weights=records)


def believes(rule: Aggregator | None, model: Array, own: Array) -> bool:
    """One leader's word cannot be outvoted. But with an aggregator, a follower refuses a model that is absurd."""
    return rule is None or bool(np.linalg.norm(model) <= _ABSURD_GROWTH * max(1.0, float(np.linalg.norm(own))))
