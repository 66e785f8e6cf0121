"""Plays a network's faults, and knows what works at the moment."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from desim.arrays import Array
from desim.distributions import as_distribution
from desim.engine.clock import FAULT
from desim.network.faults import Churn, Crash, Fault, Join, Outage, Partition, Pause, RandomOutages, Spell, Straggler
from desim.network.topology import LinkChange, TimedTopology
from desim.seeds import stream

if TYPE_CHECKING:
    from desim.engine.simulation import Simulation

Switch = Callable[[bool, float], None]  # Told whether a spell begins or ends, and when it is to end.


class Faults:
    def __init__(self, simulation: "Simulation") -> None:
        self._simulation, self._clock = simulation, simulation.clock
        self._network, self._seed = simulation.setup.network, simulation.setup.seed
        faults = self._network.faults
        self.random_outages = [fault for fault in faults if isinstance(fault, RandomOutages)]
        self._timed = isinstance(self._network.topology, TimedTopology) and not simulation.setup.has_server
        self.cuts_links = self._timed or any(isinstance(fault, Outage | RandomOutages | Partition) for fault in faults)
        self.changes = 0  # Rises whenever routes may have changed.
        self._partitions: list[tuple[Partition, set[int]]] = []
        self._cuts: Counter[tuple[int, int]] = Counter()  # A contact counts −1, against a default of being cut.
        self._up_since_s: dict[tuple[int, int], float] = {}
        self._down = np.zeros(len(simulation.nodes), dtype=bool)
        self._watched: set[tuple[int, int]] = set()

    def start(self) -> None:
        topology = self._network.topology
        if self._timed and isinstance(topology, TimedTopology):
            self._follow(topology.changes(self._seed))
        for position, fault in enumerate(self._network.faults):
            self._plan(position, fault)

    def _plan(self, position: int, fault: Fault) -> None:
        nodes, number = self._simulation.nodes, self._network.number
        named = [node for node in map(number, fault.named_sites()) if node < len(nodes)]  # There may be no server.
        chosen = range(self._network.clients) if getattr(fault, "clients", ()) is None else named
        if isinstance(fault, Outage):
            for src, dst in fault.links:
                self._play([(fault.start_s, fault.end_s)], partial(self._switch_link, number(src), number(dst)))
        elif isinstance(fault, Partition):
            self._partitions.append((fault, set(named)))
            self._play([(fault.start_s, fault.end_s)], partial(self._switch_partition, named, fault.one_way))
        for node in chosen:
            if isinstance(fault, Crash | Pause):
                kind = "crash" if isinstance(fault, Crash) else "pause"
                self._play([(fault.at_s, fault.back_s)], partial(self._switch_node, node, kind))
            elif isinstance(fault, Join):
                self._play([(0.0, fault.at_s)], partial(self._switch_node, node, "absent"))
            elif isinstance(fault, Churn):
                spells = fault.spells(stream(self._seed, "churn", position, node))
                self._play(spells, partial(self._switch_node, node, "pause" if fault.keep_state else "crash"))
            elif isinstance(fault, Straggler):
                draw = stream(self._seed, "slowdown", position, node).random()
                factor = float(as_distribution("slowdown", fault.slowdown).quantile(draw))
                self._play([(fault.start_s, fault.end_s)], partial(self._switch_speed, node, factor))

    def _play(self, spells: Iterable[Spell], switch: Switch) -> None:
        """Schedule one spell at a time, since random ones never run out. One that is under way begins now."""
        remaining = iter(spells)

        def begin(end_s: float) -> None:
            if math.isfinite(end_s):
                self._clock.call_at(end_s, FAULT, end, end_s)
            switch(True, end_s)

        def end(end_s: float) -> None:
            switch(False, end_s)
            plan_next()

        def plan_next() -> None:
            start_s, end_s = next((spell for spell in remaining if spell[1] > self._clock.now), (math.inf, math.inf))
            if start_s < self._clock.now:
                begin(end_s)
            elif math.isfinite(start_s):
                self._clock.call_at(start_s, FAULT, begin, end_s)

        plan_next()

    def watch(self, src: int, dst: int) -> None:
        """Random outages of a link are played from its first use, since a changing graph may use any of n² links."""
        if (src, dst) not in self._watched:
            self._watched.add((src, dst))
            for position, fault in enumerate(self.random_outages):
                spells = fault.spells(stream(self._seed, "outage", position, src, dst))
                self._play(spells, partial(self._switch_link, src, dst))

    def _follow(self, changes: Iterator[LinkChange], due: LinkChange | None = None) -> None:
        if due is not None:
            _, src, dst, works = due
            self._switch_link(src, dst, not works) if src != dst else self._changed()
        if (change := next(changes, None)) is not None:
            self._clock.call_at(max(change[0], self._clock.now), FAULT, partial(self._follow, changes), change)

    def _switch_link(self, src: int, dst: int, cut: bool, end_s: float = math.inf) -> None:
        was_cut = self._is_cut(src, dst)
        self._cuts[src, dst] += 1 if cut else -1
        if self._is_cut(src, dst) != was_cut:
            self._record("link_down" if cut else "link_up", src, src=src, dst=dst)
            if not cut:
                self._up_since_s[src, dst] = self._clock.now
        self._changed()

    def _switch_partition(self, side: list[int], one_way: bool, begins: bool, end_s: float) -> None:
        for node in side:
            self._record("partition" if begins else "heal", node, reason="outgoing" if one_way else "both")
        self._changed()

    def _switch_node(self, number: int, kind: str, begins: bool, end_s: float) -> None:
        node = self._simulation.nodes[number]
        if begins:
            self._record(kind, number)
            node.go_down(keeps_state=kind == "pause", for_good=math.isinf(end_s))
        else:
            node.come_up()
            if not node.down:
                self._record("recover", number)
        self._down[number] = node.down > 0
        self._changed()

    def _switch_speed(self, number: int, factor: float, begins: bool, end_s: float) -> None:
        slowdowns = self._simulation.nodes[number].slowdowns
        slowdowns.append(factor) if begins else slowdowns.remove(factor)
        self._record("slowdown", number, value=math.prod(slowdowns))

    def _record(self, kind: str, node: int, **columns: Any) -> None:
        nodes = self._simulation.nodes
        if node < len(nodes):
            self._simulation.log.add(self._clock.now, kind, nodes[node].round, node, **columns)

    def _changed(self) -> None:
        self.changes += 1
        self._simulation.end_if_done()
        self._simulation.fail_if_stalled()

    def _is_cut(self, src: int, dst: int) -> bool:
        return self._cuts[src, dst] + self._timed > 0

    def link_failed(self, src: int, dst: int, since_s: float) -> bool:
        """Whether the link has been down at any moment from `since_s` until now."""
        if self._is_cut(src, dst) or self._up_since_s.get((src, dst), 0.0) > since_s:
            return True
        return any(
            partition.start_s <= self._clock.now
            and since_s < partition.end_s
            and (src in side) != (dst in side)
            and (src in side or not partition.one_way)
            for partition, side in self._partitions
        )

    def usable(self, src: Array, dst: Array) -> Array:
        """Which of these links work now, between nodes that are up."""
        working = ~(self._down[src] | self._down[dst])
        if self.cuts_links:
            links = zip(src.tolist(), dst.tolist(), strict=True)
            working &= ~np.array([self.link_failed(*link, self._clock.now) for link in links], dtype=bool)
        return working
