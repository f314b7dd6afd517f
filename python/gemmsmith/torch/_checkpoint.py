"""Recognises how a checkpoint stores a weight matrix from its tensors' names, dtypes and shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gemmsmith._arrays import dtype_name
from gemmsmith._formats import FORMATS, ceil_div, round_up
from gemmsmith.torch import _act_order as act_order
from gemmsmith.torch._problems import FORMAT_OF, HALVES

Config = Mapping[str, Any]
"""The `quantization_config` of a model's config.json."""

# Activations stay in 16 bits, or get FP8 scales from their own values. The others belong to attention.
_UNUSED = ("input_scale", "input_global_scale", "activation_scale", "q_scale", "k_scale", "v_scale")
_FP8_BLOCK = FORMATS["fp8_block"].block
_TRANSPOSED = ("gptq", "gptq_v2", "awq")
# The method and layout of each "packing_format" of AutoRound.
_AUTO_ROUND = {
    "auto_round": ("gptq", "gptq_v2"),
    "auto_round:gptqmodel": ("gptq", "gptq_v2"),
    "auto_round:auto_gptq": ("gptq", "gptq"),
    "auto_round:auto_awq": ("awq", "gemm"),
}
_SYMMETRIC_WORD = {"gptq": 0x77777777, "gptq_v2": 0x88888888 - 2**32, "awq": 0x88888888 - 2**32}


@dataclass(frozen=True)
class Stored:
    """An N x K matrix. Every tensor may have a leading dimension of experts."""

    format: str
    n: int
    k: int
    values: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None
    factors: Tensor | None = None  # NVFP4's global scale, for each row
    bias: Tensor | None = None
    source: str = "plain"
    group_size: int | None = None
    input_order: Tensor | None = None  # of act-order weights, which are sorted by it

    @property
    def has_zero_points(self) -> bool:
        if self.zeros is None:
            return False
        return self.source not in _SYMMETRIC_WORD or bool((self.zeros != _SYMMETRIC_WORD[self.source]).any())


_TENSORS = ("values", "scales", "zeros", "factors", "bias")


def _wrong(name: str, tensor: Tensor, rule: str) -> ValueError:
    return ValueError(f'"{name}" is {dtype_name(tensor.dtype)} of shape {tuple(tensor.shape)}, but {rule}')


class _Unread:
    """Hands each tensor out once, so that what is left at the end is what we do not understand."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            if not isinstance(tensor, Tensor):
                raise TypeError(f'"{name}" is a {type(tensor).__name__}, but must be a tensor')
        self.names = ", ".join(tensors) or "none"
        self.left = {name: tensor.detach() for name, tensor in tensors.items() if name not in _UNUSED}

    def first_of(self, *names: str) -> str:
        return next((name for name in names if name in self.left), names[0])

    def take(self, name: str, *shapes: tuple[int, ...]) -> Tensor:
        if name not in self.left:
            raise ValueError(f'"{name}" is missing; the tensors are {self.names}')
        tensor = self.left.pop(name)
        if shapes and tensor.shape not in shapes:
            raise _wrong(name, tensor, f"must have shape {' or '.join(map(str, shapes))}")
        return tensor

    def take_if_there(self, name: str, *shapes: tuple[int, ...]) -> Tensor | None:
        return self.take(name, *shapes) if name in self.left else None


def _float_scales(name: str, scales: Tensor) -> Tensor:
    if not scales.is_floating_point():
        raise _wrong(name, scales, "must hold floating-point numbers")
    if not scales.float().isfinite().all():
        raise _wrong(name, scales, "holds a scale that is not finite")
    return scales.float()


def _read_fp4(unread: _Unread, values: Tensor) -> Stored:
    *experts, n, row_bytes = values.shape
    k = 2 * row_bytes
    scales = unread.take("weight_scale", (*experts, n, ceil_div(k, 16)), (*experts, n, ceil_div(k, 32)))
    if dtype_name(scales.dtype) in ("uint8", "float8_e8m0fnu") and scales.shape[-1] * 32 == k:
        return Stored("mxfp4", n, k, values, scales)
    if scales.dtype != torch.float8_e4m3fn or scales.shape[-1] * 16 != k:
        raise _wrong("weight_scale", scales, "FP4 has a float8_e4m3fn per 16 weights, or a uint8 per 32")
    name = unread.first_of("weight_scale_2", "weight_global_scale")
    factor = unread.take(name, (*experts,), (*experts, 1))
    factor = _float_scales(name, factor.float().reciprocal() if name == "weight_global_scale" else factor)
    return Stored("nvfp4", n, k, values, scales, factors=factor.reshape(*experts, 1).expand(*experts, n))


def _read_fp8(unread: _Unread, values: Tensor, config: Config) -> Stored:
    *experts, n, k = values.shape
    block = config.get("weight_block_size")
    if block is not None and list(block) != [_FP8_BLOCK] * 2:
        raise NotImplementedError(f'"weight_block_size" is {block}, but only 128 x 128 is supported')
    name = unread.first_of("weight_scale", "weight_scale_inv")
    blocks = (*experts, ceil_div(n, _FP8_BLOCK), ceil_div(k, _FP8_BLOCK))
    modelopt_blocks = (*blocks[:-1], 1, blocks[-1], 1)
    shapes = (*experts,), (*experts, 1), (*experts, 1, 1), (*experts, n), (*experts, n, 1), blocks, modelopt_blocks
    scales = _float_scales(name, unread.take(name, *shapes))
    if scales.shape in (blocks, modelopt_blocks):
        return Stored("fp8_block", n, k, values, scales.reshape(blocks))
    return Stored("fp8_row", n, k, values, scales.reshape(*experts, -1).expand(*experts, n))


def _read_w4a16(unread: _Unread, values: Tensor) -> Stored:
    n, k = unread.take("weight_shape", (2,)).tolist()
    if values.shape != (n, ceil_div(k, 8)):
        raise NotImplementedError(str(_wrong("weight_packed", values, f"4-bit weights of {n} x {k} have 8 to a word")))
    scales = unread.take("weight_scale")
    if scales.dim() != 2 or len(scales) != n or scales.numel() == 0 or k % scales.shape[1] != 0:
        raise _wrong("weight_scale", scales, f"must have {n} rows of equal groups along K = {k}")
    groups = scales.shape[1]
    group_size = -1 if groups == 1 else k // groups
    order = act_order.input_order("weight_g_idx", unread.take_if_there("weight_g_idx", (k,)), group_size)
    values = act_order.sorted_words(values, order, axis=1)
    zeros = unread.take_if_there("weight_zero_point", (ceil_div(n, 8), groups))
    return Stored(
        "int4", n, k, values, scales, zeros, source="compressed_tensors", group_size=group_size, input_order=order
    )


def _gptq_or_awq(config: Config) -> str:
    def word(*keys: str, default: str) -> str:
        value = next((config[key] for key in keys if config.get(key) is not None), default)
        return str(getattr(value, "value", value)).lower()

    method = word("quant_method", default="")
    if method not in ("gptq", "awq", "auto-round") or "group_size" not in config:
        raise ValueError(
            '"qweight" does not show its layout: pass the model\'s quantization_config as "config", '
            'with its "quant_method" (gptq, awq or auto-round) and "group_size"'
        )
    if method == "auto-round":
        packing = word("packing_format", "backend", default="none")
        method, layout = _AUTO_ROUND.get(packing, (method, packing))
    elif method == "gptq":
        layout = word("checkpoint_format", "format", default="gptq")
    else:
        layout = word("version", "format", default="gemm")
    bits = config.get("bits", 4)
    for key, value in {"bits": bits, "group_size": config["group_size"]}.items():
        if not isinstance(value, int | float) or value % 1 != 0:
            raise ValueError(f'the "{key}" of "config" is {value!r}, but must be a whole number')
    if bits != 4 or layout not in (("gptq", "gptq_v2") if method == "gptq" else ("gemm",)):
        raise NotImplementedError(
            f'"config" describes {bits}-bit {method} in the layout {layout}, but only 4-bit gptq, gptq_v2 and '
            "AWQ's gemm are supported"
        )
    return layout if method == "gptq" else "awq"


def _has_exceptions(config: Config) -> bool:
    """Whether single modules may have another group size or symmetry."""
    return bool(config.get("dynamic") or config.get("extra_config"))


def _group_size(config: Config, k: int, scales: Tensor | None) -> int:
    if _has_exceptions(config) and scales is not None and scales.dim() == 2 and len(scales) > 0:
        size, rest = divmod(k, len(scales))
        if rest == 0 and size.bit_count() == 1:
            return size
    return int(config["group_size"])


def _gptq_zeros(zeros: Tensor, source: str, config: Config) -> Tensor:
    """Checkpoints often name the wrong one of GPTQ's two formats, whose stored zero points differ by one."""
    other = "gptq_v2" if source == "gptq" else "gptq"
    is_symmetric = config.get("sym")
    if (is_symmetric is not None and not is_symmetric) or (zeros == _SYMMETRIC_WORD[source]).all():
        return zeros
    if (zeros == _SYMMETRIC_WORD[other]).all():
        if is_symmetric:
            return torch.full_like(zeros, _SYMMETRIC_WORD[source])
        raise ValueError(
            f'"qzeros" holds the symmetric zero points of {other}, but the "checkpoint_format" of "config" is '
            f'{source}; correct that, or give its "sym"'
        )
    if is_symmetric and not _has_exceptions(config):
        raise ValueError('"qzeros" holds zero points other than 8, but "config" says that "sym" is true')
    return zeros


def _read_gptq_or_awq(unread: _Unread, values: Tensor, config: Config) -> Stored:
    source = _gptq_or_awq(config)
    rows, columns = values.shape[-2:]
    k, n = (rows, 8 * columns) if source == "awq" else (8 * rows, columns)
    group_size = _group_size(config, k, unread.left.get("scales"))
    groups = ceil_div(k, group_size) if group_size > 0 else 1
    scales, zeros = unread.take("scales", (groups, n)), unread.take("qzeros", (groups, n // 8))
    if source != "awq":
        zeros = _gptq_zeros(zeros, source, config)
    order = act_order.input_order("g_idx", unread.take_if_there("g_idx", (k,)), group_size)
    if order is not None and source == "awq":
        raise ValueError('"g_idx" is out of order, which it never is in AWQ')
    values = act_order.sorted_words(values, order, axis=0)
    return Stored("int4", n, k, values, scales, zeros, source=source, group_size=group_size, input_order=order)


def _read_weights(unread: _Unread, config: Config, rank: int) -> Stored:
    name = unread.first_of("weight", "weight_packed", "qweight")
    values = unread.take(name)
    if values.dim() != rank:
        raise _wrong(name, values, f"must have {rank} dimensions")
    if values.dtype == torch.int32 and name != "weight":
        return _read_gptq_or_awq(unread, values, config) if name == "qweight" else _read_w4a16(unread, values)
    if dtype_name(values.dtype) in ("uint8", "float4_e2m1fn_x2"):
        return _read_fp4(unread, values.view(torch.uint8))
    if values.dtype == torch.float8_e4m3fn:
        return _read_fp8(unread, values, config)
    if values.dtype not in HALVES:
        raise NotImplementedError(
            str(_wrong(name, values, "only bfloat16, float16, FP8 and 4-bit weights are supported"))
        )
    return Stored(FORMAT_OF[values.dtype], values.shape[-2], values.shape[-1], values)


def as_mapping(config: Any) -> Config:
    """transformers turns the configs of the methods that it knows into objects."""
    mapping: Config | None = config.to_dict() if hasattr(config, "to_dict") else config
    return mapping or {}


def read(tensors: Mapping[str, Tensor], config: Config | None, rank: int = 2) -> Stored:
    """`tensors` are one module's, by their names within it. A rank of 3 reads a stack of experts."""
    unread = _Unread(tensors)
    stored = _read_weights(unread, as_mapping(config), rank)
    bias = unread.take_if_there("bias", (*stored.values.shape[:-2], stored.n))
    if bias is not None and bias.dtype not in FORMAT_OF:
        raise _wrong("bias", bias, "must be bfloat16, float16 or float32")
    if unread.left:
        raise NotImplementedError(
            f'"{next(iter(unread.left))}" has no place in {stored.format} weights that we know of'
        )
    return replace(stored, bias=bias)


def _tensors(part: Stored) -> dict[str, Tensor]:
    return {name: tensor for name in _TENSORS if (tensor := getattr(part, name)) is not None}


def _check_alike(first: Stored, other: Stored, index: int, same: Sequence[str]) -> None:
    def kind(part: Stored) -> str:
        facts = [f"{name} {getattr(part, name)}" for name in same if getattr(part, name) is not None]
        tensors = [f"{name} in {dtype_name(each.dtype)} on {each.device}" for name, each in _tensors(part).items()]
        return ", ".join(facts + tensors)

    if kind(other) != kind(first):
        raise NotImplementedError(
            f"parts must be stored alike, but part 0 has {kind(first)} and part {index} {kind(other)}"
        )


def _zero_padded(tensor: Tensor, axis: int, extent: int) -> Tensor:
    shape = list(tensor.shape)
    shape[axis] = extent
    padded = tensor.new_zeros(shape)
    padded.narrow(axis, 0, tensor.shape[axis]).copy_(tensor)
    return padded


def with_whole_row_blocks(part: Stored) -> Stored:
    """Fills the last 128 x 128 blocks with rows of zeros, so that a part fused after this one starts its own."""
    if part.format != "fp8_block" or part.n % _FP8_BLOCK == 0:
        return part
    n = round_up(part.n, _FP8_BLOCK)
    bias = None if part.bias is None else _zero_padded(part.bias, -1, n)
    return replace(part, n=n, values=_zero_padded(part.values, -2, n), bias=bias)


def with_whole_column_blocks(part: Stored) -> Stored:
    """For the matrix that takes the outputs of one padded by `with_whole_row_blocks`."""
    if part.format != "fp8_block" or part.k % _FP8_BLOCK == 0:
        return part
    k = round_up(part.k, _FP8_BLOCK)
    return replace(part, k=k, values=_zero_padded(part.values, -1, k))


def check_same_order(parts: Sequence[Stored]) -> None:
    if not all(act_order.is_same(parts[0].input_order, part.input_order) for part in parts):
        raise NotImplementedError("act-order (desc_act) parts can be fused only if their groups are in the same order")


def fuse(parts: Sequence[Stored]) -> Stored:
    """Joins matrices along N. Each keeps its own scales."""
    first = parts[0]
    if len(parts) == 1:
        return first
    for index, part in enumerate(parts):
        _check_alike(first, part, index, ("format", "k", "source", "group_size"))
    check_same_order(parts)
    multiple = _FP8_BLOCK if first.format == "fp8_block" else 1 if first.zeros is None else 8
    if any(part.n % multiple != 0 for part in parts[:-1]):
        raise NotImplementedError(
            f"these {first.format} parts can be fused only if their N is a multiple of {multiple}"
        )
    axis = -1 if first.source in _TRANSPOSED else 0
    joined: dict[str, Any] = {
        name: torch.cat([getattr(part, name) for part in parts], axis) for name in _tensors(first)
    }
    return replace(first, n=sum(part.n for part in parts), **joined)


def stack(expert: Callable[[int], Stored], ids: range) -> Stored:
    """Asks for one expert after another, so that they are never held twice."""
    first = expert(ids.start)
    stacked: dict[str, Any] = {name: each.new_empty(len(ids), *each.shape) for name, each in _tensors(first).items()}
    for index, number in enumerate(ids):
        part = expert(number) if index else first
        _check_alike(first, part, index, ("format", "n", "k", "source", "group_size"))
        for name, tensor in _tensors(part).items():
            stacked[name][index] = tensor
    return replace(first, **stacked)
