"""Which engine plays an algorithm, and why.

It goes by what is known to stack. Any other setting that is not at its default keeps a run on the event engine.
"""

import math
from collections.abc import Iterator
from dataclasses import MISSING, fields
from functools import cache
from typing import Any, NamedTuple

from desim.client import requests
from desim.client.algorithm import Algorithm
from desim.network.generators import ring
from desim.network.link import Link, LinkSchedule
from desim.network.network import Network
from desim.setup import Setup
from desim.stacked.limits import NotStackable, Unsupported

LEAST_CLIENT_ROUNDS = 20_000


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OF_SCENARIO = _names(
    "network problem algorithms rounds compute_s patience_s round_s evaluation horizon_rounds "
    "model_bytes conclusion engine"
)
_OF_NETWORK = _names("topology clients sites link links uplink_bps downlink_bps coordinates")
_OF_LINK = _names("latency_s loss bandwidth_bps packet_bytes")
_OF_ALGORITHM = _names(
    "step rounds patience_s round_s network delta adjacency description summary_notes suits_sparse_messages "
    "models_per_message models_per_link max_age cpu_limit_s stackable addresses_each mixes_by running_sums"
)
_OF_REQUEST = {
    requests.Gather: _names("stamp patience_s reuse max_age senders count"),
    requests.Gradient: _names("x batch_size noise"),
    requests.Train: _names("x step epochs batches noise descent"),
    requests.Receive: _names("patience_s where until_next_round awaited"),
    requests.Loss: _names("x"),
    requests.Sleep: _names("duration_s"),
    requests.Noise: _names("clip multiplier epsilon mechanism clipping per_round rounds masks"),
}


class Choice(NamedTuple):
    engine: str
    reason: str


def choose(scenario: Any, setup: Setup) -> Choice:
    if scenario.engine == "event":
        return Choice("event", "it was asked for")
    obstacles = " and ".join(dict.fromkeys(_obstacles(scenario, setup)))
    if scenario.engine == "stacked":
        if obstacles:
            raise NotStackable(setup.label, obstacles)
        return Choice("stacked", "it was asked for")
    if obstacles:
        return Choice("event", obstacles)
    size = setup.network.clients * setup.rounds
    if size < LEAST_CLIENT_ROUNDS:
        return Choice("event", f"it has {size:,} client-rounds, fewer than {LEAST_CLIENT_ROUNDS:,}")
    return Choice("stacked", f"it stacks exactly, and has {size:,} client-rounds")


def is_opted_in_by_user(algorithm: Algorithm) -> bool:
    declaring = next(kind for kind in type(algorithm).__mro__ if "stackable" in vars(kind))
    return "stackable" in vars(algorithm) or not declaring.__module__.startswith("desim.")


def check_known(request: Any) -> None:
    for part in filter(None, (request, getattr(request, "noise", None))):
        for name in _changed(part, _OF_REQUEST[type(part)]):
            raise Unsupported(f"it makes a request with {name}")


def _obstacles(scenario: Any, setup: Setup) -> Iterator[str]:
    algorithm, network = setup.algorithm, setup.network
    if not algorithm.stackable:
        yield f"{type(algorithm).__name__} does not say `stackable = True`"
        return
    if obstacle := algorithm._stacking_obstacle(setup.graphs.topology.period == 1 and setup.graphs.numbered(1).two_way):
        yield obstacle
    if setup.has_server and is_opted_in_by_user(algorithm):
        yield "it has a server of its own making"
    if setup.has_server and setup.round_s is not None:
        yield "it has a server and a timetable"
    if setup.objective.initial_statistics is not None:
        yield "the model has BatchNorm"
    if setup.graphs.slot_s is not None:
        yield "its links follow the clock"
    if min(network.downlink_bps) < math.inf:
        yield "the network has downlink_bps"
    yield from (f"the scenario has {name}" for name in _changed(scenario, _OF_SCENARIO))
    plain = vars(_plain_network())
    for name, value in vars(network).items():
        if name not in _OF_NETWORK and not name.startswith("_") and (name not in plain or value != plain[name]):
            yield f"the network has {name}"
    for settings in {id(each): each for each in (network.link, *network.links.values())}.values():
        if type(settings) not in (Link, LinkSchedule):
            yield f"a link is a {type(settings).__name__}"
        for link in settings.all_links():
            yield from (f"a link has {name}" for name in _changed(link, _OF_LINK))
            if link.loss and setup.has_server:
                yield "it has a server and links that lose messages"
            if type(link) is not Link:
                yield f"a link is a {type(link).__name__}"
    for name, default in vars(Algorithm).items():  # Engines read only those that the base class declares.
        is_setting = not name.startswith(("_", "needs_")) and not callable(default) and name not in _OF_ALGORITHM
        if is_setting and getattr(algorithm, name) != getattr(Algorithm, name):
            yield f"the algorithm has {name}"


@cache
def _plain_network() -> Network:
    return Network(ring(2))


def _changed(settings: Any, known: frozenset[str]) -> Iterator[str]:
    """The fields of a data class that are neither known nor at their defaults."""
    for name, default in _other_defaults(settings.__class__, known):
        if getattr(settings, name) != default:
            yield name


@cache
def _other_defaults(kind: Any, known: frozenset[str]) -> list[tuple[str, Any]]:
    others = [field for field in fields(kind) if field.name not in known]
    return [(f.name, f.default if f.default_factory is MISSING else f.default_factory()) for f in others]
