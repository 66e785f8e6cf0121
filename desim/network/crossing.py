"""How long a message takes to cross a network, estimated before a run."""

import math
from collections.abc import Iterator

import numpy as np

from desim.distributions import as_distribution
from desim.network.graph import RoundGraph
from desim.network.link import Link, LinkSchedule
from desim.network.network import Network

_MUCH_LONGER = 1.5  # Than the narrowest stage.
_NOTICEABLE = 0.25  # The share that this adds to a trip and a computation.


def slow_tcp_s(network: Network, size_bytes: float) -> float:
    """What the window and the losses make of a slow message on the worst link, without its latency."""
    tcp = network.transport
    assert tcp is not None
    pipes = {tcp.pipe(link, link, math.inf) for link in network.link.all_links()}
    for src, dst in {*network.links, *(pair[::-1] for pair in network.links)}:
        pipes.update(
            network.pipe(src, dst, time_s) for time_s in _changes_s(network.links.get((src, dst), network.link))
        )
    return max(pipe.slow_time_s(size_bytes) for pipe in pipes)


def _changes_s(settings: Link | LinkSchedule) -> Iterator[float]:
    time_s = 0.0
    while time_s < math.inf:
        yield time_s
        time_s = settings.next_change_s(time_s)


def stages_warning(network: Network, graph: RoundGraph, size_bytes: float, compute_s: float) -> str | None:
    """For the link on which the default transport's stages add most to a real network's time, if that matters."""
    if network.transport is not None or network.medium_bps is not None:
        return None
    bits = 8 * size_bytes
    up_s, down_s = bits / np.array(network.uplink_bps)[graph.src], bits / np.array(network.downlink_bps)[graph.dst]
    lined = np.flatnonzero(up_s + down_s)
    ends = zip(graph.src[lined].tolist(), graph.dst[lined].tolist(), strict=True)
    ways = zip((network.links.get(pair, network.link) for pair in ends), up_s[lined], down_s[lined], strict=True)
    worst_s = (0.0, 0.0)
    for settings, *lines_s in dict.fromkeys(ways):
        for link in settings.all_links():
            stages_s = (*lines_s, bits / link.bandwidth_bps)
            total_s, narrowest_s = sum(stages_s), max(stages_s)
            usual_s = narrowest_s + as_distribution("latency_s", link.latency_s).quantile(0.5) + compute_s
            if total_s >= _MUCH_LONGER * narrowest_s and total_s - narrowest_s > _NOTICEABLE * usual_s:
                worst_s = max(worst_s, (total_s, narrowest_s))
    if not worst_s[0]:
        return None
    return (
        f"A model takes {worst_s[0]:.3g} s to transmit, because it passes the uplink, the link and the downlink each "
        f"whole before the next. On a real network they overlap, and it takes {worst_s[1]:.3g} s. "
        "For that, give the network transport=ds.TCP()."
    )
