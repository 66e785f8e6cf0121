"""Tunes the steps of the bundled comparisons, with the same effort for every method.

python benchmarks/tuning.py tune front    chooses the steps of lossy_directed.py, on seeds that the manual does not show
python benchmarks/tuning.py check front   halves and doubles the steps in that file, on the seeds that it does show

`paper` in place of `front` does the same for the two methods with a total ε in papers/dpdopfo_logistic.py.
`check` exits with 1 if a method gains more than two points of accuracy.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import desim as ds
from desim.scenario_file import ScenarioFile

FILES = {"front": "lossy_directed.py", "paper": "papers/dpdopfo_logistic.py"}
KNOBS = {"front": {}, "paper": {"loss": 0.2}}
# Each method's smallest step. A step towards the oracle's point is a share of the way, so it is on another scale.
SMALLEST = {
    "front": dict.fromkeys(["dpdopfo", "dpdopfo_no_noise", "robust", "robust_private"], 0.025)
    | dict.fromkeys(["private_dsgd", "dgd", "swarm", "fedavg"], 0.25)
    | {"rotating_dp": 0.03125},
    "paper": {"robust": 0.0125, "private_dsgd": 0.0015625},
}
GRID = {"factor": [1, 2, 4, 8, 16, 32], "decays": [False, True]}
TUNING_SEEDS, HELD_OUT_SEED, SHOWN_SEEDS = [10, 11], 12, range(5)
MOST_GAIN = 0.02


def with_steps(case: str, step: Callable[[str, ds.Algorithm], Callable[[int], float]]) -> ds.Scenario:
    scenario = ScenarioFile.find(FILES[case]).build(KNOBS[case])
    algorithms = {label: scenario.algorithms[label] for label in SMALLEST[case]}
    for label, algorithm in algorithms.items():
        algorithm.step = step(label, algorithm)
    return replace(scenario, algorithms=algorithms, evaluation=ds.Evaluation(every=scenario.rounds))


def candidate(case: str, factor: float, decays: bool) -> ds.Scenario:
    return with_steps(case, lambda label, _: lambda t: factor * SMALLEST[case][label] / (1 + decays * t / 20))


def scaled(case: str, factor: float) -> ds.Scenario:
    return with_steps(case, lambda _, algorithm: lambda t, step=algorithm.step: factor * step(t))


def tune(case: str, **sweep: Any) -> None:
    """By training loss, since all seeds share one test set."""
    runs = ds.sweep(candidate, GRID, seeds=[*TUNING_SEEDS, HELD_OUT_SEED], knobs={"case": case}, **sweep)
    best = runs.best(by="loss", seeds=TUNING_SEEDS)
    print(best.table("accuracy", "loss"), end="\n\n")
    for row in best.summary.itertuples():
        step = f"{row.knob_factor * SMALLEST[case][row.algorithm]:g}{' / (1 + t/20)' * row.knob_decays}"
        at_edge = row.knob_factor in (GRID["factor"][0], GRID["factor"][-1])
        print(f"{row.algorithm}: {step}{', at the edge of the grid' * at_edge}")


def check(case: str, **sweep: Any) -> None:
    runs = ds.sweep(scaled, {"factor": [0.5, 1, 2]}, seeds=SHOWN_SEEDS, knobs={"case": case}, **sweep)
    shown = [name for name in ("accuracy", "epsilon", "bytes", "gradients") if runs.summary[name].notna().any()]
    print(runs.where(factor=1).table(*shown), end="\n\n")
    accuracy = runs.summary.pivot_table("accuracy", "algorithm", "knob_factor", sort=False)
    gains = accuracy[[0.5, 2]].sub(accuracy[1], axis=0).set_axis(["halved", "doubled"], axis=1)
    print(f"Points of accuracy gained with the step\n{(100 * gains).round(1)}")
    if runs.summary["accuracy"].isna().any():
        sys.exit("Some runs ended without a result.")
    if gains.max(axis=None) > MOST_GAIN:
        sys.exit(f"Not tuned: {', '.join(gains.index[gains.max(axis=1) > MOST_GAIN])}")


def main() -> None:
    commands = {"tune": tune, "check": check}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("case", choices=FILES)
    parser.add_argument("--out", metavar="DIR", help="keep the sweep here, or resume it")
    parser.add_argument("--only", metavar="LABEL", nargs="+", help="these methods alone")
    parser.add_argument("--jobs", metavar="N", type=int, help="runs at a time; by default one for each core")
    arguments = vars(parser.parse_args())
    warnings.filterwarnings("ignore", ".*It ended worse than it began")  # As it must, with some of the steps tried.
    commands[arguments.pop("command")](**arguments, progress=True)


if __name__ == "__main__":
    main()
