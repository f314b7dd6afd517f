"""Keeps our operands as parameters of vLLM's own layer, where its reloading and its sleep mode look for weights.

CUDA graphs hold the operands' addresses, and vLLM reloads in one of two ways:

- Layer by layer: it gives the layer new parameters in the checkpoint's shapes, has us process them, and copies each
  result into the old parameter of the same name.
- Directly: it views each of the checkpoint's parameters in its old shape again, at the place where it now starts, loads
  into that, and has us process the layer. So those that were packed need room, which they find in the packed weights.

BF16 finds none in its 12 bits, so a model with such layers reloads layer by layer.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gemmsmith.torch._stored import Stored

_ALIGNMENT = 16


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _empty(parameter: nn.Parameter) -> None:
    """It keeps its memory, and its place there."""
    parameter.data = parameter.data.view(-1)[:0]


def own_parameters(layer: nn.Module) -> dict[str, nn.Parameter]:
    return dict(layer.named_parameters(recurse=False, remove_duplicate=False))


def hold(layer: nn.Module, role: str, operand: Tensor | None) -> str:
    """Returns the name under which the layer has `operand`: that of vLLM's parameter, if it is one."""
    name = f"gemmsmith_{role}"
    if operand is None:
        setattr(layer, name, None)
        return name
    parameters = own_parameters(layer)
    for known, parameter in parameters.items():
        if parameter.data.is_set_to(operand.data) and parameter.dtype == operand.dtype:
            return known
    if name in parameters:
        parameters[name].data.copy_(operand)
    else:
        layer.register_parameter(name, nn.Parameter(operand.data, requires_grad=False))
    return name


def hold_weights(layer: nn.Module, role: str, weights: Tensor, source: Stored) -> str:
    """As `hold`. If `weights` are a copy, it empties the parameters that they came from: no weight is held twice."""
    if _storage(weights) == _storage(source.values):
        return hold(layer, role, weights)
    storages = {_storage(tensor) for tensor in (source.values, source.scales, source.zeros) if tensor is not None}
    parameters, name = own_parameters(layer), f"gemmsmith_{role}"
    emptied = [
        parameter for known, parameter in parameters.items() if known != name and _storage(parameter) in storages
    ]
    if source.format == "bf16":
        for parameter in emptied:
            parameter.data = parameter.data.new_empty(0)
        return hold(layer, role, weights)
    if name in parameters:  # a direct reload: they have their room
        for parameter in emptied:
            _empty(parameter)
        return hold(layer, role, weights)

    sizes = [-(-parameter.nbytes // _ALIGNMENT) * _ALIGNMENT for parameter in emptied]
    room = weights.data.view(torch.uint8).flatten()
    if len(room) < sum(sizes):
        room = torch.cat([room, room.new_zeros(sum(sizes) - len(room))])
    start = 0
    for parameter, size in zip(emptied, sizes, strict=True):
        parameter.data = room[start : start + size].view(parameter.dtype)[:0]
        start += size
    return hold(layer, role, room[: weights.nbytes].view(weights.dtype).view(weights.shape))


def empty_copied_scales(layer: nn.Module, operands: Iterable[Tensor | None]) -> None:
    """Our kernels read a copy of some scales. A write to the original then fails, instead of going unnoticed."""
    in_use = {_storage(operand) for operand in operands if operand is not None}
    for name, parameter in own_parameters(layer).items():
        if "weight" in name and "scale" in name and _storage(parameter) not in in_use:
            _empty(parameter)


def rule_out_direct_reloads(model: nn.Module) -> None:
    vars(model).pop("_ckpt_param_names", None)  # vLLM's record for them, without which it goes layer by layer
