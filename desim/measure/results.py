"""A run's curve as it grows: its rows, whether it has met the target, and its last point."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.measure.curve import Curve, Scores, meets
from desim.trace import schema

COINCIDING_ROUNDS = 8  # Deadlines can end a few rounds at one instant, in a run whose rounds do take time.
_PART_ROWS = 2**15
_POINTS_HELD = 2**10


class Moment(NamedTuple):
    """A time, the latest round that was reported by then, and the work done by then."""

    time_s: float
    round: int
    bytes: int
    gradients: int


class Results:
    """`own` lists the user's measures, and may grow.

    `score` must fill in all the scores that were handed over, and say whether the run goes on.
    """

    def __init__(
        self,
        label: str,
        clients: int,
        measured: Sequence[int],
        start: Scores,
        own: list[str],
        stop_accuracy: float | None,
        score: Callable[[], bool],
        sink: Callable[[pa.Table], None] | None,
    ) -> None:
        self._label, self._server, self._own, self._score, self._sink = label, clients, own, score, sink
        self.curve, self._measured = Curve(clients, measured, start), measured
        self._built_in = [name for name in start if name not in own]
        self._moments: list[Moment] = []
        self._parts: list[dict[str, Array]] = []
        self._rows = 0
        self._target, self._met = stop_accuracy, dict[str, Array]()
        # The accuracy that the clients must gain, in sum, before the target can be met. Until they may have, models
        # wait to be scored in one batch.
        self._shortfall = 0.0

    def report(self, node: int, scores: Scores) -> None:
        if self._target is not None:
            self._shortfall -= math.inf if node == self._server else 1 - self.curve.latest(node).get("accuracy", 0)
        self.curve.report(node, scores)

    def set_up(self, client: int, up: bool) -> None:
        self._shortfall = 0.0
        self.curve.set_up(client, up)

    def mark(self, moment: Moment) -> bool:
        """Add a point. True if it meets the target; it is then the last, and `finish` writes it."""
        due = self._target is not None and not self._shortfall > 0
        if (due or len(self._moments) >= _POINTS_HELD) and not self._score():
            return False
        self.curve.mark()
        self._moments.append(moment)
        if due or len(self._moments) > _POINTS_HELD:
            columns = self._take()
            if self._target is not None:
                accuracy = columns["accuracy"][-1]
                if meets("accuracy", accuracy, self._target):
                    self._met = {name: column[-1:] for name, column in columns.items()}
                    columns = {name: column[:-1] for name, column in columns.items()}
                counting = sum(map(self.curve.is_up, self._measured))
                self._shortfall = counting * (self._target - accuracy) - 1e-6
            self._keep(columns)
        return bool(self._met)

    def finish(self, moment: Moment, *, has_result: bool) -> dict[str, Any]:
        """Add the last point, and return what was measured of it."""
        self.curve.mark()
        self._moments.append(moment)
        columns = self._take()
        for name in columns.keys() - {*Moment._fields, "clients_up"}:
            if not has_result:
                columns[name][-1] = np.nan
            elif name in self._met:  # Newer models that fell between evaluations must not undo it.
                columns[name][-1] = self._met[name][0]
        self._keep(columns)
        return {name: column[-1].item() for name, column in columns.items() if not np.isnan(column[-1])}

    def _take(self) -> dict[str, Array]:
        moments, self._moments = self._moments, []
        columns = dict(zip(Moment._fields, map(np.array, zip(*moments, strict=True)), strict=True))
        return columns | self.curve.take([*self._built_in, *self._own])

    def _keep(self, columns: dict[str, Array]) -> None:
        if self._parts and self._parts[-1].keys() != columns.keys():
            self.flush()
        self._parts.append(columns)
        self._rows += len(columns["time_s"])
        if self._rows >= _PART_ROWS or len(self._parts) >= _PART_ROWS // 8:
            self.flush()

    def flush(self) -> None:
        parts, rows, self._parts, self._rows = self._parts, self._rows, [], 0
        if rows and self._sink is not None:
            columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            columns["algorithm"] = np.full(rows, self._label, dtype=object)
            self._sink(schema.table(schema.with_measures(schema.CURVE, self._own), columns))
