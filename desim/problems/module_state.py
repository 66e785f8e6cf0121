"""A module's state beside its trained parameters: running statistics, and what never changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from desim.arrays import Array
from desim.errors import SettingError


def trained_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    """What the flat vector holds, in its order."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def _norms(module: nn.Module) -> list[Any]:
    """BatchNorm, and InstanceNorm where it keeps statistics."""
    kind = nn.modules.batchnorm._NormBase
    return [part for part in module.modules() if isinstance(part, kind) and part.track_running_stats]


def _is_frozen(norm: Any) -> bool:
    return norm.affine and not any(parameter.requires_grad for parameter in norm.parameters())


def frozen_statistics(module: nn.Module) -> list[Tensor]:
    return [buffer for norm in _norms(module) if _is_frozen(norm) for buffer in norm.buffers()]


def _evaluating(norm: nn.Module, inputs: Any) -> None:
    norm.eval()


def settle_norms(module: nn.Module) -> None:
    """A layer with frozen weights keeps its statistics too, and normalises by them in training."""
    for name, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and not part.track_running_stats:
            raise SettingError(
                f"the model's layer {name!r} has track_running_stats=False, so a record's score would depend on the "
                "records that are tested with it. Let it track them, or use GroupNorm"
            )
    for norm in filter(_is_frozen, _norms(module)):
        norm.register_forward_pre_hook(_evaluating)


def running_statistics(module: nn.Module) -> list[Tensor]:
    """The buffers that training moves. A module's own `train` may leave a layer out."""
    module.train()
    return [buffer for norm in _norms(module) if norm.training and not _is_frozen(norm) for buffer in norm.buffers()]


def flattened(tensors: Sequence[Tensor]) -> Array:
    return torch.cat([tensor.detach().reshape(-1).float() for tensor in tensors]).cpu().numpy()


def layout(module: nn.Module) -> dict[str, Array | tuple[int, tuple[int, ...], str]]:
    """The state_dict, as `Objective.state_layout` describes it. Tied weights get the same place."""
    places, start = {}, 0
    for tensor in (*trained_parameters(module).values(), *running_statistics(module)):
        places[id(tensor)] = start, tuple(tensor.shape), np.dtype("f4" if tensor.is_floating_point() else "i8").name
        start += tensor.numel()
    return {
        name: places.get(id(tensor)) or tensor.detach().to_dense().cpu().numpy()
        for name, tensor in module.state_dict(keep_vars=True).items()
        if isinstance(tensor, Tensor)
    }
