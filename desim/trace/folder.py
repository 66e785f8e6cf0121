"""Reading a run folder. Nothing here executes anything from it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from desim.arrays import Array
from desim.errors import FileError
from desim.trace import parts, schema

MANIFEST = "run.json"
SCENARIO_COPY = "scenario.py"
NARROWED = "narrowed_to"  # A key that no file has: a reader adds it to `info`, to see only those labels' rows.
# A new table needs only a line here. Folders from before it existed read it as empty, and a new column as null.
SCHEMAS = {
    "events": schema.EVENTS,
    "metrics": schema.METRICS,
    "server_metrics": schema.METRICS,
    "curve": schema.CURVE,
    "waits": schema.WAITS,
    "graphs": schema.GRAPHS,
    "places": schema.PLACES,
    "summary": schema.SUMMARY,
    "clients": schema.CLIENTS,
    "split": schema.SPLIT,
}
SINGLE_FILES = ("summary", "clients", "split")  # Every other table is a folder of parts.


class Opened(Protocol):
    """A run's folder, and its run.json as it was on opening, so that a later run there is not mistaken for it."""

    folder: Path
    info: dict[str, Any]


def read_manifest(folder: str | Path) -> dict[str, Any]:
    path = Path(folder) / MANIFEST
    if not path.is_file():
        found = f"it has no {MANIFEST}" if path.parent.is_dir() else "there is no such folder"
        if path.parent.is_file():
            found = "it is a file"
        raise FileError(f"{folder} is not a run folder: {found}")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise FileError(f"{path} is damaged: {error}") from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise FileError(f"{folder} is not a run folder: its {MANIFEST} has no format_version")
    if version > schema.FORMAT_VERSION:
        raise FileError(
            f"{folder} has format version {version}, which is newer than this desim's ({schema.FORMAT_VERSION}). "
            "Upgrade desim to open it"
        )
    return dict(manifest)


def open_manifest(folder: Path) -> dict[str, Any]:
    """run.json, once every file that it lists has been seen to be there, at its size."""
    manifest = read_manifest(folder)
    needed = ["status", "seed", "settings", "algorithms", *(["parts"] if manifest["format_version"] > 1 else [])]
    if missing := [key for key in needed if key not in manifest]:
        raise FileError(f"the {MANIFEST} in {folder} is damaged: it has no {', '.join(missing)}")
    try:
        parts.check_sizes(folder, manifest)
    except (AttributeError, KeyError, TypeError):
        raise FileError(f"the {MANIFEST} in {folder} is damaged, in its list of parts") from None
    for name in SCHEMAS:
        parts.of_table(folder, manifest, name)
    return manifest


def schema_of(run: Opened, name: str) -> pa.Schema:
    """With the user's own measures."""
    return schema.with_measures(SCHEMAS[name], run.info.get("measures", ()) if name in schema.WITH_MEASURES else ())


def scan(run: Opened, name: str, columns: Sequence[str] | None = None, filter: Any = None) -> Iterator[pa.RecordBatch]:
    """A table's rows in order, a part at a time, so that memory does not grow with the length of a run."""
    if NARROWED in run.info and "algorithm" in SCHEMAS[name].names:
        wanted = pc.field("algorithm").isin(run.info[NARROWED]) | pc.field("algorithm").is_null()
        filter = wanted if filter is None else filter & wanted
    for part in parts.of_table(run.folder, run.info, name):
        with _reading(run, part) as path:
            table = pq.read_table(
                path,
                columns=None if columns is None else list(columns),
                filters=filter,
                schema=schema_of(run, name),
                partitioning=None,  # Or pyarrow before 24 takes a folder named loss=0.2 for a column.
            )
        yield from (batch for batch in table.to_batches() if batch.num_rows)


def read_table(run: Opened, name: str) -> pa.Table:
    return pa.Table.from_batches(scan(run, name), schema_of(run, name))


def stored_columns(run: Opened, name: str) -> list[str]:
    """Those that the run wrote, which are fewer than today's if an earlier release wrote it."""
    for part in parts.of_table(run.folder, run.info, name):
        with _reading(run, part) as path:
            return list(pq.read_schema(path).names)
    return []


def read_models(run: Opened, position: int) -> Array | None:
    """None for an algorithm that has neither ended nor been interrupted."""
    name = f"models/{position}.npy"
    if run.info["status"] != "complete" and not (run.folder / name).exists():
        return None
    with _reading(run, name) as path:
        return np.load(path, allow_pickle=False)


def read_arrays(run: Opened, name: str) -> dict[str, Array] | None:
    """None if the run wrote no such file."""
    if name not in run.info.get("parts", ()):
        return None
    with _reading(run, name) as path, np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


@contextmanager
def _reading(run: Opened, name: str) -> Iterator[Path]:
    path = parts.checked(run.folder, run.info, name)
    try:
        yield path
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise FileError(f"{path} is damaged: {error}") from None
