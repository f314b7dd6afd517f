"""Makes a derivative through our layers an error. PyTorch would take it for zero."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad


def _refuse(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "gemmsmith's layers are for inference, and have no backward pass and no forward-mode derivative"
    )


# An operator, since torch.compile traces a backward pass that may never run.
torch.library.define("gemmsmith::refuse_gradient", "(Tensor gradient, Tensor like) -> Tensor")
torch.library.impl("gemmsmith::refuse_gradient", ("cpu", "cuda"), _refuse)
torch.library.register_fake("gemmsmith::refuse_gradient", lambda gradient, like: torch.empty_like(like))


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, *sources: Tensor) -> Tensor:
        ctx.kinds = [(source.shape, source.dtype) for source in sources]
        return out.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = gradients
        likes = [gradient.new_empty(shape, dtype=dtype) for shape, dtype in ctx.kinds]
        return None, *(torch.ops.gemmsmith.refuse_gradient.default(gradient, like) for like in likes)


class _NoDerivative(torch.autograd.Function):
    """For torch.func and dual tensors. It is slower than _NoBackward, and torch.compile cannot trace its jvp."""

    generate_vmap_rule = True

    @staticmethod
    def forward(out: Tensor, *sources: Tensor) -> Tensor:
        return out.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    backward = jvp = staticmethod(_refuse)


def without_derivatives(out: Tensor, *sources: Tensor | None) -> Tensor:
    """`out`, which was computed from `sources`."""
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        given = [source for source in sources if source is not None]
        if not torch.compiler.is_compiling():
            return _NoDerivative.apply(out.detach(), *given)
        if any(forward_ad.unpack_dual(source).tangent is not None for source in given):
            _refuse()
    if not torch.is_grad_enabled():
        return out
    tracked = [source for source in sources if source is not None and source.requires_grad]
    return _NoBackward.apply(out.detach(), *tracked) if tracked else out
