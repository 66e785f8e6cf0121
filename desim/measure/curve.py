"""The one answer to "how good was it at this time".

Once a server has reported, it is the server's latest model. Otherwise, and for a column that the server lacks, it is
the mean over the measured clients that are up, each at its latest model.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from desim.arrays import Array

Scores = Mapping[str, float]  # By column. One that is absent or NaN was not measured.

CLIENTS_OWN = {"client_loss": "loss", "client_accuracy": "accuracy"}  # The clients' mean, even beside a server.
_OTHER_THAN_MEAN = {"worst_accuracy": np.fmin, "epsilon": np.fmax}
_POINTS_AT_ONCE = 64
_ROUNDING = 1e-12
_NOTHING: Scores = {}


def meets(column: str, values: Any, target: float) -> Any:
    """Whether a loss or accuracy is at its target. How a mean was rounded must not decide that."""
    return values >= target - _ROUNDING if column == "accuracy" else values <= target + abs(target) * _ROUNDING


class Curve:
    """Is told, in order, what changed and where the points lie. `take` then works many points out at once.

    Nodes go by number, and the server's is `clients`. Until it reports, a `measured` client has the scores `start`.
    """

    def __init__(self, clients: int, measured: Sequence[int], start: Scores) -> None:
        self._server, self._up, self.clients_up = clients, [True] * clients, clients
        self._slot = {node: slot for slot, node in enumerate([clients, *measured])}
        self._latest = [_NOTHING, *[start] * len(measured)]
        self._changes = [(0, slot, scores) for slot, scores in enumerate(self._latest)]  # Before which point, and what.
        self._clients_up: list[int] = []  # At each point that has yet to be taken.
        self._counted = np.empty((len(self._latest), 0))  # Slots × columns, at the last point that was taken.

    def __len__(self) -> int:
        return len(self._clients_up)

    @property
    def has_server(self) -> bool:
        return self._latest[0] is not _NOTHING

    def latest(self, node: int) -> Scores:
        return self._latest[self._slot[node]]

    def report(self, node: int, scores: Scores) -> None:
        """The scores are not read until `take`, so they may be filled in meanwhile."""
        slot = self._slot[node]
        self._latest[slot] = scores
        if node == self._server or self._up[node]:
            self._changes.append((len(self._clients_up), slot, scores))

    def set_up(self, client: int, up: bool) -> None:
        self.clients_up += up - self._up[client]
        self._up[client] = up
        if (slot := self._slot.get(client)) is not None:
            self._changes.append((len(self._clients_up), slot, self._latest[slot] if up else _NOTHING))

    def is_up(self, client: int) -> bool:
        return self._up[client]

    def mark(self) -> None:
        """A point, after all that was told so far."""
        self._clients_up.append(self.clients_up)

    def take(self, names: Sequence[str]) -> dict[str, Array]:
        """The columns of the points marked since the last call. `names` may grow from call to call, at its end."""
        count, changes = len(self), self._changes
        points, slots = (np.array([change[part] for change in changes], dtype=int) for part in (0, 1))
        values = np.array([[scores.get(name, np.nan) for _, _, scores in changes] for name in names]).T
        columns = self.take_stacked(names, count, points, slots, values.reshape(len(changes), len(names)))
        columns["clients_up"], self._clients_up = np.array(self._clients_up, dtype=np.int64), []
        self._changes = [(0, slot, scores) for _, slot, scores in changes[np.searchsorted(points, count) :]]
        return columns

    def take_stacked(
        self, names: Sequence[str], count: int, points: Array, slots: Array, values: Array
    ) -> dict[str, Array]:
        """The scores at the next `count` points, from changes in order: each has the first point that it counts in,
        a slot (the server's is 0, and the measured clients' follow), and a row of `values`."""
        if (new := len(names) - self._counted.shape[1]) > 0:
            self._counted = np.hstack([self._counted, np.full((len(self._counted), new), np.nan)])
        servers, clients = np.empty((2, count, len(names)))
        for first in range(0, count, _POINTS_AT_ONCE):
            last = min(first + _POINTS_AT_ONCE, count)
            part = slice(*np.searchsorted(points, [first, last]))
            results = self._advance(last - first, points[part] - first, slots[part], values[part], names)
            servers[first:last], clients[first:last] = results
        columns = dict(zip(names, np.where(np.isnan(servers), clients, servers).T, strict=True))
        return columns | {own: clients[:, names.index(name)] for own, name in CLIENTS_OWN.items() if name in names}

    @np.errstate(all="ignore")
    def _advance(
        self, count: int, points: Array, slots: Array, values: Array, names: Sequence[str]
    ) -> tuple[Array, Array]:
        """The server's scores and the clients' at each point. A running sum would lose a small loss after a large."""
        changed = np.union1d([0], slots)
        pool = np.vstack([self._counted[changed], values])
        held = np.tile(np.arange(len(changed)), (count, 1))  # Points × changed slots: which row of the pool counts.
        np.maximum.at(held, (points, np.searchsorted(changed, slots)), np.arange(len(changed), len(pool)))
        held = np.maximum.accumulate(held)
        self._counted[changed] = pool[held[-1]]
        moving, still = held[:, 1:].T, np.delete(self._counted, changed, axis=0)
        known = ~np.isnan(pool)
        total = np.where(known, pool, 0).take(moving, axis=0).sum(axis=0) + np.nansum(still, axis=0)
        clients = total / (known.take(moving, axis=0).sum(axis=0) + (~np.isnan(still)).sum(axis=0))
        for column, name in enumerate(names):
            if (extreme := _OTHER_THAN_MEAN.get(name)) is not None:
                of_still = extreme.reduce(still[:, column], initial=np.nan)
                clients[:, column] = extreme.reduce(pool[moving, column], initial=of_still)
        return pool[held[:, 0]], clients
