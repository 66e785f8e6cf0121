"""Links between moving radios."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from desim import checks
from desim.arrays import Array
from desim.distributions import Quantity, as_distribution
from desim.errors import SettingError
from desim.network.topology import LinkChange, TimedTopology, check_size
from desim.seeds import stream

_MOST_CROSSINGS = 10_000  # Each leg of a walk is drawn and kept.


class RandomWaypoint(TimedTopology):
    """Each client walks to a random point of a square with sides of `area_m`, pauses, and picks the next.

    A client reaches those within its own `range_m`, so unequal ranges give one-way links. Links are updated every
    `step_s`. Speed and pause may be distributions, drawn for each leg.
    """

    def __init__(
        self,
        clients: int,
        *,
        area_m: float = 500.0,
        range_m: float | Sequence[float] = 150.0,
        speed_mps: Quantity = 1.5,
        pause_s: Quantity = 0.0,
        step_s: float = 1.0,
    ) -> None:
        self.clients = checks.count("clients", clients)
        check_size(clients, clients)
        self.area_m = checks.between("area_m", area_m, 1e-9, 1e15)
        self.step_s = checks.between("step_s", step_s, 1e-9, 1e15)
        ranges = np.atleast_1d(range_m).tolist()
        if len(ranges) not in (1, clients):
            raise SettingError(f"range_m has {len(ranges)} values for {clients} clients")
        self.range_m = np.broadcast_to([checks.non_negative("range_m", value) for value in ranges], clients)
        check_size(clients, int(clients**2 * min(1, math.pi * (self.range_m.max() / area_m) ** 2)))
        self.speed_mps, self.pause_s = as_distribution("speed_mps", speed_mps), as_distribution("pause_s", pause_s)
        if float(self.speed_mps.quantile(0.5)) * step_s > _MOST_CROSSINGS * area_m:
            raise SettingError(
                f"at speed_mps={speed_mps}, a client crosses area_m={area_m:g} over {_MOST_CROSSINGS:,} times in one "
                f"step_s={step_s:g}. Check their units"
            )
        self._walks: dict[int, list[_Walk]] = {}

    def positions(self, time_s: float, seed: int = 0) -> Array:
        """Each client's two coordinates in metres."""
        return np.array([walk.at(time_s) for walk in self._walks_of(seed)])

    def waypoints(self, until_s: float, seed: int) -> list[tuple[int, float, float, float]]:
        return [
            (client, time_s, *walk.at(time_s))
            for client, walk in enumerate(self._walks_of(seed))
            for time_s in walk.turns_s(until_s)
        ]

    def _walks_of(self, seed: int) -> list["_Walk"]:
        if seed not in self._walks:
            self._walks = {seed: [_Walk(self, stream(seed, "walk", client)) for client in range(self.clients)]}
        return self._walks[seed]

    def links_at(self, time_s: float, seed: int) -> tuple[Array, Array]:
        positions = self.positions(math.floor(time_s / self.step_s + 1e-9) * self.step_s, seed)
        pairs = KDTree(positions).query_pairs(self.range_m.max(), output_type="ndarray")
        src, dst = np.concatenate([pairs, pairs[:, ::-1]]).T
        reached = np.linalg.norm(positions[src] - positions[dst], axis=1) <= self.range_m[src]
        return src[reached], dst[reached]

    def changes(self, seed: int) -> Iterator[LinkChange]:
        before: set[tuple[int, int]] = set()
        for tick in itertools.count():
            time_s = tick * self.step_s
            src, dst = self.links_at(time_s, seed)
            now = set(zip(src.tolist(), dst.tolist(), strict=True))
            yield from ((time_s, src, dst, (src, dst) in now) for src, dst in sorted(now ^ before))
            yield time_s, 0, 0, False  # Keeps time, so that a reader never waits for a change that may not come.
            before = now

    def __repr__(self) -> str:
        ranges = f"{self.range_m.min():g} to {self.range_m.max():g}"
        return (
            f"RandomWaypoint({self.clients}, area_m={self.area_m:g}, range_m={ranges}, "
            f"speed_mps={self.speed_mps}, pause_s={self.pause_s}, step_s={self.step_s:g})"
        )


class _Walk:
    """One client's waypoints, drawn as far ahead as they are asked for."""

    def __init__(self, model: RandomWaypoint, rng: np.random.Generator) -> None:
        self._model, self._rng = model, rng
        self._times_s, self._points = [0.0], [self._anywhere()]

    def _anywhere(self) -> complex:
        return complex(*self._rng.uniform(0, self._model.area_m, 2))

    def turns_s(self, until_s: float) -> list[float]:
        """When it set out or arrived, and `until_s`."""
        self.at(until_s)
        return sorted({*self._times_s[: bisect_right(self._times_s, until_s)], until_s})

    def at(self, time_s: float) -> tuple[float, float]:
        while self._times_s[-1] <= time_s:
            goal, speed_mps = self._anywhere(), self._model.speed_mps.quantile(self._rng.random())
            arrival_s = self._times_s[-1] + (abs(goal - self._points[-1]) / speed_mps if speed_mps else math.inf)
            self._times_s += [arrival_s, arrival_s + self._model.pause_s.quantile(self._rng.random())]
            self._points += [goal, goal]
        leg = bisect_right(self._times_s, time_s)
        covered = (time_s - self._times_s[leg - 1]) / (self._times_s[leg] - self._times_s[leg - 1])
        point = self._points[leg - 1] + covered * (self._points[leg] - self._points[leg - 1])
        return point.real, point.imag
