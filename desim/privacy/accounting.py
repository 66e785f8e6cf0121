"""From releases to ε, by four methods. Each is an upper bound; the privacy-loss distribution (PLD) is the tightest."""

import logging
import math
from functools import lru_cache
from typing import Any

from desim.errors import SettingError
from desim.privacy.release import Release, Spending

_MAX_GRID_POINTS = 20_000
_MIN_NOISE = 0.03  # Below this, e^(privacy loss) overflows.


def _noise(release: Release, adjacency: str) -> float:
    """Noise per unit of sensitivity. Replacing a unit moves a clipped sum twice as far as removing it."""
    doubled = adjacency == "replace_one" and release.clip is not None
    return release.noise_multiplier / (2 if doubled else 1)


@lru_cache(maxsize=4096)
def _gaussian_epsilon(noise: float, delta: float) -> float:
    import dp_accounting

    return float(dp_accounting.get_epsilon_gaussian(noise, delta))


def _single_epsilon(release: Release, delta: float, adjacency: str) -> float:
    """One release's ε at `delta`, which Laplace noise does not need."""
    noise, rate = _noise(release, adjacency), release.sampling_rate
    epsilon = 1 / noise if release.mechanism == "laplace" else _gaussian_epsilon(noise, min(delta / rate, 0.5))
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
        noise, gaussian = _noise(release, adjacency), release.mechanism == "gaussian"
        event = dp_accounting.GaussianDpEvent(noise) if gaussian else dp_accounting.LaplaceDpEvent(noise)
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
    noises = [_noise(release, adjacency) for release, _ in spending]
    if all(release.mechanism == "gaussian" and release.sampling_rate == 1 for release, _ in spending):
        precision = sum(count / noise**2 for noise, (_, count) in zip(noises, spending, strict=True))
        return _gaussian_epsilon(precision**-0.5, delta)
    if min(noises) < _MIN_NOISE:
        return basic(spending, delta, adjacency)
    interval = max(_grid_interval(release, adjacency) for release, _ in spending)
    for length in range(1, len(spending), 100):  # Fills the cache from the front, which keeps the recursion shallow.
        _composed(spending[:length], adjacency, interval)
    epsilon = float(_composed(spending, adjacency, interval).get_epsilon_for_delta(delta))
    return epsilon if math.isfinite(epsilon) else basic(spending, delta, adjacency)


def _grid_interval(release: Release, adjacency: str) -> float:
    """A power of two that is fine beside one release's typical privacy loss, unless its range forbids that."""
    shift = 1 / _noise(release, adjacency)
    loss_range = shift * (shift + 20) if release.mechanism == "gaussian" else 2 * shift
    return 2.0 ** math.floor(math.log2(max(release.sampling_rate * shift / 20, loss_range / _MAX_GRID_POINTS)))


@lru_cache(maxsize=256)
def _composed(spending: Spending, adjacency: str, interval: float) -> Any:
    release, count = spending[-1]
    last = _distribution(release, adjacency, interval).self_compose(count)
    return _composed(spending[:-1], adjacency, interval).compose(last) if len(spending) > 1 else last


@lru_cache(maxsize=64)
def _distribution(release: Release, adjacency: str, interval: float) -> Any:
    from dp_accounting import NeighboringRelation
    from dp_accounting.pld import privacy_loss_distribution as distributions

    check_supported(release, adjacency)
    options = {"value_discretization_interval": interval, "sampling_prob": release.sampling_rate}
    if release.mechanism == "laplace":
        return distributions.from_laplace_mechanism(_noise(release, adjacency), use_connect_dots=True, **options)
    if adjacency == "replace_one" and release.sampling_rate < 1:  # Here the library doubles the sensitivity itself.
        relation = NeighboringRelation.REPLACE_ONE
        return distributions.from_gaussian_mechanism(release.noise_multiplier, neighboring_relation=relation, **options)
    return distributions.from_gaussian_mechanism(_noise(release, adjacency), **options)


def check_supported(release: Release, adjacency: str) -> None:
    if release.mechanism == "laplace" and release.sampling_rate < 1 and adjacency == "replace_one":
        raise SettingError("sampled Laplace releases cannot be accounted for under replace_one: use full batches")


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
