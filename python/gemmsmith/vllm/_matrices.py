"""Reads a layer's weights as vLLM's loader leaves them: sharded and fused, but still in the checkpoint's layout."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from gemmsmith._formats import ceil_div
from gemmsmith.torch._stored import Stored
from gemmsmith.vllm import _packed_integers as integers
from gemmsmith.vllm._report import Left
from gemmsmith.vllm._tensors import Tensors

# Activations stay in 16 bits or get scales from their own values, and the rest is no part of the product.
_UNUSED = (
    *("bias", "input_scale", "input_zero_point", "input_global_scale", "weight_shape", "w_zp", "workspace"),
    *("g_idx", "weight_g_idx", "g_idx_sort_indices", "e_score_correction_bias"),
    "weight_chan_scale",  # room for what vLLM 0.26 derives from the scales of W4A8 experts
)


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
    "CompressedTensorsW4A8Fp8": integers.compressed_with_fp8,
    "CompressedTensorsW4A8Fp8MoEMethod": integers.compressed_with_fp8,
    "CompressedTensorsW4A4Fp4": _fp4,
    "CompressedTensorsW4A4Nvfp4MoEMethod": _fp4,
    "CompressedTensorsW4A4Mxfp4": _fp4,
    "CompressedTensorsW4A4Mxfp4MoEMethod": _fp4,
    "CompressedTensorsWNA16": integers.compressed,
    "CompressedTensorsWNA16MoEMethod": integers.compressed,
    "CompressedTensorsWNA16MarlinMoEMethod": integers.compressed,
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
    "AutoGPTQLinearMethod": integers.gptq,
    "AutoGPTQMoEMethod": integers.gptq,
    "AutoAWQLinearMethod": integers.awq,
    "AutoAWQMarlinLinearMethod": integers.awq,
    "AutoAWQMoEMethod": integers.awq,
    "MoeWNA16Method": integers.int4_in_bytes,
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
