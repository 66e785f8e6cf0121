"""Fit how DPDOPFO's regret per round falls with T, without noise: python benchmarks/regret_rate.py

Corollary 1 bounds regret by O(√(T·(H_T + 1)) + D_T). That is sublinear only if the problem slows down as T grows, so
each run drifts T^(growth − 1) a round, which makes H_T and D_T grow as T^growth. Runs take the corollary's step size.
"""

import argparse
import math

import numpy as np

import desim as ds

CLIENTS, DIMENSION, BETA = 20, 10, 0.2


def measure(rounds: int, growth: float, seed: int) -> tuple[float, float]:
    """One run's regret per round, and the corollary's bound per round without its constant."""
    centres = 0.5 * np.random.default_rng(seed).standard_normal((CLIENTS, DIMENSION))
    problem = ds.DriftingQuadratic(centres, ds.L1Ball(2), drift=0.2 * rounds ** (growth - 1), orbit=0.5)
    step = ds.corollary_step(problem, CLIENTS, rounds, beta=BETA, seed=seed)
    scenario = ds.Scenario(
        ds.Network(ds.random_directed(CLIENTS, degree=3)),
        problem,
        {"dpdopfo": ds.DPDOPFO(step, exchanges=2)},
        rounds=rounds,
        evaluation=ds.Evaluation(every=1),
    )
    run = ds.run(scenario, seed=seed)
    facts = run.info["problem"]
    bound = math.sqrt(rounds * (facts["H_T"] + 1)) + facts["D_T"]
    return float(run.summary.regret.iloc[0]) / rounds, bound / rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, nargs="+", default=[125, 250, 500, 1000, 2000, 4000])
    parser.add_argument("--growth", type=float, default=0.5, help="H_T and D_T grow as T to this power")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if len(set(options.rounds)) < 2 or options.seeds < 2:
        parser.error("a fit needs at least two values of --rounds and two seeds")
    print("| T | Regret ÷ T (mean ± s.d.) | (√(T·(H_T + 1)) + D_T) ÷ T |\n|---|---|---|")
    regrets, bounds = [], []
    for rounds in options.rounds:
        regret, bound = np.transpose([measure(rounds, options.growth, seed) for seed in range(options.seeds)])
        print(f"| {rounds} | {regret.mean():.4f} ± {regret.std(ddof=1):.4f} | {bound.mean():.4f} |", flush=True)
        regrets.append(regret)
        bounds.append(bound)
    measured, predicted = (np.polyfit(np.log(options.rounds), np.log(rows), 1)[0] for rows in (regrets, bounds))
    print(f"\nRegret per round falls as T^({measured.mean():.2f} ± {measured.std(ddof=1):.2f}).")
    limit = (options.growth - 1) / 2
    print(f"The corollary's bound falls as T^{predicted.mean():.2f} here, and T^{limit:.2f} in the limit.")


if __name__ == "__main__":
    main()
