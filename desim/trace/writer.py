"""Writing a run folder, so that whatever stops the run leaves only whole files."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from desim.arrays import Array
from desim.errors import FileError
from desim.trace import parts, schema
from desim.trace.folder import MANIFEST, SCENARIO_COPY, SCHEMAS, SINGLE_FILES, read_manifest

_LOCK = ".lock"
_SINGLE = tuple(f"{name}.parquet" for name in SINGLE_FILES)
_DRAWN = ("overview.png", "picture.png", "report.html", "trace.json")
# Differences pack these into few bits, which leaves less for zstd to do.
_DELTA_COLUMNS = ("seq", "message", "wait", "round", "client", "src", "dst", "sender", "bytes")


@contextmanager
def whole_file(path: Path, unfinished: Path | None = None) -> Iterator[Path]:
    """A name to write to, by default a hidden one beside `path`, which becomes `path` on success."""
    unfinished = unfinished or path.with_name(f".{path.name}.part")
    try:
        yield unfinished
        os.replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)


class RunWriter:
    """Holds a folder for one run. The lock is the operating system's, so it ends with the process."""

    def __init__(self, folder: Path, *, overwrite: bool = False) -> None:
        self.folder = folder
        self._parts: Counter[str] = Counter()
        self._streamed = [name for name in SCHEMAS if name not in SINGLE_FILES]
        self._listed: dict[str, dict[str, Any]] = {}
        self._background = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        check_vacant(folder, overwrite=overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(folder / _LOCK, timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise FileError(f"another run is writing into {folder}") from None
        try:
            check_vacant(folder, overwrite=overwrite)  # Another run may have come and gone since the first look.
        except FileError:
            self._lock.release()
            raise

    def begin(self, manifest: dict[str, Any], source: str | None, kept: Collection[str] = ()) -> None:
        """Mark the folder as running, and only then clear what an earlier run wrote. The user's own files stay.

        So do the `kept` parts and models of an unfinished run, and its summary until a new one replaces it.
        """
        self._listed = {name: parts.entry(self.folder / name) for name in kept}
        self._parts = Counter(table for name in kept if (table := name.partition("/")[0]) in self._streamed)
        self.write_manifest(manifest)
        folders = [self.folder / name for name in (*self._streamed, "models")]
        earlier = [self.folder / name for name in (SCENARIO_COPY, *_DRAWN, *(() if kept else _SINGLE))]
        for folder in folders:
            earlier += folder.glob("*") if kept else [folder]
        for path in [*earlier, *self.folder.glob(".*.part")]:
            if path.relative_to(self.folder).as_posix() not in self._listed:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        for folder in folders:
            folder.mkdir(exist_ok=True)
        if source is not None:
            with whole_file(self.folder / SCENARIO_COPY) as path:
                path.write_text(source, encoding="utf-8")

    def part_counts(self) -> dict[str, int]:
        self._settle()
        return dict(+self._parts)

    def rewind(self, counts: Mapping[str, int]) -> None:
        """Delete the parts beyond these counts, from the last, so that a kill leaves no gap."""
        self._settle()
        for name, count in self._parts.items():
            for number in reversed(range(counts.get(name, 0), count)):
                self._listed.pop(part := parts.part_name(name, number), None)
                (self.folder / part).unlink()
                self._parts[name] = number

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self._settle()
        # While the run goes on, the summary is replaced, and a kill may come between that and the next manifest.
        unsettled = _SINGLE if manifest["status"] == "running" else ()
        listed = {name: each for name, each in sorted(self._listed.items()) if name not in unsettled}
        manifest = manifest | {"parts": listed}
        with whole_file(self.folder / MANIFEST) as path:
            path.write_text(json.dumps(manifest, indent=2, ensure_ascii=False, allow_nan=False), encoding="utf-8")

    def write_table(self, name: str, table: pa.Table) -> None:
        self._settle()
        with self._listed_file(f"{name}.parquet") as path:
            pq.write_table(table, path)

    def append(self, name: str, table: pa.Table) -> None:
        """The part is compressed while the run goes on. A failure is raised by the next write."""
        self._settle()
        self._pending = self._background.submit(self._write_part, name, table)

    def widen(self, manifest: dict[str, Any]) -> None:
        """Give the parts written so far a column for each of the manifest's measures."""
        self._settle()
        narrow = [(name, number) for name in schema.WITH_MEASURES for number in range(self._parts[name])]
        for part in narrow:
            del self._listed[parts.part_name(*part)]
        self.write_manifest(manifest)  # Without their checksums, in case the run is killed meanwhile.
        for name, number in narrow:
            with pq.ParquetFile(self.folder / parts.part_name(name, number)) as file:
                table = file.read()
            wide = schema.widened(table, schema.with_measures(SCHEMAS[name], manifest["measures"]))
            self._write_part(name, wide, number)
        self.write_manifest(manifest)

    def _settle(self) -> None:
        """Wait for the part under way, so that parts do not pile up and no summary comes before its events."""
        if self._pending is not None:
            error, self._pending = self._pending.exception(), None
            if error is not None:
                raise error

    def _write_part(self, name: str, table: pa.Table, number: int | None = None) -> None:
        number = self._parts[name] if number is None else number
        packed = [column for column in _DELTA_COLUMNS if column in table.column_names]
        with self._listed_file(parts.part_name(name, number)) as path:
            # Without Arrow's own schema, dictionary columns read back as plain strings.
            pq.write_table(
                table,
                path,
                store_schema=False,
                use_dictionary=[field.name for field in table.schema if pa.types.is_dictionary(field.type)],
                column_encoding=dict.fromkeys(packed, "DELTA_BINARY_PACKED"),
                write_statistics=["algorithm", "round", "time_s", "wait"],
                compression="zstd",
                compression_level=1,
            )
        self._parts[name] = max(self._parts[name], number + 1)

    @contextmanager
    def _listed_file(self, name: str) -> Iterator[Path]:
        """Written outside the table's folder, where Polars would trip over it if the run were killed."""
        self._listed.pop(name, None)
        with whole_file(self.folder / name, self.folder / f".{name.replace('/', '-')}.part") as path:
            yield path
            entry = parts.entry(path)
        self._listed[name] = entry

    def write_models(self, position: int, models: Array) -> None:
        with self._listed_file(f"models/{position}.npy") as path, path.open("wb") as file:
            np.save(file, models, allow_pickle=False)

    def write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        with self._listed_file(name) as path, path.open("wb") as file:
            np.savez(file, **arrays)

    def fill_empty_tables(self) -> None:
        """pandas cannot tell the columns of a folder with no parts."""
        self._settle()
        for name in self._streamed:
            if not self._parts[name]:
                self._write_part(name, SCHEMAS[name].empty_table())

    def close(self) -> None:
        self._background.shutdown()
        self._lock.release()


def check_vacant(folder: Path, *, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{folder} is a file, not a folder")
    if not folder.exists() or all(path.name in (_LOCK, f".{MANIFEST}.part") for path in folder.iterdir()):
        return
    if not (folder / MANIFEST).exists():
        raise FileError(f"{folder} is not empty and is no run folder: choose a new one")
    if not overwrite:
        choice = "replace it with --overwrite, or finish it with --resume"
        raise FileError(f"{folder} already holds a run: choose another folder, {choice}")
    read_manifest(folder)
