"""A scenario that has been called, and so holds its data. It can run where its files are not."""

import inspect
import linecache
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from desim.runner import one_blas_thread
from desim.scenario import Scenario
from desim.scenario_file import ScenarioFile, as_function
from desim.sweeps.inputs import Inputs, watch_files
from desim.sweeps.parcel import FileParcel, Parcel, pickled

_APART_BYTES = 2**20


@dataclass
class Built:
    scenario: Scenario
    inputs: Inputs
    name: str
    description: str
    signature: inspect.Signature
    picture: str | None

    @classmethod
    def of(cls, parcel: Parcel, knobs: dict[str, Any], seed: int) -> "Built":
        """For a worker only."""
        watch_files()
        origin = as_function(parcel.open(), "a parcel holds a scenario")
        with one_blas_thread():
            scenario = origin.build(knobs, seed)
        picture = origin.picture if isinstance(origin, ScenarioFile) else None
        signature = inspect.signature(origin.function)
        return cls(scenario, Inputs.of(scenario), origin.name, origin.description, signature, picture)

    def stand_in(self, parcel: Parcel) -> ScenarioFile | Callable[..., Scenario]:
        """What `run` records as the original, though none of the original's code is run again."""

        def function(**knobs: Any) -> Scenario:
            return self.scenario

        function.__name__, function.__doc__ = self.name, self.description
        vars(function)["__signature__"] = self.signature
        if isinstance(parcel, FileParcel):
            return _BuiltFile(parcel.path, parcel.source, function, self.picture)
        return function

    def pack(self, parcel: Parcel) -> "Packed":
        arrays: list[bytes] = []

        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _APART_BYTES:
                return True
            arrays.append(buffer.raw().tobytes())
            return False

        return Packed(pickled(self, parcel.modules(), buffer_callback=is_inline), arrays)


class Packed(NamedTuple):
    """Large arrays go apart, so that runs on the same data can share one copy."""

    rest: bytes
    arrays: list[bytes]

    def open(self) -> Built:
        return pickle.loads(self.rest, buffers=map(bytearray, self.arrays))


class _BuiltFile(ScenarioFile):
    picture: str | None = None

    def __init__(self, path: Path, source: str, function: Callable[..., Scenario], picture: str | None) -> None:
        super().__init__(path, source)
        self.function, self.picture = function, picture
        linecache.cache[str(path)] = (len(source), None, source.splitlines(keepends=True), str(path))  # For errors.
