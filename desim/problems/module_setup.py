"""From what the user gave as a model to a seeded module that is known to fit the data."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from desim.arrays import Array
from desim.errors import SettingError, warn
from desim.problems.architectures import Architecture
from desim.problems.modules import Loss, mean_loss, seeded, trained_parameters

_CPU = torch.device("cpu")


def find_device(name: str) -> torch.device:
    kind, colon, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not number.isdecimal()):
        raise SettingError(f'device must be "cpu", "cuda" or a numbered GPU such as "cuda:1", not {name!r}')
    if kind == "cpu":
        return _CPU
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise SettingError(f'device={name!r} is not available: torch {torch.__version__} {cause}. Use device="cpu"')
    if number and int(number) >= torch.cuda.device_count():
        raise SettingError(f"device={name!r} is not available: there are {torch.cuda.device_count()} GPUs, from 0")
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


def new_module(
    model: Architecture | Callable[..., Any], features: Array, outputs: int, seed: int
) -> tuple[nn.Module, bool]:
    """A private float32 copy on the CPU, with weights drawn from `seed`. `features` are a few records to try it on.

    Also gives whether those records left their mark on it, as in a layer that scales itself to its first batch.
    """
    with seeded(_CPU, seed, "initial model"):
        if isinstance(model, Architecture):
            module = model.module(features.shape[1:], outputs)
        else:
            module = model if isinstance(model, nn.Module) else model()
        if not isinstance(module, nn.Module):
            raise SettingError(f"the model function must return a torch.nn.Module, not {type(module).__name__}")
        module = copy.deepcopy(module).to(_CPU, torch.float32)
        _refuse_batch_norm(module)
        with torch.no_grad():
            blind = None if isinstance(model, Architecture) else _tried_on_zeros(module, features)
            _outputs(module.eval(), features)  # This gives lazy layers their shapes.
            marked = blind is not None and not all(map(torch.equal, _state(module), _state(blind)))
            if not trained_parameters(module):
                raise SettingError("the model has no parameters to train")
            if isinstance(model, nn.Module):
                _redraw(module)
    return module, marked


def _tried_on_zeros(module: nn.Module, features: Array) -> nn.Module:
    """A twin that has seen no record, and made the same random draws as the module is about to."""
    twin = copy.deepcopy(module).eval()
    with torch.random.fork_rng(devices=[]), suppress(Exception):  # A model need not be able to take zeros.
        twin(torch.zeros_like(torch.tensor(features)))
    return twin


def _state(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if not nn.parameter.is_lazy(tensor)]


def _refuse_batch_norm(module: nn.Module) -> None:
    for name, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm):
            raise SettingError(
                f"the model's layer {name!r} is a {type(part).__name__}. Its statistics are state that no message "
                "carries, and it mixes a batch's records, which voids per-record clipping. Use GroupNorm or LayerNorm"
            )


def _redraw(module: nn.Module) -> None:
    """The weights that a module arrives with came from global state, so they would differ from run to run."""
    before = {name: parameter.clone() for name, parameter in module.named_parameters()}
    for parameter in module.parameters():
        parameter.fill_(torch.nan)
    for part in reversed(list(module.modules())):  # Children first, as in a constructor.
        reset = getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)
        if reset is not None:
            reset()
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and not parameter.isnan().any():
            continue
        parameter.copy_(before[name])
        if parameter.requires_grad and parameter.min() != parameter.max():
            warn(
                f"no reset_parameters() draws the model's {name!r}, so the seed does not fix it. "
                "Give ds.Neural a function that makes the module"
            )


def _outputs(module: nn.Module, features: Array) -> Tensor:
    try:
        outputs = module(torch.tensor(features))
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise SettingError(f"the model cannot take records of the shape {features.shape[1:]}: {error}") from error
    if not isinstance(outputs, Tensor):
        raise SettingError(f"the model must return one tensor, not {type(outputs).__name__}")
    return outputs


def check_fit(
    module: nn.Module, loss: Loss, features: Array, targets: Array, classes: int | None, own_loss: bool, seed: int
) -> None:
    """Try one training pass, so that a misfit is named before the run starts."""
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with seeded(_CPU, seed, "probe"), torch.enable_grad():
        outputs = _outputs(module.train(), features)
        shape = tuple(outputs.shape[1:])
        if not own_loss and shape not in ([(classes,)] if classes else [(), (1,)]):
            needed = f"one for each of {classes} classes" if classes else "one, for regression"
            raise SettingError(f"the model's outputs for a record have the shape {shape}, but the data needs {needed}")
        try:
            value = mean_loss(loss, outputs, torch.tensor(targets), classes is not None)
        except (RuntimeError, ValueError, IndexError, TypeError, AttributeError) as error:
            raise SettingError(f"loss(outputs, targets) must give a tensor, but failed: {error}") from error
    if not value.requires_grad:
        raise SettingError("the loss has no gradient: compute it from the outputs with torch's own operations")
    for name, buffer in module.named_buffers():
        if name not in buffers or not torch.equal(buffer, buffers[name]):
            raise SettingError(
                f"training changes the model's buffer {name!r}, which would pass between clients with no message. "
                "Use layers without running state"
            )


def forward_flops(module: nn.Module, features: Array, seed: int) -> float:
    """Roughly, for one record: each weight is used once, or once per position in a convolution."""
    uses = [sum(parameter.numel() for parameter in module.parameters())]

    def count(part: Any, inputs: Any, output: Tensor) -> None:
        uses.append(part.weight.numel() * (output[0, 0].numel() - 1))

    convolutions = [part for part in module.modules() if isinstance(part, nn.modules.conv._ConvNd)]
    hooks = [part.register_forward_hook(count) for part in convolutions]
    with torch.no_grad(), seeded(_CPU, seed, "probe"):
        _outputs(module.eval(), features)
    for hook in hooks:
        hook.remove()
    return 2.0 * sum(uses)
