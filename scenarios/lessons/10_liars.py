"""From 40 s to 80 s, two clients in ten send the opposite of their model. What is left of the others' work?

The plain mean trusts everyone, so the liars undo it within seconds. A trimmed mean drops the extremes of each number,
and some honest numbers with them. Dropping the two models furthest from one's own removes just the liars.

Try --set liars=3: the rules allow for two, and one liar too many is enough to hurt them both.
"""

import desim as ds

PICTURE = "accuracy"


def scenario(
    liars: int = 2, attack: str = "sign_flip", start_s: float = 40.0, end_s: float = 80.0, rounds: int = 120
) -> ds.Scenario:
    return ds.Scenario(
        network=ds.Network(ds.complete(10), faults=[ds.Byzantine(range(liars), attack, start_s, end_s)]),
        problem=ds.Logistic(ds.digits(), split=ds.Dirichlet(1.0)),
        algorithms={
            "mean": ds.DGD(step=0.5),
            "trimmed mean": ds.DGD(step=0.5, aggregator=ds.TrimmedMean(2)),
            "nearest neighbours": ds.DGD(step=0.5, aggregator=ds.NearestNeighbours(2)),
        },
        rounds=rounds,
        round_s=1.0,
    )
