import networkx as nx
import numpy as np
import pytest
from support import centres, simulate

import desim as ds

POINTS = centres(5)
ONE_WAY = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (0, 2), (3, 1)])


def test_it_follows_its_matrix_form_and_projects_only_x():
    ball = ds.L2Ball(0.3)
    run = simulate(ds.RobustPush(), ONE_WAY, problem=ds.Quadratic(POINTS, ball), rounds=12)
    shares = nx.to_numpy_array(ONE_WAY, range(5)).T + np.eye(5)
    shares /= shares.sum(axis=0)
    x, z, w = np.zeros((5, 3)), np.zeros((5, 3)), np.ones((5, 1))
    for t in range(1, 13):
        z, w = shares @ (z - 0.6 * (1 - t / 13) * (x - POINTS)), shares @ w
        x = np.array([ball.project(row) for row in z / w])
    np.testing.assert_allclose(run.models["a"], x, atol=1e-12)


def test_masks_cancel_despite_loss_where_gossip_leaves_them_in_the_models():
    def left_over(kind):
        """Masks a thousand times the own noise, in round 1 only, and then time to mix."""
        method = kind(epsilon=1e6, step=lambda t: float(t == 1), clip=5, masks=ds.Masks(ratio=1000))
        run = simulate(method, ds.ring(5), ds.Link(0.01, loss=0.3), problem=ds.Quadratic(POINTS), rounds=120)
        return np.abs(run.models["a"] - POINTS.mean(axis=0)).max()

    assert left_over(ds.RobustPush) < 0.05 < 1 < left_over(ds.PrivateDSGD)


@pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")
def test_a_dead_client_drains_it_only_without_skip_down():
    def error(**settings):
        network = ds.Network(ds.complete(5), ds.Link(0.01, loss=0.2), faults=[ds.Crash(4, at_s=0.5)])
        run = simulate(ds.RobustPush(**settings), network=network, rounds=80)
        return np.abs(run.models["a"][:4] - POINTS[:4].mean(axis=0)).max()

    assert error() < 0.1 < 1 < error(skip_down=False)


@pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")
def test_a_client_that_runs_out_of_weight_keeps_its_model():
    run = simulate(ds.RobustPush(), ds.ring(2), ds.Link(loss=1), rounds=1100, evaluation=ds.Evaluation(1100))
    assert run.summary.status[0] == "complete"


def test_the_bundled_scenario_keeps_a_proof_and_its_accuracy_under_loss():
    row = ds.run("masks.py", seed=10, only=["masks_robust"]).summary.iloc[0]
    assert (row.guarantee, row.against) == ("proved", "an eavesdropper") and row.epsilon <= 1 and row.accuracy > 0.8
