"""A fast way to train a plain `nn.Sequential` of common layers on the CPU."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import nn

from desim.arrays import Array
from desim.problems import layers
from desim.problems.backend import Backend, Records, shared_passes
from desim.problems.base import clip_factors

# Records in one pass: few enough images that a layer's output stays in the processor's cache.
_IMAGES_AT_ONCE = 32
_VECTORS_AT_ONCE = 1024
# Threads queue for the interpreter between NumPy's calls, so small networks go several to a call.
_MOST_CLIENTS_AT_ONCE = 5
_FLOPS_AT_ONCE = 4e6  # Of one record of each of them, forwards.
_KEPT_BYTES = 30 * 2**20
_THREADED_PARAMETERS = 2**15  # A smaller dense network spends its time in Python, where threads take turns.
# Less likely classes count as this likely, or their gradients would be subnormal numbers, which are very slow.
_LEAST_LOG_PROBABILITY = -40.0
# Pooling commutes with these layers, and going before them leaves them a quarter of the work.
_RISING = (layers.ChannelBias, layers.ReLU, layers.Tanh)


def _translate(module: nn.Module, on_images: bool) -> layers.Layer | None:
    """Types must match exactly, since a subclass may compute something else."""
    if type(module) is nn.ReLU:
        return layers.ReLU()
    if type(module) is nn.Tanh:
        return layers.Tanh()
    if not on_images:
        return layers.Dense() if type(module) is nn.Linear else None
    if type(module) is nn.Conv2d and not isinstance(module.padding, str):
        plain = (module.stride, module.dilation, module.groups, module.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
        return layers.Convolution((module.padding[0], module.padding[1])) if plain else None
    if type(module) is nn.MaxPool2d:
        halves = module.kernel_size in (2, (2, 2)) and module.stride in (2, (2, 2))
        return layers.MaxPool() if halves and (module.padding, module.dilation, module.ceil_mode) == (0, 1, 0) else None
    return layers.Flatten() if _flattens(module) else None


def _flattens(module: nn.Module) -> bool:
    return type(module) is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1)


def _is_plain(module: nn.Module) -> bool:
    """No hooks, and each parameter is trained and used once."""
    used = [parameter for _, parameter in module.named_parameters(remove_duplicate=False)]
    hooked = any(
        part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or part._backward_pre_hooks
        for part in module.modules()
    )
    return not hooked and len(set(used)) == len(used) and all(parameter.requires_grad for parameter in used)


def as_stack(module: nn.Module, record_shape: tuple[int, ...], classifies: bool, record_flops: float) -> "Stack | None":
    """The same network as a Stack, or None if any part of it needs torch."""
    if type(module) is not nn.Sequential or not _is_plain(module):
        return None
    parts = list(module)
    if _flattens(parts[0]):
        parts, record_shape = parts[1:], (int(np.prod(record_shape)),)
    if len(record_shape) not in (1, 3):
        return None
    on_images = len(record_shape) == 3
    steps: list[tuple[layers.Layer, list[tuple[int, ...]]]] = []
    for part in parts:
        layer = _translate(part, on_images)
        if layer is None:
            return None
        on_images = on_images and not isinstance(layer, layers.Flatten)
        shapes = [tuple(parameter.shape) for parameter in part.parameters()]
        if isinstance(layer, layers.Convolution) and len(shapes) > 1:
            steps.append((layer, shapes[:1]))
            layer, shapes = layers.ChannelBias(), shapes[1:]
        position = len(steps)
        while isinstance(layer, layers.MaxPool) and position and isinstance(steps[position - 1][0], _RISING):
            position -= 1
        steps.insert(position, (layer, shapes))
    return None if on_images else Stack(steps, len(record_shape) == 3, classifies, record_flops)


class Stack(Backend):
    """Layers one after another, under cross-entropy or squared error."""

    def __init__(
        self,
        steps: list[tuple[layers.Layer, list[tuple[int, ...]]]],
        on_images: bool,
        classifies: bool,
        record_flops: float,
    ):
        self._layers = [layer for layer, _ in steps]
        self._on_images, self._classifies = on_images, classifies
        self._at_once = _IMAGES_AT_ONCE if on_images else _VECTORS_AT_ONCE
        self._first_trained = next(position for position, (_, shapes) in enumerate(steps) if shapes)
        self._places: list[list[tuple[slice, tuple[int, ...]]]] = []
        end = 0
        for _, shapes in steps:
            self._places.append([])
            for shape in shapes:
                start, end = end, end + int(np.prod(shape))
                self._places[-1].append((slice(start, end), shape))
        self.concurrent = on_images or end >= _THREADED_PARAMETERS
        self.clients_at_once = int(np.clip(_FLOPS_AT_ONCE // max(record_flops, 1), 1, _MOST_CLIENTS_AT_ONCE))
        # Once glibc has freed a block this large, it keeps smaller ones for reuse, so a pass meets no page faults.
        np.empty(_KEPT_BYTES, np.uint8)

    def gradient_sums(self, models: Array, batches: Sequence[Records]) -> Array:
        totals = np.empty_like(models)
        for part in shared_passes(batches, lambda size: self.clients_at_once):
            features = np.stack([batches[position].features for position in part])
            targets = np.stack([batches[position].targets for position in part])
            totals[part] = self._pass(models[part], features, targets)
        return totals

    def clipped_sum(self, model: Array, batch: Records, clip: float, norm: int) -> Array:
        features, targets = batch.features, batch.targets
        total = np.zeros_like(model)
        weights, sums = self._views(model[None]), self._views(total[None])
        for start in range(0, len(targets), self._at_once):
            rows = slice(start, start + self._at_once)
            gradients = {
                position: layer.per_record(weights[position], saved, upstream, norm)
                for position, layer, saved, upstream in self._backward(
                    weights, features[None, rows], targets[None, rows]
                )
            }
            norms = np.sum([gradient.powers for gradient in gradients.values()], axis=0) ** (1 / norm)
            if not (finite := np.isfinite(norms)).all():  # A factor of zero would not remove a NaN.
                rest = batch._replace(features=features[rows][finite], targets=targets[rows][finite])
                total += self.clipped_sum(model, rest, clip, norm)
                continue
            factors = clip_factors(norms, clip).astype(model.dtype)
            for position, gradient in gradients.items():
                _add(sums[position], gradient.weighted_sum(factors))
        return total

    def scores(self, model: Array, features: Array, targets: Array) -> tuple[float, float]:
        weights = self._views(model[None])
        starts = range(0, len(targets), self._at_once)
        outputs = np.hstack(
            [self._forward(weights, features[None, at : at + self._at_once], False)[0][0] for at in starts]
        )
        if not self._classifies:
            return float(np.mean((outputs[0] - targets) ** 2)), np.nan
        loss = -float(_log_softmax(outputs)[targets, np.arange(len(targets))].mean())
        return loss, float(np.mean(outputs.argmax(axis=0) == targets))

    def _pass(self, models: Array, features: Array, targets: Array) -> Array:
        """Row k is the summed gradient at models[k] over the records features[k]."""
        totals = np.zeros_like(models)
        weights, sums = self._views(models), self._views(totals)
        for start in range(0, targets.shape[1], self._at_once):
            rows = slice(start, start + self._at_once)
            for position, layer, saved, upstream in self._backward(weights, features[:, rows], targets[:, rows]):
                _add(sums[position], layer.summed(weights[position], saved, upstream))
        return totals

    def _views(self, flat: Array) -> list[list[Array]]:
        return [[flat[:, place].reshape(-1, *shape) for place, shape in places] for places in self._places]

    def _forward(self, weights: list[list[Array]], features: Array, training: bool) -> tuple[Array, list[Any]]:
        if self._on_images:
            x = features.transpose(0, 3, 2, 4, 1)
        else:
            x = features.reshape(*features.shape[:2], -1).swapaxes(1, 2)
        history = []
        for layer, own in zip(self._layers, weights, strict=True):
            x, saved = layer.forward(own, x, training)
            history.append(saved)
        return x, history

    def _backward(
        self, weights: list[list[Array]], features: Array, targets: Array
    ) -> Iterator[tuple[int, layers.Affine, Any, Array]]:
        """Each layer with parameters, last first, with the gradient of each record's loss at its output."""
        outputs, history = self._forward(weights, features, True)
        if self._classifies:
            upstream = np.exp(np.maximum(_log_softmax(outputs), _LEAST_LOG_PROBABILITY))
            upstream[np.arange(len(targets))[:, None], targets, np.arange(targets.shape[1])] -= 1
        else:
            upstream = 2 * (outputs - targets[:, None])
        for position in reversed(range(self._first_trained, len(self._layers))):
            layer = self._layers[position]
            if isinstance(layer, layers.Affine):
                yield position, layer, history[position], upstream
            if position > self._first_trained:
                upstream = layer.backward(weights[position], history[position], upstream)


def _add(totals: list[Array], parts: list[Array]) -> None:
    for total, part in zip(totals, parts, strict=True):
        total += part


def _log_softmax(outputs: Array) -> Array:
    shifted = outputs - outputs.max(axis=-2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-2, keepdims=True))
