"""One algorithm's events, from packed rows to Parquet columns."""

import math
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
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

    def __init__(
        self, label: str, sink: Callable[[pa.Table], None] | None, watch: Callable[[Mapping[str, Array]], None]
    ) -> None:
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
        columns = {name: np.ascontiguousarray(rows[name]) for name in _HEAD | _DETAILS}
        for name in list(_SPENT)[1:]:
            columns[name] = np.zeros(len(rows), spent[name].dtype)
            columns[name][spent["offset"] // _ROW.itemsize] = spent[name]
        columns["unsent_bytes"] = np.zeros(len(rows), np.int64)
        columns["unsent_bytes"][list(unsent_bytes)] = list(unsent_bytes.values())
        columns["release"] = np.full(len(rows), NULL)
        columns["release"][list(releases)] = np.arange(len(releases))
        self.write(columns, list(releases.values()))

    def write(self, given: Mapping[str, Array], releases: Sequence[tuple[Any, ...]]) -> None:
        """A part, by column. A row's `release` is a position in `releases`. The columns of relays, and those that
        are 0 on perfect links, may be left out."""
        count = len(kinds := given["kind"])
        if not count or self._sink is None:
            return
        rows = dict.fromkeys(("origin", "target", "relay"), np.full(count, NULL))
        rows |= dict.fromkeys(("retransmitted_bytes", "unsent_bytes"), np.zeros(count, np.int64))
        rows |= dict.fromkeys(("queued_s", "transmit_s"), np.zeros(count)) | dict(given)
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
        table = self._table(rows, releases)
        self._written += count
        self._sink(table)

    def _table(self, rows: Mapping[str, Array], releases: Sequence[tuple[Any, ...]]) -> pa.Table:
        kinds, position = rows["kind"], rows["release"]
        count, slowdowns = len(kinds), kinds == KIND["slowdown"]
        sides = (kinds == KIND["partition"]) | (kinds == KIND["heal"])
        columns = {
            "algorithm": words(np.zeros(count, dtype=np.int8), (self._label,)),
            "seq": pa.array(np.arange(self._written, self._written + count)),
            "time_s": pa.array(rows["time_s"]),
            "kind": words(kinds, KINDS),
            "reason": words(rows["reason"], REASONS),
            "duration_s": nullable(rows["value"], ~(np.isnan(rows["value"]) | slowdowns | sides)),
            "slowdown": nullable(rows["value"], slowdowns),
            "side": nullable(np.where(sides, np.nan_to_num(rows["value"]), 0).astype(np.int64), sides),
        }
        for name in ("round", "client", "src", "dst", "message", "bytes", "age", "origin", "target", "relay"):
            values = rows[name].astype(np.int64, copy=False)
            columns[name] = nullable(values, values != NULL)
        for name in list(_SPENT)[1:]:
            columns[name] = nullable(rows[name], kinds == KIND["deliver"])
        columns["unsent_bytes"] = nullable(rows["unsent_bytes"], kinds == KIND["drop"])
        for field, name in enumerate(_RELEASE_COLUMNS):
            values = pa.array([release[field] for release in releases], EVENTS.field(name).type)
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
