"""What masks gain over each client's own noise, on scenarios/masks.py: python benchmarks/masks.py

Each figure is the test accuracy: the mean over the seeds, and its standard error.
"""

import argparse
import dataclasses
import runpy
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian
from scipy.stats import sem

import desim as ds
from desim.engine import simulation as event
from desim.planning import Plan
from desim.stacked import simulation as stacked

scenario = runpy.run_path(str(Path(__file__).parent.parent / "scenarios" / "masks.py"))["scenario"]
CLIENTS, ROUNDS, DELTA = 20, 100, 1e-5
LOSSES = (0.0, 0.2, 0.4)
TUNING_SEEDS, TUNING_LOSS = (0,), 0.2
GOSSIP_RATIOS = (1.4, 0.7)  # Beside the default.


def fading(first: float) -> Callable[[int], float]:
    return lambda t: first * (1 - t / (ROUNDS + 1))


def with_a_servers_noise(epsilon: float, step: float) -> ds.Algorithm:
    """The clients' noise adds up to what a trusted server would add for ε."""
    own = get_sigma_gaussian(epsilon, DELTA) / CLIENTS**0.5
    return ds.RobustPush(fading(step), get_epsilon_gaussian(own, DELTA))


def masked_gossip(epsilon: float, step: float, ratio: float | None = None) -> ds.Algorithm:
    return ds.PrivateDSGD(epsilon, step=fading(step), masks=ds.Masks(ratio=ratio))


METHODS: dict[str, Callable[..., ds.Algorithm]] = {
    "Own noise": lambda epsilon, step: ds.RobustPush(fading(step), epsilon),
    "Masks, `PrivateDSGD`": masked_gossip,
    "Masks, `RobustPush`": lambda epsilon, step: ds.RobustPush(fading(step), epsilon, masks=ds.Masks()),
    "A trusted server's noise": with_a_servers_noise,
}


def accuracies(method: ds.Algorithm, loss: float, seeds: Sequence[int], faults: Sequence = ()) -> np.ndarray:
    base = scenario(loss=loss)
    network = ds.Network(base.network.topology, base.network.link, faults=faults)
    built = dataclasses.replace(base, network=network, algorithms={"a": method}, evaluation=ds.Evaluation(ROUNDS))
    engine = event if faults else stacked  # They give the same results as ds.run, and keep no trace.
    rows = [engine.simulate(Plan(built, seed).setups[0]).summary for seed in seeds]
    assert all(row["guarantee"] == "proved" for row in rows)
    return np.array([row["accuracy"] for row in rows])


def cell(values: np.ndarray) -> str:
    return f"{100 * values.mean():.1f} ± {100 * sem(values):.1f}"


def tuned(build: Callable[..., ds.Algorithm]) -> dict[str, float | None]:
    """Halve or double the first step from 0.6 while that helps. Gossip then picks its ratio too."""
    score = cache(lambda **settings: accuracies(build(**settings), TUNING_LOSS, TUNING_SEEDS).mean())
    step = 0.6
    for factor in (0.5, 2):
        while score(step=step * factor) > score(step=step):
            step *= factor
    choices = [{"step": step}]
    if build.func is masked_gossip:
        choices += [{"step": step, "ratio": ratio} for ratio in GOSSIP_RATIOS]
    return max(choices, key=lambda settings: score(**settings))


def print_tuned(epsilons: Sequence[float], seeds: Sequence[int]) -> None:
    print("| ε | Noise | Tuned | No loss | 20% loss | 40% loss |\n|---|---|---|---|---|---|")
    for epsilon in epsilons:
        for name, method in METHODS.items():
            settings = tuned(partial(method, epsilon))
            cells = [cell(accuracies(method(epsilon, **settings), loss, seeds)) for loss in LOSSES]
            chosen = ", ".join(f"{key} {value:g}" for key, value in settings.items())
            print(f"| {epsilon:g} | {name} | {chosen} | {' | '.join(cells)} |", flush=True)


def print_troubles(seeds: Sequence[int]) -> None:
    dead = [ds.Crash(3, at_s=10)]
    cases = {
        "Nothing else wrong": (ds.Masks(), True, ()),
        "`colluders=2`": (ds.Masks(2), True, ()),
        "One client dies a fifth of the way in": (ds.Masks(), True, dead),
        "The same, with `skip_down=False`": (ds.Masks(), False, dead),
    }
    print("| `RobustPush(epsilon=1, masks=…)` at 20% loss | Accuracy |\n|---|---|")
    for name, (masks, skip_down, faults) in cases.items():
        method = ds.RobustPush(epsilon=1, masks=masks, skip_down=skip_down)
        print(f"| {name} | {cell(accuracies(method, 0.2, seeds, faults))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=["tuned", "defaults", "troubles"], default="tuned")
    parser.add_argument("--epsilons", type=float, nargs="+", default=[0.3, 1, 3])
    parser.add_argument("--seeds", type=int, help="how many, from 10 on: by default 12 for defaults, and otherwise 3")
    options = parser.parse_args()
    seeds = range(10, 10 + (options.seeds or (12 if options.table == "defaults" else 3)))
    if options.table == "tuned":
        print_tuned(options.epsilons, seeds)
    elif options.table == "troubles":
        print_troubles(seeds)
    else:
        print(cell(accuracies(ds.RobustPush(epsilon=1, masks=ds.Masks()), 0.2, seeds)))


if __name__ == "__main__":
    main()
