"""From what a file says to a Network: the chosen sites, who talks to whom, and where the server is."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np

from desim import checks
from desim.distributions import Empirical, LogNormal, Quantity
from desim.errors import SettingError
from desim.files.names import some
from desim.network.contacts import Contacts
from desim.network.coordinates import Coordinates, by_number
from desim.network.faults import Site
from desim.network.link import Link, LinkSchedule
from desim.network.network import SERVER, Network
from desim.network.topology import Cycle, as_topology, check_size
from desim.readers.measured import History, Intervals, Measured, Measurement, Pair
from desim.readers.routes import Routes

# For pairs with no route between them, which must never become instant links.
_DEAD = Link(loss=1.0)


@dataclass(frozen=True)
class Choices:
    """The arguments of `read_network` that shape the network. `passed_on` goes to Network as it is."""

    sites: Sequence[Site] | None = None
    overlay: Any = None
    server: Site | None = None
    link: Link = field(default_factory=Link)
    jitter: float = 0.0
    passed_on: dict[str, Any] = field(default_factory=dict)
    coordinates: Mapping[Site, Coordinates] | None = None


def assemble(measured: Measured, choices: Choices, notes: list[str]) -> Network:
    checks.instance("link", choices.link, Link, "a ds.Link")
    checks.non_negative("jitter", choices.jitter)
    chosen = _choose(measured.sites, choices.sites)
    names = [measured.sites[site] for site in chosen]
    if choices.sites is not None:
        # A site keeps the name by which it was chosen, since faults, rates and a table's owners will use that one too.
        names = [
            str(asked) if isinstance(asked, str) else name for asked, name in zip(choices.sites, names, strict=True)
        ]
    if SERVER in names:
        names[names.index(SERVER)] = f"{SERVER} site"
        notes.append(f"the site {SERVER!r} is called '{SERVER} site', since that name is kept for FedAvg's server")
    _check_link(measured, choices, notes)
    known = measured.coordinates | by_number(choices.coordinates, lambda at: _find(measured.sites, at, "coordinates"))
    places: dict[Site, Coordinates] = {client: known[site] for client, site in enumerate(chosen) if site in known}
    if measured.contacts is not None:
        contacts = _over_contacts(measured.contacts, chosen, names, choices)
        return Network(contacts, choices.link, coordinates=places, **choices.passed_on)

    routes = Routes(measured)
    position = {site: client for client, site in enumerate(chosen)}
    histories: dict[tuple[Site, Site], History | None]
    if choices.overlay is None:
        pairs = [(position[src], position[dst]) for src, dst in measured.links if src in position and dst in position]
        topology = _graph(len(chosen), pairs, names, notes)
    else:
        topology, pairs = _overlay(choices.overlay, routes, chosen, [measured.sites[site] for site in chosen], names)
    histories = {(src, dst): routes.between(chosen[src], chosen[dst]) for src, dst in pairs}
    if cut := [f"{names[src]} → {names[dst]}" for src, dst in pairs if histories[src, dst] is None]:
        raise SettingError(
            f"the overlay may join {some(cut)}, but the file has no route for that. Leave those sites out"
        )

    if choices.server is not None:
        server = _find(measured.sites, choices.server, "server")
    else:
        server = measured.sites.index(SERVER) if SERVER in measured.sites else routes.most_central(chosen)
    measured.reading["server at"] = measured.sites[server]
    for client, site in enumerate(chosen):
        histories[SERVER, client] = routes.local(site) if site == server else routes.between(server, site)
        histories[client, SERVER] = (
            routes.local(site) if site == server else routes.between(site, server, search_from_dst=True)
        )
    if lost := [
        name for client, name in enumerate(names) if not histories[SERVER, client] or not histories[client, SERVER]
    ]:
        notes.append(f"a server at {measured.sites[server]} has no route to or from {some(lost)}")
    links = {pair: _link(history, choices) if history else _DEAD for pair, history in histories.items()}
    places |= {SERVER: known[server]} if server in known else {}
    return Network(topology, choices.link, links=links, sites=names, coordinates=places, **choices.passed_on)


def _find(names: Sequence[str], site: Site, setting: str) -> int:
    """By position in the file, by name, or by a part of a name that only one site has."""
    if isinstance(site, Integral):
        if not 0 <= int(site) < len(names):
            raise SettingError(f"{setting}: there is no site {site}; the file's are numbered 0 to {len(names) - 1}")
        return int(site)
    wanted = str(site)
    if wanted in names:
        return names.index(wanted)
    found = [number for number, name in enumerate(names) if _plain(wanted) == _plain(name)]
    if not found and _plain(wanted) and not wanted.isdecimal():
        found = [number for number, name in enumerate(names) if _plain(wanted) in _plain(name)]
    if len(found) > 1:
        raise SettingError(f"{setting}: {wanted!r} may be {some([names[number] for number in found])}")
    if not found:
        raise SettingError(f"{setting}: the file has no site {wanted!r}. {checks.suggestion(wanted, names)}")
    return found[0]


def _plain(name: str) -> str:
    """Without letter case and accents."""
    return "".join(
        letter for letter in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(letter)
    )


def _choose(names: Sequence[str], wanted: Sequence[Site] | None) -> list[int]:
    if wanted is None:
        return list(range(len(names)))
    if isinstance(wanted, str | Integral) or not hasattr(wanted, "__len__") or not len(wanted):
        raise SettingError(f"sites must be a list of names or positions, such as range(10), not {wanted!r}")
    if isinstance(wanted, set | frozenset):
        raise SettingError("sites must be a list: a set's order changes between processes, and the results with it")
    chosen = [_find(names, site, "sites") for site in wanted]
    if len(set(chosen)) < len(chosen):
        raise SettingError(f"sites names {names[max(chosen, key=chosen.count)]!r} twice")
    return chosen


def _check_link(measured: Measured, choices: Choices, notes: list[str]) -> None:
    rows = [row for history in measured.links.values() for row in history.values()]
    if not any(row.latency_s for row in rows):
        if choices.jitter:
            raise SettingError("jitter spreads measured latencies, and this file has none: give link= a distribution")
        if choices.link.latency_s == 0:
            notes.append("the file has no latencies, so its links have no delay; link=ds.Link(latency_s=...) adds one")
    for name in ("latency_s", "loss", "bandwidth_bps"):
        given = getattr(choices.link, name) != getattr(Link(), name)
        if given and rows and all(getattr(row, name) is not None for row in rows):
            notes.append(f"the {name} of link= is not used, since the file gives one for every link")


def _over_contacts(contacts: Intervals, chosen: Sequence[int], names: Sequence[str], choices: Choices) -> Contacts:
    if choices.overlay is not None or choices.server is not None:
        raise SettingError("overlay= and server= need measured links, and a contact trace has only meetings")
    position = np.full(max(contacts.src.max(), contacts.dst.max(), *chosen) + 1, -1)
    position[list(chosen)] = range(len(chosen))
    src, dst = position[contacts.src], position[contacts.dst]
    kept = (src >= 0) & (dst >= 0)
    if not kept.any():
        raise SettingError("the chosen sites never meet each other")
    return Contacts(names, src[kept], dst[kept], contacts.start_s[kept], contacts.end_s[kept], contacts.step_s)


def _graph(clients: int, pairs: Sequence[Pair], names: Sequence[str], notes: list[str]) -> nx.Graph:
    graph = nx.empty_graph(clients, nx.DiGraph)
    graph.add_edges_from(pairs)
    largest = max(nx.strongly_connected_components(graph), key=len)
    if len(largest) < clients:
        apart = [name for client, name in enumerate(names) if client not in largest]
        notes.append(f"the network is not connected: {some(apart)} cannot reach the rest, or cannot be reached")
    return nx.Graph(graph) if all(graph.has_edge(dst, src) for src, dst in pairs) else graph


def _overlay(
    overlay: Any, routes: Routes, chosen: Sequence[int], in_file: Sequence[str], names: Sequence[str]
) -> tuple[Any, list[Pair]]:
    """The topology over clients, and every pair that it may ever join."""
    if isinstance(overlay, Integral):
        check_size(len(chosen), len(chosen) ** 2 // 10)
        overlay = routes.nearest(chosen, checks.count("overlay", overlay))
    elif isinstance(overlay, nx.Graph):
        clients = {node: _find(names if node in names else in_file, node, "overlay") for node in overlay}
        if left_out := [name for client, name in enumerate(names) if client not in clients.values()]:
            raise SettingError(f"the overlay lacks {some(left_out)}. Add them, or choose its sites with sites=")
        overlay = nx.relabel_nodes(overlay, clients)
    topology = as_topology(overlay)
    if topology.clients != len(chosen):
        raise SettingError(f"the overlay has {topology.clients} clients, but there are {len(chosen)} sites")
    if topology.sites not in (tuple(names), tuple(in_file), tuple(map(str, range(len(names))))):
        raise SettingError("the nodes of a changing overlay must be the clients' numbers, or their names in order")
    if isinstance(topology, Cycle):
        graphs = [topology.graph(round + 1, 0) for round in range(topology.period or 1)]
        return topology, sorted({pair for g in graphs for pair in zip(g.src.tolist(), g.dst.tolist(), strict=True)})
    check_size(len(chosen), len(chosen) ** 2)
    return topology, list(permutations(range(len(chosen)), 2))


def _link(history: History, choices: Choices) -> Link | LinkSchedule:
    base = choices.link

    def latency(row: Measurement) -> Quantity:
        if row.latency_s is None:
            return base.latency_s
        if row.samples_s:
            return Empirical(row.samples_s)
        return LogNormal(row.latency_s, choices.jitter) if choices.jitter else row.latency_s

    links = {
        time_s: Link(
            latency(row),
            base.loss if row.loss is None else row.loss,
            row.bandwidth_bps or base.bandwidth_bps,
            base.packet_bytes,
        )
        for time_s, row in history.items()
    }
    return links[0.0] if len(links) == 1 else LinkSchedule(links)
