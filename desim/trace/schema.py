"""The format of a run folder. docs/trace.md describes it; a change here needs a new version and a migration."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

FORMAT_VERSION = 2

KINDS = (
    "send", "deliver", "drop", "reuse", "timeout", "compute", "release", "election", "unroutable", "finish",
    "crash", "pause", "absent", "recover", "slowdown", "link_down", "link_up", "partition", "heal",
    "lying", "truthful", "abandon",
)  # fmt: skip
REASONS = (
    "loss", "link_down", "receiver_down", "sender_down", "queue_full", "too_early", "run_ended",  # drop
    "late", "duplicate",  # deliver
    "ack",  # send
    "raw", "private",  # compute
    "both", "outgoing",  # partition, heal
    "sign_flip", "label_flip", "noise", "alie", "ipm", "dissensus", "function",  # lying
)  # fmt: skip

EVENTS = pa.schema(
    {
        "algorithm": pa.string(),
        "seq": pa.int64(),
        "time_s": pa.float64(),
        "kind": pa.string(),
        "round": pa.int64(),
        "client": pa.int64(),
        "src": pa.int64(),
        "dst": pa.int64(),
        "message": pa.int64(),
        "bytes": pa.int64(),
        "age": pa.int64(),
        "reason": pa.string(),
        "origin": pa.int64(),
        "target": pa.int64(),
        "relay": pa.int64(),
        "duration_s": pa.float64(),
        "slowdown": pa.float64(),
        "mechanism": pa.string(),
        "noise_multiplier": pa.float64(),
        "sampling_rate": pa.float64(),
        "clip": pa.float64(),
        "privacy_unit": pa.string(),
        "releases": pa.int64(),
        "queued_s": pa.float64(),
        "transmit_s": pa.float64(),
        "retransmitted_bytes": pa.int64(),
        "side": pa.int64(),
        "unsent_bytes": pa.int64(),
        "mask_gain": pa.float64(),
    }
)
METRICS = pa.schema(
    {
        "algorithm": pa.string(),
        "client": pa.int64(),
        "site": pa.string(),
        "round": pa.int64(),
        "time_s": pa.float64(),
        "loss": pa.float64(),
        "test_loss": pa.float64(),
        "accuracy": pa.float64(),
        "regret": pa.float64(),
        "static_regret": pa.float64(),
        "consensus_error": pa.float64(),
        "violation": pa.float64(),
        "epsilon": pa.float64(),
        "own_loss": pa.float64(),
        "own_accuracy": pa.float64(),
        "worst_accuracy": pa.float64(),
    }
)
CURVE = pa.schema(
    {
        "algorithm": pa.string(),
        "time_s": pa.float64(),
        "round": pa.int64(),
        "loss": pa.float64(),
        "test_loss": pa.float64(),
        "accuracy": pa.float64(),
        "violation": pa.float64(),
        "client_loss": pa.float64(),
        "client_accuracy": pa.float64(),
        "own_loss": pa.float64(),
        "own_accuracy": pa.float64(),
        "worst_accuracy": pa.float64(),
        "clients_up": pa.int64(),
        "bytes": pa.int64(),
        "gradients": pa.int64(),
    }
)
SUMMARY = pa.schema(
    {
        "algorithm": pa.string(),
        "status": pa.string(),
        "rounds": pa.int64(),
        "loss": pa.float64(),
        "test_loss": pa.float64(),
        "accuracy": pa.float64(),
        "regret": pa.float64(),
        "static_regret": pa.float64(),
        "consensus_error": pa.float64(),
        "violation": pa.float64(),
        "messages": pa.int64(),
        "dropped": pa.int64(),
        "late": pa.int64(),
        "reused": pa.int64(),
        "bytes": pa.int64(),
        "time_s": pa.float64(),
        "epsilon": pa.float64(),
        "delta": pa.float64(),
        "privacy_unit": pa.string(),
        "adjacency": pa.string(),
        "guarantee": pa.string(),
        "stopped_by": pa.string(),
        "lost": pa.int64(),
        "gradients": pa.int64(),
        "clients_up": pa.int64(),
        "regret_per_round": pa.float64(),
        "client_loss": pa.float64(),
        "client_accuracy": pa.float64(),
        "own_loss": pa.float64(),
        "own_accuracy": pa.float64(),
        "worst_accuracy": pa.float64(),
        "against": pa.string(),
        "epsilon_all_collude": pa.float64(),
    }
)
WAITS = pa.schema(
    {
        "algorithm": pa.string(),
        "wait": pa.int64(),
        "client": pa.int64(),
        "round": pa.int64(),
        "start_s": pa.float64(),
        "end_s": pa.float64(),
        "missed": pa.bool_(),
        "sender": pa.int64(),
        "fate": pa.string(),
        "src": pa.int64(),
        "dst": pa.int64(),
        "sent_s": pa.float64(),
        "arrived_s": pa.float64(),
        "queued_s": pa.float64(),
        "transmit_s": pa.float64(),
    }
)
GRAPHS = pa.schema(
    {"algorithm": pa.string(), "round": pa.int64(), "src": pa.int64(), "dst": pa.int64()}
    | {"weight": pa.float64(), "share": pa.float64()}
)
PLACES = pa.schema(
    {"algorithm": pa.string(), "client": pa.int64()}
    | dict.fromkeys(("time_s", "x_m", "y_m", "latitude", "longitude"), pa.float64())
)
CLIENTS = pa.schema({"client": pa.int64(), "site": pa.string(), "records": pa.int64()})
SPLIT = pa.schema({"client": pa.int64(), "label": pa.string(), "records": pa.int64()})

HELD_OUT = ("own_loss", "own_accuracy", "worst_accuracy")
WITH_MEASURES = ("metrics", "server_metrics", "curve", "summary")  # These end in the user's own measures.


def with_measures(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    return pa.schema([*schema, *(pa.field(name, pa.float64()) for name in names)])


def table(schema: pa.Schema, columns: Mapping[str, Any]) -> pa.Table:
    """A column that is not given is null, and so is NaN."""
    rows = len(columns["algorithm"])
    arrays = [
        pa.array(columns[name], kind, from_pandas=True) if name in columns else pa.nulls(rows, kind)
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.table(arrays, schema=schema)


def widened(narrow: pa.Table, schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), narrow], promote_options="default").combine_chunks()
