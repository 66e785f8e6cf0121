"""From releases to ε, by four methods. Each is an upper bound; the privacy-loss distribution (PLD) is the tightest."""

import logging
import math
from functools import lru_cache

import numpy as np

from desim.errors import SettingError
from desim.privacy import distributions
from desim.privacy.release import Release, Spending


@lru_cache(maxsize=4096)
def gaussian_epsilon(noise: float, delta: float) -> float:
    import dp_accounting

    with np.errstate(divide="ignore"):  # Its search takes the logarithm of a δ of 0 under very large noise.
        return float(dp_accounting.get_epsilon_gaussian(noise, delta))


def _single_epsilon(release: Release, delta: float, adjacency: str) -> float:
    """One release's ε at `delta`, which Laplace noise does not need."""
    noise, rate = release.noise(adjacency), release.sampling_rate
    epsilon = 1 / noise if release.mechanism == "laplace" else gaussian_epsilon(noise, min(delta / rate, 0.5))
    return epsilon + math.log(rate + (1 - rate) * math.exp(-epsilon))


def _singles(spending: Spending, delta: float, adjacency: str) -> list[tuple[float, int]]:
    """Each kind's ε and count, with `delta` shared evenly among the Gaussian releases."""
    gaussians = sum(count for release, count in spending if release.mechanism == "gaussian")
    return [(_single_epsilon(release, delta / max(gaussians, 1), adjacency), count) for release, count in spending]


def basic(spending: Spending, delta: float, adjacency: str) -> float:
    """The sum of the single releases' ε."""
    return sum(epsilon * count for epsilon, count in _singles(spending, delta, adjacency))


def advanced(spending: Spending, delta: float, adjacency: str) -> float:
    """Advanced composition (Dwork, Rothblum and Vadhan). With Gaussian releases, half of δ goes to those."""
    if any(release.mechanism == "gaussian" for release, _ in spending):
        delta /= 2
    singles = _singles(spending, delta, adjacency)
    if any(epsilon > 700 for epsilon, _ in singles):
        return math.inf
    spread = math.sqrt(2 * math.log(1 / delta) * sum(epsilon**2 * count for epsilon, count in singles))
    return spread + sum(epsilon * math.expm1(epsilon) * count for epsilon, count in singles)


def renyi(spending: Spending, delta: float, adjacency: str) -> float | None:
    """Rényi accounting, or None for sampled releases that it does not cover: Laplace ones, or under replace-one."""
    import dp_accounting

    accountant = dp_accounting.rdp.RdpAccountant()
    for release, count in spending:
        noise, gaussian = release.noise(adjacency), release.mechanism == "gaussian"
        # Any ε-private release has at most the Rényi divergence of Gaussian noise of scale 1/ε (Bun and Steinke).
        kind = dp_accounting.GaussianDpEvent if gaussian or release.is_claim else dp_accounting.LaplaceDpEvent
        event = kind(noise)
        if release.sampling_rate < 1:
            if not gaussian or adjacency == "replace_one":
                return None
            event = dp_accounting.PoissonSampledDpEvent(release.sampling_rate, event)
        # The library logs each order that it leaves out, though the bound from the others holds.
        logging.getLogger("absl").setLevel(logging.ERROR)
        accountant.compose(event, count)
    return float(accountant.get_epsilon(delta))


@lru_cache(maxsize=4096)
def pld(spending: Spending, delta: float, adjacency: str) -> float:
    """Privacy-loss-distribution accounting. Unsampled Gaussian releases fold into one, which is exact."""
    if not spending:
        return 0.0
    if all(release.is_plain_gaussian for release, _ in spending):
        return _as_unsampled(spending, delta, adjacency)
    epsilon, composed = math.inf, None
    interval = max(distributions.grid_interval(release, adjacency) for release, _ in spending)
    if math.isfinite(interval):
        for release, count in spending:
            composed = distributions.followed_by(composed, release, count, adjacency, interval)
        epsilon = distributions.epsilon_of(composed, delta)
    if math.isfinite(epsilon) and any(release.mechanism == "gaussian" for release, _ in spending):
        return epsilon
    return min(epsilon, basic(spending, delta, adjacency), _as_unsampled(spending, delta, adjacency))


def _as_unsampled(spending: Spending, delta: float, adjacency: str) -> float:
    """The closed form for Gaussian releases, which takes no credit for sampling."""
    if any(release.mechanism != "gaussian" for release, _ in spending):
        return math.inf
    return gaussian_epsilon(sum(count / release.noise(adjacency) ** 2 for release, count in spending) ** -0.5, delta)


@lru_cache(maxsize=256)
def calibrate(epsilon: float, delta: float, adjacency: str, mechanism: str, sampling_rate: float, count: int) -> float:
    """The least noise multiplier, to a part in a million, for which `count` releases cost at most `epsilon`."""

    def suffices(noise_multiplier: float) -> bool:
        return pld(((Release(mechanism, noise_multiplier, sampling_rate, 1.0), count),), delta, adjacency) <= epsilon

    too_little, enough = 1.0, 1.0
    while not suffices(enough):
        too_little, enough = enough, enough * 4
        if enough > 1e5 * math.sqrt(count):
            raise SettingError(
                f"ε = {epsilon:g} at δ = {delta:g} cannot be met for {count} releases: the noise would have to be "
                f"over {too_little:,.0f} times the clip. Raise epsilon or delta, or run fewer rounds"
            )
    while too_little > 1e-6 and suffices(too_little):
        enough, too_little = too_little, too_little / 2
    while enough > too_little * (1 + 1e-6):
        middle = math.sqrt(too_little * enough)
        too_little, enough = (too_little, middle) if suffices(middle) else (middle, enough)
    return enough
