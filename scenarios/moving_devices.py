"""People walk about a square with devices that learn from whoever is in radio range.

Half of the radios reach further than the others, so many links are one-way, and all of them come and go. Each device
holds few classes, so learning alone is poor. DGD favours the devices that are heard most, as its warning says, and
still gains. `file` takes a contact trace (SocioPatterns or the ONE) in place of the walkers.
"""

import desim as ds

PICTURE = "accuracy"


class Alone(ds.Algorithm):
    """The baseline to beat: each client learns from its own records only."""

    def run(self, client):
        x = client.initial_model
        for t in client.rounds():
            x = x - self.step(t) * (yield client.gradient(x))
            client.report(x)


def scenario(
    range_m: float = 80.0, speed_mps: float = 1.5, clients: int = 20, file: str = "", rounds: int = 200
) -> ds.Scenario:
    radio = ds.Link(latency_s=0.005, loss=0.05, bandwidth_bps=1e6)
    ranges_m = [range_m * (1.5 if client % 2 else 1) for client in range(clients)]
    walkers = ds.RandomWaypoint(clients, area_m=400, range_m=ranges_m, speed_mps=speed_mps, pause_s=10, step_s=5)
    network = ds.read_network(file, link=radio) if file else ds.Network(walkers, radio)
    return ds.Scenario(
        network=network,
        problem=ds.Logistic(ds.digits(), split=ds.Shards(2)),
        algorithms={
            "dgd": ds.DGD(step=0.3, missing="skip"),
            "gossip learning": ds.GossipLearning(step=0.3),
            "alone": Alone(step=0.3),
        },
        rounds=rounds,
    )
