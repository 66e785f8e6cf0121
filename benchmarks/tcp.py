"""ds.TCP against the kernel's TCP: python benchmarks/tcp.py [--measure] [--cases]

It compares with the measurements in tcp_measured.csv. --measure renews those first, which needs root on Linux and about
a quarter of an hour. Each case then runs in a network namespace of its own, and sends nothing outside it.
"""

import argparse
import math
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
from tcp_cases import CASES, GROUPS, FedAvg, Transfer

import desim as ds
from desim.engine.simulation import simulate
from desim.planning import Plan

HERE = Path(__file__).parent
MEASURED = HERE / "tcp_measured.csv"
_SIDE_BY_SIDE = 16


def measure() -> None:
    def rows(name: str) -> str:
        command = [sys.executable, HERE / "tcp_kernel.py", name]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, start_new_session=True).stdout

    with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        parts = list(pool.map(rows, CASES))
    MEASURED.write_text("case,time_s,retransmitted_bytes,late_share,disturbed\n" + "".join(parts))


def _journeys(scenario: ds.Scenario) -> pd.DataFrame:
    """When each message was sent, and when it was delivered."""
    parts = []
    simulate(Plan(scenario, 0).setups[0], lambda name, part: parts.append(part) if name == "events" else None)
    events = pa.concat_tables(parts).select(["kind", "time_s", "src", "message"]).to_pandas()
    sends, ends = (events[events.kind == kind] for kind in ("send", "deliver"))
    return sends.merge(ends[["message", "time_s"]], on="message", suffixes=("", "_end"))


def transfer_s(case: Transfer, turns: int, tcp: bool) -> float:
    """The mean over turns. Each has clients of its own, of which the first sends to the others."""
    group, data, first_s = 1 + case.receivers, bytes(case.size_bytes), {}
    senders = range(0, turns * group, group)

    class Send(ds.Algorithm):
        asynchronous = True

        def run(self, client):
            if client.id % group == 0:
                client.broadcast(data=data)
                if first_s:
                    yield client.sleep(first_s[client.id] + case.idle_s)
                    client.broadcast(data=data)

    shared = case.receivers > 1
    network = ds.Network(
        nx.Graph([(src, src + step) for src in senders for step in range(1, group)]),
        ds.Link(case.round_trip_s / 2, case.loss if tcp else 0, math.inf if shared else case.rate_bps),
        uplink_bps=case.rate_bps if shared else None,
        transport=ds.TCP(case.congestion, case.window_bytes, case.streams) if tcp else None,
    )
    scenario = ds.Scenario(network, ds.Quadratic(np.zeros((turns * group, 1))), {"a": Send()}, 1)
    last = _journeys(scenario).groupby("src")[["time_s", "time_s_end"]].max()
    if case.idle_s is not None:  # The seed repeats the first message, so now its arrival is known in advance.
        first_s.update(last.time_s_end)
        last = _journeys(scenario).groupby("src")[["time_s", "time_s_end"]].max()
    return (last.time_s_end - last.time_s).mean()


def round_s(case: FedAvg, turns: int, tcp: bool) -> float:
    links = {}
    for client, trip_s in enumerate(case.round_trips_s):
        links["server", client] = links[client, "server"] = ds.Link(trip_s / 2, case.loss if tcp else 0, case.link_bps)
    clients, server = len(case.round_trips_s), {"server": case.server_bps}
    network = ds.Network(
        ds.complete(clients), links=links, uplink_bps=server, downlink_bps=server, transport=ds.TCP() if tcp else None
    )
    problem = ds.Quadratic(np.arange(clients)[:, None] + np.zeros(case.size_bytes // 8))
    scenario = ds.Scenario(
        network, problem, {"a": ds.FedAvg(0.5)}, case.rounds, compute_s=case.compute_s, patience_s=1000
    )
    plans = (Plan(scenario, seed) for seed in range(math.ceil(turns / case.rounds)))
    return np.mean([simulate(plan.setups[0]).summary["time_s"] for plan in plans]) / case.rounds


def compare(turns: int = 200, *, tcp: bool = True, held_out: bool | None = None) -> pd.DataFrame:
    """A row for each case, with the mean times of both sides. Without `tcp`, the default transport loses nothing."""
    measured = pd.read_csv(MEASURED).query("disturbed == 0").groupby("case").time_s.agg(["mean", "sem", "count"])
    rows = []
    for group, cases in GROUPS.items():
        for case, held in cases:
            if held_out in (None, held):
                predict = round_s if isinstance(case, FedAvg) else transfer_s
                rows.append((case.name, group, held, predict(case, turns if tcp and case.loss else 1, tcp)))
    table = pd.DataFrame(rows, columns=["case", "group", "held_out", "desim_s"]).join(measured, on="case")
    table = table.rename(columns={"mean": "kernel_s", "sem": "kernel_sem_s", "count": "turns"})
    return table.assign(error=table.desim_s / table.kernel_s - 1)


def _print_cases(table: pd.DataFrame) -> None:
    print("\n| Case | Held out | Kernel (s) | Turns | desim (s) | Error |\n|---|---|---|---|---|---|")
    for row in table.itertuples():
        kernel = f"{row.kernel_s:.3g} ± {row.kernel_sem_s:.1g} | {row.turns}"
        print(f"| {row.case} | {'yes' if row.held_out else 'no'} | {kernel} | {row.desim_s:.3g} | {row.error:+.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", action="store_true", help="measure the kernel anew")
    parser.add_argument("--cases", action="store_true", help="list every case, and not only the worst")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The graphs never connect")
    if options.measure:
        measure()
    table = compare().assign(plain=compare(tcp=False).error.abs())
    held = table[table.held_out].assign(size=lambda rows: rows.error.abs())
    print("| Held-out cases | Number | Median error | Worst | Median without `ds.TCP` |\n|---|---|---|---|---|")
    for name, rows in [("All", held), *held.groupby("group", sort=False)]:
        worst = rows.error[rows["size"].idxmax()]
        print(f"| {name} | {len(rows)} | {rows['size'].median():.1%} | {worst:+.0%} | {rows.plain.median():.0%} |")
    print(f"\nThe median error on the cases used for fitting is {table[~table.held_out].error.abs().median():.1%}.")
    _print_cases(table if options.cases else pd.concat([held.nlargest(5, "size"), held[held.group == "FedAvg"]]))


if __name__ == "__main__":
    main()
