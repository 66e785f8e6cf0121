"""What compression costs DGD and RobustDPDOPFO: python benchmarks/compression.py"""

import warnings

import numpy as np

import desim as ds


def sparse_models() -> None:
    algorithms = {f"top {share:.0%}": ds.DGD(0.5, compression=ds.TopK(share)) for share in (0.3, 0.1, 0.01)}
    algorithms["whole"] = ds.DGD(0.5)
    algorithms["alone"] = ds.DGD(0.5, missing="skip", network=ds.Network(ds.ring(20), ds.Link(loss=1)))
    run = ds.run(ds.Scenario(ds.Network(ds.ring(20)), ds.Logistic(ds.digits(), ds.Dirichlet(0.5)), algorithms, 100))
    print(run.summary[["algorithm", "accuracy"]].round(3).to_string(index=False))


def quantised_sums() -> None:
    centres, ball = np.random.default_rng(0).normal(size=(20, 50)), ds.L2Ball(1)
    algorithms = {"whole": ds.RobustDPDOPFO(), "8 bits": ds.RobustDPDOPFO(compression=ds.Quantise(8))}
    run = ds.run(ds.Scenario(ds.Network(ds.exponential(20)), ds.Quadratic(centres, ball), algorithms, 1000))
    for row in run.summary.itertuples():
        distance = np.linalg.norm(run.models[row.algorithm] - ball.project(centres.mean(axis=0)), axis=1).mean()
        print(f"{row.algorithm}: {row.bytes / 1e6:.1f} MB, {distance:.4f} from the optimum")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ds.DesimWarning)  # Of the sparse messages and dead links that are the point here.
    sparse_models()
    quantised_sums()
