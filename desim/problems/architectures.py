"""Ready-made networks, which take their input and output sizes from the data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from desim import checks
from desim.data.dataset import Dataset
from desim.errors import SettingError

if TYPE_CHECKING:
    from torch import nn

_ACTIVATIONS = {"relu": "ReLU", "tanh": "Tanh"}


class Architecture(ABC):
    @abstractmethod
    def for_data(self, data: Dataset) -> "nn.Module":
        """A new network that fits these records."""


class _OneTarget(Architecture):
    @abstractmethod
    def module(self, record_shape: tuple[int, ...], outputs: int) -> "nn.Module":
        """A new network for records of this shape."""

    def for_data(self, data: Dataset) -> "nn.Module":
        from torch import nn

        steps = np.shape(data.targets)[1:]
        if steps and data.classes:
            raise SettingError(f"{data.name} has a class at every position: use ds.transformer(), or your own module")
        module = self.module(np.shape(data.features)[1:], len(data.classes) if data.classes else math.prod(steps))
        return nn.Sequential(module, nn.Unflatten(1, steps)) if len(steps) > 1 else module


def _dense_layers(inputs: int, hidden: tuple[int, ...], outputs: int, activation: str) -> "list[nn.Module]":
    from torch import nn

    layers: list[nn.Module] = [nn.Flatten()]
    for width in hidden:
        layers += [nn.Linear(inputs, width), getattr(nn, _ACTIVATIONS[activation])()]
        inputs = width
    return [*layers, nn.Linear(inputs, outputs)]


@dataclass(frozen=True)
class MLP(_OneTarget):
    hidden: tuple[int, ...]
    activation: str

    def module(self, record_shape: tuple[int, ...], outputs: int) -> "nn.Module":
        from torch import nn

        return nn.Sequential(*_dense_layers(math.prod(record_shape), self.hidden, outputs, self.activation))


@dataclass(frozen=True)
class CNN(_OneTarget):
    channels: tuple[int, ...]
    kernel: int
    hidden: tuple[int, ...]
    activation: str

    def module(self, record_shape: tuple[int, ...], outputs: int) -> "nn.Module":
        from torch import nn

        if len(record_shape) != 3:
            raise SettingError(
                f"ds.cnn needs images of channels × height × width, but these records have the shape {record_shape}: "
                "reshape them, or use ds.mlp()"
            )
        depth, *sides = record_shape
        layers: list[nn.Module] = []
        for filters in self.channels:
            padding = self.kernel // 2 if min(sides) < 2 * self.kernel else 0
            sides = [(side + 2 * padding - self.kernel + 1) // 2 for side in sides]
            if min(sides) < 1:
                raise SettingError(
                    f"images of {record_shape[1]} × {record_shape[2]} are too small to halve {len(self.channels)} "
                    "times: give ds.cnn fewer layers of channels"
                )
            convolution = nn.Conv2d(depth, filters, self.kernel, padding=padding)
            layers += [convolution, getattr(nn, _ACTIVATIONS[self.activation])(), nn.MaxPool2d(2)]
            depth = filters
        return nn.Sequential(*layers, *_dense_layers(depth * math.prod(sides), self.hidden, outputs, self.activation))


@dataclass(frozen=True)
class Transformer(Architecture):
    width: int
    layers: int
    heads: int
    dropout: float
    vocabulary: int | None

    def for_data(self, data: Dataset) -> "nn.Module":
        from desim.problems.transformer import Decoder

        features, steps = np.asarray(data.features), np.shape(data.targets)[1:]
        if features.ndim != 2 or (features % 1).any():
            raise SettingError(f"ds.transformer needs rows of token numbers, as ds.text() gives. {data.name} has none")
        if self.vocabulary is None and not (steps and data.classes):
            raise SettingError(f"the targets of {data.name} are not its tokens: give ds.transformer their vocabulary=")
        outputs = len(data.classes) if data.classes else 1
        return Decoder(
            self.vocabulary or outputs,
            features.shape[1],
            outputs,
            every_position=bool(steps),
            width=self.width,
            layers=self.layers,
            heads=self.heads,
            dropout=self.dropout,
        )


def _widths(name: str, widths: Any) -> tuple[int, ...]:
    if isinstance(widths, Integral):
        widths = (widths,)
    checks.instance(name, widths, list | tuple, "a width or a list of widths, such as (64, 32)")
    return tuple(checks.count(f"each of {name}", width) for width in widths)


def mlp(hidden: int | Sequence[int] = 64, *, activation: str = "relu") -> Architecture:
    """A fully connected network with hidden layers of these widths. Images are flattened."""
    return MLP(_widths("hidden", hidden), checks.choice("activation", activation, _ACTIVATIONS))


def cnn(
    channels: int | Sequence[int] = (8, 16),
    *,
    kernel: int = 5,
    hidden: int | Sequence[int] = (),
    activation: str = "relu",
) -> Architecture:
    """For each of `channels` a convolution, an activation and 2 × 2 max pooling; then dense layers.

    A convolution is padded only where its input is less than twice the kernel's size.
    """
    return CNN(
        _widths("channels", channels),
        checks.count("kernel", kernel),
        _widths("hidden", hidden),
        checks.choice("activation", activation, _ACTIVATIONS),
    )


def transformer(
    width: int = 64, *, layers: int = 2, heads: int = 4, dropout: float = 0.0, vocabulary: int | None = None
) -> Architecture:
    """A causal transformer over tokens, with learnt positions. It predicts at each position, or else at the last.

    `vocabulary` is the number of tokens, by default that of a sequence's classes.
    """
    width, heads = checks.count("width", width), checks.count("heads", heads)
    if width % heads:
        raise SettingError(f"width must be a multiple of heads, but {width} is none of {heads}")
    layers, dropout = checks.count("layers", layers), checks.probability("dropout", dropout)
    return Transformer(width, layers, heads, dropout, checks.optional(checks.count, "vocabulary", vocabulary))
