"""Attacks against rules, with and without loss: python benchmarks/liars.py

DGD on digits, where a fifth of the clients lie. It prints the tables of docs/liars.md anew after each seed.
"""

import argparse
import itertools
import warnings

import pandas as pd

import desim as ds

STEP = 0.5
ATTACKS = ["none", "sign_flip", "label_flip", "noise", "alie", "ipm", "dissensus"]


def rules(b: int) -> dict[str, ds.Aggregator | None]:
    robust = [ds.NearestNeighbours(b), ds.TrimmedMean(b), ds.Clipped(b), ds.Median(), ds.GeometricMedian(), ds.Krum(b)]
    return {"Mean": None} | {type(rule).__name__: rule for rule in robust}


def scenario(
    attack: str, strength: float | None, loss: float, names: list[str], clients: int, rounds: int
) -> ds.Scenario:
    """Liars lose no message, since they may send again as often as they like."""
    liars = clients // 5
    perfect = {(liar, other): ds.Link() for liar in range(liars) for other in range(clients) if other != liar}
    faults = [] if attack == "none" else [ds.Byzantine(range(liars), attack, strength=strength)]
    return ds.Scenario(
        ds.Network(ds.complete(clients), ds.Link(loss=loss), links=perfect, faults=faults),
        ds.Logistic(ds.digits(), ds.Dirichlet(1.0)),
        {name: ds.DGD(STEP, missing="skip", aggregator=rules(liars)[name]) for name in names},
        rounds,
        patience_s=1.0,
        evaluation=ds.Evaluation(every=rounds, clients=range(liars, clients)),
    )


def cell(percent: pd.Series) -> str:
    """The mean, and half of the range."""
    if failed := percent.isna().sum():
        return "diverged" if failed == len(percent) else f"diverged in {failed}"
    return f"{percent.mean():.1f} ± {(percent.max() - percent.min()) / 2:.1f}"


def show(results: pd.DataFrame) -> None:
    for loss, part in results.groupby("loss"):
        cells = (100 * part.accuracy).groupby([part.attack, part.algorithm], sort=False).agg(cell)
        names = list(part.algorithm.unique())
        print(f"\n{loss:.0%} loss, seeds {part.seed.unique().tolist()}\n")
        print("| Attack |", " | ".join(names), "|\n" + "|---" * (len(names) + 1) + "|")
        for attack in part.attack.unique():
            print(f"| {attack} |", " | ".join(cells[attack][names]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--losses", type=float, nargs="+", default=[0.0, 0.4])
    parser.add_argument("--rules", nargs="+", choices=rules(0), default=list(rules(0)))
    parser.add_argument("--attacks", nargs="+", choices=ATTACKS, default=ATTACKS)
    parser.add_argument("--strength", type=float)
    parser.add_argument("--clients", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ds.DesimWarning)  # Ruined runs are the point.
    parts = []
    for seed in options.seeds:
        for loss, attack in itertools.product(options.losses, options.attacks):
            built = scenario(attack, options.strength, loss, options.rules, options.clients, options.rounds)
            run = ds.run(built, seed=seed)
            parts.append(run.summary[["algorithm", "accuracy"]].assign(attack=attack, loss=loss, seed=seed))
        show(pd.concat(parts, ignore_index=True))


if __name__ == "__main__":
    main()
