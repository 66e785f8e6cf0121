"""One client in sixteen is ten times slower. What does that cost the other fifteen?

There is no global barrier, yet if each client waits for its neighbours, the delay spreads until all move at the
straggler's pace. A deadline frees them, and gossip never waits at all.

Try --set slowdown=1: with equal devices, the deadline gains nothing.
"""

import desim as ds

PICTURE = "time"


def scenario(slowdown: float = 10.0, deadline_s: float = 0.02, rounds: int = 60) -> ds.Scenario:
    return ds.Scenario(
        network=ds.Network(ds.grid(16), ds.Link(latency_s=0.01), faults=[ds.Straggler(5, slowdown)]),
        problem=ds.Logistic(ds.digits()),
        algorithms={
            "wait for all": ds.DGD(step=0.5, patience_s=60),
            "deadline": ds.DGD(step=0.5, patience_s=deadline_s),
            "gossip": ds.GossipLearning(step=0.5),
        },
        rounds=rounds,
        compute_s=0.05,
    )
