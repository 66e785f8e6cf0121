"""Can clients have a trusted server's privacy without the server?

Alone, each client must add enough noise to hide its records, and the average holds everyone's. With masks, neighbours
add most of their noise with opposite signs. An eavesdropper learns no more than before, but the masks cancel in the
average, so accuracy rises at the same ε. The price is trust: clients who pool their masks can take them off again.

Try --set colluders=6: that many can surround a client, and masks gain nothing.
"""

import desim as ds

PICTURE = "accuracy"


def scenario(colluders: int = 2, epsilon: float = 1.0, rounds: int = 60) -> ds.Scenario:
    return ds.Scenario(
        network=ds.Network(ds.random_directed(20, degree=3, period=1), ds.Link(latency_s=0.05)),
        problem=ds.Logistic(ds.digits(), constraint=ds.L2Ball(10)),
        algorithms={
            "own noise": ds.RobustPush(epsilon=epsilon),
            "masks": ds.RobustPush(epsilon=epsilon, masks=ds.Masks()),
            "masks, with colluders": ds.RobustPush(epsilon=epsilon, masks=ds.Masks(colluders)),
        },
        rounds=rounds,
    )
