"""How a module's outputs meet the targets: the loss, and the class that they predict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from desim.data.dataset import PADDING
from desim.errors import SettingError, warn

Loss = Callable[[Tensor, Tensor], Tensor]
_Layout = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

# How the names of autograd's steps begin: those that give a probability, and those that leave it one.
_SQUASHES = ("Sigmoid", "Hardsigmoid", "Softmax")
_KEEPS_RANGE = ("View", "Squeeze", "Unsqueeze", "Select", "Slice", "Reshape", "Clamp", "Clone", "ToCopy")
_SPECIAL_TOKENS = 4  # Vocabularies have their padding among so many first tokens, or last.


@dataclass(frozen=True)
class Task:
    loss: Loss  # A batch's mean.
    predict: Callable[[Tensor], Tensor] | None = None  # None for regression, and for outputs that only the loss reads.
    padding: int | None = None  # The target that marks a position without one, where there may be such.
    plain: bool = False  # Whether it is the default loss, on one class or number a record.

    def counted(self, targets: Tensor) -> int:
        """What the loss is a mean over, in proportion."""
        return len(targets) if self.padding is None else int((targets != self.padding).sum())


def fit_task(outputs: Tensor, targets: Tensor, classes: int | None, own: Loss | None) -> Task:
    """From a training pass over a few records."""
    task = _fitting(outputs, targets, classes, own)
    if own is not None:
        once, twice = (_value(task.loss, torch.cat(n * [outputs]), torch.cat(n * [targets])) for n in (1, 2))
        if once and math.isclose(twice, 2 * once, rel_tol=1e-4):
            warn("the loss is a sum over a batch, so steps and reported losses grow with its size. Give the mean")
    return task


def _fitting(outputs: Tensor, targets: Tensor, classes: int | None, own: Loss | None) -> Task:
    shape, steps = tuple(outputs.shape[1:]), tuple(targets.shape[1:])
    if classes is None:
        if own is None and shape not in (steps, (*steps, 1)):
            raise _misfit(shape, f"{steps}, as its targets have" if steps else "one, for regression")
        loss = _working(own or functional.mse_loss, [_column], outputs, targets)
        if own and shape == (*steps, 1) and _mixes_up(loss, outputs, targets):  # It makes a column of the targets.
            loss = _working(own, [_as_given], outputs, targets)
        return Task(loss, plain=not (own or steps))
    if classes == 2 and shape in (steps, (*steps, 1)):
        return _one_output(outputs, targets, own)
    if not steps and shape == (classes,):
        loss = _working(own or functional.cross_entropy, [_as_given], outputs, targets)
        return Task(loss, lambda outputs: outputs.argmax(1), plain=own is None)
    # A sequence's classes are token numbers, and a model may know more tokens than the data shows.
    for axis, rest in ((-1, shape[:-1]), (1, shape[1:])):
        if steps and rest == steps and outputs.shape[axis] >= classes:
            return _sequence(outputs, targets, classes, own, axis)
    if own is None:
        at_each = f", at each of {' × '.join(map(str, steps))} positions" if steps else ""
        raise _misfit(shape, f"one for each of {classes} classes{at_each}")
    return Task(_working(own, [_as_given], outputs, targets))


def _misfit(shape: tuple[int, ...], needed: str) -> SettingError:
    return SettingError(f"the model's outputs for a record have the shape {shape}, but the data needs {needed}")


def _as_given(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    return outputs, targets


def _column(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A regression's column of outputs is flattened, or it would broadcast against the targets."""
    return outputs.squeeze(-1) if outputs.ndim == targets.ndim + 1 else outputs, targets


def _like_outputs(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    return outputs, targets.to(outputs.dtype).reshape(outputs.shape)


def _layouts(loss: Loss, for_torch: _Layout) -> list[_Layout]:
    """A user's function first gets the tensors as they are. torch's own losses might broadcast those in silence."""
    is_torchs = (getattr(loss, "__module__", None) or "").startswith("torch.")
    return [for_torch] if is_torchs else [_as_given, for_torch]


def _working(loss: Loss, layouts: list[_Layout], outputs: Tensor, targets: Tensor) -> Loss:
    """The loss, on the first of the layouts that it takes."""
    errors = []
    for layout in layouts:

        def mean(outputs: Tensor, targets: Tensor, layout: _Layout = layout) -> Tensor:
            return loss(*layout(outputs, targets)).mean()

        try:
            value = mean(outputs, targets)
        except (RuntimeError, ValueError, IndexError, TypeError, AttributeError) as error:
            errors.append(error)
            continue
        if not value.requires_grad:
            raise SettingError("the loss has no gradient: compute it from the outputs with torch's own operations")
        return mean
    raise SettingError(f"loss(outputs, targets) must give a tensor, but failed: {errors[0]}") from errors[0]


def _sequence(outputs: Tensor, targets: Tensor, classes: int, own: Loss | None, axis: int) -> Task:
    def as_rows(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs.movedim(axis, -1).flatten(0, -2), targets.flatten()

    loss = own or functional.cross_entropy
    mean = _working(loss, _layouts(loss, as_rows), outputs, targets)
    usual = (getattr(loss, "ignore_index", 0), *range(min(classes, _SPECIAL_TOKENS)), classes - 1)
    ignored = (token for token in usual if own and token >= 0 and _ignores(mean, token, outputs, targets))
    return Task(mean, lambda out: out.argmax(axis), next(ignored, PADDING))


def _ignores(loss: Loss, token: int, outputs: Tensor, targets: Tensor) -> bool:
    """Outputs that favour no class have a loss, unless all their targets are left out of it."""
    level = torch.full_like(outputs, -1)
    return _value(loss, level, targets) > 0 and not _value(loss, level, torch.full_like(targets, token)) > 0


def _value(loss: Loss, outputs: Tensor, targets: Tensor) -> float:
    """NaN for made-up tensors that the loss will not take."""
    try:
        return float(loss(outputs, targets).detach())
    except (RuntimeError, ValueError, IndexError):
        return math.nan


def _mixes_up(loss: Loss, outputs: Tensor, targets: Tensor) -> bool:
    """A column less a row compares every output with every target, and then their order makes no difference."""
    outputs, targets = torch.full_like(outputs, 0.6), torch.ones_like(targets)
    outputs[0], targets[0] = 0.3, 0
    in_order, turned = (_value(loss, outputs, each) for each in (targets, targets.flip(0)))
    return len(targets) > 1 and 0 < abs(in_order) < math.inf and math.isclose(in_order, turned, rel_tol=1e-6)


def _one_output(outputs: Tensor, targets: Tensor, own: Loss | None) -> Task:
    """Two classes told apart by one number, which is a logit or else a probability."""
    if own is None:
        by_entry: Any = functional.binary_cross_entropy_with_logits
        if is_probability := _is_squashed(outputs):
            by_entry = functional.binary_cross_entropy

        def unpadded(outputs: Tensor, targets: Tensor) -> Tensor:
            outputs, targets = _like_outputs(outputs, targets)
            counts = targets != PADDING
            return (by_entry(outputs, targets * counts, reduction="none") * counts).sum() / counts.sum()

        loss: Loss = unpadded
    else:
        loss = _working(own, _layouts(own, _like_outputs), outputs, targets)
        if _mixes_up(loss, outputs, targets):
            loss = _working(own, [_like_outputs], outputs, targets)
        below, at_zero, above = (_value(loss, torch.full_like(outputs, x), 0 * targets) for x in (-1.0, 0.0, 2.0))
        if below == at_zero == above:
            raise SettingError(
                "the loss is the same for any output of class 0. The model has one output and the targets are 0 and 1, "
                "which suits nn.BCEWithLogitsLoss()"
            )
        # Only a loss on logits finds -1 a better output for class 0 than 0.
        is_probability = _is_squashed(outputs) or not below < at_zero
    threshold, steps = 0.5 if is_probability else 0.0, targets.shape[1:]
    return Task(loss, lambda outputs: (outputs > threshold).reshape(-1, *steps), PADDING if steps else None)


def _is_squashed(outputs: Tensor) -> bool:
    step = outputs.grad_fn
    while step is not None and step.name().startswith(_KEEPS_RANGE):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith(_SQUASHES)
