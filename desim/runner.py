"""Runs a scenario into a folder."""

import gc
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
from threadpoolctl import threadpool_limits

from desim import blame, checks, manifest
from desim.arrays import Array
from desim.engine.simulation import Interrupted, Outcome, simulate
from desim.errors import FileError, SettingError, warn
from desim.planning import Plan
from desim.privacy import verdict
from desim.privacy.ledger import Ledger
from desim.resuming import Earlier, digests
from desim.scenario import ENGINES, Scenario
from desim.scenario_file import ScenarioFile, as_function
from desim.setup import Setup
from desim.stacked import simulation as stacked
from desim.stacked.choice import choose
from desim.stacked.limits import NotExact, NotStackable, Unsupported
from desim.trace import schema, states
from desim.trace.folder import SCHEMAS
from desim.trace.writer import RunWriter, check_vacant
from desim.views.run import Run

Source = Scenario | Callable[..., Scenario] | ScenarioFile | str | Path


def run(
    scenario: Source,
    out: str | Path | None = None,
    seed: int = 0,
    *,
    knobs: Mapping[str, Any] | None = None,
    only: Iterable[str] | None = None,
    overwrite: bool = False,
    progress: bool = False,
    overview: bool = True,
    resume: bool = False,
    engine: str | None = None,
) -> Run:
    """Run every algorithm of a scenario, or `only` some labels, and write the run folder `out`.

    `scenario` is a Scenario, or a function, file or bundled name to call with `knobs`. Without `out`, the folder is a
    temporary one that lives as long as the Run, and gets no `overview` picture. With `resume`, the algorithms that
    had ended in an unfinished `out` are kept, and the others are run. `engine` overrides the scenario's.
    """
    seed = checks.count("seed", seed, 0)
    check_request(out, knobs, only, overwrite=overwrite, progress=progress, overview=overview, resume=resume)
    check_engine(engine)
    if resume and (out is None or overwrite):
        raise SettingError(
            "give resume or overwrite, not both" if overwrite else "resume needs the run's folder as out"
        )
    if out is not None:
        check_vacant(Path(out), overwrite=overwrite or resume)
    origin = (
        None
        if isinstance(scenario, Scenario)
        else as_function(scenario, "run takes a ds.Scenario, a function or a file's path")
    )
    if origin is None and knobs:
        raise SettingError("knobs need a scenario function or file, but this Scenario is already built")
    with one_blas_thread():
        built = cast(Scenario, scenario) if origin is None else origin.build(knobs, seed)
        built = built if engine is None else replace(built, engine=engine)
        with blame.shortened():
            plan = Plan(built, seed, only)
            info = manifest.manifest(plan, origin, knobs)
        for setup, entry in zip(plan.setups, info["algorithms"], strict=True):
            entry["engine"], entry["engine_reason"] = choose(built, setup)
        info["digests"] = digests(built) if resume or (out is not None and len(plan.setups) > 1) else {}
        for text in info["warnings"]:
            warn(text)
        folder = Path(tempfile.mkdtemp(prefix="desim-")) if out is None else Path(out)
        try:
            source = origin.source if isinstance(origin, ScenarioFile) else None
            _Recording(plan, info, folder).record(source, overwrite=overwrite, resume=resume, progress=progress)
        except BaseException:
            if out is None:
                shutil.rmtree(folder, ignore_errors=True)
            raise
    result = Run(folder)
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    elif overview:
        from desim.views.overview import save_overview

        save_overview(result)
    return result


def check_request(out: Any, knobs: Any, only: Any, **flags: Any) -> None:
    """What run and sweep both take."""
    checks.instance("out", out, str | os.PathLike | None, "a folder's path")
    checks.instance("knobs", knobs or {}, Mapping, 'a dict, such as {"rounds": 50}')
    checks.instance("only", only, Iterable | None, 'a list of labels, such as ["dgd"]')
    for name, value in flags.items():
        checks.flag(name, value)


def check_engine(engine: str | None) -> None:
    if engine is not None:
        checks.choice("engine", engine, ENGINES)


def one_blas_thread() -> threadpool_limits:
    """Sums then round alike on any number of cores, and small products are faster too."""
    return threadpool_limits(1, user_api="blas")


class _Recording:
    """Until the run is complete, run.json has a `checkpoint`: how far all had come when the last algorithm ended."""

    def __init__(self, plan: Plan, info: dict[str, Any], folder: Path) -> None:
        self._plan, self._info, self._folder = plan, info, folder
        self._summary: list[dict[str, Any]] = []
        self._graphs_written, self._foreseen = 0, len(info["warnings"])
        self._checkpoint({})

    def record(self, source: str | None, *, overwrite: bool, resume: bool, progress: bool) -> None:
        try:
            with closing(RunWriter(self._folder, overwrite=overwrite or resume)) as writer:
                earlier = Earlier.find(self._folder) if resume else None
                if earlier is not None:
                    earlier.check_same(self._info, source)
                    if earlier.is_complete:
                        return
                kept = self._take_over(earlier) if earlier is not None and earlier.ended else []
                with self._marking_the_end(writer), _progress_bars(progress) as add_bar:
                    self._begin(writer, source, kept)
                    if earlier is not None and set(kept) - set(earlier.info["parts"]):  # It was killed while widening.
                        writer.widen(self._info)
                    entries = zip(self._plan.setups, self._info["algorithms"], strict=True)
                    for setup, entry in list(entries)[len(self._summary) :]:
                        self._simulate(writer, setup, entry, add_bar(setup))
                self._conclude(writer)
        except OSError as error:
            raise FileError(f"cannot write to {self._folder}: {error.strerror or error}") from error

    def _take_over(self, earlier: Earlier) -> list[str]:
        self._info |= earlier.kept_of_manifest(self._info)
        self._summary, self._graphs_written = earlier.summary(), self._info["checkpoint"]["graphs"]
        return earlier.kept_files()

    def _begin(self, writer: RunWriter, source: str | None, kept: list[str]) -> None:
        writer.begin(self._info, source, kept)
        self._write_summary(writer)
        for name, table in manifest.client_tables(self._plan).items():
            writer.write_table(name, table)
        if layout := self._plan.objective.state_layout():
            writer.write_arrays(states.LAYOUT, states.packed(layout))

    @contextmanager
    def _marking_the_end(self, writer: RunWriter) -> Iterator[None]:
        try:
            yield
            writer.fill_empty_tables()
            self._mark_complete(writer)
        except BaseException as error:
            status = "failed" if isinstance(error, Exception) else "interrupted"
            with suppress(OSError):  # On a full disk the status stays "running", which is unfinished too.
                writer.write_manifest(self._info | {"status": status, "error": str(error) or type(error).__name__})
                writer.fill_empty_tables()
            raise

    def _mark_complete(self, writer: RunWriter) -> None:
        whole = {name: value for name, value in self._info.items() if name != "checkpoint"}
        writer.write_manifest(whole | {"status": "complete"})

    def _checkpoint(self, parts: dict[str, int]) -> None:
        so_far = {"algorithms": len(self._summary), "warnings": self._info["warnings"][self._foreseen :]}
        self._info["checkpoint"] = so_far | {"graphs": self._graphs_written, "parts": parts}

    def _write_summary(self, writer: RunWriter) -> None:
        columns = schema.with_measures(schema.SUMMARY, self._info["measures"])
        writer.write_table("summary", pa.Table.from_pylist(self._summary, schema=columns))

    def _conclude(self, writer: RunWriter) -> None:
        """The run is complete by now, so a fault in the user's function costs no results."""
        if (conclusion := self._plan.scenario.conclusion) is None:
            return
        try:
            given = conclusion(Run(self._folder))
            sentences = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
            for sentence in sentences:
                checks.instance("what conclusion gives", sentence, str, "text, or a list of sentences")
            self._info["conclusion"] = [" ".join(sentence.split()) for sentence in sentences if sentence.strip()]
        except Exception as error:
            self._info["warnings"].append(f"The scenario's conclusion is left out. {blame.describe(error)}")
            warn(self._info["warnings"][-1])
        self._mark_complete(writer)

    def _simulate(self, writer: RunWriter, setup: Setup, entry: dict[str, Any], on_round: Any) -> None:
        try:
            with _rare_collections():
                outcome = self._play(writer, setup, entry, on_round)
        except Interrupted as latest:
            if latest.round:
                self._write_models(writer, entry, latest.models, latest.rest)
                entry["interrupted_in_round"] = latest.round
            raise KeyboardInterrupt from None
        summary, entry["gathers"] = outcome.summary, outcome.gathers
        self._state_privacy(setup, entry, outcome.ledger)
        entry["health"] = outcome.health
        self._warn(entry, outcome.health.values())
        if setup.has_server and setup.objective.keeps_statistics_local:
            entry["notes"].append("Its scores are the clients' mean, since the server has no BatchNorm statistics.")
        if entry["network"] is None:
            parts = manifest.graph_parts(self._plan.graphs, None, self._graphs_written + 1)
            self._graphs_written = max(self._graphs_written, self._plan.graphs.highest)
        else:
            parts = manifest.graph_parts(setup.graphs, setup.label, 1)
        for part in parts:
            writer.append("graphs", part)
        if len(places := manifest.places(setup, summary["time_s"])):
            writer.append("places", places)
        self._write_models(writer, entry, outcome.models, outcome.rest)
        self._summary.append(summary)
        self._write_summary(writer)
        self._checkpoint(writer.part_counts())
        writer.write_manifest(self._info)

    def _play(self, writer: RunWriter, setup: Setup, entry: dict[str, Any], on_round: Any) -> Outcome:
        """A stacked run that comes to something it cannot play exactly is discarded, and begun again on events."""
        sink, was_asked_for = partial(self._append, writer), self._plan.scenario.engine == "stacked"
        if entry["engine"] == "stacked":
            parts, highest_graph = writer.part_counts(), setup.graphs.highest
            try:
                return stacked.simulate(setup, sink, on_round)
            except NotExact as obstacle:
                if was_asked_for and isinstance(obstacle, Unsupported):
                    raise NotStackable(setup.label, str(obstacle)) from obstacle
                entry["engine"], entry["engine_reason"] = "event", str(obstacle)
            writer.rewind(parts)
            writer.write_manifest(self._info)
            setup.graphs.highest = highest_graph
            if was_asked_for:
                self._warn(entry, [f"It ran on the event engine, since {entry['engine_reason']}."])
        return simulate(setup, sink, on_round)

    def _write_models(self, writer: RunWriter, entry: dict[str, Any], models: Array, rest: Mapping[str, Array]) -> None:
        if rest and self._plan.objective.state_layout():
            writer.write_arrays(states.rest_name(entry["position"]), rest)
        writer.write_models(entry["position"], models)

    def _state_privacy(self, setup: Setup, entry: dict[str, Any], ledger: Ledger) -> None:
        entry["privacy"] = verdict.terms(ledger)
        self._warn(entry, verdict.warnings(ledger))
        entry["notes"] += verdict.notes(ledger, setup.network.clients)

    def _warn(self, entry: dict[str, Any], sentences: Iterable[str]) -> None:
        for sentence in sentences:
            entry["notes"].append(sentence)
            self._info["warnings"].append(f"{entry['label']}: {sentence}")
            warn(self._info["warnings"][-1])

    def _append(self, writer: RunWriter, name: str, table: pa.Table) -> None:
        """All parts of a table have the same columns, as other readers expect, though a report can bring a new one."""
        if name in schema.WITH_MEASURES:
            measures = self._info["measures"]
            if new := [column for column in table.column_names if column not in (*SCHEMAS[name].names, *measures)]:
                measures += new
                writer.widen(self._info)
            table = schema.widened(table, schema.with_measures(SCHEMAS[name], measures))
        writer.append(name, table)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Messages are freed by reference counts. Frequent searches for cycles among them find none, and cost a third."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _progress_bars(shown: bool) -> Iterator[Callable[[Setup], Callable[[int], None] | None]]:
    if not shown:
        yield lambda setup: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:

        def add_bar(setup: Setup) -> Callable[[int], None]:
            task = bars.add_task(escape(setup.label), total=setup.rounds)
            return lambda done: bars.update(task, completed=done)

        yield add_bar
