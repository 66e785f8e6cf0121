"""One algorithm's waits, from packed rows to Parquet columns."""

import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.trace.events import NULL, nullable, words
from desim.trace.schema import WAITS

FATES = ("delivered", "lost", "unsent")
DELIVERED, LOST, UNSENT = range(len(FATES))
_WAIT = {"wait": "q", "client": "i", "round": "i", "start_s": "d", "end_s": "d", "missed": "?"}
_HOP = {"sender": "i", "fate": "b", "src": "i", "dst": "i"}
_HOP |= dict.fromkeys(("sent_s", "arrived_s", "queued_s", "transmit_s"), "d")
pack = struct.Struct("=" + "".join((_WAIT | _HOP).values())).pack
_ROW = np.dtype(list((_WAIT | _HOP).items()))
PART_BYTES = 2**16 * _ROW.itemsize
_HELD_A_NODE, _LEAST_HELD = 16, 2**14


def most_held(nodes: int) -> int:
    """For how many more rows a missed message is followed."""
    return max(_LEAST_HELD, _HELD_A_NODE * nodes)


def lot(node: Any, round: int) -> Any:
    """Picks one of the messages that end a wait together. By number, the same link would always get the blame."""
    return (node * 7919 + round) % 2**31 * 2654435761 >> 16


def write(rows: bytes, label: str, sink: Callable[[pa.Table], None]) -> None:
    packed = np.frombuffer(rows, dtype=_ROW)
    write_columns({name: packed[name].copy() for name in _WAIT | _HOP}, label, sink)


def write_columns(rows: Mapping[str, Array], label: str, sink: Callable[[pa.Table], None]) -> None:
    columns = {
        "algorithm": words(np.zeros(len(rows["wait"]), dtype=np.int8), (label,)),
        "fate": words(rows["fate"], FATES),
        "missed": pa.array(rows["missed"]),
    }
    for name in set(WAITS.names) - set(columns):
        values = rows[name].astype(np.float64 if name.endswith("_s") else np.int64, copy=False)
        columns[name] = nullable(values, ~np.isnan(values) if name.endswith("_s") else values != NULL)
    sink(pa.table({name: columns[name] for name in WAITS.names}))
