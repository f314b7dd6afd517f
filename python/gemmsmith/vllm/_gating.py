"""Finds the MLPs whose gated activation can move into the epilogue of the product before it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from torch import nn
from vllm.model_executor.layers.linear import ColumnParallelLinear, LinearBase

_EPILOGUES: dict[str, Callable[[Any], dict[str, Any]]] = {
    "SiluAndMul": lambda act: {"nonlinearity": "swiglu"},
    "MulAndSilu": lambda act: {"nonlinearity": "swiglu", "gate_order": "last"},
    "GeluAndMul": lambda act: {"nonlinearity": "geglu_tanh" if act.approximate == "tanh" else "geglu"},
    "SiluAndMulWithClamp": lambda act: {
        "nonlinearity": "swiglu",
        "limit": act.swiglu_limit,
        "gate_alpha": getattr(act, "alpha", 1.0),
        "gate_beta": getattr(act, "beta", 0.0),
    },
    "SwigluOAIAndMul": lambda act: {
        "nonlinearity": "swiglu",
        "gate_order": "interleaved",
        "limit": act.limit,
        "gate_alpha": act.alpha,
        "gate_beta": 1.0,
    },
}


@dataclass(frozen=True)
class Gating:
    mlp: nn.Module
    activation_name: str
    epilogue: dict[str, Any]

    def remove_activation(self) -> None:
        owner, _, name = self.activation_name.rpartition(".")
        setattr(self.mlp.get_submodule(owner), name, nn.Identity())


class _Stub(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def _copy_of(module: nn.Module) -> nn.Module:
    """Shares the children, but not the table of them."""
    twin = copy.copy(module)
    twin._modules = dict(module._modules)
    forward = vars(module).get("forward")
    if isinstance(forward, MethodType):
        twin.forward = MethodType(forward.__func__, twin)
    return twin


def _feeds_only(mlp: nn.Module, product: Any, activation_name: str, tokens: int) -> bool:
    """Runs the MLP on stubs. The product gives no tensor, so anything but the activation fails on it."""
    result, calls = object(), []

    def rows(width: int) -> torch.Tensor:
        return torch.empty(tokens, width, dtype=product.params_dtype, device="meta")

    def activation(x: object) -> torch.Tensor:
        calls.append(x)
        return rows(product.output_size_per_partition // 2)

    def stub(child: Any) -> nn.Module:
        def forward(x: torch.Tensor, *rest: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                raise TypeError("the product's output has another use")
            if not isinstance(child, LinearBase):
                return x
            out = result if child is product else rows(child.output_size)
            return (out, None) if child.return_bias else out

        return _Stub(forward)

    twin = _copy_of(mlp)
    twin._modules = {name: child and stub(child) for name, child in mlp._modules.items()}
    wrapper, _, name = activation_name.rpartition(".")
    if wrapper:
        twin._modules[wrapper] = _copy_of(mlp.get_submodule(wrapper))
    twin.get_submodule(wrapper)._modules[name] = _Stub(activation)
    try:
        out = twin.forward(rows(product.input_size))
    except Exception:  # a model's forward may raise anything at our stubs
        return False
    return calls == [result] and isinstance(out, torch.Tensor)


def _activations_of(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Its children that are vLLM's gated activations. The Transformers backend wraps each in one more module."""
    for name, child in module.named_children():
        if type(child).__name__ == "ActAndMulQuant":
            name, child = f"{name}.act", child.get_submodule("act")
        if type(child).__module__ == "vllm.model_executor.layers.activation" and "And" in type(child).__name__:
            yield name, child


def gating_of(layer: nn.Module, parent: nn.Module) -> Gating | None:
    """How `layer` can take over its parent's activation, if all that it computes goes there."""
    activations = list(_activations_of(parent))
    if (
        not isinstance(layer, ColumnParallelLinear)
        or layer.gather_output
        or layer.skip_bias_add
        or len(activations) != 1
    ):
        return None
    ((name, activation),) = activations
    epilogue = _EPILOGUES.get(type(activation).__name__)
    # Some models take another path for few tokens.
    if epilogue is None or not all(_feeds_only(parent, layer, name, tokens) for tokens in (1, 4096)):
        return None
    return Gating(parent, name, epilogue(activation))
