"""Applies aggregators: it keeps from them what no honest node sends, and counts how often too little is left."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.client.aggregators import Aggregator
from desim.errors import AlgorithmError

_STARVED_SHARE = 0.2  # Of all merges. Beyond this, it shapes the result.


def checked(name: str, rule: Any) -> Aggregator:
    checks.instance(name, rule, Aggregator, "a ds.Aggregator, such as ds.TrimmedMean(1) or ds.Median()")
    return rule


class Merging:
    """The honest nodes of a run share one. `rule` is the algorithm's own."""

    def __init__(self, rule: object) -> None:
        self.rule = rule if isinstance(rule, Aggregator) else None  # A user's class may mean a leader by that name.
        self._merges = self._starved = 0
        self._starved_rule = self.rule

    def merge(self, rule: Aggregator, values: Sequence[Any], weights: Sequence[float] | Array, own: Any) -> Any:
        """In the form of `own`."""
        held = np.array(own, None if np.asarray(own).dtype.kind == "f" else float)
        if odd := [np.shape(value) for value in values if np.shape(value) != held.shape]:
            raise AlgorithmError(f"an aggregator needs values of the node's own shape, {held.shape}, not {odd[0]}")
        rows, flat = np.array(values, held.dtype).reshape(len(values), held.size), held.ravel()
        if not _is_tame(flat[None])[0]:  # The node itself has diverged, which must not be hidden.
            return held[()]
        shares, tame, reduced = np.asarray(weights, float), _is_tame(rows), rule
        if not tame.all():
            rows, shares, reduced = rows[tame], shares[tame], rule._having_caught(int((~tame).sum()))
        self._merges += 1
        if len(rows) < max(1, reduced.fewest) or not shares.sum() > 0:
            self._starved, self._starved_rule = self._starved + 1, rule
            return held[()]
        merged = reduced.combine(rows, shares / shares.sum(), flat)
        if merged is None or np.shape(merged) != flat.shape:
            found = "None" if merged is None else f"one of shape {np.shape(merged)}"
            raise AlgorithmError(
                f"{type(rule).__name__}.combine must return an array of shape {flat.shape}, not {found}"
            )
        return np.array(merged, held.dtype).reshape(held.shape)[()]

    def health(self, rounds: int) -> dict[str, str]:
        if self.rule is not None and not self._merges and rounds:
            return {
                "aggregator": f"{self.rule} was never applied. It acts in inbox.mix and client.aggregate, "
                "once messages arrive."
            }
        if self._starved > _STARVED_SHARE * self._merges:
            return {
                "aggregator": f"{self._starved_rule} had too few values in {self._starved / self._merges:.0%} of its "
                "merges, so the node kept what it had. Allow for fewer liars, add links, or lose fewer messages."
            }
        return {}


def _is_tame(rows: Array) -> Array:
    """Finite, and small enough that squared distances between such rows are."""
    with np.errstate(all="ignore"):
        return np.einsum("ij,ij->i", rows, rows) < np.finfo(rows.dtype).max / 4
