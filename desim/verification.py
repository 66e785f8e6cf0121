"""Runs a run again from its folder, and compares."""

import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from desim import manifest
from desim.agreement import first_disagreement
from desim.errors import DesimWarning, FileError
from desim.runner import run
from desim.scenario_file import ScenarioFile
from desim.stacked.limits import NotStackable
from desim.trace.folder import SCENARIO_COPY, scan, stored_columns
from desim.views.run import Run


@contextmanager
def saved_scenario(original: Run) -> Iterator[tuple[ScenarioFile, dict[str, Any]]]:
    """The folder's copy of the scenario and its knobs, in the place where it ran, so that its files are found."""
    saved, copy = original.info.get("scenario") or {}, original.folder / SCENARIO_COPY
    if not copy.is_file():
        raise FileError(
            f"{original.folder} has no {SCENARIO_COPY}, so it cannot be run again. "
            "Only a run of a scenario file keeps one: desim scenario FILE, or ds.run(FILE)"
        )
    file = ScenarioFile(Path(saved.get("path") or copy), copy.read_text(encoding="utf-8"))
    directory = Path(saved.get("directory") or ".")
    with chdir(directory if directory.is_dir() else "."), warnings.catch_warnings():
        warnings.simplefilter("ignore", DesimWarning)
        knobs = {name: saved["knobs"][name] for name in saved.get("set", ())}
        paths = {name: value for name, value in knobs.items() if isinstance(value, str) and value.lower() != "none"}
        yield file, knobs | {name: value for name, value in file.parse(paths).items() if isinstance(value, Path)}


def first_difference(folder: str | Path) -> str | None:
    """None if a new run is identical. An unfinished run is compared as far as it goes."""
    original = Run(folder)
    again = _again(original, original.labels, original.info["settings"].get("engine", "event"))
    whole = original.status == "complete"
    tables = [
        "events",
        "metrics",
        *(["server_metrics", "curve", "waits"] if original.info["format_version"] > 1 else []),
    ]
    differences = (_table_difference(name, original, again, whole) for name in (*tables, "summary"))
    difference = next(filter(None, differences), None) or _model_difference(original, again)
    if difference is None:
        return None
    then, now = original.info.get("versions", {}), manifest.versions()
    changed = [f"{name} {then[name]} → {now[name]}" for name in now if then.get(name, now[name]) != now[name]]
    return difference + (f"\nVersions differ too: {', '.join(changed)}." if changed else "")


def compare_engines(folder: str | Path) -> Iterator[tuple[bool, str]]:
    """Runs each algorithm on the engine that did not play it. Gives whether nothing differed, and a sentence."""
    original = Run(folder)
    if original.status != "complete" or original.info["format_version"] == 1:
        raise FileError(f"{folder} is unfinished, or of format 1. Run it again to compare the engines")
    for entry in original.info["algorithms"]:
        label, other = entry["label"], "event" if entry.get("engine") == "stacked" else "stacked"
        try:
            again = _again(original, [label], other)
        except NotStackable as refusal:
            yield True, f"{label}: not compared. Only the event engine plays it, since {refusal.obstacle}."
            continue
        if (played := again.info["algorithms"][0])["engine"] != other:
            yield True, f"{label}: not compared. Only the event engine plays it, since {played['engine_reason']}."
        elif difference := first_disagreement(original, again, label):
            yield False, f"{label}: the {other} engine disagrees. {difference}"
        else:
            yield True, f"{label}: the {other} engine gives the same events, and the same results to rounding."


def _again(original: Run, labels: list[str], engine: str) -> Run:
    with saved_scenario(original) as (file, knobs), _torch_threads(original.info.get("torch_threads")):
        return run(file, seed=original.info["seed"], knobs=knobs, only=labels, engine=engine)


@contextmanager
def _torch_threads(threads: int | None) -> Iterator[None]:
    """torch's sums round differently on another number of threads."""
    if not threads:
        yield
        return
    import torch

    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def _table_difference(name: str, original: Run, again: Run, whole: bool) -> str | None:
    stored = stored_columns(original, name) or None
    saved_parts, new_parts = scan(original, name, stored), scan(again, name, stored)
    saved, new, row = next(saved_parts, None), next(new_parts, None), 0
    while saved is not None and new is not None:
        length = min(saved.num_rows, new.num_rows)
        left, right = saved.slice(0, length), new.slice(0, length)
        if not left.equals(right):
            for offset, (before, after) in enumerate(zip(left.to_pylist(), right.to_pylist(), strict=True)):
                if before != after:
                    if name == "waits" and before["algorithm"] not in set(original.summary["algorithm"]):
                        return None  # The interruption cut these short.
                    columns = ", ".join(column for column in before if before[column] != after[column])
                    return _report(name, row + offset, f"in {columns}", before, after)
        row += length
        saved = saved.slice(length) if length < saved.num_rows else next(saved_parts, None)
        new = new.slice(length) if length < new.num_rows else next(new_parts, None)
    if saved is None and (new is None or not whole):
        return None
    return _report(name, row, "where one of them ends", _first_row(saved), _first_row(new))


def _first_row(batch: pa.RecordBatch | None) -> dict[str, Any]:
    return {} if batch is None else dict(batch.slice(0, 1).to_pylist()[0])


def _report(name: str, row: int, how: str, saved: dict[str, Any], new: dict[str, Any]) -> str:
    def shown(values: dict[str, Any]) -> str:
        return " ".join(f"{column}={value}" for column, value in values.items() if value is not None) or "(no row)"

    return f"The runs first differ at row {row} of {name}, {how}:\n  saved: {shown(saved)}\n  new:   {shown(new)}"


def _model_difference(original: Run, again: Run) -> str | None:
    for label in original.summary["algorithm"]:  # An interrupted one has no final models.
        if not np.array_equal(original.models[label], again.models[label], equal_nan=True):
            return f"The runs differ only in the final models of {label!r}."
    return None
