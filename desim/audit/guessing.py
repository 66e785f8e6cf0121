"""From an attacker's scores, with the canary and without, to a lower bound on ε."""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from desim.arrays import Array
from desim.problems.base import Batch, Objective

CONFIDENCE = 0.95
MIN_TRIALS = 10
_CANDIDATE_RECORDS = 128


class Leakage(NamedTuple):
    """`epsilon_lower_bound` holds with 95% confidence. `claimed_epsilon` is the ledger's for the attacked rounds, or
    None without a guarantee. `mu` estimates how many standard deviations the canary moves the attacker's score."""

    client: int
    epsilon_lower_bound: float
    claimed_epsilon: float | None
    mu: float
    true_positive_rate: float
    false_positive_rate: float


def steepest_record(objective: Objective, client: int) -> int:
    """The canary: the worst case that the client's data offers."""
    rows = np.arange(min(objective.records[client], _CANDIDATE_RECORDS))
    batches = [Batch(client, 1, row[None], 0) for row in rows]
    gradients = objective.gradients(np.tile(objective.initial_model, (len(rows), 1)), batches)
    return int(np.linalg.norm(gradients, axis=1).argmax())


def judged(
    client: int, positives: Array, negatives: Array, threshold: float, delta: float, claimed: float | None
) -> Leakage:
    """The scores must come from other runs than the `threshold`, or the bound's confidence is not honest."""
    hits, false_alarms, trials = int((positives > threshold).sum()), int((negatives > threshold).sum()), len(positives)
    gap = positives.mean() - negatives.mean()
    spread = math.sqrt((positives.var(ddof=1) + negatives.var(ddof=1)) / 2)
    return Leakage(
        client=client,
        epsilon_lower_bound=max(0.0, epsilon_lower_bound(hits, false_alarms, trials, delta)),
        claimed_epsilon=claimed,
        mu=float(gap / spread) if spread > 1e-9 * abs(gap) else math.inf if gap else 0.0,
        true_positive_rate=hits / trials,
        false_positive_rate=false_alarms / trials,
    )


def best_threshold(positives: Array, negatives: Array, delta: float) -> float:
    scores = np.unique(np.concatenate([positives, negatives]))
    candidates = (scores[1:] + scores[:-1]) / 2 if len(scores) > 1 else scores

    def bound(threshold: float) -> float:
        hits, false_alarms = int((positives > threshold).sum()), int((negatives > threshold).sum())
        return epsilon_lower_bound(hits, false_alarms, len(positives), delta)

    return float(max(candidates, key=bound))


def epsilon_lower_bound(hits: int, false_alarms: int, trials: int, delta: float) -> float:
    """From (ε, δ)-privacy's limit on any test, with Clopper–Pearson bounds on the two error rates."""

    def at_most(errors: int) -> float:
        return 1.0 if errors == trials else float(beta.ppf((1 + CONFIDENCE) / 2, errors + 1, trials - errors))

    rates = at_most(trials - hits), at_most(false_alarms)
    room = 1 - delta - max(rates)
    return math.log(room / min(rates)) if room > 0 else -math.inf
