"""When a round's messages arrive, and which do. Each sum is in the event engine's order, so times agree to the bit."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from desim.arrays import Array
from desim.network.network import Network
from desim.stacked.clocks import UNDER_WAY, Clocks
from desim.stacked.latencies import Latencies
from desim.stacked.links import ByLink, Links
from desim.stacked.losses import Losses
from desim.stacked.settings import LinkSettings

_CACHED_GRAPHS, _AT_FIRST = 2, np.zeros(0)


@dataclass(slots=True)
class Trips:
    """One for each link. None stands for all zeros: all were under way, none is lost, and no line has a rate."""

    sent_s: Array
    arrived_s: Array
    phase: Array | None
    lost: Array | None
    spent_s: tuple[Array, Array] | None  # Queued, and transmitted.


class Transport:
    def __init__(self, network: Network, nodes: int, seed: int) -> None:
        self._settings = settings = LinkSettings(network, nodes)
        self._latencies = Latencies(settings, nodes, seed)
        self._losses = Losses(settings, nodes, seed) if settings.loss.any() or settings.is_bursty.any() else None
        self._uplink_bps = np.array(network.uplink_bps[:nodes], float)
        self._has_uplinks = bool(np.isfinite(self._uplink_bps).any())
        self._has_bandwidths = bool(np.isfinite(settings.bandwidth_bps).any())
        self._uplink_free_s, self._link_free_s = np.zeros(nodes), ByLink(0.0)
        self._fixed_kinds = lru_cache(maxsize=_CACHED_GRAPHS)(lambda links: settings.kinds(links, _AT_FIRST))

    @property
    def has_rates(self) -> bool:
        return self._has_uplinks or self._has_bandwidths

    def carry(self, links: Links, size_bytes: int, clocks: Clocks) -> Trips:
        left_s = sent_s = clocks.time_s[links.src]
        kinds = self._settings.kinds(links, sent_s) if self._settings.change else self._fixed_kinds(links)
        spent_s = None
        if self.has_rates:
            uplink_s, link_s = 8 * size_bytes / self._uplink_bps, 8 * size_bytes / self._settings.bandwidth_bps[kinds]
            if self._has_uplinks:
                left_s = self._through_uplinks(links, clocks.time_s, uplink_s)
            if self._has_bandwidths:
                left_s = self._through_links(links, kinds, left_s, link_s, clocks.time_s)
            transmit_s = np.where(left_s > sent_s, uplink_s[links.src] + link_s, 0.0)
            queued_s = left_s - sent_s - transmit_s
            spent_s = np.where(queued_s > 1e-12 * left_s, queued_s, 0.0), transmit_s
        arrived_s = left_s + self._latencies.draw(links, kinds)
        at_once = arrived_s == sent_s
        phase = np.where(at_once, clocks.phase[links.src], np.int8(UNDER_WAY)) if at_once.any() else None
        lost = None if self._losses is None else self._losses.draw(links, kinds, size_bytes)
        return Trips(sent_s, arrived_s, phase, lost, spent_s)

    def _through_uplinks(self, links: Links, now_s: Array, uplink_s: Array) -> Array:
        free_s, left_s = np.maximum(self._uplink_free_s, now_s), np.empty(len(links))
        for turn in links.turns:
            senders = links.src[turn]
            free_s[senders] = left_s[turn] = free_s[senders] + uplink_s[senders]
        self._uplink_free_s = free_s
        return left_s

    def _through_links(self, links: Links, kinds: Array, ready_s: Array, link_s: Array, now_s: Array) -> Array:
        free, has_rate = self._link_free_s, np.isfinite(self._settings.bandwidth_bps)[kinds]
        if free.keys is not links.keys:
            free.keep(free.values > now_s[free.keys // links.clients])
        before_s = free.get(links.keys)
        left_s = np.where(has_rate, np.maximum(ready_s, before_s) + link_s, ready_s)
        free.put(links.keys, np.where(has_rate, left_s, before_s))
        return left_s
