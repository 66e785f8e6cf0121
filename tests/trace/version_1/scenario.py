"""A small run with most kinds of event."""

import desim as ds


def scenario() -> ds.Scenario:
    faults = [ds.Crash("Rome", 0.3, 0.6), ds.Outage([(0, 1)], 0.1, 0.2), ds.Partition([3], 0.9, 1), ds.Straggler(2, 2)]
    network = ds.Network(ds.ring(4), ds.Link(0.02, 0.2), faults=faults, sites=["Oslo", "Rome", "Lima", "Pune"])
    problem = ds.Logistic(ds.digits([3, 8]), ds.Dirichlet(1), ds.L2Ball(5))
    algorithms = {"robust": ds.RobustDPDOPFO(2.0), "swarm": ds.Swarm(retries=1), "fedavg": ds.FedAvg()}
    return ds.Scenario(network, problem, algorithms, rounds=5)
