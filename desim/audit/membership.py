"""A membership test on simulated messages, which gives a lower bound on ε.

The attacker knows all data but whether one canary record is present, and reads all that the canary's client sends.
The first rounds are simulated many times, with the canary and without, and new noise and batches each time.
"""

import dataclasses
import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from desim import checks
from desim.arrays import Array
from desim.compute.sampling import Probe
from desim.engine.simulation import simulate
from desim.errors import SettingError
from desim.measure.evaluation import EvaluationPlan
from desim.planning import Plan
from desim.privacy.ledger import Ledger
from desim.problems.base import Batch
from desim.runner import one_blas_thread
from desim.seeds import stream
from desim.setup import Setup
from desim.verification import saved_scenario
from desim.views.run import Run

CONFIDENCE = 0.95
_CANDIDATE_RECORDS = 128
_MIN_TRIALS = 10

Observation = dict[tuple[int, int, str], Array]  # By round, position among that round's messages, and name.


class Leakage(NamedTuple):
    """`epsilon_lower_bound` holds with 95% confidence. `claimed_epsilon` is the ledger's for the attacked rounds, or
    None without a guarantee. `mu` estimates how many standard deviations the canary moves the attacker's score."""

    client: int
    epsilon_lower_bound: float
    claimed_epsilon: float | None
    mu: float
    true_positive_rate: float
    false_positive_rate: float


def membership_test(
    run: Run | str | Path, label: str, *, trials: int = 100, rounds: int = 2, noise_scale: float = 1.0
) -> Leakage:
    """Attack one algorithm of a run. This executes the run's scenario.py.

    A `noise_scale` below 1 weakens the noise of private gradients and training behind the ledger's back: a control
    that the test must catch.
    """
    run = run if isinstance(run, Run) else Run(run)
    checks.count("trials", trials, _MIN_TRIALS)
    checks.count("rounds", rounds)
    checks.non_negative("noise_scale", noise_scale)
    with saved_scenario(run) as (file, knobs), one_blas_thread():
        scenario = file.build(knobs, run.info["seed"])
        unmeasured = dataclasses.replace(scenario.evaluation, every=2**62)  # Spares the search for the best model.
        setup = Plan(dataclasses.replace(scenario, evaluation=unmeasured), run.info["seed"], [label]).setups[0]
        setup = dataclasses.replace(setup, evaluation=EvaluationPlan(2**62, ()), stop_accuracy=None)
        return _Attack(setup, rounds, noise_scale).measure(trials)


class _Attack:
    def __init__(self, setup: Setup, rounds: int, noise_scale: float) -> None:
        self._setup, self._rounds, self._noise_scale = setup, rounds, noise_scale
        self._seeds = stream(setup.seed, "audit")
        pilot = self._simulate(None)
        computing = pilot.touched_raw | set(pilot.releases)
        if not computing:
            raise SettingError(f"no client of {setup.label!r} uses its data in the first {rounds} rounds: attack more")
        # The worst case that the data offers: the steepest record of the smallest client.
        objective = setup.objective
        self._client = min(computing, key=lambda client: (objective.records[client], client))
        rows = np.arange(min(objective.records[self._client], _CANDIDATE_RECORDS))
        batches = [Batch(self._client, 1, row[None], 0) for row in rows]
        gradients = objective.gradients(np.tile(objective.initial_model, (len(rows), 1)), batches)
        self._canary = int(np.linalg.norm(gradients, axis=1).argmax())
        self._claimed: set[float | None] = set()

    def _simulate(self, probe: Probe | None) -> Ledger:
        return simulate(self._setup, probe=probe, stop_after_round=self._rounds).ledger

    def _observe(self, seed: int, present: bool) -> Observation:
        probe = Probe(self._client, seed, None if present else self._canary, self._noise_scale)
        ledger = self._simulate(probe)
        self._claimed.add(ledger.total(self._client))
        observation: Observation = {}
        sent: Counter[int] = Counter()
        for message in probe.sent:
            sent[message.round] += 1
            for name, value in message.values.items():
                if not isinstance(value, str | bytes):
                    observation[message.round, sent[message.round], name] = np.nan_to_num(np.ravel(value).astype(float))
        return observation

    def _new_seeds(self, count: int) -> list[int]:
        return list(self._seeds.integers(2**62, size=count).tolist())

    def measure(self, trials: int) -> Leakage:
        """The score and its threshold are fitted on runs of their own, so the bound's confidence is honest."""
        shifts: Observation = {}
        for seed in self._new_seeds(max(_MIN_TRIALS, trials // 5)):  # In a pair with one seed, the noise cancels.
            present, absent = self._observe(seed, True), self._observe(seed, False)
            for part in sorted(present.keys() & absent.keys()):
                shifts[part] = shifts.get(part, 0) + present[part] - absent[part]
        fitting = [self._features(shifts, present, max(_MIN_TRIALS, trials // 2)) for present in (True, False)]
        weights = _discriminant(*fitting)
        positives, negatives = (features @ weights for features in fitting)
        delta = self._setup.algorithm.delta
        threshold = _best_threshold(positives, negatives, delta)
        positives, negatives = (self._features(shifts, present, trials) @ weights for present in (True, False))
        hits, false_alarms = int((positives > threshold).sum()), int((negatives > threshold).sum())
        gap, spread = (
            positives.mean() - negatives.mean(),
            math.sqrt((positives.var(ddof=1) + negatives.var(ddof=1)) / 2),
        )
        return Leakage(
            client=self._client,
            epsilon_lower_bound=max(0.0, epsilon_lower_bound(hits, false_alarms, trials, delta)),
            claimed_epsilon=None if None in self._claimed else max(filter(None, self._claimed), default=0.0),
            mu=float(gap / spread) if spread > 1e-9 * abs(gap) else math.inf if gap else 0.0,
            true_positive_rate=hits / trials,
            false_positive_rate=false_alarms / trials,
        )

    def _features(self, shifts: Observation, present: bool, trials: int) -> Array:
        """For each trial, how far each part of each message lies along the canary's effect on it."""
        observations = (self._observe(seed, present) for seed in self._new_seeds(trials))
        rows = [
            [seen[part] @ shift if part in seen else 0.0 for part, shift in shifts.items()] for seen in observations
        ]
        return np.array(rows).reshape(trials, len(shifts))


def _discriminant(present: Array, absent: Array) -> Array:
    """Fisher's direction, shrunk towards the diagonal, since there are few trials and parts repeat each other."""
    gap = present.mean(axis=0) - absent.mean(axis=0)
    deviations = np.vstack([present - present.mean(axis=0), absent - absent.mean(axis=0)])
    covariance = deviations.T @ deviations / len(deviations)
    ridge = 0.1 * np.diag(covariance) + 1e-12 * gap**2 + 1e-300
    return np.linalg.solve(covariance + np.diag(ridge), gap)


def _best_threshold(positives: Array, negatives: Array, delta: float) -> float:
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
