"""Gives a swapped model's tensors back as they were before the swap."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from gemmsmith.torch._experts import transposed
from gemmsmith.torch._linear import Linear
from gemmsmith.torch._moe import MoE


def original_weights(model: nn.Module, device: torch.device | str | None = None) -> dict[str, Tensor]:
    """The `state_dict` that the model would have without `swap_layers`, which `load_weights` takes.

    Lossless layers are unpacked, one after another, onto `device`; by default they stay on their own. Layers that were
    quantised in any other way are refused.
    """
    state: dict[str, Tensor] = model.state_dict()
    for name, layer in model.named_modules(remove_duplicate=False):
        if not isinstance(layer, Linear | MoE):
            continue
        if layer.is_quantised and not layer.is_lossless:
            raise NotImplementedError(f"{name or 'the layer'} is quantised, so it does not have its original weights")
        prefixes = [name and f"{name}."]
        for own in layer.state_dict():
            del state[prefixes[0] + own]
        if isinstance(layer, Linear) and layer.part_names:
            prefixes = [f"{name[: name.rfind('.') + 1]}{part}." for part in layer.part_names]
        parts = layer.original_parts()
        if len(parts) != len(prefixes):  # it was fused by hand, so it is all that the model ever had
            parts = [{key: torch.cat([part[key] for part in parts]) for key in parts[0]}]
        if isinstance(layer, MoE) and layer.source_is_transposed:
            parts = [transposed(parts[0])]
        # A part of a fused tensor would be saved with the whole, or refused as a shared one.
        is_new = layer.is_lossless or len(parts) > 1
        for prefix, part in zip(prefixes, parts, strict=True):
            for key, tensor in part.items():
                own = tensor.to(device or tensor.device, copy=len(parts) > 1) if is_new else tensor
                state[prefix + key] = own.contiguous()
    return state


class SaveOriginal:
    """Stands in for `save_pretrained` in a model with lossless layers."""

    def __init__(self, model: nn.Module) -> None:
        self._model = weakref.ref(model)  # a cycle would keep the weights until the next collection

    def __reduce__(self) -> tuple[Any, ...]:
        return SaveOriginal, (self._model(),)

    def __call__(self, *args: Any, **options: Any) -> Any:
        model: Any = self._model()
        if model is None:
            raise ReferenceError("the model that was swapped no longer exists; keep it in a variable while it is saved")
        if options.get("state_dict") is None:
            options["state_dict"] = original_weights(model, "cpu")
        return type(model).save_pretrained(model, *args, **options)
