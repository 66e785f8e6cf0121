"""Plays the effects of a network's faults: it switches nodes, links, speeds and lies, and enters that in the trace."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from typing import Any

from desim.engine.clock import FAULT, Clock
from desim.engine.links import Links
from desim.engine.liveness import Liveness
from desim.engine.news import News
from desim.engine.requests.computation import Computer
from desim.engine.rounds import Rounds
from desim.engine.standstill import Standstill
from desim.engine.wire.lies import Liars
from desim.network.attacks import Attack
from desim.network.effects import Cut, CutEach, Down, Effect, Lie, Slow, Spell, Split, Stage
from desim.network.faults import Fault
from desim.network.network import Network
from desim.network.topology import LinkChange, TimedTopology
from desim.trace.events import EventLog

Switch = Callable[[bool, float], None]  # Told whether a spell begins or ends, and when it is to end.


class Faults:
    def __init__(
        self,
        clock: Clock,
        log: EventLog,
        liveness: Liveness,
        rounds: Rounds,
        links: Links,
        computer: Computer,
        liars: Liars | None,
        stop_s: float | None,
    ) -> None:
        self._liars = liars
        self._clock, self._log, self._liveness, self._rounds = clock, log, liveness, rounds
        self._links, self._computer, self._nodes = links, computer, len(liveness.down)
        self._sides = count()
        self.struck: News[[]] = News()  # A node or a link has changed.
        self._standstill = Standstill(clock, self._progress, stop_s)

    def start(self, network: Network, seed: int) -> None:
        if self._links.cut_by_default and isinstance(network.topology, TimedTopology):
            self._follow(self._counted_steps(network.topology, seed))
        seen: Counter[type] = Counter()
        for position, fault in enumerate(network.faults):
            stage = Stage(network.number, network.clients, self._nodes, seed, position, seen[type(fault)])
            seen[type(fault)] += 1
            for effect in fault.effects(stage):
                self._plan(self._counted(effect, fault))

    def _progress(self) -> object:
        return (sum(self._rounds.of), self._computer.gradients) if self._liveness.unfinished else None

    def _counted(self, effect: Effect, fault: Fault) -> Effect:
        """A list of spells runs out by itself. Those that are over before a link's first use cost little."""

        def counted(spells: Iterable[Spell]) -> Iterator[Spell]:
            self._standstill.add_source()
            for spell in spells:
                self._standstill.count(fault, 1 if spell[1] >= self._clock.now else 0.1)
                yield spell

        if isinstance(effect, CutEach):
            return CutEach(lambda src, dst: counted(effect.spells_of(src, dst)))
        if isinstance(effect, Down | Slow | Cut) and isinstance(effect.spells, Iterator):
            return effect._replace(spells=counted(effect.spells))
        return effect

    def _counted_steps(self, topology: TimedTopology, seed: int) -> Iterator[LinkChange]:
        for change in topology.changes(seed):
            if change[1] == change[2]:  # Only an endless topology keeps time like this.
                self._standstill.count(topology)
            yield change

    def _plan(self, effect: Effect) -> None:
        self._links.can_fail |= isinstance(effect, Cut | CutEach | Split)
        match effect:
            case Down(node, kind, spells):
                self._play(spells, partial(self._switch_node, node, kind))
            case Slow(node, factor, spells):
                self._play(spells, partial(self._switch_speed, node, factor))
            case Cut(src, dst, spells):
                self._play(spells, partial(self._switch_link, src, dst))
            case CutEach(spells_of):
                self._links.first_used.subscribe(lambda src, dst: self._plan(Cut(src, dst, spells_of(src, dst))))
            case Split():
                self._play([effect.spell], partial(self._switch_partition, effect, next(self._sides)))
            case Lie(node, attack, spells):
                self._play(spells, partial(self._switch_lying, node, attack))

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
            if self._outlived():
                return
            start_s, end_s = next((spell for spell in remaining if spell[1] > self._clock.now), (math.inf, math.inf))
            if start_s < self._clock.now:
                begin(end_s)
            elif math.isfinite(start_s):
                self._clock.call_at(start_s, FAULT, begin, end_s)

        plan_next()

    def _follow(self, changes: Iterator[LinkChange], due: LinkChange | None = None) -> None:
        if due is not None:
            _, src, dst, works = due
            self._switch_link(src, dst, not works) if src != dst else self._links_changed()
        if not self._outlived() and (change := next(changes, None)) is not None:
            self._clock.call_at(max(change[0], self._clock.now), FAULT, partial(self._follow, changes), change)

    def _outlived(self) -> bool:
        """Endless faults stop once the last node has been done for as long as it ran.

        A heavy tail can keep one message in flight for years, and playing them until it is in would never end.
        """
        return not self._liveness.unfinished and self._clock.now > 2 * self._liveness.last_finish_s

    def _switch_link(self, src: int, dst: int, cut: bool, end_s: float = math.inf) -> None:
        if self._links.switch(src, dst, cut):
            self._record("link_down" if cut else "link_up", src, src=src, dst=dst)
        self._links_changed()

    def _switch_partition(self, split: Split, side: int, begins: bool, end_s: float) -> None:
        self._links.switch_split(split, begins)
        reason = "outgoing" if split.one_way else "both"
        for node in split.side:
            self._record("partition" if begins else "heal", node, reason=reason, value=side)
        if begins:
            self._links.split.tell()
        self._links_changed()

    def _switch_node(self, node: int, kind: str, begins: bool, end_s: float) -> None:
        if begins:
            self._record(kind, node)
            self._liveness.go_down(node, keeps_state=kind == "pause", for_good=math.isinf(end_s))
        else:
            self._liveness.come_up(node)
            if not self._liveness.down[node]:
                self._record("recover", node)
        self.struck.tell()

    def _switch_speed(self, node: int, factor: float, begins: bool, end_s: float) -> None:
        self._record("slowdown", node, value=self._computer.switch_slowdown(node, factor, begins))

    def _switch_lying(self, node: int, attack: Attack, begins: bool, end_s: float) -> None:
        assert self._liars is not None
        holding = self._liars.switch(node, attack, begins)
        self._computer.flip_labels(node, holding is not None and holding.forge is None)
        self._record("lying", node, reason=holding.kind) if holding else self._record("truthful", node)

    def _record(self, kind: str, node: int, **columns: Any) -> None:
        if node < self._nodes:
            self._log.add(self._clock.now, kind, self._rounds.of[node], node, **columns)

    def _links_changed(self) -> None:
        self._links.changes += 1
        self.struck.tell()
