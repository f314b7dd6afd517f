"""Checks a call's tensors and lists its launches. The binding keeps each plan for later calls with the same layouts.

A planner returns None for inputs that must first be copied into another layout.
"""

import math
from typing import Any

from torch import Tensor

from gemmsmith import _core
from gemmsmith._formats import FORMATS, FOUR_BIT, ceil_div, round_up
from gemmsmith._gemm import out_width
from gemmsmith.torch._problems import DTYPE_OF, FORMAT_OF, norm_for, problem_of, with_fields
from gemmsmith.torch._rounding import block_writer, fuses_quantizer, quantizer_for
from gemmsmith.torch._router import router_product, routes_in_layer
from gemmsmith.torch._steps import OUT, SCALES_PER_TMA_ROW, Arguments, Steps

MOE_OPERANDS = (
    *("w1", "w1_scales", "w1_alpha", "w1_gate_scales", "w1_bias"),
    *("w2", "w2_scales", "w2_alpha", "w2_bias", "router_bias"),
)
MOE_ORDERS = ("w1_input_order", "w2_input_order")
"""They follow the operands of act-order experts."""
MOE_ROUTER = ("router_weights", "logit_bias")
"""And these follow the orders, in a layer that computes its logits."""


def _as_matrix(tensor: Tensor) -> Tensor | None:
    try:
        return tensor.detach().view(math.prod(tensor.shape[:-1]), tensor.shape[-1] if tensor.dim() else 1)
    except RuntimeError:  # its leading dimensions have no common stride
        return None


def _as_rows(tensor: Tensor) -> Tensor | None:
    rows = _as_matrix(tensor)
    if rows is None or rows.is_contiguous() or (rows.stride(1) == 1 and rows.stride(0) >= rows.shape[1]):
        return rows
    return None


def _check_width(x: Tensor, k: int) -> None:
    if x.dim() == 0 or x.shape[-1] != k:
        raise ValueError(f'"x" has shape {tuple(x.shape)}, but its last extent must be {k}')


def _is_one_scale(x: Tensor, x_scales: Tensor) -> bool:
    return bool(x_scales.numel() == 1 and x_scales.shape != (*x.shape[:-1], 1))


def _given_scales(activations: str, x: Tensor, x_scales: Tensor) -> tuple[Tensor, dict[str, int]] | None:
    """The scales of FP8 codes as the product takes them, and the field for their stride."""
    traits = FORMATS[activations]
    if traits.scaling == "tensor":
        return x_scales, {}
    is_blocked = traits.scaling == "block"
    shape = (*x.shape[:-1], ceil_div(x.shape[-1], traits.block) if is_blocked else 1)
    if x_scales.shape != shape and (is_blocked or x_scales.shape != shape[:-1]):
        raise ValueError(f'"x_scales" has shape {tuple(x_scales.shape)}, but must have {shape}')
    if not is_blocked:
        return (x_scales.detach().view(-1), {}) if x_scales.is_contiguous() else None
    rows = _as_matrix(x_scales)
    if rows is None:
        return None
    (m, blocks), (token_stride, block_stride) = rows.shape, rows.stride()
    if blocks == 1 or m == 0:
        block_stride = round_up(m, SCALES_PER_TMA_ROW)
    if (m > 1 and token_stride != 1) or block_stride < m or block_stride % SCALES_PER_TMA_ROW != 0:
        return None
    return rows.T, {"x_scale_stride": block_stride}


def scales_in_layout(text: str, x_scales: Tensor) -> Tensor:
    """A copy that `plan_linear` takes: for block scales, one whose tokens are contiguous."""
    if FORMATS[problem_of(text).activations].scaling != "block":
        return x_scales.contiguous()
    rows = x_scales.reshape(-1, x_scales.shape[-1])
    m, blocks = rows.shape
    columns = rows.new_empty((blocks, round_up(m, SCALES_PER_TMA_ROW)))
    return columns[:, :m].T.copy_(rows).view(x_scales.shape)


def _product_operands(text: str, x: Tensor, width: int, position: int, *tensors: Tensor | None) -> Arguments:
    """`tensors` are a Linear's operands, from this position on."""
    problem = problem_of(text)
    _check_width(x, problem.k)
    if width != (outputs := out_width(problem.n, problem.nonlinearity)):
        raise ValueError(f'"width" is {width}, but the problem has {outputs} outputs')
    scales_name = "channel_scales" if problem.weights in FOUR_BIT else "weight_scales"  # packed ones hold their own
    return dict(zip(("weights", scales_name, "bias", "input_order"), enumerate(tensors, position), strict=False))


def plan_linear(text: str, x: Tensor, x_scales: Tensor | None, weight: Tensor, *rest: Any) -> _core.Plan | None:
    *others, width, loads_early = rest
    problem, operands = problem_of(text), _product_operands(text, x, width, 2, weight, *others)
    if x_scales is not None and problem.activations in DTYPE_OF:
        raise TypeError(f'"x_scales" is for FP8 codes, but these {problem.weights} weights take {problem.activations}')
    if x_scales is not None and problem.activations == "fp8_row" and _is_one_scale(x, x_scales):
        text = with_fields(text, activations="fp8")
    rows = _as_rows(x)
    if rows is None:
        return None
    steps = Steps(loads_early, weight.device, len(rows))
    if x_scales is None:
        text = steps.fastest(text)
    product = steps.prepare(text)
    if x_scales is not None:
        given = _given_scales(product.problem.activations, x, x_scales)
        if given is None:
            return None
        view, strides = given
        steps.add(product, {"x": (0, rows), "x_scales": (1, view), **operands}, OUT, **strides)
    elif quantizer := quantizer_for(text):
        steps.add_chain((steps.prepare(quantizer), {"x": (0, rows)}), (product, operands))
    else:
        steps.add(product, {"x": (0, rows), **operands}, OUT)
    return steps.plan((*x.shape[:-1], width), DTYPE_OF[problem.output])


def _norm_arguments(text: str, x: Tensor, residual: Tensor | None, total: Tensor | None, weight: Tensor) -> Any:
    """None if they must be copied first."""
    _check_width(x, problem_of(text).k)
    if residual is not None and residual.shape != x.shape:
        raise ValueError(f'"residual" has shape {tuple(residual.shape)}, but x has {tuple(x.shape)}')
    given = enumerate(zip(("x", "residual", "residual_out"), (x, residual, total), strict=True))
    rows = {name: (position, _as_rows(tensor)) for position, (name, tensor) in given if tensor is not None}
    return None if any(view is None for _, view in rows.values()) else {**rows, "weight": (3, weight)}


def plan_norm(text: str, x: Tensor, *rest: Any) -> _core.Plan | None:
    arguments = _norm_arguments(text, x, *rest[:3])
    if arguments is None:
        return None
    steps = Steps(False, x.device, math.prod(x.shape[:-1]))
    steps.add(steps.prepare(text), arguments, OUT)
    return steps.plan(tuple(x.shape), DTYPE_OF[problem_of(text).input])


def plan_norm_linear(texts: tuple[str, str], x: Tensor, *rest: Any) -> _core.Plan | None:
    residual, total, norm_weight, *others, width, loads_early = rest
    arguments = _norm_arguments(texts[0], x, residual, total, norm_weight)
    operands = _product_operands(texts[1], x, width, 4, *others)
    if arguments is None:
        return None
    steps = Steps(loads_early, x.device, math.prod(x.shape[:-1]))
    product = steps.prepare(steps.fastest(texts[1], is_rounding_free=True))
    norm = steps.prepare(norm_for(texts[0], product.problem.activations))
    steps.add_chain((norm, arguments), (product, operands))
    return steps.plan((*x.shape[:-1], width), DTYPE_OF[product.problem.output])


def plan_mlp(texts: tuple[str | None, str, str], x: Tensor, *rest: Any) -> _core.Plan | None:
    """A norm if there is one, a gated product, and the product after that."""
    residual, total, norm_weight, *operands, width, loads_early = rest
    norm, gate_up, down = texts
    rows, inner = _as_rows(x), problem_of(down).k
    inputs = {"x": (0, rows)} if norm is None else _norm_arguments(norm, x, residual, total, norm_weight)
    first = _product_operands(gate_up, x, inner, 4, *operands[:3])
    second = _product_operands(down, x.new_empty((0, inner)), width, 7, *operands[3:])
    if rows is None or inputs is None:
        return None
    steps = Steps(loads_early, x.device, len(rows))
    gate_up, down = steps.fastest(gate_up, is_rounding_free=norm is not None), steps.fastest(down)
    source = quantizer_for(gate_up) if norm is None else norm_for(norm, problem_of(gate_up).activations)
    writes_blocks = problem_of(down).activations == "fp8_block" and fuses_quantizer(gate_up, len(rows))
    writer = block_writer(gate_up) if writes_blocks else None
    links = [
        (source, inputs),
        (writer or gate_up, first if source else {**inputs, **first}),
        (None if writer else quantizer_for(down), {}),
        (down, second),
    ]
    steps.add_chain(*[(steps.prepare(text), arguments) for text, arguments in links if text])
    return steps.plan((*x.shape[:-1], width), DTYPE_OF[problem_of(down).output])


def _routing_arguments(text: str, routing: Tensor | None, routing_weights: Tensor | None) -> tuple[str, Arguments]:
    """With the problem that takes them."""
    problem = problem_of(text)
    if (routing is None) != problem.router_product:
        source = "its router's weights" if problem.router_product else "it"
        raise TypeError(f'"routing" is {"missing" if routing is None else "given"}, but this layer routes by {source}')
    has_router = problem.router != "none"
    if has_router and routing is not None and routing.dtype in FORMAT_OF:
        text = with_fields(text, logit_format=FORMAT_OF[routing.dtype])
    given = {"logits" if has_router else "ids": routing, "routing_weights": routing_weights}
    return text, {name: (at, _as_rows(each)) for at, (name, each) in enumerate(given.items(), 1) if each is not None}


def plan_moe(text: str, x: Tensor, routing: Any, routing_weights: Tensor | None, *rest: Any) -> _core.Plan | None:
    *operands, first_expert, loads_early = rest
    problem = problem_of(text)
    _check_width(x, problem.hidden)
    rows = _as_rows(x)
    if rows is None or not all(tensor is None or tensor.is_contiguous() for tensor in (routing, routing_weights)):
        return None
    text, given = _routing_arguments(text, routing, routing_weights)
    held = dict(zip((*MOE_OPERANDS, *MOE_ORDERS, *MOE_ROUTER), enumerate(operands, 3), strict=False))
    steps, places = Steps(loads_early, operands[0].device, len(rows)), OUT
    is_apart = problem.router_product and not routes_in_layer(text, operands[0].device, len(rows))
    layer = steps.prepare(steps.fastest(with_fields(text, router_product=False) if is_apart else text))
    if is_apart:
        weights, bias = (held.pop(name) for name in MOE_ROUTER)
        product = steps.prepare(router_product(text, has_bias=bias[1] is not None))
        logits = steps.allocate(len(rows) * product.problem.n * DTYPE_OF[problem.logit_format].itemsize)
        steps.add(product, {"x": (0, rows), "weights": weights, "bias": bias}, {"out": logits})
        places = {**OUT, "logits": logits}
    steps.add(layer, {"x": (0, rows), **given, **held}, places, first_expert=first_expert)
    return steps.plan(tuple(x.shape), DTYPE_OF[problem.activations])
