"""RMSNorm, and how to tell that a model's own module is one."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn

from gemmsmith import Norm
from gemmsmith.torch import _patterns as patterns
from gemmsmith.torch._linear import Linear
from gemmsmith.torch._operators import norm
from gemmsmith.torch._problems import FORMAT_OF, HALVES, text_of


def norm_problem(k: int, dtype: torch.dtype, epsilon: float, unit_offset: bool, residual: bool) -> str:
    fields = {"epsilon": epsilon, "unit_offset": unit_offset, "residual": residual}
    return text_of(Norm(k=k, max_m=0, input=FORMAT_OF[dtype], **fields))


def _in_fp32(x: Tensor, weight: Tensor, epsilon: float, unit_offset: bool) -> Tensor:
    return nn.functional.rms_norm(x.float(), weight.shape, weight.float() + float(unit_offset), epsilon)


class RMSNorm(nn.Module):
    """x / sqrt(mean(x * x) + epsilon) * weight, in one launch, for inference. `unit_offset` is Gemma's 1 + weight."""

    def __init__(self, weight: Tensor, epsilon: float = 1e-6, *, unit_offset: bool = False) -> None:
        super().__init__()
        if weight.dim() != 1 or weight.dtype not in HALVES:
            raise TypeError(f'"weight" is {weight.dtype} of shape {tuple(weight.shape)}, but must be a 16-bit vector')
        if not 0 < epsilon < math.inf:
            raise ValueError(f'"epsilon" is {epsilon}, but must be positive and finite')
        self.weight = weight if isinstance(weight, nn.Parameter) else nn.Parameter(weight, False)
        self.eps = self.variance_epsilon = epsilon  # models read either
        self.unit_offset = unit_offset
        self._problems = {
            dtype: [norm_problem(len(weight), dtype, epsilon, unit_offset, residual) for residual in (False, True)]
            for dtype in HALVES
        }

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        """With a `residual`, it normalises the sum, and returns that too."""
        weight = self.weight
        if x.dtype == weight.dtype and x.dtype in HALVES and (residual is None or residual.dtype == x.dtype):
            both = norm(x, residual, weight, self._problems[x.dtype][0 if residual is None else 1])
            return both[0] if residual is None else both
        # As under autocast, or in a model that keeps its residual stream in FP32.
        total = x if residual is None else x + residual
        out = _in_fp32(total, weight, self.eps, self.unit_offset).to(total.dtype)
        return out if residual is None else (out, total)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, epsilon={self.eps}" + (", unit_offset=True" if self.unit_offset else "")


def _computes(module: nn.Module, k: int, epsilon: float, unit_offset: bool) -> bool:
    """Tried on rows whose mean is not zero, and on one small enough to show epsilon."""
    ramp = torch.linspace(-1, 2, k, dtype=torch.float32, device="cpu")
    x, weight = torch.stack([ramp * epsilon**0.5, (7 * ramp).sin() + 0.5])[None], ramp.cos()
    try:
        with torch.autocast("cpu", enabled=False):
            out = torch.func.functional_call(module, {"weight": weight}, (x,))
        expected = _in_fp32(x, weight, epsilon, unit_offset)
        return bool(out.shape == x.shape and torch.allclose(out, expected, rtol=1e-5, atol=1e-6))
    except Exception:  # any forward that cannot take these is another function
        return False


def replacement_for(module: nn.Module) -> RMSNorm | None:
    """Ours, with the same parameter, if the module is an RMSNorm and no more."""
    if not type(module).__name__.endswith("RMSNorm") or isinstance(module, RMSNorm) or patterns.is_altered(module):
        return None
    weight = getattr(module, "weight", None)
    if not isinstance(weight, nn.Parameter) or list(module.state_dict()) != ["weight"] or any(module.children()):
        return None
    epsilon = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    if weight.dim() != 1 or weight.dtype not in HALVES or not isinstance(epsilon, float) or epsilon <= 0:
        return None
    if len(inspect.signature(module.forward).parameters) != 1:
        return None
    form = next((each for each in (False, True) if _computes(module, len(weight), epsilon, each)), None)
    return None if form is None else RMSNorm(weight, epsilon, unit_offset=form)


def swap_norms(model: nn.Module) -> None:
    """Those of the residual stream. A narrower one, such as a head's, would leave most of a block's threads idle."""
    widths = {layer.in_features for layer in model.modules() if isinstance(layer, Linear)}
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            new = None if child is None or patterns.is_from_peft(parent) else replacement_for(child)
            if new is not None and len(new.weight) in widths:
                new.weight.requires_grad_(False)
                parent.add_module(name, new.eval())
