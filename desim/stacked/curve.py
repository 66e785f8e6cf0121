"""The curve, from reports that come round by round. Its points are written in order of time."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.measure.curve import Curve
from desim.measure.results import COINCIDING_ROUNDS
from desim.stacked.columns import Backlog, Columns
from desim.stacked.limits import NotExact
from desim.trace import schema

_PART_ROWS = 2**15
Work = Callable[[Array], tuple[Array, Array]]  # The bytes sent and the gradients computed by each of some times.


class StackedCurve:
    """`start` has the scores of the `measured` clients until they report. `own` lists the user's measures."""

    def __init__(
        self,
        label: str,
        clients: int,
        measured: Sequence[int],
        start: Columns,
        own: list[str],
        sink: Callable[[pa.Table], None] | None,
    ) -> None:
        self._label, self._own, self._sink = label, own, sink
        self._curve, self._built_in = Curve(clients, measured, {}), [name for name in start if name not in own]
        self._slots = np.arange(1, len(measured) + 1)
        self._reports = Backlog("time_s", {"time_s": np.float64(0), "slot": np.int64(0)})
        self._parts: list[Columns] = []
        self._rounds, self._first_s = [0], [0.0]  # When each round was first reported.
        self._coinciding = 0
        self.add(np.zeros(len(measured)), start)

    def reach(self, round: int, time_s: float) -> None:
        """The first report of a round."""
        self._coinciding = self._coinciding + 1 if time_s == self._first_s[-1] else 1
        if self._coinciding > (COINCIDING_ROUNDS if time_s else 1):
            raise NotExact("its rounds take no time")
        self._rounds.append(round)
        self._first_s.append(time_s)

    def add(self, time_s: Array, scores: Mapping[str, Array], *, is_server: bool = False) -> None:
        for name in scores:
            self._reports.widen(name, np.float64(np.nan))
        self._reports.add(len(time_s), {"time_s": time_s, "slot": 0 if is_server else self._slots, **scores})

    def write(self, before_s: float, work: Work, end_s: float | None = None) -> Columns:
        """The points before a time. With `end_s` they are the last, and one at that time ends them."""
        reports = self._reports.take(before_s)
        times_s = np.unique(reports["time_s"])
        if end_s is not None:
            times_s = np.append(times_s[times_s < end_s], end_s)
        sent, computed = work(times_s)
        if not len(times_s):
            return {}
        names = [*self._built_in, *self._own]
        values = np.column_stack([reports.get(name, np.full(len(reports["slot"]), np.nan)) for name in names])
        points = np.searchsorted(times_s, reports["time_s"])
        columns = self._curve.take_stacked(names, len(times_s), points, reports["slot"], values)
        reached = np.searchsorted(self._first_s, times_s, side="right") - 1
        columns |= {"time_s": times_s, "round": np.take(self._rounds, reached), "bytes": sent, "gradients": computed}
        columns["clients_up"] = np.full(len(times_s), self._curve.clients_up)
        del self._rounds[: reached[-1]], self._first_s[: reached[-1]]
        if self._parts and (self._parts[-1].keys() != columns.keys() or self._held_rows >= _PART_ROWS):
            self.flush()
        self._parts.append(columns)
        return columns

    @property
    def _held_rows(self) -> int:
        return sum(len(part["time_s"]) for part in self._parts)

    def flush(self) -> None:
        rows, parts, self._parts = self._held_rows, self._parts, []
        if rows and self._sink is not None:
            columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            columns["algorithm"] = pa.repeat(self._label, rows)
            self._sink(schema.table(schema.with_measures(schema.CURVE, self._own), columns))
