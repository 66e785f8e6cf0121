"""What does a central server cost, when its line is no faster than a client's and it can fail?

Every model passes through the server's one line, so FedAvg's rounds grow with the number of clients, while a peer only
ever serves its few neighbours. When the server crashes, FedAvg stands still; when a peer does, the rest carry on.

Try --set clients=8, and then 64: FedAvg's pace follows, and the peers' hardly moves.
"""

import desim as ds

PICTURE = "loss"


def scenario(clients: int = 32, crash_s: float = 10.0, back_s: float = 20.0, stop_s: float = 35.0) -> ds.Scenario:
    crashes = [ds.Crash(node, crash_s, back_s) for node in ("server", 0)]
    return ds.Scenario(
        network=ds.Network(ds.grid(clients), ds.Link(latency_s=0.02), uplink_bps=2e6, downlink_bps=2e6, faults=crashes),
        problem=ds.Logistic(ds.digits()),
        algorithms={"server (fedavg)": ds.FedAvg(step=0.5), "peers (dgd)": ds.DGD(step=0.5, patience_s=0.2)},
        rounds=1000,
        stop_s=stop_s,
        compute_s=0.05,
    )
