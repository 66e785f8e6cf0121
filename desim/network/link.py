"""What one direction of a link does to a message."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

from desim import checks
from desim.distributions import Quantity, as_quantity
from desim.errors import SettingError


@dataclass(frozen=True)
class GilbertElliott:
    """Loss in bursts. Per message (or packet), good turns bad with `p_bad`, and bad turns good with `p_good`.

    Each link has its own state, which starts in the chain's stationary distribution.
    """

    p_bad: float
    p_good: float
    loss_bad: float = 1.0
    loss_good: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            checks.probability(f"GilbertElliott's {name}", value)

    @property
    def bad_share(self) -> float:
        return self.p_bad / (self.p_bad + self.p_good) if self.p_bad else 0.0


@dataclass(frozen=True)
class Link:
    """One direction of a link; by default a perfect one.

    Messages take turns at `bandwidth_bps`, and then travel for `latency_s`. With `packet_bytes`, `loss` strikes each
    packet of that size, and a message needs all of its packets.
    """

    latency_s: Quantity = 0.0
    loss: float | GilbertElliott = 0.0
    bandwidth_bps: float = math.inf
    packet_bytes: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "latency_s", as_quantity("latency_s", self.latency_s))
        if not isinstance(self.loss, GilbertElliott):
            checks.probability("loss", self.loss)
        checks.positive("bandwidth_bps", self.bandwidth_bps, allow_inf=True)
        if self.packet_bytes is not None:
            checks.count("packet_bytes", self.packet_bytes)

    def at(self, time_s: float) -> "Link":
        return self

    def next_change_s(self, time_s: float) -> float:
        return math.inf

    def all_links(self) -> list["Link"]:
        return [self]


class LinkSchedule:
    """A link whose settings change: `{from_s: Link}`, starting at 0. A message meets those of the time it is sent."""

    def __init__(self, links: Mapping[float, Link]) -> None:
        checks.instance("a LinkSchedule's argument", links, Mapping, "a dict from seconds to ds.Link")
        self._times_s = sorted(checks.non_negative("a LinkSchedule's time", time_s) for time_s in links)
        if not self._times_s or self._times_s[0] != 0:
            raise SettingError("a LinkSchedule needs a link for time 0")
        self._links = [links[time_s] for time_s in self._times_s]
        for link in self._links:
            checks.instance("each entry of a LinkSchedule", link, Link, "a ds.Link")

    def at(self, time_s: float) -> Link:
        return self._links[bisect_right(self._times_s, time_s) - 1]

    def next_change_s(self, time_s: float) -> float:
        position = bisect_right(self._times_s, time_s)
        return self._times_s[position] if position < len(self._times_s) else math.inf

    def all_links(self) -> list[Link]:
        return list(self._links)

    def __repr__(self) -> str:
        return f"LinkSchedule({dict(zip(self._times_s, self._links, strict=True))})"
