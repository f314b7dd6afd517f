"""Reads a layer's weights as vLLM's loader leaves them: sharded and fused, but still in the checkpoint's layout."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gemmsmith._formats import ceil_div
from gemmsmith.torch._act_order import scattered_groups
from gemmsmith.torch._stored import Stored
from gemmsmith.vllm._report import Left

# Activations stay in 16 bits or get scales from their own values, and the rest is no part of the product.
_UNUSED = (
    *("bias", "input_scale", "input_zero_point", "input_global_scale", "weight_shape", "w_zp", "workspace"),
    *("g_idx", "weight_g_idx", "g_idx_sort_indices", "e_score_correction_bias"),
)
_EIGHTS = 0x88888888 - 2**32  # an int32 of symmetric zero points


class Tensors:
    """The parameters of one N x K matrix, or of a stack of experts. `widths` are the rows of its fused parts."""

    def __init__(self, layer: nn.Module, method: Any, prefix: str, widths: Sequence[int], k: int) -> None:
        self.layer, self.method, self.prefix = layer, method, prefix
        self.widths, self.n, self.k = list(widths), sum(widths), k
        self.experts: tuple[int, ...] = (layer.local_num_experts,) if prefix else ()
        self.unread = {
            name.removeprefix(prefix): parameter.data
            for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False)
            if name.startswith(prefix) and not name.startswith("gemmsmith_")
        }

    def first_of(self, *names: str) -> str:
        return next((name for name in names if name in self.unread), names[0])

    def peek(self, name: str) -> Tensor:
        if name not in self.unread:
            raise Left(f"it has no {self.prefix}{name}")
        return self.unread[name]

    def take(self, name: str, *shapes: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
        tensor = self.peek(name)
        if all(tensor.shape != (*self.experts, *shape) for shape in shapes) or dtype not in (None, tensor.dtype):
            raise Left(f"we know no layout with a {self.prefix}{name} of {tensor.dtype}, {tuple(tensor.shape)}")
        return self.unread.pop(name)

    def take_for_rows(self, name: str) -> Tensor:
        """A float for each row, from one for each row or each part. vLLM would round all parts to one scale."""
        parts = len(self.widths)
        scales = self.take(name, (self.n, 1), (self.n,), (parts,), *([()] if parts == 1 else [])).float()
        scales = scales.reshape(*self.experts, -1)
        if scales.shape[-1] == self.n:
            return scales
        return torch.cat([scales[..., [i]].expand(*self.experts, rows) for i, rows in enumerate(self.widths)], -1)


def _sixteen_bit(tensors: Tensors) -> Stored:
    weight = tensors.take("weight", (tensors.n, tensors.k))
    formats = {torch.bfloat16: "bf16", torch.float16: "fp16"}
    if weight.dtype not in formats:
        raise Left(f"its weights are {weight.dtype}")
    return Stored(formats[weight.dtype], tensors.n, tensors.k, weight)


def _fp8(tensors: Tensors) -> Stored:
    n, k = tensors.n, tensors.k
    weight = tensors.take("weight", (n, k), dtype=torch.float8_e4m3fn)
    name = tensors.first_of("weight_scale", "weight_scale_inv")
    if not tensors.peek(name).is_floating_point():
        raise Left(f"its scales are {tensors.peek(name).dtype}")
    block = getattr(tensors.layer, "weight_block_size", None)
    if block is None:
        return Stored("fp8_row", n, k, weight, tensors.take_for_rows(name))
    if list(block) != [128, 128] or any(width % 128 for width in tensors.widths[:-1]):
        raise Left("its FP8 blocks are not whole ones of 128 x 128")
    rows, columns = ceil_div(n, 128), ceil_div(k, 128)
    scales = tensors.take(name, (rows, columns), (rows, 1, columns, 1))
    return Stored("fp8_block", n, k, weight, scales.float().reshape(*tensors.experts, rows, columns))


def _fp8_weights_only(tensors: Tensors) -> Stored:
    return replace(_fp8(tensors), inputs="bf16")


def _mxfp8(tensors: Tensors) -> Stored:
    n, k = tensors.n, tensors.k
    weight = tensors.take("weight", (n, k), dtype=torch.float8_e4m3fn)
    return Stored("mxfp8", n, k, weight, tensors.take("weight_scale", (n, k // 32), dtype=torch.uint8))


def _int8(tensors: Tensors) -> Stored:
    scheme, weight = tensors.method, tensors.take("weight", (tensors.n, tensors.k), dtype=torch.int8)
    # Our symmetric codes could round further than those with a zero point.
    is_symmetric = scheme.input_quant.symmetric if tensors.experts else scheme.input_symmetric
    inputs = "int8" if is_symmetric else "bf16"
    return Stored("int8", tensors.n, tensors.k, weight, tensors.take_for_rows("weight_scale"), inputs=inputs)


def _fp4(tensors: Tensors) -> Stored:
    n, k = tensors.n, tensors.k
    codes = tensors.take(tensors.first_of("weight", "weight_packed"), (n, k // 2), dtype=torch.uint8)
    if tensors.peek("weight_scale").dtype != torch.float8_e4m3fn:
        return Stored("mxfp4", n, k, codes, tensors.take("weight_scale", (n, k // 32), dtype=torch.uint8))
    name = tensors.first_of("weight_scale_2", "weight_global_scale")
    factors = tensors.take_for_rows(name)
    if name == "weight_global_scale":
        factors = factors.reciprocal()
    return Stored("nvfp4", n, k, codes, tensors.take("weight_scale", (n, k // 16)), factors=factors)


def _group_size(tensors: Tensors, groups: int) -> int:
    """A rank's share of a row may be one group long, which is not the problem that has a scale for each row."""
    holder = tensors.method if hasattr(tensors.method, "group_size") else tensors.method.quant_config
    return -1 if holder.group_size in (None, -1) and groups == 1 else tensors.k // groups


def _check_bits(bits: int, *known: int) -> None:
    if bits not in known:
        raise Left(f"its weights have {bits} bits")


def _integers(tensors: Tensors, bits: int, source: str, names: tuple[str, str, str], has_zeros: bool) -> Stored:
    _check_bits(bits, 4, 8)
    if bits == 8 and has_zeros:
        raise Left("its 8-bit weights have zero points")
    n, k, per_word = tensors.n, tensors.k, 32 // bits
    is_transposed = source != "compressed_tensors"
    groups = tensors.peek(names[1]).shape[-2 if is_transposed else -1]
    shapes = {
        "compressed_tensors": ((n, k // per_word), (n, groups), (ceil_div(n, 8), groups)),
        "gptq_v2": ((k // per_word, n), (groups, n), (groups, n // 8)),
        "awq": ((k, n // 8), (groups, n), (groups, n // 8)),
    }[source]
    codes, scales = tensors.take(names[0], shapes[0], dtype=torch.int32), tensors.take(names[1], shapes[1])
    zeros = tensors.take(names[2], shapes[2], dtype=torch.int32) if has_zeros else None
    tensors.unread.pop(names[2], None)
    group_size = _group_size(tensors, groups)
    if bits == 8 and group_size == -1:
        return Stored("int8", n, k, codes, scales, source=source)
    if bits == 4 and zeros is None and is_transposed:  # these layouts always have them
        zeros = codes.new_full((*tensors.experts, *shapes[2]), _EIGHTS)
    return Stored(
        "int4" if bits == 4 else "int8_group", n, k, codes, scales, zeros, source=source, group_size=group_size
    )


def _in_act_order(tensors: Tensors, stored: Stored, name: str) -> Stored:
    """A rank's share of K that cuts through groups is refused."""
    index = scattered_groups(name, tensors.take(name, (tensors.k,)), stored.group_size or -1)
    return replace(stored, group_index=index)


def _compressed_integers(tensors: Tensors) -> Stored:
    scheme = tensors.method
    # Transposed, as some releases load experts, the layout is GPTQ's.
    is_transposed = getattr(getattr(tensors.layer, f"{tensors.prefix}weight_packed"), "is_transposed", False)
    source, names = (
        "gptq_v2" if is_transposed else "compressed_tensors",
        ("weight_packed", "weight_scale", "weight_zero_point"),
    )
    bits = scheme.num_bits if hasattr(scheme, "num_bits") else scheme.quant_type.size_bits
    stored = _integers(tensors, bits, source, names, names[2] in tensors.unread)
    is_act_order = "weight_g_idx" in tensors.unread and getattr(scheme, "actorder", "group") == "group"
    return _in_act_order(tensors, stored, "weight_g_idx") if is_act_order else stored


def _compressed_int4_with_fp8(tensors: Tensors) -> Stored:
    return replace(_compressed_integers(tensors), inputs="fp8_row")


def _gptq(tensors: Tensors) -> Stored:
    config = tensors.method.quant_config
    if not config.is_sym:
        raise Left("it is GPTQ with zero points")
    # As vLLM does, trust `sym` over the stored zero points: writers disagree on their offset.
    stored = _integers(tensors, config.weight_bits, "gptq_v2", ("qweight", "scales", "qzeros"), has_zeros=False)
    return _in_act_order(tensors, stored, "g_idx") if config.desc_act else stored


def _awq(tensors: Tensors) -> Stored:
    _check_bits(tensors.method.quant_config.weight_bits, 4)
    return _integers(tensors, 4, "awq", ("qweight", "scales", "qzeros"), tensors.method.quant_config.zero_point)


def _int4_in_bytes(tensors: Tensors) -> Stored:
    """What vLLM makes of GPTQ and AWQ experts whose shapes Marlin refuses."""
    config, n, k = tensors.method.quant_config, tensors.n, tensors.k
    _check_bits(config.weight_bits, 4)
    groups = k // tensors.layer.group_size
    codes, scales = tensors.take("qweight", (n, k // 2), dtype=torch.uint8), tensors.take("scales", (n, groups))
    zeros = None
    if config.has_zp:
        pairs = tensors.take("qzeros", (n // 2, groups), dtype=torch.uint8)
        zeros = torch.stack([pairs & 15, pairs >> 4], -2).flatten(-3, -2)
    tensors.unread.pop("qzeros", None)
    return Stored("int4", n, k, codes, scales, zeros, group_size=_group_size(tensors, groups))


def _modelopt(tensors: Tensors) -> Stored:
    """One class for all of ModelOpt's formats, in later releases."""
    method = tensors.method
    if type(method.fmt).__name__ not in ("FormatScheme", "_Fp8PbWoPartialBlock", "_DropInputScale"):
        raise Left(f"we do not compute {type(method.fmt).__name__}")
    kind = type(method.wkey).__name__
    if kind == "KNvfp4Static":
        return _fp4(tensors)
    if kind == "KMxfp8Static":
        return _mxfp8(tensors)
    if kind in ("KFp8StaticTensor", "KFp8StaticChannel", "KFp8Block128"):
        return _fp8_weights_only(tensors) if method.spec.activation is None else _fp8(tensors)
    raise Left(f"we do not compute {method.spec}")


# By the exact name of vLLM's method or scheme: a subclass may compute anything from the same tensors.
_READERS: dict[str, Callable[[Tensors], Stored]] = {
    "UnquantizedLinearMethod": _sixteen_bit,
    "UnquantizedEmbeddingMethod": _sixteen_bit,
    "UnquantizedFusedMoEMethod": _sixteen_bit,
    "Fp8LinearMethod": _fp8,
    "Fp8MoEMethod": _fp8,
    "CompressedTensorsW8A8Fp8": _fp8,
    "CompressedTensorsW8A8Fp8MoEMethod": _fp8,
    "CompressedTensorsW8A16Fp8": _fp8_weights_only,
    "CompressedTensorsW8A8Mxfp8": _mxfp8,
    "CompressedTensorsW8A8Mxfp8MoEMethod": _mxfp8,
    "CompressedTensorsW8A8Int8": _int8,
    "CompressedTensorsW8A8Int8MoEMethod": _int8,
    "CompressedTensorsW4A8Fp8": _compressed_int4_with_fp8,
    "CompressedTensorsW4A8Fp8MoEMethod": _compressed_int4_with_fp8,
    "CompressedTensorsW4A4Fp4": _fp4,
    "CompressedTensorsW4A4Nvfp4MoEMethod": _fp4,
    "CompressedTensorsW4A4Mxfp4": _fp4,
    "CompressedTensorsW4A4Mxfp4MoEMethod": _fp4,
    "CompressedTensorsWNA16": _compressed_integers,
    "CompressedTensorsWNA16MoEMethod": _compressed_integers,
    "CompressedTensorsWNA16MarlinMoEMethod": _compressed_integers,
    "ModelOptLinearMethod": _modelopt,
    "ModelOptFp8LinearMethod": _fp8,
    "ModelOptFp8PcPtLinearMethod": _fp8,
    "ModelOptFp8PbWoLinearMethod": _fp8,
    "ModelOptFp8MoEMethod": _fp8,
    "ModelOptMxFp8LinearMethod": _mxfp8,
    "ModelOptMxFp8FusedMoE": _mxfp8,
    "ModelOptNvFp4LinearMethod": _fp4,
    "ModelOptNvFp4W4A16LinearMethod": _fp4,
    "ModelOptNvFp4FusedMoE": _fp4,
    "GptOssMxfp4MoEMethod": _fp4,
    "Mxfp4MoEMethod": _fp4,
    "PackedMxfp4MoEMethod": _fp4,
    "AutoGPTQLinearMethod": _gptq,
    "AutoGPTQMoEMethod": _gptq,
    "AutoAWQLinearMethod": _awq,
    "AutoAWQMarlinLinearMethod": _awq,
    "AutoAWQMoEMethod": _awq,
    "MoeWNA16Method": _int4_in_bytes,
}


def scheme_of(layer: nn.Module, method: Any) -> Any:
    """The object whose class says what the layer's tensors mean."""
    scheme = layer.scheme if type(method).__name__ == "CompressedTensorsLinearMethod" else method
    if type(scheme).__name__ not in _READERS:
        raise Left(f"we do not compute {type(scheme).__name__}")
    return scheme


def read_matrix(layer: nn.Module, method: Any, widths: Sequence[int], k: int, prefix: str = "") -> Stored:
    """`method` is vLLM's own, and `prefix` is "w13_" or "w2_" for experts. The result shares the layer's memory."""
    tensors = Tensors(layer, scheme_of(layer, method), prefix, widths, k)
    stored = _READERS[type(tensors.method).__name__](tensors)
    if unknown := [name for name in tensors.unread if name not in _UNUSED]:
        raise Left(f"we do not know its {prefix}{unknown[0]}")
    return stored
