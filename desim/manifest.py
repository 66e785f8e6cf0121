"""What run.json and the small tables say about a run."""

import json
import platform
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from desim import checks
from desim.network.round_graphs import Graphs
from desim.planning import Plan
from desim.privacy import verdict
from desim.privacy.ledger import Ledger
from desim.scenario_file import ScenarioFile, ScenarioFunction
from desim.setup import Setup
from desim.trace import schema

_LIBRARIES = ("desim", "numpy", "scipy", "simpy", "pyarrow", "networkx", "dp-accounting", "torch")
_GAP_CLIENTS, _GAP_ROUNDS = 500, 5  # The gap is dearer than the run for larger graphs.
_GRAPH_PART_ROWS = 2**18
_NOT_SETTINGS = ("algorithms", "conclusion")


def manifest(plan: Plan, origin: ScenarioFunction | None, knobs: Mapping[str, Any] | None) -> dict[str, Any]:
    scenario, objective = plan.scenario, plan.objective
    problem = objective.facts(scenario.rounds)
    for comparators in filter(None, (setup.evaluation.comparators for setup in plan.setups)):
        problem["comparator_gap"] = comparators.gap
        if not objective.changes:
            problem["optimal_loss"] = float(comparators.dynamic[0])
    settings = {name: _plain(value) for name, value in vars(scenario).items() if name not in _NOT_SETTINGS}
    settings |= {"clients": scenario.network.clients, "dimension": len(objective.initial_model)}
    if scenario.model_bytes is None:
        del settings["model_bytes"]
    else:
        settings["parameter_bytes"] = objective.initial_model.itemsize
    settings |= {"patience_s": None if plan.round_s else _plain(plan.patience_s), "round_s": plan.round_s}
    torch = sys.modules.get("torch") if not objective.convex else None
    return {
        "format_version": schema.FORMAT_VERSION,
        "status": "running",
        "seed": plan.seed,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "scenario": origin and _origin(origin, knobs),
        "settings": settings,
        "algorithms": [_algorithm(plan, setup) for setup in plan.setups],
        "network": _network(plan.graphs, scenario.rounds),
        "problem": {name: _plain(value) for name, value in problem.items()},
        "measures": list(scenario.evaluation.metrics),
        "warnings": warning_texts(plan),
        "versions": versions(),
        "torch_threads": torch and torch.get_num_threads(),
    }


def warning_texts(plan: Plan) -> list[str]:
    return [sentence if label is None else f"{label}: {sentence}" for label, sentence in plan.warnings]


@cache
def versions() -> dict[str, str]:
    installed = [name for name in _LIBRARIES if name != "torch" or find_spec(name)]  # Intel Macs have no torch.
    return {"python": platform.python_version()} | {name: version(name) for name in installed}


def _plain(value: Any) -> Any:
    """The value if JSON holds it as it is, and else its text."""
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return str(value)


def _origin(origin: ScenarioFunction, knobs: Mapping[str, Any] | None) -> dict[str, Any]:
    resolved, is_file = origin.resolve(knobs), isinstance(origin, ScenarioFile)
    return {
        "name": origin.name,
        "description": origin.description,
        "knobs": {name: _plain(value) for name, value in resolved.items()},
        "set": list(knobs or ()),
        "picture": origin.picture if isinstance(origin, ScenarioFile) else None,
        "path": str(origin.path) if isinstance(origin, ScenarioFile) else None,
        "directory": str(Path.cwd()) if is_file else None,
    }


def _algorithm(plan: Plan, setup: Setup) -> dict[str, Any]:
    algorithm = setup.algorithm
    own_graphs = setup.graphs is not plan.graphs and not setup.has_server
    docstring = (type(algorithm).__doc__ or "").strip().split("\n\n")[0]
    return {
        "label": setup.label,
        "position": list(plan.scenario.algorithms).index(setup.label),
        "class": type(algorithm).__name__,
        "settings": repr(algorithm),
        "description": " ".join((docstring if algorithm.description is None else algorithm.description).split()),
        "notes": [*algorithm.summary_notes, *(sentence for label, sentence in plan.warnings if label == setup.label)],
        "server": setup.has_server,
        "liars": setup.liars,
        "gathers": False,
        "mixes_by": [
            checks.choice("mixes_by", rule, ("weights", "shares")) for rule in np.ravel(algorithm.mixes_by).tolist()
        ],
        "running_sums": bool(algorithm.running_sums),
        "health": {},
        "patience_s": None if setup.round_s else _plain(setup.patience_s),
        "round_s": setup.round_s,
        "delta": algorithm.delta,
        "adjacency": algorithm.adjacency,
        "privacy": verdict.terms(Ledger(algorithm.delta, algorithm.adjacency, setup.rounds, setup.objective.breaches)),
        "evaluation": {"every": setup.evaluation.every, "clients": list(setup.evaluation.clients)},
        "network": _network(setup.graphs, setup.rounds) if own_graphs else None,
    }


def _network(graphs: Graphs, rounds: int) -> dict[str, Any]:
    first = [graphs.numbered(number) for number in graphs.distinct(min(rounds, _GAP_ROUNDS))]
    small = graphs.topology.clients <= _GAP_CLIENTS
    return {
        "graph_period": graphs.topology.period,
        "graph_slot_s": graphs.slot_s,
        "spectral_gap": float(np.mean([graph.spectral_gap for graph in first])) if small else None,
        "doubly_stochastic": all(graph.doubly_stochastic for graph in first),
    }


def client_tables(plan: Plan) -> dict[str, pa.Table]:
    sites, counts = plan.scenario.network.sites, plan.objective.class_counts()
    split = [
        {"client": client, "label": label, "records": int(records[client])}
        for client in range(len(sites))
        for label, records in counts.items()
    ]
    return {
        "clients": pa.table([np.arange(len(sites)), list(sites), plan.objective.records], schema=schema.CLIENTS),
        "split": pa.Table.from_pylist(split, schema=schema.SPLIT),
    }


def places(setup: Setup, until_s: float) -> pa.Table:
    """The paths of clients that move, or else the coordinates of the sites that have any."""
    names, rows = ["client", "time_s", "x_m", "y_m"], setup.network.topology.waypoints(until_s, setup.seed)
    if not rows:
        names[2:] = ["latitude", "longitude"]
        rows = [(node, 0.0, *place) for node, place in sorted(setup.network.coordinates.items()) if node < setup.nodes]
    columns = dict(zip(names, zip(*rows, strict=True), strict=False))
    return schema.table(schema.PLACES, columns | {"algorithm": [setup.label] * len(rows)})


def graph_parts(graphs: Graphs, label: str | None, first: int) -> Iterator[pa.Table]:
    """The graphs from number `first` to the highest that was used."""
    numbers, pending, rows = graphs.distinct(graphs.highest)[first - 1 :], [], 0
    for number in numbers:
        graph = graphs.numbered(number)
        pending.append((np.full(len(graph.src), number), graph.src, graph.dst, graph.weight, graph.shares))
        rows += len(graph.src)
        if rows >= _GRAPH_PART_ROWS or number == numbers[-1]:
            labels = pa.repeat(pa.scalar(label, pa.string()), rows)
            yield pa.table([labels, *map(np.concatenate, zip(*pending, strict=True))], schema=schema.GRAPHS)
            pending, rows = [], 0
