"""What is kept of a pinned run, in pinned/NAME.json.

After correcting a behaviour on purpose, rewrite the cases that it is meant to change, and say why in the commit:

    python tests/release/digests.py NAME [NAME ...]
"""

import argparse
import hashlib
import json
import warnings
from pathlib import Path

import numpy as np
from release_cases import CASES

import desim as ds

PINNED = Path(__file__).parent / "pinned"
# The columns of release 1.0.0, so that a new one changes no digest.
TEXTS = ["algorithm", "kind", "reason", "mechanism", "privacy_unit"]
COUNTS = ["seq", "round", "client", "src", "dst", "message", "bytes", "age", "origin", "target", "relay", "releases"]
REALS = ["time_s", "duration_s", "slowdown", "noise_multiplier", "sampling_rate", "clip"]


def digest(name):
    """Texts and counts are hashed. Real numbers differ in their last bits between processors, and rounding them
    before a hash only moves the edge, so they are kept as weighted sums to compare within a tolerance."""
    with warnings.catch_warnings(action="ignore", category=ds.DesimWarning):
        run = ds.run(CASES[name](), overview=False)
        events, models = run.events, run.models["a"]
    events = events[events["kind"] != "abandon"].assign(seq=lambda rows: range(len(rows)))  # The release had none.
    exact = [events[column].fillna("").tolist() for column in TEXTS]
    exact += [events[column].fillna(-1).astype("int64").tolist() for column in COUNTS]
    exact += [events[column].isna().tolist() for column in REALS]
    kinds = (events["kind"] + " " + events["reason"].fillna("")).str.strip()
    return {
        "kinds": dict(sorted(kinds.value_counts().to_dict().items())),
        "events": hashlib.sha256(json.dumps(exact).encode()).hexdigest()[:32],
        "sums": {column: _weighted_sum(events[column].fillna(0)) for column in REALS},
        "dtype": str(models.dtype),
        "models": [_weighted_sum(model) for model in models],
        "norms": [_rounded(np.linalg.norm(model)) for model in models],
    }


def pinned(name):
    return json.loads((PINNED / f"{name}.json").read_text(encoding="utf-8"))


def _weighted_sum(values):
    """Each place has its own weight, so that values cannot change places unnoticed."""
    return _rounded(np.asarray(values, float) @ (1.5 + np.cos(np.arange(len(values)))))


def _rounded(value):
    return float(f"{value:.13g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rewrite the digests of the named cases.")
    parser.add_argument("names", nargs="+", choices=CASES, metavar="NAME")
    for case in parser.parse_args().names:
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in digest(case).items()]
        (PINNED / f"{case}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
