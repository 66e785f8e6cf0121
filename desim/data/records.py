"""From features and raw targets to a Dataset: classes, a test set and a common scale."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.data.dataset import PADDING, Dataset
from desim.data.scaling import Bounds, rescale
from desim.errors import SettingError
from desim.seeds import stream

_MOST_GUESSED_CLASSES = 20
_MOST_TOKENS = 2**21
CLASS_NAMES = ("label", "labels", "class", "category")


@dataclass
class Records:
    """What a source held. The last `test_records` came from a separate test source."""

    name: str
    features: Array
    targets: Array
    owners: Array | None = None
    test_records: int = 0
    target_name: str | None = None
    # For a table: how each column was used.
    columns: dict[str, str] = field(default_factory=dict)
    # For a table: the column of each feature that is a measurement, and None for each 0/1 mark of a category.
    measurements: list[str | None] = field(default_factory=list)
    classes: tuple[str, ...] | None = None  # If the user listed them.
    breaches: list[str] = field(default_factory=list)  # As in a Dataset.


def to_dataset(
    records: Records,
    *,
    task: str | None,
    test_share: float | None,
    standardize: bool,
    bounds: Bounds | None = None,
    seed: int,
    notes: list[str],
) -> Dataset:
    """NaN among the features stands for a gap that the user asked to have filled."""
    if len(records.targets) == records.test_records:
        raise SettingError(f"{records.name} has no records")
    single = records.targets.ndim == 1
    targets, classes = _encode_targets(records, task, notes) if single else _encode_sequences(records, task)
    if records.test_records:
        if test_share is not None:
            raise SettingError("give test= or test_share=, not both")
        held_out = np.arange(len(targets)) >= len(targets) - records.test_records
    else:
        share = 0.2 if test_share is None else checks.probability("test_share", test_share)
        if share == 1:
            raise SettingError("test_share=1 leaves nothing to train on")
        strata = targets if classes and single else np.zeros(len(targets), dtype=np.int64)
        held_out = _hold_out(strata, records.owners, share, stream(checks.count("seed", seed, 0), "test set"))
    train, test = records.features[~held_out], records.features[held_out]
    if train.dtype.kind == "i" and (standardize or bounds is not None):
        train, test = train.astype(float), test.astype(float)
    breaches = [*rescale(train, test, records.measurements, standardize, bounds), *records.breaches]
    if classes and not single and (targets == len(classes) - 1).reshape(len(targets), -1).any(axis=1).sum() == 1:
        breaches.append("Only one record has the highest target, so the number of classes gives it away. Leave it out.")
    if classes and single and records.classes is None and (lone := np.flatnonzero(np.bincount(targets) == 1)).size:
        listing = (
            f"List the classes, as in categorical={{{records.target_name!r}: [...]}}, or leave"
            if records.columns
            else "Leave"
        )
        breaches.append(
            f"Only one record has the class {classes[lone[0]]!r}, so the model's shape gives it away. "
            f"{listing} that record out."
        )
    owners = None if records.owners is None else records.owners[~held_out]
    return Dataset(records.name, train, targets[~held_out], test, targets[held_out], classes, owners, tuple(breaches))


def _encode_targets(records: Records, task: str | None, notes: list[str]) -> tuple[Array, tuple[str, ...] | None]:
    raw = records.targets
    what = f"the target {records.target_name!r}" if records.target_name else "the target"
    numeric = raw.dtype.kind in "iuf"
    found, positions = np.unique(raw, return_inverse=True)
    if records.classes is not None and task in (None, "classification"):
        return np.array([records.classes.index(label) for label in found], np.int64)[positions], records.classes
    if task is None:
        task = _guess_task(records, found, what, notes) if numeric else "classification"
    if checks.choice("task", task, ("classification", "regression")) == "regression":
        if not numeric and raw.dtype.kind != "b":
            raise SettingError(f"{records.name}: regression needs numbers, but {what} holds {str(raw[0])!r}")
        return raw.astype(float), None
    classes = tuple(map(plain_name if numeric else str, found))
    if len(classes) < 2:
        raise SettingError(f"{records.name}: {what} is always {classes[0]!r}, so there is nothing to learn")
    if len(classes) > max(_MOST_GUESSED_CLASSES, len(raw) / 2):
        notes.append(f"{what} has {len(classes)} classes in {len(raw)} records: is it the right column?")
    return positions.astype(np.int64), classes


def _encode_sequences(records: Records, task: str | None) -> tuple[Array, tuple[str, ...] | None]:
    """Classes keep their numbers, since those are a model's tokens."""
    raw = records.targets
    if task is None:
        task = "regression" if raw.dtype.kind == "f" else "classification"
    if checks.choice("task", task, ("classification", "regression")) == "regression":
        return raw.astype(float), None
    targets = raw.astype(np.int64)
    if (wrong := (targets != raw) | ((targets < 0) & (targets != PADDING))).any():
        raise SettingError(
            f"{records.name}: a sequence's classes are whole numbers from 0, or {PADDING} for padding, "
            f"not {raw[wrong][0]}. For quantities, pass task='regression'"
        )
    for row in np.flatnonzero((targets == PADDING).reshape(len(targets), -1).all(axis=1))[:1]:
        raise SettingError(f"record {row} of {records.name} has only padding for targets")
    if targets.max() == 0:
        raise SettingError(f"{records.name}: the target is always '0', so there is nothing to learn")
    if targets.max() >= _MOST_TOKENS:
        raise SettingError(
            f"{records.name}: the target {targets.max():,} is too high for a class. "
            "Number the classes from 0, or pass task='regression'"
        )
    return targets, tuple(map(str, range(targets.max() + 1)))


def _guess_task(records: Records, found: Array, what: str, notes: list[str]) -> str:
    if (found != np.round(found)).any():
        return "regression"
    numbered = found[0] in (0, 1) and found[-1] - found[0] == len(found) - 1 and len(found) <= len(records.targets) / 2
    named = (records.target_name or "label").casefold() in CLASS_NAMES
    if len(found) <= 2 or (numbered and named):
        return "classification"
    task = "classification" if len(found) <= min(_MOST_GUESSED_CLASSES, len(records.targets) / 2) else "regression"
    notes.append(f"{what} holds {len(found)} different whole numbers and was taken for {task}; task= settles it")
    return task


def plain_name(number: float) -> str:
    return str(int(number)) if number == int(number) else str(number)


def owner_names(raw: Array) -> Array:
    """Whole numbers stay numbers, so that owner 10 sorts after owner 9; "007" stays text."""
    spell: Callable[..., str] = plain_name if raw.dtype.kind == "f" else str
    found, positions = np.unique(raw, return_inverse=True)
    names = [spell(owner) for owner in found]
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.0+)?", name) for name in names):
        return np.array([int(name.partition(".")[0]) for name in names])[positions]
    return np.array(names)[positions]


def _hold_out(strata: Array, owners: Array | None, share: float, rng: np.random.Generator) -> Array:
    """The same share of every class, leaving each class and each owner at least one training record."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    held_out = np.empty(len(strata), dtype=bool)
    held_out[order] = np.diff(np.floor(np.arange(len(strata) + 1) * share + 0.5)) > 0
    for groups in (strata, owners):
        if groups is not None:
            _, first, group = np.unique(groups, return_index=True, return_inverse=True)
            held_out[first[np.bincount(group, weights=~held_out) == 0]] = False
    return held_out
