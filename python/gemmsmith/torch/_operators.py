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
from gemmsmith.torch._early_loads import may_load_early
from gemmsmith.torch._early_starts import starting_early
from gemmsmith.torch._gradients import without_derivatives
from gemmsmith.torch._plans import (
    MOE_OPERANDS,
    MOE_ORDERS,
    MOE_ROUTER,
    plan_linear,
    plan_mlp,
    plan_moe,
    plan_norm,
    plan_norm_linear,
    scales_in_layout,
)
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
    problem: str | tuple[str | None, ...],
    inputs: Sequence[Any],
    weights: Sequence[Tensor | None],
    number: int,
) -> Any:
    """The output, or None if the inputs must be copied first."""
    launch = launchers.get(problem)
    if launch is None:
        launch = launchers[problem] = _core.Launcher(_EXCHANGE, partial(planner, problem)).launch
    # As Triton and Inductor do: torch.cuda.current_stream costs more than a launch.
    stream = torch._C._cuda_getCurrentRawStream(inputs[0].get_device()) if inputs[0].is_cuda else 0
    # The default stream cannot be captured.
    if stream == 0 or not torch._C._cuda_isCurrentStreamCapturing():
        return launch(stream, *inputs, *weights, number, False)
    loads_early = planner is not plan_norm and may_load_early(stream, inputs, weights)
    with starting_early(stream, inputs[0].shape[:-1].numel()):
        return launch(stream, *inputs, *weights, number, loads_early)


def _linear(
    x: Tensor, weight: Tensor, scales: Tensor | None, bias: Tensor | None, width: int, problem: str, *order: Tensor
) -> Tensor:
    out = _launch(plan_linear, problem, (x, None), (weight, scales, bias, *order), width)
    return _linear(x.contiguous(), weight, scales, bias, width, problem, *order) if out is None else out


def _linear_fp8(
    codes: Tensor, x_scales: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, width: int, problem: str
) -> Tensor:
    weights = (weight, scales, bias)
    out = _launch(plan_linear, problem, (codes, x_scales), weights, width)
    if out is None:
        out = _launch(plan_linear, problem, (codes.contiguous(), scales_in_layout(problem, x_scales)), weights, width)
    return out


def _moe(
    x: Tensor,
    routing: Tensor | None,
    routing_weights: Tensor | None,
    first_expert: int,
    problem: str,
    *weights: Tensor | None,
) -> Tensor:
    inputs = (x, routing, routing_weights)
    out = _launch(plan_moe, problem, inputs, weights, first_expert)
    if out is None:
        copies = [None if tensor is None else tensor.contiguous() for tensor in inputs]
        out = _launch(plan_moe, problem, copies, weights, first_expert)
    return out


def _new_sum(x: Tensor, residual: Tensor | None) -> Tensor:
    """An operator cannot return None."""
    return x.new_empty(0 if residual is None else x.shape)


def _launch_norm(
    planner: Callable[..., Any], problem: Any, x: Tensor, residual: Tensor | None, weights: Sequence[Any], width: int
) -> tuple[Tensor, Tensor]:
    total = _new_sum(x, residual)
    out = _launch(planner, problem, (x, residual, None if residual is None else total), weights, width)
    if out is None:
        return _launch_norm(
            planner, problem, x.contiguous(), None if residual is None else residual.contiguous(), weights, width
        )
    return out, total


def _norm(x: Tensor, residual: Tensor | None, weight: Tensor, problem: str) -> tuple[Tensor, Tensor]:
    return _launch_norm(plan_norm, problem, x, residual, (weight,), 0)


def _norm_linear(x: Tensor, residual: Tensor | None, weight: Tensor, norm: str, *rest: Any) -> tuple[Tensor, Tensor]:
    *operands, width, problem = rest
    return _launch_norm(plan_norm_linear, (norm, problem), x, residual, (weight, *operands), width)


def _mlp(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, norm: str | None, *rest: Any
) -> tuple[Tensor, Tensor]:
    (*first, _, gate_up), (*second, width, down) = rest[:5], rest[5:]
    return _launch_norm(plan_mlp, (norm, gate_up, down), x, residual, (weight, *first, *second), width)


def _fake_linear(x: Tensor, weight: Any, scales: Any, bias: Any, width: int, problem: str, *_: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], width), dtype=DTYPE_OF[problem_of(problem).output])


def _define(
    name: str, parameters: str, real: Callable[..., Any], fake: Callable[..., Any], results: str = "Tensor"
) -> None:
    torch.library.define(f"gemmsmith::{name}", f"({parameters}) -> {results}")
    # Unlike torch.library.impl, this keeps torch.compile out of `real` after a graph break.
    torch.library.register_kernel(f"gemmsmith::{name}", ("cpu", "cuda"), real)
    torch.library.register_fake(f"gemmsmith::{name}", fake)


_LINEAR_PARAMETERS = "Tensor weight, Tensor? scales, Tensor? bias, int width, str problem"
_define("linear", f"Tensor x, {_LINEAR_PARAMETERS}, Tensor? input_order=None", _linear, _fake_linear)
_define(
    "linear_fp8",
    f"Tensor codes, Tensor x_scales, {_LINEAR_PARAMETERS}",
    _linear_fp8,
    lambda codes, _, *rest: _fake_linear(codes, *rest),
)
_define(
    "moe",
    "Tensor x, Tensor? routing, Tensor? routing_weights, int first_expert, str problem, "
    + ", ".join(
        [*(f"Tensor? {name}" for name in MOE_OPERANDS), *(f"Tensor? {name}=None" for name in MOE_ORDERS + MOE_ROUTER)]
    ),
    _moe,
    lambda x, *rest: x.new_empty(x.shape),
)
_NORM_PARAMETERS = "Tensor x, Tensor? residual, Tensor norm_weight, str norm_problem"
_define(
    "norm",
    _NORM_PARAMETERS,
    _norm,
    lambda x, residual, *rest: (x.new_empty(x.shape), _new_sum(x, residual)),
    "(Tensor, Tensor)",
)
# A compiler's pass makes it from a norm and a linear. The norm then writes the codes that the product reads.
_define(
    "norm_linear",
    f"{_NORM_PARAMETERS}, {_LINEAR_PARAMETERS}",
    _norm_linear,
    lambda x, residual, _, __, *rest: (_fake_linear(x, *rest), _new_sum(x, residual)),
    "(Tensor, Tensor)",
)
# The gated product then writes the codes that the next one reads.
_define(
    "mlp",
    f"Tensor x, Tensor? residual, Tensor? norm_weight, str? norm_problem, {_LINEAR_PARAMETERS}, "
    "Tensor down_weight, Tensor? down_scales, Tensor? down_bias, int down_width, str down_problem",
    _mlp,
    lambda x, residual, *rest: (_fake_linear(x, *rest[-5:]), _new_sum(x, residual)),
    "(Tensor, Tensor)",
)


def linear(
    x: Tensor, weight: Tensor, scales: Tensor | None, bias: Tensor | None, width: int, problem: str, *order: Tensor
) -> Tensor:
    """The arguments after x are a Linear's `operands()`, `width` and `problem`. Act-order's fourth operand is last."""
    run = torch.ops.gemmsmith.linear.default if _is_intercepted(x) else _linear
    return without_derivatives(run(x, weight, scales, bias, width, problem, *order), x, weight, scales, bias)


def linear_fp8(
    codes: Tensor, x_scales: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None, width: int, problem: str
) -> Tensor:
    """As `linear`, for FP8 weights and an input that is quantised already."""
    run = torch.ops.gemmsmith.linear_fp8.default if _is_intercepted(codes) else _linear_fp8
    out = run(codes, x_scales, weight, scales, bias, width, problem)
    return without_derivatives(out, codes, x_scales, weight, scales, bias)


def mlp(x: Tensor, *products: Any) -> Tensor:
    """The arguments after x are those of `linear`, for a gated product and then for the next."""
    out, _ = (torch.ops.gemmsmith.mlp.default if _is_intercepted(x) else _mlp)(x, None, None, None, *products)
    return without_derivatives(out, x, *products[:3], *products[5:8])


def norm(x: Tensor, residual: Tensor | None, weight: Tensor, problem: str) -> tuple[Tensor, Tensor]:
    """The normalised sum, and the sum itself, which is empty without a residual."""
    out, total = (torch.ops.gemmsmith.norm.default if _is_intercepted(x) else _norm)(x, residual, weight, problem)
    out = without_derivatives(out, x, residual, weight)
    return out, total if residual is None else without_derivatives(total, x, residual)


def moe(
    x: Tensor,
    routing: Tensor | None,
    routing_weights: Tensor | None,
    first_expert: int,
    problem: str,
    *weights: Tensor | None,
) -> Tensor:
    """The arguments after the routing are a MoE's `first_expert`, `problem` and `operands()`."""
    if routing is not None and routing.dtype == torch.int64:
        routing = routing.int()
    if routing_weights is not None and routing_weights.dtype != torch.float32 and routing_weights.is_floating_point():
        routing_weights = routing_weights.float()
    run = torch.ops.gemmsmith.moe.default if _is_intercepted(x) else _moe
    out = run(x, routing, routing_weights, first_expert, problem, *weights)
    return without_derivatives(out, x, routing, routing_weights, *weights)
