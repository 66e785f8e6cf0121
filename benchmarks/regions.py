"""The figures of the worked example on eight regions: python benchmarks/regions.py"""

import pandas as pd

import desim as ds

SEEDS = range(3, 13)  # Seeds 0 to 2 chose the steps and epochs.
PER_GB = {("server", "Virginia"): 0, ("Virginia", "server"): 0, "*": 0.05}
PER_HOUR = {"server": 1, "*": 4}


def main() -> None:
    for streams in (1, 8):
        runs = ds.compare([ds.run("regions.py", seed=seed, knobs={"streams": streams}) for seed in SEEDS])
        bills = runs.cost(per_gb=PER_GB, per_hour=PER_HOUR)
        results = runs.to_target(accuracy=0.92).drop(columns="bytes").merge(bills, on=["algorithm", "seed"])
        by_method = results.assign(gb=results["bytes"] / 1e9).groupby("algorithm")
        times = by_method["time_s"].agg(["mean", "sem", "min", "max"]).add_suffix("_s").round()
        means = by_method[["round", "gb", "time_cost", "traffic_cost", "cost"]].mean().round(2)
        first = results.loc[results.groupby("seed")["time_s"].idxmin(), "algorithm"].value_counts().rename("first")
        print(f"Streams: {streams}", pd.concat([times, means, first], axis=1).to_string(), sep="\n")
        waits = runs.waits().groupby(["algorithm", "src_site", "dst_site"])[["waited_s", "late_s"]].sum()
        shares = waits.div(waits["waited_s"].groupby("algorithm").sum(), axis=0).sort_values("waited_s")[::-1]
        print("Shares of all waiting:", shares.groupby("algorithm").head(2).round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
