"""What RobustDPDOPFO's healing gains and costs: python benchmarks/healing.py

Each figure is a mean over the seeds, and over the clients that are alive at the end.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np

import desim as ds

DEAD = 3


class Case(NamedTuple):
    clients: int
    rounds: int
    loss: float = 0.2
    one_way_ring: bool = False
    one_dead: bool = False

    def network(self) -> ds.Network:
        topology = ds.ring(self.clients, directed=True) if self.one_way_ring else ds.random_directed(self.clients)
        faults = [ds.Crash(DEAD, at_s=2)] if self.one_dead else []
        return ds.Network(topology, ds.Link(ds.LogNormal(0.04, 0.5), self.loss), faults=faults)


def cases(clients: int, rounds: int) -> dict[str, Case]:
    return {
        "20% loss": Case(clients, rounds),
        "and one client dead": Case(clients, rounds, one_dead=True),
        "one-way ring": Case(clients, rounds, loss=0, one_way_ring=True),
    }


def measure(problem, case: Case, heal: float | None, seed: int) -> float:
    """The last loss or, where the optimum drifts, the mean excess over each round's best."""
    drifts = isinstance(problem, ds.DriftingQuadratic)
    evaluation = ds.Evaluation(1 if drifts else case.rounds)
    scenario = ds.Scenario(
        case.network(), problem, {"a": ds.RobustDPDOPFO(heal=heal)}, case.rounds, evaluation=evaluation
    )
    metrics = ds.run(scenario, seed=seed).metrics
    last = metrics[metrics["round"] == case.rounds]
    return last["regret"].mean() / case.rounds if drifts else last["loss"].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4], help="the defaults were chosen on 1 and 2")
    parser.add_argument("--large", action="store_true", help="run only 500 clients with 30%% loss, in about 2 GB")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ds.DesimWarning)  # heal=0 is warned of where links rarely recur.
    digits, split = ds.digits(), ds.Dirichlet(0.5)
    logistic = ds.Logistic(digits, split, ds.L2Ball(10))
    centres = 0.5 * np.random.default_rng(5).normal(size=(12, 10))
    studies = {
        "logistic": (logistic, cases(12, 300)),
        "drifting": (ds.DriftingQuadratic(centres, ds.L2Ball(2), drift=0.005, orbit=0.5, shifts=[150]), cases(12, 300)),
        "neural": (ds.Neural(ds.mlp(16), digits, split, ds.PerLayer("l2", 6)), cases(12, 300)),
    }
    if options.large:
        studies = {"logistic": (logistic, {"500 clients": Case(500, 100, loss=0.3)})}
    print("| Problem | Case | heal=0 | Default |\n|---|---|---|---|")
    for name, (problem, by_label) in studies.items():
        for label, case in by_label.items():
            means = (np.mean([measure(problem, case, heal, seed) for seed in options.seeds]) for heal in (0, None))
            print(f"| {name} | {label} | {' | '.join(f'{mean:.3f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main()
