"""The modules' calls as functions of tensors, for code that holds the weights itself.

Under a tracer or a transform, each is one opaque custom operator. Otherwise it goes straight to the binding, since
PyTorch's dispatcher would cost as much as the launch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gemmsmith import _core
from gemmsmith.torch._capture import may_load_early
from gemmsmith.torch._gradients import without_derivatives
from gemmsmith.torch._plans import MOE_OPERANDS, plan_linear, plan_moe, scales_in_layout
from gemmsmith.torch._problems import DTYPE_OF, problem_of
from gemmsmith.torch._runners import launchers

_EXCHANGE = _core.TensorExchange(Tensor, torch.OutOfMemoryError)


# Looked up once, since every call asks. torch.compile never gets as far as these.
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_function_mode = torch._C._is_torch_function_mode_enabled
_has_transform = torch._C._are_functorch_transforms_active
_is_jit_tracing = torch._C._is_tracing


def _is_intercepted(x: Tensor) -> Any:
    """Whether anything that works through the dispatcher needs to see the call."""
    return (
        is_dynamo_compiling()
        or type(x) is not Tensor
        or x.is_meta
        or _count_dispatch_modes()
        or _has_function_mode()
        or _has_transform()
        or _is_jit_tracing()
    )


def _launch(
    planner: Callable[..., _core.Plan | None],
    problem: str,
    inputs: Sequence[Any],
    weights: Sequence[Tensor | None],
    number: int,
) -> Any:
    """The output, or None if the inputs must be copied first."""
    launch = launchers.get(problem)
    if launch is None:
        launch = launchers[problem] = _core.Launcher(_EXCHANGE, partial(planner, problem)).launch
    stream, loads_early = 0, False
    if inputs[0].is_cuda:
        # As Triton and Inductor do: torch.cuda.current_stream costs more than a launch.
        stream = torch._C._cuda_getCurrentRawStream(inputs[0].get_device())
        # The default stream cannot be captured.
        if stream != 0 and torch._C._cuda_isCurrentStreamCapturing():
            loads_early = may_load_early(stream, inputs, weights)
    return launch(stream, *inputs, *weights, number, loads_early)


def _linear(x: Tensor, weight: Tensor, scales: Tensor | None, bias: Tensor | None, width: int, problem: str) -> Tensor:
    out = _launch(plan_linear, problem, (x, None), (weight, scales, bias), width)
    return _linear(x.contiguous(), weight, scales, bias, width, problem) if out is None else out


def _linear_fp8(
    codes: Tensor, x_scales: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, width: int, problem: str
) -> Tensor:
    weights = (weight, scales, bias)
    out = _launch(plan_linear, problem, (codes, x_scales), weights, width)
    if out is None:
        out = _launch(plan_linear, problem, (codes.contiguous(), scales_in_layout(problem, x_scales)), weights, width)
    return out


def _moe(
    x: Tensor, routing: Tensor, routing_weights: Tensor | None, first_expert: int, problem: str, *weights: Tensor | None
) -> Tensor:
    inputs = (x, routing, routing_weights)
    out = _launch(plan_moe, problem, inputs, weights, first_expert)
    if out is None:
        copies = [None if tensor is None else tensor.contiguous() for tensor in inputs]
        out = _launch(plan_moe, problem, copies, weights, first_expert)
    return out


def _fake_linear(x: Tensor, *rest: Any) -> Tensor:
    *_, width, problem = rest
    return x.new_empty((*x.shape[:-1], width), dtype=DTYPE_OF[problem_of(problem).output])


def _define(name: str, parameters: str, real: Callable[..., Tensor], fake: Callable[..., Tensor]) -> None:
    torch.library.define(f"gemmsmith::{name}", f"({parameters}) -> Tensor")
    # Unlike torch.library.impl, this keeps torch.compile out of `real` after a graph break.
    torch.library.register_kernel(f"gemmsmith::{name}", ("cpu", "cuda"), real)
    torch.library.register_fake(f"gemmsmith::{name}", fake)


_LINEAR_PARAMETERS = "Tensor weight, Tensor? scales, Tensor? bias, int width, str problem"
_define("linear", f"Tensor x, {_LINEAR_PARAMETERS}", _linear, _fake_linear)
_define("linear_fp8", f"Tensor codes, Tensor x_scales, {_LINEAR_PARAMETERS}", _linear_fp8, _fake_linear)
_define(
    "moe",
    "Tensor x, Tensor routing, Tensor? routing_weights, int first_expert, str problem, "
    + ", ".join(f"Tensor? {name}" for name in MOE_OPERANDS),
    _moe,
    lambda x, *rest: x.new_empty(x.shape),
)


def linear(x: Tensor, weight: Tensor, scales: Tensor | None, bias: Tensor | None, width: int, problem: str) -> Tensor:
    """The arguments after x are a Linear's `operands()`, `width` and `problem`."""
    run = torch.ops.gemmsmith.linear.default if _is_intercepted(x) else _linear
    return without_derivatives(run(x, weight, scales, bias, width, problem), x, weight, scales, bias)


def linear_fp8(
    codes: Tensor, x_scales: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, width: int, problem: str
) -> Tensor:
    """As `linear`, for FP8 weights and an input that is quantised already."""
    run = torch.ops.gemmsmith.linear_fp8.default if _is_intercepted(codes) else _linear_fp8
    out = run(codes, x_scales, weight, scales, bias, width, problem)
    return without_derivatives(out, codes, x_scales, weight, scales, bias)


def moe(
    x: Tensor, routing: Tensor, routing_weights: Tensor | None, first_expert: int, problem: str, *weights: Tensor | None
) -> Tensor:
    """The arguments after the routing are a MoE's `first_expert`, `problem` and `operands()`."""
    if routing.dtype == torch.int64:
        routing = routing.int()
    if routing_weights is not None and routing_weights.dtype != torch.float32 and routing_weights.is_floating_point():
        routing_weights = routing_weights.float()
    run = torch.ops.gemmsmith.moe.default if _is_intercepted(x) else _moe
    out = run(x, routing, routing_weights, first_expert, problem, *weights)
    return without_derivatives(out, x, routing, routing_weights, *weights)
