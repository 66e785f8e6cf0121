"""Time each feasible set's linear oracle against its projection: python benchmarks/oracles.py"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

import desim as ds


def median_ms(method: Callable[[np.ndarray], np.ndarray], points: list[np.ndarray]) -> float:
    """Processor time on one thread, so that other work on the machine matters little."""
    method(points[0])
    times_s = []
    for point in points:
        began = time.process_time()
        method(point)
        times_s.append(time.process_time() - began)
    return 1e3 * statistics.median(times_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000, help="matrices are side × side, and vectors as large")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    shape, entries = (options.side, options.side), options.side**2
    square = f"{options.side} × {options.side}"
    rng = np.random.default_rng(0)
    sets = [
        ("Simplex", f"{entries:,}", ds.Simplex(), entries),
        ("L1Ball", f"{entries:,}", ds.L1Ball(1), entries),
        ("L2Ball", f"{entries:,}", ds.L2Ball(1), entries),
        ("Box", f"{entries:,}", ds.Box(-1, 1), entries),
        ("NuclearBall", square, ds.NuclearBall(1, shape), entries),
        ("TraceBall", square, ds.TraceBall(1, shape), entries),
        ("SpectralBall", square, ds.SpectralBall(1, shape), entries),
        ("Polytope", "50, with 200 rows", ds.Polytope(rng.standard_normal((200, 50)), np.ones(200)), 50),
    ]
    print("| Set | Size | Oracle (ms) | Projection (ms) | Projection ÷ oracle |\n|---|---|---|---|---|")
    with threadpool_limits(1):
        for name, size, constraint, dimension in sets:
            # Gaussian entries are the hard case for a low-rank oracle: the leading singular values nearly tie.
            points = [rng.standard_normal(dimension) for _ in range(options.repeats)]
            oracle_ms, projection_ms = median_ms(constraint.oracle, points), median_ms(constraint.project, points)
            print(f"| {name} | {size} | {oracle_ms:.1f} | {projection_ms:.1f} | {projection_ms / oracle_ms:.1f} |")


if __name__ == "__main__":
    main()
