"""What is measured of each model by itself."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from desim import blame, checks
from desim.arrays import Array
from desim.constraints.rows import violations
from desim.errors import DesimError
from desim.measure.evaluation import Metric
from desim.measure.report import Report
from desim.problems.base import Objective
from desim.trace.schema import HELD_OUT

# From models, one a row, and their round to columns of the metrics. A column that means nothing here is None.
# A row ends in its model's statistics, if there are any.
Score = Callable[[Objective, Array, int], Mapping[str, Array | None]]

_DEAR_FLOPS = 1e6


class MeasureError(DesimError):
    """One of the user's metrics raised, or gave no number."""


def _training(objective: Objective, models: Array, round: int) -> dict[str, Array]:
    return {"loss": objective.losses(models, round)}


def _testing(objective: Objective, models: Array, round: int) -> dict[str, Array | None]:
    return dict(zip(("test_loss", "accuracy"), objective.test_scores(models), strict=True))


def _feasibility(objective: Objective, models: Array, round: int) -> dict[str, Array]:
    return {"violation": violations(objective.constraint, models[:, : len(objective.initial_model)])}


def _users(name: str, metric: Metric, models: Array) -> Array:
    try:  # Each gets a copy, so that none can change what the others see.
        return np.array([checks.measured("its result", metric(model.copy())) for model in models])
    except Exception as error:
        raise MeasureError(f"the metric {name!r} failed: {blame.describe(error)}") from error


SCORES: list[Score] = [_training, _testing, _feasibility]


def score_columns(objective: Objective, metrics: Mapping[str, Metric], models: Array, round: int) -> dict[str, Array]:
    scores = (measure(objective, models, round) for measure in SCORES)
    columns = {name: column for each in scores for name, column in each.items() if column is not None}
    weights = models[:, : len(objective.initial_model)]
    return columns | {name: _users(name, metric, weights) for name, metric in metrics.items()}


def score(
    objective: Objective, metrics: Mapping[str, Metric], reports: list[Report], round: int, honest: Sequence[int]
) -> None:
    models = [report.state for report in reports]
    positions = list(range(len(models)))
    if objective.evaluation_flops > _DEAR_FLOPS:  # Followers of one leader hold equal models: measure each once.
        first: dict[bytes, int] = {}
        positions = [first.setdefault(model.tobytes(), len(first)) for model in models]
        models = list(dict(zip(positions, models, strict=True)).values())
    for name, column in score_columns(objective, metrics, np.array(models), round).items():
        for report, value in zip(reports, column[positions].tolist(), strict=True):
            report.values[name] = value
    if objective.holds_out:
        for report in reports:
            report.values |= held_out(objective, report, honest)


def held_out(objective: Objective, report: Report, honest: Sequence[int]) -> dict[str, float]:
    """A client's model on its own held-out records, or a server's on those of each `honest` client."""
    owners = honest if report.client == len(objective.records) else [report.client]
    scores = np.array([objective.held_out_scores(report.state, client) for client in owners])
    losses, accuracies = scores[~np.isnan(scores).all(axis=1)].T
    if not len(losses):
        return dict.fromkeys(HELD_OUT, np.nan)
    return dict(zip(HELD_OUT, map(float, (losses.mean(), accuracies.mean(), accuracies.min())), strict=True))
