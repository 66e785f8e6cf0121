"""The attack on masks: someone who hears all clients combines their releases so that the masks cancel.

The attacker knows all data but whether one canary record is present, and is handed every masked release, from which all
messages follow. Taking the known sums off leaves each client's noise, and the canary. Colluders take off the masks that
they hold, too. The best linear combination of the rest is the target's column of the inverse covariance.
"""

import math
from collections import defaultdict
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from desim.arrays import Array
from desim.audit.guessing import MIN_TRIALS, Leakage, best_threshold, judged, steepest_record
from desim.compute.masking import partners_in
from desim.compute.sampling import Probe, Tapped
from desim.engine.masks import client_graphs
from desim.engine.simulation import simulate
from desim.errors import SettingError
from desim.privacy.ledger import Ledger
from desim.privacy.mask_graph import best_weights, weakest
from desim.seeds import stream
from desim.setup import Setup

_STANDARD_ERRORS = 4  # Sound masks fall this far short once in 30,000 audits.


class Unmasked(NamedTuple):
    """`gain` is the noise left in the combination, over the target's own. Every coordinate is a sample of it, so it is
    known to within `gain_error` long before guesses show anything."""

    leakage: Leakage
    gain: float
    gain_error: float
    claimed_gain: float

    @property
    def falls_short(self) -> bool:
        return self.gain + _STANDARD_ERRORS * self.gain_error < self.claimed_gain


class _Trial(NamedTuple):
    score: float
    noise: Array  # What the combination leaves of it, in all coordinates of the rounds with the most releases.
    shift: float  # The squared length of the canary's effect, in the same units.
    claimed: float | None


class MaskAttack:
    """On the client and by the coalition that the accountant finds worst. More `colluders` than the masks allow for
    are held to the ε that is left if all collude. `mask_scale` and `noise_scale` below 1 are controls."""

    def __init__(
        self, setup: Setup, pilot: Ledger, rounds: int, colluders: int, mask_scale: float = 1, noise_scale: float = 1
    ) -> None:
        assert pilot.masks is not None
        self._setup, self._rounds, self._scales = setup, rounds, (noise_scale, mask_scale)
        self._seeds, self._covered = stream(setup.seed, "audit"), colluders <= pilot.masks.colluders
        self._claimed_gain = pilot.masks.gain if self._covered else 1.0
        graph, ratio = partners_in(client_graphs(setup), pilot.masks.colluders), pilot.masks.ratio
        _, self._client, self._coalition, _ = weakest(graph, colluders, ratio)
        masking = [client for client, kinds in pilot.releases.items() if any(kind.mask_gain for kind in kinds)]
        if self._client not in masking or self._client in setup.liars:
            if not (honest := set(masking).difference(setup.liars)):
                raise SettingError(f"no honest client of {setup.label!r} uses masks in the first {rounds} rounds")
            self._client = min(honest, key=lambda client: (graph.degrees[client], client))
            self._coalition = tuple(graph.partners(self._client)[:colluders].tolist())
        covariance = graph.covariance(ratio * mask_scale, self._coalition)
        self._weights = cache(partial(_weights, covariance, self._client))
        self._canary = steepest_record(setup.objective, self._client)

    def measure(self, trials: int) -> Unmasked:
        delta = self._setup.algorithm.delta
        fitting = (_scores(self._trials(present, max(MIN_TRIALS, trials // 2))) for present in (True, False))
        threshold = best_threshold(next(fitting), next(fitting), delta)
        present, absent = self._trials(True, trials), self._trials(False, trials)
        claims = [trial.claimed for trial in present + absent]
        claimed = None if None in claims else max(filter(None, claims), default=0.0)
        leakage = judged(self._client, _scores(present), _scores(absent), threshold, delta, claimed)
        noise = np.concatenate([trial.noise for trial in absent])
        gain, shift = math.sqrt(np.mean(noise**2)), math.sqrt(np.mean([trial.shift for trial in absent]))
        leakage = leakage._replace(mu=shift / gain if gain else math.inf)
        return Unmasked(leakage, gain, gain / math.sqrt(2 * len(noise)), self._claimed_gain)

    def _trials(self, present: bool, count: int) -> list[_Trial]:
        return [self._trial(seed, present) for seed in self._seeds.integers(2**62, size=count).tolist()]

    def _trial(self, seed: int, present: bool) -> _Trial:
        tapped: list[Tapped] = []
        noise_scale, mask_scale = self._scales
        probe = Probe(self._client, seed, None if present else self._canary, noise_scale)
        probe.mask_scale, probe.releases = mask_scale, tapped
        ledger = simulate(self._setup, probe=probe, stop_after_round=self._rounds).ledger
        together: defaultdict[tuple[int, int], dict[int, Tapped]] = defaultdict(dict)
        for each in tapped:
            if each.mask.client not in self._coalition:
                together[each.mask.round, each.mask.serial][each.mask.client] = each
        score, shift, noise = 0.0, 0.0, [np.zeros(0)]
        # The stop cuts the slow clients' last releases off. What they would have given away must not count as hidden.
        fullest = max((len(releases) for releases in together.values() if self._client in releases), default=0)
        for releases in together.values():
            if (target := releases.get(self._client)) is not None:
                clients = tuple(sorted(releases))
                combined = self._weights(clients) @ np.array([self._residual(releases[client]) for client in clients])
                effect = self._sum(target, np.array([self._canary])) / _scale(target)
                score += float(effect @ (combined - effect / 2))  # Up to a factor, the log of the likelihood ratio.
                shift += target.release.sampling_rate**2 * float(effect @ effect)
                noise += [combined] * (len(releases) == fullest)
        claimed = ledger.total(self._client) if self._covered else ledger.total_if_all_collude(self._client)
        return _Trial(score, np.concatenate(noise), shift, claimed)

    def _residual(self, tapped: Tapped) -> Array:
        """A release without what the attacker knows of it, in units of its client's own noise."""
        mask, rows = tapped.mask, tapped.batch.rows
        known = self._sum(tapped, rows[rows != self._canary] if mask.client == self._client else rows)
        held = mask._replace(partners=[partner for partner in mask.partners if partner in self._coalition])
        return (tapped.noised - known) / _scale(tapped) - math.prod(self._scales) * held.draw(len(known))

    def _sum(self, tapped: Tapped, rows: Array) -> Array:
        batch, clip = tapped.batch._replace(rows=rows), tapped.release.clip or 0.0
        return np.asarray(self._setup.objective.clipped_sums(tapped.x[None], [batch], clip, 2)[0], float)


def _weights(covariance: csr_array, target: int, clients: tuple[int, ...]) -> Array:
    """Over the clients that made a release, with 1 on the target's."""
    weights = best_weights(covariance[list(clients)][:, list(clients)], clients.index(target))
    return np.asarray(weights / weights[clients.index(target)])


def _scale(tapped: Tapped) -> float:
    return tapped.release.noise_multiplier * (tapped.release.clip or 0.0)


def _scores(trials: list[_Trial]) -> Array:
    return np.array([trial.score for trial in trials])
