"""Which `ds.Link` each message meets, with its settings as columns."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from desim.arrays import Array
from desim.distributions import Constant, Distribution
from desim.network.link import GilbertElliott, Link, LinkSchedule
from desim.network.network import Network
from desim.stacked.links import ByLink, Links

_NO_BURSTS = GilbertElliott(0, 0)


class LinkSettings:
    """A `kind` is one of the network's distinct links. The columns go by kind."""

    def __init__(self, network: Network, nodes: int) -> None:
        given = list({id(each): each for each in (network.link, *network.links.values())}.values())
        kinds = [link for each in given for link in each.all_links()]
        first_kind = dict(zip(map(id, given), np.cumsum([0, *(len(each.all_links()) for each in given)]), strict=False))
        self._first_kinds = ByLink(np.int64(0))
        if pairs := sorted(pair for pair in network.links if max(pair) < nodes):
            keys = np.array(pairs) @ [nodes, 1]
            self._first_kinds.put(keys, np.array([first_kind[id(network.links[pair])] for pair in pairs]))
        timed = defaultdict(list)
        for each in given:
            if changes_s := tuple(_changes_s(each)):
                timed[changes_s].append(first_kind[id(each)])
        self._timed = dict(timed)

        self.bandwidth_bps = np.array([link.bandwidth_bps for link in kinds], float)
        self.packet_bytes = np.array([link.packet_bytes or math.inf for link in kinds], float)
        self.loss = np.array([0 if isinstance(link.loss, GilbertElliott) else link.loss for link in kinds], float)
        self.is_bursty = np.array([isinstance(link.loss, GilbertElliott) for link in kinds])
        self.chains = [link.loss if isinstance(link.loss, GilbertElliott) else _NO_BURSTS for link in kinds]
        self.bursts = np.array(
            [(b.bad_share, b.p_bad, b.p_good, b.loss_bad, b.loss_good) for b in self.chains], float
        ).T
        # As in the event engine, latencies are told apart by identity, and each has its own stream at each sender.
        self.latencies = list({id(link.latency_s): link.latency_s for link in kinds}.values())
        numbers = {id(latency): number for number, latency in enumerate(self.latencies)}
        self.latency = np.array([numbers[id(link.latency_s)] for link in kinds])
        self.fixed_latency_s = np.array([fixed(latency) for latency in self.latencies])[self.latency]

    @property
    def change(self) -> bool:
        return bool(self._timed)

    def kinds(self, links: Links, sent_s: Array) -> Array:
        firsts = self._first_kinds.get(links.keys)
        kinds = firsts.copy()
        for changes_s, theirs in self._timed.items():
            timed = np.isin(firsts, theirs)
            kinds[timed] += np.searchsorted(changes_s, sent_s[timed], side="right")
        return kinds


def fixed(quantity: float | Distribution) -> float:
    """Its one value, or NaN if it is drawn."""
    if isinstance(quantity, Constant):
        return float(quantity.value)
    return math.nan if isinstance(quantity, Distribution) else quantity


def _changes_s(settings: Link | LinkSchedule) -> Iterator[float]:
    time_s = 0.0
    while (time_s := settings.next_change_s(time_s)) < math.inf:
        yield time_s
