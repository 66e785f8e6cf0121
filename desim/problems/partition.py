"""A data set's rows, client by client."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.data.dataset import PADDING, Dataset
from desim.data.splits import GivenSplit, as_split
from desim.errors import SettingError
from desim.problems.base import NO_LABELS
from desim.seeds import stream


def check_data(
    data: Dataset, split: GivenSplit, batch_size: int | None, held_out: float, *, sequences: bool = False
) -> None:
    checks.instance("data", data, Dataset, "a data set, such as ds.digits() or ds.dataset(features, targets)")
    if not sequences and np.ndim(data.targets) > 1:
        raise SettingError(
            f"{data.name} has several targets a record, which only ds.Neural takes. "
            "For one-hot targets, pass targets.argmax(axis=1)"
        )
    as_split(split, data)
    if batch_size is not None:
        checks.count("batch_size", batch_size)
    if held_out != 0:
        checks.fraction("held_out", held_out, allow_one=False)


class Partition:
    """Who trains on which rows, who holds which out, and what each row weighs in the global loss."""

    def __init__(self, data: Dataset, split: GivenSplit, sites: Sequence[str], seed: int, held_out: float = 0) -> None:
        self.data = data
        self.rows = as_split(split, data).divide(data, sites, seed)
        self.held_out = [rows[:0] for rows in self.rows]
        if held_out:
            rng = stream(seed, "held out")
            for client, rows in enumerate(self.rows):  # One at least is held out, unless it is the only one.
                count = min(max(1, round(held_out * len(rows))), len(rows) - 1)
                self.held_out[client], self.rows[client] = map(np.sort, np.split(rng.permutation(rows), [count]))
        self.records = np.array([len(rows) for rows in self.rows])
        self.weights = np.zeros(len(data.targets))
        for rows in self.rows:
            self.weights[rows] = 1 / (len(rows) * len(self.rows))

    def flipped(self, targets: Array) -> Array:
        if self.data.classes is None:
            raise SettingError(NO_LABELS)
        return np.where(targets == PADDING, targets, len(self.data.classes) - 1 - targets)

    def class_counts(self) -> dict[str, Array]:
        classes = self.data.classes
        if classes is None or self.data.targets.ndim > 1:
            return {}
        counts = np.array([np.bincount(self.data.targets[rows], minlength=len(classes)) for rows in self.rows])
        return dict(zip(classes, counts.T, strict=True))

    def facts(self, padding: int | None = PADDING) -> dict[str, Any]:
        if self.data.classes is None or not len(self.data.test_targets):
            return {}
        targets = self.data.test_targets[self.data.test_targets != padding]
        return {"chance_accuracy": float(np.bincount(targets).max() / len(targets))}
