"""Links that work during recorded contacts."""

from collections.abc import Iterator, Sequence

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.network.topology import LinkChange, TimedTopology, site_names


class Contacts(TimedTopology):
    """The link `src[k]` → `dst[k]` works from `start_s[k]` until just before `end_s[k]`."""

    def __init__(
        self, sites: Sequence[str], src: Array, dst: Array, start_s: Array, end_s: Array, step_s: float = 20.0
    ) -> None:
        self.sites, self.clients = site_names(sites), len(sites)
        self.step_s = checks.positive("step_s", step_s)
        merged: list[list[float]] = []
        for source, target, start, end in sorted(np.column_stack([src, dst, start_s, end_s]).tolist()):
            if source == target or end <= start:
                continue
            if merged and merged[-1][:2] == [source, target] and start <= merged[-1][3]:
                merged[-1][3] = max(merged[-1][3], end)
            else:
                merged.append([source, target, start, end])
        columns = np.array(merged, dtype=float).reshape(-1, 4).T
        self.src, self.dst = columns[:2].astype(np.int64)
        self.start_s, self.end_s = columns[2:]

    def links_at(self, time_s: float, seed: int) -> tuple[Array, Array]:
        working = (self.start_s <= time_s) & (time_s < self.end_s)
        return self.src[working], self.dst[working]

    def changes(self, seed: int) -> Iterator[LinkChange]:
        times_s, count = np.concatenate([self.start_s, self.end_s]), len(self.src)
        for change in np.argsort(times_s, kind="stable").tolist():
            yield float(times_s[change]), int(self.src[change % count]), int(self.dst[change % count]), change < count

    def __repr__(self) -> str:
        return f"{len(self.src)} directed contacts among {self.clients} sites"
