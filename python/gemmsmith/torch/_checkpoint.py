"""Recognises how a checkpoint stores a weight matrix from its tensors' names, dtypes and shapes."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from gemmsmith._arrays import dtype_name
from gemmsmith._formats import ceil_div
from gemmsmith.torch import _act_order as act_order
from gemmsmith.torch._config import Config, as_mapping, gptq_or_awq, has_exceptions, inputs_for
from gemmsmith.torch._problems import FORMAT_OF, HALVES
from gemmsmith.torch._stored import FP8_BLOCK, SYMMETRIC_WORD, Stored

# Activations stay in 16 bits, or get scales from their own values. The others belong to attention.
_UNUSED = ("input_scale", "input_zero_point", "input_global_scale", "activation_scale", "q_scale", "k_scale", "v_scale")
_E8M0 = ("uint8", "float8_e8m0fnu")
_SYMMETRIC_BYTES = {"gptq": 0x7F7F7F7F, "gptq_v2": 0x80808080 - 2**32}
_ASYMMETRIC = "8-bit weights with zero points are not supported"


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
    if dtype_name(scales.dtype) in _E8M0 and scales.shape[-1] * 32 == k:
        return Stored("mxfp4", n, k, values, scales)
    if scales.dtype != torch.float8_e4m3fn or scales.shape[-1] * 16 != k:
        raise _wrong("weight_scale", scales, "FP4 has a float8_e4m3fn per 16 weights, or a uint8 per 32")
    name = unread.first_of("weight_scale_2", "weight_global_scale")
    factor = unread.take(name, (*experts,), (*experts, 1))
    factor = _float_scales(name, factor.float().reciprocal() if name == "weight_global_scale" else factor)
    return Stored("nvfp4", n, k, values, scales, factors=factor.reshape(*experts, 1).expand(*experts, n))


def _read_fp8(unread: _Unread, values: Tensor, config: Config) -> Stored:
    *experts, n, k = values.shape
    name = unread.first_of("weight_scale", "weight_scale_inv")
    micro = unread.left.get(name)
    if micro is not None and dtype_name(micro.dtype) in _E8M0 and micro.shape == (*experts, n, k / 32):
        return Stored("mxfp8", n, k, values, unread.take(name).view(torch.uint8))
    block = config.get("weight_block_size")
    if block is not None and list(block) != [FP8_BLOCK] * 2:
        raise NotImplementedError(f'"weight_block_size" is {block}, but only 128 x 128 is supported')
    blocks = (*experts, ceil_div(n, FP8_BLOCK), ceil_div(k, FP8_BLOCK))
    modelopt_blocks = (*blocks[:-1], 1, blocks[-1], 1)
    shapes = (*experts,), (*experts, 1), (*experts, 1, 1), (*experts, n), (*experts, n, 1), blocks, modelopt_blocks
    scales = _float_scales(name, unread.take(name, *shapes))
    if scales.shape in (blocks, modelopt_blocks):
        return Stored("fp8_block", n, k, values, scales.reshape(blocks))
    return Stored("fp8_row", n, k, values, scales.reshape(*experts, -1).expand(*experts, n))


def _integers(bits: int, n: int, k: int, values: Tensor, scales: Tensor, source: str, group_size: int) -> Stored:
    if bits == 4:
        return Stored("int4", n, k, values, scales, source=source, group_size=group_size)
    if not 0 < group_size < k:
        return Stored("int8", n, k, values, scales, source=source)
    return Stored("int8_group", n, k, values, scales, source=source, group_size=group_size)


def _read_groups(unread: _Unread, values: Tensor, scales: Tensor, bits: int, k: int, source: str) -> Stored:
    """As compressed-tensors stores integers, packed or not."""
    *_, n, _ = values.shape
    if scales.shape[:-1] != values.shape[:-1] or scales.numel() == 0 or k % scales.shape[-1] != 0:
        raise _wrong("weight_scale", scales, f"must have {n} rows of equal groups along K = {k}")
    groups = scales.shape[-1]
    group_size = -1 if groups == 1 else k // groups
    index = act_order.scattered_groups("weight_g_idx", unread.take_if_there("weight_g_idx", (k,)), group_size)
    stored = replace(_integers(bits, n, k, values, scales, source, group_size), group_index=index)
    if bits == 4:
        return replace(stored, zeros=unread.take_if_there("weight_zero_point", (ceil_div(n, 8), groups)))
    zeros = unread.take_if_there("weight_zero_point")
    if zeros is not None and (zeros.dtype == torch.int32 or zeros.any()):
        raise NotImplementedError(f'"weight_zero_point" is given, but {_ASYMMETRIC}')
    return replace(stored, scales=_float_scales("weight_scale", scales))


def _read_int8(unread: _Unread, values: Tensor) -> Stored:
    *experts, n, k = values.shape
    scales = unread.take("weight_scale")
    if scales.shape in ((*experts,), (*experts, 1), (*experts, 1, 1), (*experts, n)):
        scales = scales.reshape(*experts, -1, 1).expand(*experts, n, 1)
    return _read_groups(unread, values, scales, 8, k, "plain")


def _read_packed_integers(unread: _Unread, values: Tensor) -> Stored:
    n, k = unread.take("weight_shape", (2,)).tolist()
    bits = next((bits for bits in (4, 8) if values.shape == (n, ceil_div(k * bits, 32))), None)
    if bits is None:
        raise NotImplementedError(str(_wrong("weight_packed", values, f"{n} x {k} weights must have 4 or 8 bits")))
    return _read_groups(unread, values, unread.take("weight_scale"), bits, k, "compressed_tensors")


def _group_size(config: Config, k: int, scales: Tensor | None) -> int:
    if has_exceptions(config) and scales is not None and scales.dim() == 2 and len(scales) > 0:
        size, rest = divmod(k, len(scales))
        if rest == 0 and size.bit_count() == 1:
            return size
    return int(config["group_size"])


def _gptq_zeros(zeros: Tensor, source: str, config: Config) -> Tensor:
    """Checkpoints often name the wrong one of GPTQ's two formats, whose stored zero points differ by one."""
    other = "gptq_v2" if source == "gptq" else "gptq"
    is_symmetric = config.get("sym")
    if (is_symmetric is not None and not is_symmetric) or (zeros == SYMMETRIC_WORD[source]).all():
        return zeros
    if (zeros == SYMMETRIC_WORD[other]).all():
        if is_symmetric:
            return torch.full_like(zeros, SYMMETRIC_WORD[source])
        raise ValueError(
            f'"qzeros" holds the symmetric zero points of {other}, but the "checkpoint_format" of "config" is '
            f'{source}; correct that, or give its "sym"'
        )
    if is_symmetric and not has_exceptions(config):
        raise ValueError('"qzeros" holds zero points other than 8, but "config" says that "sym" is true')
    return zeros


def _check_symmetric_bytes(zeros: Tensor, source: str, config: Config) -> None:
    words = _SYMMETRIC_BYTES.values() if config.get("sym") else [_SYMMETRIC_BYTES[source]]
    if not any((zeros == word).all() for word in words):
        raise NotImplementedError(f'"qzeros" holds zero points other than 128, but {_ASYMMETRIC}')


def _read_gptq_or_awq(unread: _Unread, values: Tensor, config: Config) -> Stored:
    source, bits = gptq_or_awq(config)
    rows, columns = values.shape[-2:]
    n = 8 * columns if source == "awq" else columns
    if source != "awq" and has_exceptions(config) and "qzeros" in unread.left:
        bits = next((each for each in (4, 8) if unread.left["qzeros"].shape[-1:] == (n * each // 32,)), bits)
    k = rows if source == "awq" else rows * 32 // bits
    group_size = _group_size(config, k, unread.left.get("scales"))
    groups = ceil_div(k, group_size) if group_size > 0 else 1
    scales, zeros = unread.take("scales", (groups, n)), unread.take("qzeros", (groups, n * bits // 32))
    index = act_order.scattered_groups("g_idx", unread.take_if_there("g_idx", (k,)), group_size)
    if index is not None and source == "awq":
        raise ValueError('"g_idx" is out of order, which it never is in AWQ')
    stored = replace(_integers(bits, n, k, values, scales, source, group_size), group_index=index)
    if bits == 8:
        _check_symmetric_bytes(zeros, source, config)
        return replace(stored, scales=_float_scales("scales", scales))
    return replace(stored, zeros=zeros if source == "awq" else _gptq_zeros(zeros, source, config))


def _read_weights(unread: _Unread, config: Config, rank: int) -> Stored:
    name = unread.first_of("weight", "weight_packed", "qweight")
    values = unread.take(name)
    if values.dim() != rank:
        raise _wrong(name, values, f"must have {rank} dimensions")
    if values.dtype == torch.int32 and name != "weight":
        return _read_gptq_or_awq(unread, values, config) if name == "qweight" else _read_packed_integers(unread, values)
    if values.dtype == torch.int8 and name == "weight" and "weight_scale" in unread.left:
        return _read_int8(unread, values)
    if dtype_name(values.dtype) in ("uint8", "float4_e2m1fn_x2"):
        return _read_fp4(unread, values.view(torch.uint8))
    if values.dtype == torch.float8_e4m3fn:
        return _read_fp8(unread, values, config)
    if values.dtype not in HALVES:
        rule = 'only bfloat16, float16, FP8, 4-bit weights and INT8 with a "weight_scale" are supported'
        raise NotImplementedError(str(_wrong(name, values, rule)))
    return Stored(FORMAT_OF[values.dtype], values.shape[-2], values.shape[-1], values)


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
    return replace(stored, bias=bias, inputs=inputs_for(as_mapping(config), stored.format))
