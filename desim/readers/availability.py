"""`Availability`: when each client is online."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from desim import checks
from desim.distributions import Quantity, as_distribution
from desim.errors import SettingError, warn
from desim.files.text import FilePath
from desim.network.effects import Down, Effect, Site, Spell, Stage
from desim.network.faults import Fault
from desim.readers.online_times import DAY_S, read_online_times


class Availability(Fault):
    """Clients are up during their intervals, and down otherwise. Those that are not named are always up.

    Args:
        online: `{site: [(start_s, end_s), ...]}`, or a file with a row of client, start and end for each interval.
        period_s: The intervals repeat after this long, and one may then run over the period's end, as (22 h, 6 h)
            does. A file with times of day repeats daily.
        keep_state: Whether a client that goes offline pauses. By default it crashes.
    """

    def __init__(
        self,
        online: Mapping[Site, Iterable[Spell]] | FilePath,
        period_s: float | None = None,
        *,
        keep_state: bool = False,
    ) -> None:
        self.period_s = checks.optional(checks.positive, "Availability's period_s", period_s)
        self.keep_state = checks.flag("keep_state", keep_state)
        if isinstance(online, str | os.PathLike):
            notes: list[str] = []
            online, self.period_s = read_online_times(online, self.period_s, notes)
            for note in notes:
                warn(note)
        checks.instance("Availability's online", online, Mapping, "a file, or a dict such as {0: [(0, 60), (90, 120)]}")
        self.online = {site: _checked(site, intervals, self.period_s) for site, intervals in online.items()}

    @staticmethod
    def daily(start_s: Quantity, online_s: Quantity, *, period_s: float = DAY_S, keep_state: bool = False) -> Fault:
        """Every client is online for `online_s` from `start_s` each day. A distribution is drawn once for each."""
        return _Daily(start_s, online_s, period_s, keep_state)

    def named_sites(self) -> Sequence[Site]:
        return list(self.online)

    def effects(self, stage: Stage) -> Iterable[Effect]:
        by_node: dict[int, list[Spell]] = {}
        for site, intervals in self.online.items():
            for node in stage.present([site]):
                by_node.setdefault(node, []).extend(intervals)
        return [_down(node, intervals, self.period_s, self.keep_state) for node, intervals in sorted(by_node.items())]

    def __repr__(self) -> str:
        intervals = sum(map(len, self.online.values()))
        settings = f"period_s={self.period_s}, keep_state={self.keep_state}"
        return f"Availability({intervals} intervals of {len(self.online)} sites, {settings})"


class _Daily(Fault):
    def __init__(self, start_s: Quantity, online_s: Quantity, period_s: float, keep_state: bool) -> None:
        self.start_s, self.online_s = as_distribution("start_s", start_s), as_distribution("online_s", online_s)
        self.period_s, self.keep_state = checks.positive("period_s", period_s), checks.flag("keep_state", keep_state)

    def effects(self, stage: Stage) -> Iterable[Effect]:
        for node in stage.present(None):
            rng = stage.rng("availability", node)
            start_s, online_s = (float(each.quantile(rng.random())) for each in (self.start_s, self.online_s))
            yield _down(node, [(start_s, start_s + online_s)], self.period_s, self.keep_state)

    def __repr__(self) -> str:
        return f"Availability.daily({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


def _checked(site: Site, intervals: Any, period_s: float | None) -> list[Spell]:
    name, found = f"the availability of {site!r}", []
    for interval in checks.listed(name, intervals, "[(0, 60)]"):
        if not isinstance(interval, Iterable) or len(pair := tuple(interval)) != 2:
            raise SettingError(f"{name} must be a list of (start_s, end_s) pairs, not {intervals!r}")
        start_s = checks.non_negative(f"a start in {name}", pair[0])
        end_s = checks.non_negative(f"an end in {name}", pair[1], allow_inf=True)
        if period_s is not None and start_s >= period_s:
            raise SettingError(f"{name} has a start at {start_s:g} s, which is not within period_s ({period_s:g})")
        if end_s < start_s:
            if period_s is None:
                raise SettingError(f"{name} has an end ({end_s:g}) before its start ({start_s:g}), and no period_s")
            end_s += period_s
        found.append((start_s, end_s))
    return found


def _down(node: int, online: list[Spell], period_s: float | None, keep_state: bool) -> Down:
    offline = _gaps(online, math.inf) if period_s is None else _repeated(online, period_s)
    return Down(node, "pause" if keep_state else "crash", offline)


def _gaps(intervals: Iterable[Spell], until_s: float) -> list[Spell]:
    gaps, reached_s = [], 0.0
    for start_s, end_s in [*sorted(each for each in intervals if each[1] > each[0]), (until_s, until_s)]:
        if start_s > reached_s:
            gaps.append((reached_s, start_s))
        reached_s = max(reached_s, end_s)
    return gaps


def _repeated(online: list[Spell], period_s: float) -> Iterator[Spell]:
    """The gaps of every period. One that spans a period's end is a single spell."""
    if any(end_s - start_s >= period_s for start_s, end_s in online):
        return
    folded = [(start_s % period_s, end_s - start_s // period_s * period_s) for start_s, end_s in online]
    gaps = _gaps([*folded, *((0.0, end_s - period_s) for _, end_s in folded)], period_s)
    if gaps == [(0, period_s)]:
        yield 0.0, math.inf
    elif gaps:
        if gaps[0][0] == 0 and gaps[-1][1] == period_s:
            yield gaps[0]
            gaps = [*gaps[1:-1], (gaps[-1][0], period_s + gaps[0][1])]
        for cycle in itertools.count():
            yield from ((cycle * period_s + start_s, cycle * period_s + end_s) for start_s, end_s in gaps)
