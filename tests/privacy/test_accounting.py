import numpy as np
import pytest
from scipy import optimize, stats

from desim.privacy import accounting
from desim.privacy.ledger import Ledger
from desim.privacy.release import Release


def gaussian_epsilon(mu, delta=1e-5):
    """Balle and Wang's exact curve."""

    def excess(epsilon):
        tail = np.exp(epsilon + stats.norm.logcdf(-epsilon / mu - mu / 2))
        return stats.norm.cdf(-epsilon / mu + mu / 2) - tail - delta

    return optimize.brentq(excess, 0, 5000)


@pytest.mark.parametrize(("adjacency", "sensitivity"), [("add_remove", 1), ("replace_one", 2)])
def test_full_batch_gaussians_have_their_closed_form(adjacency, sensitivity):
    spending = ((Release("gaussian", 5.0, clip=1.0), 40), (Release("gaussian", 10.0, clip=3.0), 60))
    exact = gaussian_epsilon(sensitivity * np.sqrt(40 / 25 + 60 / 100))
    assert accounting.pld(spending, 1e-5, adjacency) == pytest.approx(exact, rel=1e-6)
    assert exact < accounting.renyi(spending, 1e-5, adjacency) < 1.15 * exact
    assert exact < min(accounting.basic(spending, 1e-5, adjacency), accounting.advanced(spending, 1e-5, adjacency))
    nearly_full = tuple((release._replace(sampling_rate=1 - 1e-9), count) for release, count in spending)
    assert accounting.pld(nearly_full, 1e-5, adjacency) == pytest.approx(exact, rel=2e-3)


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(("noise", "rate", "count"), [(1.1, 0.01, 1000), (0.5, 32 / 12000, 375), (3.0, 0.4, 50)])
def test_sampled_gaussians_agree_with_opacus(noise, rate, count):
    from opacus.accountants import PRVAccountant, RDPAccountant

    spending = ((Release("gaussian", noise, rate, 1.0), count),)
    for method, theirs, tolerance in (
        (accounting.pld, PRVAccountant(), 0.01),
        (accounting.renyi, RDPAccountant(), 0.02),
    ):
        theirs.history = [(noise, rate, count)]
        assert method(spending, 1e-5, "add_remove") == pytest.approx(theirs.get_epsilon(1e-5), rel=tolerance)


@pytest.mark.parametrize(
    ("each", "advanced", "pld"), [(0.05, 2.656, 1.95), (0.1, 5.850, 4.22), (1, 219.8, 68.3), (2, 1374, 161)]
)
def test_a_hundred_laplace_releases(each, advanced, pld):
    arguments = ((Release("laplace", 1 / each, clip=1.0), 100),), 1e-5, "add_remove"
    assert accounting.basic(*arguments) == pytest.approx(100 * each)
    assert accounting.advanced(*arguments) == pytest.approx(advanced, rel=1e-3)
    assert accounting.pld(*arguments) == pytest.approx(pld, rel=1e-2)


@pytest.mark.parametrize(("adjacency", "noise"), [("add_remove", 37.31), ("replace_one", 74.62)])
def test_calibration(adjacency, noise):
    assert accounting.calibrate(1.0, 1e-5, adjacency, "gaussian", 1.0, 100) == pytest.approx(noise, abs=0.01)


def test_an_epsilon_that_cannot_be_met_is_refused():
    with pytest.raises(ValueError, match="cannot be met"):
        accounting.calibrate(1e-9, 1e-12, "add_remove", "gaussian", 1.0, 100)


@pytest.mark.parametrize(("each", "count"), [(0.1, 100), (1, 10), (0.3, 1), (2, 500)])
def test_claims_compose_as_the_worst_mechanism_that_meets_them(each, count):
    truthful = np.arange(count + 1)
    masses, losses = stats.binom.pmf(truthful, count, 1 / (1 + np.exp(-each))), each * (2 * truthful - count)
    exact = optimize.brentq(lambda e: masses @ -np.expm1(np.minimum(e - losses, 0)) - 1e-5, 0, each * count)
    arguments = ((Release("laplace", 1 / each), count),), 1e-5, "replace_one"
    assert exact * (1 - 1e-9) <= accounting.pld(*arguments) <= min(1.005 * exact, accounting.basic(*arguments))
    assert exact < accounting.renyi(*arguments)


@pytest.mark.parametrize("mu", [33, 34, 41])
def test_an_epsilon_beyond_the_range_of_its_exponential(mu):
    nearly_full = ((Release("gaussian", 10 / mu, 1 - 1e-9, 1.0), 100),)
    assert accounting.pld(nearly_full, 1e-5, "add_remove") == pytest.approx(gaussian_epsilon(mu), rel=2e-3)


@pytest.mark.parametrize(
    ("release_in", "rounds"),
    [
        (lambda t: Release("gaussian", 2.0, 0.1, 1.0), 333),
        (lambda t: Release("laplace", 30.0 if t < 40 else 20.0, 1.0, 1.0), 333),
        (lambda t: Release("gaussian", 2.0 + t, 1.0, 1.0), 333),
        (lambda t: Release("gaussian", 8 / (1 + t % 3), 0.2, 1.0), 12),
        (lambda t: Release("laplace", 1.0 + t), 12),
    ],
)
def test_the_running_epsilon_is_that_of_the_releases_so_far(release_in, rounds):
    ledger = Ledger(1e-5, "add_remove", rounds=1000)
    for t in range(1, rounds + 1):
        ledger.add(0, t, release_in(t), 1)
        if t % (rounds // 4) == 0:
            afresh = accounting.pld(ledger.charged(0), 1e-5, "add_remove")
            assert 1 - 1e-6 < ledger.epsilon(ledger.spending(0), "proved") / afresh < 1 + 1e-4
