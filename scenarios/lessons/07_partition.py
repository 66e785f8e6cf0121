"""The network splits in two for a while. What happens to the shared model?

Both halves go on learning, each from its own data, so they drift apart: disagreement climbs from round 60. Once the
links return in round 120, plain averaging pulls them together again, with no special repair.

Try --set one_way=true: one half still hears the other and follows it, so they stay closer, but around the wrong model.
"""

import desim as ds

PICTURE = "consensus"


def scenario(one_way: bool = False, start_s: float = 60.0, end_s: float = 120.0, rounds: int = 200) -> ds.Scenario:
    link = ds.Link(latency_s=0.05)
    cut = ds.Network(ds.complete(10), link, faults=[ds.Partition(range(5), start_s, end_s, one_way=one_way)])
    return ds.Scenario(
        network=cut,
        problem=ds.Logistic(ds.digits(), split=ds.Shards(1), batch_size=None),
        algorithms={
            "partitioned": ds.DGD(step=0.15),
            "intact": ds.DGD(step=0.15, network=ds.Network(ds.complete(10), link)),
        },
        rounds=rounds,
        round_s=1.0,
    )
