"""Redraws docs/images/baselines.png from two runs of papers/dpdopfo_baselines.py.

Usage: python docs/make_paper_image.py MNIST_DIR FASHION_MNIST_DIR
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import desim as ds

LEARNERS = ["dpdopfo_no_noise", "fedavg", "swarm", "dgd"]


def main(mnist_folder: str, fashion_folder: str) -> None:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    runs = {"MNIST": ds.load(mnist_folder), "Fashion-MNIST": ds.load(fashion_folder)}
    for row, measure in zip(figure.subplots(2, 2), ("loss", "accuracy"), strict=True):
        for ax, (name, run) in zip(row, runs.items(), strict=True):
            run.plot(measure, x="round", only=LEARNERS, ax=ax)
            ax.set_title(f"{name}: {measure}")
    for ax in figure.axes[:1] + figure.axes[2:]:  # One legend serves all four.
        ax.get_legend().remove()
    figure.savefig(Path(__file__).parent / "images" / "baselines.png", dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
