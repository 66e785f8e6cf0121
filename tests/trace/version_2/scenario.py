"""A small run that fills every table."""

import numpy as np

import desim as ds


def scenario() -> ds.Scenario:
    faults = [ds.Crash("Rome", 0.3, 0.6), ds.Outage([(0, 1)], 0.1, 0.2), ds.Partition([3], 0.9, 1), ds.Straggler(2, 2)]
    places = {"Oslo": (60, 11), "Rome": (42, 12), "Lima": (-12, -77), "Pune": (19, 74)}
    network = ds.Network(ds.ring(4), ds.Link(0.02, 0.2), faults=faults, sites=list(places), coordinates=places)
    problem = ds.Neural(ds.mlp(2), ds.digits([3, 8]), ds.Dirichlet(1))
    algorithms = {"private": ds.PrivateDSGD(20.0), "fedavg": ds.FedAvg()}
    evaluation = ds.Evaluation(metrics={"largest_weight": lambda x: np.abs(x).max()})
    return ds.Scenario(network, problem, algorithms, rounds=5, evaluation=evaluation)
