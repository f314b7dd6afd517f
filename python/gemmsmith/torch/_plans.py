"""Checks a call's tensors and lists its launches. The binding keeps each plan for later calls with the same layouts.

A planner returns None for inputs that must first be copied into another layout.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gemmsmith import Quantize, _core
from gemmsmith._formats import FORMATS, FOUR_BIT, ceil_div, round_up
from gemmsmith._gemm import out_width
from gemmsmith.torch import _runners as runners
from gemmsmith.torch._problems import DTYPE_OF, FORMAT_OF, problem_of, text_of, with_fields

MOE_OPERANDS = (
    *("w1", "w1_scales", "w1_alpha", "w1_gate_scales", "w1_bias"),
    *("w2", "w2_scales", "w2_alpha", "w2_bias", "router_bias"),
)

_SCRATCH_ALIGNMENT = 256
_SCALES_PER_TMA_ROW = 4  # each row of block scales starts on 16 bytes

Place = tuple[int, int]
"""The number of a call's output, scratch or argument, and an offset into it in bytes."""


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


class _Steps:
    """The runs of one call. They share a workspace, which starts the scratch; what passes between them follows it."""

    def __init__(self, loads_early: bool, device: torch.device, m: int) -> None:
        self._loads_early, self._device, self._m = loads_early, device, m
        self._steps: list[_core.Step] = []
        self._scratch_bytes = 0

    def prepare(self, text: str) -> Any:
        constant_weights = self._loads_early and hasattr(problem_of(text), "constant_weights")
        op = runners.prepare(text, self._device, self._m, constant_weights)
        self._scratch_bytes = max(self._scratch_bytes, op.workspace_bytes)
        return op

    def allocate(self, size: int) -> Place:
        """For after all operations are prepared."""
        offset = round_up(self._scratch_bytes, _SCRATCH_ALIGNMENT)
        self._scratch_bytes = offset + size
        return _core.SCRATCH, offset

    def add(
        self, op: Any, arguments: Mapping[str, tuple[int, Tensor | None]], places: Mapping[str, Place], **numbers: int
    ) -> None:
        """`arguments` holds the position and a view of those that the call was given, and `places` the rest."""
        given = {name: (position, view) for name, (position, view) in arguments.items() if view is not None}
        fields = op._checker(self._m).fields_of({name: view for name, (_, view) in given.items()})
        pointers = {name: (_core.FIRST_ARGUMENT + position, 0) for name, (position, _) in given.items()}
        self._steps.append(op._step({**fields, **numbers, "m": self._m}, {**pointers, **places}, op.workspace_bytes))

    def plan(self, shape: tuple[int, ...], dtype: torch.dtype) -> _core.Plan:
        like = torch.empty(0, dtype=dtype, device=self._device)
        return _core.Plan(self._steps, partial(like.new_empty, shape), self._scratch_bytes if self._m else 0)


_OUT = {"out": (_core.OUTPUT, 0)}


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
        block_stride = round_up(m, _SCALES_PER_TMA_ROW)
    if (m > 1 and token_stride != 1) or block_stride < m or block_stride % _SCALES_PER_TMA_ROW != 0:
        return None
    return rows.T, {"x_scale_stride": block_stride}


def scales_in_layout(text: str, x_scales: Tensor) -> Tensor:
    """A copy that `plan_linear` takes: for block scales, one whose tokens are contiguous."""
    if FORMATS[problem_of(text).activations].scaling != "block":
        return x_scales.contiguous()
    rows = x_scales.reshape(-1, x_scales.shape[-1])
    m, blocks = rows.shape
    columns = rows.new_empty((blocks, round_up(m, _SCALES_PER_TMA_ROW)))
    return columns[:, :m].T.copy_(rows).view(x_scales.shape)


def plan_linear(
    text: str,
    x: Tensor,
    x_scales: Tensor | None,
    weight: Tensor,
    scales: Tensor | None,
    bias: Tensor | None,
    width: int,
    loads_early: bool,
) -> _core.Plan | None:
    problem = problem_of(text)
    _check_width(x, problem.k)
    if width != (outputs := out_width(problem.n, problem.nonlinearity)):
        raise ValueError(f'"width" is {width}, but the problem has {outputs} outputs')
    takes_codes = problem.activations not in DTYPE_OF
    if x_scales is not None and not takes_codes:
        raise TypeError(f'"x_scales" is for FP8 codes, but these {problem.weights} weights take {problem.activations}')
    if x_scales is not None and problem.activations == "fp8_row" and _is_one_scale(x, x_scales):
        text = with_fields(text, activations="fp8")
    rows = _as_rows(x)
    if rows is None:
        return None
    m = len(rows)
    steps = _Steps(loads_early, weight.device, m)
    product = steps.prepare(text)
    scales_name = "channel_scales" if problem.weights in FOUR_BIT else "weight_scales"  # packed ones hold their own
    operands = {"weights": (2, weight), scales_name: (3, scales), "bias": (4, bias)}

    if x_scales is not None:
        given = _given_scales(product.problem.activations, x, x_scales)
        if given is None:
            return None
        view, strides = given
        steps.add(product, {"x": (0, rows), "x_scales": (1, view), **operands}, _OUT, **strides)
    elif takes_codes:
        quantize = steps.prepare(
            text_of(Quantize(k=problem.k, max_m=0, input=problem.output, output=problem.activations))
        )
        block = FORMATS[problem.activations].block
        stride = round_up(m, _SCALES_PER_TMA_ROW) if block else 0
        codes = steps.allocate(m * problem.k)
        code_scales = steps.allocate(4 * (stride * ceil_div(problem.k, block) if block else m))
        steps.add(quantize, {"x": (0, rows)}, {"out": codes, "scales": code_scales}, scale_stride=stride)
        steps.add(product, operands, {"x": codes, "x_scales": code_scales, **_OUT}, x_scale_stride=stride)
    else:
        steps.add(product, {"x": (0, rows), **operands}, _OUT)
    return steps.plan((*x.shape[:-1], width), DTYPE_OF[problem.output])


def plan_moe(text: str, x: Tensor, routing: Tensor, routing_weights: Tensor | None, *rest: Any) -> _core.Plan | None:
    *operands, first_expert, loads_early = rest
    problem = problem_of(text)
    _check_width(x, problem.hidden)
    has_router = problem.router != "none"
    if has_router and routing.dtype in FORMAT_OF:
        text = with_fields(text, logit_format=FORMAT_OF[routing.dtype])
    rows = _as_rows(x)
    if rows is None or not all(tensor is None or tensor.is_contiguous() for tensor in (routing, routing_weights)):
        return None
    arguments = {
        "x": (0, rows),
        "logits" if has_router else "ids": (1, _as_rows(routing)),
        "routing_weights": (2, None if routing_weights is None else _as_rows(routing_weights)),
        **dict(zip(MOE_OPERANDS, enumerate(operands, 3), strict=True)),
    }
    steps = _Steps(loads_early, operands[0].device, len(rows))
    steps.add(steps.prepare(text), arguments, _OUT, first_expert=first_expert)
    return steps.plan(tuple(x.shape), DTYPE_OF[problem.activations])
