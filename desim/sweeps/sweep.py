"""ds.sweep."""

import shutil
import tempfile
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from desim import checks
from desim.errors import DesimError, warn
from desim.scenario import Scenario
from desim.scenario_file import ScenarioFile, ScenarioFunction, as_function
from desim.sweeps.cluster import connect, run_on_cluster
from desim.sweeps.folder import SweepFolder
from desim.sweeps.grid import Grid, as_json
from desim.sweeps.job import Job
from desim.sweeps.local import run_locally
from desim.sweeps.parcel import pack
from desim.sweeps.progress import progress_display
from desim.trace.schema import FORMAT_VERSION
from desim.version import __version__
from desim.views.comparison import Comparison
from desim.views.loading import load

_ERRORS_SHOWN = 3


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
) -> Comparison:
    """Run a scenario function, file or bundled name for every combination of `grid`'s values, and every seed.

    `seeds` is a count or a list, and `knobs` are the same in every run. `jobs` runs go at a time: by default one for
    each local core, or for each thread of the Dask cluster at `scheduler`. If `out` holds this sweep, it is resumed.
    Without `out`, the folder is a temporary one that lives as long as the results. A run that fails is recorded in
    them, with a warning.
    """
    origin = as_function(scenario, "sweep sets each run's knobs, so it takes a scenario function or a file's path")
    plan = Grid(origin, {} if grid is None else grid, knobs or {}, seeds)
    labels = sorted({only} if isinstance(only, str) else set(only or ())) or None
    at_once = None if jobs is None else checks.count("jobs", jobs)
    checks.instance("scheduler", scheduler, str | None, 'an address, such as "tcp://head:8786"')
    parcel, points = pack(origin), plan.points()
    every_job = {point.name: Job(point.name, parcel, plan.fixed | point.knobs, point.seed, labels) for point in points}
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
        stack.enter_context(folder.held(partial(_changed_setting, origin, every_job), overwrite=overwrite))
        waiting = [job for name, job in every_job.items() if not folder.is_finished(name)]
        advance = stack.enter_context(progress_display(len(points), len(points) - len(waiting), shown=progress))
        if waiting:
            runner = run_locally if client is None else partial(run_on_cluster, client=client)
            for job, outcome in stack.enter_context(closing(runner(waiting, folder.staging, at_once))):
                folder.record(job.name, outcome)
                run_warnings |= dict.fromkeys(outcome.warnings)
                advance(job.name, outcome.error is not None)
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


def _changed_setting(
    origin: ScenarioFunction, jobs: dict[str, Job], run: dict[str, Any], entry: dict[str, Any]
) -> str | None:
    """What the same code now builds differently, as when it reads an environment variable."""
    job = jobs[Path(entry["folder"]).name]
    try:
        with warnings.catch_warnings(action="ignore"):
            built = origin.build(job.knobs, job.seed)
    except DesimError:  # Its data may be only on the cluster.
        return None
    before = {name: run["settings"][name] for name in ("network", "problem", "rounds")}
    before |= {f"algorithm {each['label']!r}": each["settings"] for each in run["algorithms"]}
    now = {"network": str(built.network), "problem": str(built.problem), "rounds": built.rounds}
    now |= {f"algorithm {label!r}": repr(algorithm) for label, algorithm in built.algorithms.items()}
    return next((name for name, was in before.items() if was != now.get(name) and " at 0x" not in str(was)), None)


class _Scratch:
    """A temporary folder that is removed with the last object that reads it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="desim-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def keep_for(self, readers: Iterable[object]) -> None:
        for reader in readers:
            weakref.finalize(reader, lambda held: None, self)
