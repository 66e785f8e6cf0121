"""Writes a file of the user's choosing whole, or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from desim.errors import FileError
from desim.trace.writer import whole_file


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A name to write to, which becomes ``path`` once it is whole."""
    if path.name in ("run.json", "sweep.json") and path.exists():
        raise FileError(f"{path} describes a run, and writing over it would lose that run. Choose another name")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(path) as draft:
            yield draft
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
