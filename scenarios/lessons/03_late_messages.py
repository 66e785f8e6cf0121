"""A neighbour's message is late: should a client wait for it, skip it, or reuse the last one?

Most messages take under 50 ms, but a few take seconds. Waiting makes each round count for the most, and makes every
round as slow as its slowest message. Skipping or reusing keeps the pace, and so gets further in the same time.

Try --set tail=5: with no very late messages left, waiting costs next to nothing.
"""

import desim as ds

PICTURE = "loss"


def scenario(tail: float = 1.3, patience_s: float = 0.05, stop_s: float = 20.0) -> ds.Scenario:
    return ds.Scenario(
        network=ds.Network(ds.grid(16), ds.Link(latency_s=ds.Pareto(minimum=0.02, shape=tail))),
        problem=ds.Logistic(ds.digits(), split=ds.Dirichlet(0.3)),
        algorithms={
            "wait": ds.DGD(step=0.3, patience_s=stop_s),
            "skip": ds.DGD(step=0.3, missing="skip"),
            "reuse": ds.DGD(step=0.3, missing="reuse", max_age=20),
        },
        rounds=1000,
        stop_s=stop_s,
        compute_s=0.05,
        patience_s=patience_s,
    )
