"""A small sweep, in which a loss above 1 fails."""

import desim as ds


def scenario(loss: float = 0.0, step: float = 0.1) -> ds.Scenario:
    network = ds.Network(ds.ring(3), ds.Link(0.02, loss))
    problem = ds.Quadratic([[0.0, 1.0], [2.0, 0.0], [1.0, 3.0]])
    return ds.Scenario(network, problem, {"reuse": ds.DGD(step), "skip": ds.DGD(step, missing="skip")}, rounds=4)
