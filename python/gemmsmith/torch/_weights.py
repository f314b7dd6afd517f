"""What Linear and MoE share in turning stored weights into operands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from gemmsmith import Quantize
from gemmsmith._arrays import dtype_name
from gemmsmith._formats import FORMATS, TABLES, formats_for_checkpoint
from gemmsmith.torch import _int8 as int8
from gemmsmith.torch._lossless import LOSSLESS
from gemmsmith.torch._problems import DTYPE_OF, FORMAT_OF, HALVES, half_of, is_packed
from gemmsmith.torch._runners import runner_on, stream_on
from gemmsmith.torch._stored import Stored

Tensors: TypeAlias = Mapping[str, Tensor]
Source: TypeAlias = nn.Module | Tensors

_ROUNDED_FORMATS = ("nvfp4", "fp8_row")
_SETTLED = (
    *("batch", "weights", "activations", "output", "layout", "group_size", "zero_points", "bias", "bias_format"),
    *("weight_scale_layout", "x_scale_layout", "out_scale_layout", "constant_weights"),
    *("scale_format", "act_order", "rounding"),
)


def tensors_of(name: str, source: object, kind: str) -> Tensors:
    """For a source that is no module of the known `kind`: what any other computes cannot be told from its tensors."""
    if not isinstance(source, Mapping):
        raise TypeError(
            f'"{name}" is a {type(source).__name__}, but must be {kind} or a mapping of names to tensors, '
            "such as a state_dict()"
        )
    return source


def check_options(options: Mapping[str, Any], op: str) -> None:
    """A module passes on every field of its operation but those that it settles itself."""
    known = [name for name, row in TABLES["operations"][op].items() if not row["required"] and name not in _SETTLED]
    for name in options:
        if name not in known:
            raise TypeError(f'"{name}" is not an option; there are {", ".join(known)}')


def check_quantize(format_: str | None) -> None:
    if format_ not in (None, LOSSLESS, *_ROUNDED_FORMATS):
        raise ValueError(f'"quantize" is {format_!r}, but must be lossless, nvfp4, fp8_row or None')


def _check_finite(stored: Stored, format_: str) -> None:
    if stored.values.numel() and not all(bound.isfinite() for bound in stored.values.aminmax()):
        raise ValueError(f"the weights hold a NaN or an infinity, which {format_} cannot")


def quantized(stored: Stored, format_: str | None) -> Stored:
    """Rounds 16-bit weights to the nearest value of a narrower format. Others stay as they are."""
    check_quantize(format_)
    if format_ is None or format_ == LOSSLESS or stored.format not in DTYPE_OF:
        return stored
    _check_finite(stored, format_)
    x = stored.values.flatten(0, -2).contiguous()
    rows, device, is_fp4 = stored.values.shape[:-1], x.device, format_ == "nvfp4"
    problem = Quantize(k=stored.k, max_m=len(x), input=stored.format, output=format_, dynamic=is_fp4)
    op = runner_on(device).prepare(problem)
    if is_fp4:
        values = x.new_empty((len(x), stored.k // 2), dtype=torch.uint8)
        scales = x.new_empty((len(x), stored.k // 16), dtype=torch.float8_e4m3fn)
    else:
        values, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty(len(x), dtype=torch.float32)
    factor = x.new_empty(1, dtype=torch.float32) if is_fp4 else None
    workspace = x.new_empty(op.workspace_bytes, dtype=torch.uint8)
    op.run(x, values, scales, tensor_scale=factor, workspace=workspace, stream=stream_on(device))
    values, scales = values.unflatten(0, rows), scales.unflatten(0, rows)
    factors = None if factor is None else factor.expand(rows)
    return replace(stored, format=format_, values=values, scales=scales, factors=factors)


def check_dtype(dtype: torch.dtype | None) -> None:
    if dtype not in (None, *HALVES):
        raise TypeError(f'"dtype" is {dtype}, but must be torch.bfloat16 or torch.float16')


def activation_dtype(stored: Stored, wanted: torch.dtype | None) -> torch.dtype:
    """By default, that of the weights or of INT4's scales, or else bfloat16."""
    check_dtype(wanted)
    if stored.values.dtype in HALVES:
        if wanted not in (None, stored.values.dtype):
            raise TypeError(f'"dtype" is {wanted}, but the weights are {stored.values.dtype}')
        return stored.values.dtype
    if wanted is None and stored.format == "int4" and stored.scales is not None and stored.scales.dtype in HALVES:
        return stored.scales.dtype
    return wanted or torch.bfloat16


def is_exact_in(scales: Tensor, dtype: torch.dtype) -> bool:
    return bool(scales.dtype == dtype or torch.equal(scales.to(dtype).to(scales.dtype), scales))


def _may_meet_fp8(stored: Stored) -> bool:
    """The FP8 tensor cores take 128 along K between two scales of INT4."""
    return stored.format == "mxfp4" or (stored.format == "int4" and max(stored.group_size or 0, 0) % 128 == 0)


def problem_fields(matrices: Sequence[Stored], dtype: torch.dtype, fp8_activations: bool) -> dict[str, Any]:
    """Those of a product with one of these matrices, which are stored alike."""
    first, half = matrices[0], FORMAT_OF[dtype]
    is_act_order = any(each.group_index is not None for each in matrices)
    inputs = "fp8_row" if fp8_activations and _may_meet_fp8(first) else first.inputs
    weights, activations = formats_for_checkpoint(first.format, half, half if is_act_order else inputs)
    fields = {
        "weights": weights,
        "activations": activations,
        "group_size": first.group_size,
        "zero_points": any(each.has_zero_points for each in matrices),
        "bias_format": None if first.bias is None else FORMAT_OF[first.bias.dtype],
        "act_order": is_act_order,
    }
    if first.format == "int4" and activations != "fp16":
        scales = [each.scales for each in matrices if each.scales is not None]
        if half == "fp16" or any(each.dtype == torch.float16 and not is_exact_in(each, dtype) for each in scales):
            fields["scale_format"] = "fp16"
    return fields


def _int4_scales(stored: Stored, problem: Any) -> Tensor:
    dtype = DTYPE_OF[problem.scale_format or half_of(problem)]
    assert stored.scales is not None
    if not is_exact_in(stored.scales, dtype):
        raise NotImplementedError(
            f'the INT4 scales are {dtype_name(stored.scales.dtype)}, and "dtype" {dtype_name(dtype)} would round '
            "them; use their dtype, or convert them yourself"
        )
    return stored.scales.to(dtype)


def contiguous(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def operands_of(
    stored: Stored, problem: Any, packer: Callable[[], tuple[Callable[..., object], int]]
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The weights, scales and input order that the problem reads. `packer` gives its `pack` and the size to fill."""
    if problem.act_order:
        stored = stored.as_act_order()
    if FORMATS[stored.format].element == "int8":
        codes, scales, order = int8.plain_operands(stored)
        return codes.contiguous(), scales.contiguous(), order
    if not is_packed(problem):
        return stored.values.contiguous(), contiguous(stored.scales), None
    pack_into, size = packer()
    packed, index = stored.values.new_empty(size, dtype=torch.uint8), contiguous(stored.group_index)
    order = None if index is None else torch.empty_like(index)
    pack_into(
        stored.values.contiguous(),
        contiguous(_int4_scales(stored, problem) if stored.format == "int4" else stored.scales),
        packed,
        zeros=contiguous(stored.zeros),
        group_index=index,
        input_order=order,
        source=stored.source,
        stream=stream_on(packed.device),
    )
    return packed, None, order


def as_held(tensors: Tensors, dtype: torch.dtype, device: torch.device) -> Tensors:
    """New tensors on a layer's device, with unquantised weights in its dtype: a trainer's may be in FP32."""

    def moved(name: str, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor):
            return tensor  # reading names it
        is_matrix = name.endswith(("weight", "_proj")) and tensor.dtype in FORMAT_OF
        return tensor.detach().to(device, dtype if is_matrix else tensor.dtype)

    return {name: moved(name, tensor) for name, tensor in tensors.items()}


def _needs_rounding(problem: Any, stored: Stored) -> bool:
    return stored.format in DTYPE_OF and problem.weights in _ROUNDED_FORMATS


def rounded_for(problem: Any, stored: Stored) -> Stored:
    return quantized(stored, problem.weights) if _needs_rounding(problem, stored) else stored


def check_fits(stored: Stored, problem: Any, n: int, k: int) -> None:
    """Whether new weights can take the place of an n x k matrix of the problem."""
    if (stored.n, stored.k) != (n, k):
        raise ValueError(f"the new weights are {stored.n} x {stored.k}, but the layer's are {n} x {k}")
    if _needs_rounding(problem, stored):
        _check_finite(stored, problem.weights)
    elif stored.format != problem.weights:
        raise ValueError(f"the new weights are {stored.format}, but the layer holds {problem.weights}")
    if stored.group_size != problem.group_size:
        raise ValueError(f"the new weights have groups of {stored.group_size}, but the layer's {problem.group_size}")
    if stored.group_index is not None and not problem.act_order:
        raise ValueError("the new weights are act-order (desc_act), but the layer was made for ordinary ones")
    if stored.format == "int4":
        _int4_scales(stored, problem)
    if stored.has_zero_points and not problem.zero_points:
        raise ValueError("the new weights have zero points, but the layer was made for symmetric ones")
    if stored.bias is not None and problem.bias_format is None:
        raise ValueError("the new weights have a bias, but the layer has none")
