"""A network: topology, links, access lines and faults."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from scipy import sparse

from desim import checks
from desim.errors import SettingError
from desim.network.byzantine import Byzantine
from desim.network.coordinates import by_number
from desim.network.faults import Fault, Site
from desim.network.graph import RoundGraph
from desim.network.link import Link, LinkSchedule
from desim.network.mixing import with_mixing
from desim.network.tcp import TCP, Pipe
from desim.network.topology import as_topology, site_names

SERVER = "server"
_PERFECT = Link()

Rates = float | Mapping[Site, float] | None


class Network:
    """Who talks to whom, over what, and what fails.

    `topology` is a named one, a networkx graph, a list of them, or a function from the round to one. `links` maps
    (src, dst) to the settings of that direction, and all others use `link`. `uplink_bps` and `downlink_bps` are
    shared by all of a node's messages, of which each line holds at most `queue_messages`. A site is a client's number
    or name, or "server". `sites` names the clients. With `transport=ds.TCP()`, messages travel as TCP flows. With
    `medium_bps`, nodes in range take turns on one channel of that rate, and a broadcast is one transmission.

    `mixing` sets the weights that clients give each other: "metropolis", "uniform", "lazy", "edges" (the graph's own),
    a matrix, or a function of the `round`, the `graph` or both that gives a matrix.

    `coordinates` gives sites a (latitude, longitude), at which the replay draws them. It changes no result.
    """

    def __init__(
        self,
        topology: Any,
        link: Link | LinkSchedule = _PERFECT,
        *,
        links: Mapping[tuple[Site, Site], Link | LinkSchedule] | None = None,
        uplink_bps: Rates = None,
        downlink_bps: Rates = None,
        medium_bps: float | None = None,
        queue_messages: int | None = None,
        faults: Sequence[Fault] = (),
        sites: Sequence[str] | None = None,
        transport: TCP | None = None,
        mixing: Any = None,
        coordinates: Mapping[Site, tuple[float, float]] | None = None,
    ) -> None:
        self.topology = with_mixing(as_topology(topology), mixing)
        self.clients = self.topology.clients
        self.sites = self.topology.sites if sites is None else site_names(checks.listed("sites", sites, '["a", "b"]'))
        if len(self.sites) != self.clients:
            raise SettingError(f"sites has {len(self.sites)} names for {self.clients} clients")
        self._numbers = {SERVER: self.clients} | {site: number for number, site in enumerate(self.sites)}
        self.coordinates = self.topology.coordinates | by_number(coordinates, self.number)
        self.link = link
        checks.instance("links", links or {}, Mapping, "a dict, such as {(0, 1): ds.Link(loss=0.1)}")
        self.links = {self._ends(pair): settings for pair, settings in (links or {}).items()}
        for settings in (link, *self.links.values()):
            checks.instance("a link", settings, Link | LinkSchedule, "a ds.Link or a ds.LinkSchedule")
        self._given_rates = {"uplink_bps": uplink_bps, "downlink_bps": downlink_bps}
        self.uplink_bps, self.downlink_bps = (self._rates(*given) for given in self._given_rates.items())
        self.queue_messages = None if queue_messages is None else checks.count("queue_messages", queue_messages)
        self.medium_bps = None if medium_bps is None else checks.positive("medium_bps", medium_bps)
        if queue_messages is not None and uplink_bps is None and downlink_bps is None and medium_bps is None:
            raise SettingError(
                "queue_messages bounds the queues of uplink_bps and downlink_bps, or of medium_bps: set one of those"
            )
        checks.instance("transport", transport, TCP | None, "ds.TCP(), or None")
        self.transport = transport
        if transport is not None and queue_messages is not None:
            raise SettingError("under ds.TCP a full line slows its senders and drops nothing: leave queue_messages out")
        if transport is not None and medium_bps is not None:
            raise SettingError(
                "ds.TCP has no broadcasts and no shared channel: leave out transport or medium_bps. "
                'For TCP within one radio cell, give its rate as the uplink_bps and downlink_bps of "server"'
            )
        self.faults = checks.listed("faults", [faults] if isinstance(faults, Fault) else faults, "[ds.Crash(0, 5)]")
        for fault in self.faults:
            checks.instance("each of faults", fault, Fault, "a fault, such as ds.Crash(0, at_s=5)")
            for site in fault.named_sites():
                self.number(site)

    def liars(self, *, with_server: bool) -> list[int]:
        """The nodes that lie at any time."""
        sites = (site for fault in self.faults if isinstance(fault, Byzantine) for site in fault.named_sites())
        return sorted(node for node in set(map(self.number, sites)) if with_server or node < self.clients)

    def number(self, site: Site) -> int:
        """A site's number in the trace. The server's is the number of clients."""
        if isinstance(site, Integral):
            if not 0 <= int(site) < self.clients:
                raise SettingError(f"there is no client {site}: they are numbered 0 to {self.clients - 1}")
            return int(site)
        if str(site) not in self._numbers:
            raise SettingError(f"unknown site {site!r}. {checks.suggestion(str(site), self._numbers)}")
        return self._numbers[str(site)]

    def weights(self, round: int = 1, seed: int = 0) -> sparse.csr_array:
        """The mixing matrix A of a round: A[i, j] is the weight that client i gives to client j."""
        return self._graph(round, seed).matrix()

    def spectral_gap(self, round: int = 1, seed: int = 0) -> float:
        """1 − σ₂(A)² for that matrix: 1 mixes at once, and 0 never does."""
        return self._graph(round, seed).spectral_gap

    def pipe(self, src: int, dst: int, time_s: float = 0.0) -> Pipe:
        """The way between two nodes under TCP. Answers return as fast as data goes, if no way back was described."""
        assert self.transport is not None
        link, back = (self.links.get(pair, self.link).at(time_s) for pair in ((src, dst), (dst, src)))
        if back.latency_s == 0 and (dst, src) not in self.links:
            back = link
        return self.transport.pipe(link, back, min(self.uplink_bps[src], self.downlink_bps[dst]))

    def _graph(self, round: int, seed: int) -> RoundGraph:
        return self.topology.weighted(self.topology.graph(checks.count("round", round), seed), round)

    def _ends(self, pair: tuple[Site, Site]) -> tuple[int, int]:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise SettingError(f"the keys of links must be (src, dst) pairs, not {pair!r}")
        return self.number(pair[0]), self.number(pair[1])

    def _rates(self, name: str, given: Rates) -> list[float]:
        """One rate for each client, and then the server's."""
        if not isinstance(given, Mapping):
            return [math.inf if given is None else checks.positive(name, given, allow_inf=True)] * (self.clients + 1)
        rates = [math.inf] * (self.clients + 1)
        for site, rate in given.items():
            rates[self.number(site)] = checks.positive(f"{name} of {site}", rate, allow_inf=True)
        return rates

    def __repr__(self) -> str:
        parts = [repr(self.topology), f"link={self.link}"]
        if self.links:
            parts.append(f"links=({len(self.links)} with their own settings)")
        extras: dict[str, Any] = {
            **self._given_rates,
            "medium_bps": self.medium_bps,
            "queue_messages": self.queue_messages,
            "faults": list(self.faults),
        }
        extras |= {"transport": self.transport, "mixing": self.topology.mixing}
        parts += [f"{name}={value}" for name, value in extras.items() if value]
        return f"Network({', '.join(parts)})"
