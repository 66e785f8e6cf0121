"""Time and peak memory of large runs, each in a process of its own: python benchmarks/scale.py"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCENARIO = '''"""DGD with four neighbours a client, random latency and a model of eight numbers."""
import networkx as nx
import numpy as np
import desim as ds

def scenario(clients: int = 1000, rounds: int = 100):
    link = ds.Link(latency_s=ds.LogNormal(median=0.04, sigma=0.5))
    problem = ds.Quadratic(np.random.default_rng(0).normal(1, 1, (clients, 8)))
    network = ds.Network(nx.circulant_graph(clients, [1, 2]), link)
    return ds.Scenario(network, problem, {"dgd": ds.DGD(step=0.05)}, rounds=rounds, patience_s=5.0)
'''


def measure(*arguments: str | Path) -> tuple[float, float]:
    """The wall time in seconds and the peak resident memory in MB of one desim command, start-up included."""
    began = time.perf_counter()
    process = subprocess.Popen([Path(sys.executable).with_name("desim"), *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"desim {arguments[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the number of clients")
    parser.add_argument("--engine", default="auto", help="event takes over ten times as long: give it --size 0.05")
    options = parser.parse_args()
    size, engine = options.size, ["--engine", options.engine]
    print("| Command | Clients | Rounds | Messages | Time (s) | Peak memory (MB) | Folder (MB) |")
    print("|---|---|---|---|---|---|---|")
    help_s = statistics.median(measure("--help")[0] for _ in range(5))
    print(f"| `desim --help` | | | | {help_s:.2f} | {measure('--help')[1]:.0f} | |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "scale.py"
        file.write_text(SCENARIO)
        # The second has ten times the rounds of the first, and the third ten times its clients.
        for nominal, rounds in [(10_000, 100), (10_000, 1000), (100_000, 100)]:
            clients, out = max(5, round(nominal * size)), Path(scratch) / f"{nominal}-{rounds}"
            knobs = ["--set", f"clients={clients}", "--set", f"rounds={rounds}"]
            for command in (["scenario", file, *knobs, *engine, "--out", out], ["report", out]):
                seconds, peak_mb = measure(*command)
                folder_mb = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6
                work = f"{clients:,} | {rounds:,} | {4 * clients * rounds:,}"
                print(
                    f"| `desim {command[0]}` | {work} | {seconds:.1f} | {peak_mb:,.0f} | {folder_mb:.0f} |", flush=True
                )
            shutil.rmtree(out)


if __name__ == "__main__":
    main()
