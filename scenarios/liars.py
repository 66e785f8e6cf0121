"""Some clients lie, and each method merges by the plain mean and by a robust rule.

Gossip and FedAvg fall to the liars under the mean, and withstand them under the rule. Swarm collapses whenever a liar
leads, since no rule can outvote a leader. The picture shows that, and its last figure may not.

`attack` is sign_flip, label_flip, noise, alie, ipm or dissensus.
`rule` is nearest, trimmed, clipped, median, geometric or krum, and allows for as many liars as there are.
"""

import desim as ds

PICTURE = "accuracy"


def scenario(
    attack: str = "sign_flip",
    rule: str = "nearest",
    liars: int = 4,
    clients: int = 20,
    loss: float = 0.0,
    rounds: int = 100,
) -> ds.Scenario:
    rules = {
        "nearest": ds.NearestNeighbours(liars),
        "trimmed": ds.TrimmedMean(liars),
        "clipped": ds.Clipped(liars),
        "median": ds.Median(),
        "geometric": ds.GeometricMedian(),
        "krum": ds.Krum(liars),
    }
    if rule not in rules:
        raise ds.DesimError(f"rule must be one of {', '.join(rules)}, not {rule!r}")
    link = ds.Link(latency_s=ds.LogNormal(median=0.02, sigma=0.3), loss=loss)
    return ds.Scenario(
        network=ds.Network(ds.complete(clients), link, faults=[ds.Byzantine(range(liars), attack)]),
        problem=ds.Logistic(ds.digits(), split=ds.Dirichlet(1.0)),
        algorithms={
            f"{name}, {merge}": method(step=0.5, aggregator=aggregator)
            for name, method in {"dgd": ds.DGD, "fedavg": ds.FedAvg, "swarm": ds.Swarm}.items()
            for merge, aggregator in {"mean": None, rule: rules[rule]}.items()
        },
        rounds=rounds,
    )
