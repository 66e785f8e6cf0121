"""Print the rotating-aggregator paper's tables from a run: python analysis/rotating_tables.py DIR

DIR comes from `desim scenario papers/rotating_aggregator.py --out DIR`.
"""

import argparse

import pandas as pd

import desim as ds


def round_table(run, label: str) -> pd.DataFrame:
    """Test accuracy / loss of the model that each client holds after each round.

    A star marks the round's aggregator, and DNP a client that neither led nor trained.
    """
    events = run.events[run.events["algorithm"] == label]
    led, trained = (
        set(zip(rows["round"], rows["client"], strict=True))
        for rows in (events[events["kind"] == kind] for kind in ("election", "compute"))
    )

    def cell(row) -> str:
        place = row.round, row.client
        if place not in led | trained:
            return "DNP"
        return f"{row.accuracy:.3f} / {row.test_loss:.3f}{'*' if place in led else ''}"

    metrics = run.metrics[run.metrics["algorithm"] == label]
    cells = metrics.assign(cell=[cell(row) for row in metrics.itertuples()], site=metrics["site"].astype(str))
    return cells.pivot(index="round", columns="site", values="cell").fillna("DNP")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR")
    try:
        run = ds.load(parser.parse_args().folder)
    except ds.DesimError as error:
        parser.exit(1, f"{error}\n")
    for label in run.summary["algorithm"]:
        print(f"{label}: accuracy / loss on the test set\n{round_table(run, label).to_string()}\n")


if __name__ == "__main__":
    main()
