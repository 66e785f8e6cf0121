"""Records that are already numbers: arrays, sparse matrices, tensors and torch Datasets."""

import math
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.data.records import Records, owner_names
from desim.errors import SettingError


def to_records(name: str, source: Any, targets: Any, owner: Any, test: Any, missing: str) -> Records:
    if missing != "refuse":
        raise SettingError("missing= applies to tables: pass a DataFrame, or fill the array's gaps first")
    features, labels = _pair(name, source, targets)
    owners = None if owner is None else owner_names(per_record("owner", owner, len(labels)))
    if test is None:
        return Records(name, features, labels, owners)
    test_features, test_labels = _pair("test", *(test if isinstance(test, tuple) and len(test) == 2 else (test, None)))
    if test_features.shape[1:] != features.shape[1:]:
        raise SettingError(f"a test record has the shape {test_features.shape[1:]}, not {features.shape[1:]}")
    if test_labels.shape[1:] != labels.shape[1:]:
        raise SettingError(f"a test record's targets have the shape {test_labels.shape[1:]}, not {labels.shape[1:]}")
    if (test_labels.dtype.kind == "U") != (labels.dtype.kind == "U"):
        raise SettingError("the training and test targets must both be numbers, or both be text")
    if owners is not None:  # Test records need no owner; this only keeps the lengths equal.
        owners = np.concatenate([owners, np.repeat(owners[:1], len(test_labels))])
    joined = np.concatenate([features, test_features]), np.concatenate([labels, test_labels])
    return Records(name, *joined, owners, len(test_labels))


def _pair(name: str, source: Any, targets: Any) -> tuple[Array, Array]:
    if targets is None:
        source, targets = _unzip(name, source)
    if hasattr(source, "toarray"):
        checks.fits_in_memory(f"{name} as a dense array", 16 * math.prod(source.shape))
        source = source.toarray()
    features = _array("the features", source)
    if features.ndim == 0 or features.size == 0:
        raise SettingError(f"{name} has no records, or no features")
    if features.dtype.kind not in "biuf":
        raise SettingError("the features must be real numbers. For columns of text, pass a DataFrame")
    labels = _targets(targets, len(features))
    are_tokens = labels.ndim > 1 and features.dtype.kind in "iu"
    features = features.astype(np.int64 if are_tokens else np.result_type(features.dtype, np.float32), copy=False)
    features = features[:, None] if features.ndim == 1 else features
    for row in np.flatnonzero(~np.isfinite(features).reshape(len(features), -1).all(axis=1))[:1]:
        raise SettingError(f"record {row} of {name} has a NaN or an infinity among its features")
    return features, labels


def _targets(values: Any, records: int) -> Array:
    """One a record, or a sequence of numbers each. One-hot rows are most likely meant as one class, and are refused."""
    array = _array("targets", values)
    if array.ndim < 2 or array.shape == (records, 1) or len(array) != records or array.dtype.kind not in "biuf":
        return per_record("targets", array, records)
    if array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        return per_record("targets", array, records)
    for row in np.flatnonzero(~np.isfinite(array).reshape(records, -1).all(axis=1))[:1]:
        raise SettingError(f"targets has a NaN or an infinity in record {row}")
    return array


def _unzip(name: str, source: Any) -> tuple[Any, Any]:
    """A torch Dataset, or anything else that yields (features, target)."""
    advice = "pass ds.dataset(features, targets), a DataFrame, or a Dataset of (features, target) pairs"
    if hasattr(source, "shape") or hasattr(source, "batch_size") or isinstance(source, dict):
        raise SettingError(f"{name} has no targets: {advice}")
    indexed = hasattr(source, "__len__") and not hasattr(source, "__iter__")
    if not indexed and not hasattr(source, "__iter__"):
        raise SettingError(f"cannot read records from {type(source).__name__}: {advice}")
    features: list[Array] = []
    targets: list[Array] = []
    for item in (source[row] for row in range(len(source))) if indexed else source:
        if not isinstance(item, tuple) or len(item) != 2:
            raise SettingError(f"record {len(targets)} of {name} is not a pair: {advice}")
        features.append(_array("the features", item[0]))
        targets.append(_array("the targets", item[1]))
        if len(targets) == 1 and hasattr(source, "__len__"):
            checks.fits_in_memory(name, 3 * 4 * features[0].size * len(source))
    return features, targets


def _array(what: str, values: Any) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    try:
        return np.asarray(values)
    except (ValueError, TypeError):
        raise SettingError(f"{what} must have the same shape in every record") from None


def per_record(setting: str, values: Any, records: int) -> Array:
    column = _array(setting, values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.shape != (records,):
        hint = ". For one-hot targets, pass targets.argmax(axis=1)" if column.ndim == 2 else ""
        raise SettingError(
            f"{setting} needs one value for each of {records} records, not the shape {column.shape}{hint}"
        )
    if column.dtype == object:
        import pandas as pd

        gaps = pd.isna(column)
        column = np.array(column.tolist())
    else:
        gaps = ~np.isfinite(column) if column.dtype.kind == "f" else np.zeros(records, dtype=bool)
    if gaps.any():
        raise SettingError(f"{setting} has no value for record {gaps.argmax()}")
    return column if column.dtype.kind in "biuf" else column.astype(str)
