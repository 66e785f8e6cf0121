"""The user's own data: `dataset` for what is in memory, and `read_data` for files."""

import os
from collections.abc import Sequence
from typing import Any

from desim import checks
from desim.data import columns, frames, in_memory, leaf, libsvm
from desim.data.columns import Categorical, ColumnName, Roles
from desim.data.dataset import Dataset
from desim.data.frames import Frame
from desim.data.records import Records, to_dataset
from desim.data.scaling import Bounds
from desim.errors import FileError, SettingError, warn
from desim.files.delimited import read_table
from desim.files.source import Source, read_source
from desim.files.text import FilePath


def read_data(
    path: FilePath,
    *,
    target: ColumnName | None = None,
    owner: ColumnName | None = None,
    ignore: ColumnName | Sequence[ColumnName] = (),
    categorical: Categorical = (),
    missing: str = "refuse",
    task: str | None = None,
    test: FilePath | None = None,
    test_share: float | None = None,
    standardize: bool | None = None,
    bounds: Bounds | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Records from a table (text, Excel or Parquet), LIBSVM or LEAF. Whatever had to be guessed is named in a warning.

    Args:
        target: The column to predict, by name or position. By default `label`, `class`, `target`, `y` or the last.
        owner: The column that says which client holds each record.
        ignore: Columns to leave out. All others are features.
        categorical: Columns that become one 0/1 feature per value, as columns of text do. A dict also lists
            each column's values, which a proof of privacy needs.
        missing: "refuse" gaps, "drop" their records, or "fill" features with the training mean.
        task: "classification" or "regression". By default it follows from the targets.
        test: A second file that holds the test set.
        test_share: Otherwise, the share of each class that is held out, drawn with `seed`; 0.2 by default.
        standardize: Scale numbers to mean 0 and deviation 1 on the training set. By default, for tables only.
        bounds: Public limits (low, high), for all numbers or in a dict by column. They are scaled to -1 and 1 in place
            of standardizing, and gaps get the middle, so that a private run can be proved.
        header: Whether the first row names the columns.
        decimal: "." or ",", for a file that leaves it open.
        sheet: Of an Excel workbook, by name. By default the first.
    """
    notes: list[str] = []
    roles = Roles(target, owner, ignore, categorical, missing)
    sources = [read_source(file, sheet, notes) for file in ([path] if test is None else [path, test])]
    checks.flag("header", header)
    records = read_records(sources, roles, task, header, decimal, notes)
    return _finished(records, standardize, notes, task=task, test_share=test_share, bounds=bounds, seed=seed)


def dataset(
    source: Any,
    targets: Any = None,
    *,
    target: ColumnName | None = None,
    owner: Any = None,
    ignore: ColumnName | Sequence[ColumnName] = (),
    categorical: Categorical = (),
    missing: str = "refuse",
    task: str | None = None,
    test: Any = None,
    test_share: float | None = None,
    standardize: bool | None = None,
    bounds: Bounds | None = None,
    name: str = "the data",
    seed: int = 0,
) -> Dataset:
    """Records from features and `targets`, from a DataFrame, or from a torch Dataset of (features, target) pairs.

    The options are those of `read_data`. `owner` may also be one value per record, and `test` is of the same kind as
    `source`, or a pair (features, targets).
    """
    if isinstance(source, str | os.PathLike):
        raise SettingError(f"ds.dataset takes data in memory. For a file, call ds.read_data({os.fspath(source)!r})")
    notes: list[str] = []
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        if isinstance(targets, str):
            target, targets = targets, None
        if targets is not None and target is not None:
            raise SettingError("give the targets, or name their column with target=, not both")
        extra = {"(target)": targets, "(owner)": None if isinstance(owner, str | int) else owner}
        target = target if targets is None else "(target)"
        owner = owner if extra["(owner)"] is None else "(owner)"
        parts = [_with_columns(source, extra, name, notes)]
        if test is not None:
            test, test_targets = test if isinstance(test, tuple) else (test, None)
            checks.instance("test", test, type(source), "a DataFrame, or a pair of one and its targets")
            anyone = None if extra["(owner)"] is None else [next(iter(extra["(owner)"]))] * len(test)
            parts.append(_with_columns(test, {"(target)": test_targets, "(owner)": anyone}, "test", notes))
        records = _table_records(parts, Roles(target, owner, ignore, categorical, missing), task, notes)
    else:
        if target is not None or isinstance(owner, str) or ignore != () or categorical != ():
            raise SettingError("only a DataFrame has columns to name in target=, owner=, ignore= or categorical=")
        records = in_memory.to_records(name, source, targets, owner, test, missing)
    return _finished(records, standardize, notes, task=task, test_share=test_share, bounds=bounds, seed=seed)


def _finished(records: Records, standardize: bool | None, notes: list[str], **options: Any) -> Dataset:
    scale = bool(records.columns) if standardize is None else checks.flag("standardize", standardize)
    data = to_dataset(records, standardize=scale, notes=notes, **options)
    for note in dict.fromkeys(notes):
        warn(f"{data.name}: {note}")
    return data


def read_records(
    sources: Sequence[Source],
    roles: Roles,
    task: str | None,
    header: bool | None,
    decimal: str | None,
    notes: list[str],
) -> Records:
    """From a training file and perhaps a test file."""
    kind, *others = map(kind_of, sources)
    if others not in ([], [kind]):
        raise FileError(f"{sources[0].file} is {kind} and {sources[1].file} is {others[0]}: both must be of one kind")
    if kind == "data table":
        parts = [
            frames.from_table(read_table(source, decimal, notes), header, notes)
            if source.lines
            else frames.from_parquet(source.file, notes)
            for source in sources
        ]
        return _table_records(parts, roles, task, notes)
    if roles != Roles():
        raise SettingError(f"{sources[0].file} is {kind}, which has no named columns and no gaps")
    return libsvm.read_libsvm(sources) if kind == "LIBSVM data" else leaf.read_leaf(sources)


def kind_of(source: Source) -> str:
    if source.head.lstrip().startswith(("<", "@")):
        raise FileError(f"{source.file} looks like XML or ARFF. Load it with pandas and pass it to ds.dataset")
    return "LEAF data" if source.json is not None else "LIBSVM data" if libsvm.is_libsvm(source.lines) else "data table"


def _table_records(parts: Sequence[Frame], roles: Roles, task: str | None, notes: list[str]) -> Records:
    if len(parts) == 1:
        return columns.to_records(parts[0], roles, task, 0, notes)
    return columns.to_records(parts[0].followed_by(parts[1], notes), roles, task, parts[1].height, notes)


def _with_columns(table: Any, extra: dict[str, Any], name: str, notes: list[str]) -> Frame:
    for column, values in extra.items():
        if values is not None:
            # By position, as with arrays: a Series is not aligned on its index.
            table = table.assign(**{column: in_memory.per_record(column.strip("()"), values, len(table))})
    return frames.from_pandas(table, name, notes)
