"""One algorithm's events, from packed rows to Parquet columns."""

import math
import struct
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.trace.schema import EVENTS, KINDS, REASONS

NULL = -1
KIND = {name: code for code, name in enumerate(KINDS)}
REASON = {name: code for code, name in enumerate(REASONS)}
_COMPUTE = KIND["compute"]

# A packed row costs a third of a tuple's time and memory, and the garbage collector never sees it.
# Its details are packed apart, since most rows share theirs.
_HEAD = {"time_s": "d", "kind": "b", "round": "i", "client": "i", "src": "i", "dst": "i", "message": "q"}
_DETAILS = {"bytes": "q", "age": "i", "reason": "b", "origin": "i", "target": "i", "relay": "q", "value": "d"}
_details = struct.Struct("=" + "".join(_DETAILS.values()))
pack_details, pack = _details.pack, struct.Struct(f"={''.join(_HEAD.values())}{_details.size}s").pack
_ROW = np.dtype(list((_HEAD | _DETAILS).items()))
# How a delivered message spent its time is packed apart, with its row's offset, since it is often all zeros.
_SPENT = {"offset": "q", "queued_s": "d", "transmit_s": "d", "retransmitted_bytes": "q"}
pack_spent = struct.Struct("=" + "".join(_SPENT.values())).pack
PART_BYTES = 2**16 * _ROW.itemsize
_RELEASE_COLUMNS = ("mechanism", "noise_multiplier", "sampling_rate", "clip", "privacy_unit", "mask_gain", "releases")


@lru_cache(maxsize=64)
def _compute_details(reason: int, duration_s: float) -> bytes:
    return pack_details(NULL, NULL, reason, NULL, NULL, NULL, duration_s)


class EventLog:
    """Hot paths extend `rows` by `pack(...)` themselves and call `flush` when it is long; the rest call `add`."""

    def __init__(self, label: str, sink: Callable[[pa.Table], None] | None, watch: Callable[[Array], None]) -> None:
        self.rows, self.spent = bytearray(), bytearray()
        self.totals: Counter[str] = Counter(messages=0, dropped=0, lost=0, late=0, reused=0, bytes=0)
        self._label, self._sink, self._watch = label, sink, watch
        self._written = 0
        self._releases: dict[int, tuple[Any, ...]] = {}
        self._unsent_bytes: dict[int, int] = {}

    def add(
        self,
        time_s: float,
        kind: str,
        round: int,
        client: int,
        src: int = NULL,
        dst: int = NULL,
        *,
        reason: str | None = None,
        age: int = NULL,
        origin: int = NULL,
        target: int = NULL,
        value: float = math.nan,
    ) -> None:
        """`value` is a slowdown's factor, a partition's number, and the duration of any other kind."""
        why = NULL if reason is None else REASON[reason]
        details = pack_details(NULL, age, why, origin, target, NULL, value)
        self.rows += pack(time_s, KIND[kind], round, client, src, dst, NULL, details)
        if len(self.rows) >= PART_BYTES:
            self.flush()

    def add_compute(self, time_s: float, round: int, client: int, reason: int, duration_s: float) -> None:
        rows = self.rows
        rows += pack(time_s, _COMPUTE, round, client, NULL, NULL, NULL, _compute_details(reason, duration_s))
        if len(rows) >= PART_BYTES:
            self.flush()

    def add_release(self, time_s: float, round: int, client: int, release: tuple[Any, ...], count: int) -> None:
        self._releases[len(self.rows) // _ROW.itemsize] = (*release, count)
        self.add(time_s, "release", round, client)

    def note_unsent(self, size_bytes: int) -> None:
        """For the drop that comes next."""
        self._unsent_bytes[len(self.rows) // _ROW.itemsize] = size_bytes

    def flush(self) -> None:
        rows = np.frombuffer(bytes(self.rows), dtype=_ROW)
        releases, self._releases = self._releases, {}
        spent = np.frombuffer(bytes(self.spent), dtype=np.dtype(list(_SPENT.items())))
        unsent_bytes, self._unsent_bytes = self._unsent_bytes, {}
        self.rows.clear()
        self.spent.clear()
        if not len(rows) or self._sink is None:
            return
        kinds = np.ascontiguousarray(rows["kind"])
        sends = kinds == KIND["send"]
        self.totals.update(
            messages=int(sends.sum()),
            dropped=int((kinds == KIND["drop"]).sum()),
            lost=int(((kinds == KIND["drop"]) & (rows["reason"] != REASON["run_ended"])).sum()),
            late=int((rows["reason"] == REASON["late"]).sum()),
            reused=int((kinds == KIND["reuse"]).sum()),
            bytes=int(rows["bytes"][sends].sum()),
        )
        self._watch(rows)
        table = self._table(rows, kinds, releases, spent, unsent_bytes)
        self._written += len(rows)
        self._sink(table)

    def _table(
        self,
        rows: Array,
        kinds: Array,
        releases: dict[int, tuple[Any, ...]],
        spent: Array,
        unsent_bytes: dict[int, int],
    ) -> pa.Table:
        count, slowdowns = len(rows), kinds == KIND["slowdown"]
        sides = (kinds == KIND["partition"]) | (kinds == KIND["heal"])
        columns = {
            "algorithm": words(np.zeros(count, dtype=np.int8), (self._label,)),
            "seq": pa.array(np.arange(self._written, self._written + count)),
            "time_s": pa.array(np.ascontiguousarray(rows["time_s"])),
            "kind": words(kinds, KINDS),
            "reason": words(np.ascontiguousarray(rows["reason"]), REASONS),
            "duration_s": nullable(rows["value"].copy(), ~(np.isnan(rows["value"]) | slowdowns | sides)),
            "slowdown": nullable(rows["value"].copy(), slowdowns),
            "side": nullable(np.where(sides, np.nan_to_num(rows["value"]), 0).astype(np.int64), sides),
        }
        for name in ("round", "client", "src", "dst", "message", "bytes", "age", "origin", "target", "relay"):
            values = rows[name].astype(np.int64)
            columns[name] = nullable(values, values != NULL)
        for name in list(_SPENT)[1:]:
            values = np.zeros(count, spent[name].dtype)
            values[spent["offset"] // _ROW.itemsize] = spent[name]
            columns[name] = nullable(values, kinds == KIND["deliver"])
        values = np.zeros(count, np.int64)
        values[list(unsent_bytes)] = list(unsent_bytes.values())
        columns["unsent_bytes"] = nullable(values, kinds == KIND["drop"])
        position = np.full(count, NULL)
        position[list(releases)] = np.arange(len(releases))
        for field, name in enumerate(_RELEASE_COLUMNS):
            values = pa.array([release[field] for release in releases.values()], EVENTS.field(name).type)
            columns[name] = (
                values.take(nullable(position, position != NULL)) if releases else pa.nulls(count, values.type)
            )
        return pa.table({name: columns[name] for name in EVENTS.names})


def nullable(values: Array, present: Array) -> pa.Array:
    """Shares the values' memory, where pa.array(mask=) would copy them one by one."""
    buffers = [pa.py_buffer(np.packbits(present, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def words(codes: Array, names: tuple[str, ...]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(nullable(codes, codes != NULL), pa.array(names), safe=False)
