"""Brings features to a common scale and fills their gaps, by public bounds or from the records themselves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError
from desim.files.names import some

Bounds = tuple[float, float] | Mapping[str, tuple[float, float]]


def rescale(
    train: Array, test: Array, columns: Sequence[str | None], standardize: bool, bounds: Bounds | None
) -> list[str]:
    """In place, and never from the test set. Gives a sentence for each step that read all training records.

    `columns` has the name of each feature of a table, or None where it marks a category. Without any, all are numbers.
    """
    numbers = np.array([name is not None for name in columns]) if columns else np.ones(train.shape[1:], dtype=bool)
    low, high = _limits(bounds, columns, numbers)
    bounded = ~np.isnan(low)
    if bounded.any():
        for part in (train, test):
            part -= np.where(bounded, low / 2 + high / 2, 0)
            part /= np.where(bounded, high / 2 - low / 2, 1)
            part[np.isnan(part) & bounded] = 0
    gaps, free = np.isnan(train), numbers & ~bounded
    if gaps.any() or np.isnan(test).any():
        known_mean = np.nansum(train, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
        for part in (train, test):
            np.copyto(part, known_mean, where=np.isnan(part))
    breaches = []
    if standardize and free.any():
        mean, spread = train.mean(axis=0, dtype=float), train.std(axis=0, dtype=float)
        spread[np.ptp(train, axis=0) == 0] = 1
        mean[~free], spread[~free] = 0, 1
        for part in (train, test):
            part -= mean
            part /= spread
        names, example = _described(columns, free)
        breaches.append(
            f"Standardizing {names} used all clients' records without noise. Give public limits, as in {example}, "
            "or pass standardize=False."
        )
    if gaps.any():
        names, example = _described(columns, np.asarray(gaps.any(axis=0)))
        breaches.append(
            f"Gaps in {names} were filled with the mean of all clients' records. Pass {example}, or missing='drop'."
        )
    return breaches


def _described(columns: Sequence[str | None], chosen: Array) -> tuple[str, str]:
    """The chosen features, and how to give them bounds."""
    if not columns:
        return "the features", "bounds=(low, high)"
    names = [str(name) for name, taken in zip(columns, chosen, strict=True) if taken]
    return some(names, repr), f"bounds={{{names[0]!r}: (low, high)}}"


def _limits(bounds: Bounds | None, columns: Sequence[str | None], numbers: Array) -> tuple[Array, Array]:
    """Each feature's low and high bound, or NaN."""
    low, high = np.full((2, *numbers.shape), np.nan)
    if isinstance(bounds, Mapping):
        if not columns:
            raise SettingError("only a table has columns to name in bounds=: give one pair (low, high) for all")
        known = {name: position for position, name in enumerate(columns) if name is not None}
        in_any_case = {name.casefold(): name for name in known}
        for name, pair in bounds.items():
            meant = name if name in known else in_any_case.get(str(name).casefold(), str(name))
            position = known[checks.choice("feature column of numbers", meant, known)]
            low[position], high[position] = _pair(f"the bounds of {name!r}", pair)
    elif bounds is not None:
        low[numbers], high[numbers] = _pair("bounds", bounds)
    return low, high


def _pair(what: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        low = high = np.nan
    if isinstance(pair, str) or not -np.inf < low < high < np.inf:
        raise SettingError(f"{what} must be two finite numbers (low, high), the lower first, not {pair!r}")
    return low, high
