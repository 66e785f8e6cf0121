"""One algorithm's waits, from packed rows to Parquet columns."""

import struct
from collections.abc import Callable

import numpy as np
import pyarrow as pa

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


def write(rows: bytes, label: str, sink: Callable[[pa.Table], None]) -> None:
    packed = np.frombuffer(rows, dtype=_ROW)
    columns = {
        "algorithm": words(np.zeros(len(packed), dtype=np.int8), (label,)),
        "fate": words(packed["fate"].copy(), FATES),
        "missed": pa.array(packed["missed"].copy()),
    }
    for name in set(WAITS.names) - set(columns):
        values = packed[name].astype(np.float64 if name.endswith("_s") else np.int64)
        columns[name] = nullable(values, ~np.isnan(values) if name.endswith("_s") else values != NULL)
    sink(pa.table({name: columns[name] for name in WAITS.names}))
