"""The bundled scenario on liars shows what it says."""

import pytest

import desim as ds


def test_a_rule_saves_gossip_and_a_server_but_not_the_followers_of_a_liar():
    with pytest.warns(ds.DesimWarning, match="swarm.*Liars may be the cause"):
        run = ds.run("liars.py", knobs={"clients": 5, "liars": 1, "rounds": 16})
    loss = run.summary.set_index("algorithm").loss
    assert loss["dgd, nearest"] < loss["dgd, mean"]
    assert loss["fedavg, nearest"] < loss["fedavg, mean"] / 2
    assert loss["swarm, nearest"] > run.curve().loss[0]  # The liar led round 16.
