"""ds.sweep."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from typing import Any

from desim import checks
from desim.errors import warn
from desim.runner import check_engine, check_request
from desim.scenario import Scenario
from desim.scenario_file import ScenarioFile, as_function
from desim.sweeps.cluster import connect, run_on_cluster
from desim.sweeps.folder import SweepFolder
from desim.sweeps.grid import Grid, as_json
from desim.sweeps.job import Job, Preview, preview
from desim.sweeps.local import local_workers, run_locally
from desim.sweeps.parcel import pack
from desim.sweeps.progress import progress_display
from desim.sweeps.resuming import changed_file, changed_scenario
from desim.trace.schema import FORMAT_VERSION
from desim.version import __version__
from desim.views.comparison import Comparison
from desim.views.loading import load

_ERRORS_SHOWN = 3
_PREVIEWS = 10  # So that a typing error is refused quickly, however large the grid.


def sweep(
    scenario: Callable[..., Scenario] | ScenarioFile | str | Path,
    grid: Mapping[str, Iterable[Any]] | None = None,
    out: str | Path | None = None,
    *,
    seeds: int | Iterable[int] = 1,
    knobs: Mapping[str, Any] | None = None,
    only: Iterable[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    engine: str | None = None,
) -> Comparison:
    """Run a scenario function, file or bundled name for every combination of `grid`'s values, and every seed.

    `seeds` is a count or a list, and `knobs` are the same in every run. `jobs` runs go at a time: by default one for
    each local core, or for each thread of the Dask cluster at `scheduler`. If `out` holds this sweep, it is resumed.
    Without `out`, the folder is a temporary one that lives as long as the results. A run that fails is recorded in
    them, with a warning. `engine` overrides the scenario's.
    """
    check_request(out, knobs, only, overwrite=overwrite, progress=progress)
    check_engine(engine)
    origin = as_function(scenario, "sweep sets each run's knobs, so it takes a scenario function or a file's path")
    plan = Grid(origin, {} if grid is None else grid, knobs or {}, seeds)
    labels = _labels(only)
    at_once = None if jobs is None else checks.count("jobs", jobs)
    checks.instance("scheduler", scheduler, str | None, 'an address, such as "tcp://head:8786"')
    parcel, points = pack(origin), plan.points()
    every_job = {name: Job(name, parcel, plan.fixed | own, seed, labels, engine=engine) for name, own, seed in points}
    manifest = {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "scenario": {"name": origin.name, "description": origin.description},
        "fingerprint": parcel.fingerprint,
        "desim": __version__,
        "grid": as_json(plan.axes),
        "fixed": as_json(plan.fixed),
        "seeds": plan.seeds,
        "only": labels,
        "runs": [
            {"folder": f"runs/{name}", "knobs": as_json(swept), "seed": seed, "status": "pending", "error": None}
            for name, swept, seed in points
        ],
    }
    scratch = _Scratch() if out is None else None
    folder = SweepFolder(scratch.path if scratch else Path(str(out)).expanduser().absolute(), manifest)
    run_warnings: dict[str, None] = {}
    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(closing(connect(scheduler)))
        workers = stack.enter_context(local_workers(at_once, len(points) if client is None else 1))

        @cache
        def look(name: str) -> Preview | None:
            """In a worker, since the scenario may crash, and this process may hold old versions of its modules."""
            return workers[0].do(preview, every_job[name]).value

        samples = [point.name for point in plan.samples()[:_PREVIEWS]]
        if labels:
            _check_labels(labels, filter(None, map(look, samples)))
        stack.enter_context(folder.held(partial(changed_scenario, jobs=every_job, look=look), overwrite=overwrite))
        waiting = [job for name, job in every_job.items() if not folder.is_finished(name)]
        advance = stack.enter_context(progress_display(len(points), len(points) - len(waiting), shown=progress))
        if waiting:
            if client is None:
                endings = run_locally(waiting, folder.staging, workers)
            else:
                here = next(filter(None, map(look, samples)), None)
                waiting = [job._replace(expected=here.inputs if here else None) for job in waiting]
                endings = run_on_cluster(waiting, folder.staging, at_once, client, workers[0])
            for job, outcome in stack.enter_context(closing(endings)):
                folder.record(job.name, outcome)
                run_warnings |= dict.fromkeys(outcome.warnings)
                advance(job.name, outcome.error is not None)
            if path := changed_file(folder.finished_runs()):
                run_warnings[f"{path} changed during the sweep, so some runs read another version of it"] = None
    result: Comparison = load(folder.path)
    if scratch:
        scratch.keep_for([result, *result.runs])
    for text in filter(None, [*run_warnings, failure_text(result.info["runs"])]):
        warn(text)
    return result


def failure_text(entries: list[dict[str, Any]]) -> str | None:
    """The causes of the runs that failed, each once."""
    names = defaultdict(list)
    for entry in entries:
        if entry["status"] == "failed":
            names[entry["error"]].append(Path(entry["folder"]).name)
    if not names:
        return None
    lines = [f"{sum(map(len, names.values()))} of {len(entries)} runs failed; sweep.json has each one's traceback"]
    for error, (first, *others) in list(names.items())[:_ERRORS_SHOWN]:
        lines.append(f"{first}{f' and {len(others)} more' if others else ''}: {error}")
    return "\n".join(lines)


def _labels(only: Iterable[str] | None) -> list[str] | None:
    labels = [only] if isinstance(only, str) else list(only or ())
    for label in labels:
        checks.instance("each of only", label, str, "an algorithm's label")
    return sorted(set(labels)) or None


def _check_labels(labels: list[str], previews: Iterable[Preview]) -> None:
    """Labels may depend on the knobs. If the scenario cannot be built here at all, its runs say why."""
    known: dict[str, None] = {}
    for each in previews:
        known |= dict.fromkeys(each.labels)
        if known.keys() >= set(labels):
            return
    for label in labels if known else ():
        checks.choice("algorithm", label, known)


class _Scratch:
    """A temporary folder that is removed with the last object that reads it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="desim-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def keep_for(self, readers: Iterable[object]) -> None:
        for reader in readers:
            weakref.finalize(reader, lambda held: None, self)
