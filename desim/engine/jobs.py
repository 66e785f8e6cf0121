"""Turns a client's arguments into a checked Computation."""

import math
from typing import TYPE_CHECKING

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.engine.compute import Computation
from desim.errors import AlgorithmError, SettingError
from desim.privacy import accounting
from desim.privacy.release import MECHANISMS, Release

if TYPE_CHECKING:
    from desim.engine.node import Node

CLIPPINGS = ("example", "difference", "model")


def checked_model(node: "Node", x: Array) -> Array:
    if type(x) is not np.ndarray:
        x = np.asarray(x)
    if x.shape != node.model.shape or x.dtype.hasobject:
        found = type(x.flat[0]).__name__ if x.dtype.hasobject else f"shape {x.shape}"
        raise AlgorithmError(f"a model is an array of shape {node.model.shape}, not {found}")
    return x


def _job(node: "Node", x: Array, batch_size: float) -> Computation:
    if node.is_server:
        raise AlgorithmError("the server has no data to compute on")
    return Computation(node, node.round, checked_model(node, x), batch_size)


def raw(node: "Node", x: Array, batch_size: int | None) -> Computation:
    size = node.setup.objective.batch_size if batch_size is None else checks.count("batch_size", batch_size)
    return _job(node, x, size if size and size < node.records else node.records)


def private(
    node: "Node",
    x: Array,
    clip: float,
    epsilon: float | None,
    noise_multiplier: float | None,
    batch_size: int | None,
    mechanism: str,
) -> Computation:
    if (epsilon is None) == (noise_multiplier is None):
        raise SettingError("a private gradient needs either epsilon or noise_multiplier")
    algorithm, nominal = node.setup.algorithm, node.simulation.computer.nominal_records
    rate = 1.0 if batch_size is None else min(1.0, checks.count("batch_size", batch_size) / nominal)
    release = Release(checks.choice("mechanism", mechanism, MECHANISMS), 1.0, rate, checks.positive("clip", clip))
    accounting.check_supported(release, algorithm.adjacency)
    if epsilon is not None:
        budget = checks.positive("epsilon", epsilon), algorithm.delta, algorithm.adjacency
        with node.simulation.watchdog.excused():
            noise_multiplier = accounting.calibrate(*budget, mechanism, rate, node.setup.rounds)
    job = _job(node, x, rate * nominal)
    job.each_gradient = release._replace(noise_multiplier=checks.positive("noise_multiplier", noise_multiplier))
    return job


def _steps(epochs: float, batches: int | None, records: float, batch_size: int | None) -> int:
    if batches is not None:
        return checks.count("batches", batches)
    return math.ceil(checks.positive("epochs", epochs) * max(1, records / (batch_size or records)) - 1e-9)


def training(node: "Node", x: Array, step: float, epochs: float, batches: int | None) -> Computation:
    job = raw(node, x, None)
    job.step = checks.non_negative("step", step)
    job.steps = _steps(epochs, batches, node.records, node.setup.objective.batch_size)
    return job


def private_training(
    node: "Node", x: Array, step: float, epochs: float, noise_multiplier: float, clip: float, clipping: str
) -> Computation:
    batch_size = node.setup.objective.batch_size
    if checks.choice("clipping", clipping, CLIPPINGS) == "example":
        job = private(node, x, clip, None, noise_multiplier, batch_size, "gaussian")
    else:
        job = raw(node, x, None)
        noise, clip = checks.positive("noise_multiplier", noise_multiplier), checks.positive("clip", clip)
        job.final, job.final_on_difference = Release("gaussian", noise, 1.0, clip, "client"), clipping == "difference"
    job.step = checks.non_negative("step", step)
    job.steps = _steps(epochs, None, node.simulation.computer.nominal_records, batch_size)
    return job


def training_time_s(node: "Node", epochs: float, batches: int | None) -> float:
    objective = node.setup.objective
    steps = _steps(epochs, batches, node.simulation.computer.most_records, objective.batch_size)
    return steps * node.simulation.computer.slow_minibatch_s
