"""Time desim and its peers on the same work, in turn: python benchmarks/peers.py [ROW...]

The peers live in environments of their own, which the first run creates. docs/performance.md has the method.
"""

import argparse
import importlib.metadata
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

HERE = Path(__file__).resolve().parent
NO_TELEMETRY = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "RAY_USAGE_STATS_ENABLED": "0"}
ROUNDING = 1e-6  # Flower's models are float32.


class Side(NamedTuple):
    tool: str  # sides/with_TOOL.py
    work: str
    rounds: int
    engine: str | None = None  # One to ask desim for.


class Row(NamedTuple):
    title: str
    unit: str
    peer: Side
    ours: Side


MESSAGES, QUADRATIC = ("DGD, 1,000 clients", "messages"), ("DGD, quadratic", "client-rounds")
LOSSY_CNN = "DGD, CNN, 20% loss", "batches"
TEXTBOOK, TVOPT, TORCH = Side("simpy", "textbook", 25), Side("tvopt", "dgd", 300), Side("torch", "loop", 20)
# The faster side does more rounds, so that each takes a few seconds.
ROWS = {
    "simpy": Row(*MESSAGES, TEXTBOOK, Side("desim", "messages", 200)),
    "simpy-event": Row(*MESSAGES, TEXTBOOK, Side("desim", "messages", 25, "event")),
    "lean-simpy": Row("DGD, lean peer", "messages", Side("simpy", "lean", 25), Side("desim", "messages", 200)),
    "gossipy": Row("Gossip, softmax", "client-rounds", Side("gossipy", "gossip", 15), Side("desim", "gossip", 80)),
    "flower": Row("FedAvg, softmax", "client-rounds", Side("flower", "fedavg", 10), Side("desim", "fedavg", 200)),
    "tvopt": Row(*QUADRATIC, TVOPT, Side("desim", "quadratic", 2000)),
    "tvopt-event": Row(*QUADRATIC, TVOPT, Side("desim", "quadratic", 300, "event")),
    "decent-bench": Row(*QUADRATIC, Side("decent_bench", "dgd", 300), Side("desim", "quadratic", 2000)),
    "numpy": Row(*QUADRATIC, Side("numpy", "dgd", 20_000), Side("desim", "quadratic", 2000)),
    "cnn": Row("DGD, CNN", "batches", TORCH, Side("desim", "cnn", 40)),
    "lossy-cnn": Row(*LOSSY_CNN, TORCH, Side("desim", "lossy_cnn", 30)),
    "lossy-cnn-stacked": Row(*LOSSY_CNN, TORCH, Side("desim", "lossy_cnn", 30, "stacked")),  # Too small for "auto".
}


def python_for(tool: str, options: argparse.Namespace) -> str | Path:
    if tool in ("desim", "simpy", "torch", "numpy"):
        return sys.executable
    if tool == "decent_bench":
        return own_python(options.environment.absolute() / "decent-bench", options.python313, "requirements-3.13.txt")
    torch = importlib.metadata.version("torch").split("+")[0]  # The same release on both sides.
    return own_python(options.environment.absolute(), sys.executable, "requirements.txt", f"torch=={torch}")


def own_python(folder: Path, base_python: str, requirements: str, *first: str) -> Path:
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    wanted, installed = HERE / requirements, folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"Installing the peers in {folder}", file=sys.stderr)
        if not (folder / "pyvenv.cfg").exists():
            subprocess.run([base_python, "-m", "venv", folder], check=True)
        for packages in filter(None, [first, ("-r", str(wanted))]):
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        shutil.copy(wanted, installed)
    return python


def loopback_only() -> list[str] | None:
    """A prefix that runs a command with no network but loopback, or None where that cannot be had."""
    if not shutil.which("unshare"):
        return None
    prefix = ["unshare", "-n" if os.getuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else None


def why_left_out(tool: str, options: argparse.Namespace) -> str | None:
    if tool == "flower" and not options.allow_network and not loopback_only():
        return "Flower was left out, since `unshare` cannot cut it off the network. See --allow-network."
    if tool == "decent_bench" and not (options.python313 or (options.environment / "decent-bench/pyvenv.cfg").exists()):
        return "decent-bench was left out, since it needs Python 3.13 or later. See --python313."
    return None


def run_side(side: Side, options: argparse.Namespace) -> dict:
    python = python_for(side.tool, options)
    isolation = (loopback_only() or []) if side.tool == "flower" else []
    limit_s = 600 + side.rounds  # Flower waits for ever if Ray has failed to start, as on a busy machine.
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch) / "result.json"
        command = [*isolation, python, HERE / "sides" / f"with_{side.tool}.py", side.work, str(side.rounds), result]
        command += [side.engine] if side.engine else []
        paths = os.pathsep.join(
            map(str, [HERE / "sides", HERE.parent])
        )  # This checkout's desim, whichever is installed.
        environment = os.environ | NO_TELEMETRY | {"PYTHONPATH": paths, "FLWR_HOME": scratch}
        ended = subprocess.run(command, env=environment, cwd=scratch, capture_output=True, text=True, timeout=limit_s)
        if ended.returncode or not result.exists():
            sys.exit(f"{side.tool} failed:\n{ended.stderr[-3000:]}")
        return json.loads(result.read_text())


def rate(results: list[dict]) -> float:
    return statistics.median(result["count"] / result["seconds"] for result in results)


def compare(row: Row, options: argparse.Namespace) -> list[str]:
    """Print the row, and return the notes that go under the table."""
    peer, desim = (side._replace(rounds=max(2, round(side.rounds * options.size))) for side in (row.peer, row.ours))
    turns = [(run_side(peer, options), run_side(desim, options)) for _ in range(options.repeats)]
    theirs, ours = ([turn[side] for turn in turns] for side in (0, 1))
    ratios = [rate([mine]) / rate([peers]) for peers, mine in turns]
    spread = f"{min(ratios):.3g} to {max(ratios):.3g}"
    rates = f"{rate(theirs):,.0f} | {rate(ours):,.0f} | {rate(ours) / rate(theirs):.3g}× | {spread}"
    print(f"| {row.title} | {peer.tool} | {ours[0]['engine']} | {row.unit}/s | {rates} |", flush=True)
    if row.peer == TEXTBOOK and desim.engine == "event":
        bare = rate([run_side(Side("simpy", "bare", 4 * peer.rounds), options)])
        events = rate(ours) * 5 / 4  # Four deliveries and one computation a client and round.
        return [
            f"Bare SimPy does {bare:,.0f} events/s, and the event engine {events:,.0f}: {events / bare:.0%} of that."
        ]
    if theirs[0].get("models"):
        if peer.rounds > desim.rounds:
            theirs = [run_side(peer._replace(rounds=desim.rounds), options)]
        elif desim.rounds > peer.rounds:
            ours = [run_side(desim._replace(rounds=peer.rounds, engine=ours[0]["engine"]), options)]
        difference = np.abs(np.subtract(ours[0]["models"], theirs[0]["models"])).max()
        note = f"The {ours[0]['engine']} engine's and {peer.tool}'s models differ by at most {difference:.1e}."
        return [note] if difference < ROUNDING else sys.exit(f"{note} So the two do not do the same work.")
    return []


def add_environment_options(parser: argparse.ArgumentParser) -> None:
    newer = sys.executable if sys.version_info >= (3, 13) else shutil.which("python3.13")
    parser.add_argument("--environment", type=Path, default=platformdirs.user_cache_path("desim") / "peers")
    parser.add_argument("--python313", default=newer, help="Python 3.13 or later, to install decent-bench with")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    add_environment_options(parser)
    parser.add_argument("--size", type=float, default=1.0, help="multiplies every side's rounds")
    parser.add_argument("--repeats", type=int, default=5, help="turns for each side, of which the median is shown")
    parser.add_argument("--allow-network", action="store_true", help="run Flower also where it cannot be isolated")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"unknown row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    print("| Work | Peer | Engine | Unit | Peer's rate | desim's rate | Ratio | Single turns |")
    print("|---|---|---|---|---|---|---|---|")
    notes = []
    for name in options.rows or ROWS:
        cause = why_left_out(ROWS[name].peer.tool, options)
        notes += [cause] if cause else compare(ROWS[name], options)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
