"""One run of a sweep, as a worker receives and does it."""

import traceback
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from desim import blame
from desim.errors import DesimError, DesimWarning
from desim.runner import run
from desim.sweeps import inputs
from desim.sweeps.parcel import Parcel


class Job(NamedTuple):
    name: str
    scenario: Parcel
    knobs: dict[str, Any]
    seed: int
    only: list[str] | None


class Outcome(NamedTuple):
    error: str | None = None
    traceback: str | None = None
    warnings: tuple[str, ...] = ()


def execute(job: Job, folder: Path) -> Outcome:
    # Warnings go back to the sweep, which shows each once and not once a run.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DesimWarning)
        try:
            with inputs.recorded(folder):
                run(job.scenario.open(), folder, job.seed, knobs=job.knobs, only=job.only, overview=False)
        except (Exception, SystemExit) as error:
            return Outcome(
                str(error) if isinstance(error, DesimError) else blame.describe(error), traceback.format_exc()
            )
    return Outcome(warnings=tuple(dict.fromkeys(str(warning.message) for warning in caught)))
