"""Attacks against rules, with and without loss: python benchmarks/liars.py

DGD on digits, with 4 liars among 20 clients. It prints the tables of docs/liars.md anew after each seed.
"""

import argparse
import warnings

import pandas as pd

import desim as ds

CLIENTS, LIARS, ROUNDS, STEP = 20, 4, 150, 0.5
ATTACKS = ["none", "sign_flip", "label_flip", "noise", "alie", "ipm", "dissensus"]
RULES = {
    "Mean": None,
    "NearestNeighbours": ds.NearestNeighbours(LIARS),
    "TrimmedMean": ds.TrimmedMean(LIARS),
    "Clipped": ds.Clipped(LIARS),
    "Median": ds.Median(),
    "GeometricMedian": ds.GeometricMedian(),
    "Krum": ds.Krum(LIARS),
}


def accuracies(attack: str, loss: float, rules: list[str], seed: int) -> pd.DataFrame:
    """Liars lose no message, since they may send again as often as they like."""
    perfect = {(liar, other): ds.Link() for liar in range(LIARS) for other in range(CLIENTS) if other != liar}
    faults = [] if attack == "none" else [ds.Byzantine(range(LIARS), attack)]
    scenario = ds.Scenario(
        ds.Network(ds.complete(CLIENTS), ds.Link(loss=loss), links=perfect, faults=faults),
        ds.Logistic(ds.digits(), ds.Dirichlet(1.0)),
        {name: ds.DGD(STEP, missing="skip", aggregator=RULES[name]) for name in rules},
        ROUNDS,
        patience_s=1.0,
        evaluation=ds.Evaluation(every=ROUNDS, clients=range(LIARS, CLIENTS)),
    )
    summary = ds.run(scenario, seed=seed, overview=False).summary
    return summary[["algorithm", "accuracy"]].assign(attack=attack, loss=loss, seed=seed)


def cell(percent: pd.Series) -> str:
    """The mean, and half of the range."""
    if failed := percent.isna().sum():
        return "diverged" if failed == len(percent) else f"diverged in {failed}"
    return f"{percent.mean():.1f} ± {(percent.max() - percent.min()) / 2:.1f}"


def show(results: pd.DataFrame) -> None:
    for loss, part in results.groupby("loss"):
        cells = (100 * part.accuracy).groupby([part.attack, part.algorithm], sort=False).agg(cell)
        rules = list(part.algorithm.unique())
        print(f"\n{loss:.0%} loss, seeds {part.seed.unique().tolist()}\n")
        print("| Attack |", " | ".join(rules), "|\n" + "|---" * (len(rules) + 1) + "|")
        for attack in part.attack.unique():
            print(f"| {attack} |", " | ".join(cells[attack][rules]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--losses", type=float, nargs="+", default=[0.0, 0.4])
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    options = parser.parse_args()
    warnings.simplefilter("ignore", ds.DesimWarning)  # Ruined runs are the point.
    parts = []
    for seed in options.seeds:
        parts += [accuracies(attack, loss, options.rules, seed) for loss in options.losses for attack in ATTACKS]
        show(pd.concat(parts, ignore_index=True))


if __name__ == "__main__":
    main()
