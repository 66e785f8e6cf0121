"""LIBSVM files: a target, then index:value pairs, on each line."""

import io
import re
from bisect import bisect
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from desim import checks
from desim.data.records import Records
from desim.errors import FileError
from desim.files.source import Source

_RECORD = re.compile(r"\s*[^\s:;]+(\s+qid:\d+)?(\s+\d+:[^\s:,;]+)+\s*(#.*)?")
_LONE_INDEX = (
    "Only one record has the first or last feature, so the model's shape can give it away. "
    "Load the file with a fixed number of features, and pass it to ds.dataset."
)


def is_libsvm(lines: Sequence[str]) -> bool:
    sample = list(islice((line for line in lines if ":" in line and not line.startswith("#")), 20))
    return sum(bool(_RECORD.fullmatch(line)) for line in sample) > len(sample) / 2


def read_libsvm(sources: Sequence[Source]) -> Records:
    """A training file and, after it, perhaps a test file. They are read as one, so that their indices agree."""
    name = sources[0].file.name
    try:
        features, targets = _parse([line for source in sources for line in source.lines])
    except (ValueError, OverflowError):
        raise _first_fault(next(source for source in sources if _fault(source.lines))) from None
    checks.fits_in_memory(f"{name}, as {len(targets):,} × {features.shape[1]:,} numbers,", 16 * np.prod(features.shape))
    test_records = sum(bool(line.partition("#")[0].strip()) for source in sources[1:] for line in source.lines)
    dense = features.toarray()
    breaches = [_LONE_INDEX] if 1 in np.count_nonzero(dense[:, [0, -1]], axis=0) else []
    return Records(name, dense, targets, test_records=test_records, breaches=breaches)


def _parse(lines: Sequence[str]) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    features, targets = load_svmlight_file(io.BytesIO("\n".join(lines).encode()))
    if not (np.isfinite(features.data).all() and np.isfinite(targets).all()):
        raise ValueError("a value is not finite")
    return features, targets


def _first_fault(source: Source) -> FileError:
    """scikit-learn names no line, so find the shortest beginning that fails."""
    line = bisect(range(len(source.lines)), False, key=lambda end: _fault(source.lines[:end]) is not None)
    return FileError(
        f"{source.file}, line {line}: not a LIBSVM record ({_fault(source.lines[:line])}). "
        "Each line needs a number, then index:value pairs in rising order"
    )


def _fault(lines: Sequence[str]) -> str | None:
    try:
        _parse(lines)
    except (ValueError, OverflowError) as error:
        return str(error)
    return None
