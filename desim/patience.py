"""How long a client waits for its neighbours when the scenario does not say."""

from collections.abc import Sequence

import numpy as np

from desim.arrays import Array
from desim.client.algorithm import Algorithm
from desim.client.stand_in import StandIn
from desim.compression import Compression
from desim.distributions import Distribution, as_distribution, slowest
from desim.network.crossing import slow_tcp_s
from desim.network.network import Network

_MIN_PATIENCE_S = 0.5
_FEWEST_MODELS = 2  # Many algorithms send two, and a user's need not declare it.


def default_patience_s(
    network: Network,
    algorithm: Algorithm | type[Algorithm],
    sent_bytes: int,
    compute_s: Sequence[Distribution],
    seed: int,
) -> float:
    """Twice what a slow message takes behind all that can share its link and its line, plus a slow gradient."""
    models = max(_FEWEST_MODELS, algorithm.models_per_message * max(1, algorithm.relay_copies))
    bits = 8 * models * sent_bytes
    sharing = _relays_a_link(network, seed) if algorithm.relay_copies else 1
    links = [link for settings in (network.link, *network.links.values()) for link in settings.all_links()]
    latencies_s = [as_distribution("latency_s", link.latency_s).quantile(0.99) for link in links]
    if network.transport is None:
        trip_s = max(s + sharing * bits / link.bandwidth_bps for s, link in zip(latencies_s, links, strict=True))
    else:
        trip_s = max(latencies_s) + slow_tcp_s(network, sharing * bits / 8)
    queue_s = network.clients * bits / min(*network.uplink_bps, *network.downlink_bps)
    if network.medium_bps is not None:
        rates_bps = [network.medium_bps, *network.uplink_bps, *network.downlink_bps]
        rate_bps = min(*rates_bps, *(link.bandwidth_bps for link in links))
        trip_s, queue_s = max(latencies_s), sharing * _turns_on_air(network, algorithm, seed) * bits / rate_bps
    slow_gradient_s = slowest(compute_s)
    return float(max(_MIN_PATIENCE_S, 2 * (trip_s + queue_s) + slow_gradient_s))


def model_wire_bytes(model: Array, compression: Compression | None, stand_in: StandIn | None) -> int:
    """What one model takes in a message."""
    small_bytes = _compressed_bytes(model, compression)
    return small_bytes if stand_in is None else stand_in.sent_bytes(small_bytes)


def _compressed_bytes(model: Array, compression: Compression | None) -> int:
    if compression is None or model.size == 1:
        return model.nbytes
    rng = np.random.default_rng(0)
    sample = rng.standard_normal(model.size).astype(model.dtype)
    return compression.compress(sample, np.zeros_like(model), None, rng)[0].size_bytes


def _turns_on_air(network: Network, algorithm: Algorithm | type[Algorithm], seed: int) -> int:
    """The transmissions of a round that can keep one waiting: those of the nodes within two hops."""
    if hasattr(algorithm, "serve"):
        return network.clients + 1
    graph = network.topology.graph(1, seed)
    degree = int(max(np.bincount(ends, minlength=1).max() for ends in (graph.src, graph.dst)))
    senders = min(network.clients, 1 + degree + degree**2)
    return min(senders * degree, len(graph.src)) if algorithm.addresses_each else senders


def _relays_a_link(network: Network, seed: int) -> int:
    """At worst, all who are not a leader's neighbours reach it through one who is."""
    graph = network.topology.graph(1, seed)
    degree = min(np.bincount(ends, minlength=network.clients).min() for ends in (graph.src, graph.dst))
    return network.clients - int(degree)
