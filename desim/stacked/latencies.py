"""The latencies of a round's messages, from the draws that the event engine makes one by one."""

from typing import Any, NamedTuple

import numpy as np

from desim.arrays import Array
from desim.stacked.links import ByLink, Links
from desim.stacked.settings import LinkSettings
from desim.stacked.streams import Streams

_UNSEEN, _FIXED = -2, -1


class _Plan(NamedTuple):
    """Which links draw, from which stream, and in which turn; and how much each stream gives."""

    fixed_s: Array
    drawing: Array
    streams: Array
    turns: Array
    counts: Array


class Latencies:
    def __init__(self, settings: LinkSettings, clients: int, seed: int) -> None:
        self._settings, self._streams = settings, Streams(seed, "latency")
        self._stream_of = ByLink(np.int64(_UNSEEN))  # By sender and latency.
        self._used = [0] * clients  # How many latencies each sender has met.
        self._last: tuple[Array, _Plan] | None = None

    def draw(self, links: Links, kinds: Array) -> Array:
        if self._last is None or self._last[0] is not kinds:
            self._last = kinds, self._plan(links, kinds)
        fixed_s, drawing, streams, turns, counts = self._last[1]
        if not len(drawing):
            return fixed_s
        places = self._streams.read(counts)[streams] + turns
        if len(drawing) == len(links):
            return self._streams.values[places]
        latency_s = fixed_s.copy()
        latency_s[drawing] = self._streams.values[places]
        return latency_s

    def _plan(self, links: Links, kinds: Array) -> _Plan:
        settings, fixed_s = self._settings, self._settings.fixed_latency_s[kinds]
        if not np.isnan(settings.fixed_latency_s).any():
            return _Plan(fixed_s, *np.zeros((4, 0), np.int64))
        keys = links.src * len(settings.latencies) + settings.latency[kinds]
        if len(unseen := np.flatnonzero((streams := self._stream_of.get(keys)) == _UNSEEN)):
            self._open(keys[unseen], np.isnan(fixed_s[unseen]))
            streams = self._stream_of.get(keys)
        drawing = np.flatnonzero(streams != _FIXED)
        streams = streams[drawing]
        counts, order = np.bincount(streams, minlength=len(self._streams)), np.argsort(streams, kind="stable")
        turns = np.empty_like(streams)
        turns[order] = np.arange(len(order)) - (np.cumsum(counts) - counts)[streams[order]]
        return _Plan(fixed_s, drawing, streams, turns, counts)

    def _open(self, keys: Array, is_drawn: Array) -> None:
        """A sender's streams are numbered in order of first use, and its fixed latencies take a number too."""
        keys, firsts = np.unique(keys, return_index=True)
        streams, places = np.full(len(keys), _FIXED), list[tuple[int, ...]]()
        latencies: list[Any] = []
        order = np.argsort(firsts)
        for new, key, drawn in zip(order.tolist(), keys[order].tolist(), is_drawn[firsts[order]].tolist(), strict=True):
            src, latency = divmod(key, len(self._settings.latencies))
            if drawn:
                streams[new] = len(self._streams) + len(places)
                places.append((src, self._used[src]) if self._used[src] else (src,))
                latencies.append(self._settings.latencies[latency])
            self._used[src] += 1
        self._streams.open(places, latencies)
        self._stream_of.put(keys, streams)
