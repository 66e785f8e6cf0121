"""How much accuracy does privacy cost?

Each client clips every record's gradient and adds noise, enough to spend a total budget of ε over the run. A smaller ε
hides a record better and needs more noise, so accuracy falls: gently at first, and then steeply.

Try --set clients=20: the same records are spread thinner, each client's noise weighs more, and accuracy drops.
"""

import desim as ds

PICTURE = "privacy"


def scenario(clients: int = 5, rounds: int = 100) -> ds.Scenario:
    private = {f"ε = {epsilon:g}": ds.RobustDPDOPFO(epsilon=epsilon) for epsilon in (0.1, 0.3, 1, 3, 10)}
    return ds.Scenario(
        network=ds.Network(ds.ring(clients), ds.Link(latency_s=0.05)),
        problem=ds.Logistic(ds.digits(), constraint=ds.L2Ball(10)),
        algorithms={**private, "no noise": ds.RobustDPDOPFO()},
        rounds=rounds,
    )
