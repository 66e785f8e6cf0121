"""What masks gain over each client's own noise, on scenarios/masks.py: python benchmarks/masks.py

Each figure is the test accuracy: the mean over the seeds, and its standard error.
"""

import argparse
import dataclasses
import runpy
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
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


def fading(first: float) -> Callable[[int], float]:
    return lambda t: first * (1 - t / (ROUNDS + 1))


def with_a_servers_noise(epsilon: float, step: float) -> ds.Algorithm:
    """The clients' noise adds up to what a trusted server would add for ε."""
    own = get_sigma_gaussian(epsilon, DELTA) / CLIENTS**0.5
    return ds.RobustPush(fading(step), get_epsilon_gaussian(own, DELTA))


def masked_gossip(epsilon: float, step: float, ratio: float) -> ds.Algorithm:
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


def tuned(build: Callable[..., ds.Algorithm], loss: float, **settings: float) -> dict[str, float]:
    """Halve or double any of the settings while that helps."""
    score = cache(lambda **tried: accuracies(build(**tried), loss, TUNING_SEEDS).mean())
    while True:
        nearby = (settings | {name: value * factor} for name, value in settings.items() for factor in (0.5, 2))
        if (better := next((each for each in nearby if score(**each) > score(**settings)), None)) is None:
            return settings
        settings = better


def print_tuned(epsilons: Sequence[float], names: Sequence[str], seeds: Sequence[int]) -> None:
    """Loss decides gossip's best settings, so it is tuned for each rate. The others are tuned once."""
    print("| ε | Noise | No loss | 20% loss | 40% loss | First step, and ratio |\n|---|---|---|---|---|---|")
    for epsilon, name in product(epsilons, names):
        build = partial(METHODS[name], epsilon)
        if METHODS[name] is masked_gossip:
            settings = [tuned(build, loss, step=0.6, ratio=1.4) for loss in LOSSES]
        else:
            settings = [tuned(build, TUNING_LOSS, step=0.6)] * len(LOSSES)
        cells = [cell(accuracies(build(**each), loss, seeds)) for each, loss in zip(settings, LOSSES, strict=True)]
        chosen = [", ".join(f"{value:g}" for value in each.values()) for each in settings]
        chosen = chosen if len(set(chosen)) > 1 else chosen[:1]
        print(f"| {epsilon:g} | {name} | {' | '.join(cells)} | {'; '.join(chosen)} |", flush=True)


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
    parser.add_argument("--only", default="", help="only the methods with this in their name")
    parser.add_argument("--seeds", type=int, help="how many, from 10 on: by default 12 for defaults, and otherwise 3")
    options = parser.parse_args()
    seeds = range(10, 10 + (options.seeds or (12 if options.table == "defaults" else 3)))
    if options.table == "tuned":
        print_tuned(options.epsilons, [name for name in METHODS if options.only in name], seeds)
    elif options.table == "troubles":
        print_troubles(seeds)
    else:
        print(cell(accuracies(ds.RobustPush(epsilon=1, masks=ds.Masks()), 0.2, seeds)))


if __name__ == "__main__":
    main()
