"""The rows of the metrics, on their way to the folder."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from desim.trace import schema

_PART_ROWS = 2**14


class Rows:
    """`own` lists the user's measures, and may grow."""

    def __init__(
        self, label: str, sites: Sequence[str], own: list[str], sink: Callable[[pa.Table], None] | None
    ) -> None:
        self._label, self._sites, self._own, self._sink = label, sites, own, sink
        self._rows: list[tuple[int, int, float, dict[str, float]]] = []

    def add(self, node: int, round: int, time_s: float, values: dict[str, float]) -> None:
        self._rows.append((node, round, time_s, values))
        if len(self._rows) >= _PART_ROWS:
            self.flush()

    def flush(self) -> None:
        rows, self._rows = self._rows, []
        if rows and self._sink is not None:
            nodes, rounds, times_s, values = zip(*rows, strict=True)
            columns: dict[str, Any] = {"algorithm": [self._label] * len(rows), "client": nodes, "round": rounds}
            columns |= {"site": [self._sites[node] for node in nodes], "time_s": times_s}
            columns |= {name: [each.get(name) for each in values] for name in set().union(*values)}
            self._sink(schema.table(schema.with_measures(schema.METRICS, self._own), columns))
