"""Small scenarios and checks that many tests share."""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np

import desim as ds


def centres(clients, dimension=3, seed=0):
    return np.random.default_rng(seed).normal(size=(clients, dimension))


def simulate(algorithm, topology=None, link=None, *, problem=None, network=None, rounds=10, seed=0, **settings):
    """One algorithm, labelled "a", by default on quadratics over a perfect ring of five."""
    network = network or ds.Network(ds.ring(5) if topology is None else topology, link or ds.Link())
    problem = problem or ds.Quadratic(centres(network.clients), ds.L2Ball(10))
    return ds.run(ds.Scenario(network, problem, {"a": algorithm}, rounds, **settings), seed=seed)


def algorithm(body, **attributes):
    """An algorithm from a generator function of the client."""
    return type("Custom", (ds.Algorithm,), {"run": lambda self, client: body(client), **attributes})()


def rows(run, kind):
    return run.events[run.events.kind == kind]


def journeys(events):
    """Each send beside the deliver or drop that ends it, whose columns end in _end. There must be exactly one."""
    sends, ends = events[events.kind == "send"], events[events.kind.isin(["deliver", "drop"])]
    joined = sends.merge(ends, on=["algorithm", "message"], suffixes=("", "_end"), validate="one_to_one")
    assert len(joined) == len(sends) == len(ends)
    return joined.assign(delay_s=joined.time_s_end - joined.time_s)


def relist(folder):
    """Enter a run's files in run.json as they are now, so that a test's edits pass for the run's own."""
    info = json.loads((folder / "run.json").read_text(encoding="utf-8"))
    for name, listed in info["parts"].items():
        content = (folder / name).read_bytes()
        listed.update(bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
    (folder / "run.json").write_text(json.dumps(info), encoding="utf-8")


def command(*arguments, cwd, **options):
    """The desim command in a process of its own."""
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    line = [sys.executable, "-m", "desim", *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, env=environment, capture_output=True, text=True, timeout=280, **options)
