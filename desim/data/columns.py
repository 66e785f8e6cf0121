"""What each column of a table is: the target, the owner, a measurement or a category."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from desim import checks
from desim.arrays import Array
from desim.data.frames import Frame
from desim.data.records import CLASS_NAMES, Records, owner_names
from desim.errors import FileError, SettingError
from desim.files import numbers
from desim.files.names import some, spelling

_TARGET_NAMES = (*CLASS_NAMES[:3], "target")
_OWNER_NAMES = ("owner", "client", "client_id", "site")
_FEW_CATEGORIES = 20
# Amounts with a unit or a currency, and dates: as categories they would lose their order.
_AMOUNT = r"^[\[<>~≈$€£¥(]* ?[-+−]?[.,]?\p{Nd}"

ColumnName = str | int
Categorical = ColumnName | Sequence[ColumnName] | Mapping[Any, Sequence[Any]]


@dataclass(frozen=True)
class Roles:
    """What the user said of the columns."""

    target: ColumnName | None = None
    owner: ColumnName | None = None
    ignore: ColumnName | Sequence[ColumnName] = ()
    categorical: Categorical = ()
    missing: str = "refuse"


class _Column(NamedTuple):
    values: Array
    gaps: Array

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object


def to_records(frame: Frame, roles: Roles, task: str | None, test_records: int, notes: list[str]) -> Records:
    checks.choice("missing", roles.missing, ("refuse", "drop", "fill"))
    ignored = _find_all(frame, "ignore", roles.ignore)
    for title, count in Counter(frame.titles[name] for name in frame.columns if name not in ignored).items():
        if count > 1:
            raise FileError(f"{frame.name}: {count} columns are called {title!r}. Rename one, or name them in ignore=")
    categorical = _find_all(frame, "categorical", roles.categorical)
    owner = None if roles.owner is None else frame.find("owner", roles.owner)
    free = [name for name in frame.columns if name not in ignored and name != owner]
    target = _guess_target(frame, free, notes) if roles.target is None else frame.find("target", roles.target)
    if target not in free:
        raise SettingError(f"the target {target!r} cannot be ignored, or be the owner too")
    if len(free) < 2:
        raise FileError(f"{frame.name} has no column of features beside the target {target!r}")

    columns = {name: _read(frame, name, name in categorical, notes) for name in free if name != target}
    features = list(columns)
    labels = target in categorical or pa.types.is_boolean(frame.columns[target].type)
    columns[target] = _read(frame, target, labels, notes, may_mix=task == "classification")
    if owner is not None:
        columns[owner] = _read_text(frame, owner, notes)
    kept = _complete_rows(frame, columns, features, roles.missing, notes)
    declared = _declared(frame, roles.categorical, columns, kept)

    uses = dict.fromkeys(frame.columns, "ignored") | {target: "target"} | ({owner: "owner"} if owner else {})
    blocks, guessed = [], []
    measurements: list[str | None] = []
    for name in features:
        values = columns[name].values[kept]
        if columns[name].is_text:
            if name in declared:
                block = values[:, None] == np.array(declared[name], dtype=object)
            else:
                block = _one_hot(frame, name, values, name in categorical)
            uses[name] = f"{block.shape[1]} categories"
            if name not in categorical and not pa.types.is_dictionary(frame.columns[name].type):
                guessed.append(name)
        else:
            block, uses[name] = values[:, None], "number"
        blocks.append(block)
        measurements += [None if columns[name].is_text else name] * block.shape[1]
        if name.casefold() == "id" or (owner is None and name.casefold() in _OWNER_NAMES):
            notes.append(f"the column {name!r} is used as a feature; ignore= or owner= says otherwise")
    if guessed:
        notes.append(
            f"text in {', '.join(map(repr, guessed))} became a 0/1 feature per value; categorical= confirms it"
        )
    targets = columns[target].values[kept]
    return Records(
        frame.name,
        np.concatenate(blocks, axis=1, dtype=float),
        targets.astype(str) if columns[target].is_text else targets,
        None if owner is None else owner_names(columns[owner].values[kept].astype(str)),
        int(kept[frame.height - test_records :].sum()),
        target,
        uses,
        measurements,
        declared.get(target),
        _category_breaches([name for name in features if columns[name].is_text and name not in declared]),
    )


def _declared(frame: Frame, given: Categorical, columns: dict[str, _Column], kept: Array) -> dict[str, tuple[str, ...]]:
    """The categories that the user listed, spelt as their cells are."""
    declared = {}
    for key, values in given.items() if isinstance(given, Mapping) else ():
        name = frame.find("categorical", key)
        if name not in columns:
            continue
        wanted = checks.listed(f"the categories of {name!r}", values, '["no", "yes"]')
        texts = tuple(pa.scalar(value).cast(pa.large_string()).as_py() for value in wanted)
        if len(set(texts)) < max(len(texts), 2) or None in texts:
            raise SettingError(f"the categories of {name!r} must be two or more values, each once, not {values!r}")
        cells = columns[name].values.astype(str)
        for row in np.flatnonzero(kept & ~columns[name].gaps & ~np.isin(cells, texts))[:1]:
            raise FileError(
                f"{frame.place(row)}: {str(cells[row])!r} in the column {name!r} is not among its listed categories. "
                f"{checks.suggestion(str(cells[row]), texts)}"
            )
        declared[name] = texts
    return declared


def _category_breaches(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    return [
        f"The categories of {some(names, repr)} were collected from all clients' records. "
        f"List them, as in categorical={{{names[0]!r}: [...]}}."
    ]


def _find_all(frame: Frame, setting: str, wanted: Categorical) -> set[str]:
    """A name stands for every column that is called so."""
    asked = [wanted] if isinstance(wanted, str | int) else wanted
    found = {frame.find(setting, name): isinstance(name, str) for name in asked}
    return {name for name in frame.columns if name in found or found.get(frame.titles[name])}


def _guess_target(frame: Frame, free: Sequence[str], notes: list[str]) -> str:
    if not free:
        raise SettingError(f"every column of {frame.name} is ignored")
    named = [name for name in free if name.casefold() in _TARGET_NAMES]
    if len(named) > 1:
        raise SettingError(f"{frame.name}: {named[0]!r} or {named[1]!r} may be the target. Say which with target=")
    if named:
        return named[0]
    target = next((name for name in free if name.casefold() == "y"), free[-1])
    notes.append(f"the column {target!r} was taken as the target; target= names another")
    return target


def _read(frame: Frame, name: str, categorical: bool, notes: list[str], may_mix: bool = False) -> _Column:
    """A column is all numbers or all text. A mixture is a typing error far more often than it is a category."""
    cells = frame.columns[name]
    if categorical or pa.types.is_dictionary(cells.type):
        return _read_text(frame, name, notes)
    if pa.types.is_large_string(cells.type):
        values, text = numbers.parse_numbers(cells, frame.decimal)
        if text.any():
            if may_mix or (np.isnan(values).all() and numbers.matches(cells, _AMOUNT).sum() <= text.sum() / 2):
                return _read_text(frame, name, notes)
            # Point at whichever kind is the odd one out.
            odd_is_text = np.isnan(values).all() or text.sum() <= (~np.isnan(values)).sum()
            row = int(np.argmax(text if odd_is_text else ~np.isnan(values)))
            fault = "is not a plain number" if odd_is_text else "is a number among text"
            raise FileError(
                f"{frame.place(row)}: {cells[row].as_py()!r} in the column {name!r} {fault}. "
                "Correct it, or name the column in categorical= or ignore="
            )
    else:
        values = np.array(cells.cast(pa.float64(), safe=False), dtype=float)
    for row in np.flatnonzero(np.isinf(values))[:1]:
        raise FileError(f"{frame.place(row)}: the column {name!r} is infinite. Correct it, or leave it blank")
    return _Column(values, np.isnan(values))


def _read_text(frame: Frame, name: str, notes: list[str]) -> _Column:
    cells = frame.columns[name].cast(pa.large_string()).fill_null("")
    spellings: dict[str, str] = {}
    for value in cells.unique().to_pylist():
        first = spellings.setdefault(spelling(value), value)
        # Single letters are spared: "a" and "A" are two classes of handwriting.
        if first != value and len(value) > 1:
            raise FileError(
                f"{frame.place(pc.index(cells, value).as_py())}: {value!r} in the column {name!r} differs from "
                f"{first!r} only in its form. Spell them alike, or clearly apart"
            )
        if value and numbers.is_missing(value):
            notes.append(f"{value!r} in the column {name!r} was kept as a value; only a blank is a gap in text")
    values = cells.to_numpy(zero_copy_only=False)
    return _Column(values, values == "")


def _complete_rows(
    frame: Frame, columns: dict[str, _Column], features: Sequence[str], missing: str, notes: list[str]
) -> Array:
    kept = np.ones(frame.height, dtype=bool)
    for name, column in columns.items():
        if column.gaps.all():
            raise FileError(f"{frame.name}: the column {name!r} has no values. Delete it, or name it in ignore=")
        if not column.gaps.any() or (missing == "fill" and name in features):
            continue
        if missing != "drop":
            fill = ", or missing='fill' to use the column's mean" if name in features else ""
            raise FileError(
                f"{frame.place(int(column.gaps.argmax()))}: the column {name!r} has no value ({column.gaps.sum()} in "
                f"all). Pass missing='drop' to leave such records out{fill}"
            )
        kept &= ~column.gaps
    if not kept.any():
        raise FileError(f"{frame.name}: every record has a gap. Pass missing='fill', or ignore= the emptiest columns")
    if not kept.all():
        notes.append(f"left out {(~kept).sum()} of {len(kept)} records for their gaps")
    return kept


def _one_hot(frame: Frame, name: str, values: Array, confirmed: bool) -> Array:
    found, positions = np.unique(values.astype(str), return_inverse=True)
    if not confirmed and len(found) > max(_FEW_CATEGORIES, len(values) / 2):
        raise FileError(
            f"{frame.name}: the column {name!r} holds {len(found)} different texts in {len(values)} records, such as "
            f"{str(found[0])!r}. Name it in ignore=, or in categorical= for a feature per text"
        )
    checks.fits_in_memory(f"a feature per value of {name!r}", 2 * 8 * len(values) * len(found))
    return positions[:, None] == np.arange(len(found))
