"""Aggregation a batch at a time, since a trace can be far larger than memory."""

from __future__ import annotations

from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from desim.trace.folder import scan, schema_of
from desim.views.folder.run_folder import RunFolder

MERGE_ROWS = 200_000  # Partial results are merged once they hold this many rows.

Measures = dict[str, tuple[str, str]]  # result column: (source column, "sum" | "count" | "min" | "max")


def of_kind(*kinds: str) -> pc.Expression:
    return pc.field("kind").isin(kinds)


def empty(run: RunFolder, name: str, columns: list[str]) -> pa.Table:
    return schema_of(run, name).empty_table().select(columns)


def rows(run: RunFolder, name: str, columns: list[str], where: pc.Expression | None = None) -> pd.DataFrame:
    """The matching rows themselves, for selections that are known to be small."""
    parts = [pa.table(batch) for batch in scan(run, name, columns, where)]
    return pa.concat_tables(parts or [empty(run, name, columns)]).to_pandas()


def aggregate(
    run: RunFolder, name: str, keys: list[str], measures: Measures, where: pc.Expression | None = None
) -> pd.DataFrame:
    columns = list(dict.fromkeys([*keys, *(source for source, _ in measures.values())]))
    batches = map(pa.table, scan(run, name, columns, where))
    return fold(batches, empty(run, name, columns), keys, measures)


def fold(batches: Iterable[pa.Table], blank: pa.Table, keys: list[str], measures: Measures) -> pd.DataFrame:
    """Group the batches by ``keys``. ``blank`` has their columns and no rows."""
    merging = {result: (result, "sum" if how == "count" else how) for result, (_, how) in measures.items()}
    parts, pending = [_group(blank, keys, measures)], 0
    for batch in batches:
        parts.append(_group(batch, keys, measures))
        pending += len(parts[-1])
        if pending > max(MERGE_ROWS, len(parts[0])):
            parts, pending = [_group(pa.concat_tables(parts), keys, merging)], 0
    return _group(pa.concat_tables(parts), keys, merging).to_pandas()


def ordered(run: RunFolder, table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Rows in the scenario's order of algorithms, then by ``keys``."""
    position = {label: index for index, label in enumerate(run.labels)}
    return table.sort_values(
        ["algorithm", *keys],
        key=lambda column: column.map(position) if column.name == "algorithm" else column,
        ignore_index=True,
    )


def node_names(run: RunFolder) -> dict[int, str]:
    return dict(zip(run.clients["client"], run.clients["site"], strict=True)) | {len(run.clients): "server"}


def _group(table: pa.Table, keys: list[str], measures: Measures) -> pa.Table:
    # One thread, so that floating-point sums do not depend on scheduling.
    grouped = table.group_by(keys, use_threads=False).aggregate(list(measures.values()))
    results = {result: grouped[f"{source}_{how}"] for result, (source, how) in measures.items()}
    return pa.table({key: grouped[key] for key in keys} | results)
