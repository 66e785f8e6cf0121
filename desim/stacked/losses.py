"""Which of a round's messages are lost, from the draws that the event engine makes one by one."""

import numpy as np

from desim.arrays import Array
from desim.distributions import Uniform
from desim.network.packet_loss import MOST_PACKETS_DRAWN, outcome_bounds
from desim.stacked.links import ByLink, Links
from desim.stacked.settings import LinkSettings
from desim.stacked.streams import Streams

_NEW, _GOOD, _BAD = -1, 0, 1


class Losses:
    def __init__(self, settings: LinkSettings, clients: int, seed: int) -> None:
        self._settings, self._streams, self._states = settings, Streams(seed, "loss"), ByLink(np.int8(_NEW))
        self._streams.open([(client,) for client in range(clients)], [Uniform(0, 1)] * clients)

    def draw(self, links: Links, kinds: Array, size_bytes: int) -> Array:
        settings = self._settings
        packets = np.maximum(1, np.ceil(size_bytes / settings.packet_bytes)).astype(np.int64)
        survival, counts = ((1 - settings.loss) ** packets)[kinds], (settings.loss > 0)[kinds].astype(np.int64)
        is_long = packets > MOST_PACKETS_DRAWN
        bursty = np.flatnonzero(settings.is_bursty[kinds])
        if len(bursty):
            states = self._states.get(links.keys[bursty])
            counts[bursty] = (states == _NEW) + np.where(is_long, 0, packets)[kinds[bursty]] + 1
        before = np.concatenate([[0], np.cumsum(counts)])
        by_sender = before[links.starts]
        places = (self._streams.read(np.diff(by_sender)) - by_sender[:-1])[links.src] + before[:-1]
        if len(bursty):
            theirs, firsts = kinds[bursty], places[bursty]
            survival[bursty], bad = self._bursts(theirs, states, np.where(is_long, 0, packets)[theirs], firsts)
            if len(long := np.flatnonzero(is_long[theirs])):
                draws = self._streams.values[(firsts + (states == _NEW))[long]]
                survival[bursty[long]], bad[long] = self._long_bursts(theirs[long], bad[long], packets, draws)
            self._states.put(links.keys[bursty], bad)
        if not counts.any():
            return np.zeros(len(links), bool)
        return (counts > 0) & (self._streams.values.take(places + counts - 1, mode="clip") >= survival)

    def _bursts(self, kinds: Array, states: Array, packets: Array, places: Array) -> tuple[Array, Array]:
        """The chance that all packets get through, and whether the link is then in its bad state."""
        draws, (bad_share, p_bad, p_good, loss_bad, loss_good) = self._streams.values, self._settings.bursts[:, kinds]
        bad = np.where(states == _NEW, draws[places] < bad_share, states == _BAD)
        places, survival = places + (states == _NEW), np.ones(len(kinds))
        for packet in range(packets.max()):
            draw, sent = draws.take(places + packet, mode="clip"), packet < packets
            bad = np.where(sent, np.where(bad, draw >= p_good, draw < p_bad), bad)
            survival *= 1 - sent * np.where(bad, loss_bad, loss_good)
        return survival, bad

    def _long_bursts(self, kinds: Array, bad: Array, packets: Array, draws: Array) -> tuple[Array, Array]:
        """As `_bursts`, from the state before the first packet. `packets` goes by kind."""
        cases, case = np.unique(2 * kinds + bad, return_inverse=True)
        chains, pairs = self._settings.chains, (divmod(each, 2) for each in cases.tolist())
        bounds = np.array([outcome_bounds(chains[kind], was_bad == 1, int(packets[kind])) for kind, was_bad in pairs])
        outcome = (bounds[case] <= draws[:, None]).sum(axis=1)
        return outcome < 2, outcome % 2 == 1
