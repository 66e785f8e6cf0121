"""What fails, and when. A site is a client's number or name, or "server"."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from desim import checks
from desim.distributions import Quantity, as_distribution
from desim.errors import SettingError
from desim.network.effects import Cut, CutEach, Down, Effect, Site, Slow, Spell, Split, Stage
from desim.seeds import stream

_SHORTEST_S = 1e-9


class Fault(ABC):
    """Something that the network's `faults` may list."""

    @abstractmethod
    def effects(self, stage: Stage) -> Iterable[Effect]:
        """What it does in one run."""

    def named_sites(self) -> Sequence[Site]:
        return ()

    def _check_spell(self, start: str, end: str) -> None:
        name = type(self).__name__
        start_s = checks.non_negative(f"{name}'s {start}", getattr(self, start))
        end_s = checks.non_negative(f"{name}'s {end}", getattr(self, end), allow_inf=True)
        if end_s <= start_s:
            raise SettingError(f"{name}'s {end} ({end_s:g}) must be after its {start} ({start_s:g})")

    def _freeze_sites(self, field: str, example: str = "[0, 1]", *, optional: bool = False) -> None:
        sites = getattr(self, field)
        if sites is not None or not optional:
            name = f"{type(self).__name__}'s {field}"
            object.__setattr__(self, field, (sites,) if np.isscalar(sites) else checks.listed(name, sites, example))


@dataclass(frozen=True)
class Outage(Fault):
    """The directed `links`, given as (src, dst) pairs, carry nothing for a while."""

    links: Sequence[tuple[Site, Site]]
    start_s: float
    end_s: float = math.inf

    def __post_init__(self) -> None:
        self._check_spell("start_s", "end_s")
        self._freeze_sites("links", "[(0, 1)]")
        if not all(isinstance(link, tuple | list) and len(link) == 2 for link in self.links):
            raise SettingError(f"Outage's links must be a list of (src, dst) pairs, not {self.links!r}")

    def named_sites(self) -> Sequence[Site]:
        return [site for link in self.links for site in link]

    def effects(self, stage: Stage) -> Iterable[Effect]:
        return [Cut(stage.number(src), stage.number(dst), [(self.start_s, self.end_s)]) for src, dst in self.links]


@dataclass(frozen=True)
class Partition(Fault):
    """The sites on one `side` are cut off from all others. With `one_way`, they still hear the others."""

    side: Sequence[Site]
    start_s: float
    end_s: float = math.inf
    one_way: bool = False

    def __post_init__(self) -> None:
        self._check_spell("start_s", "end_s")
        self._freeze_sites("side")
        checks.flag("one_way", self.one_way)

    def named_sites(self) -> Sequence[Site]:
        return self.side

    def effects(self, stage: Stage) -> Iterable[Effect]:
        return [Split(stage.present(self.side), self.one_way, (self.start_s, self.end_s))]


@dataclass(frozen=True)
class _Downtime(Fault):
    client: Site
    at_s: float
    back_s: float = math.inf
    _KIND: ClassVar[str]

    def __post_init__(self) -> None:
        self._check_spell("at_s", "back_s")

    def named_sites(self) -> Sequence[Site]:
        return [self.client]

    def effects(self, stage: Stage) -> Iterable[Effect]:
        return [Down(node, self._KIND, [(self.at_s, self.back_s)]) for node in stage.present([self.client])]


class Crash(_Downtime):
    """A client loses all but its data, its privacy ledger and its last reported model, and restarts from that."""

    _KIND = "crash"


class Pause(_Downtime):
    """A client freezes with all of its state, and hears nothing until it is back."""

    _KIND = "pause"


@dataclass(frozen=True)
class Join(Fault):
    """A client is absent until `at_s`, and then starts from the initial model."""

    client: Site
    at_s: float

    def __post_init__(self) -> None:
        checks.positive("Join's at_s", self.at_s)

    def named_sites(self) -> Sequence[Site]:
        return [self.client]

    def effects(self, stage: Stage) -> Iterable[Effect]:
        return [Down(node, "absent", [(0.0, self.at_s)]) for node in stage.present([self.client])]


@dataclass(frozen=True)
class _Alternating(Fault):
    mean_up_s: float
    mean_down_s: float

    def __post_init__(self) -> None:
        checks.positive(f"{type(self).__name__}'s mean_up_s", self.mean_up_s)
        checks.positive(f"{type(self).__name__}'s mean_down_s", self.mean_down_s)
        if self.mean_up_s + self.mean_down_s < _SHORTEST_S:
            raise SettingError(f"{type(self).__name__}'s mean_up_s and mean_down_s add up to less than a nanosecond")

    def spells(self, rng: np.random.Generator) -> Iterator[Spell]:
        """Endless down spells between up spells, the first of which starts at 0. Lengths are exponential."""
        end_s = 0.0
        while True:
            start_s = end_s + rng.exponential(self.mean_up_s)
            end_s = start_s + rng.exponential(self.mean_down_s)
            yield start_s, end_s


class RandomOutages(_Alternating):
    """Each directed link fails and recovers on its own, after exponential times with these means."""

    def effects(self, stage: Stage) -> Iterable[Effect]:
        return [CutEach(lambda src, dst: self.spells(stream(stage.seed, "outage", stage.position_in_type, src, dst)))]


@dataclass(frozen=True)
class Churn(_Alternating):
    """Each of `clients` (by default all) crashes and returns on its own, or pauses if it is to `keep_state`."""

    clients: Sequence[Site] | None = None
    keep_state: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mean_up_s < _SHORTEST_S:
            raise SettingError(f"Churn's mean_up_s must be a nanosecond or more, not {self.mean_up_s!r}")
        checks.flag("keep_state", self.keep_state)
        self._freeze_sites("clients", optional=True)

    def named_sites(self) -> Sequence[Site]:
        return self.clients or ()

    def effects(self, stage: Stage) -> Iterable[Effect]:
        kind = "pause" if self.keep_state else "crash"
        return [Down(node, kind, self.spells(stage.rng("churn", node))) for node in stage.present(self.clients)]


@dataclass(frozen=True)
class Straggler(Fault):
    """Computations that `clients` (None for all) begin in this time take `slowdown` times as long.

    A distribution is drawn from once for each client, which gives unequal devices.
    """

    clients: Site | Sequence[Site] | None
    slowdown: Quantity
    start_s: float = 0.0
    end_s: float = math.inf

    def __post_init__(self) -> None:
        self._check_spell("start_s", "end_s")
        self._freeze_sites("clients", optional=True)
        as_distribution("Straggler's slowdown", self.slowdown)

    def named_sites(self) -> Sequence[Site]:
        return self.clients if isinstance(self.clients, tuple) else ()

    def effects(self, stage: Stage) -> Iterable[Effect]:
        factors = as_distribution("slowdown", self.slowdown)
        for node in stage.present(None if self.clients is None else self.named_sites()):
            factor = float(factors.quantile(stage.rng("slowdown", node).random()))
            yield Slow(node, factor, [(self.start_s, self.end_s)])
