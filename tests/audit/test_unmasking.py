import dataclasses

import networkx as nx
import numpy as np
import pytest

import desim as ds
from desim.audit.membership import replayed
from desim.audit.unmasking import MaskAttack
from desim.compute.masking import Mask

SCENARIO = """
import desim as ds
import numpy as np

def scenario():
    algorithms = {
        "masked": ds.RobustPush(epsilon=4.0, clip=1, masks=ds.Masks(1, ratio=5), rounds=1),
        "plain": ds.RobustPush(epsilon=4.0),
    }
    problem = ds.Quadratic(3 + np.eye(6, 400), ds.L2Ball(99))
    return ds.Scenario(ds.Network(ds.ring(6), ds.Link(0.01, loss=0.1)), problem, algorithms, rounds=2)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    file = tmp_path_factory.mktemp("audit") / "masked.py"
    file.write_text(SCENARIO)
    return ds.run(file)


def gain(graph):
    return np.linalg.inv(np.eye(len(graph)) + 25 * nx.laplacian_matrix(graph).toarray()).diagonal().max() ** -0.5


@pytest.mark.parametrize(
    ("colluders", "honest"), [(0, nx.cycle_graph(6)), (1, nx.path_graph(5)), (2, nx.empty_graph(1))]
)
def test_the_best_combination_leaves_the_noise_of_the_honest_graph(run, colluders, honest):
    own = run.events.query("algorithm == 'masked'").noise_multiplier.max()
    found = ds.membership_test(run, "masked", trials=20, colluders=colluders)
    assert found.mu == pytest.approx(1 / (own * gain(honest)), rel=0.03)
    claim = run.summary.epsilon_all_collude[0] if colluders > 1 else 4
    assert found.epsilon_lower_bound <= found.claimed_epsilon == pytest.approx(claim, abs=1e-4)


def test_broken_masks_let_the_canary_be_guessed(run):
    sound, broken = (ds.membership_test(run, "masked", trials=30, mask_scale=scale) for scale in (1, 0))
    assert broken.mu / sound.mu == pytest.approx(gain(nx.path_graph(5)), rel=0.03)
    assert broken.epsilon_lower_bound > sound.epsilon_lower_bound and broken.claimed_epsilon == sound.claimed_epsilon


def test_masks_that_are_drawn_too_small_fall_short(run, monkeypatch):
    draw = Mask.draw
    monkeypatch.setattr(Mask, "draw", lambda mask, size: 0.2 * draw(mask, size))
    with replayed(run, "masked", 1) as (setup, pilot):
        assert MaskAttack(setup, pilot, 1, 1).measure(10).falls_short


def test_releases_that_the_audits_stop_cuts_off_do_not_count_as_noise(run):
    with replayed(run, "masked", 1) as (setup, pilot):
        dead = dict.fromkeys([(2, 3), (3, 2), (3, 4)], ds.Link(loss=1))  # So half of the ring lags a round behind.
        lossy = ds.Network(ds.ring(6), ds.Link(0.01), links=dead)
        found = MaskAttack(dataclasses.replace(setup, network=lossy, rounds=3), pilot, 2, 1).measure(10)
    assert found.gain == pytest.approx(found.claimed_gain, rel=0.04)


def test_the_command_attacks_with_and_without_colluders_and_catches_its_control(run, desim_main):
    code, printed = desim_main("audit", run.folder, "--attack", "--trials", 10, "--only", "masked")
    assert code == 0 and "combined by an eavesdropper." in printed and "by an eavesdropper and 1 colluder." in printed
    assert "If all other clients" in printed and ", caught" in printed and "VIOLATED" not in printed
    assert max(map(len, printed.splitlines())) <= 80


def test_colluders_are_refused_without_masks(run):
    with pytest.raises(ds.DesimError, match="are for masks"):
        ds.membership_test(run, "plain", colluders=1)
