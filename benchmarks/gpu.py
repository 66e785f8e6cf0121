"""Time device="cuda" against the CPU on the same runs, and compare their models: python benchmarks/gpu.py"""

import argparse
import time
from functools import partial

import numpy as np
import torch
from sides import work

import desim as ds

CLIENTS, BATCH, ROUNDS, COMPARED_ROUNDS = work.CNN_CLIENTS, work.BATCH, 20, 3
SMALL, MEDIUM, WIDE = ds.cnn(), ds.cnn((32, 64)), ds.cnn((64, 128), hidden=(256,))
PLAIN, PRIVATE = ds.DGD(step=0.05), ds.PrivateDSGD(step=0.05, epsilon=8, batch_size=BATCH)
WORK = {
    "Small CNN, DGD": (SMALL, PLAIN),
    "Small CNN, private": (SMALL, PRIVATE),
    "Medium CNN, DGD": (MEDIUM, PLAIN),
    "Medium CNN, private": (MEDIUM, PRIVATE),
    "Wide CNN, DGD": (WIDE, PLAIN),
    "Wide CNN, private": (WIDE, PRIVATE),
}


def images() -> ds.Dataset:
    pixels, labels = work.images(10 * CLIENTS)  # Ten batches a client.
    pixels = pixels.reshape(-1, 1, 28, 28)
    return ds.Dataset("images", pixels, labels, pixels[:0], labels[:0], classes=tuple("0123456789"))


def timed(problem: ds.Neural, algorithm: ds.Algorithm, engine: str, rounds: int) -> tuple[float, np.ndarray]:
    evaluation = ds.Evaluation(every=rounds, clients=1)
    scenario = ds.Scenario(ds.Network(ds.ring(CLIENTS)), problem, {"it": algorithm}, rounds, evaluation=evaluation)
    began = time.perf_counter()
    run = ds.run(scenario, engine=engine)
    return time.perf_counter() - began, np.array(run.models["it"])


def measure(problem: ds.Neural, algorithm: ds.Algorithm, engine: str) -> tuple[float, np.ndarray]:
    """Batches a second, from a long run less a short one; and the short one's models. Each first run warms up."""
    run = partial(timed, problem, algorithm, engine)
    short_s, long_s = (min(run(rounds)[0] for _ in range(2)) for rounds in (COMPARED_ROUNDS, COMPARED_ROUNDS + ROUNDS))
    return CLIENTS * ROUNDS / (long_s - short_s), run(COMPARED_ROUNDS)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["event", "stacked"], default="event")
    engine = parser.parse_args().engine
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Work | Parameters | CPU (batches/s) | GPU (batches/s) | Ratio | Largest difference |")
    print("|---|---|---|---|---|---|")
    data = images()
    for title, (model, algorithm) in WORK.items():
        problems = (ds.Neural(model, data, batch_size=BATCH, device=device) for device in ("cpu", "cuda"))
        (cpu, expected), (gpu, found) = (measure(problem, algorithm, engine) for problem in problems)
        rates = f"{cpu:,.0f} | {gpu:,.0f} | {gpu / cpu:.1f}×"
        print(f"| {title} | {found.shape[1]:,} | {rates} | {np.abs(found - expected).max():.0e} |", flush=True)


if __name__ == "__main__":
    main()
