"""Means over seeds, with confidence intervals."""

import pandas as pd

CONFIDENCE = 0.95


def over_seeds(table: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """``mean``, ``low``, ``high`` and ``seeds`` for each group. Student's t; one seed gives no interval."""
    from scipy.special import stdtrit

    groups = table[column].astype(float).groupby([table[key] for key in keys], sort=False, dropna=False)
    result = groups.agg(mean="mean", sem="sem", seeds="count")
    margin = result.pop("sem") * stdtrit(result["seeds"] - 1, (1 + CONFIDENCE) / 2)
    result.insert(1, "low", result["mean"] - margin)
    result.insert(2, "high", result["mean"] + margin)
    return result.reset_index()
