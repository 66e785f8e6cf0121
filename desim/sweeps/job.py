"""One run of a sweep, and what a worker can do with it."""

import json
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from desim import blame
from desim.errors import DesimError, DesimWarning, FileError
from desim.runner import run
from desim.sweeps.built import Built, Packed
from desim.sweeps.inputs import Inputs, files_read, watch_files
from desim.sweeps.parcel import FileParcel, Parcel
from desim.trace.folder import MANIFEST, read_manifest


class Job(NamedTuple):
    name: str
    scenario: Parcel
    knobs: dict[str, Any]
    seed: int
    only: list[str] | None
    expected: Inputs | None = None  # What the scenario reads where the sweep was started.
    packed: Packed | None = None  # The scenario as built there, for a worker that lacks them.
    engine: str | None = None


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
        watch_files()
        origin = built.stand_in(job.scenario)
        try:
            run(origin, folder, job.seed, knobs=job.knobs, only=job.only, overview=False, engine=job.engine)
        finally:
            files = files_read(outside=folder)
        inputs = built.inputs._replace(files=files | built.inputs.files)
        inputs.write(folder)
        if job.packed and isinstance(job.scenario, FileParcel):
            _set_directory(folder, inputs.directory)
        return inputs

    return _with_built(job, simulate)


def _set_directory(folder: Path, directory: str) -> None:
    """To where the scenario was built, which is where desim verify must look for its files."""
    info = read_manifest(folder)
    info["scenario"]["directory"] = directory
    (folder / MANIFEST).write_text(json.dumps(info, indent=2, ensure_ascii=False), encoding="utf-8")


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
    if job.expected and (name := job.expected.missing_file(built.inputs)):
        raise FileError(f"the worker lacks {name}, or has another version of it")
    return built
