"""Reaches a far peer hop by hop, along a shortest route of the sender's round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from desim.engine.clock import DEADLINE
from desim.engine.message import Message
from desim.network.graph import RoundGraph

if TYPE_CHECKING:
    from desim.engine.node import Node
    from desim.engine.simulation import Simulation

ACK_BYTES = 8


class _Tree(NamedTuple):
    """Shortest routes from or to one node."""

    towards_root: list[int]  # Each node's next step; negative where there is none.
    depth: int

    def path(self, node: int, root: int) -> list[int] | None:
        path = [node]
        while path[-1] != root:
            if self.towards_root[path[-1]] < 0:
                return None
            path.append(self.towards_root[path[-1]])
        return path


@dataclass
class _Parcel:
    """One message from end to end, over all attempts."""

    id: int
    message: Message
    target: int
    graph: RoundGraph
    copies: int
    wants_ack: bool
    delivered: bool = False


class Hop:
    """One step of one attempt, shared by its copies. The first to arrive goes on."""

    def __init__(self, relays: "Relays", parcel: _Parcel, route: list[int], step: int, is_ack: bool) -> None:
        self._relays, self.parcel, self.route, self.step, self.is_ack = relays, parcel, route, step, is_ack
        self.columns = (route[0], route[-1], parcel.id)
        self.is_final = step == len(route) - 1
        self._arrived = False

    @property
    def is_duplicate(self) -> bool:
        return self._arrived or (self.is_final and self.parcel.delivered and not self.is_ack)

    def arrive(self) -> None:
        if not self._arrived:
            self._arrived = True
            self._relays.arrived(self)


class Relays:
    """Routes are granted: they avoid the nodes and links that are down when a message sets out."""

    def __init__(self, simulation: "Simulation") -> None:
        self._simulation = simulation
        self._cached_tree = lru_cache(maxsize=64)(self._search)
        self._next_id = 0
        self.unacknowledged: set[int] = set()  # The parcels that will be sent again unless an acknowledgement comes.

    def _tree(self, graph: RoundGraph, root: int, *, outward: bool) -> _Tree:
        return self._cached_tree(graph, root, outward, self._simulation.faults.changes)

    def _search(self, graph: RoundGraph, root: int, outward: bool, fault_changes: int) -> _Tree:
        src, dst = graph.src, graph.dst
        if fault_changes:
            working = self._simulation.faults.usable(src, dst)
            src, dst = src[working], dst[working]
        ends = (src.astype(np.int32), dst.astype(np.int32))
        links = sparse.csr_array((np.ones(len(src)), ends if outward else ends[::-1]), shape=(graph.clients,) * 2)
        order, towards_root = breadth_first_order(links, root)
        tree = _Tree(towards_root.tolist(), 0)
        return tree._replace(depth=len(tree.path(order[-1], root) or ()) - 1)

    def longest_route(self, graph: RoundGraph, node: int) -> int:
        """In hops, to or from `node`, among those that have one."""
        return max(1, self._tree(graph, node, outward=True).depth, self._tree(graph, node, outward=False).depth)

    def longest_way_back(self, graph: RoundGraph, node: int) -> int:
        """In hops, to `node` from its out-neighbours."""
        tree = self._tree(graph, node, outward=False)
        return max([1, *(len(tree.path(peer, node) or ()) - 1 for peer in graph.neighbourhood(node).receivers)])

    def _route(self, graph: RoundGraph, origin: int, target: int, *, fan_out: bool) -> list[int] | None:
        """One search serves all messages from a node that fans out, or to one that collects."""
        if not fan_out:
            return self._tree(graph, target, outward=False).path(origin, target)
        back = self._tree(graph, origin, outward=True).path(target, origin)
        return back and back[::-1]

    def send(self, node: "Node", targets: Sequence[int], message: Message, copies: int, retries: int) -> None:
        for target in targets:
            packed = message if node.codec is None else node.codec.encode(message, target)
            parcel = _Parcel(self._next_id, packed, target, node.graph, copies, retries > 0)
            self._next_id += 1
            self._attempt(node, parcel, retries, len(targets) > 1)

    def _attempt(self, node: "Node", parcel: _Parcel, retries: int, fan_out: bool) -> None:
        clock = self._simulation.clock
        route = self._route(parcel.graph, node.id, parcel.target, fan_out=fan_out)
        self._set_out(parcel, node.id, parcel.target, route, is_ack=False)
        if retries and math.isfinite(node.setup.patience_s):
            back = self._route(parcel.graph, parcel.target, node.id, fan_out=False)
            hops = len(route) + len(back) - 2 if route and back else 2
            self.unacknowledged.add(parcel.id)
            due_s = clock.now + hops * node.setup.patience_s
            clock.call_at(due_s, DEADLINE, partial(self._retry, node, node.mailbox, parcel, fan_out), retries - 1)

    def _retry(self, node: "Node", mailbox: object, parcel: _Parcel, fan_out: bool, retries: int) -> None:
        if parcel.id not in self.unacknowledged:
            return
        self.unacknowledged.remove(parcel.id)
        if not node.down and node.mailbox is mailbox:  # A crash in between replaced the mailbox, and forgot this.
            self._attempt(node, parcel, retries, fan_out)
        self._simulation.end_if_done()

    def _set_out(self, parcel: _Parcel, origin: int, target: int, route: list[int] | None, *, is_ack: bool) -> None:
        if route is None:
            now, round = self._simulation.clock.now, parcel.message.round
            self._simulation.log.add(now, "unroutable", round, origin, origin=origin, target=target)
        else:
            self._forward(Hop(self, parcel, route, 1, is_ack))

    def _forward(self, hop: Hop) -> None:
        message = hop.parcel.message
        if hop.is_ack:
            message = Message(hop.route[0], message.round, message.stamp, {}, ACK_BYTES)
        self._simulation.transport.send(
            hop.route[hop.step - 1], [hop.route[hop.step]] * hop.parcel.copies, message, hop
        )

    def arrived(self, hop: Hop) -> None:
        parcel = hop.parcel
        if not hop.is_final:
            self._forward(Hop(self, parcel, hop.route, hop.step + 1, hop.is_ack))
        elif hop.is_ack:
            self.unacknowledged.discard(parcel.id)
        else:
            if not parcel.delivered:
                parcel.delivered = True
                self._simulation.nodes[parcel.target].mailbox.put(parcel.message)
            if parcel.wants_ack:
                back = self._route(parcel.graph, parcel.target, hop.route[0], fan_out=False)
                self._set_out(parcel, parcel.target, hop.route[0], back, is_ack=True)
