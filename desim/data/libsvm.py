"""LIBSVM files: a target, then index:value pairs, on each line."""

import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from desim import checks
from desim.data.records import Records
from desim.errors import FileError

_RECORD = re.compile(r"\s*[^\s:;]+(\s+qid:\d+)?(\s+\d+:[^\s:,;]+)+\s*(#.*)?")


def is_libsvm(lines: Sequence[str]) -> bool:
    sample = list(islice((line for line in lines if ":" in line and not line.startswith("#")), 20))
    return sum(bool(_RECORD.fullmatch(line)) for line in sample) > len(sample) / 2


def read_libsvm(files: Sequence[tuple[Path, Sequence[str]]]) -> Records:
    """A training file and, after it, perhaps a test file. They are read as one, so that their indices agree."""
    name = files[0][0].name
    try:
        features, targets = _parse([line for _, lines in files for line in lines])
    except (ValueError, OverflowError):
        raise _first_fault(files) from None
    checks.fits_in_memory(f"{name}, as {len(targets):,} × {features.shape[1]:,} numbers,", 16 * np.prod(features.shape))
    test_records = sum(bool(line.partition("#")[0].strip()) for _, lines in files[1:] for line in lines)
    return Records(name, features.toarray(), targets, test_records=test_records)


def _parse(lines: Sequence[str]) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    features, targets = load_svmlight_file(io.BytesIO("\n".join(lines).encode()))
    if not (np.isfinite(features.data).all() and np.isfinite(targets).all()):
        raise ValueError("a value is not finite")
    return features, targets


def _first_fault(files: Sequence[tuple[Path, Sequence[str]]]) -> FileError:
    """scikit-learn names no line, so halve the file until one is left."""
    for file, lines in files:
        start, end, cause = 0, len(lines), _fault(lines)
        while cause and end - start > 1:
            middle = (start + end) // 2
            start, end = (start, middle) if _fault(lines[start:middle]) else (middle, end)
        if cause:
            return FileError(
                f"{file}, line {end}: not a LIBSVM record ({cause}). "
                "Each line needs a number, then index:value pairs in rising order"
            )
    return FileError(f"{files[0][0]} is not in LIBSVM's format")


def _fault(lines: Sequence[str]) -> str | None:
    try:
        _parse(lines)
    except (ValueError, OverflowError) as error:
        return str(error)
    return None
