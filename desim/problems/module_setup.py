"""From what the user gave as a model to a seeded module that is known to fit the data."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from desim.arrays import Array
from desim.data.dataset import Dataset
from desim.errors import SettingError, warn
from desim.problems.architectures import Architecture
from desim.problems.module_state import frozen_statistics, running_statistics, trained_parameters
from desim.problems.modules import outputs_of, seeded
from desim.problems.tasks import Loss, Task, fit_task

PROBE_RECORDS = 3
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


class Made(NamedTuple):
    module: nn.Module
    input_type: type[np.number]  # int64 for a module that takes only tokens, and else float32.
    marked: bool  # Whether the records left their mark on it, as in a layer that scales itself to its first batch.
    remembers: bool  # Whether a training pass leaves something, in no buffer, that changes the next one.


def new_module(model: Architecture | Callable[..., Any], data: Dataset, seed: int) -> Made:
    """A private float32 copy on the CPU, with weights drawn from `seed`."""
    with seeded(_CPU, seed, "initial model"):
        if isinstance(model, Architecture):
            module = model.for_data(data)
        else:
            module = model if isinstance(model, nn.Module) else model()
        if not isinstance(module, nn.Module):
            raise SettingError(f"the model function must return a torch.nn.Module, not {type(module).__name__}")
        module = _copied(module).to(_CPU, torch.float32)
        with torch.no_grad():
            input_type = _input_type(module, np.asarray(data.features))
            features = np.asarray(data.features[:PROBE_RECORDS], input_type)
            blind = None if isinstance(model, Architecture) else _tried_on_zeros(module, features)
            _outputs(module.eval(), features)  # This gives lazy layers their shapes.
            marked = blind is not None and not all(map(torch.equal, _state(module), _state(blind)))
            if not trained_parameters(module):
                raise SettingError("the model has no parameters to train")
            if isinstance(model, nn.Module):
                _redraw(module)
    remembers = not isinstance(model, Architecture) and _remembers(module, features, seed)
    return Made(module, input_type, marked, remembers)


@torch.no_grad()
def _remembers(module: nn.Module, features: Array, seed: int) -> bool:
    """A tensor that is only kept to be looked at, such as an attention map, changes no output."""
    twin, outputs = _copied(module).train(), []
    with suppress(Exception):  # `check_fit` names what goes wrong in training.
        for batch in (features, np.zeros_like(features), features):
            with seeded(_CPU, seed, "probe"):
                outputs.append(_outputs(twin, batch))
    keeps = any(isinstance(value, Tensor | np.ndarray) for part in twin.modules() for value in vars(part).values())
    return keeps and len(outputs) == 3 and not outputs[0].allclose(outputs[2], rtol=0, atol=0, equal_nan=True)


def _copied(module: nn.Module) -> nn.Module:
    """torch cannot copy the buffers of a lazy BatchNorm, so those are made anew."""
    lazy = {id(buffer): nn.UninitializedBuffer() for buffer in module.buffers() if nn.parameter.is_lazy(buffer)}
    return copy.deepcopy(module, lazy)


def _input_type(module: nn.Module, features: Array) -> type[np.number]:
    """Whole numbers may be counts or tokens, and only the module knows which it takes."""

    def failure(kind: type) -> Exception | None:
        with torch.random.fork_rng(devices=[]):
            try:
                _copied(module).eval()(torch.tensor(np.asarray(features[:PROBE_RECORDS], kind)))
            except Exception as error:
                return error
        return None

    if (features[:PROBE_RECORDS] % 1).any() or failure(np.float32) is None or (features % 1).any():
        return np.float32
    embeds = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())
    return np.int64 if embeds or failure(np.int64) is None else np.float32


def _tried_on_zeros(module: nn.Module, features: Array) -> nn.Module:
    """A twin that has seen no record, and made the same random draws as the module is about to."""
    twin = _copied(module).eval()
    with torch.random.fork_rng(devices=[]), suppress(Exception):  # A model need not be able to take zeros.
        twin(torch.zeros_like(torch.tensor(features)))
    return twin


def _state(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if not nn.parameter.is_lazy(tensor)]


def _redraw(module: nn.Module) -> None:
    """The weights that a module arrives with came from global state, so they would differ from run to run."""
    before = {name: parameter.clone() for name, parameter in module.named_parameters()}
    frozen = [(buffer, buffer.clone()) for buffer in frozen_statistics(module)]
    for parameter in module.parameters():
        parameter.fill_(torch.nan)
    for part in reversed(list(module.modules())):  # Children first, as in a constructor.
        reset = getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)
        if reset is not None:
            reset()
    for buffer, kept in frozen:
        buffer.copy_(kept)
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
        outputs = outputs_of(module(torch.tensor(features)))
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
        tokens = f", with tokens from {features.min()} to {features.max()}" if features.dtype.kind == "i" else ""
        shape = features.shape[1:]
        raise SettingError(f"the model cannot take records of the shape {shape}{tokens}: {error}") from error
    if not isinstance(outputs, Tensor):
        raise SettingError(f"the model must return one tensor, not {type(outputs).__name__}")
    return outputs


def check_fit(
    module: nn.Module, loss: Loss | None, features: Array, targets: Array, classes: int | None, seed: int
) -> Task:
    """Try one training pass, so that a misfit is named before the run starts."""
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with seeded(_CPU, seed, "probe"), torch.enable_grad():
        task = fit_task(_outputs(module.train(), features), torch.tensor(targets), classes, loss)
    running = set(running_statistics(module))
    for name, buffer in module.named_buffers():
        if buffer in running:
            buffer.copy_(buffers[name])
        elif name not in buffers or not torch.equal(buffer.to_dense(), buffers[name].to_dense()):
            raise SettingError(
                f"training changes the model's buffer {name!r}, which would pass between clients with no message. "
                "Of running state, only that of BatchNorm and InstanceNorm is carried"
            )
    return task


@torch.no_grad()
def check_tokens(module: nn.Module, features: Array, seed: int) -> None:
    """The records with the lowest and the highest token must fit the module's tables."""
    flat = features.reshape(len(features), -1)
    with seeded(_CPU, seed, "probe"):
        _outputs(module.eval(), features[[flat.min(axis=1).argmin(), flat.max(axis=1).argmax()]])


@torch.no_grad()
def warn_of_unsteady_outputs(module: nn.Module, features: Array, seed: int) -> None:
    """In evaluation they should follow from the record alone. A recurrent layer runs along a batch with no error."""
    if len(features) < PROBE_RECORDS:
        return
    with seeded(_CPU, seed, "probe"):
        together, again, without_first = (_outputs(module.eval(), part) for part in (features, features, features[1:]))
    if not _alike(together, again):
        warn("the model's outputs are random in evaluation too, and so are its scores. Give F.dropout training=")
    elif not _alike(together[1:], without_first):
        warn(
            "a record's outputs depend on the other records of its batch, so scores are misleading. Records come "
            "first in the model's input: recurrent and attention layers need batch_first=True, and three axes"
        )


def _alike(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True)


def check_lone_record(module: nn.Module, features: Array, why: str, seed: int) -> None:
    try:
        with torch.no_grad(), seeded(_CPU, seed, "probe"):
            _copied(module).train()(torch.tensor(features[:1]))
    except ValueError as error:
        raise SettingError(f"the model's BatchNorm needs two records in a batch, but {why}") from error


def forward_flops(module: nn.Module, features: Array, seed: int) -> float:
    """Roughly, for one record: each weight is used once, or once per position in a convolution or a sequence."""
    ordered = (nn.Embedding, nn.RNNBase, nn.MultiheadAttention)
    positions = features.shape[1] if features.ndim > 1 and any(isinstance(p, ordered) for p in module.modules()) else 1
    uses = [positions * sum(parameter.numel() for parameter in module.parameters())]

    def count(part: Any, inputs: Any, output: Tensor) -> None:
        uses.append(part.weight.numel() * (output[0, 0].numel() - 1))

    convolutions = [part for part in module.modules() if isinstance(part, nn.modules.conv._ConvNd)]
    hooks = [part.register_forward_hook(count) for part in convolutions]
    with torch.no_grad(), seeded(_CPU, seed, "probe"):
        _outputs(module.eval(), features)
    for hook in hooks:
        hook.remove()
    return 2.0 * sum(uses)
