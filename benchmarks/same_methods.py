"""Compare the convex methods with decent-bench's own, on a perfect network: python benchmarks/same_methods.py"""

import argparse
import sys

import networkx as nx
import numpy as np
import peers
from sides import work

import desim as ds

ROUNDS = 15  # Too few to converge, since all exact methods end at the same point.


class Uneven(ds.Problem):
    def __init__(self) -> None:
        self.curvatures, self.centres = work.uneven_quadratics()
        self.clients, self.dimension = self.centres.shape

    def loss(self, client: int, x: np.ndarray) -> float:
        return (x - self.centres[client]) @ self.gradient(client, x) / 2

    def gradient(self, client: int, x: np.ndarray) -> np.ndarray:
        return self.curvatures[client] @ (x - self.centres[client])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers.add_environment_options(parser)
    options = parser.parse_args()
    if cause := peers.why_left_out("decent_bench", options):
        sys.exit(cause)
    theirs, step = peers.run_side(peers.Side("decent_bench", "methods", ROUNDS), options), work.METHODS_STEP
    methods = {
        "DGD": ds.DGD(step),
        "EXTRA": ds.EXTRA(step),
        "ExactDiffusion": ds.ExactDiffusion(step),
        "ADMM": ds.ADMM(step, local_steps=100, **work.ADMM),  # decent-bench solves the argmin in closed form.
        "SCAFFOLD": ds.SCAFFOLD(step, local_steps=4),
    }
    network = ds.Network(nx.from_numpy_array(work.uneven_graph(), edge_attr=None))
    ours = ds.run(ds.Scenario(network, Uneven(), methods, ROUNDS)).models
    differences = {name: np.abs(ours[name] - theirs[name]).max() for name in methods}
    print("| Method | Largest difference | Largest weight |\n|---|---|---|")
    for name, difference in differences.items():
        print(f"| `{name}` | {difference:.1e} | {np.abs(ours[name]).max():.2f} |")
    if not all(difference < 1e-12 for difference in differences.values()):
        sys.exit("The methods differ by more than rounding.")


if __name__ == "__main__":
    main()
