import numpy as np
import pytest
from scipy import optimize, stats

from desim.privacy import accounting
from desim.privacy.release import Release


def gaussian_epsilon(mu, delta=1e-5):
    """Balle and Wang's exact curve."""

    def excess(epsilon):
        tail = np.exp(epsilon + stats.norm.logcdf(-epsilon / mu - mu / 2))
        return stats.norm.cdf(-epsilon / mu + mu / 2) - tail - delta

    return optimize.brentq(excess, 0, 500)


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
    arguments = ((Release("laplace", 1 / each), 100),), 1e-5, "add_remove"
    assert accounting.basic(*arguments) == pytest.approx(100 * each)
    assert accounting.advanced(*arguments) == pytest.approx(advanced, rel=1e-3)
    assert accounting.pld(*arguments) == pytest.approx(pld, rel=1e-2)


@pytest.mark.parametrize(("adjacency", "noise"), [("add_remove", 37.31), ("replace_one", 74.62)])
def test_calibration(adjacency, noise):
    assert accounting.calibrate(1.0, 1e-5, adjacency, "gaussian", 1.0, 100) == pytest.approx(noise, abs=0.01)


def test_an_epsilon_that_cannot_be_met_is_refused():
    with pytest.raises(ValueError, match="cannot be met"):
        accounting.calibrate(1e-9, 1e-12, "add_remove", "gaussian", 1.0, 100)
