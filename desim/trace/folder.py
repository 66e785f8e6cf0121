"""Reading a run folder. Nothing here executes anything from it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from desim.errors import FileError
from desim.trace import schema

MANIFEST = "run.json"
SCENARIO_COPY = "scenario.py"
SCHEMAS = {
    "events": schema.EVENTS,
    "metrics": schema.METRICS,
    "graphs": schema.GRAPHS,
    "summary": schema.SUMMARY,
    "clients": schema.CLIENTS,
    "split": schema.SPLIT,
}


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


def _parts(folder: str | Path, name: str) -> list[Path]:
    single = Path(folder) / f"{name}.parquet"
    return [single] if single.is_file() else sorted((Path(folder) / name).glob("part-*.parquet"))


def scan(
    folder: str | Path, name: str, columns: Sequence[str] | None = None, filter: Any = None
) -> Iterator[pa.RecordBatch]:
    """A table's rows in order, a part at a time, so that memory does not grow with the length of a run."""
    for part in _parts(folder, name):
        try:
            table = pq.read_table(part, columns=None if columns is None else list(columns), filters=filter)
        except (pa.ArrowInvalid, OSError) as error:
            raise FileError(f"{part} is damaged: {error}") from None
        yield from (batch for batch in table.to_batches() if batch.num_rows)


def read_table(folder: str | Path, name: str) -> pa.Table:
    batches = list(scan(folder, name))
    return pa.Table.from_batches(batches) if batches else SCHEMAS[name].empty_table()
