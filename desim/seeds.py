"""Random streams that depend on the seed, a purpose and a place, and on nothing else."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_BLOCK = 128


def stream(seed: int, purpose: str, *place: int) -> np.random.Generator:
    """The generator for one purpose at one place: a client, a link's two ends, or a round."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *place)))


def uniforms(seed: int, purpose: str, *place: int) -> Callable[[], float]:
    """A function that returns the stream's next number in [0, 1). Blocks are ten times cheaper than single draws."""

    def blocks() -> Iterator[Any]:
        rng = stream(seed, purpose, *place)
        while True:
            yield rng.random(_BLOCK).data

    return itertools.chain.from_iterable(blocks()).__next__
