"""The privacy-loss distributions of single releases, on a grid, and the ε of a composed one."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from desim.errors import SettingError
from desim.privacy.release import Release

Distribution = Any  # dp-accounting's PrivacyLossDistribution. The library is slow to import.

_MIN_NOISE = 0.03  # Below this, e^(privacy loss) overflows.
_MAX_GRID_POINTS = 20_000
_MAX_DIRECT_EPSILON = 650  # The library's own search takes e^(-ε), which underflows soon after.


def check_supported(release: Release, adjacency: str) -> None:
    if release.mechanism == "laplace" and release.sampling_rate < 1 and adjacency == "replace_one":
        raise SettingError("sampled Laplace releases cannot be accounted for under replace_one: use full batches")


def grid_interval(release: Release, adjacency: str) -> float:
    """A power of two that is fine beside one release's typical privacy loss, unless its range forbids that.

    Infinite where the noise is too small for any grid.
    """
    if release.noise(adjacency) < _MIN_NOISE:
        return math.inf
    shift = 1 / release.noise(adjacency)
    loss_range = shift * (shift + 20) if release.mechanism == "gaussian" else 2 * shift
    return 2.0 ** math.floor(math.log2(max(release.sampling_rate * shift / 20, loss_range / _MAX_GRID_POINTS)))


def followed_by(earlier: Distribution | None, release: Release, count: int, adjacency: str, interval: float) -> Any:
    last = _single(release, adjacency, interval)
    last = last.self_compose(count) if count > 1 else last
    return last if earlier is None else earlier.compose(last)


def epsilon_of(distribution: Distribution, delta: float) -> float:
    """Infinite if the mass that the grid leaves out is more than `delta`."""
    with np.errstate(over="ignore"):
        epsilon = float(distribution.get_epsilon_for_delta(delta))
    if epsilon < _MAX_DIRECT_EPSILON or distribution.get_delta_for_epsilon(math.inf) >= delta:
        return epsilon
    from scipy.optimize import brentq

    return float(brentq(lambda guess: distribution.get_delta_for_epsilon(guess) - delta, 0, min(epsilon + 1, 1e4)))


@lru_cache(maxsize=64)
def _single(release: Release, adjacency: str, interval: float) -> Distribution:
    from dp_accounting import NeighboringRelation
    from dp_accounting.pld import privacy_loss_distribution as library

    check_supported(release, adjacency)
    if release.is_claim:
        return _worst_case(1 / release.noise_multiplier, interval)
    options = {"value_discretization_interval": interval, "sampling_prob": release.sampling_rate}
    if release.mechanism == "laplace":
        return library.from_laplace_mechanism(release.noise(adjacency), use_connect_dots=True, **options)
    if adjacency == "replace_one" and release.sampling_rate < 1:  # Here the library doubles the sensitivity itself.
        relation = NeighboringRelation.REPLACE_ONE
        return library.from_gaussian_mechanism(release.effective_multiplier, neighboring_relation=relation, **options)
    return library.from_gaussian_mechanism(release.noise(adjacency), **options)


def _worst_case(epsilon: float, interval: float) -> Distribution:
    """Randomised response, which leaks as much as any ε-private release can (Kairouz, Oh and Viswanath)."""
    from dp_accounting.pld import pld_pmf, privacy_loss_distribution

    reach = math.ceil(epsilon / interval)
    points, truthful = np.arange(-reach, reach + 1), 1 / (1 + math.exp(-epsilon))
    deltas = sum(
        mass * -np.expm1(np.minimum(points * interval - loss, 0))
        for loss, mass in ((epsilon, truthful), (-epsilon, 1 - truthful))
    )
    masses = pld_pmf.create_pmf_pessimistic_connect_dots(interval, points, np.clip(deltas, 0, 1))
    return privacy_loss_distribution.PrivacyLossDistribution(masses.to_dense_pmf())
