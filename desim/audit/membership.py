"""A membership test on simulated messages, which gives a lower bound on ε.

The attacker knows all data but whether one canary record is present, and reads all that the canary's client sends.
The first rounds are simulated many times, with the canary and without, and new noise and batches each time.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.audit.guessing import MIN_TRIALS, Leakage, best_threshold, judged, steepest_record
from desim.audit.unmasking import MaskAttack
from desim.compute.sampling import Probe
from desim.engine.simulation import simulate
from desim.errors import SettingError
from desim.measure.evaluation import EvaluationPlan
from desim.planning import Plan
from desim.privacy.ledger import Ledger
from desim.runner import one_blas_thread
from desim.seeds import stream
from desim.setup import Setup
from desim.verification import saved_scenario
from desim.views.run import Run

Observation = dict[tuple[int, int, str], Array]  # By round, position among that round's messages, and name.


def membership_test(
    run: Run | str | Path,
    label: str,
    *,
    trials: int = 100,
    rounds: int = 2,
    noise_scale: float = 1.0,
    colluders: int | None = None,
    mask_scale: float = 1.0,
) -> Leakage:
    """Attack one algorithm of a run. This executes the run's scenario.py.

    A `noise_scale` below 1 weakens the noise of private gradients and training behind the ledger's back: a control
    that the test must catch. Against masks, the attacker combines all clients' releases, helped by `colluders` (by
    default as many as the masks allow for), and `mask_scale` weakens the masks alone.
    """
    run = run if isinstance(run, Run) else Run(run)
    checks.count("trials", trials, MIN_TRIALS)
    checks.non_negative("noise_scale", noise_scale)
    checks.non_negative("mask_scale", mask_scale)
    if colluders is not None:
        checks.count("colluders", colluders, 0)
    with replayed(run, label, rounds) as (setup, pilot):
        if pilot.masks is not None and pilot.against != "everyone":
            colluders = pilot.masks.colluders if colluders is None else colluders
            return MaskAttack(setup, pilot, rounds, colluders, mask_scale, noise_scale).measure(trials).leakage
        if colluders is not None or mask_scale != 1:
            raise SettingError(f"colluders and mask_scale are for masks, on which the ε of {label!r} does not rest")
        return _Attack(setup, pilot, rounds, noise_scale).measure(trials)


@contextmanager
def replayed(run: Run, label: str, rounds: int) -> Iterator[tuple[Setup, Ledger]]:
    """The algorithm, ready to be simulated again without measuring, and its ledger after the first `rounds`."""
    checks.count("rounds", rounds)
    with saved_scenario(run) as (file, knobs), one_blas_thread():
        scenario = file.build(knobs, run.info["seed"])
        unmeasured = dataclasses.replace(scenario.evaluation, every=2**62)  # Spares the search for the best model.
        setup = Plan(dataclasses.replace(scenario, evaluation=unmeasured), run.info["seed"], [label]).setups[0]
        setup = dataclasses.replace(setup, evaluation=EvaluationPlan(2**62, ()), stop_accuracy=None)
        yield setup, simulate(setup, stop_after_round=rounds).ledger


class _Attack:
    def __init__(self, setup: Setup, pilot: Ledger, rounds: int, noise_scale: float) -> None:
        self._setup, self._rounds, self._noise_scale = setup, rounds, noise_scale
        self._seeds = stream(setup.seed, "audit")
        computing = (pilot.touched_raw | set(pilot.releases)) - pilot.liars
        if not computing:
            who = "honest client" if pilot.liars else "client"
            raise SettingError(f"no {who} of {setup.label!r} uses its data in the first {rounds} rounds: attack more")
        # The worst case that the data offers: the steepest record of the smallest client.
        objective = setup.objective
        self._client = min(computing, key=lambda client: (objective.records[client], client))
        self._canary = steepest_record(objective, self._client)
        self._claimed: set[float | None] = set()

    def _observe(self, seed: int, present: bool) -> Observation:
        probe = Probe(self._client, seed, None if present else self._canary, self._noise_scale)
        ledger = simulate(self._setup, probe=probe, stop_after_round=self._rounds).ledger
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
        for seed in self._new_seeds(max(MIN_TRIALS, trials // 5)):  # In a pair with one seed, the noise cancels.
            present, absent = self._observe(seed, True), self._observe(seed, False)
            for part in sorted(present.keys() & absent.keys()):
                shifts[part] = shifts.get(part, 0) + present[part] - absent[part]
        fitting = [self._features(shifts, present, max(MIN_TRIALS, trials // 2)) for present in (True, False)]
        weights = _discriminant(*fitting)
        positives, negatives = (features @ weights for features in fitting)
        delta = self._setup.algorithm.delta
        threshold = best_threshold(positives, negatives, delta)
        positives, negatives = (self._features(shifts, present, trials) @ weights for present in (True, False))
        claimed = None if None in self._claimed else max(filter(None, self._claimed), default=0.0)
        return judged(self._client, positives, negatives, threshold, delta, claimed)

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
