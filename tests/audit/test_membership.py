import math

import pytest

import desim as ds
from desim.audit.guessing import epsilon_lower_bound

SCENARIO = """
import desim as ds
import numpy as np

def scenario():
    algorithms = {
        "robust": ds.RobustDPDOPFO(epsilon=1.0),
        "loose": ds.PrivateDSGD(10.0, clip=1, rounds=1),
        "clients": ds.FedAvg(1.0, noise_multiplier=5.0, clipping="difference"),
        "raw": ds.DGD(),
    }
    problem = ds.Quadratic(3 + np.eye(2, 4), ds.L2Ball(9))
    return ds.Scenario(ds.Network(ds.ring(2), ds.Link(0.01, loss=0.1)), problem, algorithms, rounds=5)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    file = tmp_path_factory.mktemp("audit") / "private.py"
    file.write_text(SCENARIO)
    return ds.run(file)


@pytest.mark.parametrize("label", ["robust", "clients"])
def test_the_attack_stays_below_the_claim_and_catches_broken_noise(run, label):
    honest, broken = (ds.membership_test(run, label, trials=60, noise_scale=scale) for scale in (1, 0.01))
    assert honest.epsilon_lower_bound <= honest.claimed_epsilon == broken.claimed_epsilon < broken.epsilon_lower_bound


def test_it_measures_the_gaussian_shift_of_one_release(run):
    noise = run.events.query("algorithm == 'loose'").noise_multiplier.max()
    found = ds.membership_test(run, "loose", trials=300)
    assert found.mu == pytest.approx(1 / noise, abs=0.3) and 1 < found.epsilon_lower_bound < 10


def test_raw_gradients_give_the_canary_away(run):
    found = ds.membership_test(run, "raw", trials=20)
    assert (found.true_positive_rate, found.false_positive_rate, found.claimed_epsilon) == (1, 0, None)


def test_a_perfect_attack_certifies_what_its_sample_size_allows():
    error = 1 - 0.025 ** (1 / 100)
    assert epsilon_lower_bound(100, 0, 100, 0) == pytest.approx(math.log((1 - error) / error))


def test_the_command_prints_ledger_and_attack(run, desim_main):
    code, printed = desim_main("audit", run.folder, "--attack", "--trials", 20, "--only", "robust", "--only", "raw")
    assert code == 0 and "robust: proved, for one record added or removed" in printed and ", caught" in printed
    assert "raw: no guarantee" in printed and max(map(len, printed.splitlines())) <= 80
