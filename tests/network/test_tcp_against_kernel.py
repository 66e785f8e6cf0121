"""ds.TCP against the Linux kernel, by the measurements that benchmarks/tcp.py has made."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.filterwarnings("ignore:The graphs never connect")
def test_held_out_cases_and_whole_runs_are_within_15_percent(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    table = importlib.import_module("tcp").compare(turns=30, held_out=True)
    errors = table.error.abs()
    assert len(errors.dropna()) == 75 and errors.median() < 0.15
    assert errors[table.group == "FedAvg"].max() < 0.15
