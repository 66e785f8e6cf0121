"""Why does decentralized gradient descent stall when the clients' data differ?

Each client pulls towards its own optimum, so with a constant step DGD settles where those pulls balance the averaging,
short of the best model. Gradient tracking follows the mean gradient instead, and goes all the way, at twice the
traffic.

Try --set iid=true: with data shared out at random, the pulls nearly agree, and DGD's floor sinks.
"""

import desim as ds

PICTURE = "gap"


def scenario(iid: bool = False, step: float = 0.05, rounds: int = 600) -> ds.Scenario:
    split = ds.IID() if iid else ds.Shards(1)
    return ds.Scenario(
        network=ds.Network(ds.ring(10), ds.Link(latency_s=0.05)),
        problem=ds.Logistic(ds.digits(), split=split, batch_size=None, ridge=0.1),
        algorithms={"dgd": ds.DGD(step=step), "gradient tracking": ds.GradientTracking(step=step)},
        rounds=rounds,
    )
