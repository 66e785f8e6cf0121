"""One run of a sweep, and what a worker can do with it."""

import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from desim import blame
from desim.errors import DesimError, DesimWarning, FileError
from desim.runner import run
from desim.sweeps.built import Built, Packed
from desim.sweeps.inputs import Inputs, files_read
from desim.sweeps.parcel import FileParcel, Parcel


class Job(NamedTuple):
    name: str
    scenario: Parcel
    knobs: dict[str, Any]
    seed: int
    only: list[str] | None
    expected_files: dict[str, str] | None = None  # Checksums of what the scenario reads where the sweep was started.
    packed: Packed | None = None  # The scenario as built there, for a worker that lacks them.


class Outcome(NamedTuple):
    error: str | None = None
    traceback: str | None = None
    warnings: tuple[str, ...] = ()
    unbuilt: bool = False  # It failed before it could run, perhaps for want of a file.
    value: Any = None


class Preview(NamedTuple):
    labels: list[str]
    inputs: Inputs
    settings: dict[str, Any]  # As run.json has them.


def execute(job: Job, folder: Path) -> Outcome:
    """Its value is the run's Inputs."""

    def simulate(built: Built) -> Inputs:
        origin = built.stand_in(job.scenario)
        try:
            run(origin, folder, job.seed, knobs=job.knobs, only=job.only, overview=False)
        finally:
            files = files_read(outside=folder)
        inputs = built.inputs._replace(files=files | built.inputs.files)
        inputs.write(folder)
        return inputs

    return _with_built(job, simulate)


def preview(job: Job) -> Outcome:
    def describe(built: Built) -> Preview:
        scenario = built.scenario
        settings = {"network": str(scenario.network), "problem": str(scenario.problem), "rounds": scenario.rounds}
        settings |= {f"algorithm {label!r}": repr(algorithm) for label, algorithm in scenario.algorithms.items()}
        return Preview(list(scenario.algorithms), built.inputs, settings)

    return _with_built(job, describe)


def pack(job: Job) -> Outcome:
    return _with_built(job, lambda built: built.pack(job.scenario))


def _with_built(job: Job, use: Callable[[Built], Any]) -> Outcome:
    built = None
    # Warnings go back to the sweep, which shows each once and not once a run.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DesimWarning)
        try:
            built = _built(job)
            value = use(built)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, DesimError) else blame.describe(error)
            return Outcome(cause, traceback.format_exc(), unbuilt=built is None)
    return Outcome(warnings=tuple(dict.fromkeys(str(warning.message) for warning in caught)), value=value)


def _built(job: Job) -> Built:
    if job.packed is not None:
        if isinstance(job.scenario, FileParcel):
            job.scenario.open()  # For the modules that its algorithms import as they run.
        return job.packed.open()
    built = Built.of(job.scenario, job.knobs, job.seed)
    # A scenario that lists a folder, or asks whether a file exists, builds without its files too.
    if name := built.inputs.lacks(job.expected_files or {}):
        raise FileError(f"the worker lacks {name}, or has another version of it")
    return built
